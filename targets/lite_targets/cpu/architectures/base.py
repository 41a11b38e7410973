"""The descriptions of a CPU model and of an architecture."""

from collections.abc import Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np

from lite.dtypes import DType
from lite.records import FrozenRecord
from lite_targets.cpu.architectures.relocations import Relocation
from lite_targets.cpu.runtime import libc

KIB = 1024
AT_HWCAP, AT_HWCAP2 = 16, 26
FLOAT16_FEATURE = "asimdhp"
"""Float16 arithmetic. A `Cpu` has it among its `features` only if that precision is requested."""

CpuInfo: TypeAlias = Mapping[str, Sequence[str]]
"""The fields of `/proc/cpuinfo`, each with one value per core."""


class Cpu(FrozenRecord):
    """A CPU model. Generated code requires only its `features`; the other fields tune the code."""

    name: str
    architecture: str
    features: tuple[str, ...] = ()
    """As Linux names them, oldest first. The last one that has an `Isa` selects it."""
    tune_cpu: str = ""
    """LLVM's name for the core to schedule instructions for."""
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    is_in_order: bool = False
    part_number: int | None = None
    """The `CPU part` field of an Arm core in `/proc/cpuinfo`."""
    has_soft_float_abi: bool = False
    """Whether a Cortex-M with an FPU passes floats in integer registers."""
    pointer_bytes: int = 8
    has_threads: bool = True
    """If false, the code has no thread pool and no atomic instructions."""
    memory_limit: int | None = None
    """A microcontroller's kernels scale their stack buffers to these bytes, at a cost in speed."""
    overwrites_inputs: bool = False
    """Whether a microcontroller's static inputs share memory with later buffers."""

    @property
    def index_dtype(self) -> DType:
        """The signed integer type that has the width of a pointer."""
        return np.dtype(f"i{self.pointer_bytes}")

    def make_portable(self) -> Self:
        """Return a copy without features, for which the portable `Isa` is selected."""
        return self.replace(name="portable", features=())


class LlvmTarget(FrozenRecord):
    """A target triple, a baseline processor, and the features to enable beside the CPU's.

    The processor should be generic: LLVM's `cortex-a72` implies AES, which a Raspberry Pi lacks.
    """

    triple: str
    processor: str
    extra_features: tuple[str, ...] = ()
    disabled_features: tuple[str, ...] = ()


class CpuidBit(FrozenRecord):
    """Where x86's CPUID instruction reports a feature."""

    leaf: int
    subleaf: int
    register: int
    """0 to 3, for EAX, EBX, ECX and EDX."""
    bit: int
    state_mask: int = 0
    """The bits of XCR0 that are set if the operating system saves the feature's registers."""


class Architecture:
    """What the compiler, the linker and the loader need to know about one architecture."""

    name: str
    cpus: Sequence[Cpu]
    """Of those with equal features, the first is the default for an unrecognized core.

    Every machine of the architecture can run the code of the very first.
    """
    boards: Mapping[str, str] = {}
    """The space-separated names of the boards that have each CPU."""
    compat_cpu_name: str | None = None
    """The CPU whose code these boards run under a 32-bit operating system."""

    is_bare_metal = False
    """Whether there is no operating system: a model is an object file for one CPU, with no heap."""
    runtime_function_prefixes: tuple[str, ...] = ()
    """The prefixes of the compiler's helper functions that generated code may call."""

    kernel_prefixes: tuple[str, ...]
    """The prefixes of `uname -m` under which a process can have this architecture."""
    hwcap_bits: Mapping[str, tuple[int, int]] = {}
    """Each feature's auxiliary vector key and bit. If empty, `/proc/cpuinfo` lists the features."""
    cpuid_bits: Mapping[str, CpuidBit] = {}
    """How a C library detects each feature if there are no `hwcap_bits`."""

    has_llvmlite_wheels = True
    can_llvm_detect_host = False
    """Whether to tune for the core that LLVM detects, with the cache sizes that Linux reports."""
    llvm_feature_names: Mapping[str, str] = {}
    """LLVM's name for each feature that Linux names differently."""
    vector_register_constraint: str
    """The inline assembly constraint for a vector register."""
    function_attributes: tuple[str, ...] = ()
    """The LLVM attributes of every generated function."""

    elf_machine: int
    relocations: Mapping[int, Relocation]
    """By the type numbers in the architecture's ELF supplement."""
    absolute_relocation: int
    """The type that stores a symbol's address in a pointer."""
    relative_relocation: int
    """The dynamic type that adds the load address to a pointer."""
    has_explicit_addends = True
    """Whether relocations are RELA entries. The addend of a REL entry is in the patched word."""

    def get_llvm_target(self, cpu: Cpu) -> LlvmTarget:
        """Return the target for which LLVM compiles the code of `cpu`."""
        raise NotImplementedError

    def detect_features(self, cpu_info: CpuInfo) -> set[str]:
        """Return the features that this process can use.

        Unlike `cpu_info`, the auxiliary vector is also correct under an emulator and for a 32-bit
        process on a 64-bit kernel.
        """
        if not self.hwcap_bits:
            return set(cpu_info.get("flags", [""])[0].split())
        return {
            feature
            for feature, (key, bit) in self.hwcap_bits.items()
            if libc.get_auxiliary_value(key) >> bit & 1
        }

    def get_model_name(self, cpu_info: CpuInfo) -> str:
        """Return the display name of a processor that no part number identifies."""
        return cpu_info.get("model name", [""])[0]

    def flush_instruction_cache(self, start: int, end: int) -> None:
        """Make the code at the addresses `[start, end)` visible to instruction fetch.

        The default does nothing, which is correct where `mprotect` or the hardware does it.
        """
