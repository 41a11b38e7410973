"""Upper bounds on the magnitudes of tensors. A value with a finite bound is never NaN."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32
from lite.ir.graph import Graph
from lite.ir.operator import Node, Operator
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.linear import IntegerForm, Linear
from lite.ops.movement import DataMovement, Pad
from lite.ops.reduction import Pool, Reduce, Softmax
from lite.ops.resize import Resize

_ARITHMETIC_OPS = (e.Add, e.Subtract, e.Multiply)
_NONEXPANDING_OPS = (
    *(DataMovement, Pool, Resize, e.Convert, e.Maximum, e.Minimum, e.Negate, e.Abs, e.HardSwish),
)
_UNIT_RANGE_OPS = (Softmax, e.Sigmoid, e.Tanh, e.HardSigmoid)
# The product of two operands below this bound cannot overflow float32.
_MAX_OPERAND_BOUND = 2**60
MAX_FLOAT16_BOUND = 2.0**15
"""Half of the float16 range, which leaves a margin for rounding errors."""


def compute_graph_bounds(graph: Graph) -> dict[Value, float]:
    """Return a bound for the float32 node outputs of `graph` that holds for any input.

    Graph inputs are unbounded, so finite bounds start at operators such as ReLU6 and sigmoid.
    """
    bounds: dict[Value, float] = {}
    for node in graph.nodes:
        if node.output.dtype == FLOAT32:
            bounds[node.output] = compute_node_bound(node, bounds)
    return bounds


def compute_node_bound(node: Node, bounds: Mapping[Value, float]) -> float:
    """Return a bound on the output of `node`, given the `bounds` that are known for its inputs."""
    input_bounds = [
        float(np.abs(x.get_real_data() / 1.0).max(initial=0))
        if x.is_constant
        else bounds.get(x, math.inf)
        for x in node.inputs
    ]
    bound = _propagate_bounds(node, input_bounds)
    return math.inf if math.isnan(bound) else bound


def compute_elementwise_bound(
    op: Operator, inputs: Sequence[Value], bounds: Mapping[Value, float]
) -> float:
    """Return a bound on the result of `op` before it is quantized.

    Quantized `inputs` are bounded by their dtype and scale, and the others by `bounds`.
    """
    input_bounds = [
        256.0**x.dtype.itemsize * float(x.quantization.scale.max())
        if x.quantization
        else bounds.get(x, math.inf)
        for x in inputs
    ]
    if max(input_bounds) < _MAX_OPERAND_BOUND and isinstance(op, (*_ARITHMETIC_OPS, e.Convert)):
        return _compute_arithmetic_bound(op, input_bounds)
    return math.inf


def compute_integer_layer_bound(form: IntegerForm) -> float:
    """Return a bound on the scaled accumulators of `form` for any 8-bit input."""
    weight_sums = np.abs(form.weights.reshape(len(form.weights), -1)).sum(1, np.float64)
    return ((255 * weight_sums + np.abs(form.bias / 1.0)) * form.multiplier).max()


def _compute_arithmetic_bound(op: Operator, input_bounds: Sequence[float]) -> float:
    return math.prod(input_bounds) if isinstance(op, e.Multiply) else sum(input_bounds)


def _propagate_bounds(node: Node, input_bounds: Sequence[float]) -> float:
    """Return a bound on the output of `node`, given `input_bounds`."""
    op, bound = node.op, max(input_bounds)
    if isinstance(op, Linear):
        weights = np.abs(node.inputs[1].get_real_data())
        gain = float(weights.reshape(len(weights), -1).sum(1, np.float64).max())
        bound = input_bounds[0] * gain + input_bounds[2]
    if isinstance(op, Linear | e.Clip):
        return float(np.abs(np.clip([-bound, bound], op.low, op.high)).max())
    if isinstance(op, _UNIT_RANGE_OPS):
        return 1.0
    if isinstance(op, _ARITHMETIC_OPS):
        return _compute_arithmetic_bound(op, input_bounds)
    if isinstance(op, Pad):
        return max(bound, abs(op.value))
    is_bounded_reduction = isinstance(op, Reduce) and op.kind in ("mean", "max", "min")
    is_narrowing = op == e.Cast(FLOAT16)
    is_bounded = is_bounded_reduction or is_narrowing or isinstance(op, _NONEXPANDING_OPS)
    return bound if is_bounded else math.inf
