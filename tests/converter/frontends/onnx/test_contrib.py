"""The `com.microsoft` operators and 4-bit tensors, compared with ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import lite
from lite_converter import convert
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.onnx import import_proto
from support.cases import onnx_contrib as contrib
from support.cases.onnx_contrib import CONTRIB_CASES
from support.models.onnx_models import convert_to_bytes, load_onnx, make_random_array
from support.models.onnx_nodes import Variable, assert_cases_match_onnx_runtime, make_case_model
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text


@pytest.mark.parametrize("case", CONTRIB_CASES, ids=repr)
def test_contrib_operator_matches_onnx_runtime(case):
    assert_cases_match_onnx_runtime([case], "numpy")


def make_quantized_lstm(scale_shape):
    weights = [contrib.draw_weights(2, depth, 32) for depth in (6, 8)]
    parameters = [contrib.draw_scales(*scale_shape), np.zeros(scale_shape, np.int8)] * 2
    operands = [contrib.draw_variable(4, 3, 6), *weights, contrib.draw_floats(2, 64), *[None] * 4]
    options = {"outputs": (1, 1, 1), "hidden_size": 8, "direction": "bidirectional"}
    return contrib.make_node("DynamicQuantizeLSTM", *operands, *parameters, **options)


@pytest.mark.parametrize("scale_shape", [(2,), (2, 32)])
def test_quantized_lstm_is_close_to_onnx_runtime_and_keeps_int8_weights(scale_shape):
    case = make_quantized_lstm(scale_shape)
    # ONNX Runtime also rounds the inputs and the state to 8 bits.
    assert_cases_match_onnx_runtime([case], "numpy", range_tolerance=0.02)
    graph = import_proto(make_case_model([case])[0], IoOverrides())
    assert sum(x.size for x in graph.list_values() if x.quantization) == 2 * 14 * 32


@pytest.mark.parametrize(("lengths", "total"), [([6], 6), ([2], 5), ([5], 4)])
def test_group_query_attention_rejects_lengths_outside_cache(lengths, total):
    model, feeds = make_case_model([contrib.make_group_attention(3, 2, lengths)])
    with pytest.raises(lite.LiteError, match="outside an axis"):
        load_onnx(model, "numpy").run(feeds | {"x0_6": np.int32(total)})


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
@pytest.mark.parametrize(("axis", "block_size"), [(0, 32), (0, 24), (1, 16), (1, 0)])
def test_dequantize_reads_sub_byte_and_blocked_weights(dtype, axis, block_size):
    shape = [250, 64]
    weights = contrib.draw_integers(dtype, *shape)
    shape[axis] = -(-shape[axis] // (block_size or 1))
    shape = shape if block_size else [shape[axis]]
    model = parse_onnx_text(
        f"""g (float[3, 250] x) => (y) {{
            w = DequantizeLinear <axis = {axis}, block_size = {block_size}> (q, scale, zero)
            y = MatMul (x, w)
        }}""",
        opset=21,
        q=weights,
        scale=contrib.draw_scales(*shape),
        zero=contrib.draw_integers(dtype, *shape),
    )
    assert_matches_onnx_runtime(model, "numpy", {"x": make_random_array((3, 250))})
    if block_size == 32:
        assert len(convert_to_bytes(model)) < model.ByteSize() + 2048


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("block_size", "shape"), [(0, ()), (0, (8,)), (4, (5, 2))])
def test_quantize_saturates_to_4_bits(dtype, block_size, shape):
    model = parse_onnx_text(
        f"""g (float[5, 8] x) => (y) {{
            q = QuantizeLinear <block_size = {block_size}> (x, scale, zero)
            y = DequantizeLinear <block_size = {block_size}> (q, scale, zero)
        }}""",
        opset=21,
        scale=contrib.draw_scales(*shape) * 10,
        zero=contrib.draw_integers(dtype, *shape),
    )
    assert_matches_onnx_runtime(model, "numpy", {"x": make_random_array((5, 8))})


def test_source_check_accepts_operators_that_onnx_runtime_approximates(tmp_path):
    image = [Variable(np.zeros((1, 5, 5, 8), np.uint8)), np.float32(0.02), np.uint8(9)]
    weights = [contrib.draw_integers(np.int8, 4, 8, 3, 3), np.float32(0.01), np.int8(0)]
    output = [np.float32(0.5), np.uint8(128)]
    conv = contrib.make_node("QLinearConv", *image, *weights, *output, channels_last=1)
    matmul = contrib.make_block_matmul(4, 32, 96)
    matmul.attributes["accuracy_level"] = 4
    onnx.save(
        make_case_model([conv, matmul, make_quantized_lstm((2, 32))])[0], tmp_path / "model.onnx"
    )
    assert convert(tmp_path / "model.onnx", tmp_path / "model.lite").check.agrees


def test_sub_byte_output_is_rejected():
    text = "g (float[4] x) => (y) { y = QuantizeLinear <output_dtype = 22> (x, scale) }"
    with pytest.raises(lite.UnsupportedError, match=r"4-bit tensor .* can only be dequantized"):
        load_onnx(parse_onnx_text(text, opset=21, scale=np.float32(1)))


@pytest.mark.parametrize(
    ("level", "mode", "expected"), [(0, None, False), (4, None, True), (0, "int4", True)]
)
def test_matmul_nbits_rounds_input_on_request(level, mode, expected, tmp_path):
    matmul = contrib.make_block_matmul(4, 32, 96)
    matmul.attributes["accuracy_level"] = level
    onnx.save(make_case_model([matmul])[0], source := tmp_path / "model.onnx")
    graph = convert(source, tmp_path / "model.lite", quantize=mode, check=False).graph
    (op,) = (node.op for node in graph.nodes if node.op.op_name == "block_dense")
    assert op.quantizes_input == expected
