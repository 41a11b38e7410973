"""Building a `Loop` whose carried tensors may change size, and whose end may depend on data."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lite.dtypes import BOOL, INT64
from lite.errors import UnsupportedError
from lite.ir.control_flow import DefinedDim
from lite.ir.extent import Dim, get_bounds
from lite.ir.value import Value
from lite.limits import MAX_ITERATIONS
from lite.ops.control_flow import Loop
from lite.ops.elementwise import Add, Maximum
from lite.ops.logic import Where
from lite.ops.movement import Concat
from lite_converter.building.builder import Builder, check_length
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common.subgraphs import (
    OpenSubgraph,
    close_subgraphs,
    make_placeholder,
    remove_quantization,
)


class LoopBody(NamedTuple):
    """The results of one iteration: whether to continue, the next state, and further outputs.

    The loop concatenates each of `chunks` along axis 0, whose size may vary between iterations.
    """

    condition: Value
    state: Sequence[Value]
    chunks: Sequence[Value] = ()


type BodyLowering = Callable[[Builder, Value, list[Value]], LoopBody]
"""A function of the body's builder, the iteration index and the state. It may be called again."""


class _CarriedTensors:
    """The tensors that the body of a loop in `b`, which `inner` builds, receives and returns."""

    def __init__(self, b: Builder) -> None:
        self.b, self.inner = b, b.create_nested()
        self.initial_values: list[Value] = []
        self.placeholders: list[Value] = []
        self.next_values: list[Value] = []
        self.defined_dims: list[DefinedDim] = []

    def add_input(self, initial_value: Value, varying_axes: Sequence[int] = ()) -> Value:
        """Return the body's input for a new carried tensor, whose next value is to be appended."""
        placeholder, shape = make_placeholder(self.b, initial_value), list(initial_value.shape)
        for axis in varying_axes:
            shape[axis] = self.inner.create_symbol()
            self.defined_dims.append(DefinedDim(len(self.placeholders), axis, shape[axis]))
        placeholder.shape = tuple(shape)
        self.initial_values.append(remove_quantization(self.b, initial_value))
        self.placeholders.append(placeholder)
        return placeholder

    def add_buffer(self, chunk: Value) -> int:
        """Carry a vector to which each iteration appends `chunk`, and return its index."""
        elements = self.add_input(self.b.add_zeros((0,), chunk.dtype), [0])
        flat_chunk = self.inner.reshape(chunk, (chunk.size,))
        self.next_values.append(self.inner.add_op(Concat(0), elements, flat_chunk))
        return len(self.next_values) - 1

    def add_counter(self, dim: Dim, is_sum: bool) -> int:
        """Carry the sum of `dim` over the iterations, or its last value, and return its index."""
        total, size = (
            self.add_input(self.b.add_zeros((1,), INT64)),
            self.inner.add_dim_vector([dim]),
        )
        self.next_values.append(self.inner.add_op(Add(), total, size) if is_sum else size)
        return len(self.next_values) - 1


def add_loop(
    b: Builder,
    trip_count: Value | None,
    condition: Value,
    initial_state: Sequence[Value],
    lower_body: BodyLowering,
    can_resize_state: bool = True,
) -> tuple[list[Value], list[Value]]:
    """Add a loop, and return its final state and the concatenation of each of its body's chunks.

    It runs while the scalar `condition` is true, and at most `trip_count` times if that is given.
    """
    carried, iteration, body = _lower_until_stable(b, initial_state, lower_body, can_resize_state)
    inner = carried.inner
    chunks = [remove_quantization(inner, chunk) for chunk in body.chunks]
    if trip_count is None:
        trip_count = b.add_constant(np.iinfo(INT64).max, INT64)
    length = _read_iteration_count(b, trip_count, condition, body.condition) if chunks else None
    # A chunk is written in place if the size of the whole is known before the loop.
    stacked = [
        chunk
        for chunk in dict.fromkeys(chunks)
        if length is not None and not any(map(inner.symbols.is_local, chunk.shape))
    ]
    buffer_indices = {x: carried.add_buffer(x) for x in dict.fromkeys(chunks) if x not in stacked}
    add_counter = functools.cache(carried.add_counter)
    counter_indices = {
        (chunk, axis): add_counter(dim, axis == 0)
        for chunk in buffer_indices
        for axis, dim in enumerate(chunk.shape)
        if axis == 0 or inner.symbols.is_local(dim)
    }
    if not (outputs := [*carried.next_values, *stacked]):
        return [], []
    inputs = [iteration, make_placeholder(b, Value("going", BOOL, ())), *carried.placeholders]
    (graph,), captured = close_subgraphs(
        b, [OpenSubgraph(inner, inputs, [body.condition, *outputs])]
    )
    op = Loop(graph, len(carried.placeholders), length or 0, tuple(carried.defined_dims))
    results = b.add_node(op, trip_count, condition, *carried.initial_values, *captured).outputs
    totals = {
        chunk: b.reshape(stack, (stack.shape[0] * chunk.shape[0], *chunk.shape[1:]))
        for chunk, stack in zip(stacked, results[op.carried :], strict=True)
    }
    for chunk, index in buffer_indices.items():
        shape = list(chunk.shape)
        for axis in range(chunk.rank):
            if (chunk, axis) in counter_indices:
                (shape[axis],) = b.read_dims(results[counter_indices[chunk, axis]], "a size")
        totals[chunk] = b.reshape(results[index], shape)
    return results[: len(initial_state)], [totals[chunk] for chunk in chunks]


def _lower_until_stable(
    b: Builder, initial_state: Sequence[Value], lower_body: BodyLowering, can_resize_state: bool
) -> tuple[_CarriedTensors, Value, LoopBody]:
    """Lower the body with a symbol for each axis of the state that an iteration resizes.

    Return the carried tensors, the iteration index and the body. Resizing one axis can reveal that
    another changes too, so the body is lowered until no new one appears.
    """
    varying_axes: list[list[int]] = [[] for _ in initial_state]
    while True:
        carried, is_stable = _CarriedTensors(b), True
        # The names of the body's first two inputs are stored in `.lite` files.
        iteration = make_placeholder(b, Value("turn", INT64, ()))
        state = [carried.add_input(*x) for x in zip(initial_state, varying_axes, strict=True)]
        body = lower_body(carried.inner, iteration, state)
        check_length("the next state", body.state, len(state))
        for before, after, axes in zip(state, body.state, varying_axes, strict=True):
            if before.rank != after.rank:
                raise UnsupportedError(
                    f"a loop-carried tensor must keep its rank, got {before} to {after}"
                )
            for axis in range(before.rank if can_resize_state else 0):
                if axis not in axes and before.shape[axis] != after.shape[axis]:
                    axes.append(axis)
                    is_stable = False
        if is_stable:
            carried.next_values += body.state
            return carried, iteration, body


def _read_iteration_count(
    b: Builder, trip_count: Value, condition: Value, next_condition: Value
) -> Dim | None:
    """Return the number of iterations if it is known before the loop starts, or else None."""
    if not (is_known(next_condition) and next_condition.get_real_data().all()):
        return None
    zero = b.add_constant(0, INT64)
    count = b.add_op(Maximum(), trip_count, zero)
    if not (is_known(condition) and condition.get_real_data().all()):
        count = b.add_op(Where(), condition, count, zero)
    (length,) = b.read_dims(count, "the trip count", high=MAX_ITERATIONS)
    return length if get_bounds(length)[0] <= MAX_ITERATIONS else None
