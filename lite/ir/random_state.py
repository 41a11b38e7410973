"""The persistent tensor from which a model's random numbers derive: its seed and its run count."""

import numpy as np

from lite.dtypes import INT64, Array
from lite.errors import InputError
from lite.ir.value import Value

_STATE_NAME = "random:state"


def make_random_state() -> Value:
    """Return the state tensor of a model, whose seed is initially 0."""
    return Value(_STATE_NAME, INT64, (2,), data=encode_seed(0), persistent=True)


def is_random_state(value: Value) -> bool:
    return value.persistent and (value.name, value.dtype, value.shape) == (_STATE_NAME, INT64, (2,))


def encode_seed(seed: object) -> Array:
    """Return the contents of the state tensor before the first run with `seed`."""
    if not isinstance(seed, int | np.integer) or not 0 <= int(seed) < 2**64:
        raise InputError(f"seed must be an integer in [0, 2**64), got {seed!r}")
    return np.array([int(seed), 0], np.uint64).view(INT64)
