"""A malformed ONNX model is rejected with its cause, and a frontend bug propagates unchanged."""

import numpy as np
import onnx
import pytest

import lite
from lite_converter import convert
from lite_converter.frontends.onnx.context import LOWERINGS
from support.models.onnx_models import convert_to_bytes, load_onnx, make_random_array
from support.models.onnx_text import parse_onnx_text

CONSTANTS = {
    "one": [1], "zero": [0], "pair": [0, 1], "zeros": [0] * 5, "nan": np.float32("nan"),
    "kernel": make_random_array((2, 2, 1, 1)), "scales": np.float32([1, 2, 3]),
    "quantized": np.ones((2, 2), np.int8),
}  # fmt: skip
BRANCH = "b() => (a) { a = Neg(x) }"


def make_model(body: str) -> onnx.ModelProto:
    return parse_onnx_text(f"g (float[1, 2, 4, 4] x, bool flag) => (y) {{ {body} }}", **CONSTANTS)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Add(x)", "number of inputs must be 2, got 1"),
        ("y, z = Relu(x)", "number of outputs must be 1, got 2"),
        ('y = CumSum(x, "")', r"input 1 \(axis\) is missing"),
        ("y = Concat(x, x)", "attribute axis is missing"),
        ("y = Softmax<axis = 1.0>(x)", "axis must have type INT, got FLOAT"),
        ("y = com.microsoft.QLinearConcat<axis = [1]>(x)", "axis must have type INT, got INTS"),
        ("y = Softmax<axis = 4>(x)", "for rank 4, got 4"),
        ("y = Flatten<axis = 5>(x)", "for rank 4, got 5"),
        ("y = Reshape(x, scales)", r"input 1 \(shape\) cannot have float32 elements"),
        ("y = Reshape(x, zeros)", "copies an axis"),
        ("y = Cast<to = 99>(x)", "99 is not a valid TensorProto.DataType"),
        ("y = DepthToSpace<blocksize = 0>(x)", "blocksize must be positive"),
        ("y = DepthToSpace<blocksize = 2>(scales)", "rank of input 0 .* must be 4"),
        ("y = Clip(x, scales)", r"input 1 \(min\) must have one element"),
        ("y = Conv<strides = [1, 1, 1]>(x, kernel)", "strides must have 2 values, not 3"),
        ("y = Slice(x, one, pair)", "ends must have 1 values, not 2"),
        ("y = Slice(x, one, one, one, zero)", "step of the slice from 1 to 1 is 0"),
        ("y = Pad(x, pair)", "pads must have 8 values, not 2"),
        ("y = Tile(x, pair)", "repeats must have 4 values, not 2"),
        ("y = Resize(x, , scales)", "scales must have 4 values, not 3"),
        ("y = Range(nan, nan, nan)", "has no length"),
        ("y = DequantizeLinear(quantized, scales)", "expected 1 or 2 scales for axis 1 .* got 3"),
        ('y = Einsum<equation = "abcd->z">(x)', "subscripts 'z'"),
        (
            f"y = If<then_branch = {BRANCH}, else_branch = e() => (x, x) {{}}>(flag)",
            "must have 1 values, not 2",
        ),
    ],
)
def test_import_names_node_and_cause(body: str, cause: str) -> None:
    with pytest.raises(lite.MalformedModelError, match=f"^node 'y' .*{cause}"):
        convert_to_bytes(make_model(body))


def test_import_rejects_empty_dynamic_scalar() -> None:
    model = parse_onnx_text("g (float[3] x, int64[n, 0] axis) => (y) { y = CumSum(x, axis) }")
    with pytest.raises(lite.MalformedModelError, match="must have one element"):
        convert_to_bytes(model)


def test_import_reads_empty_strides_as_default() -> None:
    model = parse_onnx_text(
        "g (float[1, 1, 2, 2, 2] x) => (y) { y = MaxPool<kernel_shape = [2, 2, 2]>(x) }"
    )
    model.graph.node[0].attribute.add(name="strides", type=onnx.AttributeProto.INTS)
    x = make_random_array((1, 1, 2, 2, 2))
    assert load_onnx(model, "numpy").run(x)[0].item() == x.max()


def test_import_accepts_loop_condition_with_dynamic_shape() -> None:
    model = parse_onnx_text(
        """g (float[2] x, bool[n] flag) => (y) {
            y = Loop<body = b(i, c, v) => (c, w) { w = Add(v, v) }>(count, flag, x)
        }""",
        count=2,
    )
    (y,) = load_onnx(model, "numpy").run([make_random_array(2), np.array([True])])
    np.testing.assert_array_equal(y, 4 * make_random_array(2))


def test_import_rejects_name_that_is_not_utf8(tmp_path) -> None:
    contents = make_model("y = Relu(x)").SerializeToString().replace(b"Relu", b"Rel\xff")
    (tmp_path / "m.onnx").write_bytes(contents)
    with pytest.raises(lite.MalformedModelError, match="op_type is not UTF-8"):
        convert(tmp_path / "m.onnx", tmp_path / "m.lite")


def test_convert_propagates_frontend_bug(tmp_path, monkeypatch) -> None:
    monkeypatch.setitem(LOWERINGS, "Relu", lambda builder, node: {}["bug"])
    onnx.save(make_model("y = Relu(x)"), tmp_path / "m.onnx")
    with pytest.raises(KeyError, match="bug"):
        convert(tmp_path / "m.onnx", tmp_path / "m.lite")
