"""Running a graph in NumPy, replacing each layer's result by the framework's after comparison."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lite.dtypes import Array
from lite.ir.extent import get_symbols
from lite.ir.graph import Graph
from lite.ir.guards import check_guards
from lite.ir.operator import Node
from lite.ir.scopes import SymbolDefinitions, list_defined_symbols
from lite.ir.squeeze import squeeze_output_shape
from lite.ir.value import Value
from lite.ir.verifier import collect_guards
from lite.ops.elementwise import Add, Clip, Convert, Multiply, Subtract
from lite.ops.linear import Linear
from lite.ops.movement import Reshape
from lite_converter.check import selections, tolerance
from lite_converter.check.fixed_point import compute_kernel_error
from lite_converter.check.layers import find_layer_results, is_resized, match_layout
from lite_converter.check.perturbation import (
    Sensitivity,
    evaluate_node,
    is_movement,
    measure_sensitivity,
)
from lite_converter.check.protocol import RecordedRun, Trace
from lite_converter.check.segments import Segment, Segmentation

_PERTURBATION_MARGIN = 4
_MAX_CONCLUSIVE_ERROR = 0.2
"""The RMS error, over the RMS of the result, beyond which no tolerance makes a match."""


class Comparison(NamedTuple):
    """The outcome for one value. `difference` is None if it matches."""

    value: Value
    label: str
    difference: str | None = None
    is_inconclusive: bool = False
    """Whether the error is large, but perturbing the rounding changes the result as much."""


def get_severity(comparison: Comparison) -> int:
    """Return 0 if `comparison` is a match, 1 if it is inconclusive, and 2 if it is a mismatch."""
    return 2 if comparison.difference else int(comparison.is_inconclusive)


def replay_trace(graph: Graph, trace: Trace) -> list[Comparison]:
    """Return the worst comparison with `trace` for every layer result and output of `graph`."""
    replay = _Replay(graph, trace)
    with np.errstate(all="ignore"):
        comparisons = [comparison for run in trace.runs for comparison in replay.compare_run(run)]
    return list({x.value: x for x in sorted(comparisons, key=get_severity)}.values())


class _Replay:
    """Compares `graph` with `trace`, one segment at a time."""

    def __init__(self, graph: Graph, trace: Trace) -> None:
        self._graph, self._trace = graph, trace
        self._layers = {
            value: layer
            for value, layer in find_layer_results(graph).items()
            if layer in trace.runs[0].layers
        }
        self._segmentation = Segmentation(graph, self._layers)
        self._expirations = self._segmentation.find_expirations()
        self._definitions = SymbolDefinitions(graph)
        self._guards = self._definitions.group_guards(collect_guards(graph))
        self._outputs = set(graph.outputs)
        self._arrays = {x: x.data for x in graph.list_values() if x.data is not None}
        self._sizes = dict(trace.sample.sizes)
        self._inexact = {value for value in self._arrays if value.persistent}
        """State and checkpoints that were not replaced, so may differ from the framework's."""
        self._random: set[Value] = set()
        """The values that depend on random numbers other than the framework's."""
        self._has_diverged = False
        """Whether a size from data differs from the framework's, so later tensors must too."""

    def compare_run(self, run: RecordedRun) -> Iterator[Comparison]:
        """Yield the comparisons with `run`. Persistent values carry over from the previous run."""
        arrays = self._arrays
        arrays.update({value: np.load(run.inputs[value.name]) for value in self._graph.inputs})
        for index, node in enumerate(self._graph.nodes):
            if self._has_diverged:
                return
            arrays.update(evaluate_node(node, [arrays[x] for x in node.inputs], self._sizes))
            check_guards(self._graph.inputs, self._guards[index], self._sizes)
            operands = self._segmentation.operands[node]
            if selections.is_random(node) or not self._random.isdisjoint(operands):
                self._random.update(value for value in node.outputs if not value.persistent)
            for value in node.outputs:
                if value in self._segmentation.checkpoints and not self._has_diverged:
                    yield from self._compare_value(value, run)
            for value in self._expirations.get(index, ()):
                del arrays[value]

    def _compare_value(self, value: Value, run: RecordedRun) -> Iterator[Comparison]:
        """Compare the checkpoint `value` with its tensor in `run`, which then replaces it."""
        actual = self._arrays[value]
        if value in self._outputs:
            label, tensor = f"output {value.name!r}", np.load(run.outputs[value.name])
            shape = squeeze_output_shape(value, actual.shape, self._graph.metadata)
            if (value.dtype, shape) != (tensor.dtype, tensor.shape):
                yield self._compare_shape(value, label, shape, tensor)
                return
            expected = tensor.reshape(actual.shape)
        else:
            label, paths = f"layer {self._layers[value]!r}", run.layers[self._layers[value]]
            tensors = [np.load(path) for path in paths]
            matched = match_layout(value, actual, tensors, value in self._random)
            if matched is None:
                self._inexact.add(value)
                if (resized := self._find_resized_tensor(value, tensors)) is not None:
                    yield self._compare_shape(value, label, actual.shape, resized)
                return
            expected = matched
        if value in self._random:
            yield Comparison(value, label, self._compare_random_values(value, actual, expected))
            self._random.remove(value)
        else:
            yield Comparison(value, label, *self._find_difference(value, actual, expected))
        self._arrays[value] = expected

    def _find_resized_tensor(self, value: Value, tensors: list[Array]) -> Array | None:
        """Return the one of `tensors` that is `value` with other sizes from its segment's data."""
        if not self._definitions.is_data_dependent(value.shape):
            return None
        nodes, actual = self._segmentation.find_segment(value).nodes, self._arrays[value]
        symbols = {symbol for node in nodes for symbol in list_defined_symbols(node.op)}
        dims = zip(value.shape, actual.shape, strict=True)
        known_sizes = [size for dim, size in dims if symbols.isdisjoint(get_symbols(dim))]
        resized = (
            x for x in tensors if x.size != actual.size and is_resized(value, known_sizes, x)
        )
        return next(resized, None)

    def _compare_shape(
        self, value: Value, label: str, shape: tuple[int, ...], expected: Array
    ) -> Comparison:
        """Return the comparison of `value`, whose type or `shape` is not that of `expected`."""
        self._has_diverged = self._definitions.is_data_dependent(value.shape)
        if self._has_diverged and value.dtype == expected.dtype:
            segment = self._segmentation.find_segment(value)
            if value in self._random or self._measure_sensitivity(segment).has_unstable_selection:
                return Comparison(value, label, is_inconclusive=True)
        expected_type = f"{expected.dtype}{list(expected.shape)}"
        return Comparison(value, label, f"expected {expected_type}, got {value.dtype}{list(shape)}")

    def _compare_random_values(self, value: Value, actual: Array, expected: Array) -> str | None:
        """Compare the distributions, if the elements of `value` are independent random draws."""
        nodes = self._segmentation.find_segment(value).nodes
        random_sizes = [node.output.size for node in nodes if selections.is_random(node)]
        if any(isinstance(node.op, Linear) for node in nodes) or value.size not in random_sizes:
            return None
        return selections.describe_distribution_mismatch(actual, expected)

    def _measure_sensitivity(self, segment: Segment) -> Sensitivity:
        return measure_sensitivity(segment, self._arrays, self._sizes, self._trace, self._inexact)

    def _find_difference(
        self, value: Value, actual: Array, expected: Array
    ) -> tuple[str | None, bool]:
        """Return `difference` and `is_inconclusive` for the `Comparison` of `value`.

        An 8-bit result that is rounded once may differ by one step, and only near a tie. Any other
        has a fixed tolerance, which is widened by the segment's sensitivity to rounding if it is
        exceeded.
        """
        errors = tolerance.compute_errors(actual, expected)
        if not errors.any():
            return None, False
        _, nodes, inputs = segment = self._segmentation.find_segment(value)
        float_inputs = [self._arrays[x] for x in inputs if x.dtype.kind == "f"]
        if any(np.isnan(array).any() for array in float_inputs):
            return None, False  # Frameworks disagree on what `max`, a cast or a sort does with NaN.
        is_exact = self._inexact.isdisjoint(x for node in nodes for x in node.inputs)
        if top_k := selections.find_final_top_k(segment):
            if selections.is_valid_top_k(top_k, self._arrays, expected):
                return None, False
            if is_exact and all(map(is_movement, nodes[: nodes.index(top_k)])):
                return _describe_errors(actual, expected, errors, errors > 0), False
        if (
            value.quantization
            and value.dtype.itemsize == 1
            and is_exact
            and _is_rounded_once(nodes)
        ):
            real = self._compute_real_result(value, nodes)
            distances = tolerance.compute_rounding_distances(value, real, expected)
            is_wrong = (errors > 1) | ((errors > 0) & (distances > tolerance.MAX_ROUNDING_DISTANCE))
            difference = _describe_errors(actual, expected, errors, is_wrong)
            return difference if is_wrong.any() else None, False
        limits: Array | int = 0
        if value.quantization:
            limits = tolerance.get_step_tolerance(value)
            if (errors > limits).any():
                limits = limits + self._compute_kernel_tolerance(value, nodes)
        elif value.dtype.kind == "f":
            magnitudes = (tolerance.get_finite_magnitudes(x).max(initial=0) for x in float_inputs)
            limits = tolerance.compute_float_tolerance(
                expected, self._trace.has_float16, max(magnitudes, default=1)
            )
        if (errors <= limits).all():
            return None, False
        deviations, has_unstable_selection = self._measure_sensitivity(segment)
        limits = limits + _PERTURBATION_MARGIN * tolerance.compute_local_maxima(deviations)
        if (errors > limits).any():
            if has_unstable_selection:
                return None, True
            return _describe_errors(actual, expected, errors, errors > limits), False
        expected_magnitudes = tolerance.get_finite_magnitudes(value.dequantize(expected)).astype(
            float
        )
        real_errors = tolerance.compute_errors(value.dequantize(actual), value.dequantize(expected))
        return None, np.linalg.norm(real_errors) > _MAX_CONCLUSIVE_ERROR * np.linalg.norm(
            expected_magnitudes
        )

    def _compute_real_result(self, value: Value, nodes: list[Node]) -> Array:
        """Return `value` as its segment computes it without quantizing any result."""
        real_arrays: dict[Value, Array] = {}
        for node in nodes:
            operands = [
                real_arrays[x] if x in real_arrays else x.dequantize(self._arrays[x])
                for x in node.inputs
            ]
            real_arrays[node.output] = node.op.bind_dims(self._sizes).compute(*operands)
        return real_arrays[value]

    def _compute_kernel_tolerance(self, value: Value, nodes: list[Node]) -> Array | int:
        """Return the error in steps of a fixed-point kernel, if `value` is the result of one."""
        assert value.quantization
        node = (producers := self._segmentation.producers)[value]
        while isinstance(node.op, Reshape) and producers.get(node.inputs[0]) in nodes:
            node = producers[node.inputs[0]]
        operands = [x.dequantize(self._arrays[x]) for x in node.inputs]
        error = compute_kernel_error(node.op.bind_dims(self._sizes), node.inputs, value, operands)
        if error is None:
            return 0
        error = error.reshape(self._arrays[value].shape)
        return np.nan_to_num(np.ceil(error / value.quantization.scale.min()))


def _is_rounded_once(nodes: list[Node]) -> bool:
    """Whether a segment is one sum or product, which frameworks compute exactly and then round."""
    operations = [node for node in nodes if not is_movement(node)]
    ops = [node.op for node in operations if not isinstance(node.op, Clip | Convert)]
    return (
        len(ops) == 1
        and isinstance(ops[0], Linear | Add | Subtract | Multiply)
        and not any(node.output.quantization for node in operations[:-1])
    )


def _describe_errors(actual: Array, expected: Array, errors: Array, is_wrong: Array) -> str:
    index = np.argmax(np.where(is_wrong, errors, -1))
    return (
        f"{np.count_nonzero(is_wrong):,} of {actual.size:,} elements differ "
        f"(largest error: expected {expected.flat[index]:.6g}, got {actual.flat[index]:.6g})"
    )
