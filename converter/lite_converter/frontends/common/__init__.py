"""Graph construction and error reporting shared by the frontends."""
