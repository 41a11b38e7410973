"""The x86-64 architecture."""

from lite_targets.cpu.architectures.base import KIB, Architecture, Cpu, CpuidBit, LlvmTarget
from lite_targets.cpu.architectures.relocations import relocate_pc_relative

# The microarchitecture levels of the x86-64 psABI.
_V2 = ("sse2", "ssse3", "sse4_1", "sse4_2")
_V3 = (*_V2, "avx", "avx2", "fma", "bmi2", "f16c")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512dq", "avx512vl")


def _make_cpus(features: tuple[str, ...], names: str) -> list[Cpu]:
    """Return a CPU with `features` for each of the space-separated `names`."""
    l2_bytes = (1024 if "avx512f" in features else 512) * KIB
    return [
        Cpu(name, "x86_64", features, "" if name.startswith("x86") else name, l2_bytes=l2_bytes)
        for name in names.split()
    ]


_CPUS = (
    *_make_cpus(("sse2",), "x86-64"),
    *_make_cpus(_V2, "x86-64-v2 nehalem sandybridge silvermont goldmont goldmont-plus tremont"),
    *_make_cpus(_V3, "x86-64-v3 haswell broadwell skylake znver1 znver2 znver3"),
    *_make_cpus((*_V3, "avx_vnni"), "alderlake gracemont raptorlake meteorlake"),
    *_make_cpus(_V4, "x86-64-v4 skylake-avx512"),
    *_make_cpus((*_V4, "avx512_vnni"), "cascadelake"),
    *_make_cpus(
        (*_V4, "avx512_vnni", "avx512vbmi"),
        "znver4 znver5 icelake-client icelake-server tigerlake sapphirerapids",
    ),
)
_LLVM_FEATURE_NAMES = {
    "sse4_1": "sse4.1",
    "sse4_2": "sse4.2",
    "avx_vnni": "avxvnni",
    "avx512_vnni": "avx512vnni",
}
_EAX, _EBX, _ECX, _EDX = range(4)
_AVX_STATE, _AVX512_STATE = 0x06, 0xE6
_CPUID_BITS = {
    "sse2": CpuidBit(1, 0, _EDX, 26),
    "ssse3": CpuidBit(1, 0, _ECX, 9),
    "sse4_1": CpuidBit(1, 0, _ECX, 19),
    "sse4_2": CpuidBit(1, 0, _ECX, 20),
    "avx": CpuidBit(1, 0, _ECX, 28, _AVX_STATE),
    "fma": CpuidBit(1, 0, _ECX, 12, _AVX_STATE),
    "f16c": CpuidBit(1, 0, _ECX, 29, _AVX_STATE),
    "avx2": CpuidBit(7, 0, _EBX, 5, _AVX_STATE),
    "bmi2": CpuidBit(7, 0, _EBX, 8),
    "avx_vnni": CpuidBit(7, 1, _EAX, 4, _AVX_STATE),
    "avx512f": CpuidBit(7, 0, _EBX, 16, _AVX512_STATE),
    "avx512dq": CpuidBit(7, 0, _EBX, 17, _AVX512_STATE),
    "avx512bw": CpuidBit(7, 0, _EBX, 30, _AVX512_STATE),
    "avx512vl": CpuidBit(7, 0, _EBX, 31, _AVX512_STATE),
    "avx512vbmi": CpuidBit(7, 0, _ECX, 1, _AVX512_STATE),
    "avx512_vnni": CpuidBit(7, 0, _ECX, 11, _AVX512_STATE),
}
OSXSAVE_BIT = CpuidBit(1, 0, _ECX, 27)
"""It is set if XGETBV can read XCR0."""

# LLVM has no intrinsic for CPUID, and llvmlite no assembler for a foreign architecture.
# Both functions follow the System V calling convention.
CPUID_CODE = bytes.fromhex(
    "53"  # push rbx
    "89 f0"  # mov eax, esi
    "89 d1"  # mov ecx, edx
    "0f a2"  # cpuid
    "89 07"  # mov [rdi], eax
    "89 5f 04"  # mov [rdi + 4], ebx
    "89 4f 08"  # mov [rdi + 8], ecx
    "89 57 0c"  # mov [rdi + 12], edx
    "5b"  # pop rbx
    "c3"  # ret
)
"""`void cpuid(uint32_t registers[4], size_t leaf, size_t subleaf)`"""
XGETBV_CODE = bytes.fromhex(
    "31 c9"  # xor ecx, ecx
    "0f 01 d0"  # xgetbv
    "c3"  # ret
)
"""`int32_t xgetbv(void)`, which returns the low half of XCR0."""

_RELOCATIONS = {
    2: relocate_pc_relative,  # R_X86_64_PC32
    4: relocate_pc_relative,  # R_X86_64_PLT32
}


class X86_64(Architecture):
    """Its instruction cache is coherent with stores, and needs no flush."""

    name = "x86_64"
    cpus = _CPUS
    kernel_prefixes = ("x86_64",)
    cpuid_bits = _CPUID_BITS
    can_llvm_detect_host = True
    llvm_feature_names = _LLVM_FEATURE_NAMES
    vector_register_constraint = "v"
    # The same code runs on Windows, which may overwrite memory below the stack pointer, and which
    # grows a stack only by accesses to consecutive pages.
    function_attributes = ("noredzone", '"probe-stack"="inline-asm"')
    elf_machine = 62  # EM_X86_64
    relocations = _RELOCATIONS
    absolute_relocation = 1  # R_X86_64_64
    relative_relocation = 8  # R_X86_64_RELATIVE

    def get_llvm_target(self, cpu: Cpu) -> LlvmTarget:
        return LlvmTarget("x86_64-unknown-linux-gnu", "x86-64")
