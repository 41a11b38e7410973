"""A correctly rounded square root in integer instructions, for CPUs that would need libm for it."""

import numpy as np

from lite_targets.cpu.compiler.codegen.values import Reg


def emit_integer_sqrt(x: Reg) -> Reg:
    """Return the square root of the float32 or float64 `x`, one bit of the result per iteration.

    With `x = significand * 4^n` and `1 <= significand < 4`, the loop computes the root of the
    significand with one extra bit. A root is never a tie, so that bit decides the rounding.
    """
    info, integer_dtype = np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    fraction_bits, bias = info.nmant, info.maxexp - 1
    is_subnormal, half_shift = x < float(info.tiny), fraction_bits // 2 + 1
    bits = is_subnormal.select(x * 4.0**half_shift, x).view(integer_dtype)
    exponent = (bits >> fraction_bits) - bias
    significand = (bits & ((1 << fraction_bits) - 1)) | 1 << fraction_bits
    zero = bits.coerce_operand(0)
    state = [significand << (exponent & 1) << 1, zero, zero + (2 << fraction_bits)]
    for _ in x.emit.emit_loop(0, fraction_bits + 2, 1, state):
        remainder, root, bit = state
        trial = (root << 1) + bit
        fits = trial <= remainder
        remainder, root = fits.select(remainder - trial, remainder), fits.select(root + bit, root)
        state[:] = remainder << 1, root, bit >> 1
    # The significand's leading one adds 1 to the exponent field.
    field = (exponent >> 1) + (bias - 1) - is_subnormal.select(zero + half_shift, zero)
    result = ((field << fraction_bits) + ((state[1] + 1) >> 1)).view(x.dtype)
    return ((x > 0) & (x < np.inf)).select(result, (x < 0).select(np.nan, x))
