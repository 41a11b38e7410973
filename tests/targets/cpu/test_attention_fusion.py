"""Attention that exporters write as matrix products, against the NumPy target."""

import pytest

from lite import Predictor
from lite.ops import elementwise as e
from lite.ops.linear import MatMul
from lite.ops.logic import Compare, Where
from lite.ops.movement import Broadcast
from lite.ops.reduction import Softmax
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.compiler.planning.attention_fusion import fuse_attention
from lite_targets.cpu.compiler.planning.merged_nodes import list_source_names
from support.cases.case_builder import CaseBuilder
from support.cases.kernels import make_case
from support.harness.guard_pages import run_guarded
from support.models.onnx_models import assert_close


def transpose_matrices(case, x):
    return case.builder.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def add_scaling(case, x):
    op, factor = case.draw_option(e.Multiply(), e.Divide(), None), case.random.uniform(0.5, 2)
    return case.add_operator(op, x, case.builder.add_constant(factor, "f4")) if op else x


def add_mask(case, scores):
    """Add a term to `scores` or replace some of them, or do neither."""
    dims = [dim if isinstance(dim, int) or dim.symbol else 1 for dim in scores.shape]
    shape = [case.draw_option(1, dim, dim) for dim in dims][case.draw_integer(0, 1) :]
    kind = case.draw_option("none", "input", "constant", "select")
    if kind == "constant" and all(isinstance(dim, int) for dim in shape):
        return case.add_operator(e.Add(), case.make_constant(shape), scores)
    if kind == "select":
        zero, lowest = (case.builder.add_constant(x, "f4") for x in (0, -1e31))
        is_kept = case.add_operator(Compare(">"), case.add_input(shape), zero)
        return case.add_operator(Where(), is_kept, scores, lowest)
    return case.add_operator(e.Add(), scores, case.add_input(shape)) if kind == "input" else scores


def build_attention(case: CaseBuilder):
    """Build one of the forms in which attention is exported."""
    case.is_quantized, b = False, case.builder
    batch, query_count, key_count = (case.make_extent(*x) for x in ((1, 2), (1, 9), (16, 40)))
    form, group_size = case.draw_option("plain", "flat", "repeated", "grouped", "shared"), 3
    head_count = 2 * group_size
    key_heads = {"repeated": 2, "grouped": 2, "shared": 1}.get(form, head_count)
    heads = [
        b.transpose(case.add_input((batch, length, count, width)), (0, 2, 1, 3))
        for length, count, width in (
            (query_count, head_count, 4),
            (key_count, key_heads, 4),
            (key_count, key_heads, 5),
        )
    ]
    if form == "repeated":
        for index, x in list(enumerate(heads))[1:]:
            shape = (batch, 2, group_size, *x.shape[2:])
            repeated = b.add_op(Broadcast(shape), b.reshape(x, (batch, 2, 1, *x.shape[2:])))
            heads[index] = b.reshape(repeated, (batch, head_count, *x.shape[2:]))
    elif form == "flat":
        heads = [b.reshape(x, (batch * head_count, *x.shape[2:])) for x in heads]
    elif form == "grouped":
        heads[0] = b.reshape(heads[0], (batch, 2, group_size * query_count, 4))
    queries, keys = (
        add_scaling(case, heads[0]),
        add_scaling(case, transpose_matrices(case, heads[1])),
    )
    product = case.add_operator(MatMul(), queries, keys)
    scores = add_mask(case, add_scaling(case, product)) if case.draw_option(0, 1) else product
    scores = b.reshape(
        scores, case.draw_option(scores.shape, (batch, head_count, query_count, key_count))
    )
    weights = case.add_operator(Softmax(), add_scaling(case, add_mask(case, scores)))
    if case.draw_option(True, False):
        is_nan = case.add_operator(Compare("!="), weights, weights)
        weights = case.add_operator(Where(), is_nan, b.add_constant(0, "f4"), weights)
    weights = b.reshape(weights, product.shape)
    if case.draw_option(True, False, False):
        return case.add_operator(
            MatMul(), *(transpose_matrices(case, x) for x in (heads[2], weights))
        )
    return case.add_operator(MatMul(), weights, heads[2])


@pytest.mark.parametrize("seed", range(16))
def test_fused_attention_matches_matrix_products(seed):
    case = make_case("exported", seed, {"exported": build_attention})
    fused = fuse_attention(case.graph)
    assert [node.op.op_name for node in fused.nodes].count("attention") == 1
    assert sorted(list_source_names(fused.nodes)) == sorted(node.name for node in case.graph.nodes)
    predictor = Predictor(CpuTarget().compile(case.graph))
    assert_close(run_guarded(predictor, case.inputs), case.compute_expected())


def test_fuse_attention_keeps_weights_that_are_an_output():
    case = CaseBuilder(0, False, False)
    x = case.add_input((20, 20))
    weights = case.add_operator(Softmax(), case.add_operator(MatMul(), x, x))
    result = case.add_operator(MatMul(), weights, x)
    graph = case.builder.build_graph([x], [("result", result), ("weights", weights)])
    assert fuse_attention(graph).nodes == graph.nodes
