"""The examples in C, C++, Go and Rust, each built with its own build system."""

import os
import shlex
import shutil
import sys

import pytest

import lite
from lite.format import read_model
from lite.inputs.random_inputs import generate_sample_inputs
from support.cases.data_shapes import build_case
from support.harness.c_programs import SOURCE_DIRECTORY, CProject, run_command
from support.harness.requirements import require_condition, require_program
from support.models.onnx_models import ROOT

CLASS_COUNT = 12


class Example:
    """A copy of the example `name` in `directory`, with a model, an input and a `lite` command."""

    def __init__(self, name, directory, model_path):
        self.directory = shutil.copytree(ROOT / "examples" / name, directory / name)
        shutil.copy(model_path, self.directory / "model.lite")
        script = directory / "lite"
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m lite_tools "$@"\n')
        script.chmod(0o755)
        self.environment = {**os.environ, "PATH": f"{directory}{os.pathsep}{os.environ['PATH']}"}
        predictor = lite.load(model_path)
        (array,) = generate_sample_inputs(predictor.inputs)
        (self.directory / "input.bin").write_bytes(array.tobytes())
        scores = predictor.outputs[0].quantization.dequantize(predictor.run(array)[0]).ravel()
        self.expected_line = f"{scores.argmax()} {scores.max():.4f} word{scores.argmax()}\n"

    def run(self, *argv):
        return run_command(*argv, cwd=self.directory, env=self.environment)


@pytest.fixture(scope="module")
def model_path(converted, tmp_path_factory):
    labels = tmp_path_factory.mktemp("labels") / "labels.txt"
    labels.write_text("".join(f"word{index}\n" for index in range(CLASS_COUNT)))
    return converted("tflite/tiny_kws_int8.tflite", labels=labels)


def test_c_example_classifies_on_host_and_board(model_path, tmp_path):
    example, make = Example("c", tmp_path, model_path), require_program("make")
    example.run(make)
    assert example.run("./classify", "input.bin") == example.expected_line
    board = CProject(example.directory, "cortex-a72")
    example.run(make, "clean")
    example.run(make, "CPU=raspberry-pi-4", "CC=aarch64-linux-gnu-gcc")
    assert board.run_program("./classify", "input.bin") == example.expected_line


def test_cpp_example_classifies(model_path, tmp_path):
    example, cmake = Example("cpp", tmp_path, model_path), require_program("cmake")
    example.run(cmake, "-B", "build")
    example.run(cmake, "--build", "build")
    assert example.run("build/classify", "input.bin") == example.expected_line


def test_rust_example_classifies(model_path, tmp_path):
    example = Example("rust", tmp_path, model_path)
    output = example.run(require_program("cargo"), "run", "--quiet", "--offline", "input.bin")
    assert output == example.expected_line


def test_go_package_runs_two_models_without_copies(model_path, tmp_path):
    example, go = Example("go", tmp_path, model_path), require_program("go")
    minor_version = int(example.run(go, "env", "GOVERSION").split(".")[1])
    require_condition(minor_version >= 24, "Go 1.24 or later")
    directory, project = example.directory, CProject(example.directory)
    project.add_library("model.a", read_model(model_path))
    project.add_library("growth.a", build_case("growth")[0])
    example.environment |= {
        "CC": "gcc",
        "CGO_ENABLED": "1",
        "CGO_CFLAGS": f"-I{directory}",
        "CGO_LDFLAGS": f"{directory}/model.a {directory}/growth.a",
        "GOTOOLCHAIN": "local",
    }
    assert example.run(go, "run", "./classify", "input.bin") == example.expected_line
    (directory / "contract").mkdir()
    shutil.copy(SOURCE_DIRECTORY / "predictor.go", directory / "contract")
    example.run(go, "run", "./contract")
