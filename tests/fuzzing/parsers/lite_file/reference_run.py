"""Running a graph in NumPy, unless that would be too much work for one mutant."""

import math
from collections import defaultdict
from collections.abc import Sequence
from unittest import mock

import lite
from fuzzing.parsers.lite_file.guarded_run import RunResult
from lite import limits
from lite.dtypes import Array
from lite.ir.control_flow import ControlFlow
from lite.ir.extent import Dim, Symbol, SymbolValues, evaluate_dim
from lite.ir.graph import Graph
from lite.ir.scopes import check_symbol_value
from lite.ops.control_flow import Loop
from lite_targets.cpu.compiler.planning.buffer_assignment import get_node_window

# A valid model can exceed the CPU limit, so one with more work does not run to its end.
_MAX_WORK = 1 << 22
_WORK_PER_ITERATION = 100


class WorkLimitError(Exception):
    """The dimensions that a run has defined so far make it too long."""


def is_too_large(graph: Graph, symbol_values: SymbolValues) -> bool:
    """Return whether `graph` is too much work. A symbol without a value counts as 1."""
    return _estimate_work(graph, defaultdict(lambda: 1, symbol_values)) > _MAX_WORK


def run_reference(
    graph: Graph, inputs: Sequence[Array], symbol_values: SymbolValues, memory_limit: int
) -> RunResult:
    """Return the result of `graph` in NumPy, or raise `WorkLimitError`."""
    max_values = dict(symbol_values)

    def check_definition(symbol: Symbol, value: int, description: str) -> int:
        if check_symbol_value(symbol, value, description) > max_values.get(symbol.name, 1):
            max_values[symbol.name] = value
            if is_too_large(graph, max_values):
                raise WorkLimitError
        return value

    try:
        with mock.patch("lite.runtime.interpreter.check_symbol_value", check_definition):
            predictor = lite.Predictor(lite.Executable.from_graph(graph), memory_limit=memory_limit)
            return RunResult(predictor.run(inputs), None)
    except lite.LiteError as error:
        return RunResult([], error)


def _estimate_work(graph: Graph, symbol_values: SymbolValues) -> int:
    """Return the approximate number of elements that `graph` accesses for `symbol_values`."""

    def count_elements(shape: Sequence[Dim]) -> int:
        return math.prod(max(evaluate_dim(dim, symbol_values), 1) for dim in shape)

    work = sum(count_elements(value.shape) for value in graph.list_values())
    for node in graph.nodes:
        if isinstance(node.op, ControlFlow):
            body_work = sum(
                _WORK_PER_ITERATION + _estimate_work(body, symbol_values)
                for body in node.op.list_subgraphs()
            )
            work += body_work * (limits.MAX_ITERATIONS if isinstance(node.op, Loop) else 1)
            continue
        if window := get_node_window(node):
            work += count_elements((*node.output.shape, *window.kernel))
        work += max(evaluate_dim(node.op.count_macs(node), symbol_values), 0) // 8
    return work
