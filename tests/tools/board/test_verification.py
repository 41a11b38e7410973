"""`Board.verify`: tolerances, and the search for the first differing layer."""

import numpy as np
import pytest

import lite
from lite.format import read_model, serialize_model
from lite.ir.operator import make_node
from lite.ir.value import Value
from lite.ops.block_dense import BlockDense
from lite.ops.elementwise import Abs, Cast, Negate, Round, Sigmoid
from lite.ops.reduction import Softmax
from lite_tools.board import Board, CrashError
from lite_tools.board.case import VerificationCase
from lite_tools.board.comparison import Expectation, get_tolerances
from lite_tools.wire.summaries import summarize_tensor
from support.harness.boards import make_chain_model, make_running_total_model, negate_layer_channel
from support.models.board_operators import InjectFault


def test_verify_is_exact_for_int8_and_approximate_for_float(
    connected_board, int8_model, float_model
):
    exact, close = connected_board.verify(int8_model), connected_board.verify(float_model)
    assert exact and close
    assert (exact.target, exact.outputs[0].allowed, exact.outputs[0].largest) == ("cpu", None, 0)
    assert (len(exact.inner), len(close.inner)) == (0, 1)
    assert 0 < close.outputs[0].allowed <= 1e-4


@pytest.mark.parametrize(("kind", "layer"), [("int8", 0), ("int8", 5), ("float", 3), ("float", 9)])
def test_verify_names_modified_layer(connected_board, request, kind, layer):
    reference = request.getfixturevalue(f"{kind}_model")
    model, name = negate_layer_channel(reference, layer)
    result = connected_board.verify(model, reference=reference, target="numpy")
    assert not result
    assert result.layer.name == name


def test_verify_detects_error_masked_by_softmax(connected_board, float_model):
    model, name = negate_layer_channel(float_model, 3)
    result = connected_board.verify(model, reference=float_model)
    assert (result.outputs[0].differing, bool(result), result.layer.name) == (0, False, name)


def test_verify_uploads_weights_once_for_all_variants(serial_link, start_agent, float_model):
    start_agent()
    model, x = negate_layer_channel(float_model, 9)[0], np.zeros((1, 3, 48, 48), np.float32)
    with Board(serial_link.desktop) as board:
        assert board.verify(model, x, reference=float_model, target="numpy").layer
    assert serial_link.bytes_to_board < 1.5 * len(model)


def test_verify_traces_error_missing_from_summaries(connected_board):
    model = make_chain_model(
        Softmax(0), Negate(), Negate(), InjectFault("corrupt one"), Abs(), shape=(1, 640_000)
    )
    x = np.zeros((1, 640_000), np.float32)
    result = connected_board.verify(model, x, target="numpy")
    assert (result.layer.name, result.layer.difference.differing) == ("layer3", 1)


def test_verify_detects_error_in_second_run(connected_board):
    model = make_running_total_model(Negate(), Negate(), InjectFault("corrupt one"), Negate())
    assert connected_board.verify(model, np.ones(4), target="numpy").layer.name == "layer2"


def test_verify_names_origin_of_error_propagated_by_state(connected_board, converted):
    reference = converted("tflite/tflm_dtln_noise_suppression.tflite")
    model, name = negate_layer_channel(reference, -2)
    assert connected_board.verify(model, reference=reference, target="numpy").layer.name == name


def test_verify_bisects_when_full_variant_crashes(connected_board, monkeypatch):
    def load(model, load=connected_board.load, **options):
        if len(lite.load(model, "numpy").outputs) > 2:
            raise CrashError("out of memory")
        return load(model, **options)

    monkeypatch.setattr(connected_board, "load", load)
    model = make_chain_model(Abs(), InjectFault("corrupt one"), Negate(), Negate(), Negate())
    assert connected_board.verify(model, target="numpy").layer.name == "layer1"


def count_differences(expected, actual, tolerance, quantization=None):
    """Return the number of differing elements. Asserts that a summary refutes no match."""
    expected = np.array(expected, np.int8 if quantization else np.float32)
    value = Value("y", expected.dtype, expected.shape, quantization)
    expectation, actual = Expectation(value, expected, tolerance), np.array(actual, expected.dtype)
    differing = expectation.compare_array(actual).differing
    assert differing or not expectation.is_refuted_by(summarize_tensor(actual, tolerance is None))
    return differing


@pytest.mark.parametrize(
    ("expected", "actual", "tolerance", "differing"),
    [
        ([np.nan, np.inf, 1], [-np.nan, np.inf, 1], None, 0),
        ([0.0], [-0.0], None, 1),
        ([np.nan, np.inf, 100], [np.nan, np.inf, 100.005], 1e-4, 0),
        ([np.nan, np.inf, 100, 1], [0, -np.inf, 100.02, np.nan], 1e-4, 4),
        ([0, 0], [0, 1e-20], 1e-4, 1),
        ([1, 1], [1], 1e-4, 2),
        ([], [], 1e-4, 0),
        (3, 4, None, 1),
    ],
)
def test_compare_array_counts_differing_elements(expected, actual, tolerance, differing):
    assert count_differences(expected, actual, tolerance) == differing


def test_compare_array_allows_off_by_one_for_inexact_quantized_values():
    quantization = lite.Quantization.from_scale(0.1, 3)
    assert count_differences([-128, 5, 7], [127, 6, 9], 1e-4, quantization) == 2
    assert count_differences([5], [6], None, quantization) == 1


def test_get_tolerances_depends_on_producers():
    int32 = np.dtype(np.int32)
    graph = read_model(make_chain_model(Abs(), Softmax(), Round(), Negate(), Cast(int32)))
    for override, has_rounding_flip, expected in [
        (None, False, [None, 1e-4, 1e-4, 1e-4, None]),
        (None, True, [None, 1e-4, 0.05, 0.05, None]),
        (0, True, [None, 0, 0, 0, None]),
    ]:
        fractions = get_tolerances(graph, override, has_rounding_flip)
        assert [fractions.get(node.output) for node in graph.nodes] == expected


@pytest.mark.parametrize(("fault", "passes"), [("corrupt one", True), ("corrupt all", False)])
def test_verify_allows_only_rare_rounding_flips(connected_board, fault, passes):
    x = np.full(1000, 100.25, np.float32)
    result = connected_board.verify(
        make_chain_model(InjectFault(fault), Round(), Negate(), shape=x.shape), x, target="numpy"
    )
    assert bool(result) == passes


@pytest.mark.parametrize(("fault", "passes"), [("corrupt one", True), ("corrupt all", False)])
def test_verify_allows_only_small_errors_in_layer_that_rounds_input(connected_board, fault, passes):
    random = np.random.default_rng(0)
    graph = read_model(make_chain_model(InjectFault(fault), shape=(1, 4096)))
    constants = [
        random.integers(256, size=(16, 128, 32), dtype=np.uint8),
        np.ones((16, 128), np.float16),
        np.uint8([[128]]),
        np.zeros(16, np.float32),
    ]
    operands = [Value.from_array(f"constant{index}", x) for index, x in enumerate(constants)]
    graph.nodes.append(make_node("dense", BlockDense(8, True), [*graph.outputs, *operands]))
    graph.outputs = graph.nodes[-1].outputs
    x = np.float32(random.uniform(-4, 4, (1, 4096)))
    result = connected_board.verify(bytes(serialize_model(graph)), x, target="numpy")
    assert bool(result) == passes
    assert result.outputs[0].largest > 0


def test_probability_tolerance_is_absolute():
    case = VerificationCase.from_model(
        make_chain_model(Softmax(), Sigmoid()), False, None, None, None, None
    )
    (expectation,) = next(case.compute_expectations(case.reference.outputs))
    assert expectation.compare_array(expectation.expected_array).allowed == 1e-4


def test_random_inputs_satisfy_speech_model_constraints(connected_board, converted):
    model = converted("onnx/silero_vad.onnx")
    assert connected_board.verify(model, target="numpy")
    shapes = {"input": (1, 576), "state": (2, 1, 128)}
    assert connected_board.load(model, "numpy").bench(seconds=0, input_shapes=shapes).runs
