"""Elementwise operators, and operators that copy each output element from an input index."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, INT32, Array
from lite.ir.operator import Node
from lite.ops import elementwise as e
from lite.ops.control_flow import Assume
from lite.ops.logic import Bitwise, Compare, Not, Where
from lite.ops.movement import (
    Broadcast,
    Concat,
    Gather,
    Pad,
    Reshape,
    Slice,
    Transpose,
    invert_permutation,
)
from lite.ops.resize import Resize
from lite_targets.opencl.kernel import KernelBuilder, VectorCoordinate, emit_wraparound
from lite_targets.opencl.kernels.rules import RULES, check_real_output, check_variable_input
from lite_targets.opencl.source import Index, Var
from lite_targets.opencl.tensors import TEXEL_LANES, Position, ravel_index


def _check_cast(node: Node) -> str | None:
    """Reject float-to-integer casts, whose out-of-range results differ between devices."""
    source, result = node.inputs[0].real_dtype, node.output.real_dtype
    is_undefined = source.kind == "f" and result.kind in "iu"
    return f"OpenCL kernels do not cast {source} to {result}" if is_undefined else None


@RULES.register(e.Convert, e.Add, e.Subtract, e.Multiply, Compare, Where, Bitwise, Not, unless=())
@RULES.register(e.Cast, unless=(_check_cast,))
@RULES.register(e.Elementwise, unless=(check_real_output,))
def _lower_elementwise(kernel: KernelBuilder) -> None:
    kernel.emit_epilogue(kernel.emit_vector_grid(kernel.shape))


@RULES.register(Broadcast, Assume, unless=())
def _lower_broadcast(kernel: KernelBuilder) -> None:
    coordinate = kernel.emit_vector_grid(kernel.shape)
    kernel.emit_epilogue(coordinate, kernel.load_real(kernel.node.inputs[0], coordinate))


def _check_reinterpret(node: Node) -> str | None:
    is_integer = all(value.dtype.kind in "iu" for value in (*node.inputs, node.output))
    return (
        check_variable_input(node) if is_integer else "its input or output is not an integer tensor"
    )


@RULES.register(e.Reinterpret, unless=(_check_reinterpret,))
def _lower_reinterpret(kernel: KernelBuilder) -> None:
    coordinate, output = kernel.emit_vector_grid(kernel.shape), kernel.node.output
    stored = emit_wraparound(kernel.load_stored(kernel.node.inputs[0], coordinate), output.dtype)
    kernel.emit_epilogue(coordinate, kernel.emit_dequantize(output, stored, coordinate))


def _emit_data_movement(
    kernel: KernelBuilder, is_contiguous: bool, load_source: Callable[[list[Index], int], Var]
) -> None:
    """Emit a kernel whose outputs are `load_source(index, width)`, with `index` over all axes.

    If `is_contiguous`, adjacent output channels are adjacent in the source, and are loaded as one
    vector. Otherwise each lane is loaded separately.
    """
    coordinate = kernel.emit_vector_grid(
        kernel.shape, kernel.max_width if is_contiguous else TEXEL_LANES
    )
    if is_contiguous:
        return kernel.emit_epilogue(
            coordinate, load_source([*coordinate.indices, coordinate.channel], coordinate.width)
        )
    channels = [
        kernel.clamp_index(coordinate.channel + lane, kernel.shape[-1] - 1)
        for lane in range(coordinate.width)
    ]
    return kernel.emit_epilogue(
        coordinate,
        kernel.concat_vectors(
            [load_source([*coordinate.indices, channel], 1) for channel in channels]
        ),
    )


def _load_input(kernel: KernelBuilder, index: list[Index], width: int, slot: int = 0) -> Var:
    """Load `width` real values of input `slot` at `index`, which includes the channel."""
    *indices, channel = index or [0]
    return kernel.load_real(kernel.node.inputs[slot], VectorCoordinate(indices, channel, width))


def _get_input_shape(kernel: KernelBuilder, slot: int = 0) -> tuple[int, ...]:
    return kernel.node.inputs[slot].evaluate_shape({}) or (1,)


def _load_table_entry(kernel: KernelBuilder, table: Array, index: Index) -> Var:
    return kernel.add_constant(table).get_buffer_pixel().load(index, 1)


@RULES.register(Reshape, unless=())
def _lower_reshape(kernel: KernelBuilder) -> None:
    def load_source(index: list[Index], width: int) -> Var:
        return _load_input(
            kernel, Position(ravel_index(index, kernel.shape), _get_input_shape(kernel)), width
        )

    _emit_data_movement(kernel, _get_input_shape(kernel)[-1] == kernel.shape[-1], load_source)


@RULES.register(Transpose, unless=())
def _lower_transpose(kernel: KernelBuilder) -> None:
    assert isinstance(kernel.node.op, Transpose)
    order = invert_permutation(kernel.node.op.order or (0,))
    is_contiguous = order[-1] == len(order) - 1
    _emit_data_movement(
        kernel,
        is_contiguous,
        lambda index, width: _load_input(kernel, [index[axis] for axis in order], width),
    )


@RULES.register(Slice, unless=())
def _lower_slice(kernel: KernelBuilder) -> None:
    op = kernel.node.op
    assert isinstance(op, Slice)

    def load_source(index: list[Index], width: int) -> Var:
        ranges = zip(index, op.starts, op.steps, kernel.shape, strict=False)
        return _load_input(
            kernel, [i * step + start if n > 1 else start for i, start, step, n in ranges], width
        )

    _emit_data_movement(
        kernel, op.steps[-1:] == (1,) and op.starts[-1] % kernel.max_width == 0, load_source
    )


@RULES.register(Concat, unless=())
def _lower_concat(kernel: KernelBuilder) -> None:
    assert isinstance(kernel.node.op, Concat)
    axis = kernel.node.op.axis
    sizes = [value.evaluate_shape({})[axis] for value in kernel.node.inputs]

    def load_source(index: list[Index], width: int) -> Var:
        result = kernel.declare_variable(0, _get_register_dtype(kernel), width)
        for slot, size in enumerate(sizes):
            source_index = [*index[:axis], index[axis] - sum(sizes[:slot]), *index[axis + 1 :]]
            if size:
                with kernel.emit_if(kernel.emit_bounds_check([(source_index[axis], size)])):
                    result.assign(_load_input(kernel, source_index, width, slot))
        return result

    is_aligned = all(size % kernel.max_width == 0 for size in sizes[:-1])
    _emit_data_movement(kernel, axis < len(kernel.shape) - 1 or is_aligned, load_source)


def _get_register_dtype(kernel: KernelBuilder) -> Any:
    return FLOAT32 if kernel.node.output.real_dtype == FLOAT32 else INT32


@RULES.register(Pad, unless=())
def _lower_pad(kernel: KernelBuilder) -> None:
    op: Any = kernel.node.op
    input_shape = _get_input_shape(kernel)
    padded_axes = [axis for axis, size in enumerate(input_shape) if size != kernel.shape[axis]]

    def load_constant_padded(index: list[Index], width: int) -> Var:
        source_index = [i - before for i, before in zip(index, op.before, strict=True)]
        fill = np.array(op.value).astype(kernel.node.output.real_dtype).item()
        result = kernel.declare_variable(fill, _get_register_dtype(kernel), width)
        if math.prod(input_shape):
            with kernel.emit_if(
                kernel.emit_bounds_check(
                    [(source_index[axis], input_shape[axis]) for axis in padded_axes]
                )
            ):
                result.assign(_load_input(kernel, source_index, width))
        return result

    def load_remapped(index: list[Index], width: int) -> Var:
        for axis in padded_axes:
            ends = (op.before[axis], op.after[axis])
            sources = np.pad(np.arange(input_shape[axis], dtype=INT32), ends, op.mode)
            index[axis] = _load_table_entry(kernel, sources, index[axis])
        return _load_input(kernel, index, width)

    _emit_data_movement(
        kernel,
        input_shape[-1] == kernel.shape[-1],
        load_constant_padded if op.mode == "constant" else load_remapped,
    )


def _check_gather_indices(node: Node) -> str | None:
    """Reject `node` unless its indices are constant and in range: kernels cannot raise errors."""
    assert isinstance(node.op, Gather)
    (x, indices), data = node.inputs, node.inputs[1].data
    size = x.shape[node.op.axis]
    if data is None or not indices.is_constant or not isinstance(size, int):
        return "its indices can be checked only at run time"
    min_index = -size if node.op.wraps else 0
    return (
        None
        if min_index <= data.min() and data.max() < size
        else f"an index is outside [{min_index}, {size})"
    )


@RULES.register(Gather, unless=(_check_gather_indices,))
def _lower_gather(kernel: KernelBuilder) -> None:
    assert isinstance(kernel.node.op, Gather)
    input_shape, indices = _get_input_shape(kernel), kernel.node.inputs[1].get_real_data()
    axis = kernel.node.op.axis % len(input_shape)
    table = (indices.ravel().astype(np.int64) % input_shape[axis]).astype(INT32)
    end = axis + indices.ndim

    def load_source(index: list[Index], width: int) -> Var:
        gathered = _load_table_entry(kernel, table, ravel_index(index[axis:end], indices.shape))
        return _load_input(
            kernel, [*index[:axis], gathered, *index[end : kernel.node.output.rank]], width
        )

    _emit_data_movement(kernel, axis < len(input_shape) - 1, load_source)


@RULES.register(Resize, unless=())
def _lower_resize(kernel: KernelBuilder) -> None:
    op = kernel.node.op
    input_shape = _get_input_shape(kernel)
    coordinate = kernel.emit_vector_grid(kernel.shape)
    assert isinstance(op, Resize)

    def emit_sample(index: list[Index], axis: int) -> Var:
        """Interpolate from `axis` on: width before height, to round as the reference does."""
        if axis == 3:
            return _load_input(kernel, [*index, coordinate.channel], coordinate.width)
        sources, weights = op.compute_samples(axis, input_shape[axis])
        source = _load_table_entry(kernel, sources.astype(INT32), coordinate.indices[axis])
        before = emit_sample([*index, source], axis + 1)
        if not op.is_linear:
            return before
        after = emit_sample(
            [*index, kernel.clamp_index(source + 1, input_shape[axis] - 1)], axis + 1
        )
        weight = _load_table_entry(kernel, weights, coordinate.indices[axis]).splat(before.width)
        return op.interpolate_nonfinite(kernel, before, after, weight)

    kernel.emit_epilogue(coordinate, emit_sample([coordinate.indices[0]], 1))
