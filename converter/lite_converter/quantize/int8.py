"""Planning int8 weights and activations from each tensor's calibration statistics."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import Erf
from lite.ops.linear import MatMul
from lite.ops.reduction import Normalize, Reduce, Softmax
from lite_converter.quantize.activation_ranges import choose_quantization
from lite_converter.quantize.candidates import QuantizationCandidate, QuantizationPlan
from lite_converter.quantize.groups import (
    QuantizationGroup,
    find_fused_error_functions,
    find_groups,
    find_large_products,
    isolate_layer_inputs,
    list_nested_nodes,
)
from lite_converter.quantize.integer_layers import quantize_layer
from lite_converter.quantize.records import CalibrationRecords
from lite_converter.quantize.rounding import ErrorCompensation
from lite_converter.quantize.samples import Sample
from lite_converter.quantize.statistics import TensorStatistics


def plan_int8(
    graph: Graph, samples: Iterable[Sample], records: CalibrationRecords
) -> QuantizationPlan:
    """Calibrate `graph` on `samples`, which are stored in `records`, and return the plan."""
    graph = isolate_layer_inputs(graph)
    groups = find_groups(graph)
    layer_inputs = [layer.inputs for group in groups for layer in group.layers]
    cross_channel_inputs = {x for x, weights, _ in layer_inputs if x.shape[-1] == weights.shape[-1]}
    statistics = {
        v: TensorStatistics(v, v in cross_channel_inputs) for group in groups for v in group.values
    }

    def observe_array(value: Value, array: Array) -> None:
        if value in statistics and array.size:
            statistics[value].observe_array(array, records.workload.sample_count)

    with np.errstate(all="ignore"):
        records.record_samples(graph, samples, observe_array)
    candidates, skip_reasons = [], {}
    error_functions = find_fused_error_functions(graph)
    for group in groups:
        group_statistics = {value: statistics.pop(value) for value in group.values}
        if reason := _get_skip_reason(group, group_statistics):
            skip_reasons.update(dict.fromkeys(group.layers, reason))
        else:
            erf_nodes = [node for x in group.values for node in error_functions.get(x, [])]
            candidates.append(_create_candidate(group, group_statistics, erf_nodes))
    for node in list_nested_nodes(graph):
        if (
            isinstance(node.op, Softmax | Normalize | Reduce | MatMul)
            and node.output.dtype == FLOAT32
        ):
            node.op = node.op.replace(is_reproducible=True)
    for node in find_large_products(graph):
        integer_node = dataclasses.replace(node, op=node.op.replace(quantizes_inputs=True))
        candidates.append(QuantizationCandidate(node.name, {node: [integer_node]}))
    return QuantizationPlan(graph, candidates, skip_reasons)


def _get_skip_reason(
    group: QuantizationGroup, statistics: Mapping[Value, TensorStatistics]
) -> str | None:
    """Return why `group` cannot be quantized with `statistics`, or None if it can."""
    if not all(stats.sample_count for stats in statistics.values()):
        return "it does not run, or its input is empty, on the calibration data"
    if not all(stats.is_finite for stats in statistics.values()):
        return "its input is too large for int8 on the calibration data"
    constants = (value.get_real_data() for layer in group.layers for value in layer.inputs[1:])
    return None if all(np.isfinite(x).all() for x in constants) else "it has infinite weights"


def _create_candidate(
    group: QuantizationGroup, statistics: Mapping[Value, TensorStatistics], erf_nodes: list[Node]
) -> QuantizationCandidate:
    """Return the candidate of `group`, whose rounding hides the approximation of `erf_nodes`."""
    compensation = {
        value: ErrorCompensation.from_statistics(stats) for value, stats in statistics.items()
    }
    quantization = choose_quantization(group, statistics, compensation)
    return QuantizationCandidate(
        ", ".join(layer.name for layer in group.layers) or group.values[0].name,
        {
            layer: [quantize_layer(layer, quantization, statistics[x], compensation[x])]
            for layer in group.layers
            for x in layer.inputs[:1]
        }
        | {node: [dataclasses.replace(node, op=Erf(is_approximate=True))] for node in erf_nodes},
        {
            value: dataclasses.replace(
                quantization, axis=None if quantization.axis is None else value.rank - 1
            )
            for value in group.values
        },
    )
