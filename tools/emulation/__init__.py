"""Emulated ARM boards and a simulated serial link, for tests and benchmarks. Not shipped."""
