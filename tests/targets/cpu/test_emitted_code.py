"""Properties of generated code that running it under an emulator does not verify."""

import io
import re
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from benchmarks import loops
from lite.format import read_model
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.compiler.generate import generate_module
from lite_targets.cpu.compiler.output.link import link_object
from lite_targets.cpu.compiler.output.llvm import emit_assembly, emit_object_code
from lite_targets.cpu.cpus import CPUS
from support.cases.kernels import make_case
from support.harness.requirements import require_program


def generate_case_module(cpu, family="blocks", seed=1):
    """Return the LLVM module for the kernel case of `family` and `seed` on `cpu`."""
    return generate_module(make_case(family, seed).graph, CPUS[cpu]).module_builder.module


@pytest.mark.parametrize("cpu", ["x86-64-v3", "cortex-a72", "cortex-a7", "arm1176jzf-s"])
def test_link_object_matches_lld(cpu, tmp_path):
    contents = emit_object_code(generate_case_module(cpu, "softmax"), CPUS[cpu])
    elf = ELFFile(io.BytesIO(contents))
    sections = [x for x in elf.iter_sections() if x.name.startswith((".text", ".rodata"))]
    # Clear SHF_MERGE in each section header, so that lld does not move constants.
    unmergeable = bytearray(contents)
    for section in sections:
        header_offset = elf["e_shoff"] + elf.get_section_index(section.name) * elf["e_shentsize"]
        unmergeable[header_offset + 8] &= ~0x10
    (tmp_path / "in.o").write_bytes(unmergeable)
    layout = " ".join(f"*({section.name})" for section in sections)
    (tmp_path / "script").write_text(
        f"SECTIONS {{ .all 0 : {{ {layout} }} =0 /DISCARD/ : {{ *(*.exidx*) }} }}"
    )
    options = ["-T", "script", "-e", "run", "--no-relax", "--oformat=binary", "in.o", "-o", "out"]
    subprocess.run([require_program("ld.lld"), *options], cwd=tmp_path, check=True)
    image = link_object(contents).code
    assert (tmp_path / "out").read_bytes()[: len(image)] == image


def test_adrp_relocation_emits_adr_at_page_end():
    adrp, adr, relocate = 0x90000003, 0x10000003, ARCHITECTURES["aarch64"].relocations[275]
    assert relocate(adrp, 0xFF4, 0x5123) == adrp | 1 << 29 | 1 << 5
    assert relocate(adrp, 0xFF8, 0x5123) == adr | (0x5000 - 0xFF8) >> 2 << 5


@pytest.mark.parametrize("seed", [0, 1])
def test_32_bit_code_assumes_only_element_alignment(seed):
    text = str(generate_case_module("cortex-a7", seed=seed))
    accesses = re.findall(r"(?:load|store) (?:<\d+ x )?(float|i\d+)\b.*, align (\d+)", text)
    assert len(accesses) > 100
    assert all(
        int(align) <= (4 if element_type == "float" else int(element_type[1:]) // 8)
        for element_type, align in accesses
    )


@pytest.mark.parametrize(
    ("cpu", "barrier"), [("cortex-a7", r"dmb\s+ish"), ("cortex-a53", r"ldar|ldaxr|stlxr")]
)
def test_thread_functions_contain_memory_barriers(cpu, barrier, monkeypatch):
    for name in ("_MIN_PARALLEL_VECTOR_OPS", "_MIN_PARALLEL_PROGRAM_VECTOR_OPS"):
        monkeypatch.setattr(f"lite_targets.cpu.compiler.program.dispatch.{name}", 0)
    text = emit_assembly(generate_case_module(cpu), CPUS[cpu])
    for name in ("dispatch", "claim_work", "await_work", "await_run", "worker"):
        body = re.search(rf"^{name}:.*?^\.Lfunc_end", text, re.MULTILINE | re.DOTALL)[0]
        assert re.search(barrier, body), name


@pytest.mark.parametrize("cpu", ["cortex-a7", "cortex-a53", "cortex-a76"])
def test_mobilenet_fits_small_instruction_caches(cpu, converted):
    graph = read_model(converted("onnx/mobilenet_v2_int8.onnx"))
    contents = emit_object_code(generate_module(graph, CPUS[cpu]).module_builder.module, CPUS[cpu])
    symbols = ELFFile(io.BytesIO(contents)).get_section_by_name(".symtab").iter_symbols()
    assert max(symbol["st_size"] for symbol in symbols) < 16_000
    assert len(link_object(contents).code) < 300_000


def test_cortex_a53_inner_loop_is_multiplication_bound():
    require_program("llvm-mca-19")
    cpu = CPUS["cortex-a53"]
    loop = loops.find_hottest_loop(loops.make_pointwise_layer(is_integer=True), cpu)
    assert loops.estimate_cycles(loop, cpu) <= 1.2 * loops.estimate_cycles(
        loops.find_multiplications(loop), cpu
    )
