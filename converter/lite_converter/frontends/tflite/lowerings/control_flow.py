"""Lowerings of the operators that call subgraphs. Constant conditions are folded by inlining."""

import itertools
from collections.abc import Sequence

from lite.ir.value import Value
from lite_converter.building.builder import Builder
from lite_converter.building.resource_budget import is_half_of_budget_used
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common.loops import LoopBody, add_loop
from lite_converter.frontends.common.subgraphs import OpenSubgraph, add_if
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering
from lite_converter.frontends.tflite.reinterpretation import copy_stored_values

_MAX_UNROLLED_ITERATIONS = 4096


def _inline_call(
    builder: Builder, node: TfliteNode, subgraph_index: int, inputs: Sequence[Value]
) -> list[Value]:
    """Inline subgraph `subgraph_index` on `inputs`, and copy its outputs to those of `node`."""
    return _copy_to_results(
        builder,
        node,
        node.scope.inline_subgraph(builder, subgraph_index, inputs, len(node.results)),
    )


def _copy_to_results(builder: Builder, node: TfliteNode, values: Sequence[Value]) -> list[Value]:
    """Reinterpret `values` with the quantization that is declared for the outputs of `node`."""
    node.check_output_count(len(values))
    return [
        copy_stored_values(builder, value, declared)
        for value, declared in zip(values, node.results, strict=True)
    ]


@register_lowering("STABLEHLO_COMPOSITE")
def _lower_composite(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    """Inline the decomposition. The name and attributes are only hints for accelerators."""
    for name in ("Name", "Version", "CompositeAttributes", "CompositeAttributesFormat"):
        node.get_option(name)
    return _inline_call(
        builder, node, node.get_option("DecompositionSubgraphIndex"), node.list_inputs()
    )


@register_lowering("IF")
def _lower_if(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    """Lower IF to the selected branch if its condition is constant, and otherwise to `If`."""
    branches = node.get_option("ThenSubgraphIndex"), node.get_option("ElseSubgraphIndex")
    condition, inputs = builder.reshape(node[0], ()), node.list_inputs()[1:]
    if is_known(condition):
        return _inline_call(builder, node, branches[not condition.data], inputs)
    builders = builder.create_nested(), builder.create_nested()
    open_branches = [
        OpenSubgraph(nested_builder, [], _inline_call(nested_builder, node, branch, inputs))
        for nested_builder, branch in zip(builders, branches, strict=True)
    ]
    return add_if(builder, condition, open_branches)


@register_lowering("WHILE")
def _lower_while(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    """Unroll WHILE while its condition is constant, and emit a `Loop` for any remainder.

    The condition of a counted loop, such as a Keras recurrent layer, folds to a constant.
    """
    carried = _copy_to_results(builder, node, node.list_inputs())
    body = node.get_option("BodySubgraphIndex")
    for iteration in itertools.count():
        condition = _build_condition(builder, node, carried)
        if is_known(condition) and not condition.data:
            return carried
        if (
            not is_known(condition)
            or iteration == _MAX_UNROLLED_ITERATIONS
            or is_half_of_budget_used()
        ):
            break
        carried = _inline_call(builder, node, body, carried)
    return _build_loop(builder, node, condition, carried)


def _build_condition(builder: Builder, node: TfliteNode, carried: Sequence[Value]) -> Value:
    """Inline the condition subgraph of `node` on `carried`, and return its scalar result."""
    (condition,) = node.scope.inline_subgraph(
        builder, node.get_option("CondSubgraphIndex"), carried, 1
    )
    return builder.reshape(condition, ())


def _build_loop(
    builder: Builder, node: TfliteNode, condition: Value, carried: list[Value]
) -> list[Value]:
    """Emit a `Loop` that starts from `condition` and `carried`, and return the final values.

    Loop-invariant values are captured instead of carried, so that weights stay constants.
    """
    body = node.get_option("BodySubgraphIndex")
    variant_indices = sorted(set(range(len(carried))) - node.scope.find_invariant_indices(body))

    def merge_carried(values: Sequence[Value]) -> list[Value]:
        updated = dict(zip(variant_indices, values, strict=True))
        return [updated.get(index, value) for index, value in enumerate(carried)]

    def lower_body(inner: Builder, _: Value, state: list[Value]) -> LoopBody:
        inputs = [
            inner.requantize(value, carried[index].dtype, carried[index].quantization)
            for index, value in zip(variant_indices, state, strict=True)
        ]
        outputs = _inline_call(inner, node, body, merge_carried(inputs))
        return LoopBody(
            _build_condition(inner, node, outputs), [outputs[index] for index in variant_indices]
        )

    initial_state = [carried[index] for index in variant_indices]
    return merge_carried(add_loop(builder, None, condition, initial_state, lower_body)[0])
