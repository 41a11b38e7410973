"""Cases of constants, shape arithmetic and data movement."""

import numpy as np
from sampler import (
    ALL_TYPES,
    DTYPE_CODES,
    FLOATS,
    NUMBERS,
    Tensor,
    make_constant,
    register_generator,
)

_DATA_MOVEMENT_TYPES = (*NUMBERS, "bool")


@register_generator("assign share_data shape pd_op.shape64 fill_zeros_like", 3)
def draw_any_input(sampler, kind):
    return {
        "Input" if kind == "shape" else "X": sampler.draw_input(
            sampler.draw_shape(), sampler.cycle_options(*NUMBERS)
        )
    }


@register_generator("fill_constant", 14)
def draw_fill(sampler, kind):
    dtype = sampler.cycle_options(*ALL_TYPES)
    texts = {"int64": ("9007199254740993", "-3"), "float32": ("inf", "-inf", "nan", "1e-3")}
    value = sampler.draw_option(
        {"value": sampler.draw_option(0.0, 1.0, 2.75)},
        {"str_value": sampler.draw_option(*texts.get(dtype, ("1", "0")))},
        {"ValueTensor": sampler.draw_operand([1], dtype)},
    )
    shape = sampler.encode_sizes(sampler.draw_shape(), "shape", "ShapeTensor", "ShapeTensorList")
    return {"dtype": DTYPE_CODES[dtype], **value, **shape}


@register_generator("fill_any_like", 6)
def draw_fill_like(sampler, kind):
    return {
        "X": sampler.draw_input(sampler.draw_shape(), sampler.cycle_options(*_DATA_MOVEMENT_TYPES)),
        "value": sampler.draw_option(0.0, 1.0, -2.75),
        "dtype": sampler.draw_option(-1, DTYPE_CODES[sampler.draw_option(*NUMBERS)]),
    }


@register_generator("fill_constant_batch_size_like", 5)
def draw_fill_batch_like(sampler, kind):
    return {
        "Input": sampler.draw_input(sampler.draw_shape(2)),
        "shape": sampler.draw_shape(2),
        "input_dim_idx": sampler.draw_integer(0, 1),
        "output_dim_idx": sampler.draw_integer(0, 1),
        "dtype": DTYPE_CODES[sampler.cycle_options(*_DATA_MOVEMENT_TYPES)],
        "value": sampler.draw_option(0.0, -2.75),
    }


@register_generator("assign_value", 10)
def draw_assign_value(sampler, kind):
    dtype, shape = sampler.cycle_options(*_DATA_MOVEMENT_TYPES), sampler.draw_shape()
    values = sampler.draw_array(shape, dtype).ravel()
    typed_name = dtype.replace("float", "fp") + "_values"
    typed_values = values.astype("int32" if dtype == "bool" else dtype).tolist()
    data = sampler.cycle_options({typed_name: typed_values}, {"values": values.tolist()})
    return {"shape": shape, "dtype": DTYPE_CODES[dtype], **data}


@register_generator("range", 10)
def draw_range(sampler, kind):
    dtype = sampler.cycle_options(*NUMBERS)
    step = sampler.draw_option(1, 2, 3, *(0.1, 0.3, 0.75) * dtype.startswith("float"))
    start, sign = sampler.draw_integer(-3, 3), sampler.draw_option(1, 1, -1)
    end = start + sign * sampler.draw_integer(1, 6)
    arguments = {"Start": start, "End": end, "Step": sign * step}
    tensors = {name: make_constant([value], dtype) for name, value in arguments.items()}
    return tensors | ({"End": sampler.make_sizes([end])} if dtype == "int32" else {})


@register_generator("reshape reshape2", 8)
def draw_reshape(sampler, kind):
    shape = sampler.draw_shape()
    target_shape = sampler.draw_option(
        shape[::-1], [1, *shape], [*shape[:1], int(np.prod(shape[1:]))]
    )
    if target_shape and sampler.draw_bool():
        target_shape[sampler.draw_axis(len(target_shape))] = -1
    if target_shape[:1] == shape[:1] != [] and sampler.draw_bool():
        target_shape[0] = 0
    x = sampler.draw_input(shape, sampler.cycle_options(*ALL_TYPES))
    return {"X": x, **sampler.encode_sizes(target_shape, "shape", "Shape", "ShapeTensor")}


@register_generator("flatten flatten2", 4)
def draw_flatten_to_matrix(sampler, kind):
    shape = sampler.draw_shape(1, 4)
    return {
        "X": sampler.draw_input(shape, sampler.cycle_options(*NUMBERS)),
        "axis": sampler.draw_integer(0, len(shape)),
    }


@register_generator("flatten_contiguous_range", 6)
def draw_flatten(sampler, kind):
    shape = sampler.draw_shape(0, 4)
    rank = max(len(shape), 1)
    first, last = (
        axis - rank * sampler.draw_bool() for axis in sorted(sampler.draw_integers(0, rank - 1, 2))
    )
    return {
        "X": sampler.draw_input(shape, sampler.cycle_options(*NUMBERS)),
        "start_axis": first,
        "stop_axis": last,
    }


@register_generator("squeeze squeeze2", 7)
def draw_squeeze(sampler, kind):
    shape = [sampler.draw_option(1, 1, 2, 3) for _ in range(sampler.draw_integer(0, 4))]
    axes = sampler.draw_axes(len(shape)) if shape else sampler.draw_option([], [0], [-1])
    return {
        "X": sampler.draw_input(shape, sampler.cycle_options(*_DATA_MOVEMENT_TYPES)),
        "axes": axes,
    }


@register_generator("unsqueeze unsqueeze2", 7)
def draw_unsqueeze(sampler, kind):
    shape = sampler.draw_shape()
    axes = [
        sampler.draw_axis(len(shape) + index + 1) for index in range(sampler.draw_integer(1, 3))
    ]
    axis_tensors = [make_constant([axis], "int32") for axis in axes]
    encodings = {
        "axes": axes,
        "AxesTensor": make_constant(axes, "int32"),
        "AxesTensorList": axis_tensors,
    }
    name = sampler.draw_option("axes", *encodings)
    return {
        "X": sampler.draw_input(shape, sampler.cycle_options(*_DATA_MOVEMENT_TYPES)),
        name: encodings[name],
    }


@register_generator("transpose transpose2", 5)
def draw_transpose(sampler, kind):
    shape = sampler.draw_shape(1, 4)
    x = sampler.draw_input(shape, sampler.cycle_options(*_DATA_MOVEMENT_TYPES))
    return {"X": x, "axis": sampler.draw_axes(len(shape), len(shape))}


def draw_axis_argument(sampler, axis):
    return sampler.draw_option({"axis": axis}, {"AxisTensor": make_constant([axis], "int32")})


@register_generator("concat", 8)
def draw_concat(sampler, kind):
    shape, dtype, operands = sampler.draw_shape(1), sampler.cycle_options(*ALL_TYPES), []
    axis = sampler.draw_axis(len(shape))
    for index in range(sampler.draw_integer(1, 3)):
        shape[axis] = sampler.draw_integer(int(index == 0), 2)
        operands.append(sampler.draw_input(shape, dtype, None if shape[axis] else []))
    return {"X": operands, **draw_axis_argument(sampler, axis)}


@register_generator("stack", 5, "Y")
def draw_stack(sampler, kind):
    shape, dtype = sampler.draw_shape(0, 2), sampler.cycle_options(*_DATA_MOVEMENT_TYPES)
    operands = [sampler.draw_input(shape, dtype) for _ in range(sampler.draw_integer(1, 3))]
    return {"X": operands, "axis": sampler.draw_axis(len(shape) + 1)}


@register_generator("split", 10)
def draw_split(sampler, kind):
    shape, count = sampler.draw_shape(1, 2), sampler.draw_integer(1, 3)
    axis, is_even = sampler.draw_axis(len(shape)), sampler.cycle_options(True, False, False)
    sizes = [sampler.draw_integer(1, 2)] * count if is_even else sampler.draw_integers(1, 3, count)
    shape[axis] = sum(sizes)
    if sampler.draw_bool():
        sizes[sampler.draw_axis(count)] = -1
    sections = sampler.encode_sizes(sizes, "sections", "", "SectionsTensorList")
    return {
        "X": sampler.draw_input(shape, sampler.cycle_options(*_DATA_MOVEMENT_TYPES)),
        **({"num": count} if is_even else sections),
        **draw_axis_argument(sampler, axis),
        "output_counts": {"Out": count},
    }


@register_generator("unbind unstack", 4, "Out Y")
def draw_unstack(sampler, kind):
    shape = sampler.draw_shape(1)
    axis = sampler.draw_axis(len(shape))
    other_axes = set(range(len(shape))) - {axis % len(shape)}
    return {
        "X": sampler.draw_input(shape, sampler.cycle_options(*NUMBERS), sorted(other_axes)),
        "axis": axis,
        **({"num": shape[axis]} if kind == "unstack" else {}),
        "output_counts": dict.fromkeys(("Out", "Y"), shape[axis]),
    }


@register_generator("slice strided_slice", 25)
def draw_slice(sampler, kind):
    shape = sampler.draw_integers(2, 5, sampler.draw_integer(1, 3))
    axes = sorted(
        axis % len(shape) for axis in sampler.draw_axes(len(shape), sampler.draw_option(1, 1, 2))
    )
    bounds, squeezed_axes = {"starts": [], "ends": [], "strides": []}, []
    for axis in axes:
        size, step = shape[axis], 1 if kind == "slice" else sampler.draw_option(1, 2, -1, -1, -2)
        start, end = sampler.draw_integers(-size - 1, size + 1, 2)
        if sampler.draw_option(0, 0, 0, 1):
            start = sampler.draw_axis(size)
            end, step = start + 1, 1
            squeezed_axes.append(axis)
        elif sampler.draw_option(0, 1, 1) and (start % size < end % size) != (step > 0):
            end = (
                sampler.draw_option(2**31 - 1, size)
                if step > 0
                else sampler.draw_option(-1, -size - 1, -(2**31) + 1)
            )
        for values, value in zip(bounds.values(), (start, end, step), strict=True):
            values.append(value)
    arguments = {
        "Input": sampler.draw_input(shape, sampler.cycle_options(*_DATA_MOVEMENT_TYPES)),
        "axes": axes,
    }
    for name in list(bounds)[: 2 if kind == "slice" else 3]:
        slots = (
            ("", "") if name == "strides" else (f"{name.title()}Tensor{x}" for x in ("", "List"))
        )
        arguments |= sampler.encode_sizes(bounds[name], name, *slots)
    is_static = not any("Tensor" in name for name in arguments)
    return arguments | {
        "decrease_axis": squeezed_axes,
        "infer_flags": [2 * is_static - 1] * len(axes),
    }


@register_generator("flip", 5)
def draw_flip(sampler, kind):
    shape = sampler.draw_shape(1)
    axes = sampler.draw_axes(len(shape), sampler.draw_integer(1, len(shape)))
    return {
        "X": sampler.draw_input(shape, sampler.cycle_options(*_DATA_MOVEMENT_TYPES)),
        "axis": axes,
    }


@register_generator("gather index_select", 8)
def draw_gather(sampler, kind):
    shape = sampler.draw_shape(1)
    axis = sampler.draw_axis(len(shape))
    if sampler.is_paddle2 and kind == "gather":  # Its kernel misreads a negative axis.
        axis %= len(shape)
    index_shape = sampler.cycle_options([3], [], [2, 1], [1])
    low = sampler.draw_option(0, 0, -shape[axis])
    indices = np.array(
        sampler.rng.integers(low, shape[axis], index_shape), sampler.draw_option("int32", "int64")
    )
    x = sampler.draw_input(shape, sampler.draw_option(*NUMBERS))
    arguments = {"X": x, "Index": Tensor(indices, sampler.draw_option("input", "parameter"))}
    if kind == "index_select":
        return arguments | {"dim": axis}
    return arguments | sampler.draw_option({"axis": axis}, {"Axis": make_constant([axis], "int32")})


@register_generator("expand_v2", 8)
def draw_expand(sampler, kind):
    shape = [sampler.draw_option(1, 2) for _ in range(sampler.draw_integer(0, 3))]
    target_shape = sampler.draw_shape(0, 1) + [
        sampler.draw_option(-1, 3 if size == 1 else size) for size in shape
    ]
    x = sampler.draw_input(
        shape,
        sampler.cycle_options(*_DATA_MOVEMENT_TYPES),
        [i for i, n in enumerate(shape) if n > 1],
    )
    return {"X": x, **sampler.encode_sizes(target_shape, "shape", "Shape", "expand_shapes_tensor")}


@register_generator("tile expand", 6)
def draw_tile(sampler, kind):
    shape = sampler.draw_shape(int(kind == "expand"), 2)
    repeats = sampler.draw_integers(
        1, 2, len(shape) if kind == "expand" else sampler.draw_integer(0, 3)
    )
    name = "expand_times" if kind == "expand" else "repeat_times"
    encoded = sampler.encode_sizes(repeats, name, name.title().replace("_", ""), f"{name}_tensor")
    return {"X": sampler.draw_input(shape, sampler.cycle_options(*_DATA_MOVEMENT_TYPES)), **encoded}


@register_generator("pad", 6)
def draw_pad(sampler, kind):
    shape = sampler.draw_shape(1, 2)
    return {
        "X": sampler.draw_input(shape, sampler.cycle_options(*NUMBERS)),
        "paddings": sampler.draw_integers(0, 2, 2 * len(shape)),
        "pad_value": sampler.draw_option(0.0, -2.75, make_constant([3.0])),
    }


@register_generator("pad2d pad3d", 8)
def draw_pad_image(sampler, kind):
    is_2d = kind == "pad2d"
    modes = ("edge", "constant") if is_2d else ("replicate", "circular")
    layout = sampler.draw_option("NCHW", "NHWC") if is_2d else sampler.draw_option("NCDHW", "NDHWC")
    shape = [{"N": 1, "C": sampler.draw_integer(1, 2)}.get(axis, 2) for axis in layout]
    pads = sampler.draw_integers(0, 1, 4 if is_2d else 6)
    return {
        "X": sampler.draw_input(shape, sampler.draw_option(*NUMBERS)),
        "mode": sampler.cycle_options("constant", "reflect", *modes),
        "data_format": layout,
        "pad_value" if is_2d else "value": sampler.draw_option(0.0, -2.75),
        **sampler.draw_option(
            {"paddings": pads}, {"paddings": [0] * len(pads), "Paddings": sampler.make_sizes(pads)}
        ),
    }


@register_generator("shuffle_channel channel_shuffle pixel_shuffle", 4)
def draw_shuffle(sampler, kind):
    layout = "NCHW" if kind == "shuffle_channel" else sampler.cycle_options("NCHW", "NHWC")
    sizes = {"N": sampler.draw_integer(1, 2), "C": sampler.draw_option(4, 12), "H": 1, "W": 2}
    # The kernel of `shuffle_channel` assumes 4-byte elements.
    dtype = "float32" if kind == "shuffle_channel" else sampler.draw_option(*FLOATS)
    x = sampler.draw_input([sizes[axis] for axis in layout], dtype, [0, 2])
    if kind == "shuffle_channel":
        return {"X": x, "group": sampler.draw_option(1, 2, 4)}
    name = "groups" if kind == "channel_shuffle" else "upscale_factor"
    return {"X": x, name: 2, "data_format": layout}
