"""Lowerings of TFLite operators to the core operators, one module per operator family."""
