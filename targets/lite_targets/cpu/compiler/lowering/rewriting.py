"""Lowering a node by rewriting it as other nodes, for the cases that its kernel does not take."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, DType
from lite.ir.extent import Dim, Extent, Shape
from lite.ir.fusion import find_fusion_groups
from lite.ir.graph import Graph
from lite.ir.operator import Node, Operator, make_node
from lite.ir.value import Value
from lite.ops.elementwise import Cast, Convert, Reinterpret
from lite.ops.movement import DimVector, Reshape, Transpose
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.rules import get_rule, lower_group


class Rewriter:
    """Collects new nodes, and lowers them by their own rules.

    If `folds_constants`, a node whose inputs are all constants is evaluated instead.
    """

    def __init__(self, lowering: Lowering, folds_constants: bool = False) -> None:
        self._lowering, self._folds_constants = lowering, folds_constants
        self._nodes: list[Node] = []

    def add_node(self, op: Operator, *inputs: Value) -> Node:
        """Add a node of `op` on `inputs`, with unquantized outputs."""
        self._nodes.append(make_node("", op, inputs))
        return self._nodes[-1]

    def add_op(self, op: Operator, *inputs: Value) -> Value:
        """Return the unquantized result of `op` on `inputs`."""
        if self._folds_constants and all(value.is_constant for value in inputs):
            return Value.from_array("", op.compute(*(value.get_real_data() for value in inputs)))
        return self.add_node(op, *inputs).output

    def add_encoded_op(self, op: Operator, x: Value, like: Value) -> Value:
        """Return the result of `op` on `x`, with the type and the quantization of `like`."""
        result = self.add_node(op, x).output
        result.dtype, result.quantization = like.dtype, like.quantization
        return result

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.add_op(Reshape(shape), x)

    def transpose(self, x: Value, *order: int) -> Value:
        return self.add_op(Transpose(order), x)

    def cast(self, x: Value, dtype: DType) -> Value:
        """Return the real values of `x`, unquantized and of `dtype`."""
        if x.is_constant:
            return make_constant(x.get_real_data(), dtype)
        x = self.add_op(Convert(), x) if x.quantization else x
        return x if x.dtype == dtype else self.add_op(Cast(dtype), x)

    def dequantize(self, x: Value) -> Value:
        """Return the real values of `x`, unquantized. Float16 becomes float32."""
        return self.cast(x, FLOAT32 if x.dtype == FLOAT16 else x.real_dtype)

    def get_stored_integers(self, x: Value) -> Value:
        """Return the stored elements of the quantized `x` as plain integers."""
        if x.is_constant:
            return dataclasses.replace(x, quantization=None)
        return self.add_op(Reinterpret(x.dtype), x)

    def add_dim_scalar(self, dim: Dim, dtype: DType) -> Value:
        """Return `dim` as a tensor of `dtype` with one element."""
        if not isinstance(dim, Extent):
            return make_constant([dim], dtype)
        return self.cast(self.add_op(DimVector((dim,))), dtype)

    def lower_nodes(self, outputs: Sequence[Value]) -> None:
        """Add the stages of the collected nodes, after which each of `outputs` has a view."""
        graph, self._nodes = Graph([], list(outputs), self._nodes), []
        for group in find_fusion_groups(graph, lambda node: get_rule(node).takes_epilogue):
            lower_group(self._lowering, group)

    def replace_anchor(self, group: Sequence[Node], *results: Value) -> None:
        """Lower the fusion `group`, with `results` as the real values of its first node."""
        for real, output in zip(results, group[0].outputs, strict=True):
            result = self.cast(self.reshape(real, output.shape), output.real_dtype)
            last = self._nodes[-1] if self._nodes else None
            if last and last.outputs == [result] and result.has_same_encoding(output):
                last.outputs = [output]
            else:
                self._nodes.append(Node("", Convert(), [result], [output]))
        self._nodes += group[1:]
        self.lower_nodes(group[-1].outputs)


def make_constant(data: Any, dtype: DType) -> Value:
    """Return an unquantized constant with the elements `data`, converted to `dtype`."""
    return Value.from_array("", np.asarray(data, dtype))


def is_kernel_operand(value: Value) -> bool:
    """Return whether kernels convert the elements of `value` to real values as they access them.

    They do not for float16, nor for scales along any axis but the last.
    """
    quantization = value.quantization
    if quantization is None:
        return value.dtype != FLOAT16
    return value.dtype.itemsize <= 2 and quantization.axis in (None, value.rank - 1)


def has_kernel_operands(node: Node) -> bool:
    """Return whether `is_kernel_operand` holds for all inputs and outputs of `node`."""
    return all(map(is_kernel_operand, (*node.inputs, *node.outputs)))


def has_channel_scales(*values: Value) -> bool:
    """Return whether any of `values` has a scale for each index of an axis."""
    return any(value.quantization and value.quantization.axis is not None for value in values)


def lower_dequantized(lowering: Lowering, group: list[Node], op: Operator | None = None) -> None:
    """Lower `group`, with its first node, or `op` instead, between unquantized tensors."""
    rewriter = Rewriter(lowering)
    node = rewriter.add_node(op or group[0].op, *map(rewriter.dequantize, group[0].inputs))
    rewriter.replace_anchor(group, *node.outputs)
