"""Families of TFLite operators. Each function adds one to a builder, and returns the outputs."""

import itertools

import numpy as np

from support.models.tflite_builder import TensorType

BOOL, INT32, INT64 = TensorType(bool), TensorType(np.int32), TensorType(np.int64)
SAME, VALID, RELU, RELU1, RELU6 = 0, 1, 1, 2, 3
STRIDES = {"strideH": 2, "strideW": 3}


def add_image_input(builder, channel_count=3):
    return builder.add_random_input(2, 7, 8, channel_count)


def _add_positive_input(builder):
    return builder.add_input(np.abs(builder.make_random_array(3, 5)) + np.float32(0.1))


def add_integer_input(builder, *shape, low=-9, high=9):
    return builder.add_input(builder.random.integers(low, high, shape).astype(np.int32))


def add_boolean_input(builder, *shape):
    return builder.add_input(builder.random.random(shape) < 0.6)


def add_unary_ops(builder):
    x = builder.add_input(
        np.append(builder.make_random_array(37) * 3, np.float32([0, 0.5, 1.5, -2.5, 6, -1]))
    )
    kinds = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG ROUND SIGN SIN SQUARE TANH"
    return [
        *(
            builder.add_op(kind, x)
            for kind in f"{kinds} RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1".split()
        ),
        *(builder.add_op(kind, _add_positive_input(builder)) for kind in ("LOG", "RSQRT", "SQRT")),
        *(builder.add_op("GELU", x, approximate=flag) for flag in (False, True)),
        builder.add_op("LEAKY_RELU", x, alpha=0.3),
        builder.add_op("ZEROS_LIKE", x),
    ]


def add_binary_ops(builder):
    x, y = builder.add_random_input(2, 3, 5), builder.add_random_input(3, 1)
    kinds = "MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD"
    return [
        *(builder.add_op(kind, x, y) for kind in kinds.split()),
        *(
            builder.add_op(kind, x, y, fusedActivationFunction=activation)
            for activation, kind in enumerate(("DIV", "ADD", "SUB", "MUL"))
        ),
        *(
            builder.add_op("POW", _add_positive_input(builder), exponent)
            for exponent in (2.0, -0.5, builder.add_random_input(5))
        ),
        builder.add_op("ADD_N", x, x, builder.add_random_input(2, 3, 5)),
    ]


def add_integer_ops(builder):
    x, y = add_integer_input(builder, 4, 6), builder.add_input(np.int32([3, -2, 1, 5, -4, 7]))
    kinds = "ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD MAXIMUM BITWISE_XOR"
    quantized_input = builder.add_random_input(9, like=TensorType(np.uint8, 0.5, 100))
    return [
        *(builder.add_op(kind, x, y, out=INT32) for kind in kinds.split()),
        builder.add_op("RIGHT_SHIFT", x, [1, 2, 0, 3, 1, 1], out=INT32),
        *(builder.add_op("CAST", x, out=like) for like in (BOOL, INT64, TensorType())),
        builder.add_op("CAST", builder.add_random_input(20), out=INT32),
        builder.add_op("CAST", quantized_input),
    ]


def add_logical_ops(builder):
    x, y, p, q = (
        add_integer_input(builder, 4, 6, low=0, high=3),
        add_integer_input(builder, 6, low=0, high=3),
        *(add_boolean_input(builder, 4, 6) for _ in "pq"),
    )
    relations = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
    return [
        *(builder.add_op(kind, x, y, out=BOOL) for kind in relations.split()),
        *(builder.add_op(kind, p, q, out=BOOL) for kind in ("LOGICAL_AND", "LOGICAL_OR")),
        *(
            builder.add_op(kind, p, [0], out=BOOL, keepDims=True)
            for kind in ("REDUCE_ALL", "REDUCE_ANY")
        ),
        builder.add_op("LOGICAL_NOT", p, out=BOOL),
        builder.add_op(
            "SELECT",
            add_boolean_input(builder, 4),
            builder.add_random_input(4, 4),
            builder.add_random_input(4, 4),
        ),
        builder.add_op(
            "SELECT_V2",
            add_boolean_input(builder, 4),
            builder.add_random_input(4, 4),
            builder.add_random_input(4, 1),
        ),
    ]


def add_reductions(builder):
    x, ties = builder.add_random_input(2, 3, 4, 5), add_integer_input(builder, 3, 9, low=0, high=3)
    forms = (([1, 2], False), ([-1], True), ([0, 3, 3], False))
    return [
        *(
            builder.add_op(kind, x, axes, keepDims=keep)
            for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
            for axes, keep in forms
        ),
        builder.add_op("ARG_MAX", ties, -1, out=INT32, outputType=2),
        builder.add_op("ARG_MIN", x, [1], out=INT64, outputType=4),
        *builder.add_op("TOPK_V2", ties, 4, out=[INT32, INT32]),
        *(
            builder.add_op("CUMSUM", x, 2, exclusive=exclusive, reverse=reverse)
            for exclusive, reverse in itertools.product((False, True), repeat=2)
        ),
    ]


def add_normalizations(builder):
    x = add_image_input(builder, 6)
    return [
        builder.add_op("SOFTMAX", x, beta=0.7),
        builder.add_op("LOG_SOFTMAX", x),
        builder.add_op("L2_NORMALIZATION", x, fusedActivationFunction=0),
        builder.add_op(
            "L2_NORMALIZATION",
            builder.add_input(np.zeros((1, 4), np.float32)),
            fusedActivationFunction=0,
        ),
    ]


def add_convolutions(builder):
    x, dilated = add_image_input(builder, 4), {"strideH": 1, "strideW": 1, "dilationHFactor": 2}
    return [
        builder.add_op(
            "CONV_2D",
            x,
            builder.make_random_array(5, 3, 2, 4),
            builder.make_random_array(5),
            padding=SAME,
            **STRIDES,
        ),
        builder.add_op(
            "CONV_2D",
            x,
            builder.make_random_array(6, 3, 3, 2),
            builder.make_random_array(6),
            padding=VALID,
            **dilated,
        ),
        builder.add_op(
            "DEPTHWISE_CONV_2D",
            *(x, builder.make_random_array(1, 3, 3, 8), builder.make_random_array(8)),
            depthMultiplier=2,
            fusedActivationFunction=RELU6,
            **dilated,
        ),
        *(
            builder.add_op(kind, x, padding=padding, filterHeight=3, filterWidth=4, **STRIDES)
            for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
            for padding in (SAME, VALID)
        ),
    ]


def add_matmuls(builder):
    x = builder.add_random_input(2, 3, 4)
    return [
        builder.add_op(
            "FULLY_CONNECTED", x, builder.make_random_array(5, 4), None, keepNumDims=True
        ),
        builder.add_op(
            "FULLY_CONNECTED",
            x,
            builder.make_random_array(5, 6),
            builder.make_random_array(5),
            fusedActivationFunction=RELU,
        ),
        builder.add_op(
            "FULLY_CONNECTED",
            x,
            builder.add_random_input(5, 4),
            builder.add_random_input(5),
            keepNumDims=False,
        ),
        builder.add_op("BATCH_MATMUL", x, builder.add_random_input(3, 1, 4, 5), adjX=False),
        builder.add_op("BATCH_MATMUL", x, builder.add_random_input(2, 5, 3), adjX=True, adjY=True),
        builder.add_op("BATCH_MATMUL", x, builder.make_random_array(1, 1, 5, 4), adjY=True),
    ]


def add_resizes(builder):
    x = add_image_input(builder)
    return [
        builder.add_op(
            kind, x, sizes, alignCorners=align_corners, halfPixelCenters=half_pixel_centers
        )
        for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for sizes in ([14, 16], [13, 3], [1, 20])
        for align_corners, half_pixel_centers in ((False, False), (True, False), (False, True))
    ]


def add_transposed_convolutions(builder):
    x = builder.add_random_input(1, 4, 3, 3)
    weights = builder.make_random_array(5, 3, 4, 3)
    bias = builder.make_random_array(5)
    return [
        builder.add_op("TRANSPOSE_CONV", [1, 8, 9, 5], weights, x, padding=SAME, **STRIDES),
        builder.add_op("TRANSPOSE_CONV", [1, 7, 7, 5], weights, x, bias, padding=SAME, **STRIDES),
        builder.add_op(
            "TRANSPOSE_CONV",
            *([1, 10, 10, 5], weights, x, bias),
            padding=VALID,
            fusedActivationFunction=RELU1,
            **STRIDES,
        ),
    ]


def add_rearrangements(builder):
    x, square = add_image_input(builder, 8), builder.add_random_input(1, 4, 6, 3)
    return [
        builder.add_op("RESHAPE", x, [4, -1]),
        builder.add_op("RESHAPE", x, newShape=[-1, 16]),
        builder.add_op("SQUEEZE", builder.add_random_input(1, 3, 1, 2), squeezeDims=[-2]),
        builder.add_op("SQUEEZE", builder.add_random_input(1, 3, 1, 2), squeezeDims=[]),
        builder.add_op("EXPAND_DIMS", x, -1),
        builder.add_op("TRANSPOSE", x, [3, 0, -2, 1]),
        builder.add_op("CONCATENATION", x, add_image_input(builder), axis=-1),
        builder.add_op("PACK", x, add_image_input(builder, 8), valuesCount=2, axis=-2),
        builder.add_op("TILE", square, [2, 1, 3, 1]),
        builder.add_op("BROADCAST_TO", square, [2, 3, 4, 6, 3]),
        builder.add_op("FILL", [2, 3], builder.add_random_input()),
        builder.add_op("REVERSE_V2", x, [-2]),
        builder.add_op("DEPTH_TO_SPACE", x, blockSize=2),
        builder.add_op("SPACE_TO_DEPTH", square, blockSize=2),
        builder.add_op("SPACE_TO_BATCH_ND", x, [2, 3], [[1, 0], [2, 2]]),
        builder.add_op("SPACE_TO_BATCH_ND", builder.add_random_input(2, 5, 3), [3], [[1, 0]]),
        builder.add_op(
            "BATCH_TO_SPACE_ND", builder.add_random_input(12, 3, 2, 5), [2, 3], [[1, 0], [1, 2]]
        ),
    ]


def add_slices_and_pads(builder):
    x = add_image_input(builder, 6)
    return [
        builder.add_op("SLICE", x, [0, 2, 1, 0], [-1, 3, -1, 2]),
        *builder.add_op("SPLIT", -1, x, out=[TensorType()] * 3, numSplits=3),
        *builder.add_op("SPLIT_V", x, [2, -1, 1], 1, out=[TensorType()] * 3, numSplits=3),
        *builder.add_op("UNPACK", x, out=[TensorType()] * 7, num=7, axis=-3),
        builder.add_op(
            "DYNAMIC_UPDATE_SLICE", x, builder.add_random_input(1, 3, 8, 2), [1, 9, 0, 1]
        ),
        builder.add_op(
            "DYNAMIC_UPDATE_SLICE",
            x,
            builder.add_random_input(1, 3, 8, 2),
            builder.add_input(np.int32([1, 9, -2, 1])),
        ),
        builder.add_op("SLICE", x, builder.add_input(np.int32([1, 2, 0, 3])), [1, 3, 8, 2]),
        builder.add_op("PAD", x, [[0, 1], [2, 0], [1, 1], [0, 3]]),
        builder.add_op("PADV2", x, [[0, 0], [2, 0], [1, 1], [0, 0]], -1.5),
        *(
            builder.add_op("MIRROR_PAD", x, [[0, 1], [2, 3], [0, 0], [5, 0]], mode=mode)
            for mode in (0, 1)
        ),
    ]


def add_strided_slices(builder):
    """Add 60 slices with random bounds, strides and masks, and one with relative stops."""
    x, results = builder.add_random_input(4, 5, 6, 3), []
    for _ in range(60):
        count = int(builder.random.integers(1, 4))
        starts, stops = builder.random.integers(-7, 8, (2, count)).tolist()
        steps = builder.random.choice([1, 1, 2, -1, -2], count).tolist()
        masks = dict.fromkeys(["ellipsisMask", "newAxisMask", "shrinkAxisMask"], 0)
        masks |= {
            name: int(builder.random.integers(1 << count)) for name in ("beginMask", "endMask")
        }
        for entry in range(count):
            mask_name = builder.random.choice([*list(masks)[:3], "", "", ""])
            if mask_name and (mask_name == "shrinkAxisMask" or not masks[mask_name]):
                masks[mask_name] |= 1 << entry
                starts[entry], steps[entry] = int(builder.random.integers(-3, 3)), 1
                stops[entry] = starts[entry] + 1
        results.append(builder.add_op("STRIDED_SLICE", x, starts, stops, steps, **masks))
    return [
        *results,
        builder.add_op("STRIDED_SLICE", x, [1, 2, 3, 0], [2, 3, 1, 2], [1] * 4, offset=True),
    ]


def add_indexing_ops(builder):
    x = builder.add_random_input(3, 4, 5, 2)
    indices = add_integer_input(builder, 3, 6, low=0, high=3)
    coordinates = add_integer_input(builder, 6, 2, low=0, high=3)
    return [
        builder.add_op("GATHER", x, indices, axis=-2),
        builder.add_op("GATHER", x, 2, axis=1),
        *(builder.add_op("GATHER", x, indices, axis=axis, batchDims=1) for axis in (1, 2)),
        builder.add_op("GATHER_ND", x, coordinates),
        builder.add_op("GATHER_ND", x, add_integer_input(builder, 2, 2, 1, low=0, high=3)),
        builder.add_op(
            "EMBEDDING_LOOKUP",
            add_integer_input(builder, 4, low=0, high=5),
            builder.make_random_array(5, 3),
        ),
        builder.add_op("SCATTER_ND", coordinates, builder.add_random_input(6, 2), [3, 4, 2]),
        *(builder.add_op("ONE_HOT", indices, 2, 5.0, -1.0, axis=axis) for axis in (-1, 1)),
    ]


def add_shape_ops(builder):
    x = add_image_input(builder)
    return [
        builder.add_op("SHAPE", x, out=INT64, outType=4),
        builder.add_op("RANK", x, out=INT32),
        builder.add_op("BROADCAST_ARGS", [3, 1, 2], [4, 1], out=INT32),
        builder.add_op("RANGE", 7, -2, -3, out=INT32),
        builder.add_op("RANGE", 0.5, 2.0, 0.4),
    ]


def add_fft_ops(builder):
    complex64, results = TensorType(np.complex64), []
    for length in (8, 16):
        spectrum = builder.add_op(
            "RFFT2D", builder.add_random_input(3, 1, 12), [1, length], out=complex64
        )
        rows = builder.add_op("SQUEEZE", spectrum, out=complex64, squeezeDims=[-2])
        flat = builder.add_op("RESHAPE", spectrum, [-1], out=complex64)
        results += [
            builder.add_op("COMPLEX_ABS", rows),
            builder.add_op("REAL", flat),
            builder.add_op("IMAG", flat),
        ]
    return results


FAMILIES = (
    *(
        add_unary_ops,
        add_binary_ops,
        add_integer_ops,
        add_logical_ops,
        add_reductions,
        add_normalizations,
        add_convolutions,
        add_matmuls,
    ),
    *(
        add_resizes,
        add_transposed_convolutions,
        add_rearrangements,
        add_slices_and_pads,
        add_strided_slices,
        add_indexing_ops,
    ),
    *(add_shape_ops, add_fft_ops),
)
