"""Weight-only and dynamic quantization."""

import numpy as np
import pytest

import lite
from lite.ir.operator import make_node
from lite.ir.value import Value
from lite.ops.weight_only import WeightOnlyLayer, dequantize_weights
from lite_converter.quantize.weights import ENCODERS
from support.cases import traps
from support.models.onnx_models import (
    assert_close,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
)
from support.models.quantizer_models import (
    compute_snr,
    convert_onnx,
    make_ill_conditioned_mlp,
    make_mlp,
)

MIN_SNR = {"dynamic": 30, "int4": 16, "weights-int8": 33, "weights-int4": 12, "fp16": 65}
SIZE_RATIOS = {
    "dynamic": 1 / 4,
    "int4": 1 / 7.1,
    "weights-int8": 1 / 4,
    "weights-int4": 1 / 7.1,
    "fp16": 1 / 2,
}


def make_text_and_image_model():
    weights = {
        "table": make_random_array((300, 32)),
        "b": make_random_array(48, 1),
        "k": make_random_array((32, 48), 2),
    }
    weights |= {"q": make_random_array((32, 48), 3), "odd": make_random_array((48, 5), 4)}
    weights |= {"c": make_random_array((32, 3, 3, 3), 5), "d": make_random_array((10, 16, 3, 2), 6)}
    nodes = [
        make_onnx_node("Gather", "table ids", "e"),
        make_onnx_node("MatMul", "e k", "m"),
        make_onnx_node("Add", "m b", "a"),
        make_onnx_node("Relu", "a", "r"),
        make_onnx_node("MatMul", "r odd", "text"),
        make_onnx_node("MatMul", "e q", "query"),
        make_onnx_node("Conv", "x c", "f", pads=[1] * 4),
        make_onnx_node("Conv", "f d", "image", pads=[1, 0, 2, 1], strides=[2, 1], group=2),
    ]
    inputs = {"ids": np.zeros((1, 7), np.int64), "x": (1, 3, 9, 11)}
    model = make_onnx_model(nodes, inputs, ("text", "query", "image"), weights)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "tokens"
    return model


@pytest.mark.parametrize("mode", ENCODERS)
def test_weight_modes_are_accurate_and_match_on_all_targets(mode, tmp_path):
    result, path = convert_onnx(make_text_and_image_model(), tmp_path, quantize=mode)
    assert "NOT CHECKED" in "\n".join(result.format_lines())
    cpu_predictor, reference = (
        lite.load(path, "cpu", threads=2),
        load_onnx(make_text_and_image_model(), "numpy"),
    )
    assert {placement.target for placement in cpu_predictor.placement} == {"cpu"}
    for token_count in (1, 23):
        inputs = [np.arange(token_count)[None] * 13, make_random_array((1, 3, 9, 11))]
        assert_close(cpu_predictor.run(inputs), lite.load(path, "numpy").run(inputs), 1e-5)
        assert (
            min(map(compute_snr, cpu_predictor.run(inputs), reference.run(inputs), strict=True))
            > MIN_SNR[mode]
        )


@pytest.mark.parametrize("mode", ENCODERS)
def test_weight_modes_reduce_file_and_compiled_size(mode, tmp_path):
    result, path = convert_onnx(make_mlp(1024, 1024), tmp_path, quantize=mode)
    compiled_bytes = len(lite.load(path, "cpu").executable.serialize())
    assert result.output_bytes / result.source_bytes == pytest.approx(SIZE_RATIOS[mode], rel=0.03)
    # Without 8-bit dot products, integer layers store 16-bit weights.
    assert compiled_bytes / result.output_bytes < (2.1 if mode == "dynamic" else 1.1)


@pytest.mark.parametrize("mode", ENCODERS)
def test_encoders_preserve_precision_for_any_row_magnitude(mode):
    weights = make_random_array((5, 64)) * np.float32([[1e-12], [1], [1e4], [0], [1e-40]])
    actual = dequantize_weights(*ENCODERS[mode](weights))
    assert min(map(compute_snr, actual[:3], weights[:3], strict=True)) > MIN_SNR[mode]
    assert np.abs(actual[3:]).max() < 1e-30


def test_dynamic_mode_scales_rows_independently(tmp_path, target):
    model = make_onnx_model(
        [make_onnx_node("MatMul", "x w")], {"x": (4, 64)}, weights={"w": make_random_array((64, 8))}
    )
    x = make_random_array((4, 64), 1) * np.float32([[1e-8], [1], [1e8], [0]])
    actual = lite.load(convert_onnx(model, tmp_path, quantize="dynamic")[1], target).run(x)[0]
    assert (
        min(map(compute_snr, actual[:3], x[:3] @ make_random_array((64, 8)), strict=True)) > 34
        and not actual[3].any()
    )


def test_fp16_mode_skips_out_of_range_weights(tmp_path):
    weights = {"w": np.float32([[1e5, 1], [1e-3, 2]])}
    model = make_onnx_model(
        [make_onnx_node("MatMul", "x w", name="big")], {"x": (1, 2)}, weights=weights
    )
    result, path = convert_onnx(model, tmp_path, quantize="fp16")
    assert "beyond the range" in result.quantization.layers[0].fallback_reason
    assert lite.load(path).run(np.float32([[1, 0]]))[0].tolist() == [[1e5, 1]]
    for case in (case for case in traps.cases() if "beyond_half" in case.name):
        actual = lite.load(convert_onnx(case.model, tmp_path, quantize="fp16")[1]).run(case.inputs)
        np.testing.assert_allclose(actual, case.expected, atol=case.atol)


@pytest.mark.parametrize("mode", ["dynamic", "weights-int8"])
def test_weight_modes_enforce_budget_with_calibration_data(mode, tmp_path):
    options = {"quantize": mode, "calibration": make_random_array((40, 32)), "min_snr": 30}
    result = convert_onnx(make_ill_conditioned_mlp(), tmp_path, **options)[0].quantization
    assert result.check.snr[0][1] >= 30
    assert [bool(layer.fallback_reason) for layer in result.layers[1:3]] == [False, True]


@pytest.mark.parametrize(
    ("quantized_weights", "scale_count"),
    [
        (np.zeros((2, 10), np.uint8), 2),
        (np.zeros((2, 16), np.int16), 2),
        (np.zeros((2, 16), np.int8), 3),
        (np.zeros((2, 9), np.int8), 2),
    ],
)
def test_weight_only_layer_rejects_invalid_encoding(quantized_weights, scale_count):
    constants = [
        Value.from_array("", x)
        for x in (quantized_weights, make_random_array(scale_count), make_random_array(2))
    ]
    with pytest.raises(lite.MalformedModelError):
        make_node(
            "layer",
            WeightOnlyLayer(),
            [Value("x", make_random_array(1).dtype, (1, 16)), *constants],
        )


@pytest.mark.parametrize(("mode", "gain"), [("weights-int8", 12), ("weights-int4", 6)])
def test_encoders_balance_convolution_rounding_errors(mode, gain):
    weights = make_random_array((64, 3, 3, 32))
    rows = weights.reshape(64, -1)
    balanced, nearest = (
        dequantize_weights(*ENCODERS[mode](w)).reshape(64, -1).sum(1) for w in (weights, rows)
    )
    assert compute_snr(balanced, rows.sum(1)) > compute_snr(nearest, rows.sum(1)) + gain
