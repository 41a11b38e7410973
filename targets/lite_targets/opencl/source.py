"""Building OpenCL C source. Every identifier is generated here, and none comes from a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lite.dtypes import FLOAT32, INT32, DType

_C_TYPE_NAMES = {
    "float32": "float",
    "float16": "half",
    "int32": "int",
    "int16": "short",
    "uint16": "ushort",
    "int8": "char",
    "uint8": "uchar",
    "bool": "uchar",
}
C_TYPES: dict[DType, str] = {np.dtype(name): text for name, text in _C_TYPE_NAMES.items()}


def get_c_type(dtype: DType, width: int = 1) -> str:
    """Return the OpenCL C type of a vector of `width` elements of `dtype`."""
    return C_TYPES[dtype] + get_width_suffix(width)


def get_width_suffix(width: int) -> str:
    return str(width) if width > 1 else ""


def format_literal(number: float, dtype: DType) -> str:
    """Return `number` as an exact OpenCL C literal of `dtype`."""
    if dtype != FLOAT32:
        return str(int(number)) if number > -(2**31) else "INT_MIN"
    with np.errstate(over="ignore"):
        rounded = float(np.float32(number))
    if math.isfinite(rounded):
        return f"{rounded.hex()}f"
    return "NAN" if math.isnan(rounded) else "INFINITY" if rounded > 0 else "-INFINITY"


def _make_binary_operator(
    symbol: str, identity: int | None = None, is_reflected: bool = False
) -> Callable[..., Var]:
    """Return a `Var` method for `symbol`. An integer operand equal to `identity` is elided."""

    def apply_operator(self: Var, other: Any) -> Var:
        if self.dtype == INT32 and isinstance(other, int) and other == identity:
            return self
        a, b = (other, self) if is_reflected else (self, other)
        return self.builder.emit_binary(a, symbol, b)

    return apply_operator


@dataclass(frozen=True, eq=False)
class Var:
    """A float32 or int32 scalar or vector, with NumPy's operators. Comparisons return masks."""

    builder: SourceBuilder
    text: str
    dtype: DType
    width: int = 1

    __add__ = __radd__ = _make_binary_operator("+", 0)
    __mul__ = __rmul__ = _make_binary_operator("*", 1)
    __sub__, __rsub__ = _make_binary_operator("-", 0), _make_binary_operator("-", is_reflected=True)
    __and__ = _make_binary_operator("&")
    __or__ = _make_binary_operator("|")
    __xor__ = _make_binary_operator("^")
    __lshift__, __rshift__ = _make_binary_operator("<<"), _make_binary_operator(">>")
    __lt__ = _make_binary_operator("<")
    __le__ = _make_binary_operator("<=")
    __gt__ = _make_binary_operator(">")
    __ge__ = _make_binary_operator(">=")

    def __str__(self) -> str:
        return self.text

    def __neg__(self) -> Var:
        return self.emit_same_type(f"-{self}")

    def __abs__(self) -> Var:
        return (self.view(INT32) & 0x7FFFFFFF).view(FLOAT32)

    def __truediv__(self, other: Any) -> Var:
        return self.builder.emit_divide(*self.builder.coerce_operands(self, other))

    def __rtruediv__(self, other: Any) -> Var:
        return self.builder.emit_divide(*self.builder.coerce_operands(other, self))

    def __floordiv__(self, divisor: int) -> Var:
        """Divide as unsigned, which is valid for indices since they are nonnegative."""
        return self if divisor == 1 else self.emit_same_type(f"(uint){self} / {divisor}u")

    def __mod__(self, divisor: int) -> Var:
        return self.emit_same_type(f"(uint){self} % {divisor}u")

    def emit_same_type(self, text: str) -> Var:
        """Emit the expression `text` as a new variable with this dtype and width."""
        return self.builder.emit_value(text, self.dtype, self.width)

    def view(self, dtype: Any) -> Var:
        return self._emit_conversion("as", np.dtype(dtype))

    def astype(self, dtype: Any) -> Var:
        return self._emit_conversion("convert", np.dtype(dtype))

    def extract_lanes(self, first: int, count: int = 1) -> Var:
        """Return the swizzle of `count` lanes that starts at lane `first`."""
        if count == self.width:
            return self
        digits = "".join(f"{lane:x}" for lane in range(first, first + count))
        return Var(self.builder, f"{self}.s{digits}", self.dtype, count)

    def splat(self, width: int) -> Var:
        """Return this scalar broadcast to `width` lanes."""
        if width == self.width:
            return self
        return Var(self.builder, f"(({get_c_type(self.dtype, width)})({self}))", self.dtype, width)

    def assign(self, value: Any) -> None:
        self.builder.emit_line(f"{self} = {self.builder.coerce_operands(self, value)[1]};")

    def _emit_conversion(self, function: str, dtype: DType) -> Var:
        if dtype == self.dtype:
            return self
        return self.builder.emit_value(
            f"{function}_{get_c_type(dtype, self.width)}({self})", dtype, self.width
        )


Index: TypeAlias = Any
"""An int32 scalar: a `Var`, or a Python int where the value is known."""


class SourceBuilder:
    """Accumulates the statements of one kernel."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.statement_count = 0
        """The number of statements that a work-item executes if it takes every branch."""
        self.iteration_count = 0
        """The same for the iterations of all loops."""
        self._depth = self._trip_count = 1

    def emit_line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)
        self.statement_count += self._trip_count

    def emit_declaration(self, type_name: str, text: str) -> str:
        """Declare a variable of `type_name` that is initialized to `text`, and return its name."""
        name = f"v{len(self.lines)}"
        self.emit_line(f"{type_name} {name} = {text};")
        return name

    def emit_value(self, text: object, dtype: DType = INT32, width: int = 1) -> Var:
        """Evaluate the expression `text` into a new variable."""
        return Var(self, self.emit_declaration(get_c_type(dtype, width), str(text)), dtype, width)

    def make_literal(self, number: float, dtype: DType, width: int = 1) -> Var:
        return Var(self, f"({format_literal(number, dtype)})", dtype).splat(width)

    def declare_variable(self, number: float, dtype: DType, width: int) -> Var:
        """Return an assignable variable that is initialized to `number`."""
        return self.emit_value(self.make_literal(number, dtype, width), dtype, width)

    def coerce_operands(self, *operands: Any, width: int = 1) -> list[Var]:
        """Convert `operands` to vectors of a common dtype and of at least `width` lanes."""
        variables = [operand for operand in operands if isinstance(operand, Var)]
        dtype = (
            variables[0].dtype
            if variables
            else FLOAT32
            if isinstance(operands[0], float)
            else INT32
        )
        width = max([width, *(operand.width for operand in variables)])
        return [
            (x if isinstance(x, Var) else self.make_literal(x, dtype)).splat(width)
            for x in operands
        ]

    def emit_binary(self, a: Any, symbol: str, b: Any) -> Var:
        a, b = self.coerce_operands(a, b)
        is_mask = symbol in ("<", "<=", ">", ">=", "==", "!=")
        return self.emit_value(f"{a} {symbol} {b}", INT32 if is_mask else a.dtype, a.width)

    def emit_divide(self, a: Var, b: Var) -> Var:
        return self.emit_binary(a, "/", b)

    def emit_select(self, condition: Var | bool, a: Any, b: Any) -> Any:
        """Return `a` where `condition` is true and `b` elsewhere. A constant condition folds."""
        if not isinstance(condition, Var):
            return a if condition else b
        a, b = self.coerce_operands(a, b, width=condition.width)
        return a.emit_same_type(f"{condition} ? {a} : {b}")

    def concat_vectors(self, parts: Sequence[Var]) -> Var:
        dtype, width = parts[0].dtype, sum(part.width for part in parts)
        return self.emit_value(
            f"({get_c_type(dtype, width)})({', '.join(map(str, parts))})", dtype, width
        )

    def clamp_index(self, index: Index, limit: int) -> Index:
        """Return the minimum of `index` and `limit`."""
        return self.emit_select(index < limit, index, limit)

    def emit_bounds_check(self, ranges: Sequence[tuple[Index, int]]) -> Var | bool:
        """Return whether `0 <= index < size` for each `(index, size)` in `ranges`."""
        if any(not 0 <= index < size for index, size in ranges if isinstance(index, int)):
            return False
        conditions = [
            f"(uint){index} < {size}u" for index, size in ranges if isinstance(index, Var)
        ]
        return self.emit_value(" && ".join(conditions)) if conditions else True

    @contextmanager
    def emit_if(self, condition: Var | bool) -> Iterator[None]:
        with self._emit_block(
            f"if ({condition if isinstance(condition, Var) else int(condition)})"
        ):
            yield

    @contextmanager
    def emit_loop(self, end: int, step: int = 1) -> Iterator[Index]:
        """Emit a loop over `range(0, end, step)`, and yield its index.

        Driver unrolling is disabled: kernels unroll explicitly, and more only slows the build.
        """
        if 0 < end <= step:
            yield 0
            return
        i = Var(self, f"i{len(self.lines)}", INT32)
        self.emit_line("#pragma unroll 1")
        with self._emit_block(f"for (int {i} = 0; {i} < {end}; {i} += {step})"):
            outer_trip_count = self._trip_count
            self._trip_count *= math.ceil(end / step)
            self.iteration_count += self._trip_count
            yield i
            self._trip_count = outer_trip_count

    @contextmanager
    def _emit_block(self, header: str) -> Iterator[None]:
        self.emit_line(header + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self.emit_line("}")
