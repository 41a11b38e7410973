"""Convert, quantize, run and time the shape classifier, showing each `lite` command."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from pictures import LABELS, draw_shape

from lite_tools.cli import main as lite

MODEL = Path(__file__).resolve().with_name("shapes.onnx")
COMMANDS = (
    "convert shapes.onnx -o shapes.lite --quantize int8 --calibration drawings"
    " --mean 0 --std 1 --labels labels.txt",
    "run shapes.lite triangle.png",
    "bench shapes.lite",
)


def write_input_files() -> None:
    """Write the model, its labels, calibration images and a test image to the current directory."""
    rng = np.random.default_rng(2)
    shutil.copy(MODEL, ".")
    Path("labels.txt").write_text("\n".join(LABELS))
    Path("drawings").mkdir()
    for index in range(100):
        draw_shape(LABELS[index % len(LABELS)], rng).save(f"drawings/{index}.png")
    draw_shape("triangle", rng).save("triangle.png")


with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
    cleanup.callback(os.chdir, Path.cwd())
    os.chdir(directory)
    write_input_files()
    for command in COMMANDS:
        print(f"\n$ lite {command}")
        if exit_code := lite(command.split()):
            raise SystemExit(exit_code)
