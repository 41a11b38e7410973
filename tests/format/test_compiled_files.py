"""The `.litex` file: its checksum, its shared blocks, its mapping and the memory that it takes."""

import io
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import lite
from lite.dtypes import FLOAT32
from lite.format import read_model, serialize_model, write_model
from lite.format.checksum import CHUNK_BYTES, update_checksum
from lite.format.litex import read_variant
from lite.format.litex_writer import encode_variants
from lite.ir.graph import Graph
from lite.ir.operator import make_node
from lite.ir.value import Value
from lite.ops.elementwise import Negate
from lite.ops.linear import Dense
from lite_converter.building.builder import Builder
from lite_targets.cpu import CpuTarget
from lite_tools.cli import main
from support.cases.kernels import FAMILIES, make_case
from support.models.onnx_models import assert_identical, make_random_array

WIDTH = 256
LAYER_BYTES = 4 * WIDTH * WIDTH
INPUT = make_random_array((1, WIDTH))


def make_dense_chain(seeds):
    """Return a graph with a dense layer for each of `seeds`, which determines its weights."""
    b, x = Builder(), Value("x", FLOAT32, (1, WIDTH))
    y = x
    for seed in seeds:
        weights = b.add_constant(make_random_array((WIDTH, WIDTH), seed) / 16, FLOAT32)
        y = b.add_op(Dense(), y, weights, b.add_constant(np.zeros(WIDTH), FLOAT32))
    return b.build_graph([x], [("y", y)])


def compile_dense_chain(seeds):
    return lite.load(serialize_model(make_dense_chain(seeds)), "cpu")


@pytest.fixture(scope="module")
def predictor():
    return compile_dense_chain(range(4))


@pytest.mark.parametrize("family", FAMILIES)
def test_numpy_executable_round_trips_through_compiled_file(family):
    case = make_case(family, 0)
    contents = lite.Executable.from_graph(case.graph).serialize()
    loaded = lite.load_compiled(contents)
    assert_identical(loaded.run(case.inputs), case.compute_expected())
    assert serialize_model(loaded.executable.graph) == serialize_model(case.graph)


def test_checksum_detects_reordered_and_compensating_errors():
    random = np.random.default_rng(0)
    words = random.integers(0, 2**63, CHUNK_BYTES // 8 - 3, np.uint64)
    expected = update_checksum(words.view(np.uint8), 0)
    for distance in (1, 7, 512, 513, 1024):
        first, swapped, compensated = random.integers(words.size - 1024), words.copy(), words.copy()
        swapped[[first, first + distance]] = words[[first + distance, first]]
        compensated[first] += 1
        compensated[first + distance] -= 1
        for corrupt in (swapped, compensated):
            assert update_checksum(corrupt.view(np.uint8), 0) != expected


@pytest.mark.parametrize("mmap", [False, True])
def test_load_compiled_rejects_corruption_in_any_chunk(predictor, tmp_path, mmap):
    contents, path = predictor.executable.serialize(), tmp_path / "m.litex"
    for offset in [*range(20, len(contents), CHUNK_BYTES // 2), *range(-36, 0, 5)]:
        contents[offset] ^= 1
        path = path.with_stem(str(offset))  # Windows cannot overwrite a mapped file.
        path.write_bytes(contents)
        contents[offset] ^= 1
        with pytest.raises(lite.MalformedModelError, match=r"corrupt|truncated"):
            lite.load_compiled(path, mmap=mmap)


def test_load_compiled_rejects_file_of_modified_installation(predictor, monkeypatch):
    contents = predictor.executable.serialize()
    monkeypatch.setattr(lite.TensorSpec, "__match_args__", ("name",))
    with pytest.raises(lite.UnsupportedError, match=r"TensorSpec.*`lite compile` again"):
        lite.load_compiled(contents)


def test_equal_layers_share_constants():
    repeated = compile_dense_chain([0, 1, 0, 1, 0, 1])
    assert repeated.executable.variant.session_factory.program.constants.size < 2.1 * LAYER_BYTES
    expected = lite.load(serialize_model(make_dense_chain([0, 1] * 3)), "numpy").run(INPUT)
    np.testing.assert_allclose(repeated.run(INPUT), expected, atol=1e-4)


def test_variants_share_equal_blocks_and_long_metadata(predictor):
    predictors = [predictor, compile_dense_chain([3, 2, 9, 0]), predictor]
    variants = [read_variant(x.executable.serialize()) for x in predictors]
    for variant in variants:
        variant.metadata["tokenizer"] = "é" * (LAYER_BYTES // 2)
    contents = b"".join(encode_variants(variants))
    assert len(contents) < 6.2 * LAYER_BYTES
    for index, expected in enumerate(predictors):
        loaded = lite.Predictor(lite.Executable.from_variant(read_variant(contents, index)))
        assert_identical(loaded.run(INPUT), expected.run(INPUT))
        assert loaded.metadata == variants[0].metadata


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_file_is_mapped_only_on_request(predictor, tmp_path, monkeypatch, capsys):
    predictor.executable.save(path := tmp_path / "m.litex")
    for mmap in (False, True):
        loaded = lite.load_compiled(path, mmap=mmap)
        assert (str(path) in Path("/proc/self/maps").read_text()) == mmap
        compile_dense_chain([0]).executable.save(path.with_stem("new"))
        assert_identical(loaded.run(INPUT), predictor.run(INPUT))
    path.with_stem("new").replace(path)
    assert_identical(loaded.run(INPUT), predictor.run(INPUT))
    with pytest.raises(lite.InputError, match="mmap requires the path"):
        lite.load_compiled(path.read_bytes(), mmap=True)
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", INPUT)
    assert main(["run", "m.litex", "x.npy", "--compiled", "--mmap"]) == 0
    assert main(["run", "m.litex", "x.npy", "--mmap"]) == 1
    assert "--mmap requires --compiled" in capsys.readouterr().err


class DiscardingStream(io.RawIOBase):
    def write(self, chunk):
        return len(chunk)


def test_writers_do_not_copy_weights(predictor):
    graph = read_model(contents := serialize_model(make_dense_chain(range(4))))
    predictor.executable.save(DiscardingStream())  # This imports the writer.
    tracemalloc.start()
    try:
        assert write_model(graph, DiscardingStream()) == len(contents)
        predictor.executable.save(DiscardingStream())
        assert tracemalloc.get_traced_memory()[1] < CHUNK_BYTES + LAYER_BYTES
    finally:
        tracemalloc.stop()


def test_compiled_file_keeps_long_node_name():
    x = Value("x", np.dtype("float32"), (3,))
    node = make_node("n" * 5000, Negate(), [x])
    contents = CpuTarget().compile(Graph([x], node.outputs, [node])).serialize()
    predictor = lite.load_compiled(contents)
    assert predictor.placement[0].name == node.name
    assert predictor.run(np.float32([1, 2, 3]))[0].tolist() == [-1, -2, -3]
