"""Kernels for weights with a scale for each block, multiplied by int8 inputs."""
