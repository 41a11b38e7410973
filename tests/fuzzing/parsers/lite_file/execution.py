"""Executing a verified file with NumPy, and natively between guard pages."""

import functools
import math
import os
import warnings
import zlib
from contextlib import AbstractContextManager, nullcontext, suppress
from random import Random
from unittest import mock

import numpy as np

import lite
from fuzzing.campaign_store import compute_digest
from fuzzing.parsers.lite_file.guarded_run import RunResult, run_with_guard_pages
from fuzzing.parsers.lite_file.reference_run import WorkLimitError, is_too_large, run_reference
from fuzzing.parsers.lite_file.seeds import generate_seeds
from lite.dtypes import INT32, Array
from lite.format import parse_model
from lite.format.container import LITE, read_source
from lite.format.writer import write_graphs
from lite.ir.control_flow import ControlFlow
from lite.ir.extent import SymbolValues, get_symbols
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.state import is_zero_state
from lite.runtime.context import count_bytes
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.compiler.program import dispatch
from lite_targets.cpu.cpus import CPUS
from lite_targets.cpu.runtime import host
from lite_tools.exactness import find_dependent_values, find_inexact_values

_MEMORY_LIMIT = 1 << 25
# It bounds the work of a native run whose reference is too large, or has failed.
_SMALL_MEMORY_LIMIT = 1 << 18
# This replaces the real limit, so that endless loops are quick, and reach it on both targets.
_MAX_ITERATIONS = 48
_ATTEMPT_COUNT = 4
_LARGE_INTEGERS = (-(2**63), -(2**31), -1, 100, 2**12, 2**16, 2**20, 2**31 - 1, 2**32, 2**63 - 1)
_OUTCOMES = ("too large to run", "rejected at run time", "ran in NumPy", "ran natively")
_LIBRARY_OPERATORS = ("erf", "exp", "function", "log", "power", "sigmoid", "tanh")
_is_equal = functools.partial(np.array_equal, equal_nan=True)


def run_input(data: bytes) -> str:
    """Parse and compile the model `data`, run it on several inputs, and name the best outcome."""
    graph, random = parse_model(read_source(data)), Random(zlib.crc32(data))
    if (digest := compute_digest(bytes(write_graphs([graph], LITE)))) in _get_seen_digests():
        return "duplicate graph"
    _get_seen_digests().add(digest)
    thread_count = random.choice([1, 1, 1, 3])
    with (
        _make_small_models_parallel() if thread_count > 1 else nullcontext(),
        warnings.catch_warnings(action="error"),
        mock.patch.dict(os.environ, EDGELITE_CACHE=""),
        mock.patch("lite.limits.MAX_ITERATIONS", _MAX_ITERATIONS),
    ):
        target = CpuTarget(random.choice(_list_runnable_cpus()))
        executable = lite.load(data, target, memory_limit=_MEMORY_LIMIT).executable
        outcomes = [
            _compare_targets(graph, executable, thread_count, random) for _ in range(_ATTEMPT_COUNT)
        ]
    return max(outcomes, key=_OUTCOMES.index)


def _make_small_models_parallel() -> AbstractContextManager[object]:
    return mock.patch.multiple(
        dispatch, _MIN_PARALLEL_VECTOR_OPS=0, _MIN_PARALLEL_PROGRAM_VECTOR_OPS=0
    )


@functools.cache
def _get_seen_digests() -> set[str]:
    """Return the digests of the reserialized graphs so far, to skip equivalent mutants."""
    return set(map(compute_digest, generate_seeds()))


@functools.cache
def _list_runnable_cpus() -> list[str]:
    """Return one CPU name for each feature set that this machine supports."""
    machine = host.detect_machine()
    names_by_features = {
        cpu.features: cpu.name
        for cpu in CPUS.values()
        if cpu.architecture == machine.architecture and set(cpu.features) <= set(machine.features)
    }
    return ["portable", *names_by_features.values()]


def _compare_targets(
    graph: Graph, executable: lite.Executable, thread_count: int, random: Random
) -> str:
    """Assert that `executable` matches `graph` in NumPy, and return the outcome's name."""
    symbols = sorted(
        {symbol for value in graph.inputs for dim in value.shape for symbol in get_symbols(dim)}
    )
    symbol_values = {
        symbol.name: min(symbol.low + random.choice([0, 1, 2, 3, 6, 19, 70]), symbol.high)
        for symbol in symbols
    }
    if is_too_large(graph, symbol_values):
        return "too large to run"
    inputs = _generate_inputs(graph, symbol_values, random)
    expected = None
    with suppress(WorkLimitError):
        expected = run_reference(graph, inputs, symbol_values, _MEMORY_LIMIT)
    has_outputs = expected is not None and expected.error is None
    memory_limit = _MEMORY_LIMIT if has_outputs else _SMALL_MEMORY_LIMIT
    is_native = all(node.target == "cpu" for node in executable.placement)
    run_model = functools.partial(run_with_guard_pages, executable, inputs, thread_count)
    result = run_model(memory_limit, at_end=False)
    if _is_out_of_memory(result):
        return "too large to run"
    # Only a native program has all of its tensors in the arena.
    state_bytes = sum(count_bytes(x, {}) for x in graph.list_values() if is_zero_state(x))
    repeated = run_model(
        result.arena_bytes + state_bytes if is_native else memory_limit, at_end=True
    )
    assert _have_equal_results(result, repeated), (
        f"the results differ between guard pages: {result.error!r} and {repeated.error!r}"
    )
    if is_native and result.arena_bytes:
        lower_limit = random.choice([result.arena_bytes - 1, random.randrange(result.arena_bytes)])
        assert run_model(lower_limit, at_end=True).error, f"it ignores memory_limit={lower_limit}"
    if expected and not _is_out_of_memory(expected):
        _assert_matches_reference(graph, result, expected)
    return "rejected at run time" if result.error else _OUTCOMES[2 + is_native]


def _is_out_of_memory(result: RunResult) -> bool:
    return isinstance(result.error, lite.MemoryLimitError)


def _have_equal_results(a: RunResult, b: RunResult) -> bool:
    if a.error or b.error:
        return bool(a.error and b.error)
    return all(map(_is_equal, a.outputs, b.outputs, strict=True))


def _assert_matches_reference(graph: Graph, result: RunResult, expected: RunResult) -> None:
    """Assert that the errors and the outputs agree, as far as they are defined to the bit."""
    sources = [value for node in graph.nodes if _calls_library(node) for value in node.outputs]
    inexact = find_inexact_values(graph) | find_dependent_values(graph, sources)
    if result.error or expected.error:
        # NumPy also checks the indices that select an empty result.
        is_index_error = isinstance(expected.error, lite.OutOfRangeError)
        assert inexact or is_index_error or _have_equal_results(result, expected), (
            f"the cpu target raises {result.error!r}, but NumPy raises {expected.error!r}"
        )
        return
    for value, output, reference in zip(
        graph.outputs, result.outputs, expected.outputs, strict=False
    ):
        assert value in inexact or _is_equal(output, reference), (
            f"output {value.name!r} differs between the cpu and NumPy targets"
        )


def _calls_library(node: Node) -> bool:
    """Return whether NumPy computes part of `node` with the platform's float64 functions."""
    if isinstance(node.op, ControlFlow):
        return any(_calls_library(x) for graph in node.op.list_subgraphs() for x in graph.nodes)
    return node.op.op_name in _LIBRARY_OPERATORS and node.output.dtype == np.float64


def _generate_inputs(graph: Graph, symbol_values: SymbolValues, random: Random) -> list[Array]:
    """Return random inputs for `graph` with its dynamic dimensions set to `symbol_values`."""
    rng = np.random.default_rng(random.getrandbits(32))
    row_counts = [
        shape[0] for value in graph.inputs if (shape := value.evaluate_shape(symbol_values))
    ] or [0]
    arrays = []
    for value in graph.inputs:
        shape, dtype = value.evaluate_shape(symbol_values), value.dtype
        count = math.prod(shape)
        if random.random() < 0.15 and dtype.kind != "b":
            array = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
        elif dtype == INT32 and random.random() < 0.5:
            array = np.linspace(0, random.choice(row_counts), count)  # Plausible LoD offsets.
        elif dtype.kind == "f":
            array = rng.normal(size=count)
        elif dtype.kind == "b":
            array = rng.random(count) < 0.7
        else:
            array = rng.integers(0, random.choice([2, 3, 3, 3, 6, 20]), count)
            if count and random.random() < 0.1:
                array[random.randrange(count)] = random.choice(_LARGE_INTEGERS)
        arrays.append(array.astype(dtype).reshape(shape))
    return arrays
