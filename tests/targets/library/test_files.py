"""`lite compile` for C: its files, their symbols, the selection of a CPU, and refusals."""

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from lite.dtypes import FLOAT32
from lite.errors import InputError
from lite.format import serialize_model
from lite.ir.graph import Graph
from lite.ir.operator import make_node
from lite.ir.value import Value
from lite.ops.elementwise import Add
from lite_targets.cpu.compiler.library.header import check_library_name, make_library_name
from lite_targets.cpu.compiler.library.interface import FUNCTIONS
from lite_targets.cpu.runtime import host
from lite_tools.cli import main
from support.harness.c_programs import CProject, LibraryCase, run_command
from support.harness.requirements import (
    require_condition,
    require_long_suite,
    require_program,
)
from support.models.board_operators import InjectFault
from support.models.library_models import make_convolution_case, make_quantized_case
from support.models.onnx_models import ROOT


@pytest.fixture
def model_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.lite").write_bytes(serialize_model(make_quantized_case().graph))
    return tmp_path / "m.lite"


def read_global_symbols(path):
    """Return the names of the defined and of the undefined global symbols of the object `path`."""
    with path.open("rb") as stream:
        symbols = list(ELFFile(stream).get_section_by_name(".symtab").iter_symbols())
    symbols = [x for x in symbols if x["st_info"]["bind"] != "STB_LOCAL"]
    undefined = {x.name for x in symbols if x["st_shndx"] == "SHN_UNDEF"}
    return {x.name for x in symbols} - undefined, undefined


@pytest.mark.parametrize(
    ("stem", "expected"),
    [
        ("Face-Detector.v2", "face_detector_v2"),
        ("3d", "model_3d"),
        ("lite", "model_lite"),
        ('x */ "\n', "x"),
        ("模型", "model"),
    ],
)
def test_make_library_name_returns_identifier(stem, expected):
    assert make_library_name(stem) == expected
    check_library_name(expected)
    if stem != expected:
        with pytest.raises(InputError, match="must be a C identifier"):
            check_library_name(stem)


def test_compile_exports_only_prefixed_symbols(model_path, tmp_path, capsys):
    assert main(["compile", "m.lite", "--for", "raspberry-pi-4", "-o", "My net.o"]) == 0
    assert "for cortex-a72 (aarch64); my_net_get_model()" in capsys.readouterr().out
    defined, undefined = read_global_symbols(tmp_path / "My net.o")
    assert defined == {f"my_net_{name}" for name in ("get_model", *FUNCTIONS)}
    assert undefined == {"calloc", "free", "memcpy"}
    assert "#define MY_NET_ARENA_BYTES " in (tmp_path / "My net.h").read_text("ascii")


def test_compile_imports_only_memcpy_without_heap_and_threads(model_path, tmp_path):
    model_path.write_bytes(serialize_model(make_convolution_case().graph))
    options = ["--no-heap", "--no-threads", "--name", "model"]
    assert main(["compile", "m.lite", "--for", "x86-64", "-o", "model.o", *options]) == 0
    assert read_global_symbols(tmp_path / "model.o")[1] <= {"memcpy"}
    require_condition(host.detect_machine().architecture == "x86_64", "an x86-64 machine")
    project = CProject(tmp_path)
    program = project.build_program(ROOT / "examples/c/classify.c", "model.o")
    (tmp_path / "input.bin").write_bytes(bytes(4 * 16 * 80 * 80))
    assert project.run_program(program, "input.bin") == "0 0.0000 \n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.lite --for cortex-a7,cortex-a53 -o m.o", "one architecture, got arm, aarch64"),
        ("m.lite --for cortex-a7 -o m.o --name a;b", "must be a C identifier"),
        ("m.lite --for cortex-a7 -o m.litex --no-heap", "require an output that ends with"),
        ("m.lite --for cortex-a7 -o own.a", "own.h, which edgelite did not generate"),
        ("m.lite --for cortex-a7 -o missing/m.so", "cannot write"),
        ("input.h --for cortex-a7 -o input.o", "would replace input.h"),
        ("input.so --for cortex-a7 -o input.so", "would replace input.so"),
        ("custom.lite --for cortex-a7 -o m.o", "the operator 'inject_fault' of node 'y'"),
    ],
)
def test_compile_refusal_changes_no_file(arguments, message, model_path, tmp_path, capsys):
    x = Value("x", FLOAT32, (2,))
    node = make_node("y", InjectFault("none"), [x])
    (tmp_path / "custom.lite").write_bytes(serialize_model(Graph([x], node.outputs, [node])))
    for name in ("input.h", "input.so", "own.h", "m.o"):
        (tmp_path / name).write_bytes(model_path.read_bytes())
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["compile", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize(
    ("core", "cpu_names", "expected"),
    [
        (
            "host",
            ["x86-64-v2", "x86-64-v4", "alderlake", "x86-64-v3"],
            {
                "Haswell": "x86-64-v3",
                "Haswell,-xsave": "x86-64-v2",
                "Nehalem": "x86-64-v2",
                "qemu64": "this CPU cannot run code for x86-64-v4 (sse2 ",
            },
        ),
        (
            "cortex-a53",
            ["cortex-a76", "cortex-a710"],
            {"max": "cortex-a710", "cortex-a76": "cortex-a76", "cortex-a53": "this CPU cannot"},
        ),
        (
            "cortex-a7",
            ["cortex-a9", "cortex-a7"],
            {"cortex-a7": "cortex-a7", "cortex-a9": "cortex-a9", "cortex-a9,neon=off": "this CPU"},
        ),
    ],
)
def test_library_selects_code_for_emulated_cpu(core, cpu_names, expected, tmp_path):
    require_condition(host.detect_machine().architecture == "x86_64", "an x86-64 machine")
    project = CProject(tmp_path, core)
    project.add_library("model.a", make_quantized_case().graph, cpu_names)
    program = project.build_program("selection.c", "-static")
    emulator = {"host": "x86_64", "cortex-a53": "aarch64", "cortex-a7": "arm"}[core]
    for cpu, output in expected.items():
        argv = (require_program(f"qemu-{emulator}"), "-cpu", cpu, program)
        assert run_command(*argv).startswith(output)


def test_guide_program_runs(tmp_path):
    guide, project = (ROOT / "docs/guide/c-library.md").read_text("utf-8"), CProject(tmp_path)
    (tmp_path / "main.c").write_text(guide.split("```c\n")[1].split("```")[0])
    project.add_library("model.o", make_quantized_case().graph)
    assert project.run_program(project.build_program(tmp_path / "main.c")) == "y has 6 bytes\n"


def test_object_links_into_shared_object_with_lld(tmp_path):
    require_program("ld.lld")
    project = CProject(tmp_path)
    project.add_library("model.o", make_quantized_case().graph)
    run_command("gcc", "-shared", "-fuse-ld=lld", "model.o", "-o", "wrapper.so", cwd=tmp_path)
    project.library_names = ["wrapper.so"]
    assert project.run_program(project.build_program("selection.c")) == host.require_cpu().name


@pytest.mark.parametrize("suffix", ["a", "so"])
def test_library_has_100_mb_of_weights_in_read_only_data(suffix, tmp_path):
    require_long_suite()
    weights = np.random.default_rng(0).integers(0, 256, (10_000, 10_000), np.uint8)
    x = Value("x", weights.dtype, (10_000,))
    node = make_node("y", Add(), [x, Value.from_array("weights", weights)])
    case, project = (
        LibraryCase(Graph([x], node.outputs, [node]), [[weights[7]]]),
        CProject(tmp_path),
    )
    project.add_library(f"large.{suffix}", case.graph)
    program = project.build_program("replay.c")
    results = project.replay({"large": case}, program, mode_count=1)
    assert np.array_equal(results["large"][0][0][0], weights + weights[7])
    with (program if suffix == "a" else tmp_path / "large.so").open("rb") as stream:
        sections = ELFFile(stream).iter_sections()
        assert [x.name for x in sections if x["sh_size"] >= weights.size] == [".rodata"]
    for path in tmp_path.iterdir():
        path.unlink()
