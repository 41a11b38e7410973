"""ONNX's `Loop` and `Scan`."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from lite.dtypes import BOOL, INT64
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.value import Value
from lite.ops.elementwise import Subtract
from lite.ops.movement import Concat, Gather
from lite_converter.building.builder import Builder, check_length, normalize_axis
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.loops import LoopBody, add_loop
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.sequences import CarriedTensors, PackedTensors, TensorSequence
from lite_converter.frontends.onnx.tensors import Item, materialize_tensor

_SCAN_WITHOUT_BATCH_OPSET = 9


class _CarriedSequence:
    """A sequence that starts as `initial`, and to which the body of a loop appends tensors."""

    def __init__(self, initial: TensorSequence) -> None:
        self.initial, self.placeholder = initial, TensorSequence((CarriedTensors(),))
        self._is_extended = False
        self._ragged_axis: int | None = None

    def build_chunks(self, inner: Builder, result: Item) -> list[Value]:
        """Return the chunks for the tensors that an iteration, which returns `result`, appends."""
        if not isinstance(result, TensorSequence) or result.parts[:1] != self.placeholder.parts:
            raise UnsupportedError("a loop may only append to a sequence that it carries")
        tensors = TensorSequence(result.parts[1:]).list_tensors()
        self._is_extended, self._ragged_axis = bool(tensors), None
        if not tensors:
            return []
        if len({x.rank for x in tensors}) > 1:
            raise UnsupportedError(
                f"appended tensors must have one rank, got {[*map(str, tensors)]}"
            )
        varying_axes = [
            axis
            for axis, dims in enumerate(zip(*(x.shape for x in tensors), strict=True))
            if len(set(dims)) > 1 or inner.symbols.is_local(dims[0])
        ]
        if not varying_axes:
            return [tensor_ops.build_stack(inner, tensors, 0)]
        if len(varying_axes) > 1:
            raise UnsupportedError(
                f"appended tensors may vary in size on one axis, got the axes {varying_axes}"
            )
        self._ragged_axis = axis = varying_axes[0]
        return [
            tensor_ops.move_axis(inner, inner.add_op(Concat(axis), *tensors), axis, 0),
            inner.add_dim_vector([x.shape[axis] for x in tensors]),
        ]

    def build_result(self, b: Builder, totals: Iterator[Value]) -> TensorSequence:
        """Return the final sequence, taking the concatenations of its chunks from `totals`."""
        if not self._is_extended:
            return self.initial
        value, axis = next(totals), self._ragged_axis
        packed = (
            PackedTensors(value)
            if axis is None
            else PackedTensors(tensor_ops.move_axis(b, value, 0, axis), axis, next(totals))
        )
        return TensorSequence((*self.initial.parts, packed))


@register_lowering("Loop")
def _lower_loop(b: Builder, node: OnnxNode) -> list[Item | None]:
    trip_count, condition = node.get_optional(0), node.get_optional(1)
    state_count = max(len(node.tensors) - 2, 0)
    body = _get_body(node, 1 + state_count)
    sequences = {
        index - 2: _CarriedSequence(item)
        for index, item in node.containers.items()
        if isinstance(item, TensorSequence)
    }
    tensor_indices = [index for index in range(state_count) if index not in sequences]
    output_count = min(len(node.output_mask), len(body.output) - 1)
    scan_indices = [index for index in range(state_count, output_count) if node.output_mask[index]]

    def lower_body(inner: Builder, iteration: Value, state: list[Value]) -> LoopBody:
        items: dict[int, Item] = dict(zip(tensor_indices, state, strict=True))
        items |= {index: sequence.placeholder for index, sequence in sequences.items()}
        is_running = inner.add_constant(np.ones((1,) * (condition.rank if condition else 0), BOOL))
        inputs = [iteration, is_running, *(items[index] for index in range(state_count))]
        next_condition, *outputs = node.scope.lower_subgraph(body, inner, inputs)
        rows = [materialize_tensor(inner, outputs[index]) for index in scan_indices]
        return LoopBody(
            inner.reshape(
                materialize_tensor(inner, next_condition) if condition else is_running, ()
            ),
            [materialize_tensor(inner, outputs[index]) for index in tensor_indices],
            [
                *(
                    x
                    for i, sequence in sequences.items()
                    for x in sequence.build_chunks(inner, outputs[i])
                ),
                *(inner.expand_to_rank(row, row.rank + 1) for row in rows),
            ],
        )

    state, totals = add_loop(
        b,
        trip_count and b.reshape(trip_count, ()),
        b.reshape(condition or b.add_constant(True), ()),
        [node[2 + index] for index in tensor_indices],
        lower_body,
    )
    remaining_totals = iter(totals)
    results: dict[int, Item] = dict(zip(tensor_indices, state, strict=True))
    results |= {index: x.build_result(b, remaining_totals) for index, x in sequences.items()}
    results.update(zip(scan_indices, remaining_totals, strict=True))
    return [results.get(index) for index in range(len(body.output) - 1)]


def _get_body(node: OnnxNode, min_output_count: int) -> onnx.GraphProto:
    body = node.get_attribute("body")
    if len(body.output) < min_output_count:
        raise MalformedModelError(
            f"the body must have at least {min_output_count} outputs, got {len(body.output)}"
        )
    return body


class _Scan:
    """The attributes of the `Scan` node `node`, which has `input_count` state and scan inputs."""

    def __init__(self, node: OnnxNode, input_count: int) -> None:
        self.node, scan_count = node, node.get_attribute("num_scan_inputs")
        if not 0 < scan_count <= input_count:
            raise MalformedModelError(
                f"num_scan_inputs must be in [1, {input_count}], got {scan_count}"
            )
        self.state_count = input_count - scan_count
        self.body = _get_body(node, self.state_count)
        is_batched = node.opset < _SCAN_WITHOUT_BATCH_OPSET
        self.input_layouts = self._read_layouts(
            "scan_input_axes", "directions" if is_batched else "scan_input_directions", scan_count
        )
        self.output_layouts = self._read_layouts(
            "scan_output_axes", "scan_output_directions", len(self.body.output) - self.state_count
        )

    def _read_layouts(self, axes: str, directions: str, count: int) -> list[tuple[int, int]]:
        """Return `count` pairs from the attributes called `axes` and `directions`, 0 by default."""
        columns = {name: self.node.get_attribute(name, [0] * count) for name in (axes, directions)}
        for name, values in columns.items():
            check_length(name, values, count)
        return list(zip(columns[axes], columns[directions], strict=True))

    def lower(self, b: Builder, inputs: Sequence[Value]) -> list[Value]:
        """Add the loop over `inputs`, and return the final state and the scan outputs."""
        scan_inputs = list(zip(inputs[self.state_count :], self.input_layouts, strict=True))

        def lower_body(inner: Builder, iteration: Value, state: list[Value]) -> LoopBody:
            from_end = inner.add_op(Subtract(), inner.add_constant(-1, INT64), iteration)
            slices = [
                inner.add_op(Gather(axis), x, from_end if is_reversed else iteration)
                for x, (axis, is_reversed) in scan_inputs
            ]
            items = self.node.scope.lower_subgraph(self.body, inner, [*state, *slices])
            outputs = [materialize_tensor(inner, item) for item in items]
            return _make_counted_body(inner, outputs[: len(state)], outputs[len(state) :])

        first, (axis, _) = scan_inputs[0]
        trip_count = b.reshape(
            b.add_dim_vector([first.shape[normalize_axis(axis, first.rank)]]), ()
        )
        results, stacks = add_loop(
            b, trip_count, b.add_constant(True), inputs[: self.state_count], lower_body, False
        )
        for stack, (axis, is_reversed) in zip(stacks, self.output_layouts, strict=True):
            ordered = tensor_ops.build_flip(b, stack, 0) if is_reversed else stack
            results.append(tensor_ops.move_axis(b, ordered, 0, normalize_axis(axis, stack.rank)))
        return results


def _make_counted_body(inner: Builder, state: Sequence[Value], rows: Sequence[Value]) -> LoopBody:
    """Return the body of a loop that runs to its trip count, and stacks each of `rows`."""
    chunks = [inner.expand_to_rank(row, row.rank + 1) for row in rows]
    return LoopBody(inner.add_constant(True), state, chunks)


@register_lowering("Scan")
def _lower_scan(b: Builder, node: OnnxNode) -> list[Value]:
    """Lower `Scan`. In opset 8 input 0 is the sequence lengths, and axis 0 is a batch."""
    if node.opset >= _SCAN_WITHOUT_BATCH_OPSET:
        return _Scan(node, len(node.tensors)).lower(b, node.list_inputs())
    if node.get_optional(0) is not None:
        raise UnsupportedError("sequence_lens must be absent")
    inputs = [node[index] for index in range(1, len(node.tensors))]
    scan = _Scan(node, len(inputs))

    def lower_batch(inner: Builder, index: Value, _: list[Value]) -> LoopBody:
        rows = scan.lower(inner, [inner.add_op(Gather(), x, index) for x in inputs])
        return _make_counted_body(inner, [], rows)

    batch_size = b.reshape(b.add_dim_vector(inputs[0].shape[:1]), ())
    return add_loop(b, batch_size, b.add_constant(True), [], lower_batch)[1]
