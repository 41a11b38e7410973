"""Finding the first layer whose result on the board differs from the desktop's."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import TypeAlias

from lite.format import serialize_model
from lite.ir.graph import Graph
from lite.ir.value import Value
from lite.ops.elementwise import Convert
from lite.ops.movement import DataMovement
from lite_tools.board.case import VerificationCase, expose_values
from lite_tools.board.comparison import FLOAT_TOLERANCE, Expectation
from lite_tools.board.remote import RemotePredictor
from lite_tools.board.verification_result import DifferingLayer
from lite_tools.exactness import (
    find_inexact_values,
    find_rounded_inexact_values,
    find_rounding_sums,
)
from lite_tools.wire.errors import CrashError

ModelLoader: TypeAlias = Callable[[bytearray], RemotePredictor]
_MAX_FLIPPED_FRACTION = 0.01
_MAX_FLIPPED_SUM_ERROR = 0.01
"""As a fraction of the tensor's largest magnitude."""


class LayerSearch:
    """Runs variants of `model_under_test` on the board in which inner values are outputs.

    Its values are matched with those of the reference by node name and output index.
    """

    def __init__(
        self, case: VerificationCase, model_under_test: Graph, load_model: ModelLoader
    ) -> None:
        self._case, self._graph, self._load_model = case, model_under_test, load_model
        self._producers = model_under_test.find_producers()
        reference_nodes = {node.name: node for node in case.reference.nodes}
        self._reference_values = {
            value: reference_value
            for node in model_under_test.nodes
            if node.name in reference_nodes
            for value, reference_value in zip(
                node.outputs, reference_nodes[node.name].outputs, strict=False
            )
            if not (value.persistent or reference_value.persistent)
            and value.dtype == reference_value.dtype
        }

    def find_masked_values(self) -> list[Value]:
        """Return the results of the last layers with weights, unless an output is their copy.

        A saturated softmax or an argmax returns the same output for very different logits.
        """
        visible, masked, weighted = set(self._graph.outputs), set[Value](), set[Value]()
        for node in reversed(self._graph.nodes):
            if node.op.count_macs(node) != 0:
                weighted.update(node.outputs)
            elif not visible.isdisjoint(node.outputs) and isinstance(
                node.op, DataMovement | Convert
            ):
                visible.update(node.inputs)
            elif any(value in visible or value in masked for value in node.outputs):
                masked.update(node.inputs)
        candidates = (masked & weighted) - visible
        return [value for value in self._reference_values if value in candidates]

    def has_rounding_flip(self) -> bool:
        """Return whether the first differing rounded tensor has only a few off-by-one elements.

        A layer that rounds its own operands shows a flip only as a small error in its float sums.
        """
        rounded = find_rounded_inexact_values(self._graph)
        values = [value for value in self._reference_values if value in rounded]
        sums = find_rounding_sums(self._graph)
        if not (values and (layer := self.probe_values(values, exact_values={*values} - sums))):
            return False
        difference = layer.difference
        if difference.allowed is not None:
            max_error = difference.allowed / FLOAT_TOLERANCE * _MAX_FLIPPED_SUM_ERROR
            return difference.largest is not None and difference.largest <= max_error
        quantizations = [value.quantization for value in values if value.name == difference.name]
        scale = max((float(item.scale.max()) for item in quantizations if item), default=1.0)
        is_rare = difference.differing <= max(1, _MAX_FLIPPED_FRACTION * difference.elements)
        return is_rare and difference.largest is not None and difference.largest < 1.5 * scale

    def resolve_near_tie(self, layer: DifferingLayer) -> VerificationCase | None:
        """Return the case in which `layer` reads the board's operands, if it is a selection.

        Its operands agree within the tolerance, which can still change an order or a count. On
        equal operands the desktop must then reproduce the board's result.
        """
        case, inexact = self._case, find_inexact_values(self._graph)
        node = next(x for x in self._graph.nodes if x.name == layer.name)
        operands = [
            value
            for value in dict.fromkeys(node.inputs)
            if value in inexact and value in self._reference_values and value.dtype.kind == "f"
        ]
        is_discrete = node.op.is_rounding or any(x.real_dtype.kind != "f" for x in node.outputs)
        if not (operands and is_discrete) or len(case.steps) > 1 or layer.name in case.near_ties:
            return None
        with self._load_model(serialize_model(expose_values(self._graph, operands))) as predictor:
            arrays = dict(zip(operands, predictor.run(case.steps[0]), strict=False))
        expectations = next(
            case.compute_expectations([self._reference_values[x] for x in operands])
        )
        if any(x.differing for x in map(Expectation.compare_array, expectations, arrays.values())):
            return None
        return case.substitute_operands(layer.name, [arrays.get(x) for x in node.inputs])

    def find_first_differing_layer(self) -> DifferingLayer | None:
        """Return the first layer whose result differs, or None if there is none.

        A variant that exposes every value is tried first, but it fuses no layers and needs much
        memory. If it finds nothing, a bisection follows. Each of its variants exposes few values,
        so their machine code is similar to that of the original model.
        """
        values = list(self._reference_values)
        with contextlib.suppress(CrashError, MemoryError):
            if values and (layer := self.probe_values(values, self._get_live_values(values))):
                return layer
        layer, low, high = None, 0, len(values)
        while low < high:
            middle = (low + high) // 2
            live_values = self._get_live_values(values[: middle + 1])
            if candidate := self.probe_values(live_values, live_values):
                layer, high = candidate, middle
            else:
                low = middle + 1
        return layer

    def probe_values(
        self,
        values: list[Value],
        fallback_suspects: Sequence[Value] = (),
        exact_values: Container[Value] = (),
    ) -> DifferingLayer | None:
        """Run a variant that exposes `values`, and return the first differing layer among them.

        Only summaries are transferred, and then the tensors around the first mismatch. If all
        summaries match, the search starts from `fallback_suspects`. `exact_values` get no
        tolerance.
        """
        with self._load_model(serialize_model(expose_values(self._graph, values))) as predictor:
            # State propagates an error to earlier layers, so only the first failing run is used.
            runs = self._case.compute_expectations([self._reference_values[x] for x in values])
            for inputs, expected in zip(self._case.steps, runs, strict=True):
                expected = [
                    replace(item, tolerance=None) if value in exact_values else item
                    for value, item in zip(values, expected, strict=True)
                ]
                exact = [item.tolerance is None for item in expected]
                reply = predictor.send_request("probe", inputs, exact=exact)
                summaries = reply.decode_arrays(len(exact))
                is_refuted = map(Expectation.is_refuted_by, expected, summaries)
                suspects = list(itertools.compress(values, is_refuted)) or fallback_suspects
                if layer := self._trace_difference(predictor, values, expected, suspects):
                    return layer
        return None

    def _trace_difference(
        self,
        predictor: RemotePredictor,
        values: list[Value],
        expected: list[Expectation],
        suspects: Sequence[Value],
    ) -> DifferingLayer | None:
        """Follow the first differing value in `suspects` back to a layer whose inputs match."""
        indices, layer = {value: index for index, value in enumerate(values)}, None
        while True:
            for index in sorted(indices[value] for value in indices.keys() & suspects):
                (actual,) = predictor.send_request("fetch", index=index).decode_arrays(1)
                if (difference := expected[index].compare_array(actual)).differing:
                    node = self._producers[values[index]]
                    layer = DifferingLayer(node.name, node.op.op_name, difference)
                    suspects = node.inputs
                    break
            else:
                return layer

    def _get_live_values(self, computed: list[Value]) -> list[Value]:
        """Return the values in `computed` that are still live, which cover every branch."""
        executed = {self._producers[value] for value in computed}
        remaining = [node for node in self._graph.nodes if node not in executed]
        consumed = {
            *self._graph.outputs,
            computed[-1],
            *(v for node in remaining for v in node.inputs),
        }
        return [value for value in computed if value in consumed]
