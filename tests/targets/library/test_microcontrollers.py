"""`lite compile` for microcontrollers: boards, ABIs, linkers, and the figures that it prints."""

import re

import pytest

from emulation.cortex_m import (
    run_libraries,
)
from lite.format import read_model, serialize_model
from lite.inputs.random_inputs import generate_sample_inputs
from lite.ir.spec import make_specs
from lite.ops.elementwise import Negate
from lite_targets.cpu.compiler.library import compile_library
from lite_targets.cpu.compiler.library.stack_usage import HELPER_STACK_BYTES, compute_stack_bound
from lite_targets.cpu.cpus import CPUS
from support.harness.boards import make_chain_model, run_lite_command
from support.harness.c_programs import run_command
from support.harness.firmware import EXAMPLE_DIRECTORY, require_toolchain
from support.harness.requirements import require_program
from support.models.library_models import make_quantized_case

# The harness measures a long run's stack together with that of its SysTick interrupt.
MIN_INTERRUPT_PERIOD_INSTRUCTIONS, INTERRUPT_STACK_BYTES = 3_000_000, 108


@pytest.fixture
def run_compile(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.lite").write_bytes(serialize_model(make_quantized_case().graph))
    return lambda options: run_lite_command(capsys, "compile", "m.lite", *options.split())


def read_figures(text):
    """Return the bytes of flash, of RAM, of the arena and of the stack in the command's `text`."""
    match = re.search(r"([\d,]+) bytes of flash and ([\d,]+) .*? ([\d,]+) .*? ([\d,]+) of", text)
    return [int(figure.replace(",", "")) for figure in match.groups()]


def test_compile_prints_figures_of_object_and_header(run_compile, tmp_path):
    require_toolchain()
    status, output, _ = run_compile("--for raspberry-pi-pico -o model.o")
    assert status == 0
    assert "for cortex-m0plus" in output
    flash_bytes, ram_bytes, arena_bytes, stack_bytes = read_figures(output)
    text_bytes, *writable_bytes = run_command("arm-none-eabi-size", "model.o").split()[6:9]
    assert 0 <= flash_bytes - int(text_bytes) < 256
    assert writable_bytes == ["0", "0"]
    assert ram_bytes == arena_bytes + stack_bytes
    header = (tmp_path / "model.h").read_text()
    assert f"#define MODEL_ARENA_BYTES {arena_bytes}\n" in header
    assert f"#define MODEL_STACK_BYTES {stack_bytes}\n" in header
    assert run_compile(f"--for cortex-m0plus -o model.o --memory-limit {ram_bytes}")[0] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--for nucleo-g071rb -o x.o", "stack), but nucleo-g071rb has 36,864 bytes of RAM"),
        ("--for cortex-m4 -o x.o --memory-limit 1KiB", "--memory-limit allows 1,024 bytes of RAM"),
        ("--for cortex-m3 -o x.o --float-abi hard", "cortex-m3 has no FPU"),
        ("--for cortex-a53 -o x.o --float-abi soft", "require a Cortex-M CPU, got cortex-a53"),
        ("--for teensy-4.1 -o x.litex", "cortex-m7 cannot load a .litex file"),
        ("--for nrf52840 -o x.so", "needs an .o or .a file"),
        ("--for cortex-m3,cortex-m4 -o x.o", "has one CPU"),
        ("--for host -o x.litex --test-server", "--test-server require an output"),
    ],
)
def test_refusal_writes_nothing(run_compile, tmp_path, options, message):
    (tmp_path / "m.lite").write_bytes(make_chain_model(Negate(), shape=(10_000,)))
    status, _, errors = run_compile(options)
    assert status == 1
    assert message in errors
    assert [path.name for path in tmp_path.iterdir()] == ["m.lite"]


def test_compile_refuses_model_that_exceeds_flash(run_compile, tmp_path):
    graph = make_quantized_case().graph
    graph.metadata["notes"] = "x" * 140_000
    (tmp_path / "m.lite").write_bytes(serialize_model(graph))
    status, _, errors = run_compile("--for nucleo-g071rb -o x.o")
    assert status == 1
    assert read_figures(errors)[0] > 140_000
    assert errors.endswith("but nucleo-g071rb has 131,072 bytes of flash\n")


def test_memory_limit_shrinks_only_what_does_not_fit(run_compile, tmp_path, converted):
    (tmp_path / "m.lite").write_bytes(converted("tflite/tiny_resnet8_int8.tflite").read_bytes())

    def get_ram_bytes(options):
        return read_figures(run_compile(f"--for cortex-m4 -o model.o {options}")[1])[1]

    default_bytes = get_ram_bytes("")
    assert get_ram_bytes("--memory-limit 1MB") == default_bytes
    assert get_ram_bytes(f"--memory-limit {default_bytes - 1}") < default_bytes


def test_inputs_are_overwritten_only_to_fit(run_compile, tmp_path, converted):
    (tmp_path / "m.lite").write_bytes(converted("tflite/tiny_vww_int8.tflite").read_bytes())
    for options, is_overwritten in (("", False), ("--memory-limit 48kB", True)):
        status, output, _ = run_compile(f"--for cortex-m4 -o model.o {options}")
        assert status == 0
        assert ("overwrites" in output) == is_overwritten
        assert (
            "overwrites its inputs" in " ".join((tmp_path / "model.h").read_text().split())
        ) == is_overwritten


@pytest.mark.parametrize("float_abi", ["hard", "softfp", "soft"])
def test_object_links_with_gnu_ld_and_lld(run_compile, float_abi):
    require_toolchain()
    assert run_compile(f"--for cortex-m4 --float-abi {float_abi} --test-server -o model.o")[0] == 0
    flags = ["-mcpu=cortex-m4", "-mthumb", f"-mfloat-abi={float_abi}"]
    run_command("arm-none-eabi-gcc", *flags, "-Os", "-I.", "-c", *EXAMPLE_DIRECTORY.glob("*.c"))
    inputs = ["main.o", "startup.o", "uart.o", "model.o", f"-T{EXAMPLE_DIRECTORY}/mps2-an386.ld"]
    inputs += [
        run_command("arm-none-eabi-gcc", *flags, f"-print-file-name={name}").strip()
        for name in ("libc.a", "libgcc.a")
    ]
    run_command("arm-none-eabi-ld", "--fatal-warnings", *inputs)
    run_command(require_program("ld.lld"), "--fatal-warnings", *inputs)


def check_stack_bound(cpu_name, graph, inputs, directory):
    require_toolchain()
    library = compile_library(graph, [CPUS[cpu_name]], "model")
    ((inference,),) = run_libraries(cpu_name, [(library, [inputs])], directory)
    is_interrupted = inference.instruction_count > MIN_INTERRUPT_PERIOD_INSTRUCTIONS
    min_bytes = inference.stack_bytes - INTERRUPT_STACK_BYTES * is_interrupted
    assert min_bytes <= library.stack_bytes <= inference.stack_bytes + 1024


def test_stack_bound_covers_software_float(tmp_path):
    case = make_quantized_case()
    check_stack_bound("cortex-m0plus", case.graph, case.steps[0], tmp_path)


@pytest.mark.parametrize("cpu_name", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
def test_stack_bound_covers_real_model(cpu_name, converted, tmp_path):
    graph = read_model(converted("tflite/tiny_kws_int8.tflite"))
    inputs = generate_sample_inputs(make_specs(graph.inputs, {}, "inputs"))
    check_stack_bound(cpu_name, graph, inputs, tmp_path)


@pytest.mark.parametrize(
    ("instructions", "expected_bytes"),
    [
        (["push.w\t{r4, r5, lr}", "vpush\t{d8, d9}", "sub\tsp, #8", "add\tsp, #8"], 36),
        (["str\tr8, [sp, #-4]!", "sub.w\tsp, sp, #4096", "subw\tsp, sp, #2052"], 6152),
        (["ldr\tr6, .LCPI0_0", ".pad\t#2000", "add\tsp, r6", "add\tsp, r6"], 2000),
        (["bfc\tr4, #0, #5", "mov\tsp, r4", "lsls\tr4, r4, #9"], 32),
        (["bl\tleaf", "bls\t.LBB0_1", "bl\t.LBB0_2", "bx\tlr"], 8),
        (["bne.w\tleaf"], 8),
        (["bl\t__aeabi_fmul"], HELPER_STACK_BYTES),
        (["blx\tr2"], 1008),
    ],
)
def test_stack_bound_reads_frames_and_calls(instructions, expected_bytes):
    def format_function(name, *lines):
        return "".join(f"\t{x}\n" for x in (f".type\t{name},%function", *lines, ".fnend"))

    leaf = format_function("leaf", "push\t{r7, lr}")
    program = format_function("run", "sub.w\tsp, sp, #1000", "bl\tleaf") + leaf
    library = format_function("entry", *instructions) + leaf
    assert compute_stack_bound(library, program, ["entry"]) == expected_bytes
