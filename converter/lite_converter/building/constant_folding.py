"""Constant folding: evaluating a node at conversion time, within the resource budget."""

import math
from typing import Any

import numpy as np

from lite.ir.control_flow import ControlFlow
from lite.ir.extent import evaluate_dim
from lite.ir.operator import Node, Operator
from lite.ir.value import Value
from lite.ops.box_selection import SelectBoxes
from lite.ops.linear import Conv
from lite.ops.movement import DataMovement, Gather, Reshape, Slice, Transpose
from lite.ops.nms import NonMaxSuppression
from lite.ops.recurrent import Recurrent
from lite.ops.reduction import Pool
from lite.ops.resize import Resize
from lite.ops.sampling import GridSample, RoiAlign
from lite.ops.sequences import CrfDecode
from lite.runtime.executors import call_kernel
from lite_converter.building.resource_budget import charge_budget, try_charge_budget
from lite_converter.building.symbolic_shapes import fold_symbolic, is_symbolic

# A large output of small inputs, such as a mask, is computed at run time instead of stored.
_MAX_UNCONDITIONAL_ELEMENTS, _MAX_GROWTH_FACTOR = 2**20, 16
# Shape arithmetic must fold even when the resource budget is exhausted.
_MAX_UNCHARGED_BYTES = 4096
# The cost of these operators is not bounded by the sizes of their tensors.
_UNFOLDABLE_OPS = (
    *(ControlFlow, Conv, CrfDecode, NonMaxSuppression, Pool, Recurrent, Resize),
    *(GridSample, RoiAlign, SelectBoxes),
)


class ConstantFolder:
    """Evaluates the nodes of one graph whose inputs are all constant or symbolic."""

    def __init__(self) -> None:
        self._folded_transposes: set[tuple[Value, Operator]] = set()

    def fold_node(self, node: Node) -> bool:
        """Try to make the outputs of `node` constants, and return whether that succeeded."""
        op, output = node.op, node.output
        if isinstance(op, _UNFOLDABLE_OPS) or not all(value.is_constant for value in node.inputs):
            return False
        if op.list_extents() or not self._try_charge_cost(node):
            return False
        if isinstance(op, Transpose):
            self._folded_transposes.add((node.inputs[0], op))
        arrays: list[Any] = [value.data for value in node.inputs]
        if any(map(is_symbolic, node.inputs)):
            if len(node.outputs) > 1 or (folded := fold_symbolic(node)) is None:
                return False
            charge_budget(_count_padded_elements(folded))
            node.outputs = [folded]
        elif isinstance(op, Reshape | Transpose | Slice) and output.quantization:
            output.data = op.compute(*arrays)
        else:
            results = call_kernel(node, op.prepare_kernel(node), arrays)
            for value, array in zip(node.outputs, results, strict=True):
                value.data = np.asarray(array, value.dtype)
        return True

    def _try_charge_cost(self, node: Node) -> bool:
        """Charge the cost of folding `node` to the budget, or return False if it is too high."""
        op, input_size, output_size = (
            node.op,
            sum(map(_count_padded_elements, node.inputs)),
            _count_padded_elements(node.output),
        )
        if output_size > max(_MAX_GROWTH_FACTOR * input_size, _MAX_UNCONDITIONAL_ELEMENTS):
            return False
        if isinstance(op, Transpose) and (node.inputs[0], op) in self._folded_transposes:
            return True  # Layers with shared weights are charged once for the transposed view.
        if isinstance(op, DataMovement | Gather):
            cost = output_size * node.output.dtype.itemsize
        else:
            cost = max(input_size, output_size) * 4 + evaluate_dim(op.count_macs(node), {}) // 16
        return cost <= _MAX_UNCHARGED_BYTES or try_charge_budget(cost)


def _count_padded_elements(value: Value) -> int:
    """Return the size of `value` with empty axes counted as 1, since kernels iterate the others."""
    return math.prod(max(size, 1) for size in value.evaluate_shape({}))
