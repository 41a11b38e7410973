"""Assigning a buffer and a view to each value, with aliasing that avoids copies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from lite.dtypes import Array, DType
from lite.ir.extent import Dim, Extent, product
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.scopes import SymbolDefinitions
from lite.ir.value import Value
from lite.ir.window import Window
from lite.ops.elementwise import ElementwiseExpression
from lite.ops.linear import Conv, Linear
from lite.ops.movement import Concat, Reshape
from lite.ops.reduction import MaxPool, Pool
from lite.ops.weight_only import WeightOnlyLayer
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.legalization import has_outer_quantization
from lite_targets.cpu.compiler.codegen.quantized_storage import get_zero_points
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.kernels.pooling import get_lowest_value
from lite_targets.cpu.compiler.planning.views import Buffer, Halo, View

_CONFLICTING_STRIDE_BYTES = 512


class LayoutRequirement(NamedTuple):
    """The layout that a kernel requires of its source, in addition to contiguous channels."""

    dtype: DType
    halo: Halo | None = None
    overreads: bool = False
    """Whether the kernel loads past the last element, into the padding of `Buffer.size`."""

    def is_satisfied_by(self, view: View) -> bool:
        """Return whether the kernel can read `view` without a copy."""
        buffer = view.buffer
        if view.dtype != self.dtype or (self.overreads and not buffer.is_in_workspace):
            return False
        if self.halo:
            return (
                buffer.halo is not None
                and buffer.halo.is_superset_of(self.halo)
                and view == buffer.make_view()
            )
        return view.shape[-1] == 1 or view.strides[-1] == view.dtype.itemsize


def make_halo(node: Node, window: Window, dtype: DType) -> Halo | None:
    """Return the halo of `dtype` for the padding of `window` in `node`, or None if it has none."""
    source = node.inputs[0]
    if not any(window.pads) or has_outer_quantization(source):  # The latter is dequantized first.
        return None
    fill: Array
    if isinstance(node.op, MaxPool):
        fill = np.array(get_lowest_value(dtype), dtype)
    elif source.quantization and dtype.kind != "f":
        fill = get_zero_points(source, dtype).astype(dtype)
    else:
        fill = np.zeros(1, dtype)
    top, left, bottom, right = window.pads
    channels = 1 if isinstance(source.shape[-1], Extent) else source.shape[-1]
    return Halo(left, right, np.broadcast_to(fill, channels).tobytes(), int(any((top, bottom))))


class BufferAssignment:
    """The views of the values of `graph`. Workspace buffers are created on first use.

    `io_views` has the view of each input, and of each output that must be written to a given one.
    """

    def __init__(self, graph: Graph, isa: Isa, io_views: Mapping[Value, View]) -> None:
        self._isa = isa
        self._consumers, self._sole_consumers = graph.find_consumers(), graph.find_sole_consumers()
        self._definitions = SymbolDefinitions(graph)
        self._producer_indices = {
            value: index for index, node in enumerate(graph.nodes) for value in node.outputs
        }
        self._concat_slices: dict[Node, list[View]] = {}
        self._destination_views = dict(io_views)
        self.views = {value: io_views[value] for value in graph.inputs}
        """The view from which each value that has been computed is read."""
        # Resolving in reverse order bounds the recursion depth for long chains of aliases.
        for node in reversed(graph.nodes):
            if isinstance(node.op, Reshape | Concat):
                self.get_destination_view(node.output)

    def get_storage_dtype(self, value: Value) -> DType:
        """Return the type in which `value` is stored in the workspace."""
        is_byte = value.quantization and value.dtype.itemsize == 1
        return self._isa.byte_dtype if is_byte else value.dtype

    def get_source_view(self, value: Value) -> View:
        """Return the view to read `value` from. Quantized constants are dequantized."""
        if value not in self.views:
            self.views[value] = View.from_constant(value.get_real_data())
        return self.views[value]

    def get_destination_view(self, value: Value) -> View:
        """Return the view to write `value` to, aliasing its consumer's output where possible."""
        if value not in self._destination_views:
            view = self._try_alias_consumer_output(value)
            if view is None or not self._are_known(value, *view.layout_dims):
                view = self._allocate_view(value)
            self._destination_views[value] = view
        return self._destination_views[value]

    def _try_alias_consumer_output(self, value: Value) -> View | None:
        """Return the view of `value` in the output of its only consumer, a reshape or concat."""
        consumer = self._sole_consumers.get(value)
        if consumer is None or not value.has_same_encoding(consumer.output):
            return None
        if isinstance(consumer.op, Reshape):
            return self.get_destination_view(consumer.output).try_reshape(value.shape)
        if isinstance(consumer.op, Concat) and consumer.inputs.count(value) == 1:
            return self.get_concat_slice(consumer, consumer.inputs.index(value))
        return None

    def get_concat_slice(self, concat: Node, index: int) -> View:
        """Return the slice of the output of `concat` that contains its input `index`."""
        assert isinstance(concat.op, Concat)
        if concat not in self._concat_slices:
            axis, output = concat.op.axis, self.get_destination_view(concat.output)
            sizes = [operand.shape[axis] for operand in concat.inputs]
            starts: Iterable[Dim] = accumulate(sizes, initial=0)
            self._concat_slices[concat] = [
                output.slice_axis(axis, *span) for span in zip(starts, sizes, strict=False)
            ]
        return self._concat_slices[concat][index]

    def _are_known(self, value: Value, *dims: Dim) -> bool:
        """Return whether no symbol of `dims` is defined only after `value` is computed."""
        return self._definitions.find_last_definition(dims) < self._producer_indices.get(value, 0)

    def _allocate_view(self, value: Value) -> View:
        """Return a view of a new buffer for `value`, with the halo that its consumers require."""
        dtype, halo = self.get_storage_dtype(value), None
        for node in self._consumers[value]:
            window = get_node_window(node) if node.inputs[0] is value else None
            required = make_halo(node, window, dtype) if window else None
            if required and self._are_known(value, required.left, required.right):
                halo = halo or required
                halo = halo.merge_padding(required) if halo.fill == required.fill else halo
        return Buffer(
            dtype,
            value.shape,
            halo,
            pixel_padding_bytes=self._choose_pixel_padding(value),
            alignment=self._isa.buffer_alignment,
        ).make_view()

    def _choose_pixel_padding(self, value: Value) -> int:
        """Return the bytes to leave after each pixel of `value`.

        Pixels whose stride is a large power of two would map to only a few cache sets.
        """
        if self._isa.is_bare_metal:
            return 0
        if value.rank < 2 or product(value.shape[:-1]) == 1 or isinstance(value.shape[-1], Extent):
            return 0
        has_set_conflicts = (
            value.shape[-1] * self.get_storage_dtype(value).itemsize % _CONFLICTING_STRIDE_BYTES
            == 0
        )
        consumer_ops = [node.op for node in self._consumers[value]]
        accepts_strides = all(
            isinstance(op, Linear | ElementwiseExpression | Pool) for op in consumer_ops
        )
        return ALIGNMENT if has_set_conflicts and accepts_strides else 0


def get_node_window(node: Node) -> Window | None:
    """Return the sliding window of `node`, or None if it is no convolution or pooling."""
    if isinstance(node.op, Conv):
        return node.op.get_window(node.inputs[1].shape)
    if isinstance(node.op, WeightOnlyLayer) and node.inputs[1].rank == 4:
        return Conv(**node.op.get_attributes()).get_window(node.inputs[1].shape)
    return node.op.window if isinstance(node.op, Pool) else None
