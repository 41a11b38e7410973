"""Untrusted files: small ones that demand large resources, and names with terminal escapes."""

import json
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest

import lite
from lite_converter import convert
from lite_converter.frontends.tflite.metadata import MAX_LABEL_BYTES
from lite_tools.cli import main
from support.harness.litert import serialize_tflite
from support.models import paddle_files, tflite_models
from support.models.onnx_models import make_onnx_model, make_onnx_node, make_random_array
from support.models.onnx_text import parse_onnx_text
from support.models.tflite_builder import TensorType, TfliteBuilder

HUGE_SHAPE = [1 << 14] * 3
CONTROL_CHARACTERS = "a\x1b[2J\x07\r\x9b\u202e"


def get_conversion_error(directory, name, contents):
    """Convert `contents` and return the error message, asserting that memory use stays low."""
    (directory / name).write_bytes(contents)
    tracemalloc.start()
    try:
        with pytest.raises(lite.LiteError) as caught:
            convert(directory / name, directory / "m.lite")
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    assert not (directory / "m.lite").exists()
    return str(caught.value)


def test_convert_reads_labels_from_archive(tmp_path):
    (tmp_path / "m.tflite").write_bytes(
        tflite_models.make_labeled_classifier("red\r\ngrün\r\n".encode())
    )
    metadata = convert(tmp_path / "m.tflite", tmp_path / "m.lite", check=False).graph.metadata
    assert "red\ngrün" in metadata.values()


@pytest.mark.parametrize(
    ("method", "cause"),
    [(zipfile.ZIP_DEFLATED, "take more than"), (zipfile.ZIP_BZIP2, "neither stored nor deflated")],
)
def test_convert_rejects_zip_bomb(method, cause, tmp_path):
    contents = tflite_models.make_labeled_classifier(bytes(10 * MAX_LABEL_BYTES), method)
    assert cause in get_conversion_error(tmp_path, "m.tflite", contents)


def test_convert_rejects_huge_onnx_constant(tmp_path):
    model = parse_onnx_text("g () => (float[] y) { y = ConstantOfShape(size) }", size=HUGE_SHAPE)
    assert "limit" in get_conversion_error(tmp_path, "m.onnx", model.SerializeToString())
    model = parse_onnx_text("g () => (float[] y) { y = Neg(w) }", w=make_random_array(2))
    model.graph.initializer[0].dims[:] = HUGE_SHAPE
    assert "'w'" in get_conversion_error(tmp_path, "m.onnx", model.SerializeToString())


def test_convert_rejects_huge_tflite_constant_and_variable(tmp_path):
    sparse, stateful = tflite_models.build_sparse_product(None), TfliteBuilder()
    sparse.graph.tensors[0].shape = HUGE_SHAPE[:2]
    stateful.set_outputs(stateful.add_op("NEG", stateful.add_variable(*HUGE_SHAPE[:2])))
    for builder in (sparse, stateful):
        assert "limit for a file of its size" in get_conversion_error(
            tmp_path, "m.tflite", serialize_tflite(builder.model)
        )


def test_convert_rejects_huge_paddle_parameter(tmp_path):
    ops, declared_weights = (
        [paddle_files.make_op("relu", "X=w")],
        np.broadcast_to(np.float32(0), HUGE_SHAPE[:2]),
    )
    path = paddle_files.save_model(
        tmp_path, ops, {"x": (1,)}, {"w": declared_weights}, combined=None
    )
    header = paddle_files.MESSAGES["TensorDesc"](element=5, dims=HUGE_SHAPE[:2]).SerializeToString()
    (tmp_path / "w").write_bytes(bytes(16) + len(header).to_bytes(4, "little") + header)
    assert "truncated" in get_conversion_error(tmp_path, path.name, path.read_bytes())


def test_convert_limits_exponential_function_expansion(tmp_path):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    calls = "t = local.f{0}(a) u = local.f{0}(t) v = local.f{0}(u) b = local.f{0}(v)"
    functions = [f"{header} f{i} (a) => (b) {{ {calls.format(i + 1)} }}" for i in range(14)]
    last = f"{header} f14 (a) => (b) {{ b = Identity(a) }}"
    model = parse_onnx_text(
        f"g (float x) => (float y) {{ y = local.f0(x) }} {' '.join(functions)} {last}"
    )
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(lite.UnsupportedError, match="limit for a file of its size"):
        convert(tmp_path / "m.onnx", tmp_path / "m.lite")


def test_malformed_node_error_names_node_and_cause():
    builder = TfliteBuilder()
    builder.set_outputs(
        builder.add_op(
            "SPACE_TO_DEPTH", builder.add_random_input(1, 2, 2, 1), out=TensorType(), blockSize=0
        )
    )
    with pytest.raises(lite.MalformedModelError, match=r"DEPTH\): .*BlockSize.* got 0"):
        builder.load_predictor()


@pytest.mark.parametrize(
    ("kind", "status"), [("MatMul", 0), ("Reshape", 1), (CONTROL_CHARACTERS, 1)]
)
def test_convert_command_escapes_control_characters(kind, status, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    layer, weights = (
        make_onnx_node(kind, "x w", name=CONTROL_CHARACTERS),
        {"w": make_random_array((4, 4))},
    )
    layer.output[0] = CONTROL_CHARACTERS
    onnx.save(make_onnx_model([layer], {"x": (1, 4)}, [CONTROL_CHARACTERS], weights), "m.onnx")
    np.save("x.npy", make_random_array((8, 4)))
    command_line = "convert m.onnx -o m.lite --quantize fp16 --calibration x.npy"
    assert main(command_line.split()) == status
    printed = "".join(capsys.readouterr())
    assert "a\\x1b[2J" in printed and printed.replace("\n", "").isprintable()


def test_shape_inference_error_names_node_once():
    builder = TfliteBuilder()
    with pytest.raises(lite.MalformedModelError, match=r"^node 't2' \(RESHAPE\): reshape of float"):
        builder.set_outputs(
            builder.add_op("RESHAPE", builder.add_random_input(4), [5])
        ).load_predictor()


def test_convert_rejects_nested_lists_in_paddle_json(tmp_path):
    ops = [{"#": "p", "A": [0, 0, 0, "w"], "O": {"%": 1, "TT": {"#": ""}}}]
    ops += [{"#": "0.combine", "I": [{"%": 1}] * 2, "O": [{"%": 1}]}] * 24
    root = {"base_code": {"magic": "pir"}, "program": {"regions": [{"blocks": [{"ops": ops}]}]}}
    assert "must be tensors" in get_conversion_error(tmp_path, "m.json", json.dumps(root).encode())
