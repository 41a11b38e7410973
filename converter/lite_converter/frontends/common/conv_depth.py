"""The depth axis of 3-D convolutions on NDHWC tensors, for every frontend."""

import functools

from lite.ir.extent import Dim, maximum
from lite.ir.value import Value
from lite.ir.window import Window
from lite.ops.elementwise import Add
from lite_converter.building.builder import Builder
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common import tensor_ops


def pad_depth(builder: Builder, x: Value, before: Dim, after: Dim) -> Value:
    """Return `x` with `before` and `after` zeros around its axis 1."""
    others = (0,) * (x.rank - 2)
    return tensor_ops.build_pad(builder, x, (0, before, *others), (0, after, *others))


def overlap_depth_taps(
    builder: Builder, taps: list[Value], window: Window, output_depth: Dim
) -> Value:
    """Add plane `i` of `taps[k]` to output plane `i * stride + k * dilation`, less the padding.

    The taps of one phase of the stride are summed, and the phases are then interleaved.
    """
    stride, dilation, crop = window.strides[0], window.dilations[0], window.pads[0]
    charge_budget(stride)
    batch_size, input_depth, *plane_shape = taps[0].shape
    max_shift = (len(taps) - 1) * dilation // stride
    phase_depth = maximum(input_depth + max_shift, (crop + output_depth + stride - 1) // stride)
    terms: list[list[Value]] = [[] for _ in range(stride)]
    for index, tap in enumerate(taps):
        shift, phase = divmod(index * dilation, stride)
        terms[phase].append(pad_depth(builder, tap, shift, phase_depth - input_depth - shift))
    zero = builder.add_constant(0, taps[0].real_dtype)
    phases = [
        functools.reduce(functools.partial(builder.add_op, Add()), addends)
        if addends
        else tensor_ops.build_expand(builder, zero, (batch_size, phase_depth, *plane_shape))
        for addends in terms
    ]
    interleaved = builder.reshape(
        tensor_ops.build_stack(builder, phases, 2), (batch_size, phase_depth * stride, *plane_shape)
    )
    return tensor_ops.slice_axis(builder, interleaved, 1, crop, output_depth)
