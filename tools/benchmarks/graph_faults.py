"""Faults that a frontend or a pass could cause, injected into one node of a converted graph."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lite.dtypes import Array
from lite.errors import LiteError
from lite.ir.graph import Graph
from lite.ir.operator import Node, Operator
from lite.ir.value import Value
from lite.ir.verifier import verify_graph
from lite.ops import elementwise
from lite.ops.linear import Conv, Linear
from lite.ops.movement import Concat
from lite.ops.recurrent import Recurrent
from lite.ops.reduction import AveragePool, MaxPool

type Random = np.random.Generator
type Injector = Callable[[Node, Random], bool]
"""Modifies the node and returns True, or returns False if the fault does not apply to it."""

_SWAPPED_OPERATORS: dict[type[Operator], Operator] = {
    elementwise.Add: elementwise.Subtract(),
    elementwise.Subtract: elementwise.Add(),
    elementwise.Multiply: elementwise.Add(),
    elementwise.Divide: elementwise.Multiply(),
    elementwise.Sigmoid: elementwise.HardSigmoid(),
    elementwise.HardSigmoid: elementwise.Sigmoid(),
    elementwise.HardSwish: elementwise.Clip(0.0, math.inf),
    elementwise.Tanh: elementwise.Clip(-1.0, 1.0),
}


class Mutant(NamedTuple):
    """A copy of a graph with the fault named `fault` injected at one node."""

    graph: Graph
    fault: str
    node_name: str


def _edit_constant(node: Node, index: int, edit: Callable[[Array], object]) -> bool:
    """Apply `edit` in place to the real values of input `index` of `node`, and requantize them."""
    if not isinstance(node.op, Linear | Recurrent) or not node.inputs[index].is_constant:
        return False
    constant = node.inputs[index]
    real_data = constant.get_real_data().copy()
    edit(real_data)
    data = constant.quantize(real_data).astype(constant.dtype)
    node.inputs[index] = dataclasses.replace(constant, data=data)
    return True


def zero_quarter(node: Node, rng: Random) -> bool:
    """Zero the weights of the first quarter of the output channels of `node`."""
    return _edit_constant(node, 1, lambda x: x[: -(-len(x) // 4)].fill(0))


def zero_channel(node: Node, rng: Random) -> bool:
    """Zero the weights of one random output channel of `node`."""
    return _edit_constant(node, 1, lambda x: x[rng.integers(len(x))].fill(0))


def perturb_weights(node: Node, rng: Random) -> bool:
    """Multiply each weight of `node` by Gaussian noise with a standard deviation of 10%."""
    return _edit_constant(node, 1, lambda x: np.multiply(x, rng.normal(1, 0.1, x.shape), out=x))


def flip_kernel(node: Node, rng: Random) -> bool:
    """Reverse the rows of the convolution kernel of `node`."""
    is_spatial = isinstance(node.op, Conv) and node.inputs[1].shape[1] != 1
    return is_spatial and _edit_constant(node, 1, lambda x: np.copyto(x, x[:, ::-1].copy()))


def drop_bias(node: Node, rng: Random) -> bool:
    """Zero the bias of `node`."""
    return _edit_constant(node, 2, lambda x: x.fill(0))


def rotate_bias(node: Node, rng: Random) -> bool:
    """Rotate the bias of `node` by one channel."""
    return _edit_constant(node, 2, lambda x: np.copyto(x, np.roll(x, 1)))


def change_scale(node: Node, rng: Random) -> bool:
    """Increase the scale of the output or of a quantized constant of `node` by 5% to 25%."""
    candidates = [x for x in (*node.inputs, node.output) if x.is_constant or x is node.output]
    return _change_quantization(candidates, rng, rng.uniform(1.05, 1.25), 0)


def change_zero_point(node: Node, rng: Random) -> bool:
    """Increase the zero point of the output of `node` by 1 to 8."""
    return _change_quantization([node.output], rng, 1, int(rng.integers(1, 9)))


def _change_quantization(values: list[Value], rng: Random, factor: float, offset: int) -> bool:
    """Scale by `factor`, and shift by `offset`, the quantization of a random one of `values`."""
    quantized = [(x, x.quantization) for x in values if x.quantization]
    if not quantized:
        return False
    value, original = quantized[rng.integers(len(quantized))]
    value.quantization = dataclasses.replace(
        original, scale=original.scale * np.float32(factor), zero_point=original.zero_point + offset
    )
    return True


def shift_padding(node: Node, rng: Random) -> bool:
    """Move one row and one column of the padding of `node` from the end to the start."""
    if not isinstance(node.op, Conv | MaxPool | AveragePool) or 0 in node.op.pads[2:]:
        return False
    top, left, bottom, right = node.op.pads
    node.op = node.op.replace(pads=(top + 1, left + 1, bottom - 1, right - 1))
    return True


def change_activation(node: Node, rng: Random) -> bool:
    """Remove the fused ReLU or ReLU6 of `node`, or add a ReLU if it has none."""
    if not isinstance(node.op, Linear | elementwise.Clip):
        return False
    low = -math.inf if math.isfinite(node.op.low) else 0.0
    node.op = node.op.replace(low=low, high=math.inf)
    return True


def swap_operator(node: Node, rng: Random) -> bool:
    """Replace the operator of `node` with a similar one."""
    op = node.op
    if isinstance(op, MaxPool | AveragePool):
        pool_type = AveragePool if isinstance(op, MaxPool) else MaxPool
        node.op = pool_type(op.kernel, op.strides, op.dilations, op.pads)
    else:
        node.op = _SWAPPED_OPERATORS.get(type(op), op)
    return node.op is not op


def swap_operands(node: Node, rng: Random) -> bool:
    """Reverse the inputs of `node` if its operator is not commutative."""
    if not isinstance(node.op, Concat | elementwise.Subtract | elementwise.Divide):
        return False
    node.inputs.reverse()
    return True


INJECTORS: tuple[Injector, ...] = (
    zero_quarter,
    zero_channel,
    perturb_weights,
    flip_kernel,
    drop_bias,
    rotate_bias,
    change_scale,
    change_zero_point,
    shift_padding,
    change_activation,
    swap_operator,
    swap_operands,
)


def copy_graph(graph: Graph) -> Graph:
    """Copy the nodes and values of `graph`, sharing their arrays."""
    copies = {value: dataclasses.replace(value) for value in graph.list_values()}

    def get_copies(values: list[Value]) -> list[Value]:
        return [copies[value] for value in values]

    nodes = [Node(x.name, x.op, get_copies(x.inputs), get_copies(x.outputs)) for x in graph.nodes]
    return Graph(get_copies(graph.inputs), get_copies(graph.outputs), nodes, graph.metadata)


def generate_mutants(graph: Graph, round_count: int, seed: int) -> Iterator[Mutant]:
    """Yield mutants of `graph`: each fault at a random applicable node, `round_count` times."""
    rng = np.random.default_rng(seed)
    for injector in INJECTORS * round_count:
        mutant = copy_graph(graph)
        nodes = (mutant.nodes[index] for index in rng.permutation(len(graph.nodes)))
        node = next((node for node in nodes if injector(node, rng)), None)
        if node is None:
            continue
        try:
            verify_graph(mutant)
        except LiteError:  # The writer would reject this graph before the source check.
            continue
        yield Mutant(mutant, injector.__name__, node.name)
