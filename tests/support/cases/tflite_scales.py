"""TFLite operators whose inputs and outputs have different scales and zero points."""

import numpy as np

from support.cases.tflite_operators import RELU6, add_boolean_input, add_integer_input
from support.models.tflite_builder import TensorType, TfliteBuilder
from support.models.tflite_models import UNIT_STRIDES

# The types of the first input, the second input and the output.
TYPES = {
    "int8": (
        TensorType(np.int8, 0.05, 3),
        TensorType(np.int8, 0.08, -9),
        TensorType(np.int8, 0.11, 10),
    ),
    "uint8": (
        TensorType(np.uint8, 0.05, 123),
        TensorType(np.uint8, 0.08, 100),
        TensorType(np.uint8, 0.11, 140),
    ),
    "int16": (
        TensorType(np.int16, 0.0002),
        TensorType(np.int16, 0.0003),
        TensorType(np.int16, 0.0005),
    ),
}


def build_unequal_scales(form):
    """Build every operator that LiteRT runs on type `form` without rescaling, and some others."""
    builder, (first_type, second_type, out) = TfliteBuilder(), TYPES[form]
    x = builder.add_random_input(1, 4, 4, 4, like=first_type)
    y = builder.add_random_input(1, 4, 4, 4, like=second_type)
    pads, pool = [[0, 0], [1, 1], [0, 1], [0, 0]], {"filterHeight": 2, "filterWidth": 2}
    table = builder.add_constant(
        builder.make_random_array(4, 6, dtype=first_type.dtype), *first_type[1:3]
    )
    fill = builder.add_constant(np.array([9], out.dtype), *out[1:3])
    divisors = builder.add_input(np.array([3, 50, 7, 100], second_type.dtype), *second_type[1:3])

    def add_scaled_op(kind, *operands, **options):
        return builder.add_op(kind, *operands, out=out, **options)

    outputs = [
        add_scaled_op("RESHAPE", x, [-1]),
        add_scaled_op("SQUEEZE", x, squeezeDims=[0]),
        add_scaled_op("TRANSPOSE", x, [0, 3, 1, 2]),
        add_scaled_op("TILE", x, [1, 2, 1, 1]),
        add_scaled_op("BROADCAST_TO", x, [2, 4, 4, 4]),
        add_scaled_op("REVERSE_V2", x, [1]),
        add_scaled_op("SLICE", x, [0, 1, 0, 0], [1, 2, 4, 4]),
        add_scaled_op("STRIDED_SLICE", x, [0, 1, 0, 0], [1, 3, 4, 4], [1] * 4, beginMask=0),
        *builder.add_op("SPLIT", 1, x, out=[out, second_type], numSplits=2),
        *builder.add_op("SPLIT_V", x, [1, 3], 1, out=[second_type, out], numSplits=2),
        add_scaled_op(
            "DYNAMIC_UPDATE_SLICE",
            x,
            builder.add_random_input(1, 2, 2, 4, like=second_type),
            [0, 1, 1, 0],
        ),
        add_scaled_op("PAD", x, pads),
        add_scaled_op("PADV2", x, pads, fill),
        add_scaled_op("GATHER", x, [2, 0], axis=1),
        add_scaled_op("GATHER_ND", x, [[0, 1], [0, 3]]),
        add_scaled_op("EMBEDDING_LOOKUP", add_integer_input(builder, 3, low=0, high=4), table),
        *(
            add_scaled_op(kind, add_boolean_input(builder, 1, 4, 4, 4), x, y)
            for kind in ("SELECT", "SELECT_V2")
        ),
        builder.add_op("TOPK_V2", x, 2, out=[out, TensorType(np.int32)])[0],
        add_scaled_op("RESIZE_NEAREST_NEIGHBOR", x, [8, 8], halfPixelCenters=True),
        add_scaled_op("RESIZE_BILINEAR", x, [8, 8], halfPixelCenters=True),
        *(
            add_scaled_op(kind, x, fusedActivationFunction=activation, **pool, **UNIT_STRIDES)
            for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")
            for activation in (0, RELU6)
        ),
        *(
            add_scaled_op(kind, x, y)
            for kind in ("MAXIMUM", "MINIMUM", "BITWISE_XOR", "RIGHT_SHIFT")
        ),
        add_scaled_op("RELU", x),
        add_scaled_op("MEAN", x, [1], keepDims=False),
    ]
    if form != "int8":
        outputs.append(add_scaled_op("CONCATENATION", x, y, axis=1))
    if form != "uint8":
        outputs += [
            add_scaled_op("NEG", x),
            add_scaled_op("FLOOR_DIV", x, divisors),
            add_scaled_op("FLOOR_MOD", x, divisors),
        ]
    if form != "int16":
        on_value = builder.add_random_input(like=first_type)
        off_value = builder.add_random_input(like=second_type)
        outputs += [
            add_scaled_op("DEPTH_TO_SPACE", x, blockSize=2),
            add_scaled_op("SPACE_TO_DEPTH", x, blockSize=2),
            add_scaled_op(
                "SCATTER_ND", [[1], [3]], builder.add_random_input(2, 4, like=first_type), [5, 4]
            ),
            add_scaled_op(
                "ONE_HOT",
                add_integer_input(builder, 5, low=0, high=3),
                3,
                on_value,
                off_value,
                axis=-1,
            ),
        ]
    return builder.set_outputs(outputs)


def build_attention_mask():
    """Build a masked softmax. The mask spans the float32 range, so its scale is near 1e36."""
    builder = TfliteBuilder()
    masked_type = TensorType(np.int8, 9.3e35, 127)
    probabilities = TensorType(np.int8, 1 / 256, -128)
    scores = builder.add_op(
        "QUANTIZE",
        builder.add_random_input(3, 4, like=TensorType(np.int8, 0.03, 19)),
        out=masked_type,
    )
    lowest = builder.add_constant(np.array(-128, np.int8), *masked_type[1:3])
    masked = builder.add_op("SELECT_V2", np.tri(3, 4, dtype=bool), scores, lowest, out=masked_type)
    real = builder.add_op("DEQUANTIZE", masked)
    return builder.set_outputs(
        [
            builder.add_op("SOFTMAX", masked, out=probabilities, beta=1.0),
            real,
            builder.add_op("QUANTIZE", real, out=TensorType(np.int8, 2e36, 100)),
            masked,
        ]
    )
