"""Common microcontroller boards, and the floating-point ABIs of their cores."""

from lite.errors import InputError
from lite.records import FrozenRecord
from lite_targets.cpu.architectures.base import KIB, Cpu

FLOAT_ABIS = ("hard", "softfp", "soft")
"""The values of GCC's `-mfloat-abi`."""
_FPU_FEATURES = ("fpu", "mve")


class MicrocontrollerBoard(FrozenRecord):
    """The core of a board, and all of its memory, of which the firmware needs a part."""

    cpu_name: str
    flash_bytes: int
    ram_bytes: int


MICROCONTROLLER_BOARDS = {
    name: MicrocontrollerBoard(cpu_name, flash_kib * KIB, ram_kib * KIB)
    for name, cpu_name, flash_kib, ram_kib in (
        ("raspberry-pi-pico", "cortex-m0plus", 2048, 264),
        ("raspberry-pi-pico-2", "cortex-m33", 4096, 520),
        ("nucleo-g071rb", "cortex-m0plus", 128, 36),
        ("nucleo-f401re", "cortex-m4", 512, 96),
        ("nucleo-f446re", "cortex-m4", 512, 128),
        ("nucleo-l476rg", "cortex-m4", 1024, 128),
        ("nucleo-l4r5zi", "cortex-m4", 2048, 640),
        ("nucleo-f767zi", "cortex-m7", 2048, 512),
        ("nrf52840", "cortex-m4", 1024, 256),
        # A Teensy 4 has two separate banks of this size, and an arena must be contiguous.
        ("teensy-4.0", "cortex-m7", 1984, 512),
        ("teensy-4.1", "cortex-m7", 7936, 512),
    )
}


def apply_float_abi(cpu: Cpu, float_abi: str | None) -> Cpu:
    """Return the Cortex-M `cpu` for firmware with `float_abi`, which by default fits its FPU."""
    if float_abi == "hard" and "fpu" not in cpu.features:
        raise InputError(f"{cpu.name} has no FPU, so --float-abi must be soft, got {float_abi}")
    if float_abi == "soft":
        features = tuple(name for name in cpu.features if name not in _FPU_FEATURES)
        return cpu.replace(features=features)
    return cpu.replace(has_soft_float_abi=float_abi == "softfp")
