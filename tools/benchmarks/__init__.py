"""Benchmarks, run from `tools/` as `python -m benchmarks.NAME`. They are not shipped."""
