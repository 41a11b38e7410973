"""One module for each family of models. Each registers its `model_type` values."""
