"""Locating and reading a model's files, and importing hand-written programs."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import lite
from lite_converter import convert
from support.models.onnx_models import assert_close, make_random_array
from support.models.paddle_files import make_op, save_model, serialize_tensor

X = make_random_array((2, 3))
WEIGHTS = {"w_2": make_random_array((3, 3), 1), "w_10": make_random_array((3, 3), 2)}
LAYERS = [
    make_op("mul", "X=x Y=w_2", "Out=h"),
    make_op("relu", "X=h", "Out=h"),
    make_op("mul", "X=h Y=w_10"),
]
HIDDEN = np.maximum(X @ WEIGHTS["w_2"], 0)
Y = HIDDEN @ WEIGHTS["w_10"]


def save_two_layer_model(directory, **options):
    return save_model(directory, LAYERS, {"x": (-1, 3), "h": (-1, 3)}, WEIGHTS, **options)


def convert_and_load(source, tmp_path, **options):
    convert(source, tmp_path / "m.lite", **options)
    return lite.load(tmp_path / "m.lite", "numpy")


@pytest.mark.parametrize("source", ["", "m.pdmodel", "m.pdiparams"])
def test_loader_accepts_directory_program_or_weights_path(source, tmp_path):
    save_two_layer_model(tmp_path / "model")
    (tmp_path / "model" / "config.json").write_text("{}")
    assert_close(convert_and_load(tmp_path / "model" / source, tmp_path).run(X), [Y])


@pytest.mark.parametrize("name", ["__params__", "params", "weights"])
def test_loader_finds_legacy_combined_weights(name, tmp_path):
    assert_close(
        convert_and_load(save_two_layer_model(tmp_path, combined=name), tmp_path).run(X), [Y]
    )


def test_loader_reads_parameter_files_in_subdirectories(tmp_path):
    path = save_model(
        tmp_path, [make_op("mul", "X=x Y=a/w")], {"x": (2, 3)}, {"a/w": X.T}, combined=None
    )
    with pytest.raises(lite.FileError, match="weights are missing"):
        convert_and_load(path, tmp_path)
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "w").write_bytes(serialize_tensor(X.T))
    assert_close(convert_and_load(path, tmp_path).run(X), [X @ X.T])


@pytest.mark.parametrize("name", ["../outside", "{}/outside", "link", "up/outside"])
def test_loader_rejects_parameter_path_outside_model_directory(name, tmp_path):
    directory, name = tmp_path / "model", name.format(tmp_path)
    (tmp_path / "outside").write_bytes(serialize_tensor(X.T))
    save_model(
        directory, [make_op("mul", f"X=x Y={name}")], {"x": (2, 3)}, {name: X.T}, combined=None
    )
    (directory / "link").symlink_to(tmp_path / "outside")
    (directory / "up").symlink_to(tmp_path)
    with pytest.raises(lite.MalformedModelError, match="outside the model's directory"):
        convert_and_load(directory, tmp_path)


@pytest.mark.parametrize(
    ("contents", "error_message"),
    [
        (serialize_tensor(WEIGHTS["w_2"]), "'w_2'.*truncated"),
        (serialize_tensor(WEIGHTS["w_2"]) * 3, "contains data after"),
        (serialize_tensor(X) * 2, r"must be \(3, 3\) as declared, got \(2, 3\)"),
        (b"\x80\x04\x95" + bytes(40), "tensor version must be 0"),
    ],
)
def test_loader_rejects_mismatched_weights(contents, error_message, tmp_path):
    save_two_layer_model(tmp_path).with_suffix(".pdiparams").write_bytes(contents)
    with pytest.raises(lite.MalformedModelError, match=error_message):
        convert_and_load(tmp_path, tmp_path)


def test_loader_rejects_missing_ambiguous_or_checkpoint_source(tmp_path):
    with pytest.raises(lite.MalformedModelError, match="no Paddle program"):
        convert_and_load(tmp_path, tmp_path)
    save_two_layer_model(tmp_path)
    save_two_layer_model(tmp_path, combined="params")
    with pytest.raises(lite.InputError, match="several models"):
        convert_and_load(tmp_path, tmp_path)
    (tmp_path / "best.pdparams").write_bytes(b"\x80\x04")
    with pytest.raises(lite.UnsupportedError, match="training checkpoint"):
        convert_and_load(tmp_path / "best.pdparams", tmp_path)


def test_convert_rejects_weights_file_as_output_path(tmp_path):
    weights = save_two_layer_model(tmp_path).with_suffix(".pdiparams")
    original_contents = weights.read_bytes()
    with pytest.raises(lite.InputError, match="replace"):
        convert(tmp_path, weights)
    assert weights.read_bytes() == original_contents


def test_importer_preserves_output_order_and_applies_io_overrides(tmp_path):
    path = save_two_layer_model(tmp_path, outputs=("y", "h"))
    assert_close(convert_and_load(path, tmp_path).run(X), [Y, HIDDEN])
    assert_close(convert_and_load(path, tmp_path, outputs=["h"]).run(X), [HIDDEN])
    assert_close(
        convert_and_load(path, tmp_path, inputs=["h"], outputs=["y"]).run({"h": HIDDEN}), [Y]
    )


def test_importer_lists_all_unsupported_operators(tmp_path):
    ops = [
        make_op("roi_align", "X=x", "Out=a"),
        make_op("prior_box", "X=a"),
        make_op("print", "X=x", "Out=b"),
    ]
    with pytest.raises(lite.UnsupportedError, match=r"(?s)2 operators.*prior_box.*roi_align"):
        convert_and_load(save_model(tmp_path, ops, {"x": (2, 3)}), tmp_path)


@pytest.mark.parametrize(
    ("operation", "error_message"),
    [
        (make_op("relu", "X=x", novelty=1), "novelty=1"),
        (make_op("relu", "X=x", fuse_activation="gelu"), "fuse_activation='gelu'"),
        (make_op("relu", "X=x Residual=x"), "the input Residual"),
        (make_op("hard_swish", "X=x", offset=2.0), "offset=2.0"),
        (make_op("dropout", "X=x", is_test=False), "is_test=False"),
    ],
)
def test_importer_rejects_unsupported_input_or_attribute(operation, error_message, tmp_path):
    with pytest.raises(lite.UnsupportedError, match=error_message):
        convert_and_load(save_model(tmp_path, [operation], {"x": (2, 3)}), tmp_path)


def test_loader_accepts_parameter_with_extra_unit_axes(tmp_path):
    path = save_model(tmp_path, [make_op("elementwise_add", "X=x Y=w")], {"x": (2, 3)}, {"w": X[0]})
    path.with_suffix(".pdiparams").write_bytes(serialize_tensor(X[:1]))
    assert_close(convert_and_load(path, tmp_path).run(X), [X + X[0]])


@pytest.mark.parametrize("scales", [[0.5], [0.5, 0.25]])
def test_importer_applies_weight_only_quantization_scales(scales, tmp_path):
    quantized_weights = np.array([[1, -127], [5, 127], [0, 9]], np.int8)
    layer = make_op("mul", "X=x Y=w", w_quant_scale=scales, quantization_type="post_weight_abs_max")
    path = save_model(tmp_path, [layer], {"x": (2, 3)}, {"w": quantized_weights})
    assert_close(
        convert_and_load(path, tmp_path).run(X), [X @ (quantized_weights * np.float32(scales))]
    )


def test_floor_divide_rounds_symbolic_dimension_down(tmp_path):
    ops = [
        make_op("shape", "Input=x", "Out=s"),
        make_op("fill_constant", "", "Out=two", shape=[1], value=2.0, dtype=2),
        make_op("scale", "X=s", "Out=less", bias=-4.0),
        make_op("elementwise_floordiv", "X=less Y=two"),
    ]
    predictor = convert_and_load(save_model(tmp_path, ops, {"x": (-1, 3)}), tmp_path)
    assert predictor.run(X[:1])[0].tolist() == [-2, -1]


@pytest.mark.parametrize("kind", ["1.data", "1.fetch"])
def test_pir_rejects_non_string_name(kind, tmp_path):
    root = json.loads(
        zipfile.Path(Path(__file__).with_name("pir.zip"), "pools/m.json").read_bytes()
    )
    ops = root["program"]["regions"][0]["blocks"][0]["ops"]
    attributes = next(item["A"] for item in ops if item["#"] == kind)
    next(item for item in attributes if item["N"] == "name")["AT"]["D"] = 7
    (tmp_path / "m.json").write_text(json.dumps(root))
    with pytest.raises(lite.MalformedModelError, match="'name' must be a string, got 7"):
        convert_and_load(tmp_path / "m.json", tmp_path)
