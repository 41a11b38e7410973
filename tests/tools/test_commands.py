"""The `lite` subcommands that need no board."""

import io
import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from PIL import Image

import lite
from lite.inputs.images import open_picture
from lite_converter import convert
from lite_tools.cli import main
from lite_tools.commands.run import save_outputs
from support.harness.requirements import require_corpus
from support.models.onnx_models import (
    SHAPES_ONNX,
    assert_identical,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
    make_small_cnn,
)
from support.models.onnx_text import parse_onnx_text

SHAPE = (1, 3, 48, 48)


@pytest.fixture
def lite_command(tmp_path, monkeypatch, capsys):
    """Runs `lite` in a directory with `shapes.onnx`, `m.lite` and `x.npy`; returns its output."""
    monkeypatch.chdir(tmp_path)

    def run_command(command_line, status=0):
        assert main(command_line.split()) == status
        output = capsys.readouterr()
        return output.err if status else output.out + output.err

    shutil.copy(SHAPES_ONNX, ".")
    np.save("x.npy", make_random_array(SHAPE))
    convert("shapes.onnx", "m.lite", check=False)
    return run_command


def read_all_files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_run_saves_same_outputs_as_api(lite_command):
    lite_command("compile m.lite --for host,raspberry-pi-4 -o m.litex")
    np.savez("x.npz", picture=make_random_array(SHAPE))
    for command_line in ("m.lite x.npy", "m.lite x.npz --threads 1", "m.litex x.npy --compiled"):
        assert "scores: float32[1,4]" in lite_command(f"run {command_line} -o y.npz")
        assert_identical(
            [np.load("y.npz")["scores"]], lite.load("m.lite").run(make_random_array(SHAPE))
        )


def test_run_prints_one_hint_without_compiler(lite_command, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    output = lite_command("run m.lite x.npy")
    assert output.count(".[jit]") == output.count("lite compile --for") == 1
    assert "scores" in output
    assert ".[jit]" in lite_command("run m.lite x.npy --target cpu", status=1)


def test_convert_and_compile_report_numpy_nodes(lite_command):
    node = make_onnx_node("inject_fault", "x", name="user_node", fault="none")
    Path("user.onnx").write_bytes(make_onnx_model([node], {"x": (4,)}, ["y"]).SerializeToString())
    note = "1 node will run in NumPy ('user_node'): inject_fault has no native kernel"
    option = "--import support.models.board_operators"
    assert note in lite_command(f"convert user.onnx -o user.lite --no-check {option}")
    assert note in lite_command(f"compile user.lite --for host -o user.litex {option}")
    assert "NumPy" not in lite_command("convert shapes.onnx -o m.lite --no-check")


def test_commands_handle_shapes_from_data(lite_command):
    text = """g (float[6, 2] x) => (float[?, 2] y) {
        limit = Constant<value_float = 0.0>()
        axes = Constant<value_ints = [1]>()
        sums = ReduceSum<keepdims = 0>(x, axes)
        is_kept = Greater(sums, limit)
        rows = Compress<axis = 0>(x, is_kept)
        y = MatMul(rows, w)
    }"""
    onnx.save(parse_onnx_text(text, w=make_random_array((2, 2))), "d.onnx")
    lite_command("convert d.onnx -o d.lite --no-check")
    for row_count in (0, 4):
        np.save("x.npy", np.float32([[1, 2]] * row_count + [[-1, 0]] * (6 - row_count)))
        assert f"y: float32[{row_count},2]" in lite_command("run d.lite x.npy -o y.npy")
        assert np.load("y.npy").shape == (row_count, 2)
        assert "GMAC/s" in lite_command("bench d.lite x.npy --seconds 0 --profile")
    assert "a run" in lite_command("bench d.lite --seconds 0")
    report = json.loads(lite_command("inspect d.lite --json"))
    assert (report["macs"], report["arena_bytes"], report["has_data_dims"]) == (24, None, True)
    assert "depends on the data" in lite_command("inspect d.lite")


def test_bench_profile_reports_each_node(lite_command):
    report = json.loads(lite_command("bench m.lite --seconds 0 --profile --json"))
    assert (report["target"], report["threads"]) == ("cpu", 1)
    assert sum(row["share"] for row in report["profile"]) == pytest.approx(1)
    assert all(row["gmacs_per_second"] > 0 for row in report["profile"] if "conv" in row["ops"])
    table = lite_command("bench m.lite --seconds 0 --profile")
    shares = [float(x) for x in re.findall(r"s +([\d.]+)% ", table)]
    assert "GMAC/s" in table and len(shares) == len(report["profile"])
    assert shares == sorted(shares, reverse=True)


@pytest.mark.parametrize(
    ("is_terminal", "delay_seconds", "is_shown"),
    [(True, 0, True), (False, 0, False), (True, 1e9, False)],
)
def test_compile_shows_progress_only_if_long_and_on_terminal(
    lite_command, monkeypatch, is_terminal, delay_seconds, is_shown
):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("lite_tools.compile_progress._DELAY_SECONDS", delay_seconds)
    lite_command("compile m.lite --for x86-64 -o m.litex")
    assert ("compiling kernels for x86-64" in stream.getvalue()) == is_shown
    assert "\n" not in stream.getvalue()


def test_inspect_evaluates_upper_bounds(lite_command):
    Path("cnn.onnx").write_bytes(make_small_cnn(("n", 3, "h", 8)).SerializeToString())
    lite_command("convert cnn.onnx -o cnn.lite --input-shape x=1,3,4..16,8")
    report = json.loads(lite_command("inspect cnn.lite --json"))
    predictor = lite.load("cnn.lite")
    predictor.run(make_random_array((1, 3, 16, 8)))
    # The two layers share one bias of zeros.
    assert (report["macs"], report["weight_bytes"]) == (8 * 128 * 36, 4 * 8 * 37)
    assert report["arena_bytes"] == predictor.arena_bytes
    assert report["inputs"][0]["shape"] == [1, 3, "h=4..16", 8]
    assert "close across targets" in lite_command("inspect cnn.lite")


def test_inspect_reports_int8_model_as_identical(lite_command):
    np.save("samples.npy", np.abs(make_random_array((40, *SHAPE))).clip(0, 1))
    lite_command("convert shapes.onnx -o q.lite --quantize int8 --calibration samples.npy")
    assert json.loads(lite_command("inspect q.lite --json"))["identical_across_targets"]
    native, reference = (
        lite.load("q.lite", name).run(make_random_array(SHAPE)) for name in ("cpu", "numpy")
    )
    assert_identical(native, reference)


def test_targets_suggests_valid_cpu_name(lite_command):
    name = lite_command("targets").split("--for ")[1].split()[0]
    lite_command(f"compile m.lite --for {name} -o m.litex")
    assert lite.load_compiled("m.litex").target == "cpu"


def test_inspect_counts_nodes_in_branches(lite_command):
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 17]> g (bool c, float[3] x) => (float[3] y) {
        y = If(c) <
            then_branch = a () => (float[3] p) <float[3] v = {1, 2, 3}> {p = Add(x, v)},
            else_branch = b () => (float[3] q) <float[3] w = {4, 5, 6}> {q = Mul(x, w)}
        >}"""
    )
    onnx.save(model, "if.onnx")
    convert("if.onnx", "if.lite")
    report = json.loads(lite_command("inspect if.lite --json"))
    assert {"if", "add", "multiply"} <= set(report["operators"])
    assert report["weight_bytes"] == 24


def test_help_does_not_import_numpy():
    script = "import sys; sys.modules['numpy'] = None; import lite_tools.__main__"
    assert "inspect" in subprocess.check_output([sys.executable, "-c", script, "-h"], text=True)


def test_run_prints_detections(lite_command, converted):
    model = converted("tflite/support_ssd_mobilenet_v1_quant.tflite")
    title, headers, first, *rest = lite_command(
        f"run {model} {require_corpus('images/face.jpg')}"
    ).splitlines()
    assert (title, headers.split()[:3], len(rest)) == (
        "detections: 10",
        ["class", "score", "x0"],
        9,
    )
    kind, *numbers, name = first.split()
    assert (kind, name) == ("[0]", "person")
    scales = (1, *open_picture(require_corpus("images/face.jpg")).size * 2)
    assert np.array(numbers, float) / scales == pytest.approx(
        [0.67, 0.02, 0.19, 0.48, 0.98], abs=0.05
    )


def test_bench_finds_accepted_sample_rate(lite_command, converted):
    shapes = "--input-shape input=1,576 --input-shape state=2,1,128"
    command_line = f"bench {converted('onnx/silero_vad.onnx')} --target numpy --seconds 0 {shapes}"
    assert "a run" in lite_command(command_line)


CONTROL_CODES = "\x1b]0;a\x07\x1b[2J\x9b1m\r\b\x7f\u202e"
ESCAPED = CONTROL_CODES.encode("unicode_escape").decode()


@pytest.mark.parametrize(
    ("command_line", "status"),
    [
        ("inspect odd.lite", 0),
        ("run odd.lite two.npy -o y.npz", 0),
        ("bench odd.lite --seconds 0 --profile --input-shape 2,4", 0),
        ("convert odd.onnx -o q.lite --quantize int8 --calibration many.npy --min-snr 1", 0),
        ("convert unknown.onnx -o q.lite", 1),
        ("convert odd.onnx -o q.lite --outputs absent", 1),
        ("convert odd.onnx -o q.lite --input-shape 2,5", 1),
        ("run odd.lite x.npy", 1),
        ("run odd.lite", 1),
        ("bench odd.lite --input-shape 2,5", 1),
    ],
)
def test_commands_escape_control_codes_from_model(lite_command, command_line, status):
    for name, kind in (("unknown.onnx", f"Spin{CONTROL_CODES}"), ("odd.onnx", "MatMul")):
        nodes = [
            onnx.helper.make_node(
                kind, [f"x{CONTROL_CODES}", "w"], [f"y{CONTROL_CODES}"], f"n{CONTROL_CODES}"
            )
        ]
        model = make_onnx_model(
            nodes,
            {f"x{CONTROL_CODES}": (f"n{CONTROL_CODES}", 4)},
            [f"y{CONTROL_CODES}"],
            {"w": make_random_array((4, 1))},
        )
        Path(name).write_bytes(model.SerializeToString())
    np.save("two.npy", make_random_array((2, 4)))
    np.save("many.npy", make_random_array((8, 2, 4)))
    convert("odd.onnx", "odd.lite", check=False)
    output = lite_command(command_line, status)
    assert output.replace("\n", "").isprintable()
    assert "\\x1b[2J" in output or "--outputs" in command_line


def test_parser_escapes_control_codes_in_arguments(capsys):
    with pytest.raises(SystemExit):
        main(["targets", CONTROL_CODES])
    assert ESCAPED in capsys.readouterr().err


def test_save_outputs_keeps_duplicate_and_unprintable_names(tmp_path):
    names = ["file", "y:3", "y", "y", "a\0b", "a\0c"]
    specs = [lite.TensorSpec(name, np.dtype(int), ()) for name in names]
    save_outputs(tmp_path / "y.npz", specs, np.arange(6))
    keys = ["file", "y:3", "y", "y:3:3", "a\\x00b", "a\\x00c"]
    assert dict(np.load(tmp_path / "y.npz")) == dict(zip(keys, range(6), strict=True))


@pytest.mark.parametrize(
    ("command_line", "causes"),
    [
        ("convert absent.onnx -o m.lite", ["absent.onnx", "No such file"]),
        ("convert photo.png -o m.lite", ["photo.png", "not an ONNX"]),
        ("convert empty.onnx -o new.lite", ["empty.onnx", "not an ONNX"]),
        ("convert cut.onnx -o m.lite", ["cut.onnx", "truncated"]),
        ("convert cut.tflite -o m.lite", ["cut.tflite", "truncated"]),
        ("convert m.lite -o new.lite", ["already converted"]),
        (
            "convert odd.onnx -o m.lite",
            ["2 operators", "Fold (2 nodes, first: a)", "Spin (1 node: y)"],
        ),
        ("convert shapes.onnx -o shapes.onnx", ["would replace"]),
        ("convert shapes.onnx -o absent/m.lite", ["cannot write absent/m.lite"]),
        ("convert shapes.onnx -o m.lite --input-shape picture=1,4,48,48", ["must be 3", "is 4"]),
        ("convert shapes.onnx -o m.lite --input-shape image=1,3,8,8", ["'image'", "'picture'"]),
        ("convert shapes.onnx -o m.lite --quantize int8", ["--calibration"]),
        (
            "convert shapes.onnx -o m.lite --quantize int8 --calibration flat.npy",
            ["float32[1,3,48,48]"],
        ),
        ("run absent.lite x.npy", ["absent.lite", "No such file"]),
        ("run shapes.onnx x.npy", ["shapes.onnx", "lite convert"]),
        ("run m.lite", ["1 inputs", "picture"]),
        ("run m.lite flat.npy -o y.npz", ["float32[1,3,48,48]", "float32[2,5]"]),
        ("run m.lite bytes.npy -o y.npz", ["float32[1,3,48,48]", "uint8"]),
        ("run m.lite shapes.onnx", ["shapes.onnx is not an image", ".npy"]),
        ("run m.lite absent.png", ["absent.png", "No such file"]),
        ("run m.lite header.npy", ["header.npy", "not a complete"]),
        ("run m.lite text.npz", ["float32[1,3,48,48]"]),
        ("run m.lite x.npy -o x.npy", ["would replace"]),
        ("run m.lite x.npy --compiled", ["without --compiled"]),
        ("compile m.lite --for pi -o m.litex", ["'pi'", "raspberry-pi-4"]),
    ],
)
def test_command_error_names_cause_and_modifies_no_file(lite_command, command_line, causes):
    nodes = [
        make_onnx_node("Fold", "x", "a"),
        make_onnx_node("Fold", "a", "b"),
        make_onnx_node("Spin", "b"),
    ]
    Path("odd.onnx").write_bytes(make_onnx_model(nodes, {"x": (1,)}).SerializeToString())
    Path("empty.onnx").touch()
    Path("cut.onnx").write_bytes(SHAPES_ONNX.read_bytes()[:5000])
    Path("cut.tflite").write_bytes(b"\x1c\0\0\0TFL3\0\0")
    Image.new("RGB", (4, 4)).save("photo.png")
    np.save("flat.npy", make_random_array((2, 5)))
    np.save("bytes.npy", np.zeros(SHAPE, np.uint8))
    Path("header.npy").write_bytes(Path("x.npy").read_bytes().replace(b"}", b"("))
    with zipfile.ZipFile("text.npz", "w") as archive:
        archive.writestr("picture", "no array")
    before = read_all_files()
    message = lite_command(command_line, status=1)
    assert message.startswith("error: ")
    assert [cause for cause in causes if cause not in message] == []
    assert read_all_files() == before


@pytest.mark.parametrize(
    "command_line",
    ["", "convert", "run m.lite --threads 0", "fly", "board run m.lite --port x --half"],
)
def test_usage_error_exits_with_status_2(command_line):
    with pytest.raises(SystemExit, match="2"):
        main(command_line.split())


def test_run_writes_npy_file_only_for_single_output(lite_command):
    lite_command("run m.lite x.npy -o y.npy")
    assert_identical([np.load("y.npy")], lite.load("m.lite").run(make_random_array(SHAPE)))
    nodes = [make_onnx_node("Relu", "x", "a"), make_onnx_node("Neg", "x", "b")]
    onnx.save(make_onnx_model(nodes, {"x": SHAPE}, ["a", "b"]), "two.onnx")
    convert("two.onnx", "two.lite", check=False)
    assert "-o z.npz" in lite_command("run two.lite x.npy -o z.npy", status=1)
    assert not Path("z.npy").exists()


@pytest.mark.parametrize("shape", ["1x3x6x8", "x=1X3X6X8", "[1,3,6,8]", "1 3 6 8"])
def test_input_shape_accepts_common_spellings(lite_command, shape):
    onnx.save(make_small_cnn(("n", 3, "h", "w")), "cnn.onnx")
    lite_command(f"convert --input-shape {shape} cnn.onnx -o cnn.lite --no-check")
    assert lite.load("cnn.lite", "numpy").inputs[0].shape == (1, 3, 6, 8)
    assert "a run" in lite_command(
        f"bench cnn.lite --target numpy --seconds 0 --input-shape {shape}"
    )


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "a Git LFS pointer"),
        ("\n\n\n<!DOCTYPE html>\n<html></html>", "an HTML page"),
    ],
)
@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("convert {} -o new.lite", "bad.onnx"),
        ("convert {} -o new.lite", "bad.tflite"),
        ("convert paddle -o new.lite", "paddle/inference.pdmodel"),
        ("convert shapes.onnx -o new.lite --labels {}", "bad.txt"),
        ("inspect {}", "bad.lite"),
        ("run {} x.npy --compiled", "bad.litex"),
        ("run m.lite {}", "bad.npy"),
        ("run m.lite {}", "bad.jpg"),
    ],
)
def test_error_identifies_failed_download(lite_command, command, path, contents, cause):
    Path("paddle").mkdir()
    Path(path).write_text(contents)
    assert f"{path} is {cause}" in lite_command(command.format(path), status=1)


def test_output_does_not_overwrite_imported_module(lite_command, monkeypatch):
    Path("my_operators.py").write_text("VERSION = 1\n")
    monkeypatch.syspath_prepend(Path.cwd())
    command = "convert shapes.onnx --import my_operators -o my_operators.py"
    assert "would replace" in lite_command(command, status=1)
    assert Path("my_operators.py").read_text() == "VERSION = 1\n"
