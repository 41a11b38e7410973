"""Kernel families for the layers that only edgelite's quantizer produces."""

import numpy as np

from lite.ir.value import Value
from lite.ops.block_dense import BlockDense, BlockGather
from lite.ops.linear import Conv
from lite.ops.movement import Concat, Gather
from lite.ops.weight_only import DequantizeWeights, WeightOnlyLayer
from lite_converter.quantize.weight_encoding import encode_float16, encode_int4, encode_int8
from support.cases.case_builder import CaseBuilder


def build_weight_only_layer(case: CaseBuilder):
    """Build one layer with int8, float16 and int4 weights, and concatenate the results."""
    case.is_quantized = False
    depth = case.draw_option(5, 16, 16, 32, 48)
    output_channels = case.draw_option(1, 7, 16, 40, 67)
    if case.draw_option(True, False):
        op = WeightOnlyLayer(low=0.0)
        shape = (output_channels, depth * case.draw_option(1, 9))
        x = case.add_input([case.make_extent(1, 15), shape[1]])
    else:
        kernel, strides, dilations, pads, spans = case.draw_window()
        groups = case.draw_option(1, 1, 2)
        op = WeightOnlyLayer(strides, dilations, pads, groups)
        shape = (output_channels * groups, *kernel, depth)
        x = case.add_image_input(depth * groups, spans)
    results = []
    weights, bias = case.make_constant(shape).data / 16, case.make_constant(shape[:1])
    for encode in (encode_int8, encode_float16, encode_int4):
        results.append(
            case.add_operator(
                op, x, *(Value.from_array("w", array) for array in encode(weights)), bias
            )
        )
    return case.add_epilogue(case.add_operator(Concat(0), *results))


def build_block_dense_layer(case: CaseBuilder):
    """Build a layer whose weights have a scale, and possibly a zero point, for each block."""
    case.is_quantized = False
    bits, weights, (row_count, depth) = draw_block_weights(case)
    x = case.add_input([case.make_extent(1, 15), depth])
    return case.add_epilogue(
        case.add_operator(BlockDense(bits), x, *weights, case.make_constant((row_count,)))
    )


def build_integer_block_layer(case: CaseBuilder):
    """Build a block layer with int8 inputs, and a lookup in the same weights."""
    case.is_quantized = False
    bits, weights, (row_count, depth) = draw_block_weights(case)
    x = case.add_input([case.draw_option(1, 2), case.make_extent(1, 15), depth])
    if case.draw_option(True, False):  # The largest sums that 16 bits must hold.
        case.arrays[x] = np.sign(case.arrays[x] + 3)
        weights[0].data[...] = case.draw_option(0, 255)
    y = case.add_operator(BlockDense(bits, True), x, *weights, case.make_constant((row_count,)))
    indices = case.add_input(x.shape[:2])
    indices.dtype = np.dtype(case.draw_option("i4", "i8"))
    case.arrays[indices] = case.random.integers(
        0, row_count, case.arrays[x].shape[:2], indices.dtype
    )
    rows = case.add_operator(BlockGather(bits), indices, *weights)
    return case.add_operator(Concat(2), case.add_epilogue(y), rows)


def draw_block_weights(case: CaseBuilder):
    """Return the bits, the three constants and the shape of a random block-quantized matrix."""
    bits, block_size = (
        case.draw_option(2, 3, 4, 4, 5, 6, 7, 8),
        case.draw_option(16, 32, 32, 48, 128),
    )
    shape = (case.draw_option(1, 7, 16, 40, 67), case.draw_integer(1, 5))
    packed = case.random.integers(0, 256, (*shape, block_size * bits // 8), np.uint8)
    scales = (case.make_constant(shape).data / 2**bits).astype(case.draw_option("f2", "f4"))
    zero_points = case.random.uniform(0, 2**bits, case.draw_option(shape, (1, 1)))
    arrays = (packed, scales, zero_points.astype(case.draw_option("u1", "f4")))
    return bits, [Value.from_array("w", x) for x in arrays], (shape[0], shape[1] * block_size)


def build_weight_only_table(case: CaseBuilder):
    """Build lookups in int8, float16 and int4 embedding tables, and concatenate the results."""
    case.is_quantized = False
    table = case.make_constant((9, case.draw_option(3, 16, 48, 80))).data
    rows = case.make_extent(1, 6)
    indices = case.add_input((rows,))
    indices.dtype = np.dtype(np.int32)
    case.arrays[indices] = case.random.integers(0, 9, indices.evaluate_shape(case.sizes), np.int32)
    results = [
        case.add_operator(
            DequantizeWeights(),
            *(
                case.add_operator(Gather(), Value.from_array("t", x), indices)
                for x in encode(table)
            ),
        )
        for encode in (encode_int8, encode_float16, encode_int4)
    ]
    return case.add_operator(Concat(1), *results)


def build_unscaled_input_layer(case: CaseBuilder):
    """Build a convolution of unscaled quantized values, whose input has per-channel scales."""
    kernel, strides, dilations, pads, spans = case.draw_window()
    groups = case.draw_option(1, 1, 2)
    depth = case.draw_option(2, 3, 8, 17, 40)
    output_channels = case.draw_option(1, 5, 16, 33)
    x = case.add_image_input(depth * groups, spans, per_channel=True)
    op = Conv(strides, dilations, pads, groups, on_steps=True)
    shape = (output_channels * groups, *kernel, depth)
    result = case.add_layer(op, x, shape, rounded=False)
    # Restore the unbounded limits: unscaled sums far exceed those that `add_layer` draws.
    case.builder.nodes[-1].op = op
    return case.add_epilogue(result)


FAMILIES = {
    "compact_layer": build_weight_only_layer,
    "compact_table": build_weight_only_table,
    "block_dense": build_block_dense_layer,
    "integer_blocks": build_integer_block_layer,
    "layer_on_steps": build_unscaled_input_layer,
}
