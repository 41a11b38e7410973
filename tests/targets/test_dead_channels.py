"""Removing the channels that an integer layer multiplies only by zero weights."""

import pytest

from lite.ir.quantization import Quantization
from lite.ops.linear import Conv
from lite.ops.reduction import MaxPool
from lite_converter.passes import optimize_graph
from lite_targets.codegen.dead_channels import remove_dead_channels
from support.cases.case_builder import CaseBuilder
from support.cases.kernels import Case
from support.models.onnx_models import assert_identical


def make_sparse_case(seed, is_quantized=True, is_shared=False):
    """Return a case whose last layer reads 6 of 24 channels. If `is_shared`, they are an output."""
    case = CaseBuilder(seed, is_quantized, is_dynamic=seed % 2)
    x = case.add_layer(Conv(), case.add_image_input(5, (4, 4)), (24, 1, 1, 5), per_channel=True)
    x = case.add_layer(Conv(pads=(1,) * 4, groups=24), x, (24, 3, 3, 1))
    x = case.add_operator(MaxPool((2, 2)), x, rounded=False)
    y = case.add_layer(Conv(pads=(1,) * 4), x, (7, 3, 3, 24))
    outputs = [("y", y), *[("x", x)] * is_shared]
    graph = optimize_graph(case.builder.build_graph(case.inputs, outputs))
    weights = [node for node in graph.nodes if isinstance(node.op, Conv)][-1].inputs[1]
    zero = weights.quantization.zero_point[0] if is_quantized else 0
    weights.data[..., case.random.permutation(24)[6:]] = zero
    return Case(graph, [case.arrays[value] for value in case.inputs], is_quantized)


@pytest.mark.parametrize("seed", range(4))
def test_dead_channels_are_removed_from_the_whole_chain(seed):
    case = make_sparse_case(seed)
    pruned = remove_dead_channels(case.graph, channel_multiple=4)
    assert [node.output.shape[-1] for node in pruned.nodes] == [8, 8, 8, 7]
    assert [node.output.shape[-1] for node in case.graph.nodes] == [24, 24, 24, 7]
    assert_identical(case._replace(graph=pruned).compute_expected(), case.compute_expected())


@pytest.mark.parametrize(("bias", "channel_count"), [(0.0, 4), (3.0, 12)])
def test_zero_rows_are_removed_only_if_their_result_is_zero(bias, channel_count):
    case = CaseBuilder(1, is_quantized=True, is_dynamic=False)
    x = case.add_layer(Conv(), case.add_image_input(5), (12, 1, 1, 5))
    y = case.add_layer(Conv(pads=(1,) * 4), x, (7, 3, 3, 12))
    graph = optimize_graph(case.builder.build_graph(case.inputs, [("y", y)]))
    _, weights, biases = graph.nodes[0].inputs
    weights.data[3:], biases.data[3:] = weights.quantization.zero_point[0], bias
    graph.nodes[0].output.quantization = Quantization.from_scale(0.05, 10)
    original = Case(graph, [case.arrays[value] for value in case.inputs], True)
    pruned = original._replace(graph=remove_dead_channels(graph, channel_multiple=4))
    assert pruned.graph.nodes[0].output.shape[-1] == channel_count
    assert_identical(pruned.compute_expected(), original.compute_expected())


@pytest.mark.parametrize("options", [{"is_quantized": False}, {"is_shared": True}])
def test_float_layers_and_shared_tensors_keep_their_channels(options):
    graph = make_sparse_case(0, **options).graph
    assert remove_dead_channels(graph, channel_multiple=4).nodes == graph.nodes
