"""Lowerings of Paddle operators, grouped by operator family."""
