"""Elementwise nodes with one 8-bit input and an 8-bit output become a 256-entry lookup table."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lite.dtypes import UINT8, Array
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import (
    Add,
    Clip,
    CoarseSilu,
    Convert,
    Divide,
    Erf,
    Exp,
    Log,
    Sigmoid,
    Sqrt,
    Tanh,
)
from lite.ops.functions import Function, Power, Remainder
from lite.runtime.executors import call_kernel
from lite_targets.cpu.compiler.codegen.fixed_point_sum import FixedPointSum
from lite_targets.cpu.compiler.codegen.quantized_storage import convert_signedness
from lite_targets.cpu.compiler.isa import Isa

_ALL_UINT8_VALUES = np.arange(256, dtype=UINT8)
_EXPENSIVE_OPERATORS = (
    CoarseSilu,
    Divide,
    Erf,
    Exp,
    Log,
    Sigmoid,
    Sqrt,
    Tanh,
    Function,
    Power,
    Remainder,
)


class Lookup(NamedTuple):
    """`output = table[source]`, with both as uint8. `table` is None for the identity."""

    source: Value
    output: Value
    table: Array | None


def insert_lookup_tables(nodes: Sequence[Node], isa: Isa) -> list[Node | Lookup | FixedPointSum]:
    """Return `nodes` with the longest profitable sequences replaced by lookups on `isa`.

    Before the end of `nodes` only an expensive function is profitable, because the following nodes
    must widen the lookup's result again.
    """
    if not nodes:
        return []
    if not isa.has_fpu and (fixed_point_sum := _try_build_sum(nodes)):
        return [fixed_point_sum]
    for end in range(len(nodes), 0, -1):
        prefix, suffix = nodes[:end], nodes[end:]
        is_expensive = any(isinstance(node.op, _EXPENSIVE_OPERATORS) for node in prefix)
        is_profitable = isa.has_lookup if is_expensive else isa.has_fast_lookup and not suffix
        live_values = {value for node in suffix for value in node.inputs}
        if (is_profitable or not suffix) and live_values.isdisjoint(
            node.output for node in prefix[:-1]
        ):
            lookup = _try_build_lookup(prefix)
            if lookup and (is_profitable or lookup.table is None):
                return [lookup, *insert_lookup_tables(suffix, isa)]
    return [nodes[0], *insert_lookup_tables(nodes[1:], isa)]


def _try_build_lookup(nodes: Sequence[Node]) -> Lookup | None:
    """Evaluate `nodes` for all 256 inputs, or return None if they are no such function."""
    inputs = {value for node in nodes for value in node.inputs if not value.is_constant}
    inputs -= {node.output for node in nodes}
    values = [value for node in nodes for value in (*node.inputs, node.output)]
    if len(inputs) != 1 or any(value.is_constant and value.size != 1 for value in values):
        return None
    source, result = inputs.pop(), nodes[-1].output
    if not (source.quantization and result.quantization) or source.shape != result.shape:
        return None
    if source.dtype.itemsize > 1 or result.dtype.itemsize > 1:
        return None
    if any(value.quantization and value.quantization.axis is not None for value in values):
        return None
    table = _tabulate(nodes, {source: _ALL_UINT8_VALUES})
    return Lookup(source, result, None if np.array_equal(table, _ALL_UINT8_VALUES) else table)


def _tabulate(nodes: Sequence[Node], sources: dict[Value, Array]) -> Array:
    """Return the result of `nodes` for the vectors `sources`, with all of them as uint8."""
    arrays: dict[Value, Any] = {value: value.data for node in nodes for value in node.inputs}
    for source, array in sources.items():
        arrays[source] = convert_signedness(array, UINT8, source.dtype).astype(source.dtype)
    for node in nodes:
        operands = [arrays[value] for value in node.inputs]
        arrays[node.output] = call_kernel(node, node.op.prepare_kernel(node), operands)[0]
    result = nodes[-1].output
    return convert_signedness(arrays[result].ravel(), result.dtype, UINT8).astype(UINT8)


def _try_build_sum(nodes: Sequence[Node]) -> FixedPointSum | None:
    """Return `nodes` in integers if they are an addition of 8-bit tensors, followed by clips."""
    first, result = nodes[0], nodes[-1].output
    is_chain = all(
        isinstance(b.op, Clip | Convert) and b.inputs == [a.output] for a, b in pairwise(nodes)
    )
    if not (isinstance(first.op, Add) and is_chain) or len(set(first.inputs)) != 2:
        return None
    if any(node.output.quantization for node in nodes[:-1]) or not all(
        x.quantization
        and x.quantization.axis is None
        and x.dtype.itemsize == 1
        and not x.is_constant
        for x in (*first.inputs, result)
    ):
        return None
    pairs = np.indices((256, 256), UINT8).reshape(2, -1)
    table = _tabulate(nodes, dict(zip(first.inputs, pairs, strict=True)))
    return FixedPointSum.from_table(first.inputs, result, pairs, table)
