"""Each model in the corpus's `regressions` directory reproduces its recorded outputs."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import lite
from benchmarks.corpus import CORPUS_DIRECTORY
from lite.format import read_model
from lite_converter import convert
from lite_targets.cpu.cross import compile_for_cpus
from support.harness.arm import EmulatedBoard
from support.harness.requirements import require_corpus
from support.models.onnx_models import run_onnx_runtime

# ONNX Runtime's optimizer rounded this model's input to 8 bits, which moved its recorded output by
# more than the recorded tolerance. The reference is ONNX Runtime without optimization instead.
APPROXIMATE_RECORDINGS = {"dequantize_int4"}
MAX_EMULATED_BYTES = 400_000


def list_sources():
    """Return the corpus's names of the models that have a recording."""
    paths = sorted((CORPUS_DIRECTORY / "regressions").glob("*/*"))
    sources = [x for x in paths if x.suffix != ".npz" and x.with_suffix(".npz").exists()]
    return [path.relative_to(CORPUS_DIRECTORY).as_posix() for path in sources] or ["absent"]


def load_recording(name):
    """Return the inputs of the model `name`, and its expected outputs with their tolerances."""
    source = require_corpus(name)
    recording = dict(np.load(source.with_suffix(".npz")))
    if source.stem in APPROXIMATE_RECORDINGS:
        model = onnx.load(source)
        (exact,) = run_onnx_runtime(model, {model.graph.input[0].name: recording["input_0"]})
        recording |= {"output_0": exact, "atol": [1e-5]}
    input_count = sum(key.startswith("input_") for key in recording)
    inputs = [recording[f"input_{index}"] for index in range(input_count)]
    return inputs, [(recording[f"output_{i}"], atol) for i, atol in enumerate(recording["atol"])]


def assert_recorded(results, expectations):
    for actual, (expected, atol) in zip(results, expectations, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual.astype(float), expected, rtol=0, atol=atol)


@pytest.mark.parametrize("name", list_sources())
def test_regression_model_matches_recorded_outputs_in_one_native_call(name, tmp_path):
    inputs, expectations = load_recording(name)
    convert(require_corpus(name), tmp_path / "model.lite")
    for target in ("numpy", "cpu"):
        predictor = lite.load(tmp_path / "model.lite", target)
        assert_recorded(predictor.run(inputs), expectations)
    assert [node.op.op_name for node in predictor.executable.graph.nodes] == ["cpu_model"]


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="the recording is approximate")
@pytest.mark.parametrize("stem", sorted(APPROXIMATE_RECORDINGS))
def test_regression_model_matches_approximate_recording(stem, converted):
    name = f"regressions/coverage/{stem}.onnx"
    recording = np.load(require_corpus(name).with_suffix(".npz"))
    results = lite.load(converted(name)).run(recording["input_0"])
    assert_recorded(results, [(recording["output_0"], recording["atol"][0])])


@pytest.mark.parametrize("core", ["cortex-a7", "cortex-a53"])
def test_regression_models_match_recorded_outputs_on_arm(core, converted, tmp_path):
    board = EmulatedBoard(tmp_path, core)
    for name in list_sources():
        if require_corpus(name).stat().st_size <= MAX_EMULATED_BYTES:
            contents = compile_for_cpus(read_model(converted(name)), [core])
            board.add_case(f"{Path(name).stem}.litex", contents, *load_recording(name), False)
    for (path, (expectations, _)), results in zip(
        board.cases.items(), board.run_cases(), strict=True
    ):
        print("comparing", path.name)
        assert_recorded(results, expectations)
