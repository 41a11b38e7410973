"""Operators and targets from other packages."""

import subprocess
import sys

import numpy as np
import pytest

import lite
from lite.format import read_model, serialize_model
from lite.ir.graph import Graph
from lite.ir.operator import make_node
from lite.ir.registry import OPERATORS
from lite.ir.value import Value
from lite_converter import convert
from support.models.onnx_models import (
    assert_close,
    convert_to_bytes,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
    make_small_cnn,
)


@lite.operator("tests.Everything", inputs=(2, 4))
class Everything(lite.Operator):
    flag: bool
    small: int
    large: int
    real: float
    text: str
    scalar: lite.Scalar
    dtype: np.dtype
    place: str
    layout: str
    flags: tuple[bool, ...]
    integers: tuple[int, ...]
    reals: tuple[float, ...]
    texts: tuple[str, ...]
    scalars: tuple[lite.Scalar, ...]

    def infer_meta(self, ctx):
        first, rest = ctx.input(0), ctx.inputs(1)
        assert (first.dims, first.layout, first.lod_level) == ((2, 3), "row_major", 1)
        assert not hasattr(first, "data")
        for output in ctx.outputs(0, len(rest)):
            output.share_meta(first)
            output.dtype = ctx.attr("dtype")


@lite.operator("tests.Stretch")
class Stretch(lite.Operator):
    factors: tuple[float, ...]
    shift: float = 0.0

    def infer_meta(self, ctx):
        ctx.same(ctx.input(0).shape[1], len(self.factors), "channels and factors")
        ctx.output(0).share_meta(ctx.input(0))

    def compute(self, x):
        return x * np.float32(self.factors) + np.float32(self.shift)


def convert_stretch_model(tmp_path, **attributes):
    nodes = [
        make_onnx_node("Relu", "x", "r"),
        make_onnx_node("Stretch", "r", "s", domain="tests", **attributes),
        make_onnx_node("Neg", "s"),
    ]
    (tmp_path / "in.onnx").write_bytes(make_onnx_model(nodes, {"x": ("n", 2)}).SerializeToString())
    convert(tmp_path / "in.onnx", tmp_path / "out.lite")
    return tmp_path / "out.lite"


def test_operator_attributes_round_trip_through_file():
    op = Everything(
        True, -(2**31), 2**63 - 1, 0.1, "naïve\n", 3, np.dtype(np.int16), "cpu", "NHWC",
        (True, False), (), (1e300, -0.5), ("", "b"), (1, 2.5, True),
    )  # fmt: skip
    inputs = [Value(name, np.dtype(np.float32), (2, 3), lod_level=1) for name in "abc"]
    node = make_node("all", op, inputs)
    (loaded,) = read_model(serialize_model(Graph(inputs, node.outputs, [node]))).nodes
    assert repr(loaded.op) == repr(op)
    assert [(value.dtype, value.lod_level) for value in loaded.outputs] == [(np.int16, 1)] * 2


def test_custom_operator_round_trips_through_convert_save_and_load(target, tmp_path):
    path, x = (
        convert_stretch_model(tmp_path, factors=[2.0, 3.0], shift=1.0),
        make_random_array((5, 2)),
    )
    predictor = lite.load(path, target)
    predictor.executable.save(tmp_path / "out.litex")
    for loaded in (predictor, lite.load_compiled(tmp_path / "out.litex")):
        assert_close(loaded.run(x), [-(np.maximum(x, 0) * np.float32([2, 3]) + 1)])
    assert [node.target for node in predictor.placement] == [target, "numpy", target]
    assert b"tests.Stretch" in path.read_bytes()


def test_load_requires_custom_operator_declaration(tmp_path, monkeypatch):
    path = convert_stretch_model(tmp_path, factors=[2.0, 3.0])
    monkeypatch.delitem(OPERATORS, "tests.Stretch")
    with pytest.raises(lite.UnsupportedError, match=r"'tests\.Stretch': import the module"):
        lite.load(path)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({}, "factors"),
        ({"factors": [1.0]}, "must be equal"),
        ({"factors": [1.0, 1.0], "x": 1}, "'x'"),
    ],
)
def test_convert_validates_custom_operator_attributes(tmp_path, attributes, message):
    with pytest.raises(lite.LiteError, match=message):
        convert_stretch_model(tmp_path, **attributes)


def test_commands_import_custom_operator_module(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import lite\n"
        "@lite.operator('mine.Twice')\n"
        "class Twice(lite.Operator):\n"
        "    def infer_meta(self, ctx): ctx.output(0).share_meta(ctx.input(0))\n"
        "    def compute(self, x): return 2 * x\n"
    )
    model = make_onnx_model([make_onnx_node("Twice", "x", domain="mine")], {"x": (1,)})
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "x.npy", np.float32([21]))
    for arguments in (
        "convert m.onnx -o m.lite",
        "compile m.lite --for host -o m.litex",
        "run m.litex x.npy --compiled",
    ):
        command = [sys.executable, "-m", "lite_tools", *arguments.split(), "--import", "mine"]
        printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.split()[-1] == "42"


def test_operator_rejects_duplicate_name():
    with pytest.raises(lite.InputError, match="already declared"):
        lite.operator("conv")(type("Mine", (lite.Operator,), {}))


def test_target_registers_through_entry_point(tmp_path):
    (tmp_path / "abacus.py").write_text(
        "import lite\n"
        "class Abacus(lite.Target):\n"
        "    def describe(self): return 'beads'\n"
        "    def compile(self, graph): return lite.Executable.from_graph(graph, 'no beads left')\n"
    )
    info = tmp_path / "abacus-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: abacus\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[edgelite.targets]\nabacus = abacus:Abacus\n")
    (tmp_path / "m.lite").write_bytes(convert_to_bytes(make_small_cnn()))
    for arguments, expected in (
        ("targets", "beads"),
        ("inspect m.lite --target abacus", "no beads left"),
    ):
        command = [sys.executable, "-m", "lite_tools", *arguments.split()]
        assert expected in subprocess.check_output(command, cwd=tmp_path, text=True)
