"""Importing ONNX files: external data, float16, local functions and graph cuts."""

import numpy as np
import onnx
import pytest

import lite
from lite_converter import convert, onnx_backend
from support.models.onnx_models import (
    assert_close,
    convert_to_bytes,
    load_onnx,
    make_onnx_node,
    make_random_array,
)
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

WEIGHTS = make_random_array((4, 300))
MODEL_WITH_UNSUPPORTED_NODE = """g (float[n, 4] x, float[n, 4] extra) => (float[n, 4] y) {
    a = Relu(x)
    b = Neg(a)
    c = StringNormalizer(b)
    d = Add(b, extra)
    y = Mul(d, c)
}"""


def save_external_data_model(directory):
    directory.mkdir()
    model = parse_onnx_text(
        "g (float[2, 4] x) => (float[2, 300] y) { y = MatMul(x, w) }", w=WEIGHTS
    )
    onnx.save(model, directory / "m.onnx", save_as_external_data=True, location="m.data")
    return directory / "m.onnx"


def test_loader_reads_external_data_from_model_directory(tmp_path):
    result = convert(save_external_data_model(tmp_path / "in"), tmp_path / "m.lite")
    assert result.check.agrees
    x = make_random_array((2, 4))
    assert_close(lite.load(tmp_path / "m.lite", "numpy").run(x), [x @ WEIGHTS])


@pytest.mark.parametrize(
    "defect", ["parent", "absolute", "link", "linked directory", "missing", "short"]
)
def test_loader_rejects_escaping_or_incomplete_external_data(tmp_path, defect):
    source = save_external_data_model(tmp_path / "in")
    data, outside = source.with_suffix(".data"), tmp_path / "m.data"
    data.rename(outside)
    model = onnx.load(source, load_external_data=False)
    locations = {"parent": "../m.data", "absolute": str(outside), "linked directory": "up/m.data"}
    model.graph.initializer[0].external_data[0].value = locations.get(defect, "m.data")
    source.write_bytes(model.SerializeToString())
    if defect == "link":
        data.symlink_to(outside)
    (source.parent / "up").symlink_to(tmp_path)
    if defect == "short":
        data.write_bytes(outside.read_bytes()[:100])
    cause = defect if defect in ("missing", "short") else "outside the model's directory"
    with pytest.raises(lite.MalformedModelError, match=cause):
        convert(source, tmp_path / "m.lite")
    assert not (tmp_path / "m.lite").exists()


def test_loader_follows_hugging_face_symlinks_only_to_blobs(tmp_path):
    repository, source = tmp_path / "models--a--b", save_external_data_model(tmp_path / "in")
    directory = repository / "snapshots" / "0123" / "onnx"
    directory.mkdir(parents=True), (repository / "blobs").mkdir()
    for blob, path in zip("12", (source, source.with_suffix(".data")), strict=True):
        path.rename(repository / "blobs" / blob)
        (directory / path.name).symlink_to(f"../../../blobs/{blob}")
    convert(directory / "m.onnx", tmp_path / "m.lite")
    x = make_random_array((2, 4))
    assert_close(lite.load(tmp_path / "m.lite", "numpy").run(x), [x @ WEIGHTS])
    (repository / "blobs" / "2").rename(tmp_path / "token")
    (repository / "blobs" / "2").symlink_to(tmp_path / "token")
    with pytest.raises(lite.MalformedModelError, match="outside the model's directory"):
        convert(directory / "m.onnx", tmp_path / "m.lite")


def test_float16_model_keeps_io_types_and_computes_in_float32(target):
    model = parse_onnx_text(
        """g (float16[2, 4] x) => (float16[2, 300] y, float[2, 4] z) {
            m = MatMul(x, w)
            y = Softmax(m)
            wide = Cast<to = 1>(x)
            third = Constant<value_float = 0.333>()
            part = Mul(wide, third)
            narrow = Cast<to = 10>(part)
            z = Cast<to = 1>(narrow)
        }""",
        w=WEIGHTS.astype(np.float16),
    )
    x = make_random_array((2, 4)).astype(np.float16)
    _, z = assert_matches_onnx_runtime(model, target, {"x": x}, range_tolerance=3e-3).run(x)
    np.testing.assert_array_equal(z, (x.astype("f4") * np.float32(0.333)).astype("f2"))


def test_local_functions_nest_and_pass_attributes(target):
    model = parse_onnx_text("""g (float[n] x) => (float[n] y, float[n] z) {
        y = local.twice<slope = 0.3>(x)
        z = local.leak(x)
    }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    twice <slope> (a) => (b) { t = local.leak<alpha: float = @slope>(a) b = Add(t, t) }
    <domain: "local", opset_import: ["": 18]>
    leak <alpha: float = 0.5> (a) => (b) { t = Neg(a) b = LeakyRelu<alpha: float = @alpha>(t) }
    """)
    assert_matches_onnx_runtime(model, target, {"x": make_random_array(9)})


def test_import_rejects_recursive_function():
    model = parse_onnx_text("""g (float[2] x) => (float[2] y) { y = local.f(x) }
    <domain: "local", opset_import: ["local": 1]> f (a) => (b) { b = local.f(a) }""")
    with pytest.raises(lite.UnsupportedError, match="nest"):
        convert_to_bytes(model)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = Relu<speed = 2>(x)", "speed"),
        ("y = Selu<speed = 2>(x)", "speed"),
        ('y = Gelu<approximate = "fast">(x)', "fast"),
        ("y = StringNormalizer(x)", "StringNormalizer"),
    ],
)
def test_import_names_unsupported_operator_or_attribute(line, message):
    with pytest.raises(lite.UnsupportedError, match=message):
        convert_to_bytes(parse_onnx_text(f"g (float[2] x) => (float[] y) {{ {line} }}", opset=20))


@pytest.mark.parametrize(
    ("cut", "inputs", "outputs"),
    [
        ({"outputs": ["d", "a"]}, ["x", "extra"], ["d", "a"]),
        ({"outputs": ["b"]}, ["x"], ["b"]),
        ({"inputs": ["a"], "outputs": ["d"]}, ["a", "extra"], ["d"]),
    ],
)
def test_graph_cut_excludes_unsupported_operator(tmp_path, cut, inputs, outputs):
    onnx.save(parse_onnx_text(MODEL_WITH_UNSUPPORTED_NODE), tmp_path / "m.onnx")
    with pytest.raises(lite.UnsupportedError, match=r"(?s)StringNormalizer.*--outputs"):
        convert(tmp_path / "m.onnx", tmp_path / "m.lite")
    assert convert(tmp_path / "m.onnx", tmp_path / "m.lite", **cut).check.agrees
    predictor = lite.load(tmp_path / "m.lite", "numpy")
    assert [spec.name for spec in predictor.inputs] == inputs
    assert [spec.name for spec in predictor.outputs] == outputs


def test_graph_cut_suggests_similar_name(tmp_path):
    onnx.save(parse_onnx_text(MODEL_WITH_UNSUPPORTED_NODE), tmp_path / "m.onnx")
    with pytest.raises(lite.InputError, match="'extra'"):
        convert(tmp_path / "m.onnx", tmp_path / "m.lite", outputs=["extr"])


def test_backend_runs_single_node():
    x = make_random_array((2, 3))
    assert_close(
        [onnx_backend.run_node(make_onnx_node("Sub", "a b"), [x, x * 3], target="numpy")["y"]],
        [-2 * x],
    )


def test_gather_rejects_out_of_range_index(target):
    model = parse_onnx_text("g (int64[n] i) => (float[n, 300] y) { y = Gather(w, i) }", w=WEIGHTS)
    predictor = load_onnx(model, target)
    for index in (4, -5, 2**40, -(2**63)):
        with pytest.raises(lite.OutOfRangeError, match="size 4"):
            predictor.run(np.array([0, index]))
    assert_close(predictor.run(np.array([-4, 3])), [WEIGHTS[[0, 3]]])
