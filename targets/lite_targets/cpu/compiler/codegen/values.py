"""Typed LLVM values with Python's operators, so that a kernel reads like the code that it emits."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from lite.dtypes import BOOL, FLOAT16, Array, DType
from lite.ir.extent import Dim
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.conversions import emulate_conversion
from lite_targets.cpu.compiler.codegen.ir_builder import IrBuilder

_PREDICATES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


@functools.cache
def get_ir_type(dtype: DType, lanes: int = 0) -> ir.Type:
    """Return LLVM's type for `lanes` elements of `dtype`, or for a scalar if `lanes` is 0.

    Float16 is `i16`: most CPUs have no registers for LLVM's `half`, so only
    `emit_float16_operation` and the conversions use that type.
    """
    if dtype.kind == "f" and dtype.itemsize > 2:
        return ir.make_vector_type(ir.FLOAT if dtype.itemsize == 4 else ir.DOUBLE, lanes)
    return ir.make_vector_type(f"i{1 if dtype == BOOL else 8 * dtype.itemsize}", lanes)


@functools.lru_cache(maxsize=4096)
def _make_shuffle_mask(indices: tuple[int, ...], lanes: int) -> ir.Value | None:
    """Return the `shufflevector` mask for `indices`, or None if it leaves `lanes` unchanged."""
    if len(indices) == lanes and all(index in (lane, -1) for lane, index in enumerate(indices)):
        return None
    return ir.make_vector([ir.Value("i32", str(x) if x >= 0 else "poison") for x in indices])


class EmitterProtocol(Protocol):
    """The part of `Emitter` that is available through a value, as `value.emit`.

    `Emitter` and `Isa` are built on values, so this module cannot import them.
    """

    builder: IrBuilder
    index_dtype: DType
    is_exact: bool

    @property
    def isa(self) -> Any: ...
    def make_literal(self, value: Any, dtype: Any, lanes: int = 0) -> Reg: ...
    def make_index(self, value: Index) -> Reg: ...
    def load_dim(self, dim: Dim) -> Any: ...
    def invalidate_loads(self) -> None: ...
    def add_constant_table(self, array: Array) -> Pointer: ...
    def add_global_table(self, array: Array) -> Pointer: ...
    def call_outlined(self, name: str, emit_body: Callable[[Reg], Reg], x: Reg) -> Reg: ...
    def call_intrinsic(
        self, name: str, dtype: Any, lanes: int, *operands: Reg | Pointer
    ) -> Reg: ...
    def emit_if(
        self, condition: Reg, carry: list[Reg] | None = None, is_rare: bool = False
    ) -> AbstractContextManager[None]: ...
    def branch_on_size(
        self, dim: Dim, limit: int, emit_branch: Callable[[bool], Reg | None]
    ) -> Any: ...
    def emit_loop(
        self, begin: Index, end: Index, step: int = 1, carry: list[Reg] | None = None
    ) -> Iterator[Any]: ...
    def emit_tile_loop(self, count: Index, tile_size: int) -> Iterator[tuple[Any, int]]: ...
    def emit_remainder_tiles(
        self, count: Index, tile_size: int, carry: list[Reg] | None = None
    ) -> Iterator[tuple[Any, int]]: ...
    def emit_counted_loop(
        self, count: Index, unroll: bool, carry: list[Reg] | None = None
    ) -> Iterator[Any]: ...


class Reg:
    """An SSA value: a scalar if `lanes` is 0, else a vector that LLVM splits into registers."""

    __slots__ = ("dtype", "emit", "ir", "lanes", "pieces")
    __array_ufunc__ = None  # NumPy scalars then defer to the reflected operators of this class.

    def __init__(self, emit: EmitterProtocol, value: Any, dtype: DType, lanes: int = 0) -> None:
        self.emit, self.ir, self.dtype, self.lanes = emit, value, dtype, lanes
        # The operands of `concat_vectors`, which `split` returns without emitting shuffles.
        self.pieces: Sequence[Reg] = ()

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def coerce_operand(self, value: Any) -> Reg:
        """Return `value`, an LLVM value, a Python number or a `Reg`, as a `Reg` of this type."""
        if isinstance(value, Reg):
            return value.splat(self.lanes) if self.lanes and not value.lanes else value
        if isinstance(value, ir.Value):
            return Reg(self.emit, value, self.dtype, self.lanes)
        return self.emit.make_literal(value, self.dtype, self.lanes)

    def _emit_binary(
        self, integer_opcode: str, float_opcode: str, other: Any, is_swapped: bool = False
    ) -> Reg:
        """Emit `self OP other`, or `other OP self` if `is_swapped`. A scalar operand is splat."""
        if isinstance(other, Reg) and other.lanes and not self.lanes:
            return other._emit_binary(integer_opcode, float_opcode, self, not is_swapped)
        if self.dtype == FLOAT16:
            operands = [self, self.coerce_operand(other)][:: -1 if is_swapped else 1]
            return self.emit.isa.emit_float16_operation(float_opcode, *operands)
        operand = self.coerce_operand(other).ir
        opcode = integer_opcode
        if self.dtype.kind == "f":
            opcode = float_opcode if self.emit.is_exact else f"{float_opcode} contract arcp"
        a, b = (operand, self.ir) if is_swapped else (self.ir, operand)
        return Reg(self.emit, self.emit.builder.binary(opcode, a, b), self.dtype, self.lanes)

    def _can_fold(self, other: Any, identity: int) -> bool:
        """Return whether this value is an integer, and `other` is the constant `identity`."""
        return not isinstance(other, Reg) and other == identity and not self.is_float

    def __add__(self, other: Any) -> Reg:
        return self if self._can_fold(other, 0) else self._emit_binary("add", "fadd", other)

    def __sub__(self, other: Any) -> Reg:
        return self if self._can_fold(other, 0) else self._emit_binary("sub", "fsub", other)

    def __rsub__(self, other: Any) -> Reg:
        return self._emit_binary("sub", "fsub", other, is_swapped=True)

    def __mul__(self, other: Any) -> Reg:
        return self if self._can_fold(other, 1) else self._emit_binary("mul", "fmul", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Reg:
        return self._emit_binary("", "fdiv", other)

    def __rtruediv__(self, other: Any) -> Reg:
        return self._emit_binary("", "fdiv", other, is_swapped=True)

    def __floordiv__(self, divisor: int) -> Reg:
        """Divide a nonnegative value. `divisor` is constant, since some CPUs have no divider."""
        return self if divisor == 1 else self._emit_binary("udiv", "", divisor)

    def __mod__(self, divisor: int) -> Reg:
        return self._emit_binary("urem", "", divisor)

    def __and__(self, other: Any) -> Reg:
        return self._emit_binary("and", "", other)

    def __or__(self, other: Any) -> Reg:
        return self._emit_binary("or", "", other)

    def __xor__(self, other: Any) -> Reg:
        return self._emit_binary("xor", "", other)

    def __lshift__(self, other: Any) -> Reg:
        return self._emit_binary("shl", "", other)

    def __rshift__(self, other: Any) -> Reg:
        return self._emit_binary("ashr" if self.dtype.kind == "i" else "lshr", "", other)

    def __neg__(self) -> Reg:
        if not self.is_float:
            return 0 - self
        return self.coerce_operand(self.emit.builder.append_pure(self.ir.type, f"fneg {self.ir}"))

    def __abs__(self) -> Reg:
        if self.is_float:
            return self.call_intrinsic("fabs")
        return (self < 0).select(-self, self) if self.dtype.kind == "i" else self

    def compare(self, predicate: str, other: Any) -> Reg:
        """Emit a comparison with `other`. `predicate` is an operator such as `<`; NaN fails all."""
        if self.is_float:
            prefix = "fcmp o"
        elif predicate in ("==", "!="):
            prefix = "icmp "
        else:
            prefix = "icmp s" if self.dtype.kind == "i" else "icmp u"
        if self.dtype == FLOAT16:
            opcode = prefix + _PREDICATES[predicate]
            return self.emit.isa.emit_float16_operation(opcode, self, self.coerce_operand(other))
        operand = self.coerce_operand(other).ir
        result = self.emit.builder.compare(prefix + _PREDICATES[predicate], self.ir, operand)
        return Reg(self.emit, result, BOOL, self.lanes)

    def __lt__(self, other: Any) -> Reg:
        return self.compare("<", other)

    def __le__(self, other: Any) -> Reg:
        return self.compare("<=", other)

    def __gt__(self, other: Any) -> Reg:
        return self.compare(">", other)

    def __ge__(self, other: Any) -> Reg:
        return self.compare(">=", other)

    def __bool__(self) -> bool:
        raise TypeError(
            f"expected a Python bool, got a run-time {self.dtype} value: use emit_if or select"
        )

    def has_nan(self) -> Reg:
        """Return a scalar that is true if any lane of this vector is NaN."""
        mask = Reg(
            self.emit, self.emit.builder.compare("fcmp uno", self.ir, self.ir), BOOL, self.lanes
        )
        return mask.reduce_any()

    def reduce_any(self) -> Reg:
        """Return a scalar that is true if any lane of this condition is true."""
        if not self.lanes:
            return self
        return self.emit.call_intrinsic(f"llvm.vector.reduce.or.v{self.lanes}i1", BOOL, 0, self)

    def select(self, if_true: Any, if_false: Any) -> Reg:
        """Emit `if_true` where this condition is true, and `if_false` elsewhere."""
        prototype = if_true if isinstance(if_true, Reg) else if_false
        prototype = prototype if isinstance(prototype, Reg) else self.emit.make_index(prototype)
        return prototype.coerce_operand(
            self.emit.builder.select(
                self.ir, prototype.coerce_operand(if_true).ir, prototype.coerce_operand(if_false).ir
            )
        )

    def call_intrinsic(self, name: str, *others: Any) -> Reg:
        """Call the overloaded intrinsic `llvm.{name}`, with operands and result of this type."""
        operands = [self, *map(self.coerce_operand, others)]
        if self.dtype == FLOAT16:
            return self.emit.isa.emit_float16_operation(name, *operands)
        return self.emit.call_intrinsic(
            f"llvm.{name}.{self.type_suffix}", self.dtype, self.lanes, *operands
        )

    @property
    def type_suffix(self) -> str:
        """This type in the name of an overloaded intrinsic, such as `v4f32`."""
        element = f"{'f' if self.is_float else 'i'}{8 * self.dtype.itemsize}"
        return f"v{self.lanes}{element}" if self.lanes else element

    def astype(self, dtype: Any) -> Reg:
        """Convert to `dtype` as C does. A float must be within an integer `dtype`'s range."""
        dtype, builder = np.dtype(dtype), self.emit.builder
        if dtype == self.dtype:
            return self
        if (emulated := emulate_conversion(self, dtype)) is not None:
            return emulated
        is_widening, is_signed = dtype.itemsize > self.dtype.itemsize, self.dtype.kind == "i"
        if self.is_float and dtype.kind == "f":
            convert = builder.fpext if is_widening else builder.fptrunc
        elif self.is_float:
            convert = builder.fptoui if dtype.kind == "u" else builder.fptosi
        elif dtype.kind == "f":
            convert = builder.sitofp if is_signed else builder.uitofp
        elif is_widening or self.dtype == BOOL:
            convert = builder.sext if is_signed else builder.zext
        else:
            convert = builder.trunc
        return Reg(self.emit, convert(self.ir, get_ir_type(dtype, self.lanes)), dtype, self.lanes)

    def view(self, dtype: Any) -> Reg:
        """Reinterpret the bits as elements of `dtype`."""
        dtype = np.dtype(dtype)
        lanes = max(self.lanes, 1) * self.dtype.itemsize // dtype.itemsize
        lanes = 0 if (self.lanes, lanes) == (0, 1) else lanes
        return Reg(
            self.emit, self.emit.builder.bitcast(self.ir, get_ir_type(dtype, lanes)), dtype, lanes
        )

    def insert_into_vector(self, lanes: int) -> Reg:
        """Return a vector of `lanes` with this scalar in lane 0, and poison in the others."""
        poison = ir.Value(get_ir_type(self.dtype, lanes), "poison")
        return Reg(
            self.emit,
            self.emit.builder.insert_element(poison, self.ir, ir.Value("i32", "0")),
            self.dtype,
            lanes,
        )

    def splat(self, lanes: int) -> Reg:
        """Return a vector with this scalar in each of its `lanes`."""
        one_lane = self.emit.builder.bitcast(self.ir, get_ir_type(self.dtype, 1))
        return Reg(self.emit, one_lane, self.dtype, 1).shuffle([0] * lanes)

    def shuffle(self, indices: Sequence[int] | Any, other: Reg | None = None) -> Reg:
        """Select `indices` from the lanes of this vector and then `other`. -1 is poison."""
        indices = tuple(indices.tolist() if isinstance(indices, np.ndarray) else indices)
        if (mask := _make_shuffle_mask(indices, self.lanes)) is None:
            return self
        second = other.ir if other is not None else self.ir
        value = self.emit.builder.shuffle_vector(self.ir, second, mask)
        return Reg(self.emit, value, self.dtype, len(indices))

    def make_opaque(self, is_ordered: bool = False) -> Reg:
        """Return this vector through empty inline assembly, which blocks LLVM's rewrites.

        If `is_ordered`, LLVM must compute it before any later ordered value or volatile load.
        """
        constraint = ARCHITECTURES[self.emit.isa.cpu.architecture].vector_register_constraint
        return self.coerce_operand(self.emit.builder.asm(f"={constraint},0", self.ir, is_ordered))

    def pin_order(self) -> Reg:
        """Return this scalar, which LLVM must then compute before any later volatile load."""
        return self.coerce_operand(self.emit.builder.asm("=r,0", self.ir, has_effect=True))

    def extract_lane(self, index: int) -> Reg:
        return Reg(
            self.emit,
            self.emit.builder.extract_element(self.ir, ir.Value("i32", str(index))),
            self.dtype,
        )

    def extract_lanes(self, start: int, lanes: int) -> Reg:
        """Return `lanes` lanes from `start`. Those past the end are poison."""
        end = max(min(start + lanes, self.lanes), start)
        return self.shuffle((*range(start, end), *[-1] * (start + lanes - end)))

    def split(self, lanes: int) -> list[Reg]:
        """Split this vector into vectors of `lanes`. The last one is padded with poison."""
        if self.pieces and all(piece.lanes == lanes for piece in self.pieces):
            return list(self.pieces)
        return [self.extract_lanes(start, lanes) for start in range(0, self.lanes, lanes)]


def list_constants(array: Array) -> list[ir.Value]:
    """Return a scalar constant for each element of the vector `array`."""
    return [ir.make_constant(get_ir_type(array.dtype), number) for number in array.tolist()]


def make_constant_vector(emit: EmitterProtocol, values: Sequence[int] | Array, dtype: Any) -> Reg:
    """Return a constant vector of `dtype` with one lane for each of `values`."""
    dtype = np.dtype(dtype)
    vector = ir.make_vector(list_constants(np.asarray(values, dtype)))
    return Reg(emit, vector, dtype, len(values))


def concat_vectors(pieces: Sequence[Reg]) -> Reg:
    """Concatenate `pieces` with a balanced tree of shuffles."""
    if len(pieces) == 1:
        return pieces[0]
    split_index = 2 ** (math.ceil(math.log2(len(pieces))) - 1)
    first, second = concat_vectors(pieces[:split_index]), concat_vectors(pieces[split_index:])
    width = max(first.lanes, second.lanes)
    indices = [*range(first.lanes), *range(width, width + second.lanes)]
    result = first.extract_lanes(0, width).shuffle(indices, second.extract_lanes(0, width))
    result.pieces = pieces
    return result


Index: TypeAlias = int | Reg


def emit_min(a: Index, b: Index) -> Any:
    """Return the minimum of the integers or integer vectors `a` and `b`, folding constants."""
    return _emit_extremum(min, a, b)


def emit_max(a: Index, b: Index) -> Any:
    """Return the maximum of the integers or integer vectors `a` and `b`, folding constants."""
    return _emit_extremum(max, a, b)


def _emit_extremum(operation: Any, a: Index, b: Index) -> Index:
    if not isinstance(a, Reg):
        return _emit_extremum(operation, b, a) if isinstance(b, Reg) else operation(a, b)
    return a.call_intrinsic(("s" if a.dtype.kind == "i" else "u") + operation.__name__, b)


@dataclass(slots=True, unsafe_hash=True)
class Pointer:
    """The address `base + offset`. The constant `offset` stays separate, for addressing modes."""

    emit: EmitterProtocol
    base: Any
    offset: int = 0
    is_constant: bool = False
    """Whether the memory is invariant, so that LLVM may merge loads and hoist them out of loops."""

    def __add__(self, offset: Index) -> Pointer:
        if not isinstance(offset, Reg):
            return Pointer(self.emit, self.base, self.offset + int(offset), self.is_constant)
        address = self.emit.builder.index_address(self.base, offset.ir)
        return Pointer(self.emit, address, self.offset, self.is_constant)

    def mark_variable(self) -> Pointer:
        """Return this address without `is_constant`, so that its loads are not hoisted."""
        return Pointer(self.emit, self.base, self.offset)

    def make_opaque(self) -> Pointer:
        """Return this address as a new base register, into which LLVM cannot fold offsets."""
        address = self.emit.builder.asm("=r,0", self.ir)
        return Pointer(self.emit, address, 0, self.is_constant)

    def add_offset(self, count: Index, stride: Index) -> Pointer:
        """Return this address plus `count * stride` bytes."""
        return self if count == 0 or stride == 0 else self + count * stride

    @property
    def ir(self) -> Any:
        """The LLVM value of the address. Reading it may emit an instruction."""
        if not self.offset:
            return self.base
        return self.emit.builder.gep(
            self.base, ir.Value(get_ir_type(self.emit.index_dtype), str(self.offset))
        )

    def load(
        self, dtype: Any, lanes: int = 0, alignment: int | None = None, opcode: str = "load"
    ) -> Reg:
        """Load `lanes` elements of `dtype`. `alignment` defaults to the element size."""
        dtype = np.dtype(dtype)
        if (
            dtype.kind == "b"
        ):  # Booleans are stored as bytes, but LLVM packs `i1` vectors into bits.
            return self.load(np.uint8, lanes).compare("!=", 0)
        value = self._emit_load(opcode, get_ir_type(dtype, lanes), alignment or dtype.itemsize)
        return Reg(self.emit, value, dtype, lanes)

    def load_volatile(self, dtype: Any, lanes: int = 0, alignment: int | None = None) -> Reg:
        """Like `load`, but LLVM cannot hoist the load next to loads of nearby addresses."""
        return self.mark_variable().load(dtype, lanes, alignment, "load volatile")

    def prefetch(self) -> None:
        """Prefetch this address, which need not be valid, into the L2 cache."""
        access_type, locality, cache_type = (self.emit.make_literal(x, np.int32) for x in (0, 2, 1))
        self.emit.call_intrinsic(
            "llvm.prefetch.p0", None, 0, self, access_type, locality, cache_type
        )

    def load_pointer(self, is_constant: bool = False) -> Pointer:
        """Load an address. `is_constant` declares that the memory it points to is invariant."""
        return Pointer(
            self.emit,
            self._emit_load("load", ir.POINTER, self.emit.index_dtype.itemsize),
            0,
            is_constant,
        )

    def store(self, value: Reg, alignment: int | None = None) -> None:
        value = value.astype(np.uint8) if value.dtype == BOOL else value
        self.emit.builder.store(value.ir, self.ir, alignment or value.dtype.itemsize)

    def _emit_load(self, opcode: str, ir_type: str, alignment: int) -> Any:
        instruction = f"{opcode} {ir_type}, ptr {self.ir.text}, align {alignment}"
        return self.emit.builder.append(
            ir_type, f"{instruction}, {ir.INVARIANT_LOAD}" if self.is_constant else instruction
        )
