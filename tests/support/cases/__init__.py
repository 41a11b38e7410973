"""Seeded test cases with reference results, shared by the targets and the frontends."""
