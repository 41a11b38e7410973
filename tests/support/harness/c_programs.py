"""Building and running C programs with compiled models, on this machine or on an emulated one."""

import io
import math
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lite
from lite.ir.graph import Graph
from lite.ir.spec import make_specs
from lite.runtime.lod_plan import LodPlan
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.compiler.library import compile_library
from lite_targets.cpu.compiler.library.interface import DTYPE_NAMES
from lite_targets.cpu.cross import find_library_cpus
from support.harness.requirements import require_program

SOURCE_DIRECTORY = Path(__file__).parents[1] / "c"
WARNINGS = ("-Wall", "-Wextra", "-Wpedantic", "-Werror", "-Wl,--fatal-warnings")
VALGRIND = ("valgrind", "-q", "--error-exitcode=1", "--leak-check=full", "--show-leak-kinds=all")
ALL_MODES = 3
"""The modes of `replay.c`: on the heap, in a caller's arena, and with threads."""
_TIMEOUT_SECONDS = 900
# The prefix of Debian's cross compiler, and the emulator.
_TOOLCHAINS = {
    "arm": ("arm-linux-gnueabihf", "qemu-arm"),
    "aarch64": ("aarch64-linux-gnu", "qemu-aarch64"),
}


class LibraryCase(NamedTuple):
    """A model, and the inputs of consecutive runs: arrays, or `TensorLite`s with LoDs."""

    graph: Graph
    steps: list[list]

    def compute_expected(self):
        """Return the outputs of each step from Python, on this machine."""
        with lite.Predictor(CpuTarget().compile(self.graph)) as predictor:
            return [predictor.run(inputs) for inputs in self.steps]


def run_command(*argv, **options):
    """Run `argv`, assert that it succeeds, and return its standard output."""
    process = subprocess.run(
        argv, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=False, **options
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


class CProject:
    """Libraries and programs in `directory`, for `core`: `host`, or an ARM core to emulate."""

    def __init__(self, directory, core="host"):
        self.directory, self.core, self.library_names = directory, core, []
        self._compiler_prefix, self._emulator = "", ()
        if core != "host":
            triple, emulator = _TOOLCHAINS[find_library_cpus([core])[0].architecture]
            self._compiler_prefix = f"{triple}-"
            self._emulator = (require_program(emulator), "-cpu", core, "-L", f"/usr/{triple}")
        require_program(f"{self._compiler_prefix}gcc")

    def add_library(self, file_name, graph, cpu_names=None):
        """Compile `graph` to `file_name`, and add it to `models.h` and to later programs."""
        path = self.directory / file_name
        library = compile_library(graph, find_library_cpus(cpu_names or [self.core]), path.stem)
        path.write_bytes(b"".join(library.serialize(file_name)))
        path.with_suffix(".h").write_text(library.header)
        self.register_library(file_name)

    def register_library(self, file_name):
        """Add the existing library `file_name` to `models.h` and to later programs."""
        self.library_names.append(file_name)
        stems = [Path(name).stem for name in self.library_names]
        lines = [f'#include "{stem}.h"' for stem in stems]
        lines.append(f"#define MODELS {', '.join(f'{stem}_get_model()' for stem in stems)}\n")
        (self.directory / "models.h").write_text("\n".join(lines))

    def build_program(self, source, *flags, compiler=("gcc", "-std=c11")):
        """Compile `source`, a path or a file of `support/c`, and return the program's path."""
        program = self.directory / f"{Path(source).stem}-{compiler[0]}"
        run_command(
            *(require_program(self._compiler_prefix + compiler[0]), *compiler[1:], *WARNINGS),
            *(*flags, "-I.", SOURCE_DIRECTORY / source, *self.library_names),
            *("-Wl,-rpath,$ORIGIN", "-o", program),
            cwd=self.directory,
        )
        return program

    def run_program(self, *argv):
        """Run `argv` on the core, and return its standard output."""
        return run_command(*self._emulator, *map(str, argv), cwd=self.directory)

    def replay(self, cases, *command, mode_count=ALL_MODES):
        """Run `command`, a build of `replay.c`. Return each case's outputs by mode and by step."""
        for name, case in cases.items():
            (self.directory / f"{name}.in").write_bytes(_encode_steps(case))
        self.run_program(*command, mode_count)
        results = {}
        for name, case in cases.items():
            stream = io.BytesIO((self.directory / f"{name}.out").read_bytes())
            results[name] = [
                [[_read_output(stream) for _ in case.graph.outputs] for _ in case.steps]
                for _ in range(mode_count)
            ]
            assert not stream.read()
        return results


def _encode_steps(case):
    specs = LodPlan.from_specs(make_specs(case.graph.inputs, {}, "inputs"), (), {}).parameters
    arrays = [np.int64(len(case.steps))]
    for inputs in case.steps:
        for spec, tensor in zip(specs, inputs, strict=True):
            arrays.append(np.int64(np.asarray(tensor).shape))
            for level in getattr(tensor, "lod", None) or [[]] * spec.lod_level:
                arrays += [np.int64(len(level)), np.int32(level)]
            arrays.append(np.asarray(tensor, spec.dtype))
    return b"".join(array.tobytes() for array in arrays)


def _read_output(stream):
    dtype_index, rank = np.frombuffer(stream.read(16), np.int64)
    shape, dtype = np.frombuffer(stream.read(8 * rank), np.int64), DTYPE_NAMES[dtype_index]
    contents = stream.read(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(contents, dtype).reshape(shape)
