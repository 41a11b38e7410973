"""Tests of recurrent layers, variables and control flow, over several runs."""

import numpy as np
import pytest

from lite.errors import UnsupportedError
from support.cases.tflite_operators import RELU6
from support.harness.litert import OPTIMIZED_KERNELS
from support.models import tflite_models as models
from support.models.onnx_models import assert_identical
from support.models.tflite_builder import TensorType, TfliteBuilder


def assert_stateful_runs_match(builder, target, **options):
    """Assert that three runs on `target` match LiteRT, and `reset_state` restores the first."""
    first_outputs = builder.load_predictor(target).run(builder.input_arrays)
    predictor = builder.assert_matches_litert(
        target, run_count=3, resolver=OPTIMIZED_KERNELS, **options
    )
    assert not np.array_equal(predictor.run(builder.input_arrays)[0], first_outputs[0])
    predictor.reset_state()
    assert_identical(predictor.run(builder.input_arrays), first_outputs)


@pytest.mark.parametrize(
    ("cell_options", "options"),
    [
        ({}, {"fusedActivationFunction": models.TANH}),
        ({"coupled": True}, {"fusedActivationFunction": models.TANH, "cellClip": 0.4}),
        ({"peepholes": True}, {"fusedActivationFunction": RELU6, "timeMajor": True}),
        ({"peepholes": True, "coupled": True}, {"fusedActivationFunction": models.TANH}),
    ],
)
def test_sequence_lstm_matches_litert(cell_options, options, target):
    assert_stateful_runs_match(models.build_lstm(cell_options, options), target)


@pytest.mark.parametrize(
    ("has_projection", "has_gains"), [(True, False), (False, True), (True, True)]
)
def test_lstm_with_projection_or_normalization_matches_litert(has_projection, has_gains, target):
    builder, cell_size, output_size = TfliteBuilder(), 6, 4 if has_projection else 6

    def make_gates(count, *shape):
        """The first is absent if the input gate is coupled, as it is with both features."""
        gates = [builder.make_random_array(*shape) / 2 for _ in range(count)]
        return [None, *gates[1:]] if has_projection and has_gains else gates

    projection = builder.make_random_array(4, 6), builder.make_random_array(4)
    operands = [
        builder.add_random_input(2, 5, 3),
        *make_gates(4, cell_size, 3),
        *make_gates(4, cell_size, output_size),
        *make_gates(3, cell_size),
        *make_gates(4, cell_size),
        *(projection if has_projection else [None] * 2),
        *(builder.add_variable(2, size) for size in (output_size, cell_size)),
        *(make_gates(4, cell_size) if has_gains else [None] * 4),
    ]
    options = {"fusedActivationFunction": models.TANH, "cellClip": 0.9, "projClip": 1.2}
    builder.set_outputs(builder.add_op("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, **options))
    builder.assert_matches_litert(target, run_count=2, resolver=OPTIMIZED_KERNELS)


def test_recurrent_cells_match_litert(target):
    assert_stateful_runs_match(models.build_recurrent_cells(), target)


@pytest.mark.parametrize("merged", [False, True])
def test_bidirectional_lstm_matches_litert(merged, target):
    assert_stateful_runs_match(models.build_bidirectional_lstm(merged), target)


@pytest.mark.parametrize(
    "like", [TensorType(), TensorType(np.int8, 0.1, -3)], ids=["float", "int8"]
)
def test_resource_variables_persist_between_runs(like, target):
    builder = models.build_delay_line(like)
    assert_stateful_runs_match(builder, target, max_quantized_error=0)
    cut_predictor = builder.load_predictor(
        target, outputs=[builder.graph.tensors[builder.graph.outputs[1]].name]
    )
    assert_identical(
        [cut_predictor.run(builder.input_arrays)[0] for _ in range(3)][2:], builder.input_arrays
    )


@pytest.mark.parametrize("is_start_input", [False, True])
def test_while_is_unrolled_if_trip_count_is_constant(is_start_input, target):
    predictor = models.build_counted_loop(is_start_input).assert_matches_litert(
        target, resolver=OPTIMIZED_KERNELS
    )
    assert ("loop" in {node.op for node in predictor.placement}) == is_start_input


@pytest.mark.parametrize("condition", [False, True])
@pytest.mark.parametrize("is_condition_input", [False, True])
def test_if_selects_branch_by_condition(condition, is_condition_input, target):
    models.build_conditional(condition, is_condition_input).assert_matches_litert(
        target, resolver=OPTIMIZED_KERNELS
    )


def test_variable_write_is_rejected_in_dynamic_branch():
    builder = TfliteBuilder()
    branch = TfliteBuilder(builder)
    handle = branch.add_op("VAR_HANDLE", out=TensorType("resource"), sharedName="a")
    x = branch.add_random_input(3)
    branch.add_op("ASSIGN_VARIABLE", handle, x, out=[])
    branches = dict.fromkeys(
        ["thenSubgraphIndex", "elseSubgraphIndex"], branch.set_outputs(x).index
    )
    with pytest.raises(UnsupportedError, match="writes a variable"):
        builder.set_outputs(
            builder.add_op(
                "IF", builder.add_input(np.array([True])), builder.add_random_input(3), **branches
            )
        ).load_predictor()


def test_composite_runs_decomposition():
    builder = models.build_composite()
    assert_identical(
        builder.load_predictor().run(builder.input_arrays), [builder.input_arrays[0] ** 2]
    )
