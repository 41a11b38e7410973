"""Random bits from a counter-based generator, which is a pure function of a key and a counter."""

from typing import Any

import numpy as np

from lite.dtypes import INT64
from lite.ir.math import Math
from lite.ir.meta import InferMetaContext
from lite.ir.registry import operator
from lite.ops.elementwise import ElementwiseExpression

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_INJECTION_COUNT = 5


@operator("threefry", inputs=2)
class Threefry(ElementwiseExpression):
    """The 64 bits of Threefry-2x32 with 20 rounds, for an int64 key and an int64 counter.

    The first word of each operand and of the result is its low half.
    """

    kinds = "i"

    def infer_meta(self, ctx: InferMetaContext) -> None:
        super().infer_meta(ctx)
        dtype = ctx.input(0).dtype
        ctx.require(dtype == INT64, f"the key and the counter must be int64, got {dtype}")

    def evaluate_expression(self, m: Math, key: Any, counter: Any) -> Any:
        keys, (low, high) = _split_words(key), _split_words(counter)
        keys.append(keys[0] ^ keys[1] ^ _KEY_PARITY)
        low, high = low + keys[0], high + keys[1]
        for injection in range(1, _INJECTION_COUNT + 1):
            for rotation in _ROTATIONS[(injection - 1) % 2]:
                low = low + high
                high = ((high << rotation) | (high >> 32 - rotation)) ^ low
            low, high = low + keys[injection % 3], high + (keys[(injection + 1) % 3] + injection)
        return low.astype(INT64) | (high.astype(INT64) << 32)


def _split_words(x: Any) -> list[Any]:
    return [x.astype(np.uint32), (x >> 32).astype(np.uint32)]
