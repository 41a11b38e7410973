"""The precisions in which a float32 model can be computed."""

from typing import Literal, TypeAlias, get_args

from lite.errors import InputError

Precision: TypeAlias = Literal["fp32", "fp16"]
PRECISIONS = get_args(Precision)


def check_precision(precision: Precision) -> Precision:
    """Return `precision`, or raise `InputError` if it is not one of `PRECISIONS`."""
    if precision not in PRECISIONS:
        raise InputError(f"precision must be {' or '.join(PRECISIONS)}, got {precision!r}")
    return precision
