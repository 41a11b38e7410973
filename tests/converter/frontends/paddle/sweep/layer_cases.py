"""Cases of convolutions, pooling, resizes, matrix products, sequences and quantization."""

import numpy as np
from sampler import FLOATS, NUMBERS, Tensor, make_constant, register_generator


def draw_image(sampler, layout, channels, sizes, dtype="float32"):
    batch = sampler.draw_option(1, 1, 1, 2)
    if layout == "NHWC":
        return sampler.draw_input([batch, *sizes, channels], dtype, [0, 1, 2])
    return sampler.draw_input([batch, channels, *sizes], dtype, [0, 2, 3])


def draw_window(sampler, max_pad):
    return {
        "strides": sampler.draw_integers(1, 3, 2),
        "paddings": sampler.draw_integers(0, max_pad, sampler.draw_option(2, 4)),
        "padding_algorithm": sampler.draw_option(
            "EXPLICIT", "EXPLICIT", "EXPLICIT", "SAME", "VALID"
        ),
        "data_format": sampler.draw_option("NCHW", "NHWC"),
    }


@register_generator(
    "conv2d depthwise_conv2d conv2d_transpose depthwise_conv2d_transpose", 10, "Output"
)
def draw_conv(sampler, kind):
    groups, dtype = sampler.draw_integer(1, 2), sampler.draw_option(*["float32"] * 7, "float64")
    depth, kernel = (
        1 if "depthwise" in kind else sampler.draw_integer(1, 2),
        sampler.draw_integers(1, 3, 2),
    )
    arguments = draw_window(sampler, 2) | {
        "groups": groups,
        "dilations": sampler.draw_integers(1, 2, 2),
    }
    sizes = (
        sampler.draw_integers(2, 3, 2) if "transpose" in kind else sampler.draw_integers(3, 6, 2)
    )
    arguments["Input"] = draw_image(sampler, arguments["data_format"], groups * depth, sizes, dtype)
    if "transpose" not in kind:
        filters = sampler.draw_operand([groups * sampler.draw_integer(1, 2), depth, *kernel], dtype)
        return arguments | {"Filter": filters}
    arguments["Filter"] = sampler.draw_operand(
        [groups * depth, sampler.draw_integer(1, 2), *kernel], dtype
    )
    output_padding = [sampler.draw_integer(0, stride - 1) for stride in arguments["strides"]]
    if sampler.draw_option(0, 0, 1):
        arguments |= {"padding_algorithm": "VALID", "dilations": [1, 1]}
        output_size = (
            (np.array(sizes) - 1) * arguments["strides"] + kernel + output_padding
        ).tolist()
        return arguments | {
            "output_size": sampler.draw_option(output_size, sampler.make_sizes(output_size))
        }
    return arguments | sampler.draw_optional(output_padding=output_padding)


@register_generator("pool2d", 45)
@register_generator("max_pool2d_with_index", 8)
def draw_pool(sampler, kind):
    kernel, mode = (
        sampler.draw_integers(1, 4, 2),
        sampler.draw_option(*["window"] * 5, "adaptive", "global"),
    )
    arguments = draw_window(sampler, min(kernel) - 1)
    arguments |= {
        "ksize": kernel,
        "adaptive": mode == "adaptive",
        "global_pooling": mode == "global",
    }
    if kind == "pool2d":
        arguments |= {"ceil_mode": sampler.draw_bool(), "exclusive": sampler.draw_bool()}
        arguments["pooling_type"] = sampler.cycle_options("avg", "avg", "max")
    else:
        del arguments["padding_algorithm"], arguments["data_format"], arguments["paddings"][2:]
        arguments |= sampler.draw_optional(ceil_mode=True)
    layout, sizes = arguments.get("data_format", "NCHW"), sampler.draw_integers(1, 7, 2)
    return arguments | {
        "X": draw_image(
            sampler, layout, sampler.draw_integer(1, 2), sizes, sampler.draw_option(*FLOATS)
        )
    }


@register_generator("nearest_interp bilinear_interp", 8)
@register_generator("nearest_interp_v2 bilinear_interp_v2", 30)
def draw_resize(sampler, kind):
    layout, sizes = sampler.draw_option("NCHW", "NHWC"), sampler.draw_integers(1, 6, 2)
    output_size = sampler.draw_integers(1, 7, 2)
    scales = [sampler.draw_option(0.5, 0.7, 1.0, 1.1, 1.2, 4 / 3, 1.5, 2.0) for _ in sizes]
    if kind.startswith("nearest") and sampler.draw_bool():
        # At these ratios float32 rounds some positions across a pixel boundary.
        axis = sampler.draw_integer(0, 1)
        sizes[axis], output_size[axis] = sampler.draw_option(
            (14, 46), (26, 22), (2, 82), (14, 23), (27, 45)
        )
        sizes[1 - axis], output_size[1 - axis] = sampler.draw_integers(1, 2, 2)
    scale_attribute = scales if kind.endswith("v2") else scales[0]
    # With both a scale and a larger size, Paddle would read outside the image.
    cropped_size = [max(int(size * min(scales)) - sampler.draw_integer(0, 1), 1) for size in sizes]
    size_arguments = sampler.cycle_options(
        {"out_h": output_size[0], "out_w": output_size[1]},
        {"scale": scale_attribute},
        {"OutSize": sampler.make_sizes(output_size)},
        {"scale": [1.2, 1.1] if kind.endswith("v2") else 1.2},
        {"SizeTensor": [sampler.make_sizes([size]) for size in output_size]},
        {
            "Scale": make_constant(
                scales[: sampler.draw_integer(1, 2) if kind.endswith("v2") else 1]
            )
        },
        {"scale": scale_attribute, "OutSize": sampler.make_sizes(cropped_size)},
    )
    dtype = sampler.draw_option(*["float32"] * 9, "float64", "uint8")
    return size_arguments | {
        "X": draw_image(sampler, layout, sampler.draw_option(1, 1, 2), sizes, dtype),
        "data_layout": layout,
        "interp_method": kind.partition("_")[0],
        "align_corners": sampler.draw_option(False, False, True),
        "align_mode": sampler.draw_integer(0, 1),
    }


@register_generator("matmul matmul_v2", 10)
@register_generator("bmm", 3)
def draw_matmul(sampler, kind):
    batch, rows, depth, columns = sampler.draw_integers(2, 3, 4)
    dtype = sampler.cycle_options(*NUMBERS if kind == "matmul_v2" else FLOATS)
    if kind == "bmm":
        x, y = sampler.draw_input([batch, rows, depth], dtype), [batch, depth, columns]
        return {"X": x, "Y": sampler.draw_operand(y, dtype)}
    transpose_flags, shapes = [], []
    for matrix in ([rows, depth], [depth, columns]):
        is_vector, is_transposed = (
            sampler.draw_option(False, False, False, True),
            sampler.draw_bool(),
        )
        batch_shape = sampler.draw_option([], [], [batch], [1], [2, batch])
        transpose_flags.append(is_transposed)
        shapes.append(
            [depth] if is_vector else batch_shape + (matrix[::-1] if is_transposed else matrix)
        )
    arguments = {
        "X": sampler.draw_input(shapes[0], dtype, []),
        "Y": sampler.draw_operand(shapes[1], dtype),
    }
    if kind == "matmul_v2":
        return arguments | {"trans_x": transpose_flags[0], "trans_y": transpose_flags[1]}
    return arguments | {
        "transpose_X": transpose_flags[0],
        "transpose_Y": transpose_flags[1],
        "alpha": sampler.draw_option(1.0, 0.5),
    }


@register_generator("mul fc", 5)
def draw_flattened_product(sampler, kind):
    rows, depth, columns = (sampler.draw_shape(1, 2) for _ in range(3))
    dtype = sampler.cycle_options(*FLOATS)
    x = sampler.draw_input(rows + depth, dtype, range(len(rows)))
    if kind == "mul":
        y = sampler.draw_operand(depth + columns, dtype)
        return {"X": x, "Y": y, "x_num_col_dims": len(rows), "y_num_col_dims": len(depth)}
    return sampler.draw_optional(
        Bias=sampler.draw_operand(sampler.draw_option([3], [1, 3]), dtype)
    ) | {
        "Input": x,
        "W": sampler.draw_operand([np.prod(depth), 3], dtype),
        "in_num_col_dims": len(rows),
        "activation_type": sampler.draw_option("", "relu"),
    }


@register_generator("pd_op.matmul_with_flatten", 4)
def draw_pir_flattened_product(sampler, kind):
    arguments = draw_flattened_product(sampler, "mul")
    return arguments | {"X": Tensor(arguments["X"].array)}


@register_generator("pd_op.fc", 4)
def draw_fully_connected(sampler, kind):
    rows = sampler.draw_shape(1, 2)
    return {
        "input": sampler.draw_input([*rows, 2, 2], dynamic_axes=[0]),
        "w": sampler.draw_operand([4, 3]),
        "bias": sampler.draw_option(None, sampler.draw_operand([3])),
        "in_num_col_dims": len(rows),
        "activation_type": sampler.cycle_options("", "relu"),
        "padding_weights": False,
    }


@register_generator("pd_op.linear_v2", 5)
def draw_linear(sampler, kind):
    dtype, is_transposed = sampler.cycle_options(*FLOATS), sampler.draw_bool()
    return {
        "input": sampler.draw_input([*sampler.draw_shape(0, 2), 2], dtype),
        "weight": sampler.draw_operand([3, 2] if is_transposed else [2, 3], dtype),
        "bias": sampler.draw_operand(sampler.draw_option([3], [1]), dtype),
        "transpose_weight": is_transposed,
    }


@register_generator("lookup_table lookup_table_v2", 5)
def draw_embedding(sampler, kind):
    is_v1 = kind == "lookup_table"
    shape = sampler.draw_shape(1, 2)
    ids = sampler.rng.integers(
        0, 4, shape + [1] * is_v1, "int64" if is_v1 else sampler.draw_option("i4", "i8")
    )
    table = sampler.draw_operand([4, 2], "float32" if is_v1 else sampler.cycle_options(*FLOATS))
    return {
        "Ids": sampler.make_input(ids, [0]),
        "W": table,
        "padding_idx": sampler.draw_option(-1, 0, 3),
    }


def draw_sequences(sampler, row_shape, min_length=1, dtype="float32"):
    """Return an input with one LoD level of three sequences, whose rows have `row_shape`."""
    offsets = np.cumsum([0, *sampler.draw_integers(min_length, 3, 2), 2]).tolist()
    return Tensor(
        sampler.draw_array([offsets[-1], *row_shape], dtype, 1), "input", (0,), (offsets,)
    )


def draw_activations(sampler, *names):
    return {
        name: sampler.draw_option("sigmoid", "tanh", "relu", "identity")
        for name in names
        if sampler.draw_bool()
    }


@register_generator("gru", 6, "Hidden")
def draw_gru(sampler, kind):
    return {
        "Input": draw_sequences(sampler, [6]),
        "Weight": sampler.draw_parameter([2, 6]),
        "is_reverse": sampler.draw_bool(),
        "origin_mode": sampler.draw_bool(),
        **sampler.draw_optional(
            Bias=sampler.draw_parameter([1, 6]), H0=sampler.draw_operand([3, 2])
        ),
        **draw_activations(sampler, "activation", "gate_activation"),
    }


@register_generator("lstm", 8, "Hidden")
def draw_lstm(sampler, kind):
    has_peepholes = sampler.draw_bool()
    return {
        "Input": draw_sequences(sampler, [8]),
        "Weight": sampler.draw_parameter([2, 8]),
        "Bias": sampler.draw_parameter([1, 14 if has_peepholes else 8]),
        "use_peepholes": has_peepholes,
        "is_reverse": sampler.draw_bool(),
        **sampler.draw_option(
            {}, {"H0": sampler.draw_operand([3, 2]), "C0": sampler.draw_operand([3, 2])}
        ),
        **draw_activations(sampler, "gate_activation", "cell_activation", "candidate_activation"),
    }


@register_generator("rnn", 8, "Out State")
def draw_rnn(sampler, kind):
    mode, gate_count = sampler.cycle_options(
        ("LSTM", 4), ("GRU", 3), ("RNN_TANH", 1), ("RNN_RELU", 1)
    )
    layer_count, direction_count = sampler.draw_integers(1, 2, 2)
    cell_count, state_count = layer_count * direction_count, 1 + (mode == "LSTM")
    weights = []
    for cell in range(cell_count):
        depth = 3 if cell < direction_count else 2 * direction_count
        weights += [sampler.draw_parameter([2 * gate_count, size]) for size in (depth, 2)]
    weights += [sampler.draw_parameter([2 * gate_count]) for _ in range(2 * cell_count)]
    lengths = Tensor(np.array([3, sampler.draw_integer(0, 3)], "int32"))
    return sampler.draw_optional(SequenceLength=lengths) | {
        "Input": sampler.draw_input([3, 2, 3], dynamic_axes=[0, 1]),
        "PreState": [sampler.draw_operand([cell_count, 2, 2]) for _ in range(state_count)],
        "WeightList": weights,
        "mode": mode,
        "num_layers": layer_count,
        "is_bidirec": direction_count == 2,
        "input_size": 3,
        "hidden_size": 2,
        "dropout_prob": sampler.draw_option(0.0, 0.5),
        "is_test": True,
        "output_counts": {"State": state_count},
    }


@register_generator("sequence_pool", 12)
def draw_sequence_pool(sampler, kind):
    return {
        "X": draw_sequences(sampler, sampler.draw_shape(1, 2), min_length=0),
        "pooltype": sampler.cycle_options("AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"),
        "pad_value": sampler.draw_option(0.0, -1.5),
        "is_test": True,
    }


@register_generator("lod_reset", 3)
def draw_lod_reset(sampler, kind):
    source = draw_sequences(sampler, [1])
    x = sampler.draw_input([len(source.array), 2], sampler.cycle_options(*NUMBERS))
    return {
        "X": x,
        "Y": source,
        "append": False,
        "target_lod": sampler.cycle_options([], source.lod[0]),
    }


@register_generator("crf_decoding", 4, "ViterbiPath")
def draw_crf_decoding(sampler, kind):
    transition = make_constant(sampler.rng.normal(size=(5, 3)))
    padded = {"Emission": sampler.draw_input([2, 4, 3], dynamic_axes=[0, 1])}
    padded["Length"] = Tensor(np.array(sampler.draw_integers(0, 4, 2), "int64"))
    return {"Transition": transition} | sampler.cycle_options(
        {"Emission": draw_sequences(sampler, [3], 0)}, padded
    )


def draw_real_values(sampler, source="input"):
    """Return values that are almost surely not halfway between two quantized values."""
    return Tensor(sampler.rng.normal(size=(2, 3, 2)).astype("float32"), source)


def draw_quantized_values(sampler):
    values = sampler.rng.integers(-127, 128, (2, 3, 2)).astype("float32")
    return Tensor(values, sampler.draw_option("input", "parameter"))


def draw_thresholds(sampler, count):
    return make_constant(sampler.rng.uniform(0.5, 2, count))


@register_generator("quantize_linear dequantize_linear", 10, "Y")
def draw_linear_quantization(sampler, kind):
    axis, source = sampler.cycle_options(-1, 0, -1, 1), sampler.draw_option("input", "parameter")
    count, bit_count = {-1: 1, 0: 2, 1: 3}[axis], sampler.draw_option(8, 8, 4, 12)
    limit = 2 ** (bit_count - 1) - 1
    return {
        "X": draw_real_values(sampler, source)
        if kind[0] == "q"
        else draw_quantized_values(sampler),
        "Scale": draw_thresholds(sampler, count),
        "ZeroPoint": make_constant([0] * count),
        "quant_axis": axis,
        "bit_length": bit_count,
        "round_type": sampler.draw_integer(0, 1),
        "only_observer": sampler.draw_option(False, False, False, True),
        "is_test": True,
        **sampler.draw_option({}, {}, {"qmin": -limit - sampler.draw_integer(0, 1), "qmax": limit}),
    }


@register_generator("fake_quantize_range_abs_max fake_quantize_moving_average_abs_max", 4)
@register_generator("fake_quantize_dequantize_moving_average_abs_max", 4)
def draw_stored_threshold(sampler, kind):
    return sampler.draw_optional(round_type=sampler.draw_integer(0, 1)) | {
        "X": draw_real_values(sampler, sampler.draw_option("input", "input", "parameter")),
        "InScale": draw_thresholds(sampler, 1),
        "bit_length": sampler.cycle_options(8, 4, 8, 12),
        "is_test": True,
    }


@register_generator(
    "fake_quantize_dequantize_abs_max fake_channel_wise_quantize_dequantize_abs_max", 4
)
def draw_computed_threshold(sampler, kind):
    arguments = {
        "X": draw_real_values(sampler, "parameter"),
        "bit_length": sampler.draw_option(8, 4, 12),
    }
    return arguments | ({"quant_axis": sampler.cycle_options(0, 1)} if "channel" in kind else {})


@register_generator("fake_dequantize_max_abs", 3)
def draw_dequantize(sampler, kind):
    maximum = sampler.draw_option(127.0, 300.5)
    return {
        "X": draw_quantized_values(sampler),
        "Scale": draw_thresholds(sampler, 1),
        "max_range": maximum,
    }


@register_generator("fake_channel_wise_dequantize_max_abs", 6)
def draw_channel_dequantize(sampler, kind):
    axis, scale_count = sampler.cycle_options((0, 1), (1, 1), (1, 2), (2, 2))
    counts = [(2, 3, 2)[axis], 1][:scale_count]
    return {
        "X": draw_quantized_values(sampler),
        "Scales": [draw_thresholds(sampler, count) for count in counts],
        "quant_bits": [sampler.draw_option(8, 4) for _ in counts],
        "quant_axis" if scale_count == 1 else "x_num_col_dims": axis,
    }


@register_generator("moving_average_abs_max_scale", 2)
def draw_observer(sampler, kind):
    return {"X": draw_real_values(sampler), "is_test": True}
