"""Running the float16 code of ARMv8.2 natively on x86-64 with AVX2, much faster than QEMU does.

The graph rewrite and the kernels are those of `precision="fp16"`. Each float16 instruction is
replaced by float32 ones that round identically. Float32 layers are compiled as usual for x86, so
their last bits may differ from ARM's.
"""

from lite.dtypes import FLOAT16, FLOAT32, INT32
from lite_targets.cpu.architectures.base import Cpu
from lite_targets.cpu.compiler.codegen.values import Reg
from lite_targets.cpu.compiler.isa.base import register_isa
from lite_targets.cpu.compiler.isa.x86 import X86
from lite_targets.cpu.cpus import CPUS
from lite_targets.cpu.target import CpuTarget

# Every CPU with AVX2 has this feature and no `Cpu` lists it, so it can select the emulation.
_MARKER_FEATURE = "cx16"


class EmulatedFloat16Target(CpuTarget):
    """A target for `lite.load` that emulates `precision="fp16"`."""

    def __init__(self) -> None:
        super().__init__("emulated-float16")

    def find_cpu(self) -> Cpu:
        cpu = CPUS["x86-64-v3"]
        return cpu.replace(features=(*cpu.features, _MARKER_FEATURE))


@register_isa(_MARKER_FEATURE)
class _EmulatedFloat16Isa(X86):
    @property
    def has_float16_arithmetic(self) -> bool:
        return True

    def emit_float16_operation(self, name: str, *operands: Reg) -> Reg:
        a, b, *addends = (x.astype(FLOAT32) for x in operands)
        if name == "fcmp olt":
            return a < b
        was_exact, a.emit.is_exact = a.emit.is_exact, True
        result = {
            "fadd": lambda: a + b,
            "fsub": lambda: a - b,
            "fmul": lambda: a * b,
            "fmuladd": lambda: _add_rounding_to_odd(a * b, *addends),
            "maximum": lambda: self.maximum(a, b),
            "minimum": lambda: self.minimum(a, b),
        }[name]()
        a.emit.is_exact = was_exact
        return result.astype(FLOAT16)


def _add_rounding_to_odd(a: Reg, b: Reg) -> Reg:
    """Return `a + b` rounded to odd, so that rounding it to float16 rounds the exact sum."""
    total = a + b
    b_part = total - a
    error = (a - (total - b_part)) + (b - b_part)  # Knuth's TwoSum.
    bits = total.view(INT32)
    truncated = bits + ((error.view(INT32) ^ bits) >> 31)
    return (abs(error) > 0.0).select(truncated | 1, bits).view(FLOAT32)
