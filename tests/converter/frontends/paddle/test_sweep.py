"""Single-operator models that Paddle itself wrote and ran: see `sweep/record_sweep.py`."""

import io
import re
from collections import defaultdict

import numpy as np
import pytest

import lite
from lite_converter import convert
from lite_converter.frontends.paddle.context import LOWERINGS
from lite_converter.frontends.paddle.pir import read_pir
from lite_converter.frontends.paddle.proto import read_program_desc
from support.models.paddle_files import get_lod, read_sweep, run_recorded_inputs

FORMATS = ("paddle2", "paddle3", "pir")
CASES = defaultdict(list)
for _format_name in FORMATS:
    for _case_name, _files in read_sweep(_format_name).items():
        CASES[_case_name.rpartition("-")[0]].append((f"{_format_name}/{_case_name}", _files))

# The only errors that a case may raise instead of matching Paddle, by operator.
EXPECTED_ERRORS = {
    "elementwise_(add|mul|div)|reduce_mean": "of type bool is not supported",
    "bilinear_interp(_v2)?": "of type (uint8|float64) is not supported",
    "pool2d": "window without elements|adaptive=True is not supported with pooling_type='max'",
    "squeeze2?": "would drop an axis|must be 1, but|element counts must be equal",
    "lod_reset": "must have the LoD of one of the model's inputs",
}
# These have attributes that select between different native kernels.
CPU_OPERATORS = ("logical_and", "pool2d", "nearest_interp_v2", "bilinear_interp_v2", "cumsum")
CPU_CASE_STRIDE = 13


def check_case(name, files, target, directory):
    """Convert the recorded `files`, and assert that the outputs on `target` match Paddle's."""
    for file_name, contents in files.items():
        (directory / file_name).write_bytes(contents)
    source = directory / ("m.json" if "m.json" in files else "m.pdmodel")
    convert(source, directory / "m.lite", check=False)
    arrays = dict(np.load(io.BytesIO(files["expected.npz"])))
    with lite.load(directory / "m.lite", target) as predictor:
        for index, actual in enumerate(run_recorded_inputs(predictor, arrays)):
            expected = arrays[f"out{index}"]
            assert (actual.data.dtype, actual.data.shape) == (expected.dtype, expected.shape), name
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual.data, expected, 1e-5, 1e-5, err_msg=name)
            else:
                np.testing.assert_array_equal(actual.data, expected, err_msg=name)
            # Suppression computes a LoD from data, which edgelite does not return.
            assert actual.lod == ([] if "nms" in name else get_lod(arrays, f"out{index}")), name


def check_cases(kind, cases, target, directory):
    """Assert that most `cases` match Paddle, and that the others raise the error for `kind`."""
    error_pattern = next(
        (text for kinds, text in EXPECTED_ERRORS.items() if re.fullmatch(kinds, kind)), None
    )
    matched_count = 0
    for name, files in cases:
        try:
            check_case(name, files, target, directory)
            matched_count += 1
        except (lite.UnsupportedError, lite.InputError) as error:
            if not (error_pattern and re.search(error_pattern, str(error))):
                raise
    assert 2 * matched_count > len(cases)


@pytest.mark.parametrize("kind", CASES)
def test_operator_matches_paddle(kind, tmp_path):
    check_cases(kind, CASES[kind], "numpy", tmp_path)


@pytest.mark.parametrize("kind", CPU_OPERATORS)
def test_operator_matches_paddle_on_cpu(kind, tmp_path):
    check_cases(kind, CASES[kind][::CPU_CASE_STRIDE], "cpu", tmp_path)


def test_sweep_covers_every_registered_operator():
    programs = (
        read_pir(files["m.json"]) if "m.json" in files else read_program_desc(files["m.pdmodel"])
        for cases in CASES.values()
        for _, files in cases
    )
    recorded_kinds = {op.kind for program in programs for op in program.operations}
    assert sorted(LOWERINGS.keys() - recorded_kinds) == []
