"""Fuzzers for edgelite's parsers: `python3 dev.py fuzz PARSER`."""
