"""Measuring the output noise that each candidate causes when it is the only one applied.

Compiling one graph per candidate would take minutes. Instead, a single graph contains the float and
the quantized form of every layer, and an additional scalar input per candidate selects one.
"""

import dataclasses
from collections.abc import Sequence
from itertools import chain

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.ir.control_flow import ControlFlow
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import Add, Convert, Multiply, Subtract
from lite_converter.building.builder import Builder
from lite_converter.quantize.accuracy import AccuracyResult
from lite_converter.quantize.candidates import (
    QuantizationCandidate,
    QuantizationPlan,
    substitute_values,
)
from lite_converter.quantize.detections import DetectionEvaluator
from lite_converter.quantize.evaluator import AccuracyEvaluator, create_predictor, run_dequantized
from lite_converter.quantize.groups import create_builder, has_layer
from lite_converter.quantize.progress import track_progress
from lite_converter.quantize.records import CalibrationRecords

_COST_BUDGET = 2e12
_MIN_SAMPLES, _MAX_SAMPLES = 4, 24


def measure_sensitivity(
    plan: QuantizationPlan,
    evaluator: AccuracyEvaluator | DetectionEvaluator,
    records: CalibrationRecords,
    check: AccuracyResult,
) -> Array:
    """Return a matrix with the noise vector of `evaluator` for each candidate of `plan`.

    Only unseen samples reveal clipping, so the records with the largest errors in `check` are used
    in addition to fitted ones.
    """
    affordable_count = _COST_BUDGET / len(plan.candidates) / records.workload.estimate_float_cost()
    sample_count = int(np.clip(affordable_count, _MIN_SAMPLES, _MAX_SAMPLES))
    worst_indices = check.indices_by_error[: sample_count // 3]
    fitted_count = min(sample_count - len(worst_indices), len(records.fitted))
    selected_records = chain(
        map(records.__getitem__, worst_indices), records.fitted.select_evenly(fitted_count)
    )
    noises: list[list[Array]] = [[] for _ in plan.candidates]
    with create_predictor(
        _build_switchable_graph(plan.graph, plan.candidates, create_builder(plan.graph))
    ) as predictor:
        for inputs, expected in track_progress(
            selected_records, "measuring each layer", len(worst_indices) + fitted_count
        ):
            model_inputs = inputs[: len(plan.graph.inputs)]
            for row, switches in zip(noises, np.eye(len(noises), dtype=FLOAT32), strict=True):
                row.append(
                    evaluator.measure_noise(
                        expected, run_dequantized(predictor, [*model_inputs, *switches])
                    )
                )
    return np.array([*map(evaluator.pool_noise, noises)])


def _build_switchable_graph(
    graph: Graph, candidates: Sequence[QuantizationCandidate], parent: Builder
) -> Graph:
    """Return `graph` with an input per candidate that enables it if 1, and disables it if 0.

    Subgraphs with layers receive the same inputs. `parent` provides unique names.
    """
    builder = parent.create_nested()
    switches = {
        candidate: Value(builder.make_unique_name("switch"), FLOAT32, ())
        for candidate in candidates
    }
    owners = {
        item: candidate
        for candidate in candidates
        for item in (*candidate.quantizations, *candidate.replacements)
    }
    quantized_values = {
        value: replacement
        for candidate in candidates
        for value, replacement in candidate.make_quantized_values().items()
    }
    blended: dict[Value, Value] = {}
    emitted_nodes: set[Node] = set()

    def blend_values(
        float_value: Value, quantized_value: Value, candidate: QuantizationCandidate
    ) -> Value:
        error = builder.add_op(Subtract(), quantized_value, float_value)
        return builder.add_op(
            Add(), float_value, builder.add_op(Multiply(), error, switches[candidate])
        )

    for node in graph.nodes:
        candidate = owners.get(node)
        # A matrix product is a candidate of its own, and may read the tensors of others.
        operands = [x for x in node.inputs if x in quantized_values and owners[x] is not candidate]
        for value in operands:
            if value not in blended:
                blended[value] = blend_values(value, quantized_values[value], owners[value])
        value_map = {value: blended[value] for value in operands}
        if candidate:
            float_value, quantized_value = (dataclasses.replace(node.output) for _ in range(2))
            builder.nodes.append(substitute_values(node, value_map | {node.output: float_value}))
            for replacement in candidate.replacements[node]:
                if replacement not in emitted_nodes:
                    sources = {
                        x: quantized_values.get(x, x) for x in replacement.inputs
                    } | value_map
                    builder.nodes.append(
                        substitute_values(replacement, {**sources, node.output: quantized_value})
                    )
                    emitted_nodes.add(replacement)
            blend_values(float_value, quantized_value, candidate)
            builder.nodes[-1].outputs = node.outputs
        else:
            builder.nodes.append(new_node := substitute_values(node, value_map))
            if isinstance(node.op, ControlFlow) and has_layer(node):
                new_node.inputs += switches.values()
                new_node.op = node.op.map_subgraphs(
                    lambda subgraph: _build_switchable_graph(subgraph, candidates, builder)
                )
        for value in node.outputs:
            if value in quantized_values:
                builder.nodes.append(
                    Node(
                        builder.make_unique_name("round"),
                        Convert(),
                        [value],
                        [quantized_values[value]],
                    )
                )
    return Graph([*graph.inputs, *switches.values()], graph.outputs, builder.nodes)
