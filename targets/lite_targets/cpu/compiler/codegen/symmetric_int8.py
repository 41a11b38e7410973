"""The code for `lite.ir.symmetric_int8`, with identical results in an exact function."""

import numpy as np

from lite.dtypes import FLOAT32, INT32
from lite.ir.math import ROUNDING_BIAS
from lite.ir.symmetric_int8 import MAX_INTEGER, MIN_MAGNITUDE
from lite_targets.cpu.compiler.codegen.values import Reg, emit_max


def emit_integer_reduction(name: str, x: Reg) -> Reg:
    """Return the scalar that LLVM's reduction `name` gives for the integer vector `x`."""
    return x.emit.call_intrinsic(f"llvm.vector.reduce.{name}.{x.type_suffix}", x.dtype, 0, x)


def emit_magnitude(x: Reg, previous: Reg | None = None, bounds_pairs: bool = False) -> Reg:
    """Return the largest magnitude in the float32 vector `x` and in a `previous` result."""
    # Magnitudes are ordered like their bits, among which NaN is the largest.
    magnitudes = abs(x).view(INT32)
    if bounds_pairs:
        magnitudes = emit_max(magnitudes, abs(x + x.shuffle(np.arange(x.lanes) ^ 1)).view(INT32))
    bits = emit_integer_reduction("smax", magnitudes)
    lowest = int(np.float32(MIN_MAGNITUDE).view(INT32))
    return emit_max(bits, lowest if previous is None else previous.view(INT32)).view(FLOAT32)


def emit_integers(x: Reg, magnitude: Reg) -> Reg:
    """Return the integers, as int32, for the elements `x` of a row with `magnitude`."""
    biased = x * (MAX_INTEGER / magnitude) + ROUNDING_BIAS
    return biased.view(INT32) - int(np.float32(ROUNDING_BIAS).view(INT32))
