"""Lowerings of PaddleSlim's quantization operators.

A threshold `T` and a maximum quantized value `Q` define the scale `T / Q`. Paddle's quantize
operators output integers in a float tensor. If the matching dequantize operator follows, the pair
becomes one quantized tensor, so that the layers in between run on integers.
"""

import dataclasses
import functools

import numpy as np

from lite.dtypes import FLOAT32, INT8, Array, DType
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Shape
from lite.ir.quantization import MIN_SCALE, Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Clip, Maximum, Minimum, Multiply, Reinterpret
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.paddle.context import PaddleNode, get_elements, register_lowering

_OBSERVER_INPUTS = "InAccum InState Iter"
# The weight slot and its output-channel axis, for each operator that is linear in its weights.
_WEIGHT_SLOTS = {
    "conv2d": ("Filter", 0),
    "depthwise_conv2d": ("Filter", 0),
    "conv2d_transpose": ("Filter", 1),
    "mul": ("Y", 1),
    "matmul": ("Y", 1),
    "matmul_v2": ("Y", 1),
}


def _get_quantized_max(bit_count: int) -> int:
    """Return the largest signed integer of `bit_count` bits."""
    if not 2 <= bit_count <= 16:
        raise UnsupportedError(f"the bit count must be in [2, 16], got {bit_count}")
    return 2 ** (bit_count - 1) - 1


def _select_storage_dtype(max_abs: float) -> DType:
    """Return int8 if it can represent [-`max_abs`, `max_abs`), and int16 otherwise."""
    return INT8 if max_abs <= 128 else np.dtype(np.int16)


def _make_quantization(raw_scales: Array, axis: int, shape: Shape) -> Quantization:
    """Return the symmetric quantization with one scale, or one per index of `axis` in `shape`.

    `raw_scales` are clamped to `MIN_SCALE`, because an all-zero channel has a threshold of zero.
    """
    scales = np.maximum(np.abs(raw_scales), MIN_SCALE).astype(FLOAT32)
    if not np.isfinite(scales).all():
        raise MalformedModelError(
            f"quantization scales must be finite, got {scales[~np.isfinite(scales)].flat[0]}"
        )
    if scales.size == 1:
        return Quantization.from_scale(scales)
    axis = normalize_axis(axis, len(shape))
    if scales.size != shape[axis] and (isinstance(shape[axis], int) or scales.size == 0):
        raise MalformedModelError(
            f"the scale count must be 1 or match axis {axis} of {list(shape)}, got {scales.size}"
        )
    return Quantization.from_scale(scales, 0, axis)


def _quantize_value(
    builder: Builder, x: Value, quantization: Quantization, low: int, high: int
) -> Value:
    """Return `x` with `quantization`, saturated to the quantized range [`low`, `high`]."""
    dtype = _select_storage_dtype(max(-low, high + 1))
    if is_known(x):
        integers = np.clip(quantization.quantize(x.get_real_data(), dtype), low, high)
        return Value.from_array(x.name, integers, quantization)
    if (low, high) != (np.iinfo(dtype).min, np.iinfo(dtype).max):
        if quantization.axis is None:
            x = builder.add_op(
                Clip(low * quantization.scale.item(), high * quantization.scale.item()), x
            )
        else:
            scales = quantization.reshape_to_axis(quantization.scale, x.rank)
            x = builder.add_op(Maximum(), x, builder.add_constant(low * scales, x.real_dtype))
            x = builder.add_op(Minimum(), x, builder.add_constant(high * scales, x.real_dtype))
    return builder.requantize(x, dtype, quantization)


def _reinterpret_as_float(builder: Builder, node: PaddleNode, quantized: Value) -> Value:
    """Return the integers of `quantized` as a float tensor, and record it as their source."""
    like = dataclasses.replace(quantized, quantization=Quantization.from_scale(1.0))
    float_values = builder.add_node(Reinterpret(FLOAT32), quantized, like=like).output
    node.state.quantized_sources[float_values] = quantized
    return float_values


def _try_attach_quantization(x: Value, quantization: Quantization) -> Value | None:
    """Return `x` with `quantization`, or None unless it is a constant of int16 values."""
    if not is_known(x):
        return None
    float_values = x.get_real_data()
    integers = np.clip(np.nan_to_num(float_values), -(2**15), 2**15 - 1).astype(np.int16)
    if not np.array_equal(integers, float_values):
        return None
    max_abs = max(-int(integers.min(initial=0)), int(integers.max(initial=0)) + 1)
    return Value.from_array(x.name, integers.astype(_select_storage_dtype(max_abs)), quantization)


def _dequantize_input(builder: Builder, node: PaddleNode, quantization: Quantization) -> Value:
    """Return the input `X` scaled by `quantization`, as a quantized tensor if possible."""
    x = node["X"]
    source = node.state.quantized_sources.get(x)
    if source and source.quantization == quantization:
        return source
    factors = builder.add_constant(quantization.reshape_to_axis(quantization.scale, x.rank))
    return _try_attach_quantization(x, quantization) or builder.add_op(Multiply(), x, factors)


@register_lowering(
    "quantize_linear dequantize_linear", inputs="X Scale ZeroPoint InAccum InState", outputs="Y"
)
def _lower_linear_quantization(builder: Builder, node: PaddleNode) -> Value:
    # Paddle's inference kernels do not read these fields.
    node.ignore_fields(f"ZeroPoint qmin {_OBSERVER_INPUTS}")
    rounds_away_from_zero = node.get_choice("round_type", 0, 1)
    x = node["X"]
    high = node.get_integer(
        "qmax", _get_quantized_max(node.get_integer("bit_length", 8)), minimum=1
    )
    if high >= 2**15:
        raise UnsupportedError(f"qmax must be less than 2**15, got {high}")
    quantization = _make_quantization(
        node.get_constant("Scale") / high, node.get_integer("quant_axis", 0), x.shape
    )
    if node.get_bool("only_observer", False):
        return x
    if node.kind == "dequantize_linear":
        return _dequantize_input(builder, node, quantization)
    low = -high if rounds_away_from_zero else -high - 1
    return _reinterpret_as_float(
        builder, node, _quantize_value(builder, x, quantization, low, high)
    )


def _quantize_by_thresholds(
    builder: Builder, node: PaddleNode, thresholds: Array, axis: int = 0
) -> Value:
    """Quantize the input `X` with one threshold, or one per index of `axis`."""
    high = _get_quantized_max(node.get_integer("bit_length", 8))
    x = node["X"]
    low = -high if node.get_choice("round_type", 1, 0) else -high - 1
    return _quantize_value(
        builder, x, _make_quantization(thresholds / high, axis, x.shape), low, high
    )


@register_lowering(
    "fake_quantize_range_abs_max fake_quantize_moving_average_abs_max"
    " fake_quantize_dequantize_moving_average_abs_max",
    inputs="X InScale InAccum InState",
    outputs="Out OutScale",
)
def _lower_stored_threshold_quantize(builder: Builder, node: PaddleNode) -> dict[str, Value]:
    node.ignore_fields(_OBSERVER_INPUTS)
    result = _quantize_by_thresholds(builder, node, node.get_constant("InScale"))
    result = result if "dequantize" in node.kind else _reinterpret_as_float(builder, node, result)
    return {"Out": result, "OutScale": node["InScale"]}


@register_lowering("fake_quantize_dequantize_abs_max fake_channel_wise_quantize_dequantize_abs_max")
def _lower_abs_max_quantize(builder: Builder, node: PaddleNode) -> Value:
    """Quantize a constant whose threshold is its maximum magnitude, per tensor or per channel."""
    elements = get_elements(node["X"], "the input X")
    magnitudes = np.abs(elements.astype(FLOAT32)).reshape(node["X"].evaluate_shape({}))
    if "channel" not in node.kind:
        return _quantize_by_thresholds(builder, node, magnitudes.max())
    axis = normalize_axis(node.get_integer("quant_axis", 0), magnitudes.ndim)
    by_channel = np.moveaxis(magnitudes, axis, 0).reshape(magnitudes.shape[axis], -1)
    return _quantize_by_thresholds(builder, node, by_channel.max(1), axis)


@register_lowering(
    "fake_dequantize_max_abs fake_channel_wise_dequantize_max_abs", inputs="X Scales"
)
def _lower_fake_dequantize(builder: Builder, node: PaddleNode) -> Value:
    scales = [
        get_elements(scale, "the scale") for scale in node.list_required_inputs("Scale Scales")
    ]
    axis = node.get_integer("quant_axis", 0)
    product_axis = node.get_integer("x_num_col_dims", 1)
    if "channel" in node.kind:
        bit_counts = node.get_integers("quant_bits", (8,), lengths=range(len(scales), 3))
        if len(scales) > 2 or any(scale.size != 1 for scale in scales[1:]):
            raise MalformedModelError(
                "Scales must be a vector and an optional scalar, "
                f"got sizes {[scale.size for scale in scales]}"
            )
        quantized_maxima = map(_get_quantized_max, bit_counts)
        unit_scales = [scale / high for scale, high in zip(scales, quantized_maxima, strict=False)]
        factors = functools.reduce(np.multiply, unit_scales)
    else:
        factors = scales[0] / node.get_float("max_range")
    quantization = _make_quantization(
        factors, product_axis if len(scales) == 2 else axis, node["X"].shape
    )
    result = _try_lower_integer_layer(builder, node, quantization)
    return result or _dequantize_input(builder, node, quantization)


def _try_lower_integer_layer(
    builder: Builder, node: PaddleNode, quantization: Quantization
) -> Value | None:
    """Lower the producer of `X` again with quantized operands, or return None on a mismatch.

    The pattern is a quantize operator, a layer with integer-valued weights, and the dequantize
    operator `node`. The layer is linear, so the weight scale is the scale of `quantization` divided
    by the input scale.
    """
    layer = node.state.producers.get(node["X"])
    if layer is None or layer.kind not in _WEIGHT_SLOTS or len(layer.slots) != 2:
        return None
    weight_slot, axis = _WEIGHT_SLOTS[layer.kind]
    if weight_slot not in layer.slots or layer[weight_slot].rank <= axis:
        return None
    (input_slot,) = set(layer.slots) - {weight_slot}
    x, weights = node.state.quantized_sources.get(layer[input_slot]), layer[weight_slot]
    if x is None or x.quantization is None or x.quantization.axis is not None:
        return None
    if quantization.axis is not None:
        is_channels_first = weight_slot == "Filter" and not layer.is_channels_last()
        is_transposed = layer.get_bool("transpose_Y trans_y", False)
        channels = (1 if is_channels_first else node["X"].rank - 1, quantization.scale.size)
        if is_transposed or channels != (quantization.axis, weights.shape[axis]):
            return None
    integers = _try_attach_quantization(
        weights, _make_quantization(quantization.scale / x.quantization.scale, axis, weights.shape)
    )
    if integers is None:
        return None
    slots = {input_slot: [x], weight_slot: [integers]}
    result = PaddleNode(layer.operation, slots, node.state).lower(builder)
    assert isinstance(result, Value)
    return result


def apply_weight_scales(node: PaddleNode) -> None:
    """Attach quantization to each constant input that has a `NAME_quant_scale` attribute.

    Weight-only quantization stores the scales in this attribute of the consumer `node`.
    """
    for values in node.slots.values():
        for index, value in enumerate(values):
            name = f"{value.name}_quant_scale"
            if value.is_constant and name in node.operation.attributes:
                axis = _WEIGHT_SLOTS.get(node.kind, ("", 1))[1]
                integers = _try_attach_quantization(
                    value, _make_quantization(np.array(node.get_numbers(name)), axis, value.shape)
                )
                if integers is None:
                    raise MalformedModelError(
                        f"{value.name!r} has a scale, so its elements must be int16 values"
                    )
                values[index] = integers
