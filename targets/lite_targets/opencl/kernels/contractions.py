"""Convolutions, fully connected layers and matrix products."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lite.dtypes import FLOAT32, INT32
from lite.ir.math import NUMPY_MATH
from lite.ir.operator import Node
from lite.ir.symmetric_int8 import MAX_INTEGER, MIN_MAGNITUDE, compute_scale
from lite.ops.linear import Linear, MatMul
from lite.ops.weight_only import WeightOnlyLayer
from lite_targets.opencl.kernel import KernelBuilder, VectorCoordinate
from lite_targets.opencl.kernels.layer import Layer
from lite_targets.opencl.kernels.rules import RULES, check_real_output
from lite_targets.opencl.source import Index, Var
from lite_targets.opencl.tensors import TEXEL_LANES, BufferPixel, ImagePixel, Position
from lite_targets.opencl.tiling import select_tile_pixels, select_vector_count, select_vector_width

# Weights up to this size stay in a CPU's cache while a work-group covers all output channels.
_MAX_CACHED_WEIGHT_BYTES = 128 * 1024
_GPU_GROUP_WIDTH = 4
_MAX_UNROLLED_TAPS = 7


def _emit_multiply_add(
    kernel: KernelBuilder, accumulator: Var, x: Var, weights: Var, is_reproducible: bool = False
) -> None:
    x = x.splat(accumulator.width)
    is_fused = accumulator.dtype == FLOAT32 and kernel.device.has_fma and not is_reproducible
    kernel.emit_line(
        f"{accumulator} = fma({x}, {weights}, {accumulator});"
        if is_fused
        else f"{accumulator} += {x} * {weights};"
    )


def _get_tile_indices(kernel: KernelBuilder, first: Index, size: int, count: int) -> list[Index]:
    """Return `size` indices from `first` on. Those past `count` repeat the last valid index."""
    overhang = -count % size
    return [
        first + i if i < size - overhang else kernel.clamp_index(first + i, count - 1)
        for i in range(size)
    ]


def _check_constant_weights(node: Node) -> str | None:
    is_constant = all(value.is_constant for value in node.inputs[1:])
    return (
        None
        if is_constant and not node.inputs[0].is_constant
        else "it requires constant weights and a nonconstant input"
    )


@RULES.register(Linear, WeightOnlyLayer, unless=(check_real_output, _check_constant_weights))
def _lower_linear(kernel: KernelBuilder) -> None:
    """Select the contraction kernel if vectors fit within groups, else the lanewise one."""
    layer = Layer(kernel)
    group_channels, depth = len(layer.weights) // layer.groups, layer.weights.shape[-1]
    if layer.groups == 1:
        _emit_contraction(layer, select_vector_width(kernel.max_width, group_channels))
    elif group_channels % TEXEL_LANES == depth % TEXEL_LANES == 0:
        _emit_contraction(layer, math.gcd(kernel.max_width, group_channels))
    else:
        _emit_lanewise_conv(layer)


def _emit_contraction(layer: Layer, width: int) -> None:
    """Emit a tile of pixels by `width`-lane vectors of output channels, all in one group."""
    kernel, (channels, kernel_height, kernel_width, depth) = layer.kernel, layer.weights.shape
    vector_count = select_vector_count(kernel.tuning, math.ceil(channels // layer.groups / width))
    count, size = math.prod(kernel.shape[:-1]), vector_count * width
    pixel_count = select_tile_pixels(kernel.tuning.accumulator_count // vector_count, count)
    group_width = (
        _GPU_GROUP_WIDTH
        if not kernel.device.is_cpu
        else int(layer.weights.nbytes > _MAX_CACHED_WEIGHT_BYTES)
    )
    block, tile = kernel.emit_grid(
        math.ceil(channels / size), math.ceil(count / pixel_count), group_width=group_width
    )
    positions = [
        Position(flat, kernel.shape[:-1])
        for flat in _get_tile_indices(kernel, tile * pixel_count, pixel_count, count)
    ]
    coordinates = [
        [VectorCoordinate(position, block * size + v * width, width) for v in range(vector_count)]
        for position in positions
    ]
    accumulators = [
        [layer.declare_accumulator(coordinate) for coordinate in row] for row in coordinates
    ]
    weights = layer.pack_weights(size)
    first = block * size // (channels // layer.groups) * depth if layer.groups > 1 else 0
    # A CPU broadcasts a scalar straight from memory; a GPU is faster with vector loads.
    step = 1 if kernel.device.is_cpu and not layer.source.layout.is_image else TEXEL_LANES

    def emit_reduction_step(channel: Index, lanes: int) -> None:
        """Accumulate the products of `lanes` input channels, from `channel` on."""
        inputs = [layer.load_input(source, first + channel, step) for source in sources]
        for lane in range(lanes):
            panel = weights.get_buffer_pixel([block, row, column, channel + lane])
            weight_vectors = [
                panel.load(v * width, width).astype(layer.dtype) for v in range(vector_count)
            ]
            for x, row_accumulators in zip(inputs, accumulators, strict=True):
                for accumulator, weight_vector in zip(
                    row_accumulators, weight_vectors, strict=True
                ):
                    _emit_multiply_add(kernel, accumulator, x.extract_lanes(lane), weight_vector)

    with kernel.emit_loop(kernel_height) as row, kernel.emit_loop(kernel_width) as column:
        sources = [layer.get_pixel(position, row, column) for position in positions]
        if full_depth := depth - depth % step:
            with kernel.emit_loop(full_depth, step) as channel:
                emit_reduction_step(channel, step)
        if full_depth < depth:
            emit_reduction_step(full_depth, depth - full_depth)
    for row_coordinates, row_accumulators in zip(coordinates, accumulators, strict=True):
        for coordinate, accumulator in zip(row_coordinates, row_accumulators, strict=True):
            layer.emit_epilogue(coordinate, accumulator)


def _emit_lanewise_conv(layer: Layer) -> None:
    """Emit a depthwise or narrow grouped convolution: each lane reads its own group's channels."""
    kernel, (channels, kernel_height, kernel_width, depth) = layer.kernel, layer.weights.shape
    is_depthwise = layer.groups == channels and depth == 1
    width = select_vector_width(kernel.max_width if is_depthwise else TEXEL_LANES, channels)
    batch, rows, columns, _ = kernel.shape
    pixel_count = select_tile_pixels(
        kernel.tuning.accumulator_count // kernel.tuning.vector_count if is_depthwise else 1,
        columns,
    )
    block, tile, row_index = kernel.emit_grid(
        math.ceil(channels / width), -(-columns // pixel_count), batch * rows
    )
    # The last tile of a row overlaps the previous one, so that its columns remain adjacent.
    first, channel = kernel.clamp_index(tile * pixel_count, columns - pixel_count), block * width
    position = [*Position(row_index, (batch, rows)), first]
    coordinates = [
        VectorCoordinate([*position[:2], first + i], channel, width) for i in range(pixel_count)
    ]
    accumulators = [layer.declare_accumulator(coordinate) for coordinate in coordinates]
    weights = layer.pack_weights(width)
    stride, dilation = layer.window.strides[1], layer.window.dilations[1]
    unroll_factor = kernel_width if is_depthwise and kernel_width <= _MAX_UNROLLED_TAPS else 1

    def gather_inputs(pixel: BufferPixel | ImagePixel, depth_index: Index) -> Var:
        if is_depthwise:
            return layer.load_input(pixel, channel, width)
        lanes = [kernel.clamp_index(channel + lane, channels - 1) for lane in range(width)]
        starts = [lane // (channels // layer.groups) * depth for lane in lanes]
        return kernel.concat_vectors(
            [layer.load_input(pixel, start + depth_index, 1) for start in starts]
        )

    with (
        kernel.emit_loop(kernel_height) as row,
        kernel.emit_loop(kernel_width, unroll_factor) as start,
        kernel.emit_loop(depth) as depth_index,
    ):
        loaded: dict[int, Var] = {}
        for column in range(unroll_factor):
            panel = weights.get_buffer_pixel([block, row, start + column, depth_index])
            weight_vector = panel.load(0, width).astype(layer.dtype)
            for i, accumulator in enumerate(accumulators):
                if (offset := i * stride + column * dilation) not in loaded:
                    pixel = layer.get_pixel(coordinates[i].indices, row, start + column)
                    loaded[offset] = gather_inputs(pixel, depth_index)
                _emit_multiply_add(kernel, accumulator, loaded[offset], weight_vector)
    for i, (coordinate, accumulator) in enumerate(zip(coordinates, accumulators, strict=True)):
        with kernel.emit_if(i >= -columns % pixel_count or first + i >= tile * pixel_count):
            layer.emit_epilogue(coordinate, accumulator)


@RULES.register(MatMul, unless=(check_real_output,))
def _lower_matmul(kernel: KernelBuilder) -> None:
    """Emit a tile of rows by vectors of columns, with one grid axis for the batch."""
    op, (a, b), (*batch_shape, rows, columns) = kernel.node.op, kernel.node.inputs, kernel.shape
    assert isinstance(op, MatMul)
    width = select_vector_width(kernel.max_width, columns)
    vector_count = select_vector_count(kernel.tuning, math.ceil(columns / width))
    pixel_count = select_tile_pixels(kernel.tuning.accumulator_count // vector_count, rows)
    grid_shape = (
        math.ceil(columns / (vector_count * width)),
        math.ceil(rows / pixel_count),
        math.prod(batch_shape),
    )
    block, tile, matrix = kernel.emit_grid(
        *grid_shape, group_width=0 if kernel.device.is_cpu else _GPU_GROUP_WIDTH
    )
    position = Position(matrix, batch_shape)
    row_indices = _get_tile_indices(kernel, tile * pixel_count, pixel_count, rows)
    channels = [(block * vector_count + v) * width for v in range(vector_count)]
    depth = a.evaluate_shape({})[-1]

    def load_row(row: Index, inner: Index) -> Var:
        return kernel.load_real(a, VectorCoordinate([*position, row], inner, 1))

    def load_columns(channel: Index, inner: Index) -> Var:
        return kernel.load_real(b, VectorCoordinate([*position, inner], channel, width))

    loaders: list[list[Callable[[Index], Var]]] = [
        [functools.partial(load_row, row) for row in row_indices],
        [functools.partial(load_columns, channel) for channel in channels],
    ]
    if is_integer := op.is_integer(kernel.node):
        left, right = (
            [_emit_scaling(kernel, index, load, lanes) for load in loaders[index]]
            for index, lanes in enumerate((1, width))
        )
        loaders = [[operand.load_integers for operand in side] for side in (left, right)]
    accumulators = [
        [kernel.declare_variable(0, INT32 if is_integer else FLOAT32, width) for _ in channels]
        for _ in row_indices
    ]
    with kernel.emit_loop(depth) as inner:
        weight_vectors = [load(inner) for load in loaders[1]]
        for load, row_accumulators in zip(loaders[0], accumulators, strict=True):
            x = load(inner)
            for accumulator, weight_vector in zip(row_accumulators, weight_vectors, strict=True):
                _emit_multiply_add(kernel, accumulator, x, weight_vector, op.is_reproducible)
    for row, row_accumulators in enumerate(accumulators):
        for vector, total in enumerate(row_accumulators):
            if is_integer:
                total = total.astype(FLOAT32) * left[row].scale.splat(width) * right[vector].scale
            coordinate = VectorCoordinate([*position, row_indices[row]], channels[vector], width)
            kernel.emit_epilogue(coordinate, total)


class _IntegerOperand(NamedTuple):
    """A row or a vector of columns of an integer matrix product."""

    load_integers: Callable[[Index], Var]
    scale: Var


def _emit_scaling(
    kernel: KernelBuilder, input_index: int, load_real: Callable[[Index], Var], width: int
) -> _IntegerOperand:
    """Find the scales of `width` lanes of an input, which `load_real` reads by inner index."""
    node, op = kernel.node, kernel.node.op
    assert isinstance(op, MatMul)
    if quantizations := op.get_static_quantizations(node):
        quantization = quantizations[input_index]
        factor, scale = (
            kernel.load_per_channel(x, VectorCoordinate([], 0, width))
            for x in (quantization.inverse_scale, quantization.scale)
        )
    else:
        depth = node.inputs[0].evaluate_shape({})[-1]
        row_limit = op.get_row_limit(NUMPY_MATH, np.full(1, depth, FLOAT32)).item()
        limit = (row_limit, MAX_INTEGER)[input_index]
        magnitude = kernel.declare_variable(MIN_MAGNITUDE, FLOAT32, width)
        with kernel.emit_loop(depth) as inner:
            magnitude.assign(kernel.maximum(magnitude, abs(load_real(inner))))
        factor, scale = limit / magnitude, compute_scale(magnitude, limit)
    return _IntegerOperand(
        lambda inner: kernel.round_small(load_real(inner) * factor).astype(INT32), scale
    )
