"""Online softmax: each chunk of a row's scores updates its maximum, sum and weighted sum."""

import math

import numpy as np

from lite.dtypes import FLOAT32, INT32
from lite.ir.math import ROUNDING_BIAS
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg

_POWER_BIAS = ROUNDING_BIAS + 127  # Rounds to the exponent field of a power of two.
# A minimax fit of (2**x - 1) / x for |x| <= 1/2. The relative error of 2**x is below 1e-7.
_EXP2_COEFFICIENTS = (0.0013264725, 0.0096715136, 0.055507338, 0.24022242, 0.69314698)
# Smaller weights become 0, which changes no sum and avoids slow subnormal products.
_MIN_EXPONENT = -60.0


def emit_weights(differences: Reg) -> Reg:
    """Return the exponentials of `differences`, which are not positive. NaN is preserved."""
    exponent = differences * math.log2(math.e)
    biased = exponent + _POWER_BIAS
    fraction = exponent - (biased - _POWER_BIAS)
    series = fraction.coerce_operand(_EXP2_COEFFICIENTS[0])
    for coefficient in (*_EXP2_COEFFICIENTS[1:], 1.0):
        series = series.call_intrinsic("fmuladd", fraction, coefficient)
    weights = series * (biased.view(INT32) << 23).view(FLOAT32)
    return (exponent < _MIN_EXPONENT).select(0.0, weights)


def _emit_max(a: Reg, b: Reg) -> Reg:
    return (b > a).select(b, a)


class RunningSoftmax:
    """The state of one query at `address`: its weighted sum of `width` values, then two vectors.

    Those are the largest score so far, in all lanes, and partial sums of the weights.
    """

    def __init__(self, address: Pointer, width: int) -> None:
        self._emitter, self._lanes, self._width = address.emit, address.emit.isa.lanes, width
        self._values, self._maximum = address, address + 4 * width
        self._total = self._maximum + 4 * self._lanes

    @staticmethod
    def count_bytes(width: int, lanes: int) -> int:
        """Return the size of the state."""
        return 4 * (width + 2 * lanes)

    def emit_reset(self) -> None:
        emitter, lanes = self._emitter, self._lanes
        zero = emitter.make_literal(0, FLOAT32, lanes)
        for channel in emitter.emit_loop(0, self._width, lanes):
            self._values.add_offset(channel, 4).store(zero)
        self._maximum.store(zero.coerce_operand(float(np.finfo(FLOAT32).min)))
        self._total.store(zero)

    def emit_update(self, scores: Pointer, count: Index) -> None:
        """Replace `count` scores, a multiple of two vectors, by weights, and rescale the state."""
        emitter, lanes = self._emitter, self._lanes
        previous = self._maximum.load(FLOAT32, lanes)
        maxima = [previous, previous]
        for index in emitter.emit_loop(0, count, 2 * lanes, maxima):
            pair = scores.add_offset(index, 4).load(FLOAT32, 2 * lanes).split(lanes)
            maxima[:] = map(_emit_max, maxima, pair)
        maximum = _emit_max(*maxima)
        for bit in range(lanes.bit_length() - 1):
            maximum = _emit_max(maximum, maximum.shuffle(np.arange(lanes) ^ 1 << bit))
        factor = emit_weights(previous - maximum)
        total = [self._total.load(FLOAT32, lanes) * factor]
        for index in emitter.emit_loop(0, count, 2 * lanes, total):
            address = scores.add_offset(index, 4)
            weights = emit_weights(
                address.load(FLOAT32, 2 * lanes) - maximum.shuffle([*range(lanes)] * 2)
            )
            address.store(weights)
            first, second = weights.split(lanes)
            total[0] += first + second
        self._maximum.store(maximum)
        self._total.store(total[0])
        for channel, size in emitter.emit_tile_loop(self._width, 4 * lanes):
            address = self._values.add_offset(channel, 4)
            address.store(address.load(FLOAT32, size) * factor.shuffle(np.arange(size) % lanes))

    def emit_result(self, destination: Pointer, width: int) -> None:
        """Store the first `width` normalized values at `destination`."""
        total = self._total.load(FLOAT32, self._lanes)
        for bit in range(self._lanes.bit_length() - 1):
            total += total.shuffle(np.arange(self._lanes) ^ 1 << bit)
        scalar = total.extract_lane(0)
        reciprocal = 1.0 / (scalar < 1.0).select(1.0, scalar)
        for channel, size in self._emitter.emit_tile_loop(width, self._lanes):
            values = self._values.add_offset(channel, 4).load(FLOAT32, size)
            destination.add_offset(channel, 4).store(values * reciprocal)
