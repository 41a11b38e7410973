"""Every release must open format 1 files. Fix the reader, never the files."""

import numpy as np
import pytest

import lite
from lite.format import read_model
from lite.ir.registry import OPERATORS
from lite.system.discovery import import_submodules
from support.cases.golden import load_golden_files
from support.models.onnx_models import assert_close, assert_identical

GOLDEN = load_golden_files()
# These models sum floats before quantizing, so results may differ by one step.
INEXACT_MODELS = ("matmul_8bit", "normalize_8bit")


@pytest.mark.parametrize("name", GOLDEN)
def test_format_1_file_returns_recorded_outputs(name, target):
    contents, inputs, expected = GOLDEN[name]
    results = lite.load(contents, target).run(inputs)
    if name in INEXACT_MODELS:
        np.testing.assert_allclose(results[0].astype(int), expected[0], atol=1)
    else:
        (assert_identical if name.endswith("8bit") else assert_close)(results, expected)


def test_golden_files_cover_every_operator():
    import_submodules("lite.ops")
    core = {name for name, op in OPERATORS.items() if op.__module__.startswith("lite.ops.")}
    used = {node.op.op_name for x in GOLDEN.values() for node in read_model(x.contents).nodes}
    assert core - used == set(), "add a model to tests/format/record.py, and run that"
