"""Random tensors. Each element is a function of a key and of its own index.

`seed` is the source node's own seed, if it has one. Nodes with the same `seed` draw the same bits.
"""

import math
from dataclasses import dataclass

import numpy as np

from lite.dtypes import FLOAT32, INT32, INT64, DType
from lite.errors import MalformedModelError
from lite.ir.extent import Dim, Shape, product
from lite.ir.operator import Operator, make_node
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.functions import Function
from lite.ops.indexing import ArgExtreme, Iota
from lite.ops.logic import Bitwise, Shift
from lite.ops.random import Threefry
from lite_converter.building.builder import Builder


@dataclass(eq=False)
class RandomKey(Value):
    """A placeholder for a key, which `passes.random_keys` replaces. As state, it is not folded."""

    seed: int | None = None


def build_random_uniform(b: Builder, shape: Shape, dtype: DType, seed: int | None = None) -> Value:
    """Return a tensor of the float `dtype` that is uniformly distributed in `[0, 1)`."""
    bit_count = int(np.finfo(dtype).nmant) + 1
    integers = b.cast(_build_bits(b, shape, seed), INT64 if bit_count > 31 else INT32)
    integers = _apply_constant(b, Bitwise("and"), integers, 2**bit_count - 1)
    real = b.cast(integers, np.promote_types(dtype, FLOAT32))
    return b.reshape(b.cast(_apply_constant(b, e.Multiply(), real, 2.0**-bit_count), dtype), shape)


def build_random_normal(b: Builder, shape: Shape, dtype: DType, seed: int | None = None) -> Value:
    """Return a tensor of the float `dtype` with the standard normal distribution.

    It is the Box-Muller transform in float32, whose results are the same on every target.
    """
    bits = _build_bits(b, shape, seed)
    logarithm = b.add_op(e.Log(), _build_open_uniform(b, bits))
    radius = b.add_op(e.Sqrt(), _apply_constant(b, e.Multiply(), logarithm, -2.0))
    high_word = b.cast(_apply_constant(b, Shift(left=False), bits, 32), INT32)
    angle = _apply_constant(b, e.Multiply(), b.cast(high_word, FLOAT32), math.pi / 2**31)
    normal = b.add_op(e.Multiply(), radius, b.add_op(Function("cos"), angle))
    return b.reshape(b.cast(normal, dtype), shape)


def build_multinomial(
    b: Builder, logits: Value, sample_count: Dim, seed: int | None = None
) -> Value:
    """Return `sample_count` int64 classes for each row of the log-probabilities `logits`.

    Each is the position of the maximum after adding Gumbel noise, so rows need not be normalized.
    """
    if logits.rank != 2 or logits.real_dtype.kind != "f":
        raise MalformedModelError(f"the logits must be a float matrix, got {logits}")
    row_count, class_count = logits.shape
    shape = (row_count, sample_count, class_count)
    uniform = _build_open_uniform(b, _build_bits(b, shape, seed))
    exponential = b.add_op(e.Negate(), b.add_op(Function("log1p"), b.add_op(e.Negate(), uniform)))
    dtype = np.promote_types(logits.real_dtype, FLOAT32)
    noise = b.reshape(b.cast(b.add_op(e.Log(), exponential), dtype), shape)
    rows = b.reshape(b.cast(logits, dtype), (row_count, 1, class_count))
    return b.reshape(b.add_op(ArgExtreme(2), b.add_op(e.Subtract(), rows, noise)), shape[:2])


def _build_bits(b: Builder, shape: Shape, seed: int | None) -> Value:
    """Return an int64 vector of random bits, with as many elements as `shape`."""
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise MalformedModelError(f"shape must not have a negative size, got {list(shape)}")
    key = RandomKey(f"{b.scope}:key", INT64, (), None, np.zeros((), INT64), 0, True, seed)
    # Folded, the counters would be stored in the file.
    counters = make_node(b.make_unique_name(b.scope), Iota(product(shape)), [])
    b.nodes.append(counters)
    return b.add_op(Threefry(), key, counters.output)


def _build_open_uniform(b: Builder, bits: Value) -> Value:
    """Return float32 values strictly between 0 and 1, from the low 31 of `bits`."""
    integers = _apply_constant(b, Bitwise("and"), b.cast(bits, INT32), 2**31 - 1)
    centers = _apply_constant(b, e.Add(), b.cast(integers, FLOAT32), 0.5)
    return _apply_constant(b, e.Multiply(), centers, 2.0**-31 * (1 - 2.0**-24))


def _apply_constant(b: Builder, op: Operator, x: Value, constant: float) -> Value:
    return b.add_op(op, x, b.add_constant(constant, x.dtype))
