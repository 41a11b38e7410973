"""`python -m lite_tools` is the `lite` command."""

from lite_tools.cli import run_program

raise SystemExit(run_program())
