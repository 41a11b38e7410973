"""The generated operator reference."""

from operator_table import PAGE_PATH, render_page


def test_operator_table_matches_registries():
    assert PAGE_PATH.read_text() == render_page(), "run: python tools/operator_table.py"
