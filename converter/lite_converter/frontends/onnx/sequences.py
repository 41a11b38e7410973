"""ONNX's sequences, which exist only during lowering.

A sequence is a list of parts. A part is one tensor, or a run of tensors whose count is known only
at run time, packed into one value.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from lite.dtypes import INT64
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Dim, get_bounds
from lite.ir.value import Value
from lite.ops.movement import Concat, Gather
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common import data_shapes, tensor_ops


@dataclass(frozen=True)
class PackedTensors:
    """Tensors that are stacked along axis 0 of `value`, or else concatenated along `axis`.

    In the second case the int64 vector `sizes` has the size of each on that axis.
    """

    value: Value
    axis: int = 0
    sizes: Value | None = None

    @property
    def count(self) -> Dim:
        return (self.sizes or self.value).shape[0]


@dataclass(frozen=True, eq=False)
class CarriedTensors:
    """Within the body of a loop, the tensors of a sequence at the start of an iteration."""


@dataclass(frozen=True)
class TensorSequence:
    """The tensors of `parts`, in order."""

    parts: tuple[Value | PackedTensors | CarriedTensors, ...] = ()

    def list_tensors(self) -> list[Value]:
        """Return the tensors, whose count must be constant."""
        tensors = [part for part in self._list_readable_parts() if isinstance(part, Value)]
        if len(tensors) != len(self.parts):
            raise UnsupportedError("the sequence must have a constant length")
        return tensors

    def get_length(self) -> Dim:
        """Return the number of tensors."""
        return sum(1 if isinstance(x, Value) else x.count for x in self._list_readable_parts())

    def select_tensor(self, b: Builder, position: Value) -> Value:
        """Return the tensor at the scalar `position`, which counts from the end if negative."""
        parts = self._list_readable_parts()
        if all(isinstance(part, Value) for part in parts):
            tensors = self.list_tensors()
            if is_known(position) or not tensors:
                return tensors[get_position(position, len(tensors), len(tensors) - 1)]
            return data_shapes.select_tensor(b, tensors, position)
        packed = _merge_parts(b, parts)
        if packed.sizes is None:
            return b.add_op(Gather(), packed.value, position)
        starts = tensor_ops.build_cumulative_reduce(b, "sum", packed.sizes, 0, True, False)
        high = get_bounds(packed.value.shape[packed.axis])[1]
        (start,), (size,) = (
            b.read_dims(b.add_op(Gather(), table, position), "a size in the sequence", high=high)
            for table in (starts, packed.sizes)
        )
        return tensor_ops.slice_axis(b, packed.value, packed.axis, start, size)

    def concatenate_tensors(self, b: Builder, axis: int, is_new_axis: bool) -> Value:
        """Return the tensors concatenated along `axis`, or stacked along it if `is_new_axis`."""
        if not self.parts:
            raise MalformedModelError("the sequence to concatenate must not be empty")
        values = [_concatenate_part(b, x, axis, is_new_axis) for x in self._list_readable_parts()]
        axis = normalize_axis(axis, values[0].rank)
        return b.add_op(Concat(axis), *values) if values[1:] else values[0]

    def _list_readable_parts(self) -> list[Value | PackedTensors]:
        parts = [part for part in self.parts if not isinstance(part, CarriedTensors)]
        if len(parts) != len(self.parts):
            raise UnsupportedError("a loop may only append to a sequence that it carries")
        return parts


def get_position(position: Value, length: int, max_position: int) -> int:
    """Return the constant `position` in a sequence of `length` as an index from its start."""
    if length and not is_known(position):
        raise UnsupportedError("the position must be a constant")
    index = position.get_real_data().item() if is_known(position) else 0
    if not -length <= index <= max_position:
        raise MalformedModelError(f"position must be in [{-length}, {max_position}], got {index}")
    return int(index + length if index < 0 else index)


def _merge_parts(b: Builder, parts: Sequence[Value | PackedTensors]) -> PackedTensors:
    """Return all of `parts` packed into one value, in the form of the first packed one."""
    first = next(part for part in parts if isinstance(part, PackedTensors))
    if len(parts) == 1:
        return first
    sequence, axis = TensorSequence(tuple(parts)), first.axis
    if first.sizes is None:
        return PackedTensors(sequence.concatenate_tensors(b, 0, is_new_axis=True))
    value = sequence.concatenate_tensors(b, axis, is_new_axis=False)
    return PackedTensors(value, axis, b.add_op(Concat(0), *(_get_sizes(b, x, axis) for x in parts)))


def _get_sizes(b: Builder, part: Value | PackedTensors, axis: int) -> Value:
    """Return the size of `axis` in each tensor of `part`."""
    if isinstance(part, Value):
        return b.add_dim_vector([part.shape[axis]])
    if part.sizes is not None:
        return part.sizes
    size = b.add_dim_vector([part.value.shape[axis + 1]])
    return tensor_ops.build_expand(b, size, (part.count,))


def _concatenate_part(
    b: Builder, part: Value | PackedTensors, axis: int, is_new_axis: bool
) -> Value:
    """Return the tensors of `part` concatenated along `axis`, which is new if `is_new_axis`."""
    if isinstance(part, Value):
        return tensor_ops.build_unsqueeze(b, part, [axis]) if is_new_axis else part
    if part.sizes and not is_new_axis and normalize_axis(axis, part.value.rank) == part.axis:
        return part.value
    stack = part.value if part.sizes is None else _stack_equal_tensors(b, part, part.sizes)
    axis = normalize_axis(axis, stack.rank - (not is_new_axis))
    stack = tensor_ops.move_axis(b, stack, 0, axis)
    if is_new_axis:
        return stack
    shape = stack.shape
    return b.reshape(stack, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))


def _stack_equal_tensors(b: Builder, part: PackedTensors, sizes: Value) -> Value:
    """Return the concatenated tensors of `part` stacked, which requires equal `sizes`."""
    # The reshape checks that the count times the maximum size is the total.
    padded_sizes = b.add_op(Concat(0), sizes, b.add_zeros((1,), INT64))
    (size,) = b.read_dims(tensor_ops.build_reduce(b, "max", padded_sizes, [0], True), "a size")
    shape, axis = part.value.shape, part.axis
    split = b.reshape(part.value, (*shape[:axis], part.count, size, *shape[axis + 1 :]))
    return tensor_ops.move_axis(b, split, axis, 0)
