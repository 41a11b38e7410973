"""Models that Paddle itself built, saved and ran: see `record.py`."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import lite
from lite_converter import convert
from support.models.onnx_models import assert_close
from support.models.paddle_files import get_lod, run_recorded_inputs

ARCHIVES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.zip"))}
MODELS = [
    (format_name, directory.name)
    for format_name, path in ARCHIVES.items()
    for directory in zipfile.Path(path).iterdir()
]


def convert_recorded_model(format_name, name, directory):
    """Convert the archived model `name`, and return its path and the recorded arrays."""
    with zipfile.ZipFile(ARCHIVES[format_name]) as archive:
        archive.extractall(directory)
    convert(directory / name, directory / "m.lite")
    return directory / "m.lite", dict(np.load(directory / name / "expected.npz"))


@pytest.mark.parametrize(("format_name", "name"), MODELS)
def test_recorded_model_matches_paddle(format_name, name, target, tmp_path):
    path, recorded = convert_recorded_model(format_name, name, tmp_path)
    for index, result in enumerate(run_recorded_inputs(lite.load(path, target), recorded)):
        print("output", index)
        assert_close([result.data], [recorded[f"out{index}"]], 1e-5)
        assert result.lod == get_lod(recorded, f"out{index}")


def test_fake_quantized_layers_accumulate_integers(tmp_path):
    path, _ = convert_recorded_model("program_desc", "quantized", tmp_path)
    nodes = lite.load(path, "numpy").executable.graph.nodes
    layers = [node for node in nodes if node.op.op_name in ("conv", "dense")]
    assert [node.op.is_integer(node) for node in layers] == [True] * 6
