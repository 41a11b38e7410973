"""Loading and running models: predictors, executables, sessions and arenas."""
