"""The layout of tensors in memory, and the order in which their rows are computed."""
