"""Converting one float layer to int8 weights and an int32 bias."""

import numpy as np

from lite.dtypes import INT8, INT32, Array
from lite.ir.operator import Node
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.linear import Linear
from lite_converter.quantize.activation_ranges import MIN_SCALE
from lite_converter.quantize.rounding import ErrorCompensation, round_weights
from lite_converter.quantize.statistics import TensorStatistics

# Half of the int32 range is reserved for the sum of products.
_MAX_QUANTIZED_BIAS = 2.0**30
_MAX_GRID_WEIGHT_COUNT, _GRID_TOLERANCE = 64, 1e-3


def quantize_layer(
    layer: Node,
    quantization: Quantization,
    stats: TensorStatistics,
    compensation: ErrorCompensation,
) -> Node:
    """Return the integer form of `layer`, whose input has `quantization` and `stats`.

    The input's scales are folded into the weights, which are then quantized symmetrically per
    output channel with `compensation`. The bias corrects their mean rounding error.
    """
    op, (x, weights, bias) = layer.op, layer.inputs
    assert isinstance(op, Linear)
    real_weights, real_bias = weights.get_real_data(), bias.get_real_data().astype(np.float64)
    output_channel_count, depth = len(real_weights), real_weights.shape[-1]
    input_scales = np.broadcast_to(quantization.scale, stats.channel_count)
    # The input scale that each weight multiplies, which depends on its convolution group.
    weight_input_scales = np.repeat(
        input_scales.reshape(-1, depth), output_channel_count * depth // stats.channel_count, 0
    )
    folded = real_weights * weight_input_scales.reshape(
        output_channel_count, *[1] * (real_weights.ndim - 2), depth
    )
    scale = _choose_weight_scales(folded.reshape(output_channel_count, -1))
    scale = np.maximum(scale, np.maximum(np.abs(real_bias) / _MAX_QUANTIZED_BIAS, MIN_SCALE**2))
    accumulator_quantization = Quantization.from_scale(scale, 0, 0)
    folded /= accumulator_quantization.scale.reshape(-1, *[1] * (real_weights.ndim - 1))
    coefficients = (
        compensation.rescale_coefficients(input_scales) if depth == stats.channel_count else None
    )
    quantized_weights = round_weights(folded, coefficients, stats.spatial_correlation, 127)
    bias_correction = op.compute_channel_sums(folded - quantized_weights, stats.mean / input_scales)
    on_steps = quantization.axis is not None and op.has_cross_channel_terms(layer)
    weight_quantization = (
        accumulator_quantization
        if on_steps
        else Quantization.from_scale(
            accumulator_quantization.scale / weight_input_scales[:, 0], 0, 0
        )
    )
    inputs = [
        x,
        Value.from_array(
            weights.name, quantized_weights.astype(INT8, order="C"), weight_quantization
        ),
        Value.from_array(
            bias.name,
            np.rint(real_bias / accumulator_quantization.scale + bias_correction).astype(INT32),
            accumulator_quantization,
        ),
    ]
    return Node(layer.name, op.replace(on_steps=on_steps), inputs, layer.outputs)


def _choose_weight_scales(rows: Array) -> Array:
    """Return a scale for each of `rows`: its largest magnitude over 127, or one that is exact.

    Fixed kernels, such as a blur or the bin indices of an expectation, are multiples of one step.
    Their rounding errors would be systematic, so a scale that divides that step is preferred.
    """
    peaks = np.abs(rows).max(1)
    if rows.shape[1] > _MAX_GRID_WEIGHT_COUNT:
        return peaks / 127
    levels = np.arange(127, 63, -1, dtype=rows.dtype)
    scaled = levels[:, None, None] * (rows / np.where(peaks > 0, peaks, 1)[:, None])
    is_exact = np.abs(scaled - np.rint(scaled)).max(2) < _GRID_TOLERANCE
    return peaks / levels[is_exact.argmax(0)]
