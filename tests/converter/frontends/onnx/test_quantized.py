"""Models that ONNX Runtime's quantizer produces."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from support.models.onnx_models import load_onnx, make_random_array
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

NETWORK = parse_onnx_text(
    """g (float[1, 3, 8, 8] x) => (float[1, 5] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w, b)
        l = LeakyRelu(c)
        s = Sigmoid(c)
        m = Mul(l, s)
        a = Add(m, c)
        j = Concat<axis = 1>(a, l)
        p = AveragePool<kernel_shape = [2, 2]>(j)
        q = GlobalAveragePool(p)
        f = Flatten(q)
        h = MatMul(f, v)
        o = Gemm<transB = 1>(h, u, d)
        y = Softmax(o)
    }""",
    **{
        "w": make_random_array((4, 3, 3, 3)) / 5,
        "b": make_random_array(4),
        "v": make_random_array((8, 6)) / 3,
    },
    **{"u": make_random_array((5, 6)) / 3, "d": make_random_array(5)},
)
SAMPLES = [{"x": make_random_array((1, 3, 8, 8), seed)} for seed in range(4)]


class SampleReader(quantization.CalibrationDataReader):
    def __init__(self):
        self.remaining = iter(SAMPLES)

    def get_next(self):
        return next(self.remaining, None)


@pytest.mark.parametrize("form", ["QOperator", "QDQ", "dynamic"])
def test_quantized_network_matches_onnx_runtime(tmp_path, form, target):
    source, result = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    onnx.save(NETWORK, source)
    unsigned = quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(source, result, weight_type=unsigned)
    else:
        options = {"activation_type": unsigned, "per_channel": True, "reduce_range": True}
        quantization.quantize_static(
            source, result, SampleReader(), quantization.QuantFormat[form], **options
        )
    assert_matches_onnx_runtime(onnx.load(result), target, *SAMPLES, range_tolerance=0.03)


def test_matmul_integer_is_exact_beyond_float32_precision(target):
    rng = np.random.default_rng(0)
    weights = rng.integers(100, 128, (3001, 3)).astype(np.int8)
    text = "g (uint8[2, 3001] x, uint8 z) => (int32[2, 3] y) { y = MatMulInteger(x, w, z) }"
    x = rng.integers(200, 256, (2, 3001)).astype(np.uint8)
    (y,) = load_onnx(parse_onnx_text(text, w=weights), target).run([x, np.array(3, np.uint8)])
    np.testing.assert_array_equal(y, (x.astype(np.int32) - 3) @ weights, strict=True)


def test_gather_reads_table_with_per_row_scales(target):
    model = parse_onnx_text(
        "g (int64[n] i) => (float[] y) { t = DequantizeLinear<axis = 0>(w, s) y = Gather(t, i) }",
        w=np.arange(-10, 10, dtype=np.int8).reshape(5, 4),
        s=np.float32([1, 2, 3, 4, 5]),
    )
    assert_matches_onnx_runtime(model, target, {"i": [4, -1, 0]})
