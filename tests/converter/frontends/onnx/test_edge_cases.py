"""Edge cases for which other inference engines have returned wrong results."""

import numpy as np
import pytest

from support.cases import traps
from support.models.onnx_models import load_onnx

CASES = [case for case in traps.cases() if case.calibration is None]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_edge_case_matches_expected_outputs(case, target):
    results = load_onnx(case.model, target).run(case.inputs)
    for result, expected in zip(results, case.expected, strict=True):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        assert (np.abs(result.astype(float) - expected) <= case.atol).all()
