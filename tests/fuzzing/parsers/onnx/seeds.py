"""Small ONNX models that cover most lowerings."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from support.cases.onnx_contrib import CONTRIB_CASES
from support.cases.onnx_ml import ML_CASES, OPSET_5_CASES
from support.models.onnx_models import make_random_array
from support.models.onnx_nodes import make_case_model
from support.models.onnx_text import parse_onnx_text

EXTERNAL_FILES = {"m.data": bytes(64)}
_INPUTS = {
    "x": "float[2, 6, 3]", "free": "float[n, 6, m]", "image": "float[1, 2, 5, 6]",
    "frames": "float[n, 2, h, w]", "cube": "float[1, 2, 3, 3, 2]", "codes": "uint8[1, 2, 5, 6]",
    "index": "int64[2, 1]", "flag": "bool", "half": "float16[2, 3]", "grid": "float[1, 2, 2, 2]",
    "wave": "float[2, 18, 1]", "lengths": "int32[6]", "chosen": "int64[1]",
    "square": "float[3, 3]",
}  # fmt: skip
_WEIGHTS: dict[str, Any] = {
    "zero": [0], "one": [1], "two": [2], "minus": [-1], "step": 2, "depth": 5, "ends": [1, -1],
    "margins": [0, 1, 2, 0, 2, -1], "parts": [1, 5], "repeats": [2, 1, 3], "size": [1, 2, 7, 4],
    "factors": np.array([1, 1, 2, 1.5], np.float32), "levels": np.array([-1, 4], np.float32),
    "gain": make_random_array(3), "sums": np.array([5, -7], np.int32),
    "window": make_random_array(4), "scale": np.float32(0.5), "point": np.uint8(3),
    "matrix": make_random_array((3, 4)),
    "kernel": make_random_array((2, 2, 3, 3)), "volume": make_random_array((2, 2, 2, 1, 2)),
    "taps": np.ones((2, 2, 1, 1), np.int8), "table": np.ones((6, 2), np.int8), "nil": np.int8(0),
    "scales": np.array([0.5, 2], np.float32), "gates": make_random_array((1, 4, 3)),
    "loops": make_random_array((1, 4, 1)),
    "biases": make_random_array((1, 8)), "cells": make_random_array((2, 3, 3)),
    "turns": make_random_array((2, 3, 1)),
}  # fmt: skip
_BODIES = """
a = Conv<pads = [1, 0, 1, 2], strides = [2, 1], group = 1>(image, kernel, levels) y = Relu(a)
a = Conv<auto_pad = "SAME_UPPER", dilations = [1, 2]>(frames, kernel) y = PRelu(a, scale)
a = Conv(image, kernel) y = BatchNormalization(a, scales, levels, levels, scales)
y = Conv<pads = [1, 0, 1, 0, 0, 1], strides = [2, 1, 1]>(cube, volume)
y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1], dilations = [1, 2]>(frames, kernel, levels)
y = MaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(frames)
y = AveragePool<kernel_shape = [2, 2, 1], pads = [0, 1, 0, 1, 0, 0], count_include_pad = 1>(cube)
a = LpPool<kernel_shape = [2], p = 3>(x) y = GlobalAveragePool(a)
y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(frames, , factors)
y = Resize<mode = "cubic", antialias = 1>(image, , , size)
y = Resize<keep_aspect_ratio_policy = "not_larger", axes = [2, 3]>(image, , , parts)
a = Flatten<axis = 2>(x) y = Gemm<alpha = 2.0, transB = 0>(a, matrix, window)
a = MatMul(x, matrix) b = Add(a, window) y = Softmax<axis = 1>(b)
y = Einsum<equation = "...bc,dbc,c->d...">(x, x, gain)
y = LayerNormalization<axis = -1, epsilon = 0.1>(x, gain, gain)
a = GroupNormalization<num_groups = 2>(image, scales, levels) y = LRN<size = 3>(a)
a = InstanceNormalization(frames, scales, levels) y = LpNormalization<p = 1>(a)
a = Pad<mode = "edge">(x, margins) y = Tile(a, repeats)
a = Pad(frames, ends, scale, two) y = MaxPool<kernel_shape = [1, 1]>(a)
a, b = Split<axis = 1>(free, parts) y = Concat<axis = -2>(b, a, b)
a = Slice(free, minus, zero, two, minus) y = Transpose<perm = [2, 0, 1]>(a)
a = Unsqueeze(free, ends) b = Squeeze(a, one) y = Reshape(b, ends)
s = Shape<start = 1>(free) a = Mul(s, two) b = Div(a, parts) y = ConstantOfShape(b)
s = Size(free) r = Range(step, s, step) a = Cast<to = 1>(r) y = Pow(a, scale)
a = Constant<value_ints = [3, 1, 1, 1]>() b = Expand(x, a) y = ReduceL2<keepdims = 0>(b, ends)
a = SpaceToDepth<blocksize = 2>(frames) y = DepthToSpace<blocksize = 2, mode = "CRD">(a)
a = Gather<axis = 1>(x, index) b = Gather(matrix, two) y = Sum(a, gain)
a = GatherND<batch_dims = 0>(x, index) y = ScatterND<reduction = "add">(x, index, a)
a = GatherElements<axis = 1>(matrix, index) y = ScatterElements(matrix, index, a)
a = ArgMax<axis = 1, select_last_index = 1>(x) y = OneHot<axis = 1>(a, depth, levels)
a, i = TopK<axis = 1, largest = 0>(x, two) y = CumSum<exclusive = 1, reverse = 1>(a, step)
a = NonZero(free) b = Less(gain, scale) y = Compress<axis = 0>(a, b)
a, i, j, y = Unique<axis = 1, sorted = 0>(free)
a, y = TopK<axis = 1>(free, chosen)
a, i = MaxPool<kernel_shape = [2], pads = [1, 0]>(free) y = MaxUnpool<kernel_shape = [2]>(a, i)
y = Col2Im<strides = [1], pads = [1, 0]>(x, chosen, two)
y = ScatterElements<reduction = "mean">(index, index, index)
y = ReduceSum<keepdims = 0>(square, chosen)
a = Trilu<upper = 0>(x, step) b = Less(a, scale) y = Where(b, a, gain)
a = Clip(half) b = Gelu(a) c = Selu(b) y = Cast<to = 10>(c)
y = GridSample<mode = "linear", padding_mode = "reflection">(image, grid)
y = STFT(wave, step, window)
y = DFT<onesided = 1>(wave, depth)
y = CenterCropPad<axes = [0, 1]>(x, parts)
y = Attention<is_causal = 1>(image, image, image)
y, state = LSTM<hidden_size = 1, clip = 2.0>(x, gates, loops, biases, lengths)
y = GRU<direction = "bidirectional", linear_before_reset = 1>(free, cells, turns)
a = QuantizeLinear(image, scale, point) y = DequantizeLinear(a, scale, point)
a = DequantizeLinear<axis = 0>(taps, scales) b = DequantizeLinear(codes, scale) y = Conv(b, a)
y = QLinearConv(codes, scale, point, taps, scales, nil, scale, point, sums)
y = QLinearMatMul(codes, scale, point, table, scale, nil, scale, point)
a, s, z = DynamicQuantizeLinear(image) b = MatMulInteger(a, table, z) y = Cast<to = 1>(b)
y = ConvInteger(codes, taps, point)
y = com.microsoft.QLinearAdd(codes, scale, point, codes, scale, point, scale, point)
y = com.microsoft.QLinearSoftmax<axis = 1, opset = 13>(codes, scale, point, scale, point)
y = com.microsoft.SkipLayerNormalization(x, x, gain, gain, gain)
y = If<then_branch = t() => (a) { a = Neg(x) }, else_branch = e() => (b) { b = Abs(x) }>(flag)
y, s = Loop<body = b(i, c, v) => (c, w, v) { w = Add(v, gain) }>(depth, , x)
y, s = Scan<num_scan_inputs = 1, body = b(v, r) => (w, r) { w = Add(v, scale) }>(gain, free)
a = Squeeze(free) b = MatMul(a, matrix) y = Sigmoid(b)
a = Slice(frames, minus, zero, two, minus) b = Slice(a, zero, one, two) y = Sub(frames, b)
y = com.microsoft.QGemm<transB = 0>(codes, scale, point, table, scale, nil, sums, scale, point)
y = com.microsoft.QLinearConcat<axis = 1>(scale, point, codes, scale, point, codes, scale, point)
y = com.microsoft.QLinearAveragePool<kernel_shape = [2, 2]>(codes, scale, point, scale, point)
y = local.twice<slope = 0.3>(x)
a = Slice(free, chosen, two, chosen, chosen) b = Reshape(index, minus) y = Pad(a, b, , chosen)
a = Concat<axis = 0>(two, chosen) b = Reshape(x, a) c = Unsqueeze(b, chosen) y = Expand(c, a)
a = Range(depth, chosen, step) b = Cast<to = 1>(a) y = Add(free, b)
y, s = Loop<body = b(i, c, v) => (c, w, v) { w = Concat<axis = 0>(v, gain) }>(chosen, flag, gain)
s = SplitToSequence(free, step) t = SequenceInsert(s, x) y = SequenceAt(t, chosen)
s = SplitToSequence<axis = 1>(x) t = SequenceErase(s, step) y = ConcatFromSequence<axis = 0>(t)
s = SequenceEmpty() t = Loop<body = b(i, c, v) => (c, w) { w = SequenceInsert(v, x) }>(chosen, , s)\
 y = ConcatFromSequence<axis = 1, new_axis = 1>(t)
s = SequenceConstruct(x, free) o = Optional(s) t = OptionalGetElement(o) y = SequenceAt(t, chosen)
"""
_FUNCTIONS = """
<domain: "local", opset_import: ["": 23, "local": 1]>
twice <slope> (a) => (b) { t = local.leak<alpha: float = @slope>(a) b = local.leak(t) }
<domain: "local", opset_import: ["": 23]>
leak <alpha: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }
"""


def generate_seeds() -> Iterator[bytes]:
    """Yield a model for each line of `_BODIES`, each non-standard operator, and external data."""
    for body in _BODIES.strip().splitlines():
        yield _make_model(body).SerializeToString()
    for case in {
        case.op_type: case for case in (*CONTRIB_CASES, *ML_CASES, *OPSET_5_CASES)
    }.values():
        yield make_case_model([case])[0].SerializeToString()
    model = _make_model("y = MatMul(x, matrix)")
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "m.data", 16, 48)
    model.graph.initializer[0].ClearField("raw_data")
    yield model.SerializeToString()


def _make_model(body: str) -> Any:
    """Return a model of the nodes in `body`, declaring only the tensors that they read."""
    operands = set(re.findall(r"\w+(?=[,)])", body))
    inputs = ", ".join(
        f"{type_name} {name}" for name, type_name in _INPUTS.items() if name in operands
    )
    text = f"g ({inputs}) => (float[] y) {{ {body} }}{_FUNCTIONS if 'local' in body else ''}"
    initializers = {name: array for name, array in _WEIGHTS.items() if name in operands}
    return parse_onnx_text(text, 23, **initializers)
