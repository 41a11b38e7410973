"""C programs for Windows that link models as DLLs, against Python on this machine."""

import re
from pathlib import Path

import pytest

from lite.format import serialize_model
from lite_tools.cli import main
from support.harness.c_programs import SOURCE_DIRECTORY, CProject, run_command
from support.harness.requirements import require_program
from support.models.library_models import make_library_cases
from support.models.onnx_models import assert_identical

TOOL_PREFIX = "x86_64-w64-mingw32-"


def compile_model(model_path, output_path, *options, cpus="host"):
    return main(["compile", str(model_path), "--for", cpus, "-o", str(output_path), *options])


class WindowsProject(CProject):
    """MinGW builds the programs, and Wine runs them."""

    def __init__(self, directory, wine_directory):
        super().__init__(directory)
        self._compiler_prefix, self._emulator = TOOL_PREFIX, (wine_directory / "wine",)

    def add_dll(self, stem, graph, *options, cpus="host"):
        """Write `stem`.dll with `lite compile`, and link later programs to its import library."""
        model_path = self.directory / f"{stem}.lite"
        model_path.write_bytes(serialize_model(graph))
        assert compile_model(model_path, model_path.with_suffix(".dll"), *options, cpus=cpus) == 0
        self.register_library(f"{stem}.lib")

    def build_program(self, *arguments, **options):
        return super().build_program(*arguments, **options).with_suffix(".exe")


@pytest.fixture(scope="module")
def cases():
    return make_library_cases()


@pytest.fixture(scope="module")
def project(cases, wine_directory, tmp_path_factory):
    project = WindowsProject(tmp_path_factory.mktemp("dlls"), wine_directory)
    for name, case in cases.items():
        project.add_dll(name, case.graph)
    return project


def check_replay(project, cases, program):
    """Assert that `program`, a build of `replay.c`, gives Python's bytes for `cases`."""
    results = project.replay(cases, program)
    for name, case in cases.items():
        expected_steps = case.compute_expected()
        for steps in results[name]:
            for outputs, expected in zip(steps, expected_steps, strict=True):
                assert_identical(outputs, expected)


def test_dlls_give_same_bytes_as_python(project, cases):
    check_replay(project, cases, project.build_program("replay.c"))


def test_dlls_implement_whole_interface(project):
    project.run_program(project.build_program("interface.c", "-O2"))


def test_dlls_run_on_concurrent_threads(project):
    project.run_program(project.build_program("concurrent.c", "-O2", "-pthread", "-static"))


def test_dll_imports_only_kernel32_and_has_no_writable_section(project):
    objdump = require_program(f"{TOOL_PREFIX}objdump")
    listing = run_command(objdump, "-ph", project.directory / "convolution.dll")
    assert re.findall(r"DLL Name: (\S+)", listing) == ["KERNEL32.dll"]
    assert "CreateThread" in listing
    assert ["READONLY" in flags for flags in re.findall("CONTENTS.*", listing)] == [True] * 3


def test_import_library_works_with_lld_and_long_name(cases, wine_directory, tmp_path):
    name, case = "a_name_that_needs_the_long_name_table", cases["quantized"]
    project = WindowsProject(tmp_path, wine_directory)
    project.add_dll(name, case.graph, "--no-threads", cpus="x86-64,x86-64-v3,znver4")
    check_replay(project, {name: case}, project.build_program("replay.c"))
    # This compiler cannot be told to use another linker, so its command is repeated with lld.
    compiler = f"{TOOL_PREFIX}gcc"
    run_command(compiler, "-c", "-I.", SOURCE_DIRECTORY / "replay.c", cwd=tmp_path)
    names = ["crt2.o", *(f"lib{x}.a" for x in ("mingw32", "gcc", "mingwex", "msvcrt", "kernel32"))]
    runtime = [run_command(compiler, f"-print-file-name={x}").strip() for x in names]
    linker = (require_program("ld.lld"), "-m", "i386pep", "-o", "lld.exe")
    run_command(*linker, "replay.o", f"{name}.lib", *runtime, cwd=tmp_path)
    check_replay(project, {name: case}, tmp_path / "lld.exe")


@pytest.mark.parametrize(
    ("file_name", "cpus", "message"),
    [
        ("m.dll", "raspberry-pi-4", "a DLL must be for x86_64, got cortex-a72"),
        ("ä.dll", "host", "must be ASCII"),
        ("own.dll", "host", "the import library would replace own.lib"),
    ],
)
def test_compile_rejects_dll(cases, file_name, cpus, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("m.lite").write_bytes(serialize_model(cases["total"].graph))
    Path("own.lib").write_bytes(b"!<arch>\nthe user's own")
    assert compile_model("m.lite", file_name, cpus=cpus) == 1
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.lite", "own.lib"]


def test_dll_is_the_same_from_both_systems(cases, windows_cli):
    Path("m.lite").write_bytes(serialize_model(cases["convolution"].graph))
    paths = [Path(f"m.{suffix}") for suffix in ("dll", "lib", "h")]
    assert compile_model("m.lite", "m.dll") == 0
    expected = [path.read_bytes() for path in paths]
    assert "wrote m.dll, m.lib and m.h" in windows_cli("compile m.lite --for host -o m.dll")
    assert [path.read_bytes() for path in paths] == expected
