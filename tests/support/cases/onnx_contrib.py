"""Nodes of the `com.microsoft` domain, which ONNX Runtime can run as the reference."""

import itertools

import ml_dtypes
import numpy as np

from support.models.onnx_nodes import NodeCase, Variable

_random = np.random.default_rng(0)


def make_node(op_type, *operands, **options):
    return NodeCase(f"com.microsoft.{op_type}", *operands, **options)


def draw_floats(*shape):
    return _random.standard_normal(shape, np.float32)


def draw_variable(*shape, **dynamic_axes):
    return Variable(draw_floats(*shape), {axis: name for name, axis in dynamic_axes.items()})


def draw_integers(dtype, *shape, low=None, high=None):
    limits = ml_dtypes.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    return _random.integers(low, high + 1, shape).astype(dtype)


def draw_weights(*shape):
    """Return int8 values of 7 bits, whose sums ONNX Runtime's AVX2 kernels do not saturate."""
    return draw_integers(np.int8, *shape, low=-63, high=63)


def draw_scales(*shape):
    return _random.uniform(0.005, 0.02, shape).astype(np.float32)


def make_int32(*values):
    return np.array(values, np.int32)


def generate_fused_layers():
    for activation, parameters in [
        ("Relu", {}),
        ("Tanh", {}),
        ("LeakyRelu", {"activation_params": [0.2]}),
        ("Clip", {"activation_params": [-0.5, 1.0]}),
        ("HardSigmoid", {"activation_params": [0.3, 0.4]}),
    ]:
        operands = [draw_variable(1, 4, 5, 5), draw_floats(6, 2, 3, 3), draw_floats(6)]
        operands += [draw_variable(1, 6, 5, 5)] * (activation in ("Relu", "Clip"))
        yield make_node(
            "FusedConv", *operands, activation=activation, group=2, pads=[1] * 4, **parameters
        )
    for activation, parameters in [
        ("Sigmoid", {}),
        ("Softsign", {}),
        ("Softplus", {}),
        ("Elu", {"activation_alpha": 0.7}),
        ("ThresholdedRelu", {"activation_alpha": 0.7}),
        ("Selu", {"activation_alpha": 1.5, "activation_gamma": 1.2}),
        ("HardSigmoid", {"activation_alpha": 0.3, "activation_beta": 0.4}),
    ]:
        operands = [draw_variable(3, 4), draw_floats(5, 4), draw_floats(5)]
        yield make_node(
            "FusedGemm", *operands, activation=activation, transB=1, alpha=0.5, **parameters
        )
    for flags in itertools.product((0, 1), repeat=4):
        names = ("transA", "transB", "transBatchA", "transBatchB")
        operands = [draw_variable(3, 3, 3, 3), draw_variable(3, 3, 3, 3)]
        yield make_node("FusedMatMul", *operands, alpha=0.3, **dict(zip(names, flags, strict=True)))
    yield make_node("TransposeMatMul", draw_variable(4), draw_floats(5, 4), transA=1, transB=1)
    yield make_node("QuickGelu", draw_variable(9))
    yield make_node("QuickGelu", draw_variable(9), alpha=1.0)
    for metric in ("euclidean", "sqeuclidean"):
        yield make_node("CDist", draw_variable(3, 4), draw_floats(5, 4), metric=metric)
    yield make_node("Trilu", draw_variable(3, 4), upper=0)
    yield make_node("GatherND", draw_variable(3, 4), np.array([[2, 1], [0, 3]]))
    yield make_node("Range", np.int32(2), np.int32(6))
    yield make_node("GridSample", draw_variable(1, 2, 3, 3), draw_variable(1, 2, 2, 2))


def generate_normalizations():
    x, skip, vectors = draw_variable(2, 3, 8), draw_variable(2, 3, 8), draw_floats(3, 8)
    yield make_node("SkipLayerNormalization", x, skip, *vectors, outputs=(1, 0, 0, 1))
    yield make_node("SkipLayerNormalization", x, draw_variable(3, 8), vectors[0], epsilon=0.1)
    yield make_node("SkipSimplifiedLayerNormalization", x, skip, *vectors[:2], outputs=(1, 0, 0, 1))
    yield NodeCase("SimplifiedLayerNormalization", x, vectors[0], outputs=(1, 1))
    yield NodeCase("SimplifiedLayerNormalization", x, draw_floats(3, 8), axis=1, epsilon=0.1)
    tokens, segments, positions = (
        Variable(draw_integers(np.int32, 2, 3, low=0, high=high)) for high in (9, 1, 4)
    )
    tables = [draw_floats(10, 8), draw_floats(5, 8), draw_floats(2, 8), *vectors[:2]]
    mask = Variable(make_int32([1, 1, 0], [1, 0, 0]))
    yield make_node("EmbedLayerNormalization", tokens, segments, *tables, mask, outputs=(1, 1, 1))
    tables[2] = None
    yield make_node(
        "EmbedLayerNormalization", tokens, None, *tables, None, positions, outputs=(1, 1)
    )
    tables = [draw_integers(np.uint8, *shape) for shape in [(10, 8), (5, 8), (2, 8), (8,), (8,)]]
    parameters = [*draw_scales(5), *draw_integers(np.uint8, 5)]
    yield make_node(
        "QEmbedLayerNormalization", tokens, segments, *tables, mask, *parameters, outputs=(1, 1)
    )


def generate_attention_layers():
    x = draw_variable(2, 3, 8, batch=0, length=1)
    weights, bias = draw_floats(8, 24) / 2, draw_floats(24)
    masks = [
        None,
        Variable(make_int32(2, 3), {0: "batch"}),
        Variable(make_int32([1, 0, 1], [0, 0, 0]), {0: "batch", 1: "length"}),
        Variable(draw_integers(np.int32, 2, 3, 3, low=0, high=1) | np.eye(3, dtype=np.int32)),
    ]
    for mask, unidirectional in itertools.product(masks, (0, 1)):
        options = {"num_heads": 2, "unidirectional": unidirectional, "mask_filter_value": -3.0}
        yield make_node("Attention", x, weights, bias, mask, **options)
        yield make_node("MultiHeadAttention", x, draw_variable(2, 3, 8), x, bias, mask, **options)
    x = draw_variable(2, 3, 8)
    yield make_node("Attention", x, weights, bias, Variable(make_int32(3, 2, 1, 0)), num_heads=2)
    score_bias, past = draw_variable(1, 2, 3, 3), draw_variable(2, 2, 2, 5, 4, past=3)
    options = {"num_heads": 2, "qkv_hidden_sizes": [6, 6, 12], "scale": 0.3}
    yield make_node("Attention", x, weights, bias, None, None, score_bias, **options)
    options = {"num_heads": 2, "unidirectional": 1}
    yield make_node("Attention", x, weights, bias, None, past, outputs=(1, 1), **options)
    operands = [Variable(draw_integers(np.uint8, 2, 3, 8)), draw_weights(8, 24), bias]
    scales, zero_points = [draw_scales(), draw_scales(24)], [np.uint8(120), np.zeros(24, np.int8)]
    yield make_node("QAttention", *operands, *scales, masks[3], *zero_points, num_heads=2)
    yield make_node(
        "QAttention", *operands, *scales, None, *zero_points, past, outputs=(1, 1), **options
    )
    key, value = (draw_variable(2, 2, 5, 4, past=2) for _ in range(2))
    yield make_node("MultiHeadAttention", x, key, value, bias, num_heads=2)
    yield make_node(
        "MultiHeadAttention", x, x, x, *[None] * 3, key, value, outputs=(1, 1, 1), **options
    )
    for length in (1, 3):
        operands = [draw_variable(2, length, 8), draw_variable(2, 5, 8), draw_variable(2, 5, 12)]
        score_bias = draw_variable(2, 1, length, 5)
        yield make_node("MultiHeadAttention", *operands, None, None, score_bias, **options)


def generate_rotary_embeddings():
    positions = Variable(np.array([[4, 0, 2], [1, 2, 3]]))
    for interleaved in (0, 1):
        for x, ids, pair_count, options in [
            (draw_variable(2, 3, 16), positions, 4, {}),
            (draw_variable(2, 2, 3, 8), Variable(np.array([2])), 4, {}),
            (draw_variable(2, 3, 16), positions, 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
        ]:
            tables = draw_floats(2, 6, pair_count)
            yield make_node("RotaryEmbedding", x, ids, *tables, interleaved=interleaved, **options)


def make_group_attention(new_count, past_count, lengths, extra=(), is_packed=False, **attributes):
    """Return a node for sequences whose total `lengths` include `new_count` new positions."""
    batch, widths = len(lengths), [128] if is_packed else [64, 32, 32]
    operands = [*(draw_variable(batch, new_count, width) for width in widths), None, None][:3]
    operands += [
        None if past_count is None else draw_variable(batch, 2, past_count, 16) for _ in range(2)
    ]
    operands += [Variable(make_int32(*lengths) - 1), Variable(np.int32(max(lengths))), *extra]
    attributes |= {"num_heads": 4, "kv_num_heads": 2}
    return make_node("GroupQueryAttention", *operands, outputs=(1, 1, 1), **attributes)


def generate_group_attention_layers():
    tables = draw_floats(2, 9, 8)
    yield make_group_attention(3, None, [3, 3])
    yield make_group_attention(3, 0, [3, 3], tables, do_rotary=1)
    yield make_group_attention(1, 4, [5, 3], tables, is_packed=True, do_rotary=1, scale=0.1)
    yield make_group_attention(1, 8, [5, 3], tables, do_rotary=1, rotary_interleaved=1)
    yield make_group_attention(3, 4, [7], local_window_size=2, softcap=1.5)
    yield make_group_attention(3, 8, [3], smooth_softmax=1)
    yield make_group_attention(3, 2, [5], causal=0)
    extra = [Variable(np.array([[5, 1, 7]])), draw_variable(1, 4, 3, 5), draw_floats(4)]
    yield make_group_attention(3, 2, [5], [*tables, *extra], do_rotary=1)
    yield make_group_attention(3, None, [3], [*tables, extra[0]], do_rotary=1)


def generate_quantized_layers():
    def draw_activation(*shape):
        return [Variable(draw_integers(np.uint8, *shape)), draw_scales(), np.uint8(120)]

    x, bias = draw_variable(2, 3, 8), draw_floats(5)
    yield make_node("DynamicQuantizeMatMul", x, draw_weights(8, 5), draw_scales(5))
    yield make_node("DynamicQuantizeMatMul", x, draw_weights(8, 5), draw_scales(), np.int8(3), bias)
    (integers, scale, zero_point), weights = draw_activation(2, 3, 8), draw_weights(8, 5)
    operands = [integers, weights, Variable(scale), draw_scales(5), Variable(zero_point)]
    yield make_node("MatMulIntegerToFloat", *operands, draw_weights(5), bias)
    yield make_node("MatMulIntegerToFloat", integers, Variable(weights), scale, scale)
    for dtype in (np.uint8, np.int16):
        parameters = [draw_scales(3), draw_integers(dtype, 3)]
        yield make_node("QuantizeLinear", x, *parameters, axis=1)
        integers = Variable(draw_integers(dtype, 2, 3, 8))
        yield make_node("DequantizeLinear", integers, *parameters, axis=1)
    yield make_node("NhwcMaxPool", draw_activation(1, 4, 5, 3)[0], kernel_shape=[2, 3])
    weights = [draw_weights(5, 8), draw_scales(5), np.zeros(5, np.int8)]
    bias = draw_integers(np.int32, 5, low=-999, high=999)
    yield make_node("QGemm", *draw_activation(3, 8), *weights, bias, transB=1, alpha=0.5)
    output = [np.float32(0.0213), np.uint8(110)]
    condition = Variable(draw_floats(2, 3) > 0)
    yield make_node("QLinearWhere", condition, *draw_activation(2, 3), *draw_activation(3), *output)
    image = draw_activation(1, 4, 5, 3)
    yield make_node("QLinearGlobalAveragePool", *image, *output, channels_last=1)
    yield make_node("QLinearAveragePool", *image, *output, channels_last=1, kernel_shape=[2, 3])
    weights = [draw_weights(2, 3, 2, 2), draw_scales(), np.int8(0)]
    yield make_node("QLinearConv", *image, *weights, *output, channels_last=1)


def make_block_matmul(bits, block_size, depth, zero_point_type=None, extra=()):
    block_count, column_count = -(-depth // block_size), 19
    zero_points = {
        None: None,
        np.uint8: draw_integers(np.uint8, column_count, -(-block_count * bits // 8)),
        np.float32: draw_floats(column_count, block_count) + 8,
    }[zero_point_type]
    return make_node(
        "MatMulNBits",
        draw_variable(2, 3, depth, length=1),
        draw_integers(np.uint8, column_count, block_count, block_size * bits // 8),
        draw_scales(column_count, block_count),
        zero_points,
        *extra,
        K=depth,
        N=column_count,
        bits=bits,
        block_size=block_size,
    )


def generate_block_quantized_layers():
    yield make_block_matmul(4, 32, 96)
    yield make_block_matmul(4, 16, 40, np.uint8, [None, draw_floats(19)])
    yield make_block_matmul(4, 128, 256, np.float32)
    groups = _random.permutation(np.arange(48, dtype=np.int32) // 16)
    yield make_block_matmul(4, 16, 48, None, [groups])
    yield make_block_matmul(8, 32, 64, np.uint8)
    yield make_block_matmul(2, 32, 96, np.uint8)
    for quant_type in (0, 1):
        operands = [draw_variable(2, 24), draw_integers(np.uint8, 60), draw_scales(8)]
        yield make_node("MatMulBnb4", *operands, K=24, N=5, block_size=16, quant_type=quant_type)
    indices = Variable(np.array([[0, -1, 3], [2, 5, -6]]))
    for dtype, bits, width, zero_point_width in [
        (ml_dtypes.int4, 4, 41, 3),
        (ml_dtypes.uint4, 4, 48, 3),
        (np.uint8, 4, 24, 2),
        (np.uint8, 2, 12, 1),
        (np.uint8, 8, 48, 3),
    ]:
        for zero_points in (None, draw_integers(dtype, 5, zero_point_width)):
            operands = [draw_integers(dtype, 5, width), indices, draw_scales(5, 3), zero_points]
            yield make_node("GatherBlockQuantized", *operands, bits=bits, block_size=16)
    operands = [draw_integers(ml_dtypes.int4, 20, 5, 3), indices, draw_scales(2, 5, 3)]
    yield make_node(
        "GatherBlockQuantized", *operands, block_size=16, gather_axis=1, quantize_axis=0
    )


CONTRIB_CASES = [
    *generate_fused_layers(),
    *generate_normalizations(),
    *generate_attention_layers(),
    *generate_rotary_embeddings(),
    *generate_group_attention_layers(),
    *generate_quantized_layers(),
    *generate_block_quantized_layers(),
]
