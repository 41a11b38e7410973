"""Composing small graphs of core operators, for the pre- and postprocessing of a model.

The tasks run such graphs beside a model, and the converter joins the same graphs to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, DType
from lite.ir.extent import Dim, Extent, Shape, make_dynamic_dim
from lite.ir.operator import Node, Operator, make_node
from lite.ir.value import Value
from lite.ops import elementwise
from lite.ops.dims import DefineDims
from lite.ops.movement import Concat, DataMovement, DimVector, Reshape, Slice, Transpose


class Composer:
    """Collects `nodes` in execution order. Their names start with `scope`."""

    def __init__(self, scope: str) -> None:
        self.scope = scope
        self.nodes: list[Node] = []

    def add_node(self, op: Operator, *inputs: Operand) -> list[Operand]:
        """Apply `op` to `inputs`. Data movement keeps the quantization of its first input."""
        name = f"{self.scope}:{op.op_name}#{len(self.nodes)}"
        node = make_node(name, op, [x.value for x in inputs])
        if isinstance(op, DataMovement):
            source = node.inputs[0]
            node.output.dtype, node.output.quantization = source.dtype, source.quantization
        self.nodes.append(node)
        return [Operand(self, value) for value in node.outputs]

    def add_constant(self, data: Any, dtype: DType = FLOAT32) -> Operand:
        return Operand(self, Value.from_array(f"{self.scope}:constant", np.array(data, dtype)))

    def add_dims(self, dims: Sequence[Dim]) -> Operand:
        """Return `dims`, which may be dynamic, as a float32 vector."""
        if not any(isinstance(dim, Extent) for dim in dims):
            return self.add_constant(dims)
        return self.add_node(DimVector(tuple(dims)))[0].cast(FLOAT32)


@dataclass(frozen=True)
class Operand:
    """A value whose methods and arithmetic operators add nodes to `composer`."""

    composer: Composer
    value: Value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    def apply_op(self, op: Operator, *others: Any) -> Operand:
        """Apply `op` to this value and `others`. Numbers and arrays become float32 constants."""
        operands = (x if isinstance(x, Operand) else self.composer.add_constant(x) for x in others)
        return self.composer.add_node(op, self, *operands)[0]

    def __add__(self, other: Any) -> Operand:
        return self.apply_op(elementwise.Add(), other)

    def __sub__(self, other: Any) -> Operand:
        return self.apply_op(elementwise.Subtract(), other)

    def __mul__(self, other: Any) -> Operand:
        return self.apply_op(elementwise.Multiply(), other)

    def __truediv__(self, other: Any) -> Operand:
        return self.apply_op(elementwise.Divide(), other)

    def clip(self, low: Any, high: Any) -> Operand:
        return self.apply_op(elementwise.Maximum(), low).apply_op(elementwise.Minimum(), high)

    def cast(self, dtype: DType) -> Operand:
        """Return the real values as an unquantized `dtype`."""
        x = self.apply_op(elementwise.Convert()) if self.value.quantization else self
        return x if x.value.dtype == dtype else x.apply_op(elementwise.Cast(dtype))

    def reshape(self, *shape: Dim) -> Operand:
        return self if shape == self.shape else self.apply_op(Reshape(shape))

    def transpose(self, *order: int) -> Operand:
        return self.apply_op(Transpose(order))

    def concat(self, axis: int, *others: Operand) -> Operand:
        return self.apply_op(Concat(axis), *others)

    def slice_axis(self, axis: int, start: Dim, size: Dim, step: int = 1) -> Operand:
        """Return `size` elements of `axis`, from `start` at intervals of `step`."""
        starts: list[Dim] = [0] * len(self.shape)
        sizes, steps = list(self.shape), [1] * len(self.shape)
        starts[axis], sizes[axis], steps[axis] = start, size, step
        if (start, size) == (0, self.shape[axis]):
            return self
        return self.apply_op(Slice(tuple(starts), tuple(sizes), tuple(steps)))

    def define_dim(self, name: str, low: int, high: int) -> Dim:
        """Return a dimension in `[low, high]` that each run sets to this int64 scalar."""
        dim = make_dynamic_dim(name, low, high)
        self.reshape(1).apply_op(DefineDims((dim,), name))
        return dim

    def to_output(self, name: str) -> Value:
        """Return a copy called `name`, for use as an output of the graph."""
        value = self.apply_op(elementwise.Convert()).value
        value.name = name
        return value
