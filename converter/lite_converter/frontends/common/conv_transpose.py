"""Transposed convolutions on NHWC images, lowered to ordinary ones for every frontend."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from lite.errors import MalformedModelError
from lite.ir.extent import Dim, Shape, maximum, minimum
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Add
from lite.ops.linear import Conv
from lite.ops.movement import Concat, Gather
from lite_converter.building.builder import Builder
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common import tensor_ops


def build_conv_transpose(
    b: Builder,
    image: Value,
    weights: Value,
    bias: Value | None,
    *,
    sizes: Shape,
    crop: Shape,
    strides: Sequence[int],
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Value:
    """Return `sizes` rows and columns of the transposed convolution, starting at `crop`.

    `weights` is `[out, height, width, in / groups]`. Each phase of the stride is an ordinary
    convolution, so one convolution computes all phases as channels, which are then interleaved. If
    that needs zero taps, a float `image` gets one convolution per group of phases instead, because
    a NaN or an infinity times zero is NaN.
    """
    if weights.rank != 4 or min(*strides, *dilations, groups) < 1:
        raise MalformedModelError(
            "expected weights of rank 4 and positive strides, dilations and groups, "
            f"got {weights}, strides {strides}, dilations {dilations} and {groups} groups"
        )
    if not image.quantization and _has_zero_taps(weights.shape[1:3], strides, dilations):
        return _convolve_phase_groups(
            b, image, weights, bias, sizes, crop, strides, dilations, groups
        )
    filters = _build_phase_filters(b, weights, strides, dilations, groups)
    phase_count, channels = strides[0] * strides[1], weights.shape[0]
    phase_bias = _repeat_bias(
        b, bias or tensor_ops.build_zero_bias(b, weights), groups, phase_count
    )
    before, after, ranges = [], [], {}
    for axis, (start, size, stride) in enumerate(zip(crop, sizes, strides, strict=True)):
        max_pad = filters.shape[axis + 1] - 1
        first = minimum(start // stride, max_pad)
        before.append(max_pad - first)
        after.append(maximum((start + size + stride - 1) // stride - image.shape[axis + 1], 0))
        ranges[axis + 1] = (start - first * stride, start - first * stride + size, 1)
    convolved = b.add_op(Conv(pads=(*before, *after), groups=groups), image, filters, phase_bias)
    batch, height, width, _ = convolved.shape
    split = b.reshape(convolved, (batch, height, width, groups, *strides, channels // groups))
    interleaved = b.transpose(split, (0, 1, 4, 2, 5, 3, 6))
    uncropped = b.reshape(interleaved, (batch, height * strides[0], width * strides[1], channels))
    return tensor_ops.build_strided_slice(b, uncropped, ranges)


def build_transposed_filters(b: Builder, weights: Value, kernel: Shape, groups: int) -> Value:
    """Convert `weights` from `[in, out / groups, *kernel]` for `build_conv_transpose`."""
    channels, per_group = weights.shape[0] // groups, weights.shape[1]
    split_shape = (groups, channels, per_group, *kernel)
    output_shape = (groups * per_group, *kernel, channels)
    return tensor_ops.regroup_axes(b, weights, split_shape, (0, 2, 3, 4, 1), output_shape)


def _build_phase_filters(
    b: Builder, weights: Value, strides: Sequence[int], dilations: Sequence[int], groups: int
) -> Value:
    """Return the polyphase decomposition of `weights`, ordered by group, phase and channel.

    Quantized weights are rearranged as plain integers.
    """
    weights, quantization = _detach_quantization(b, weights)
    fill = float(quantization.zero_point[0]) if quantization else 0.0
    channels, height, width, depth = weights.shape
    gaps = (0, 0, dilations[0] - 1, 0, dilations[1] - 1, 0)
    spaced = b.reshape(weights, (channels, height, 1, width, 1, depth))
    spaced = tensor_ops.build_pad(b, spaced, (0,) * 6, gaps, value=fill)
    dilated = b.reshape(spaced, (channels, height * dilations[0], width * dilations[1], depth))
    spans = [
        (size - 1) * dilation + 1 for size, dilation in zip((height, width), dilations, strict=True)
    ]
    tap_counts = [
        (span + stride - 1) // stride for span, stride in zip(spans, strides, strict=True)
    ]
    end_pads = [tap_counts[axis] * strides[axis] - dilated.shape[axis + 1] for axis in (0, 1)]
    padded = tensor_ops.build_pad(b, dilated, (0,) * 4, (0, *end_pads, 0), value=fill)
    split = b.reshape(
        padded, (groups, -1, tap_counts[0], strides[0], tap_counts[1], strides[1], depth)
    )
    flipped = tensor_ops.build_flip(b, tensor_ops.build_flip(b, split, 2), 4)
    filters = b.reshape(b.transpose(flipped, (0, 3, 5, 1, 2, 4, 6)), (-1, *tap_counts, depth))
    return _attach_quantization(filters, quantization, groups, strides[0] * strides[1])


def _detach_quantization(b: Builder, weights: Value) -> tuple[Value, Quantization | None]:
    """Return plain integers and their quantization if it can be reattached, or else real values."""
    quantization = weights.quantization
    if (
        quantization
        and weights.is_constant
        and quantization.axis in (None, 0)
        and np.ptp(quantization.zero_point) == 0
    ):
        return dataclasses.replace(weights, quantization=None), quantization
    return b.requantize(weights, weights.real_dtype, None), None


def _attach_quantization(
    filters: Value, quantization: Quantization | None, groups: int, phase_count: int
) -> Value:
    """Return `filters` with `quantization`, whose per-channel scales repeat for each phase."""
    if quantization and quantization.axis is not None:
        charge_budget(memory=quantization.scale.nbytes * phase_count)
        scales = np.repeat(quantization.scale.reshape(groups, 1, -1), phase_count, 1)
        quantization = Quantization.from_scale(scales, int(quantization.zero_point[0]), 0)
    return dataclasses.replace(filters, quantization=quantization) if quantization else filters


def _repeat_bias(b: Builder, bias: Value, groups: int, phase_count: int) -> Value:
    """Return the bias ordered by group, phase and channel."""
    grouped = b.reshape(bias, (groups, 1, -1))
    return b.reshape(tensor_ops.build_expand(b, grouped, (phase_count, 1)), (-1,))


def _has_zero_taps(kernel: Shape, strides: Sequence[int], dilations: Sequence[int]) -> bool:
    """Return whether `kernel` is static and `_build_phase_filters` would pad it."""
    return all(isinstance(size, int) for size in kernel) and any(
        size % stride != 0 or (dilation > 1 and size != 1)
        for size, stride, dilation in zip(kernel, strides, dilations, strict=True)
    )


@dataclasses.dataclass
class _PhaseGroup:
    """Consecutive phases of one axis that read the same inputs.

    Output `index * stride + phase` reads input `index - offset` for each of `offsets`.
    """

    offsets: range
    kernel_indices: list[range]  # For each phase, the kernel index at each offset.
    empty_phase_count: int = 0  # The phases without a tap that follow the group.


def _group_phases(kernel_size: Dim, stride: int, dilation: int) -> list[_PhaseGroup]:
    """Return the groups in phase order. Taps are in descending order, as `Conv` applies them."""
    assert isinstance(kernel_size, int)
    if kernel_size < 1:
        raise MalformedModelError(f"the kernel size must be at least 1, got {kernel_size}")
    charge_budget(kernel_size)
    divisor = math.gcd(stride, dilation)
    period, offset_step = stride // divisor, dilation // divisor
    taps = {
        first * dilation % stride: range(first, kernel_size, period)
        for first in range(min(period, kernel_size))
    }
    phases = sorted(taps)
    result: list[_PhaseGroup] = []
    for phase, next_phase in zip(phases, [*phases[1:], stride], strict=True):
        indices = taps[phase][::-1]
        max_offset, min_offset = (indices[end] * dilation // stride for end in (0, -1))
        offsets = range(max_offset, min_offset - 1, -offset_step if len(indices) > 1 else -1)
        if not result or result[-1].offsets != offsets or result[-1].empty_phase_count:
            result.append(_PhaseGroup(offsets, []))
        result[-1].kernel_indices.append(indices)
        result[-1].empty_phase_count = next_phase - phase - 1
    return result


def _gather_filters(
    b: Builder, weights: Value, rows: _PhaseGroup, columns: _PhaseGroup, groups: int
) -> Value:
    """Return the filters of the phases in `rows` and `columns`, by group, phase and channel."""
    for axis, group in ((2, columns), (1, rows)):
        weights = b.add_op(Gather(axis), weights, b.add_constant(group.kernel_indices, np.int64))
    _, _, height, _, width, depth = weights.shape
    split = (groups, -1, *weights.shape[1:])
    return tensor_ops.regroup_axes(
        b, weights, split, (0, 2, 4, 1, 3, 5, 6), (-1, height, width, depth)
    )


def _convolve_range(
    b: Builder,
    inputs: tuple[Value, Value, Value],
    offsets: tuple[range, range],
    starts: Shape,
    counts: Shape,
    groups: int,
) -> Value:
    """Return `counts` rows and columns from `starts`, each reading at its index minus `offsets`."""
    before, after, skipped = [], [], []
    for size, taps, start, count in zip(inputs[0].shape[1:3], offsets, starts, counts, strict=True):
        before.append(maximum(taps[0] - start, 0))
        after.append(maximum(start + count - taps[-1] - size, 0))
        skipped.append(maximum(start - taps[0], 0))
    dilations = tuple(-taps.step for taps in offsets)
    convolved = b.add_op(Conv(dilations=dilations, pads=(*before, *after), groups=groups), *inputs)
    return tensor_ops.build_slice(
        b, convolved, (0, *skipped, 0), (convolved.shape[0], *counts, convolved.shape[3])
    )


def _concat_blocks(b: Builder, blocks: Sequence[Value], axis: int) -> Value:
    return b.add_op(Concat(axis), *blocks) if len(blocks) > 1 else blocks[0]


def _convolve_phase_groups(
    b: Builder,
    image: Value,
    weights: Value,
    bias: Value | None,
    sizes: Shape,
    crop: Shape,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Value:
    """Like `build_conv_transpose` without zero taps: one `Conv` per row and column group."""
    row_groups, column_groups = map(
        _group_phases, weights.shape[1:3], strides, dilations, strict=True
    )
    has_empty_phases = any(group.empty_phase_count for group in (*row_groups, *column_groups))
    # Empty phases are padding, so the bias is then added after the phases are interleaved.
    conv_bias = bias if bias and not has_empty_phases else tensor_ops.build_zero_bias(b, weights)
    weights, quantization = _detach_quantization(b, weights)
    starts, counts, ranges = [], [], {}
    for axis, (start, size, stride) in enumerate(zip(crop, sizes, strides, strict=True)):
        starts.append(start // stride)
        counts.append((start + size + stride - 1) // stride - start // stride)
        ranges[axis + 1] = (start % stride, start % stride + size, 1)
    batch, (height, width), channels = image.shape[0], counts, weights.shape[0]
    row_blocks = []
    for rows in row_groups:
        row_count, blocks = len(rows.kernel_indices), []
        for columns in column_groups:
            column_count = len(columns.kernel_indices)
            phase_count = row_count * column_count
            filters = _gather_filters(b, weights, rows, columns, groups)
            filters = _attach_quantization(filters, quantization, groups, phase_count)
            inputs = (image, filters, _repeat_bias(b, conv_bias, groups, phase_count))
            offsets = (rows.offsets, columns.offsets)
            convolved = _convolve_range(b, inputs, offsets, tuple(starts), tuple(counts), groups)
            split_shape = (
                batch,
                height,
                width,
                groups,
                row_count,
                column_count,
                channels // groups,
            )
            block_shape = (batch, height * row_count, width, column_count * channels)
            if phase_count > 1:
                convolved = tensor_ops.regroup_axes(
                    b, convolved, split_shape, (0, 1, 4, 2, 5, 3, 6), block_shape
                )
            padding = (0, 0, 0, columns.empty_phase_count * channels)
            blocks.append(tensor_ops.build_pad(b, convolved, (0,) * 4, padding))
        row_shape = (batch, height, row_count, width * strides[1] * channels)
        block = b.reshape(_concat_blocks(b, blocks, 3), row_shape)
        row_blocks.append(
            tensor_ops.build_pad(b, block, (0,) * 4, (0, 0, rows.empty_phase_count, 0))
        )
    shape = (batch, height * strides[0], width * strides[1], channels)
    result = tensor_ops.build_strided_slice(
        b, b.reshape(_concat_blocks(b, row_blocks, 2), shape), ranges
    )
    return (
        b.add_op(Add(), result, b.reshape(bias, (channels,)))
        if bias and has_empty_phases
        else result
    )
