"""The source check: comparing a converted graph with its framework, layer by layer."""

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from lite.errors import InputError, LiteError, OutOfRangeError, UnsupportedError
from lite.inputs.dimensions import choose_dimensions
from lite.ir.control_flow import ControlFlow
from lite.ir.extent import SymbolValues
from lite.ir.graph import Graph
from lite.ir.random_state import is_random_state
from lite.ir.scopes import collect_symbols
from lite.ir.value import Value
from lite.ops.block_dense import BlockDense
from lite.runtime.executable import Executable
from lite_converter.check.framework_process import (
    FRAMEWORKS,
    ONNX_EVALUATOR,
    ComparisonUnavailableError,
    FrameworkTimeoutError,
    run_framework,
)
from lite_converter.check.layers import find_layer_results
from lite_converter.check.perturbation import MAX_TENSOR_BYTES
from lite_converter.check.protocol import Trace, TraceRequest
from lite_converter.check.pytorch import compare_with_pytorch
from lite_converter.check.replay import Comparison, get_severity, replay_trace
from lite_converter.check.samples import list_samples
from lite_converter.check.segments import Segmentation
from lite_converter.check.selections import is_decision, is_random
from lite_converter.frontends import SourceModel
from lite_converter.frontends.common.io_overrides import IoOverrides

_MAX_TRACE_BYTES = 512 << 20
_TYPICAL_DATA_DIM = 128
_MAX_SAMPLE_RETRIES = 2


@dataclass(frozen=True)
class SourceCheckResult:
    """`agrees` is False if the check was skipped or inconclusive. A mismatch raises instead."""

    agrees: bool
    message: str


def check_against_source(
    source: SourceModel, graph: Graph, io_overrides: IoOverrides
) -> SourceCheckResult:
    """Compare `graph`, converted from `source` with `io_overrides`, with its framework."""
    if source.pytorch_model:
        is_cut = io_overrides.inputs or io_overrides.outputs
        reason = "the graph is cut" if is_cut else compare_with_pytorch(source.pytorch_model, graph)
        if reason:
            return SourceCheckResult(False, f"not checked against PyTorch: {reason}")
        return SourceCheckResult(True, "checked: the outputs match PyTorch's")
    if source.kind not in FRAMEWORKS:
        return SourceCheckResult(
            False, "not checked: only ONNX and TFLite are compared with their source"
        )
    with tempfile.TemporaryDirectory() as directory:
        checker = SourceChecker(source, io_overrides, Path(directory))
        return checker.check_graph(_keep_block_inputs_exact(graph))


def _keep_block_inputs_exact(graph: Graph) -> Graph:
    """Return `graph` without the input rounding of `MatMulNBits`, as the framework runs it."""
    nodes = [replace(node) for node in graph.nodes]
    for node in nodes:
        if isinstance(node.op, BlockDense):
            node.op = node.op.replace(quantizes_input=False)
        elif isinstance(node.op, ControlFlow):
            node.op = node.op.map_subgraphs(_keep_block_inputs_exact)
    return replace(graph, nodes=nodes)


class SourceChecker:
    """Checks conversions of one source. The framework's tensors are cached in `directory`."""

    def __init__(self, source: SourceModel, io_overrides: IoOverrides, directory: Path) -> None:
        self._source, self._io_overrides, self._directory = source, io_overrides, directory
        self._framework = FRAMEWORKS[source.kind]
        self._request: TraceRequest | None = None
        self._traces: dict[str, dict[int, Trace] | ComparisonUnavailableError] = {}

    def check_graph(self, graph: Graph) -> SourceCheckResult:
        """Raise `UnsupportedError` if a layer of `graph` differs from the source."""
        framework_name = self._framework.name
        try:
            comparisons = self._compare_accepted_samples(graph)
        except (ComparisonUnavailableError, LiteError) as error:
            return SourceCheckResult(False, f"not checked against {framework_name}: {error}")
        if comparison := next((x for x in comparisons if x.difference), None):
            raise UnsupportedError(
                f"the converted model differs from {framework_name} on random input, first at "
                f"{comparison.label}: {comparison.difference}. No output file was written.\n"
                f"If {framework_name} is wrong, use --no-check."
            )
        if comparison := next((x for x in comparisons if x.is_inconclusive), None):
            reason = f"{comparison.label} differs, but rounding alone changes it as much"
            return SourceCheckResult(False, f"not checked against {framework_name}: {reason}")
        tensor_count = len({x.value for x in comparisons})
        tensors = f"{tensor_count} tensors" if tensor_count != 1 else "1 tensor"
        return SourceCheckResult(
            True, f"checked: matches {framework_name} on random input ({tensors} compared)"
        )

    def _compare_accepted_samples(self, graph: Graph) -> list[Comparison]:
        """Return the comparisons for the first samples that `graph` and the framework both accept.

        A framework may read out of bounds for an index that `graph` rejects.
        """
        self._request = self._request or self._create_request(graph)
        for _ in range(_MAX_SAMPLE_RETRIES):
            try:
                return self._compare_layers(graph, self._request)
            except InputError, OutOfRangeError:
                results = [x for x in self._traces.values() if isinstance(x, dict)]
                rejected = [trace.sample for traces in results for trace in traces.values()]
                samples = [[x for x in xs if x not in rejected] for xs in self._request.samples]
                if not samples[0]:
                    raise
                self._request, self._traces = self._request._replace(samples=samples), {}
        return self._compare_layers(graph, self._request)

    def _compare_layers(self, graph: Graph, request: TraceRequest) -> list[Comparison]:
        """Return each layer's best comparison over the framework's kernel sets, in graph order.

        A kernel set may have a bug, so a layer differs only if it matches none of them.
        """
        best_comparisons: dict[tuple[int, Value], Comparison] = {}
        errors: list[Exception] = []
        for kernels in self._framework.kernels:
            traces = self._get_traces(request, kernels)
            if isinstance(traces, ComparisonUnavailableError):
                errors.append(traces)
                if isinstance(traces, FrameworkTimeoutError):
                    break
                continue
            for index, trace in traces.items():
                try:
                    comparisons = replay_trace(graph, trace)
                except LiteError as error:  # A branch's guard failed, or an index is invalid.
                    errors.append(error)
                    continue
                if kernels == ONNX_EVALUATOR and not any(
                    key[0] == index for key in best_comparisons
                ):
                    comparisons = [] if any(map(get_severity, comparisons)) else comparisons
                for comparison in comparisons:
                    key = (index, comparison.value)
                    best_comparisons[key] = min(
                        best_comparisons.get(key, comparison), comparison, key=get_severity
                    )
            if best_comparisons and not any(map(get_severity, best_comparisons.values())):
                break
        if errors and not best_comparisons:
            raise errors[0]
        order = {value: index for index, value in enumerate(graph.find_producers())}
        return sorted(best_comparisons.values(), key=lambda comparison: order[comparison.value])

    def _get_traces(
        self, request: TraceRequest, kernels: str
    ) -> dict[int, Trace] | ComparisonUnavailableError:
        """Return the cached result of running `request` with `kernels`: its traces or its error."""
        if kernels not in self._traces:
            directory = Path(tempfile.mkdtemp(dir=self._directory))
            try:
                self._traces[kernels] = run_framework(request, kernels, directory)
            except ComparisonUnavailableError as error:
                self._traces[kernels] = error
        return self._traces[kernels]

    def _create_request(self, graph: Graph) -> TraceRequest:
        """Return the request that records the tensors to compare with those of `graph`."""
        dimension_choices = [
            symbol_values
            for symbol_values in choose_dimensions(Executable.from_graph(graph))
            if all(
                _count_bytes(value, symbol_values) <= MAX_TENSOR_BYTES
                for value in graph.find_producers()
            )
        ]
        if not dimension_choices:
            raise ComparisonUnavailableError(
                "no input shapes were found that the model accepts and that fit in memory; "
                "set them with --input-shape"
            )
        has_state = any(
            value.persistent and not is_random_state(value) for value in graph.list_values()
        )
        return TraceRequest(
            self._source.kind,
            self._source.path,
            self._io_overrides,
            inputs=[value.name for value in graph.inputs],
            outputs=[value.name for value in graph.outputs],
            layers=_select_traced_layers(graph, dimension_choices[0]),
            samples=list_samples(graph, dimension_choices),
            # In the first run, recurrent weights multiply a zero state.
            run_count=2 if has_state else 1,
        )


def _count_bytes(value: Value, symbol_values: SymbolValues) -> int:
    """Return the size of `value`. Dimensions that depend on data are estimated."""
    estimates = {
        symbol.name: min(max(_TYPICAL_DATA_DIM, symbol.low), symbol.high)
        for symbol in collect_symbols(value.shape)
    }
    return math.prod(value.evaluate_shape({**estimates, **symbol_values})) * value.dtype.itemsize


def _select_traced_layers(graph: Graph, symbol_values: SymbolValues) -> set[str]:
    """Return every layer, or every n-th if their results exceed `_MAX_TRACE_BYTES`.

    Decisions, their operands and random numbers are always traced, since no tolerance covers them.
    """
    results = find_layer_results(graph)
    stride = sum(_count_bytes(value, symbol_values) for value in results) // _MAX_TRACE_BYTES + 1
    traced = list(results)[::stride]
    segmentation = Segmentation(graph, results)
    for segment in map(segmentation.find_segment, [*results, *graph.outputs] if stride > 1 else ()):
        if any(is_decision(node) or is_random(node) for node in segment.nodes):
            traced += [segment.result, *segment.inputs]
    return {results[value] for value in traced if value in results}
