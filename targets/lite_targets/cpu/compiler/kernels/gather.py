"""Gathering and scattering by index tensors.

All operands are views of one shape, that of the gathered result or the updates. The table has a
stride of 0 on the axes that its indices replace, and each index tensor on the axes that it does not
span, so no index grid is stored. If no index varies along the last axis, that axis is a row, which
is moved in vectors. An index that is out of range records an error, and its row is skipped.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lite.dtypes import BOOL, FLOAT16, FLOAT32, INT32
from lite.ir.extent import Dim, product
from lite.ir.operator import Node
from lite.ops.indexing import Scatter as ScatterOp
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.loops import emit_flat_loop, emit_vector_loop
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_max, emit_min
from lite_targets.cpu.compiler.kernels.pointwise import try_merge_axes
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

_BLOCK_ELEMENTS = 2048
_WORK_PER_ROW = 24


class IndexedAxis(NamedTuple):
    """An axis of `size` that `indices` address. `strides` has its stride in each table."""

    indices: View
    size: Dim
    strides: Sequence[Dim]


class _IndexedAccess(TensorStage):
    """The loops over the rows of `plain`, and the rows of `tables` that `axes` select for them.

    If `wraps`, a negative index counts from the end. A subclass moves the elements.
    """

    is_scatter: bool

    def __init__(
        self,
        node: Node,
        plain: View,
        tables: Sequence[View],
        axes: Sequence[IndexedAxis],
        wraps: bool,
    ) -> None:
        self.node, self.wraps = node, wraps
        data_count, output_index = 1 + len(tables), int(self.is_scatter)
        views = _arrange_rows([plain, *tables], [axis.indices for axis in axes], output_index)
        self.data_views, index_views = views[:data_count], views[data_count:]
        self.axes = [x._replace(indices=view) for x, view in zip(axes, index_views, strict=True)]
        output = views.pop(output_index)
        super().__init__(views, [output])
        if not self.is_scatter:
            self.parallel_work = product(output.shape[:-1]) * (output.shape[-1] + _WORK_PER_ROW)

    def emit_move(self, plain: Pointer, tables: list[Pointer], lanes: int) -> None:
        """Move `lanes` elements between the addresses `plain` and `tables`."""
        raise NotImplementedError

    def emit_body(self, call: StageCall) -> None:
        emitter = call.emitter
        for outer, begin, end in self._emit_block_loop(call):
            # LLVM's optimizer is disabled, so loop invariants are computed here.
            starts = {view: call.get_pointer(view, *outer) for view in self.views}
            invariant_indices = {
                position: self._load_index(starts[axis.indices], axis)
                for position, axis in enumerate(self.axes)
                if axis.indices.strides[-2] == 0
            }
            for row in emitter.emit_loop(begin, end):
                pointers = {
                    view: start.add_offset(row, emitter.load_dim(view.strides[-2]))
                    for view, start in starts.items()
                }
                indices = [
                    invariant_indices[position]
                    if position in invariant_indices
                    else self._load_index(pointers[axis.indices], axis)
                    for position, axis in enumerate(self.axes)
                ]
                self._emit_row(call, [pointers[view] for view in self.data_views], indices)

    def _emit_block_loop(self, call: StageCall) -> Iterator[tuple[list[Index], Index, Index]]:
        """Loop over nonempty blocks of rows; yield the outer indices and the range of rows."""
        emitter = call.emitter
        *outer_shape, row_count, row_length = self.data_views[0].shape
        block_size = max(_BLOCK_ELEMENTS // max(estimate_dim(row_length), 1), 1)
        shape = (*outer_shape, (row_count + block_size - 1) // block_size)
        block_count = emitter.load_dim(product(shape))
        if self.is_scatter:  # Updates of one element must be applied in order.
            first, end = (bound * block_count for bound in call.emit_work_range(1))
        else:
            first, end = call.emit_work_range(block_count)
        for *outer, block in emit_flat_loop(emitter, first, end, [*map(emitter.load_dim, shape)]):
            begin = block * block_size
            yield outer, begin, begin + emit_min(emitter.load_dim(row_count) - begin, block_size)

    def _load_index(self, pointer: Pointer, axis: IndexedAxis) -> Reg:
        """Load an index for `axis`, wrapped if negative, as an unsigned integer."""
        emitter, dtype = pointer.emit, axis.indices.dtype
        itemsize = max(dtype.itemsize, emitter.index_dtype.itemsize)
        index = pointer.load(dtype).astype(f"i{itemsize}")
        if self.wraps and dtype.kind == "i":
            size = emitter.make_index(emitter.load_dim(axis.size)).astype(index.dtype)
            index = (index < 0).select(index + size, index)
        return index.view(f"u{itemsize}")

    def _emit_row(self, call: StageCall, pointers: list[Pointer], indices: list[Reg]) -> None:
        """Move the row at `indices`, given the addresses of `data_views` without those offsets."""
        emitter, builder = call.emitter, call.emitter.builder
        exit_block = builder.append_basic_block()
        for axis, index in zip(self.axes, indices, strict=True):
            size = emitter.make_index(emitter.load_dim(axis.size)).astype(index.dtype)
            message = f"{self.node}: an element of indices is outside an axis of size {axis.size}"
            error_block, valid_block = builder.append_basic_block(), builder.append_basic_block()
            builder.cbranch((index >= size).ir, error_block, valid_block, ir.RARE)
            builder.position_at_end(error_block)
            call.emit_error(message)
            builder.branch(exit_block)
            builder.position_at_end(valid_block)
            pointers[1:] = (
                pointer.add_offset(index.astype(emitter.index_dtype), emitter.load_dim(stride))
                for pointer, stride in zip(pointers[1:], axis.strides, strict=True)
            )
        plain = self.data_views[0]
        max_lanes = 16 * emitter.isa.lanes // plain.dtype.itemsize
        for offset, lanes in emit_vector_loop(
            emitter, emitter.load_dim(plain.shape[-1]), max_lanes
        ):
            first, *others = (
                pointer.add_offset(offset, view.strides[-1])  # type: ignore[arg-type]
                for pointer, view in zip(pointers, self.data_views, strict=True)
            )
            self.emit_move(first, others, lanes)
        builder.branch(exit_block)
        builder.position_at_end(exit_block)


class Gather(_IndexedAccess):
    """Copies rows of the first table to `plain`.

    Two more tables, if given, are the float32 scale and the int32 zero point of each element, with
    which the rows are dequantized.
    """

    name = "gather"
    is_scatter = False

    def emit_move(self, plain: Pointer, tables: list[Pointer], lanes: int) -> None:
        elements, *parameters = (
            _load_row(pointer, view, lanes)
            for pointer, view in zip(tables, self.data_views[1:], strict=True)
        )
        if parameters:
            scale, zero_point = parameters
            elements = (elements.astype(INT32) - zero_point).astype(FLOAT32) * scale
        plain.store(elements)


class Scatter(_IndexedAccess):
    """Combines the rows of `plain` with those of the only table, in order, on one thread."""

    name = "scatter"
    is_scatter = True

    def emit_move(self, plain: Pointer, tables: list[Pointer], lanes: int) -> None:
        assert isinstance(self.node.op, ScatterOp)
        view, reduction = self.data_views[0], self.node.op.reduction
        updates = _load_row(plain, view, lanes)
        if reduction != "none":
            updates = _emit_reduction(reduction, tables[0].load(view.dtype, lanes), updates)
        tables[0].store(updates)


def _load_row(pointer: Pointer, view: View, lanes: int) -> Reg:
    """Load `lanes` elements of a row of `view`, which is contiguous or constant."""
    if lanes and not view.strides[-1]:
        return pointer.load(view.dtype).splat(lanes)
    return pointer.load(view.dtype, lanes)


def _emit_reduction(reduction: str, a: Reg, b: Reg) -> Reg:
    """Return NumPy's `add`, `multiply`, `maximum` or `minimum` of `a` and `b`."""
    if a.dtype == FLOAT16:
        return _emit_reduction(reduction, a.astype(FLOAT32), b.astype(FLOAT32)).astype(FLOAT16)
    if a.dtype == BOOL:
        return a | b if reduction in ("add", "max") else a & b
    if reduction in ("add", "mul"):
        return a + b if reduction == "add" else a * b
    if a.is_float:  # LLVM's scalar `maximum` has branches, and takes three times as long.
        is_kept = a >= b if reduction == "max" else a <= b
        return (is_kept | (a.compare("==", a) ^ 1)).select(a, b)
    return emit_max(a, b) if reduction == "max" else emit_min(a, b)


def _arrange_rows(data_views: list[View], index_views: list[View], output_index: int) -> list[View]:
    """Merge the axes of all views where possible, and shape them as `[..., row count, row length]`.

    Along a row, each of `index_views` is constant, the view at `output_index` is contiguous, and
    the other `data_views` are either.
    """
    views = [view.expand_to_image() for view in (*data_views, *index_views)]
    for axis in reversed(range(len(views[0].shape) - 1)):
        views = try_merge_axes(views, axis) or views
    has_rows = (
        all(view.strides[-1] == 0 for view in views[len(data_views) :])
        and all(view.strides[-1] in (0, view.dtype.itemsize) for view in views[: len(data_views)])
        and views[output_index].strides[-1] != 0
    )
    if not has_rows:
        views = [view.replace_layout((*view.shape, 1), (*view.strides, 0)) for view in views]
    return [view.expand_to_image() for view in views]
