"""`DFT`, `STFT` and `MelWeightMatrix`."""

import contextlib

import numpy as np

from lite.dtypes import INT64
from lite.errors import MalformedModelError
from lite.ir.extent import Dim
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.fft import Dft
from lite.ops.functions import Function
from lite.ops.linear import Conv
from lite.ops.logic import Compare, Where
from lite.ops.movement import Gather
from lite_converter.building.builder import Builder, get_constant_dims, normalize_axis
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common import data_shapes, expressions, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.tensors import get_compute_type, get_element_type

_MAX_BASIS_LENGTH = 4096
_MEL_BREAK_HERTZ = 700.0


def _read_size(b: Builder, value: Value, description: str) -> Dim:
    """Return the one element of `value`, which must be positive."""
    (size,) = b.read_dims(b.reshape(value, (1,)), description, low=1)
    if isinstance(size, int) and size < 1:
        raise MalformedModelError(f"{description} must be positive, got {size}")
    return size


@register_lowering("DFT")
def _lower_dft(b: Builder, node: OnnxNode) -> Value:
    """Lower a transform. For an axis from data, compute it along each axis and select one."""
    x, length_input, axis_input = node[0], node.get_optional(1), node.get_optional(2)
    default_axis = node.get_attribute("axis", 1) if node.opset < 20 else -2
    is_inverse = bool(node.get_attribute("inverse", 0))
    is_onesided = bool(node.get_attribute("onesided", 0))
    length = _read_size(b, length_input, "dft_length") if length_input else None

    def build_transform(axis: int) -> Value:
        default_length = 2 * (x.shape[axis] - 1) if is_inverse and is_onesided else x.shape[axis]
        op = Dft(axis, default_length if length is None else length, is_inverse, is_onesided)
        return b.add_op(op, x)

    if axis_input is None or axis_input.is_constant:
        axis = get_constant_dims(axis_input, "axis")[0] if axis_input else default_axis
        return build_transform(normalize_axis(axis, x.rank))
    results, indices = [], np.full(x.rank, x.rank)  # An invalid axis has an invalid index.
    for axis in range(x.rank - 1):
        with contextlib.suppress(MalformedModelError):
            results.append(build_transform(axis))
            indices[axis] = len(results) - 1
    if not results:
        raise MalformedModelError(f"no axis of {x} can be transformed")
    index = b.add_op(Gather(), b.add_constant(indices, INT64), b.reshape(axis_input, ()))
    return data_shapes.select_tensor(b, results, index)


@register_lowering("STFT")
def _lower_stft(b: Builder, node: OnnxNode) -> Value:
    window, length_input = node.get_optional(2), node.get_optional(3)
    signal = b.reshape(node[0], (*node[0].shape, 1)[:3])
    step = _read_size(b, node[1], "frame_step")
    length = window.shape[0] if window else signal.shape[1]
    length = _read_size(b, length_input, "frame_length") if length_input else length
    if window and isinstance(length, int) and window.is_static and window.shape != (length,):
        raise MalformedModelError(f"the window {window} must have frame_length ({length}) elements")
    is_onesided = bool(node.get_attribute("onesided", 1))
    has_static_basis = signal.shape[2] in (1, 2) and (window is None or is_known(window))
    if (
        has_static_basis
        and isinstance(step, int)
        and isinstance(length, int)
        and 0 < length <= _MAX_BASIS_LENGTH
    ):
        return _build_stft_convolution(b, signal, window, step, length, is_onesided)
    shape = ((signal.shape[1] - length) // step + 1, length)
    starts, offsets = (tensor_ops.build_axis_indices(b, shape, axis) for axis in (0, 1))
    indices = Expression(b, starts) * b.add_dim_vector([step]) + offsets
    frames = Expression(b, b.add_op(Gather(1), signal, indices.value))
    frames = frames * b.reshape(window, (length, 1)) if window else frames
    return frames.apply_op(Dft(2, length, one_sided=is_onesided)).value


def _build_stft_convolution(
    b: Builder, signal: Value, window: Value | None, step: int, length: int, is_onesided: bool
) -> Value:
    """Return the STFT as a strided convolution, whose weights are the windowed DFT basis."""
    batch, sample_count, component_count = signal.shape
    assert isinstance(component_count, int)
    bin_count = length // 2 + 1 if is_onesided else length
    real_basis = expressions.compute_dft_basis(length, bin_count, length).astype(signal.real_dtype)
    # The basis for the imaginary part of a sample is the real one multiplied by i.
    basis = np.stack(
        [real_basis, real_basis[:, ::-1] * np.array([[-1], [1]], np.int8)][:component_count],
        -1,
    )
    basis = basis * (window.get_real_data()[:, None] if window else 1)
    weights = b.add_constant(basis.reshape(2 * bin_count, 1, length, -1), signal.real_dtype)
    image = b.reshape(signal, (batch, 1, sample_count, component_count))
    bias = tensor_ops.build_zero_bias(b, weights)
    frames = b.add_op(Conv(strides=(1, step)), image, weights, bias)
    return b.reshape(frames, (batch, frames.shape[2], bin_count, 2))


@register_lowering("MelWeightMatrix")
def _lower_mel_weight_matrix(b: Builder, node: OnnxNode) -> Value:
    """Lower to a triangle for each band, whose corners are rounded down to whole bins."""
    band_count = _read_size(b, node[0], "num_mel_bins")
    shape = (_read_size(b, node[1], "dft_length") // 2 + 1, band_count + 2)
    bands, length, rate, low_hertz, high_hertz = (
        Expression(b, b.cast(b.reshape(value, ()), np.float64)) for value in node.list_inputs()
    )
    bins, corner_indices = (
        Expression(b, b.cast(tensor_ops.build_axis_indices(b, shape, axis), np.float64))
        for axis in (0, 1)
    )
    # The corners are evenly spaced in mels, whose constant factor cancels.
    low, high = (
        (x / _MEL_BREAK_HERTZ).apply_op(Function("log1p")) for x in (low_hertz, high_hertz)
    )
    mels = corner_indices * ((high - low) / (bands + 2.0)) + low
    hertz = mels.apply_op(Function("expm1")) * _MEL_BREAK_HERTZ
    corners = ((length + 1.0) * hertz / rate).apply_op(e.Round("down")).value
    left, center, right = (
        Expression(b, tensor_ops.slice_axis(b, corners, 0, start, band_count)) for start in range(3)
    )
    width = bins.apply_op(Compare("<"), center).apply_op(Where(), center - left, right - center)
    slopes = abs(bins - center) / width.apply_op(e.Clip(low=1.0))
    dtype = get_compute_type(get_element_type(node.get_attribute("output_datatype", 1)))
    return b.cast((1.0 - slopes).apply_op(e.Clip(low=0.0)).value, dtype)
