"""The tolerances for comparing a tensor from the board with the desktop's."""

from dataclasses import dataclass

import numpy as np

from lite.dtypes import Array
from lite.ir.graph import Graph
from lite.ir.value import Value
from lite.ops.elementwise import Convert, Sigmoid
from lite.ops.movement import DataMovement
from lite.ops.reduction import Softmax
from lite_tools.board.verification_result import Difference
from lite_tools.exactness import (
    find_dependent_values,
    find_inexact_values,
    find_rounded_inexact_values,
    find_rounding_sums,
)
from lite_tools.wire.summaries import get_bit_patterns, summarize_tensor

FLOAT_TOLERANCE = 1e-4
ROUNDED_TOLERANCE = 0.05
ROUNDING_SUM_TOLERANCE = 0.15
"""After a flip, each later layer of a transformer rounds its input independently."""


def get_tolerances(
    graph: Graph, override: float | None, has_rounding_flip: bool
) -> dict[Value, float]:
    """Return the tolerance of each inexact value of `graph`, as a fraction of its maximum.

    If `has_rounding_flip`, values after a rounding get a wider one. `override` replaces them all.
    """
    fractions = dict.fromkeys(find_inexact_values(graph), FLOAT_TOLERANCE)
    if has_rounding_flip:
        for sources, fraction in (
            (find_rounded_inexact_values(graph), ROUNDED_TOLERANCE),
            (find_rounding_sums(graph), ROUNDING_SUM_TOLERANCE),
        ):
            fractions |= dict.fromkeys(find_dependent_values(graph, sources), fraction)
    fractions = fractions if override is None else dict.fromkeys(fractions, override)
    # An integer output, such as a class index or a count, must match exactly.
    integer_outputs = [value for value in graph.outputs if value.real_dtype.kind != "f"]
    return {
        value: fraction for value, fraction in fractions.items() if value not in integer_outputs
    }


def find_probabilities(graph: Graph) -> set[Value]:
    """Return the values of `graph` that are sigmoid or softmax results, or copies of them.

    Their error depends on that of the logits, so their tolerance is relative to 1 and not to their
    magnitude.
    """
    values: set[Value] = set()
    for node in graph.nodes:
        is_copy = isinstance(node.op, DataMovement | Convert) and values.issuperset(node.inputs)
        if is_copy or isinstance(node.op, Sigmoid | Softmax):
            values.update(node.outputs)
    return values


@dataclass(frozen=True)
class Expectation:
    """The desktop's result for `value`. `tolerance` is None if it must be bit-identical."""

    value: Value
    expected_array: Array
    tolerance: float | None
    is_probability: bool = False

    def compare_array(self, actual: Array) -> Difference:
        """Return the difference between `actual` and the expected array."""
        name, size = self.value.name, self.expected_array.size
        threshold = self._get_absolute_tolerance()
        scale = self.value.quantization.scale.max() if self.value.quantization else 1
        allowed = None if threshold is None else float(threshold * scale)
        if (actual.dtype, actual.shape) != (self.expected_array.dtype, self.expected_array.shape):
            return Difference(name, size, max(size, 1), None, allowed)
        if threshold is None:
            is_mismatch = get_bit_patterns(actual) != get_bit_patterns(self.expected_array)
        else:
            is_mismatch = _compute_distance(actual, self.expected_array) > threshold
        max_difference = _compute_distance(
            *map(self.value.dequantize, (actual, self.expected_array))
        ).max(initial=0)
        finite_difference = float(max_difference) if np.isfinite(max_difference) else None
        return Difference(
            name, size, int(np.count_nonzero(is_mismatch)), finite_difference, allowed
        )

    def is_refuted_by(self, actual: Array) -> bool:
        """Return whether the tensor summary `actual` proves a difference.

        A small difference between floats may not be visible in a summary.
        """
        threshold = self._get_absolute_tolerance()
        expected = summarize_tensor(self.expected_array, threshold is None)
        if actual.shape != expected.shape:
            return True
        return bool((_compute_distance(actual, expected) > (threshold or 0)).any())

    def _get_absolute_tolerance(self) -> float | None:
        """Return the tolerance in stored units, which is at least 1 for quantized values."""
        if self.tolerance is None:
            return None
        quantization = self.value.quantization
        centered = (
            quantization.subtract_zero_point(self.expected_array)
            if quantization
            else self.expected_array
        )
        magnitudes = np.abs(centered.astype(np.float64))
        max_abs = float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
        if quantization:
            return max(self.tolerance * max_abs, 1.0)
        return self.tolerance * (1.0 if self.is_probability else max_abs)


def _compute_distance(a: Array, b: Array) -> Array:
    """Return `|a - b|` elementwise: 0 where both are NaN, and infinity where only one is."""
    with np.errstate(all="ignore"):
        a, b = a.astype(np.float64), b.astype(np.float64)
        distances = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, distances)
