"""Selecting, checking and mapping compiled code before it first runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lite
from lite.format import read_model
from lite.format.litex import load_variant
from lite_targets.cpu.architectures import aarch64
from lite_targets.cpu.cross import compile_for_cpus
from lite_targets.cpu.runtime import executable_memory, host, libc
from lite_targets.cpu.runtime.systems import linux
from support.models.onnx_models import (
    convert_to_bytes,
    make_small_cnn,
)

# Per board: the kernel's architecture, whether Python is 64-bit, AT_HWCAP and the CPU part number.
BOARDS = {
    "Pi 4, without AES": ("aarch64", True, 0x887, 0xD08),
    "Pi 3": ("aarch64", True, 0x887, 0xD03),
    "Pi 5": ("aarch64", True, 0x10119FFF, 0xD0B),
    "Pi 4, 32-bit system": ("aarch64", False, 0x3FB0D6, 0xD08),
    "Zynq": ("armv7l", False, 0x8B0D6, 0xC09),
    "Pi Zero": ("armv6l", False, 0x81D6, 0xB76),
}


@pytest.fixture(scope="module")
def graph():
    return read_model(convert_to_bytes(make_small_cnn()))


@pytest.fixture
def board_emulator(monkeypatch):
    """A function that makes host detection report the named entry of `BOARDS`."""

    def patch_system(board):
        kernel, is_64_bit, hwcap, part_number = BOARDS[board]
        monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", "", "", kernel)))
        monkeypatch.setattr(sys, "maxsize", 2 ** (63 if is_64_bit else 31) - 1)
        monkeypatch.setattr(libc, "get_auxiliary_value", lambda key: hwcap if key == 16 else 0)
        monkeypatch.setattr(linux, "_read_cpu_info", lambda: {"CPU part": [hex(part_number)]})
        monkeypatch.setattr(host, "detect_machine", host.detect_machine.__wrapped__)

    return patch_system


def get_selected_cpu_name(contents):
    """Return the CPU of the variant that the loader selects from the `.litex` `contents`."""
    return load_variant(contents).session_factory.program.cpu


@pytest.mark.parametrize(
    ("board", "names", "expected_cpu"),
    [
        ("Pi 4, without AES", "raspberry-pi-4", "cortex-a72"),
        ("Pi 4, without AES", "raspberry-pi-5 raspberry-pi-3 raspberry-pi-4", "cortex-a72"),
        ("Pi 3", "raspberry-pi-4 raspberry-pi-3", "cortex-a53"),
        ("Pi 5", "raspberry-pi-4 raspberry-pi-5 x86-64-v2", "cortex-a76"),
        ("Pi 4, 32-bit system", "raspberry-pi-4", "cortex-a7"),
        ("Zynq", "cortex-a7 pynq-z2 raspberry-pi-zero", "cortex-a9"),
        ("Pi Zero", "raspberry-pi-2 raspberry-pi-zero", "arm1176jzf-s"),
    ],
)
def test_loader_selects_best_runnable_variant(graph, board_emulator, board, names, expected_cpu):
    contents = compile_for_cpus(graph, names.split())
    board_emulator(board)
    assert get_selected_cpu_name(contents) == host.suggest_cpu_name() == expected_cpu


@pytest.mark.parametrize(
    ("board", "name", "message"),
    [
        ("Pi 4, without AES", "raspberry-pi-5", "needs asimddp"),
        ("Pi 5", "cortex-a710", "needs i8mm"),
        ("Pi 5", "x86-64-v3", "for x86_64, not aarch64"),
        ("Pi 4, 32-bit system", "cortex-a72", "for aarch64, not arm"),
        ("Zynq", "cortex-a7", "needs vfpv4, idiva"),
        ("Pi Zero", "raspberry-pi-2", "neon"),
    ],
)
def test_loader_rejects_incompatible_cpu_with_reason(graph, board_emulator, board, name, message):
    contents = compile_for_cpus(graph, [name])
    board_emulator(board)
    with pytest.raises(lite.UnsupportedError, match=message):
        lite.load_compiled(contents)


A53, A55, A55_R0 = (0x41, 0xD03, 0), (0x41, 0xD05, 1), (0x41, 0xD05, 0)
A75_R1, A76, EXYNOS_M3 = (0x41, 0xD0A, 1), (0x41, 0xD0B, 0), (0x53, 0x002, 1)


@pytest.mark.parametrize(
    ("cores", "present_cores", "features", "has_dot_product"),
    [
        pytest.param([A55] * 4, "0-3", "fp asimd", True, id="ODROID-C4"),
        pytest.param([A55, A55, A76], "0-1,4", "fp asimd", True, id="big.LITTLE"),
        pytest.param([A53] * 4, "0-3", "fp asimd", False, id="older core"),
        pytest.param([A55_R0] * 4, "0-3", "fp asimd", False, id="early revision"),
        pytest.param([A55, A75_R1], "0-1", "fp asimd", False, id="early big core"),
        pytest.param([A55, EXYNOS_M3], "0-1", "fp asimd", False, id="mixed cores"),
        pytest.param([(0x48, 0xD05, 1)], "0", "fp asimd", False, id="other implementer"),
        pytest.param([A55] * 4, "0-7", "fp asimd", False, id="offline cores"),
        pytest.param([A76], "0", "fp asimd asimddp", False, id="masked by an emulator"),
    ],
)
def test_dot_product_is_inferred_from_part_numbers_when_hwcap_lacks_it(
    graph, board_emulator, monkeypatch, cores, present_cores, features, has_dot_product
):
    contents = compile_for_cpus(graph, ["odroid-c4", "khadas-vim3l"])
    read_cpu_info = linux._read_cpu_info
    cpu_info = "\n".join(
        f"processor\t: {index}\nFeatures\t: {features}\nCPU implementer\t: {implementer:#x}\n"
        f"CPU architecture: 8\nCPU variant\t: {variant:#x}\nCPU part\t: {part_number:#05x}\n"
        for index, (implementer, part_number, variant) in enumerate(cores)
    )
    files = {"/proc/cpuinfo": cpu_info, "/sys/devices/system/cpu/present": present_cores}
    board_emulator("Pi 3")
    monkeypatch.setattr(linux, "_read_cpu_info", read_cpu_info)
    for module in (linux, aarch64):
        monkeypatch.setattr(module, "read_system_file", files.__getitem__)
    if has_dot_product:
        assert get_selected_cpu_name(contents) == "cortex-a55"
    else:
        with pytest.raises(lite.UnsupportedError, match="needs asimddp"):
            lite.load_compiled(contents)


def test_loader_rejects_truncated_or_corrupt_file(graph, tmp_path):
    contents, path = compile_for_cpus(graph, ["host", "cortex-a7"]), tmp_path / "model.litex"
    for offset in range(12, len(contents), len(contents) // 60):
        altered = bytearray(contents)
        altered[offset] ^= 0x10
        for corrupt, message in ((contents[:offset], "truncated"), (altered, "corrupt|truncated")):
            path.write_bytes(corrupt)
            with pytest.raises(
                lite.MalformedModelError, match=rf"model\.litex: the file is ({message})"
            ):
                lite.load_compiled(path)
    for other_contents, message in (
        (b"", r"not a \.litex file"),
        (convert_to_bytes(make_small_cnn()), r"lite\.load"),
    ):
        path.write_bytes(other_contents)
        with pytest.raises(lite.MalformedModelError, match=message):
            lite.load_compiled(path)


def test_loader_suggests_recompiling_file_from_other_version(graph, monkeypatch):
    contents = compile_for_cpus(graph, ["host"])
    monkeypatch.setattr("lite.format.litex.__version__", "99")
    with pytest.raises(lite.UnsupportedError, match="lite compile"):
        lite.load_compiled(contents)


def test_code_is_never_writable_and_executable(graph):
    predictor = lite.load_compiled(compile_for_cpus(graph, ["host"]))
    start = predictor.executable.graph.nodes[0].op.program.mapped_code.address
    maps = re.findall(r"^(\w+)-(\w+) (\S+)", Path("/proc/self/maps").read_text(), re.MULTILINE)
    assert [mode for low, high, mode in maps if int(low, 16) <= start < int(high, 16)] == ["r-xp"]


def test_instruction_cache_flush_uses_only_libc(graph, monkeypatch):
    program = load_variant(compile_for_cpus(graph, ["host"])).session_factory.program
    calls = []

    def record_syscall(*arguments):
        calls.append([getattr(argument, "value", argument) for argument in arguments])

    monkeypatch.setattr(libc.load_libc(), "syscall", record_syscall)
    monkeypatch.setattr(linux.ctypes, "CDLL", lambda name: pytest.fail(f"{name} is loaded"))
    address, _ = (
        executable_memory.ExecutableMemory(program.code, name).address
        for name in ("arm", "aarch64")
    )
    size = program.code.size
    assert calls == [[0xF0002, address, address + size, 0]]


def test_loader_imports_no_compiler_for_compiled_or_cached_model(graph, tmp_path):
    (tmp_path / "model.litex").write_bytes(compile_for_cpus(graph, ["host"]))
    (tmp_path / "model.lite").write_bytes(convert_to_bytes(make_small_cnn()))
    lite.load(tmp_path / "model.lite")
    script = (
        "import lite, numpy, sys\n"
        "for p in lite.load_compiled('model.litex'), lite.load('model.lite'):\n"
        "    p.run(numpy.zeros((1, 3, 8, 8)))\n"
        "    assert p.target == 'cpu'\n"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert not {"lite_converter", "llvmlite", "elftools", "onnx", "PIL"} & set(imported.split())
