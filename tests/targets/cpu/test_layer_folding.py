"""1x1 layers that are moved across upsampling and concatenation, against the NumPy target."""

import pytest

from lite import Predictor
from lite.ir.extent import evaluate_dim
from lite.ops import elementwise as e
from lite.ops.linear import Conv, Dense
from lite.ops.movement import Concat
from lite.ops.resize import Resize
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.compiler.planning.layer_folding import fold_layers
from lite_targets.cpu.compiler.planning.merged_nodes import list_source_names
from support.cases.case_builder import CaseBuilder
from support.cases.kernels import make_case
from support.harness.guard_pages import run_guarded
from support.models.onnx_models import assert_close


def add_upsampling(case, x, factor):
    sizes = tuple(factor * size for size in x.shape[1:3])
    is_linear = case.draw_option(True, False)
    op = Resize(sizes, (2, 2), (1 - factor,) * 2, (2 * factor,) * 2, is_linear)
    return case.add_operator(op, x)


def add_level(case, shape, factor):
    """Add an input that is `factor` times smaller than `shape`, and maybe project its pixels."""
    batch, height, width = shape[0], shape[1] * (4 // factor), shape[2] * (4 // factor)
    if case.draw_option(True, False):
        x = case.add_input((batch, height, width, case.draw_integer(32, 50)))
    else:
        tokens = case.builder.reshape(case.add_input((batch, height, width, 5)), (batch, -1, 5))
        x = case.add_layer(Dense(), tokens, (40, 5))
        x = case.builder.reshape(x, (batch, height, width, 40))
    return add_upsampling(case, x, factor) if factor > 1 else x


def build_pyramid(case: CaseBuilder):
    """Build a 1x1 layer on the concatenated levels of a feature pyramid."""
    case.is_quantized = False
    shape = (case.make_extent(1, 2), case.draw_integer(1, 3), case.draw_integer(1, 3))
    factors = case.random.permutation(case.draw_option([2], [2, 4], [1, 2], [1, 1, 2, 4]))
    levels = [add_level(case, shape, factor) for factor in factors.tolist()]
    x = case.add_operator(Concat(3), *levels) if len(levels) > 1 else levels[0]
    return case.add_epilogue(case.add_layer(Conv(), x, (19, 1, 1, x.shape[-1])))


def count_macs(graph):
    """Return the multiply-accumulates of `graph` if a dynamic batch is 2."""
    total = sum(node.op.count_macs(node) for node in graph.nodes)
    return evaluate_dim(total, {"size0": 2})


@pytest.mark.parametrize("seed", range(12))
def test_folded_layers_match_numpy_with_fewer_multiplications(seed):
    case = make_case("pyramid", seed, {"pyramid": build_pyramid})
    folded = fold_layers(case.graph)
    assert count_macs(folded) < count_macs(case.graph)
    assert sorted(list_source_names(folded.nodes)) == sorted(x.name for x in case.graph.nodes)
    predictor = Predictor(CpuTarget().compile(case.graph))
    assert_close(run_guarded(predictor, case.inputs), case.compute_expected())


@pytest.mark.parametrize("reason", ["output", "activation", "bottleneck", "quantized"])
def test_fold_layers_keeps_layers_that_must_stay_separate(reason):
    case = CaseBuilder(0, reason == "quantized", False)
    x, channels = case.add_input((6, 16)), 2 if reason == "bottleneck" else 64
    weights, bias = case.make_constant((channels, 16)), case.make_constant((channels,))
    hidden = case.add_operator(
        Dense(low=0) if reason == "activation" else Dense(), x, weights, bias
    )
    result = case.add_operator(e.Convert(), case.add_layer(Dense(), hidden, (16, channels)))
    outputs = [("result", result), *([("hidden", hidden)] if reason == "output" else [])]
    graph = case.builder.build_graph([x], outputs)
    assert fold_layers(graph).nodes == graph.nodes
