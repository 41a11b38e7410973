"""`TensorLite` and its parts: dimensions, storage and levels of detail."""
