"""A seeded sample of each parser's campaign. `python -m fuzzing` runs a full campaign."""

import pytest

from fuzzing.campaign import run_campaign
from fuzzing.parsers import import_parser, list_parser_names
from fuzzing.parsers.lite_file.seeds import generate_seeds, parse_graph
from lite.ir.registry import OPERATORS
from lite.system.discovery import import_submodules


@pytest.mark.parametrize("name", list_parser_names())
def test_parser_accepts_or_rejects_every_mutant(name, tmp_path):
    run_count = getattr(import_parser(name), "SAMPLE_RUN_COUNT", 200)
    report = run_campaign(name, run_count, tmp_path)
    assert not report.findings, "\n".join(
        f"{path}:\n{error_output}" for path, error_output in report.findings.items()
    )
    assert report.counts.total() == run_count
    assert 0 < report.counts["rejected"] < run_count


def test_lite_file_seeds_cover_every_operator():
    import_submodules("lite.ops")
    core = {name for name, op in OPERATORS.items() if op.__module__.startswith("lite.ops.")}
    used = {node.op.op_name for seed in generate_seeds() for node in parse_graph(seed).nodes}
    assert core - used == set(), "add a model to fuzzing/parsers/lite_file/seed_models.py"
