"""The 32-bit Arm architecture: ARMv6 and ARMv7 with hardware floating point."""

import ctypes
import functools

from lite_targets.cpu.architectures.base import (
    AT_HWCAP,
    KIB,
    Architecture,
    Cpu,
    CpuInfo,
    LlvmTarget,
)
from lite_targets.cpu.architectures.relocations import (
    Relocation,
    extend_sign,
    insert_bits,
    relocate_pc_relative,
)
from lite_targets.cpu.runtime.libc import load_libc

_CACHEFLUSH_SYSCALL = 0xF0002
_ARMV7 = ("vfp", "vfpv3", "neon")
_ARMV7_FMA = (*_ARMV7, "vfpv4", "idiva")


def _make_cpu(name: str, features: tuple[str, ...], part_number: int, is_in_order: bool) -> Cpu:
    return Cpu(
        name,
        "arm",
        features,
        tune_cpu=name,
        is_in_order=is_in_order,
        part_number=part_number,
        pointer_bytes=4,
    )


_CPUS = (
    _make_cpu("arm1176jzf-s", ("vfp",), 0xB76, is_in_order=True).replace(
        l1_bytes=16 * KIB, l2_bytes=128 * KIB
    ),
    _make_cpu("cortex-a9", _ARMV7, 0xC09, is_in_order=False),
    _make_cpu("cortex-a8", _ARMV7, 0xC08, is_in_order=True),
    _make_cpu("cortex-a7", _ARMV7_FMA, 0xC07, is_in_order=True),
    _make_cpu("cortex-a15", _ARMV7_FMA, 0xC0F, is_in_order=False),
    _make_cpu("cortex-a17", _ARMV7_FMA, 0xC0E, is_in_order=False),
)
_BOARDS = {
    "arm1176jzf-s": "raspberry-pi-1 raspberry-pi-zero",
    "cortex-a7": "raspberry-pi-2 orange-pi-zero luckfox-pico stm32mp1",
    "cortex-a8": "beaglebone-black",
    "cortex-a9": "pynq-z2 zynq-7000 de10-nano",
}
_HWCAP_BITS = {
    "vfp": (AT_HWCAP, 6),
    "neon": (AT_HWCAP, 12),
    "vfpv3": (AT_HWCAP, 13),
    "vfpv4": (AT_HWCAP, 16),
    "idiva": (AT_HWCAP, 17),
}
_LLVM_FEATURE_NAMES = {"vfp": "vfp2", "vfpv3": "vfp3", "vfpv4": "vfp4", "idiva": "hwdiv-arm"}


def _relocate_branch(word: int, offset: int, target: int) -> int:
    """Patch the 24-bit immediate of a B or BL, which contains the addend."""
    return insert_bits(word, extend_sign(word, 24) + ((target - offset) >> 2), 0, 24)


def _relocate_move(shift: int, word: int, offset: int, target: int) -> int:
    """Patch a MOVW or MOVT with the 16 bits from `shift` of the distance to `target`."""
    addend = extend_sign(word >> 4 & 0xF000 | word & 0xFFF, 16)
    immediate = (target + addend - offset) >> shift
    return insert_bits(insert_bits(word, immediate, 0, 12), immediate >> 12, 16, 4)


_RELOCATIONS: dict[int, Relocation] = {
    3: relocate_pc_relative,  # R_ARM_REL32
    28: _relocate_branch,  # R_ARM_CALL
    29: _relocate_branch,  # R_ARM_JUMP24
    45: functools.partial(_relocate_move, 0),  # R_ARM_MOVW_PREL_NC
    46: functools.partial(_relocate_move, 16),  # R_ARM_MOVT_PREL
}


class Arm(Architecture):
    """A 32-bit process often runs on an AArch64 kernel."""

    name = "arm"
    cpus = _CPUS
    boards = _BOARDS
    kernel_prefixes = ("arm", "aarch64")
    hwcap_bits = _HWCAP_BITS
    has_llvmlite_wheels = False
    llvm_feature_names = _LLVM_FEATURE_NAMES
    vector_register_constraint = "w"
    elf_machine = 40  # EM_ARM
    relocations = _RELOCATIONS
    absolute_relocation = 2  # R_ARM_ABS32
    relative_relocation = 23  # R_ARM_RELATIVE
    has_explicit_addends = False

    def get_llvm_target(self, cpu: Cpu) -> LlvmTarget:
        # This back end cannot tune for one core and select instructions for another.
        version = "armv7" if "neon" in cpu.features else "armv6"
        return LlvmTarget(f"{version}-unknown-linux-gnueabihf", cpu.tune_cpu)

    def get_model_name(self, cpu_info: CpuInfo) -> str:
        return "Arm"

    def flush_instruction_cache(self, start: int, end: int) -> None:
        load_libc().syscall(_CACHEFLUSH_SYSCALL, ctypes.c_void_p(start), ctypes.c_void_p(end), 0)
