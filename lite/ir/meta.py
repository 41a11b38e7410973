"""The context of a shape rule, which sees and sets metadata but never tensor contents."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from lite.dtypes import FLOAT32, DType
from lite.errors import MalformedModelError
from lite.ir.extent import Dim, Extent, Shape, get_bounds
from lite.ir.value import Value


@dataclass
class MetaTensor:
    """A tensor's type as an operator sees it. A quantized tensor appears as float32."""

    dtype: DType = FLOAT32
    shape: Shape = ()
    lod_level: int = 0
    layout: ClassVar[str] = "row_major"
    """The only layout that an operator sees, whatever a target uses internally."""

    @property
    def dims(self) -> Shape:
        return self.shape

    @dims.setter
    def dims(self, dims: Sequence[Dim]) -> None:
        self.shape = tuple(dims)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def share_meta(self, other: MetaTensor, shape: Sequence[Dim] | None = None) -> None:
        """Copy the metadata of `other`, with `shape` in place of its shape if given."""
        self.dtype, self.lod_level = other.dtype, other.lod_level
        self.shape = other.shape if shape is None else tuple(shape)


class Guard(NamedTuple):
    """A run-time condition: `expression == 0` if `is_equality`, or else `expression >= 0`."""

    expression: Dim
    is_equality: bool
    message: str


class InferMetaContext:
    """The inputs, outputs and attributes of one node, for its operator's `infer_meta`."""

    def __init__(self, op: object, inputs: Sequence[Value]) -> None:
        self._op = op
        self._inputs = [MetaTensor(v.real_dtype, v.shape, v.lod_level) for v in inputs]
        self.results: list[MetaTensor] = []
        self.guards: list[Guard] = []

    def input(self, index: int) -> MetaTensor:
        """Return the metadata of the input `index`."""
        return self._inputs[index]

    def inputs(self, start: int = 0, end: int | None = None) -> list[MetaTensor]:
        """Return the metadata of the inputs `[start, end)`."""
        return self._inputs[start:end]

    def output(self, index: int) -> MetaTensor:
        """Return the metadata of the output `index`, for the shape rule to set."""
        return self.outputs(index, index + 1)[0]

    def outputs(self, start: int, end: int) -> list[MetaTensor]:
        """Return the metadata of the outputs `[start, end)`, creating any that are missing."""
        self.results += [MetaTensor() for _ in range(end - len(self.results))]
        return self.results[start:end]

    def attr(self, name: str) -> Any:
        """Return the operator's attribute `name`."""
        return getattr(self._op, name)

    def require(self, condition: object, message: str) -> None:
        """Raise `MalformedModelError` with `message` unless `condition` is true."""
        if not condition:
            raise MalformedModelError(message)

    def same(self, a: Dim, b: Dim, what: str) -> Dim:
        """Require `a == b`, by a guard if that is undecidable now, and return the dimension."""
        if a != b:
            self._add_guard(Guard(a - b, True, f"{what} must be equal, but are {a} and {b}"))
        return b if isinstance(a, Extent) and not isinstance(b, Extent) else a

    def at_least(self, dim: Dim, low: Dim, what: str) -> None:
        """Require `dim >= low`. `what` names the dimension in the error message."""
        self.require_nonnegative(dim - low, f"{what} must be at least {low}, but is {dim}")

    def at_most(self, dim: Dim, high: int, what: str) -> None:
        """Require `dim <= high`. `what` names the dimension in the error message."""
        self.require_nonnegative(high - dim, f"{what} must be at most {high:,}, but is {dim}")

    def require_nonnegative(self, expression: Dim, message: str) -> None:
        """Require `expression >= 0`, by a guard with `message` if its bounds do not prove it."""
        if get_bounds(expression)[0] < 0:
            self._add_guard(Guard(expression, False, message))

    def axis(self, axis: int, rank: int) -> int:
        """Check that `axis` exists in `rank` dimensions, and return it as a nonnegative index."""
        self.require(-rank <= axis < rank, f"axis {axis} does not exist in {rank} dimensions")
        return axis % rank

    def common_dtype(self, tensors: Sequence[MetaTensor], kinds: str = "biuf") -> DType:
        """Return the element type of `tensors`, which must be equal and of NumPy's `kinds`."""
        dtype = tensors[0].dtype
        for tensor in tensors:
            if tensor.dtype != dtype:
                raise MalformedModelError(
                    f"the inputs' element types differ: {dtype} and {tensor.dtype}"
                )
        self.require(dtype.kind in kinds, f"{dtype} elements are not accepted")
        return dtype

    def broadcast(self, shapes: Sequence[Shape]) -> Shape:
        """Broadcast `shapes` as NumPy does, except that only a static 1 is repeated."""
        rank = max(map(len, shapes))
        result: list[Dim] = [1] * rank
        for shape in shapes:
            for axis, dim in enumerate(shape, rank - len(shape)):
                if result[axis] == 1:
                    result[axis] = dim
                elif dim != 1:
                    result[axis] = self.same(result[axis], dim, f"the sizes of axis {axis}")
        return tuple(result)

    def _add_guard(self, guard: Guard) -> None:
        self.require(isinstance(guard.expression, Extent), guard.message)
        self.guards.append(guard)
