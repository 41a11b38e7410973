"""Resize and transposed convolution, compared with ONNX Runtime."""

import numpy as np
import pytest

import lite
from lite.format import read_model
from lite.ops.linear import Conv
from support.models.onnx_models import (
    assert_close,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
    run_onnx_runtime,
)
from support.models.quantizer_models import convert_onnx

COORDINATE_MODES = (
    "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric",
)  # fmt: skip


def assert_matches_onnx_runtime(model, x, target):
    predictor = load_onnx(model, target)
    assert {node.target for node in predictor.placement} == {target}
    assert_close(predictor.run(x), run_onnx_runtime(model, {"x": x}))


@pytest.mark.parametrize("coordinates", COORDINATE_MODES)
@pytest.mark.parametrize(
    "mode", ["linear", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
)
def test_resize_matches_onnx_runtime(mode, coordinates):
    options = {"mode": "linear"} if mode == "linear" else {"nearest_mode": mode}
    options["coordinate_transformation_mode"] = coordinates
    x = make_random_array((2, 3, 5, 9))
    for inputs, weights in (
        ("x _ k", np.float32([1, 1, 2, 0.5])),
        ("x _ k", np.float32([1, 1, 2, 4])),
        ("x _ _ k", np.int64([2, 3, 1, 18])),
    ):
        nodes = [make_onnx_node("Resize", inputs, **options)]
        assert_matches_onnx_runtime(
            make_onnx_model(nodes, {"x": x}, weights={"k": weights}, opset=19), x, "numpy"
        )


def test_resize_supports_nhwc_axes_and_dynamic_dimensions(target):
    nodes = [make_onnx_node("Resize", "x _ k", mode="linear")]
    model = make_onnx_model(nodes, {"x": (1, "h", "w", 3)}, weights={"k": np.float32([1, 2, 3, 1])})
    assert_matches_onnx_runtime(model, make_random_array((1, 4, 7, 3)), target)


@pytest.mark.parametrize("seed", range(16))
def test_transposed_convolution_matches_onnx_runtime(seed):
    generator = np.random.default_rng(seed)
    rank, groups = 1 + (seed % 4 > 0), int(generator.choice([1, 1, 2, 4]))
    kernel, strides, dilations = (generator.integers(1, limit, rank) for limit in (6, 4, 3))
    options = {
        "strides": strides.tolist(),
        "dilations": dilations.tolist(),
        "group": groups,
        "pads": generator.integers(0, np.tile(kernel, 2)).tolist(),
        "output_padding": generator.integers(0, strides).tolist(),
    }
    x = make_random_array((2, 4, *generator.integers(5, 9, rank)), seed)
    weights = {"w": make_random_array((4, 3, *kernel), 1), "b": make_random_array(3 * groups, 2)}
    shape = x.shape if seed % 3 else (2, 4, *"hw"[:rank])
    model = make_onnx_model(
        [make_onnx_node("ConvTranspose", "x w b", **options)], {"x": shape}, weights=weights
    )
    assert_matches_onnx_runtime(model, x, ("numpy", "cpu")[seed % 2])


def make_transposed_model(shape, kernel, *, group=1, **options):
    weights = {
        "w": make_random_array((shape[1], 8 // group, *kernel), 1),
        "b": make_random_array(8, 2),
    }
    nodes = [make_onnx_node("ConvTranspose", "x w b", group=group, **options)]
    return make_onnx_model(nodes, {"x": shape}, weights=weights)


def test_transposed_convolution_confines_nan_to_kernel_window(target):
    x = make_random_array((1, 4, 6, 6))
    x[0, 1, 2, 3] = np.nan
    model = make_transposed_model(x.shape, (3, 3), strides=[2, 2])
    expected = np.zeros((1, 8, 13, 13), bool)
    expected[:, :, 4:7, 6:9] = True
    np.testing.assert_array_equal(np.isnan(load_onnx(model, target).run(x)[0]), expected)


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolution_matches_onnx_runtime_on_nonfinite_input(seed, target):
    generator = np.random.default_rng(seed)
    kernel, strides, dilations = (generator.integers(1, limit, 2) for limit in (6, 5, 4))
    x = make_random_array((2, 4, *generator.integers(5, 9, 2)), seed)
    x[0, 0, 2, 3], x[1, 1, 0, 0], x[1, 3, -1, -2] = np.nan, np.inf, -np.inf
    model = make_transposed_model(
        x.shape if seed % 3 else ("n", 4, "h", "w"),
        kernel,
        group=int(generator.choice([1, 1, 2, 4])),
        strides=strides.tolist(),
        dilations=dilations.tolist(),
        pads=generator.integers(0, np.tile(kernel, 2)).tolist(),
        output_padding=generator.integers(0, strides).tolist(),
    )
    assert_matches_onnx_runtime(model, x, target)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (5, 3), (2, 3)])
def test_transposed_convolution_phase_groups_quantize_to_int8(kernel, stride, tmp_path):
    x = make_random_array((1, 16, 8, 8))
    model = make_transposed_model(x.shape, (kernel, kernel), strides=[stride] * 2)
    calibration = make_random_array((16, *x.shape[1:]), 3)
    _, output = convert_onnx(model, tmp_path, quantize="int8", calibration=calibration)
    predictor = lite.load(output, "cpu")
    assert {node.target for node in predictor.placement} == {"cpu"}
    layers = [node for node in read_model(output).nodes if isinstance(node.op, Conv)]
    assert {value.dtype for layer in layers for value in layer.inputs[:2]} == {np.dtype(np.int8)}
    assert sum(layer.inputs[1].size for layer in layers) == 16 * 8 * kernel**2
    assert_close(predictor.run(x), run_onnx_runtime(model, {"x": x}), 0.03)


@pytest.mark.parametrize(
    ("kernel", "is_input_quantized", "conv_count"), [(4, False, 1), (3, True, 1), (3, False, 4)]
)
def test_transposed_convolution_splits_only_float_input_with_zero_taps(
    kernel, is_input_quantized, conv_count, tmp_path
):
    x, generator = make_random_array((1, 4, 6, 6)), np.random.default_rng(0)
    weights = {
        "q": generator.integers(-127, 128, (4, 8, kernel, kernel), np.int8),
        "scales": generator.uniform(0.01, 0.1, 8).astype(np.float32),
        "scale": np.float32(1 / 32),
        "zero": np.int8(0),
    }
    nodes = [
        make_onnx_node("QuantizeLinear", "x scale zero", "integers"),
        make_onnx_node("DequantizeLinear", "integers scale zero", "rounded"),
        make_onnx_node("DequantizeLinear", "q scales", "w", axis=1),
        make_onnx_node(
            "ConvTranspose", "rounded w" if is_input_quantized else "x w", strides=[2, 2]
        ),
    ]
    model = make_onnx_model(nodes, {"x": x}, weights=weights)
    _, output = convert_onnx(model, tmp_path)
    layers = [node for node in read_model(output).nodes if isinstance(node.op, Conv)]
    assert [layer.inputs[1].dtype for layer in layers] == [np.int8] * conv_count
    assert_matches_onnx_runtime(model, x, "cpu")


def test_transposed_convolution_supports_three_dimensions(target):
    node = make_onnx_node(
        "ConvTranspose", "x w b", group=2, strides=[3, 1, 2], dilations=[2, 1, 1],
        pads=[1, 0, 1, 2, 1, 0], output_padding=[1, 0, 1],
    )  # fmt: skip
    weights = {"w": make_random_array((4, 3, 2, 3, 2)), "b": make_random_array(6)}
    model = make_onnx_model([node], {"x": (2, 4, "depth", 3, 2)}, weights=weights)
    x = make_random_array((2, 4, 3, 3, 2))
    assert_close(load_onnx(model, target).run(x), run_onnx_runtime(model, {"x": x}))
