import subprocess

import numpy as np
import pytest

import lite
from lite.format import container, read_model, serialize_model
from lite.format.writer import encode_empty_description, write_graphs
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from support.cases.kernels import FAMILIES, make_case
from support.harness.requirements import require_condition, require_program
from support.models.onnx_models import ROOT, assert_identical, convert_to_bytes, make_small_cnn

FLATC_VERSION = "2.0.8"


def test_generated_bindings_match_schema(tmp_path):
    flatc, directory = require_program("flatc"), ROOT / "lite" / "format"
    require_condition(
        FLATC_VERSION in subprocess.check_output([flatc, "--version"], text=True),
        f"flatc {FLATC_VERSION}",
    )
    subprocess.run(
        [flatc, "--python", "--gen-onefile", "-o", tmp_path, directory / "schema.fbs"], check=True
    )
    assert (tmp_path / "schema_generated.py").read_text() == (
        directory / "schema_generated.py"
    ).read_text()


@pytest.mark.parametrize("family", FAMILIES)
def test_graph_round_trips_through_file(family):
    for seed in (0, 1, 7):
        case = make_case(family, seed)
        contents = serialize_model(case.graph)
        assert serialize_model(read_model(contents)) == contents
        assert_identical(lite.load(contents, "numpy").run(case.inputs), case.compute_expected())


def test_read_model_rejects_bit_flip_and_truncation():
    contents = convert_to_bytes(make_small_cnn())
    for bit in range(8 * len(contents)):
        corrupt = bytearray(contents)
        corrupt[bit // 8] ^= 1 << bit % 8
        with pytest.raises(lite.MalformedModelError):
            read_model(corrupt)
    for end in range(len(contents)):
        with pytest.raises(lite.MalformedModelError):
            read_model(contents[:end])
    with pytest.raises(lite.MalformedModelError, match="truncated"):
        read_model(contents[:-100])


def test_load_rejects_bit_flip_of_cached_model(tmp_path):
    contents, path = bytearray(convert_to_bytes(make_small_cnn())), tmp_path / "model"
    compiled = lite.load(contents, "cpu").executable.serialize()
    for load, file in ((lite.load, contents), (lite.load_compiled, compiled)):
        for offset in range(len(file) - 1, 16, -len(file) // 40):
            file[offset] ^= 16
            path.write_bytes(file)
            file[offset] ^= 16
            with pytest.raises(lite.MalformedModelError, match=r"corrupt|truncated"):
                load(path)


def test_load_compiled_reports_other_release_before_decoding(monkeypatch):
    executable = lite.load(convert_to_bytes(make_small_cnn()), "cpu").executable
    monkeypatch.setattr("lite.format.litex_writer.__version__", "9.0")
    # Release 0.1 had no trailer.
    old_description = encode_empty_description(0, container.LITEX, "9.0")
    for contents in (executable.serialize(), b"".join(container.append_crc([old_description]))):
        with pytest.raises(lite.UnsupportedError, match=r"edgelite '9\.0'.*`lite compile` again"):
            lite.load_compiled(contents)


def test_load_reports_newer_format_version(monkeypatch):
    contents = convert_to_bytes(make_small_cnn())
    monkeypatch.setattr(container, "VERSION", 0)
    with pytest.raises(lite.UnsupportedError, match=r"has format 1 .* upgrade edgelite"):
        read_model(contents)


def find_conv(graph):
    return next(node for node in graph.nodes if node.op.op_name == "conv")


def set_conv_attributes(graph, **attributes):
    find_conv(graph).op = find_conv(graph).op.replace(**attributes)


def set_quantization(value, *arguments):
    value.dtype, value.quantization = np.dtype(np.int8), Quantization.from_scale(*arguments)


@pytest.mark.parametrize(
    ("corrupt_graph", "message"),
    [
        (lambda g: g.nodes.reverse(), "before it is computed"),
        (lambda g: g.nodes.append(g.nodes[-1]), "already has a value"),
        (lambda g: g.outputs.append(Value("z", np.dtype(np.float32), ())), "no node computes"),
        (lambda g: setattr(find_conv(g).output, "shape", (1, 9, 9, 8)), "is declared"),
        (lambda g: find_conv(g).inputs.pop(), "expected 3 inputs, got 2"),
        (lambda g: set_conv_attributes(g, strides=(0, 1)), "positive strides"),
        (lambda g: set_conv_attributes(g, pads=(-1, 1, 3, 1)), "padding must be at least 0"),
        (lambda g: set_conv_attributes(g, groups="many"), "'groups' of conv has the wrong type"),
        (lambda g: set_conv_attributes(g, groups=True), "'groups' of conv has the wrong type"),
        (lambda g: set_quantization(find_conv(g).output, 0.0), "scale outside"),
        (lambda g: set_quantization(find_conv(g).output, 1.0, 300), "zero point outside"),
        (lambda g: set_quantization(find_conv(g).output, [1.0, 2.0], 0, 3), "do not match axis 3"),
    ],
)
def test_verifier_rejects_invalid_graph(corrupt_graph, message):
    graph = read_model(convert_to_bytes(make_small_cnn()))
    corrupt_graph(graph)
    with pytest.raises(lite.MalformedModelError, match=message):
        lite.load(write_graphs([graph], container.LITE))


def test_lite_file_cannot_contain_code(monkeypatch):
    executable = lite.load(convert_to_bytes(make_small_cnn()), "cpu").executable
    with pytest.raises(lite.MalformedModelError, match="load_compiled"):
        lite.load(executable.serialize())
    graph = read_model(convert_to_bytes(make_small_cnn()))
    monkeypatch.setattr(type(graph.nodes[0].op), "op_name", "cpu_model")
    with pytest.raises(lite.UnsupportedError, match="cpu_model"):
        lite.load(write_graphs([graph], container.LITE))
