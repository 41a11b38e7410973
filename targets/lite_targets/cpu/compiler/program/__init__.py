"""The code around the kernels: dimensions, guards, buffer placement, control flow and threads."""
