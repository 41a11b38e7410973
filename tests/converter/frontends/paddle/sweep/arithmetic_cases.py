"""Cases of elementwise operators, activations, reductions and normalizations."""

import numpy as np
from sampler import ALL_TYPES, DTYPE_CODES, FLOATS, NUMBERS, make_constant, register_generator

_SPECIAL_VALUES = [0.0, -0.0, 30.0, -30.0, 100.0, -100.0, 1e-4, -1e-4]


def draw_activation_input(sampler, dtypes=FLOATS):
    """Return a random input, or one that covers signed zeros and saturating magnitudes."""
    dtype = sampler.cycle_options(*dtypes)
    if dtype.startswith("float") and sampler.draw_bool():
        return sampler.make_input(np.array([*_SPECIAL_VALUES, *sampler.draw_array(4)], dtype))
    return sampler.draw_input(sampler.draw_shape(), dtype)


@register_generator("relu relu6 sigmoid tanh erf swish silu rsqrt reciprocal hard_swish", 3)
def draw_float_unary(sampler, kind):
    return {"X": draw_activation_input(sampler)}


@register_generator("exp log sqrt abs floor ceil sin cos square", 4)
def draw_numeric_unary(sampler, kind):
    return {"X": draw_activation_input(sampler, NUMBERS)}


@register_generator("leaky_relu elu gelu hard_sigmoid brelu softplus mish", 5)
def draw_activation(sampler, kind):
    options = {
        "leaky_relu": {"alpha": (0.0, 0.1, 2.5, -0.5)},
        "elu": {"alpha": (1.0, 0.3, -2.0)},
        "gelu": {"approximate": (False, True)},
        "hard_sigmoid": {"slope": (0.2, 1 / 6, -0.5), "offset": (0.5, 0.0)},
        "brelu": {"t_min": (-1.0, 0.0), "t_max": (0.5, 24.0)},
        "softplus": {"beta": (1.0, 0.5, 3.0), "threshold": (20.0, 1.0, 15.0, 40.0)},
        "mish": {"threshold": (20.0, 1.0, 15.0)},
    }[kind]
    return {"X": draw_activation_input(sampler)} | {
        name: sampler.cycle_options(*x) for name, x in options.items()
    }


def draw_broadcast_shapes(sampler):
    """Return two shapes, one of which broadcasts to the other."""
    full_shape = sampler.draw_shape()
    partial_shape = [sampler.draw_option(size, size, 1) for size in full_shape][
        sampler.draw_integer(0, len(full_shape)) :
    ]
    return sampler.draw_option((full_shape, partial_shape), (partial_shape, full_shape))


def draw_operand_pair(sampler, dtype, has_axis):
    """Return broadcastable `X` and `Y` of `dtype`, sometimes aligned by `axis` if `has_axis`."""
    shapes, attributes = draw_broadcast_shapes(sampler), {}
    if has_axis and sampler.draw_option(0, 0, 1):
        full_shape = sampler.draw_shape(2, 4)
        axis = sampler.draw_integer(0, len(full_shape) - 1)
        partial_shape = full_shape[axis : sampler.draw_integer(axis + 1, len(full_shape))]
        shapes, attributes = (
            sampler.draw_option((full_shape, partial_shape), (partial_shape, full_shape)),
            {"axis": axis},
        )
    # A dynamic dimension is never broadcast, so those of size 1 are static.
    x, y = (
        sampler.draw_input(x, dtype, [i for i, size in enumerate(x) if size > 1]) for x in shapes
    )
    y.source = sampler.draw_option("input", "parameter")
    return {"X": x, "Y": y, **attributes}


@register_generator(
    "elementwise_add elementwise_sub elementwise_mul elementwise_max elementwise_min", 7
)
@register_generator("elementwise_div elementwise_mod elementwise_floordiv elementwise_pow", 9)
@register_generator("equal not_equal less_than less_equal greater_than greater_equal", 5)
def draw_binary(sampler, kind):
    arguments = draw_operand_pair(
        sampler, sampler.cycle_options(*ALL_TYPES), kind.startswith("elementwise")
    )
    if kind.endswith(("div", "mod")):
        divisors = arguments["Y"].array
        divisors[divisors == 0] = 3
    if kind.endswith("pow") and arguments["Y"].array.dtype.kind == "i":
        arguments["Y"].array[...] = abs(arguments["Y"].array)  # The result must be an integer.
    return arguments


@register_generator("logical_and logical_or logical_not", 8)
def draw_logical(sampler, kind):
    dtype = sampler.cycle_options(*ALL_TYPES)
    arguments = draw_operand_pair(sampler, dtype, False)
    for tensor in arguments.values():
        tensor.array *= sampler.draw_array(tensor.array.shape, "bool")
    return {"X": arguments["X"]} if kind == "logical_not" else arguments


@register_generator("pow", 12)
def draw_power(sampler, kind):
    factor = sampler.draw_option(0.0, 1.0, 2.0, 3.0, 5.0, 0.5, -0.5, -1.0, -2.0, 1.5)
    x = sampler.draw_input(sampler.draw_shape(), sampler.cycle_options(*NUMBERS))
    x.array[x.array == 0] = 2
    if x.array.dtype.kind == "i":
        # NaN has no integer value, and Paddle 2 hangs on a negative exponent.
        x.array[...], factor = x.array if factor.is_integer() else abs(x.array), abs(factor)
    return {"X": x} | sampler.draw_option(
        {"factor": factor}, {"FactorTensor": make_constant([factor])}
    )


@register_generator("scale", 14)
def draw_scale(sampler, kind):
    dtype = sampler.cycle_options(*NUMBERS, "uint8", "int8", "int16")
    sign = 1 if dtype == "uint8" else sampler.draw_option(1, -1)
    arguments = {
        "X": sampler.draw_input(sampler.draw_shape(), dtype),
        "scale": sign * sampler.draw_option(1.0, 0.5, 2.5, 3.0),
        "bias": sign * sampler.draw_option(0.0, 1.0, 1.75),
        "bias_after_scale": sampler.draw_bool(),
    }
    factor = make_constant([2.5])
    factor.source = sampler.draw_option("input", "parameter")
    return arguments | sampler.draw_option({}, {}, {"ScaleTensor": factor})


@register_generator("sum", 4)
def draw_sum(sampler, kind):
    shape, dtype = sampler.draw_shape(), sampler.cycle_options(*NUMBERS)
    return {"X": [sampler.draw_input(shape, dtype) for _ in range(sampler.draw_integer(1, 3))]}


@register_generator("dropout", 5)
def draw_dropout(sampler, kind):
    return {
        "X": sampler.draw_input(sampler.draw_shape(1), sampler.cycle_options(*FLOATS)),
        "dropout_prob": sampler.draw_option(0.0, 0.3, 1.0, make_constant([0.25])),
        "dropout_implementation": sampler.cycle_options("downgrade_in_infer", "upscale_in_train"),
        "is_test": True,
    }


@register_generator("cast", 18)
def draw_cast(sampler, kind):
    source, result = sampler.cycle_options(*ALL_TYPES), sampler.draw_option(*ALL_TYPES)
    x = sampler.draw_input(sampler.draw_shape(1), source)
    if result == "uint8":
        x.array = abs(x.array)  # C++ leaves a negative float's unsigned value undefined.
    return {"X": x, "in_dtype": DTYPE_CODES[source], "out_dtype": DTYPE_CODES[result]}


@register_generator("where", 4)
def draw_where(sampler, kind):
    shape, dtype = sampler.draw_shape(), sampler.cycle_options(*NUMBERS)
    x, y = sampler.draw_input(shape, dtype), sampler.draw_operand(shape, dtype)
    return {"Condition": sampler.draw_input(shape, "bool"), "X": x, "Y": y}


@register_generator("clip", 8)
def draw_clip(sampler, kind):
    dtype = sampler.cycle_options(*NUMBERS)
    bounds = sampler.draw_optional(Min=make_constant([-1], dtype), Max=make_constant([3], dtype))
    low, high = sampler.draw_option(-2.5, 0.0, 1.5, -1e9), sampler.draw_option(2.5, 3.0, 1e9)
    return {"X": sampler.draw_input(sampler.draw_shape(), dtype), "min": low, "max": high, **bounds}


@register_generator("prelu", 9)
def draw_prelu(sampler, kind):
    mode, layout, dtype = (
        sampler.cycle_options("all", "channel", "element"),
        sampler.draw_option("NCHW", "NHWC"),
        "float32",
    )
    shape = sampler.draw_shape({"all": 0, "channel": 2, "element": 1}[mode], 4)
    if mode == "channel":
        slope_shape = [shape[1 if layout == "NCHW" else -1]]
    else:
        slope_shape = [1, *shape[1:]] if mode == "element" else [1]
    x, slopes = sampler.draw_input(shape, dtype, [0]), sampler.draw_operand(slope_shape, dtype)
    return {"X": x, "Alpha": slopes, "mode": mode, "data_format": layout}


@register_generator("softmax log_softmax", 5)
def draw_softmax(sampler, kind):
    shape = sampler.draw_shape()
    return {
        "X": sampler.draw_input(shape, sampler.cycle_options(*FLOATS)),
        "axis": sampler.draw_axis(len(shape)),
    }


@register_generator("reduce_mean reduce_sum reduce_max reduce_min reduce_prod", 10)
def draw_reduction(sampler, kind):
    shape, dtype = sampler.draw_shape(), sampler.cycle_options(*NUMBERS, "bool")
    axes = sampler.draw_axes(len(shape)) if shape else sampler.draw_option([], [0], [-1])
    arguments = {
        "X": sampler.draw_input(shape, dtype),
        "dim": sampler.draw_option(axes, axes, make_constant(axes, "int64") if axes else axes),
        "keep_dim": sampler.draw_bool(),
        "reduce_all": sampler.draw_option(False, False, True),
    }
    if kind == "reduce_sum" and sampler.draw_bool():
        arguments |= {
            "in_dtype": DTYPE_CODES[dtype],
            "out_dtype": DTYPE_CODES[sampler.draw_option(*NUMBERS)],
        }
    return arguments


@register_generator("p_norm", 8)
def draw_norm(sampler, kind):
    shape = sampler.draw_shape(1)
    return {
        "X": sampler.draw_input(shape, sampler.draw_option(*FLOATS)),
        "porder": sampler.cycle_options(2.0, 1.0, 2.0, 1.0, 0.0, 3.0, np.inf, -np.inf),
        "axis": sampler.draw_axis(len(shape)),
        "keepdim": sampler.draw_bool(),
        "asvector": sampler.draw_option(False, False, True),
    }


@register_generator("arg_max arg_min", 8)
def draw_arg_extreme(sampler, kind):
    shape = sampler.draw_shape()
    axis = sampler.draw_axis(len(shape))
    return {
        "X": sampler.draw_input(shape, sampler.cycle_options(*NUMBERS, "uint8", "int16")),
        "axis": sampler.draw_option(axis, axis, make_constant([axis], "int64")),
        "keepdims": sampler.draw_bool(),
        "flatten": sampler.draw_option(False, False, True),
        "dtype": sampler.draw_option(2, 3, 3, -1),
    }


@register_generator("top_k top_k_v2", 7, "Out Indices")
def draw_top_k(sampler, kind):
    shape = sampler.draw_shape(int(kind == "top_k"))
    axis = -1 if kind == "top_k" else sampler.draw_axis(len(shape))
    count = sampler.draw_integer(1, shape[axis] if shape else 1)
    # Paddle leaves the order of equal elements unspecified.
    values = sampler.rng.permutation(int(np.prod(shape))).reshape(shape) - 5
    arguments = {"X": sampler.make_input(np.array(values, sampler.cycle_options(*NUMBERS)))}
    arguments |= sampler.draw_option({"k": count}, {"K": sampler.make_sizes([count])})
    return (
        arguments if kind == "top_k" else arguments | {"axis": axis, "largest": sampler.draw_bool()}
    )


@register_generator("cumsum", 10)
def draw_cumsum(sampler, kind):
    shape, is_flat = sampler.draw_shape(), sampler.draw_option(False, False, True)
    return {
        "X": sampler.draw_input(shape, sampler.cycle_options(*NUMBERS, "int16")),
        "axis": -1 if is_flat else sampler.draw_axis(len(shape)),
        "flatten": is_flat,
        "exclusive": sampler.draw_bool()
        and bool(np.prod(shape) > 1),  # Paddle copies a single element.
        "reverse": sampler.draw_bool(),
    }


@register_generator(
    "batch_norm sync_batch_norm affine_channel group_norm instance_norm", 6, "Y Out"
)
def draw_channel_norm(sampler, kind):
    dtype, shape = (
        sampler.cycle_options(*FLOATS),
        sampler.draw_integers(2, 3, sampler.draw_integer(2, 4)),
    )
    layout = "NCHW" if kind == "instance_norm" else sampler.draw_option("NCHW", "NHWC")
    shape[1 if layout == "NCHW" else -1] = channels = sampler.draw_option(2, 4)
    arguments = {"X": sampler.draw_input(shape, dtype, [0])}
    affine = {name: sampler.draw_operand([channels], dtype) for name in ("Scale", "Bias")}
    if kind == "affine_channel":
        return arguments | affine | {"data_layout": layout}
    arguments |= sampler.draw_option(affine, sampler.draw_optional(**affine)) | {
        "epsilon": sampler.draw_option(1e-5, 1e-3)
    }
    if kind == "instance_norm":
        return arguments
    if kind == "group_norm":
        return arguments | {"data_layout": layout, "groups": sampler.draw_option(1, 2, channels)}
    return arguments | {
        "Mean": sampler.draw_parameter([channels], dtype),
        "Variance": make_constant(abs(sampler.draw_array(channels)) + 0.125, dtype),
        "data_layout": layout,
        "is_test": True,
        "use_global_stats": sampler.draw_bool(),
    }


@register_generator("layer_norm", 6, "Y")
def draw_layer_norm(sampler, kind):
    dtype, shape = (
        sampler.cycle_options(*FLOATS),
        sampler.draw_integers(2, 3, sampler.draw_integer(2, 4)),
    )
    axis = sampler.draw_integer(1, len(shape) - 1)
    affine = {
        name: sampler.draw_operand([np.prod(shape[axis:])], dtype) for name in ("Scale", "Bias")
    }
    x = sampler.draw_input(shape, dtype, range(axis))
    return {"X": x, "begin_norm_axis": axis, "epsilon": 1e-3} | sampler.draw_optional(**affine)
