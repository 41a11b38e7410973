"""The values that a graph's inputs may have, inferred from the nodes that consume them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np

from lite.inputs.frame_layout import FRAME_WIDTH_INPUT, SAMPLE_FRAME_SIZE
from lite.ir.extent import SymbolValues, evaluate_dim, get_symbols
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.dims import DefineDims
from lite.ops.elementwise import Cast, Convert
from lite.ops.logic import Compare
from lite.ops.movement import DataMovement, Gather
from lite.ops.recurrent import Recurrent

InputConstraint: TypeAlias = tuple[int, float]
"""The index of a scalar input, and a constant that it is compared with, such as a sample rate."""
IntegerRange: TypeAlias = tuple[int, int]
"""The lowest and the highest value, both included."""

_MAX_CONSTRAINTS = 8
_MAX_PARAMETER_SIZE = 8


class InputConstraints(NamedTuple):
    """What is known about the valid values of a graph's inputs, which it refers to by index."""

    constants: Sequence[InputConstraint] = ()
    size_parameters: Sequence[int] = ()


def get_longest_axis(shapes: Iterable[Sequence[int]]) -> int:
    """Return the largest size in `shapes`: that of a padded sequence, which a length may equal."""
    return max((size for shape in shapes for size in shape), default=1)


def list_integer_inputs(graph: Graph) -> list[Value]:
    """Return the inputs of `graph` that are integers without a quantization."""
    return [value for value in graph.inputs if value.real_dtype.kind in "iu"]


def find_size_parameters(graph: Graph) -> list[Value]:
    """Return the short vectors among the inputs on which a dimension from data depends.

    They are lengths, counts, scales or speeds, for which arbitrary values are invalid or costly.
    """
    ancestors: set[Value] = set()
    for node in reversed(graph.nodes):
        if isinstance(node.op, DefineDims) or not ancestors.isdisjoint(node.outputs):
            ancestors.update(node.inputs)
    return [value for value in graph.inputs if value in ancestors and _can_be_parameter(value)]


def _can_be_parameter(value: Value) -> bool:
    """Return whether `value` has a few plain numbers, or one integer for each item of a batch."""
    if value.rank > 1 or value.quantization or value.dtype.kind == "b":
        return False
    size = value.size
    return size <= _MAX_PARAMETER_SIZE if isinstance(size, int) else value.dtype.kind != "f"


def find_input_constraints(graph: Graph) -> InputConstraints:
    """Return the size parameters of `graph`, and what it compares scalar integer inputs with."""
    scalars = [value for value in list_integer_inputs(graph) if value.size == 1]
    constraints = (
        (graph.inputs.index(source), constant)
        for node, source in _trace_consumers(graph, scalars)
        for constant in _list_compared_constants(node)
    )
    widths = [
        (graph.inputs.index(x), SAMPLE_FRAME_SIZE[1])
        for x in scalars
        if x.name == FRAME_WIDTH_INPUT
    ]
    return InputConstraints(
        list(islice(dict.fromkeys([*widths, *constraints]), _MAX_CONSTRAINTS)),
        [graph.inputs.index(value) for value in find_size_parameters(graph)],
    )


def infer_integer_ranges(
    graph: Graph, sizes: SymbolValues, uses_constants: bool
) -> dict[Value, IntegerRange]:
    """Return the valid range of each integer input of `graph` whose consumers imply one.

    An index covers its table, and a sequence length is at least 1. `sizes` sets the inputs' dynamic
    dimensions. If `uses_constants`, a scalar equals the first constant that it is compared with.
    """
    ranges: dict[Value, IntegerRange] = {}
    for node, source in _trace_consumers(graph, list_integer_inputs(graph)):
        limits = np.iinfo(source.dtype)
        if isinstance(node.op, Gather | Recurrent):
            dim = node.inputs[0].shape[node.op.axis if isinstance(node.op, Gather) else 1]
            is_known = all(symbol.name in sizes for symbol in get_symbols(dim))
            size = evaluate_dim(dim, sizes) if is_known else 1
            if isinstance(node.op, Gather):
                ranges[source] = (0, min(size - 1, ranges.get(source, (0, limits.max))[1]))
            else:
                ranges[source] = (1, size)
        elif uses_constants and source.size == 1:
            for constant in _list_compared_constants(node):
                if limits.min <= constant <= limits.max:
                    ranges.setdefault(source, (constant, constant))
    return ranges


def _trace_consumers(graph: Graph, inputs: Iterable[Value]) -> Iterator[tuple[Node, Value]]:
    """Yield each consumer of one of `inputs` with that input, looking through casts and copies."""
    sources = {value: value for value in inputs}
    for node in graph.nodes:
        operands = node.inputs[1:] if isinstance(node.op, Gather) else node.inputs
        source = next((sources[value] for value in operands if value in sources), None)
        if source is None:
            continue
        if isinstance(node.op, Cast | Convert | DataMovement):
            sources[node.output] = source
        else:
            yield node, source


def _list_compared_constants(node: Node) -> list[int]:
    """Return the scalar integer constants among the inputs of `node`, if it is a comparison."""
    if not isinstance(node.op, Compare):
        return []
    arrays = [x.get_real_data() for x in node.inputs if x.is_constant and x.size == 1]
    return [array.item() for array in arrays if array.dtype.kind in "iu"]
