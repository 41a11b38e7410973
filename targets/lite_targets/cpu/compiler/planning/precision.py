"""Selecting the nodes that compute in float16, when that precision is requested.

A layer is selected unless it reads the model's input, whose range is unknown, or its result reaches
an output, a softmax or an exponential with no layer in between, as logits and box coordinates do.
Any other node is selected only if nothing but layers and selected nodes consume its result. So
whatever leads to a norm, a division or a coordinate transform stays in float32.
"""

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, Array
from lite.ir.extent import Extent
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.linear import Linear, MatMul
from lite.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from lite.ops.reduction import AveragePool, MaxPool, Normalize, Reduce, Softmax
from lite.ops.resize import Resize
from lite_targets.codegen.range_analysis import MAX_FLOAT16_BOUND

_CLAMPING_OPS = (e.Clip, e.HardSigmoid, e.Maximum, e.Minimum)
NATIVE_FLOAT16_OPS = (e.Add, e.Subtract, e.Multiply, e.Prelu, e.HardSwish, *_CLAMPING_OPS)
"""The expressions that use float16 instructions. Others are widened in registers."""
SATURATING_OPS = (*_CLAMPING_OPS, e.Sigmoid, e.Tanh, e.Erf, MaxPool)
"""The operators that propagate NaN, but can turn an infinity into a finite number."""
_FLOAT16_OPS = (
    *NATIVE_FLOAT16_OPS,
    *SATURATING_OPS,
    *(Reshape, Transpose, Slice, Concat, Pad, Resize, AveragePool),
)
# Twice the rounding error of a normal float16.
_MAX_RELATIVE_ERROR = 2.0**-10


def select_float16_nodes(graph: Graph) -> set[Node]:
    """Return the nodes of `graph` whose results are float16. Those of subgraphs never are."""
    consumers, outputs = graph.find_consumers(), set(graph.outputs)
    input_values, sensitive_values = _find_input_values(graph), _find_sensitive_values(graph)
    selected, candidates = set[Node](), set[Node]()
    for node in reversed(graph.nodes):
        if is_float32_layer(node):
            is_interior = node.inputs[0] not in input_values and node.output not in sensitive_values
            if is_interior and _has_float16_constants(node):
                selected.add(node)
        elif _is_candidate(node) and node.output not in outputs and node.output not in input_values:
            users = consumers[node.output]
            if all(x in candidates or is_float32_layer(x) for x in users):
                candidates.add(node)
                selected.update([node] if selected.intersection(users) else [])
    values: set[Value] = set()
    for node in graph.nodes:
        if node in selected or (node in candidates and values.intersection(node.inputs)):
            selected.add(node)
            values.add(node.output)
    return selected


def is_float32_layer(node: Node) -> bool:
    """Return whether `node` is a float32 convolution or dense layer with constant parameters."""
    if not isinstance(node.op, Linear) or not _has_float32_tensors(node):
        return False
    x, weights, bias = node.inputs
    is_static = not isinstance(x.shape[-1], Extent) and weights.size != 0
    return is_static and not x.is_constant and weights.is_constant and bias.is_constant


def _is_candidate(node: Node) -> bool:
    """Return whether `node`, which is not a layer, has a float16 form."""
    op = node.op
    is_image_mean = op == Reduce("mean", (1, 2)) and node.inputs[0].rank == 4
    return (
        (isinstance(op, _FLOAT16_OPS) or is_image_mean)
        and _has_float32_tensors(node)
        and _has_float16_constants(node)
    )


def _has_float32_tensors(node: Node) -> bool:
    return all(
        x.real_dtype == FLOAT32 if x.is_constant else x.dtype == FLOAT32 and not x.persistent
        for x in (*node.inputs, *node.outputs)
    )


def _has_float16_constants(node: Node) -> bool:
    constants = [x.get_real_data() for x in node.inputs if x.is_constant]
    if isinstance(node.op, Linear):  # A tiny bias is rounded with the sum in any case.
        return _can_round(constants[0]) and np.abs(constants[1]).max() <= MAX_FLOAT16_BOUND
    if isinstance(node.op, Pad):
        constants.append(np.array(node.op.value))
    return all(map(_can_round, constants))


def _can_round(constant: Array) -> bool:
    """Return whether `constant` neither overflows float16 nor, as a whole, underflows it."""
    if not np.abs(constant).max(initial=0) <= MAX_FLOAT16_BOUND:
        return False
    error = np.abs(constant.astype(FLOAT16) - constant).sum()
    return bool(error <= _MAX_RELATIVE_ERROR * np.abs(constant).sum())


def _find_input_values(graph: Graph) -> set[Value]:
    """Return the inputs, and the values that derive only from them with no layer or norm."""
    values = set(graph.inputs)
    for node in graph.nodes:
        is_derived = all(x in values or x.is_constant for x in node.inputs)
        if is_derived and not isinstance(node.op, Linear | Normalize):
            values.update(node.outputs)
    return values


def _find_sensitive_values(graph: Graph) -> set[Value]:
    """Return the values that reach an output, a softmax or an exponential with no contraction."""
    values = set(graph.outputs)
    for node in reversed(graph.nodes):
        is_passed = values.intersection(node.outputs) and not isinstance(node.op, Linear | MatMul)
        if is_passed or isinstance(node.op, Softmax | e.Exp):
            values.update(node.inputs)
    return values
