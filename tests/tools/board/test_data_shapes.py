"""The board tools on models with shapes from data, random numbers and state."""

import numpy as np
import pytest

import lite
from lite.ops.elementwise import Negate
from lite.ops.functions import Function
from lite.ops.indexing import ArgExtreme
from lite.ops.reduction import Softmax
from lite_tools.board.testing import BoardUnderTest
from support.harness.boards import make_chain_model, make_running_total_model
from support.models.board_operators import InjectFault
from support.models.onnx_models import assert_identical, convert_to_bytes
from support.models.onnx_text import parse_onnx_text

POSITIVE_ELEMENTS = """g (float[6] x) => (float[?] y) {
    zero = Constant<value_float = 0.0>()
    is_positive = Greater(x, zero)
    y = Compress(x, is_positive)
}"""
NOISE = """g (int64[1] length) => (float[?] y) {
    zeros = ConstantOfShape(length)
    y = RandomNormalLike(zeros)
}"""
SAMPLES = np.float32([[1, -2, 3, 4, -5, 6], [-1] * 6, [0, 0, 7, 0, 0, 0]])


@pytest.mark.parametrize("target", ["numpy", "cpu"])
def test_remote_predictor_returns_shapes_from_data(connected_board, target):
    model = convert_to_bytes(parse_onnx_text(POSITIVE_ELEMENTS))
    with connected_board.load(model, target) as predictor:
        for x in SAMPLES:
            assert_identical(predictor.run(x), [x[x > 0]])
            predictor.input_tensor(0).mutable_data()[...] = -x
            predictor.zero_copy_run()
            assert_identical([predictor.output_tensor(0).data], [-x[x < 0]])


def test_fixture_verifies_and_times_empty_output(connected_board):
    model = convert_to_bytes(parse_onnx_text(POSITIVE_ELEMENTS))
    board = BoardUnderTest(connected_board, [])
    assert board.assert_same_outputs(model, SAMPLES[1]).outputs[0].elements == 0
    assert board.assert_same_outputs(model).outputs[0].elements > 0
    assert board.assert_latency(model, milliseconds=1e6, inputs=SAMPLES[1], seconds=0).runs


def test_verify_reports_other_shape_from_data(connected_board):
    reference, model = (
        convert_to_bytes(parse_onnx_text(POSITIVE_ELEMENTS.replace("Greater", relation)))
        for relation in ("Greater", "GreaterOrEqual")
    )
    result = connected_board.verify(model, SAMPLES[2], reference=reference, target="numpy")
    assert not result and result.outputs[0].largest is None
    assert result.layer.name.startswith("is_positive")


def test_remote_predictor_draws_same_numbers_for_seed(connected_board):
    model, length = convert_to_bytes(parse_onnx_text(NOISE)), np.int64([5])
    local = lite.load(model, "numpy")
    with connected_board.load(model, "numpy") as remote:
        for predictor in (local, remote):
            predictor.set_seed(2**63 + 1)
        assert_identical(remote.run(length), local.run(length))
        assert remote.bench(seconds=0).runs
    assert connected_board.verify(model, target="numpy").outputs[0].elements == 1


def test_verify_runs_model_with_state_for_several_steps(connected_board):
    result = connected_board.verify(make_running_total_model(Negate()), target="numpy")
    assert result and "over 8 steps" in str(result)
    # The fault needs a positive cosine, which the totals 2, 4 and 6 have only at the third step.
    faulty, x = (
        make_running_total_model(Function("cos"), InjectFault("corrupt one")),
        np.full(4, 2.0),
    )
    assert connected_board.verify(faulty, x, target="numpy", steps=2)
    assert "at step 3" in str(connected_board.verify(faulty, x, target="numpy"))


@pytest.mark.parametrize(("fault", "passes"), [("round differently", True), ("corrupt one", False)])
def test_verify_repeats_selection_only_at_near_tie(connected_board, fault, passes):
    model = make_chain_model(Softmax(), InjectFault(fault), ArgExtreme(0), shape=(30,))
    result = connected_board.verify(model, np.zeros(30, np.float32), target="numpy")
    assert (bool(result), result.near_ties) == (passes, ("layer2",) if passes else ())
