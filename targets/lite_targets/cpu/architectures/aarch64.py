"""The 64-bit Arm architecture."""

import functools
import re

from lite.system.files import read_system_file
from lite_targets.cpu.architectures.base import (
    AT_HWCAP,
    AT_HWCAP2,
    Architecture,
    Cpu,
    CpuInfo,
    LlvmTarget,
)
from lite_targets.cpu.architectures.relocations import Relocation, insert_bits

_ARM_IMPLEMENTER = 0x41
_ADRP_PAGE_BYTES = 4096
_ADRP_BIT = 1 << 31

_ARMV8 = ("asimd",)
_DOT_PRODUCT = (*_ARMV8, "asimddp")
_MATRIX_MULTIPLY = (*_DOT_PRODUCT, "i8mm")


def _make_cpus(
    features: tuple[str, ...], part_numbers: dict[str, int], is_in_order: bool = False
) -> list[Cpu]:
    """Return a CPU with `features` for each name in `part_numbers`."""
    return [
        Cpu(name, "aarch64", features, name, is_in_order=is_in_order, part_number=part_number)
        for name, part_number in part_numbers.items()
    ]


_CPUS = (
    *_make_cpus(_ARMV8, {"cortex-a72": 0xD08, "cortex-a57": 0xD07, "cortex-a73": 0xD09}),
    *_make_cpus(_ARMV8, {"cortex-a53": 0xD03, "cortex-a35": 0xD04}, is_in_order=True),
    *_make_cpus(_DOT_PRODUCT, {"cortex-a76": 0xD0B, "cortex-a75": 0xD0A, "cortex-a77": 0xD0D}),
    *_make_cpus(_DOT_PRODUCT, {"cortex-a78": 0xD41, "cortex-x1": 0xD44, "neoverse-n1": 0xD0C}),
    *_make_cpus(_DOT_PRODUCT, {"cortex-a55": 0xD05}, is_in_order=True),
    *_make_cpus(
        _MATRIX_MULTIPLY, {"cortex-a710": 0xD47, "cortex-a715": 0xD4D, "cortex-a720": 0xD81}
    ),
    *_make_cpus(
        _MATRIX_MULTIPLY, {"neoverse-v1": 0xD40, "neoverse-n2": 0xD49, "neoverse-v2": 0xD4F}
    ),
    *_make_cpus(_MATRIX_MULTIPLY, {"cortex-a510": 0xD46, "cortex-a520": 0xD80}, is_in_order=True),
)
_BOARDS = {
    "cortex-a53": "raspberry-pi-3 raspberry-pi-zero-2 orange-pi-zero-3 beagleplay imx8m",
    "cortex-a55": "odroid-c4 khadas-vim3l radxa-zero-3 orange-pi-3b imx93",
    "cortex-a57": "jetson-nano",
    "cortex-a72": "raspberry-pi-4 raspberry-pi-400 raspberry-pi-cm4 rock-4 beaglebone-ai-64",
    "cortex-a73": "odroid-n2 khadas-vim3",
    "cortex-a76": "raspberry-pi-5 raspberry-pi-500 raspberry-pi-cm5 rock-5 orange-pi-5",
    "cortex-a78": "jetson-orin",
}
_HWCAP_BITS = {
    "asimd": (AT_HWCAP, 1),
    "asimddp": (AT_HWCAP, 20),
    "i8mm": (AT_HWCAP2, 13),
    "asimdhp": (AT_HWCAP, 10),
}
_LLVM_FEATURE_NAMES = {"asimd": "neon", "asimddp": "dotprod", "asimdhp": "fullfp16"}
# The first major revision that has the dot product, for the cores whose earlier ones lack it.
_MIN_DOT_PRODUCT_VARIANTS = {"cortex-a55": 1, "cortex-a75": 2}


def _relocate_adrp(word: int, offset: int, target: int) -> int:
    """Patch an ADRP with the distance in pages from `offset` to `target`.

    An ADRP in the last two words of a page can trigger erratum 843419 of the Cortex-A53. There it
    is replaced by an ADR of the target's page, if that is in range.
    """
    immediate = target // _ADRP_PAGE_BYTES - offset // _ADRP_PAGE_BYTES
    byte_distance = target // _ADRP_PAGE_BYTES * _ADRP_PAGE_BYTES - offset
    if offset % _ADRP_PAGE_BYTES >= _ADRP_PAGE_BYTES - 8 and abs(byte_distance) < 1 << 20:
        word, immediate = word & ~_ADRP_BIT, byte_distance
    return insert_bits(insert_bits(word, immediate, 29, 2), immediate >> 2, 5, 19)


def _relocate_page_offset(scale: int, word: int, offset: int, target: int) -> int:
    """Patch a 12-bit immediate with the offset of `target` in its page, divided by `scale`."""
    return insert_bits(word, target % _ADRP_PAGE_BYTES // scale, 10, 12)


def _relocate_branch(word: int, offset: int, target: int) -> int:
    """Patch the 26-bit immediate of a B or BL."""
    return insert_bits(word, (target - offset) >> 2, 0, 26)


_RELOCATIONS: dict[int, Relocation] = {
    275: _relocate_adrp,  # R_AARCH64_ADR_PREL_PG_HI21
    277: functools.partial(_relocate_page_offset, 1),  # R_AARCH64_ADD_ABS_LO12_NC
    278: functools.partial(_relocate_page_offset, 1),  # R_AARCH64_LDST8_ABS_LO12_NC
    284: functools.partial(_relocate_page_offset, 2),  # R_AARCH64_LDST16_ABS_LO12_NC
    285: functools.partial(_relocate_page_offset, 4),  # R_AARCH64_LDST32_ABS_LO12_NC
    286: functools.partial(_relocate_page_offset, 8),  # R_AARCH64_LDST64_ABS_LO12_NC
    299: functools.partial(_relocate_page_offset, 16),  # R_AARCH64_LDST128_ABS_LO12_NC
    282: _relocate_branch,  # R_AARCH64_JUMP26
    283: _relocate_branch,  # R_AARCH64_CALL26
}


class AArch64(Architecture):
    """It needs no explicit flush of the instruction cache.

    Since Linux 4.7, `mprotect` cleans the data cache and invalidates the instruction cache for each
    page that becomes executable for the first time (`__sync_icache_dcache`). `ExecutableMemory`
    therefore maps new pages and never writes to them again.
    """

    name = "aarch64"
    cpus = _CPUS
    boards = _BOARDS
    compat_cpu_name = "cortex-a7"
    kernel_prefixes = ("aarch64", "arm")
    hwcap_bits = _HWCAP_BITS
    llvm_feature_names = _LLVM_FEATURE_NAMES
    vector_register_constraint = "w"
    elf_machine = 183  # EM_AARCH64
    relocations = _RELOCATIONS
    absolute_relocation = 257  # R_AARCH64_ABS64
    relative_relocation = 1027  # R_AARCH64_RELATIVE

    def get_llvm_target(self, cpu: Cpu) -> LlvmTarget:
        # Code without the dot product can run on a Cortex-A53, whichever core it is tuned for.
        workarounds = () if "asimddp" in cpu.features else ("fix-cortex-a53-835769",)
        return LlvmTarget("aarch64-unknown-linux-gnu", "generic", workarounds)

    def detect_features(self, cpu_info: CpuInfo) -> set[str]:
        features = super().detect_features(cpu_info)
        if _has_unreported_dot_product(cpu_info):  # Each such core also has float16 arithmetic.
            features |= {"asimddp", "asimdhp"}
        return features

    def get_model_name(self, cpu_info: CpuInfo) -> str:
        return "Arm"


def _has_unreported_dot_product(cpu_info: CpuInfo) -> bool:
    """Return whether all cores have `asimddp`, which kernels before 4.15 do not report.

    A thread can migrate to any core, including one that is offline now and so not in `cpu_info`.
    """
    if any("asimddp" in line.split() for line in cpu_info.get("Features", ())):
        return False  # The kernel reports it, so HWCAP is correct: an emulator may have masked it.
    fields = (cpu_info.get(f"CPU {name}", ()) for name in ("implementer", "part", "variant"))
    cores = [[int(text, 16) for text in core] for core in zip(*fields, strict=False)]
    min_variants = {
        cpu.part_number: _MIN_DOT_PRODUCT_VARIANTS.get(cpu.name, 0)
        for cpu in _CPUS
        if "asimddp" in cpu.features
    }
    return 0 < len(cores) == _count_present_cores() and all(
        implementer == _ARM_IMPLEMENTER
        and part_number in min_variants
        and variant >= min_variants[part_number]
        for implementer, part_number, variant in cores
    )


def _count_present_cores() -> int:
    """Count the online and offline cores, which Linux lists as ranges such as `0-3,6`."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", read_system_file("/sys/devices/system/cpu/present"))
    return sum(int(last or first) - int(first) + 1 for first, last in ranges)
