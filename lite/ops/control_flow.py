"""Operators that own subgraphs, and assumptions about dynamic dimensions.

A subgraph receives every tensor that it reads as an input, and may use the dynamic dimensions
that are visible to its node.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from lite.dtypes import BOOL, INT64, Array
from lite.errors import InputError
from lite.ir.control_flow import ControlFlow, DefinedDim, SubgraphRunner
from lite.ir.extent import Dim, Symbol, get_symbols, maximum
from lite.ir.graph import Graph
from lite.ir.meta import InferMetaContext, MetaTensor
from lite.ir.operator import MAX_INPUT_COUNT, Node, Operator
from lite.ir.registry import operator
from lite.ir.scopes import SymbolDefinitions, list_defined_symbols
from lite.ir.value import Value
from lite.limits import MAX_ITERATIONS
from lite.ops.movement import DataMovement

INVALID_BRANCH_MESSAGE = "the branch that these inputs select cannot run"
EARLY_END_MESSAGE = "the iteration count must equal the length of the stacked outputs"


@operator("if", inputs=(1, MAX_INPUT_COUNT), version=2)
class If(ControlFlow):
    """Runs the branch that the first input selects on the other inputs.

    A branch that is invalid for the model's shapes is replaced by a string that gives the reason.
    The branches' results may differ in size on the axes of `defined_dims`.
    """

    then: Graph | str
    otherwise: Graph | str
    defined_dims: tuple[DefinedDim, ...] = ()

    def infer_meta(self, ctx: InferMetaContext) -> None:
        _check_signature(ctx, ctx.inputs(0, 1), [Value("", BOOL, ())])
        branches = self.list_subgraphs()
        ctx.require(branches, "at least one branch must be a subgraph")
        results = ctx.outputs(0, len(branches[0].outputs))
        for result, value in zip(results, branches[0].outputs, strict=True):
            result.dtype, result.shape = value.dtype, value.shape
        defined_axes = _apply_defined_dims(ctx, results, self.defined_dims)
        for branch in branches:
            _check_signature(ctx, ctx.inputs(1), branch.inputs)
            _check_signature(ctx, results, branch.outputs, defined_axes)

    def run_subgraphs(self, runner: SubgraphRunner, inputs: Sequence[Array]) -> list[Array]:
        branch = self.then if inputs[0] else self.otherwise
        if isinstance(branch, str):
            raise InputError(f"{INVALID_BRANCH_MESSAGE}: {branch}")
        return runner.run_subgraph(branch, inputs[1:])

    def count_macs(self, node: Node) -> Dim:
        totals = [_count_graph_macs(branch) for branch in self.list_subgraphs()]
        return maximum(totals[0], totals[-1])


@operator("loop", inputs=(2, MAX_INPUT_COUNT), version=2)
class Loop(ControlFlow):
    """Runs `body` up to a trip count, the first input, while a condition, the second, is true.

    The body takes the iteration index and the inputs after the trip count. It returns the next
    condition and the next values of the `carried` inputs, whose final values are the first results.
    Its other outputs are stacked over the iterations, whose count must then be `length`.

    A carried tensor may change its size on the axes of `defined_dims`. The symbol is then the size
    of the body's input in each iteration, and the size of the result after the last one.
    """

    body: Graph
    carried: int
    length: Dim = 0
    defined_dims: tuple[DefinedDim, ...] = ()

    def infer_meta(self, ctx: InferMetaContext) -> None:
        body, end = self.body, 2 + self.carried
        ctx.require(
            2 <= end <= min(len(ctx.inputs()), len(body.inputs), len(body.outputs) + 1),
            f"{self.carried} loop-carried inputs are required",
        )
        ctx.require(len(body.outputs) > 1, "the body must have an output besides the condition")
        ctx.at_least(self.length, 0, "the iteration count")
        ctx.at_most(self.length, MAX_ITERATIONS, "the iteration count")
        scalars = [Value("", INT64, ()), Value("", BOOL, ())]
        _check_signature(ctx, ctx.inputs(0, 2), scalars)
        _check_signature(ctx, ctx.inputs(0, 2), body.inputs[:2])
        _check_signature(ctx, ctx.inputs(1, 2), body.outputs[:1])
        _check_signature(ctx, ctx.inputs(end), body.inputs[end:])
        results = ctx.outputs(0, len(body.outputs) - 1)
        for result, value in zip(results, body.outputs[1:], strict=True):
            result.dtype, result.shape = value.dtype, value.shape
        states, stacks = results[: self.carried], results[self.carried :]
        defined_axes = _apply_defined_dims(ctx, states, self.defined_dims)
        _check_signature(ctx, ctx.inputs(2, end), body.inputs[2:end], defined_axes)
        _check_signature(ctx, states, body.inputs[2:end])
        _check_signature(ctx, states, body.outputs[1 : end - 1], defined_axes)
        _check_signature(ctx, stacks, body.outputs[end - 1 :])
        for output_index, axis, dim in self.defined_dims:
            ctx.require(
                body.inputs[2 + output_index].shape[axis] == dim,
                f"axis {axis} of the body's carried input {output_index} must be {dim}",
            )
        for stack in stacks:
            stack.shape = (self.length, *stack.shape)

    def run_subgraphs(self, runner: SubgraphRunner, inputs: Sequence[Array]) -> list[Array]:
        end, trip_count = 2 + self.carried, int(inputs[0])
        stacks = [*map(runner.allocate_output, range(self.carried, len(self.body.outputs) - 1))]
        trip_count = min(trip_count, len(stacks[0])) if stacks else trip_count
        state, iteration = inputs[1:end], 0
        while iteration < trip_count and state[0]:
            results = runner.run_subgraph(
                self.body, [np.array(iteration, INT64), *state, *inputs[end:]]
            )
            for stack, row in zip(stacks, results[end - 1 :], strict=True):
                stack[iteration] = row
            state, iteration = results[: end - 1], iteration + 1
        if stacks and iteration != len(stacks[0]):
            raise InputError(f"{EARLY_END_MESSAGE}, but is {iteration}")
        return [*state[1:], *stacks]

    def count_macs(self, node: Node) -> Dim:
        return self.length * _count_graph_macs(self.body, list_defined_symbols(self))


def _count_graph_macs(graph: Graph, varying_symbols: Sequence[Symbol] = ()) -> Dim:
    """Return the multiply-accumulates of those nodes of `graph` whose count is known outside it."""
    local_symbols = {*SymbolDefinitions(graph).node_indices, *varying_symbols}
    counts = (node.op.count_macs(node) for node in graph.nodes)
    return sum(count for count in counts if local_symbols.isdisjoint(get_symbols(count)))


def _apply_defined_dims(
    ctx: InferMetaContext, results: Sequence[MetaTensor], defined_dims: Sequence[DefinedDim]
) -> set[tuple[int, int]]:
    """Write `defined_dims` into the shapes of `results`, and return their indices and axes."""
    defined_axes: set[tuple[int, int]] = set()
    for index, axis, dim in defined_dims:
        ctx.require(
            type(index) is type(axis) is int
            and 0 <= index < len(results)
            and 0 <= axis < results[index].rank
            and (index, axis) not in defined_axes,
            f"defined_dims must name distinct axes of outputs, got axis {axis} of output {index}",
        )
        defined_axes.add((index, axis))
        shape = results[index].shape
        results[index].shape = (*shape[:axis], dim, *shape[axis + 1 :])
    return defined_axes


def _check_signature(
    ctx: InferMetaContext,
    actual: Sequence[MetaTensor],
    expected: Sequence[Value],
    defined_axes: Container[tuple[int, int]] = (),
) -> None:
    """Require the tensors `actual` to match `expected`, the inputs or outputs of a subgraph.

    `defined_axes` has the pairs of a tensor index and an axis on which they may differ.
    """
    ctx.require(
        len(actual) == len(expected),
        f"a subgraph has {len(expected)} inputs or outputs where the node has {len(actual)}",
    )
    for index, (meta, value) in enumerate(zip(actual, expected, strict=True)):
        ctx.require(
            (meta.dtype, meta.rank, None) == (value.dtype, value.rank, value.quantization),
            f"a subgraph expects {value}, got {Value('', meta.dtype, meta.shape)}",
        )
        for axis, (actual_dim, dim) in enumerate(zip(meta.shape, value.shape, strict=True)):
            if (index, axis) not in defined_axes:
                ctx.at_least(dim, 0, "a size")
                ctx.same(actual_dim, dim, "the sizes of a tensor inside and outside a subgraph")


@operator("assume")
class Assume(DataMovement):
    """The identity, with a guard that `condition` is 1. `message` describes a violation."""

    condition: Dim
    message: str

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.require_nonnegative(self.condition - 1, self.message)
        ctx.output(0).share_meta(ctx.input(0))

    def compute(self, x: Array) -> Array:
        return x

    def permute_axes(self, order: tuple[int, ...]) -> Operator:
        return self
