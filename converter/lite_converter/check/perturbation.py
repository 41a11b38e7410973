"""Running a segment again with the rounding errors that the framework may have."""

from collections.abc import Mapping, Set
from typing import NamedTuple

import numpy as np

from lite.dtypes import Array
from lite.ir.control_flow import ControlFlow
from lite.ir.extent import SymbolValues
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.linear import Linear, MatMul
from lite.ops.movement import DataMovement
from lite.ops.recurrent import Recurrent
from lite.runtime.context import SessionContext
from lite.runtime.interpreter import run_node
from lite_converter.check import tolerance
from lite_converter.check.protocol import Trace
from lite_converter.check.segments import Segment
from lite_converter.check.selections import is_decision, is_selection

MAX_TENSOR_BYTES = 4 << 30
_TRIAL_COUNT = 4
_FLOAT32_PERTURBATION, _FLOAT16_PERTURBATION = 1e-5, 1e-3
_TIE_PERTURBATION = 3e-7
"""For a decision on the framework's own tensor, which may only break ties differently."""


class Sensitivity(NamedTuple):
    """The effect of rounding on a segment."""

    deviations: Array
    """How far each element of the result moves."""
    has_unstable_selection: bool
    """Whether a ranking, or a size from data, changes."""


def evaluate_node(node: Node, operands: list[Array], sizes: dict[str, int]) -> dict[Value, Array]:
    """Return the outputs of `node` on the NumPy target, and add its symbols to `sizes`."""
    context = SessionContext(tuple, {}, memory_limit=MAX_TENSOR_BYTES)
    return dict(zip(node.outputs, run_node(node, operands, sizes, context), strict=True))


def is_movement(node: Node) -> bool:
    return isinstance(node.op, DataMovement) and node.op.can_copy_quantized(node)


def measure_sensitivity(
    segment: Segment,
    arrays: Mapping[Value, Array],
    sizes: SymbolValues,
    trace: Trace,
    inexact: Set[Value],
) -> Sensitivity:
    """Return how the result of `segment`, whose tensors are `arrays`, depends on rounding.

    The checkpoints that are not `inexact` are those of the framework's `trace`.
    """
    actual, exact = arrays[segment.result], set(segment.inputs) - inexact
    exact_copies = set(exact)
    for node in segment.nodes:
        if is_movement(node) and exact_copies.issuperset(node.inputs):
            exact_copies.update(node.outputs)
    deviations, is_unstable = np.zeros(actual.shape), False
    for trial in range(_TRIAL_COUNT):
        # Trials come in pairs of opposite sign, so a near tie is crossed in one of them.
        generator, sign = np.random.default_rng(trial // 2), (-1) ** trial
        perturbed: dict[Value, Array] = {}
        for node in segment.nodes:
            operands = []
            for operand in node.inputs:
                array = perturbed[operand] if operand in perturbed else arrays[operand]
                if not operand.is_constant and not is_movement(node):
                    noise = sign * generator.uniform(-1, 1, array.shape)
                    is_exact = operand in (exact_copies if operand.dtype.kind == "f" else exact)
                    array = _perturb_operand(node, operand, array, noise, is_exact, trace)
                operands.append(array)
            results = evaluate_node(node, operands, new_sizes := dict(sizes))
            if new_sizes != sizes:
                return Sensitivity(deviations, True)
            is_unstable |= is_selection(node) and any(
                not np.array_equal(array, arrays[value])
                for value, array in results.items()
                if value.real_dtype.kind != "f" and value in arrays
            )
            perturbed.update(x for x in results.items() if x[0] not in segment.inputs)
        deviations = np.maximum(
            deviations, tolerance.compute_errors(perturbed[segment.result], actual)
        )
    return Sensitivity(deviations, is_unstable)


def _perturb_operand(
    node: Node, operand: Value, array: Array, noise: Array, is_exact: bool, trace: Trace
) -> Array:
    """Add the error that the framework may have in an operand. `noise` is from -1 to 1."""
    if operand.dtype.kind == "f":
        if trace.has_hybrid_layers and _has_quantized_weights(node):
            step = tolerance.get_finite_magnitudes(array).max(initial=0) / 127
            return np.asarray(array + noise * step / 2, array.dtype)
        relative = _FLOAT32_PERTURBATION
        if trace.has_float16:
            relative = _FLOAT16_PERTURBATION
        elif is_exact and is_decision(node) and not isinstance(node.op, ControlFlow):
            relative = _TIE_PERTURBATION
        return np.asarray(array * (1 + relative * noise), array.dtype)
    # These operators round repeatedly inside, which is modeled by noise in their inputs.
    if operand.quantization and (not is_exact or isinstance(node.op, Recurrent | ControlFlow)):
        limits = np.iinfo(array.dtype)
        return np.asarray(np.clip(array + np.rint(noise), limits.min, limits.max), array.dtype)
    return array


def _has_quantized_weights(node: Node) -> bool:
    if isinstance(node.op, ControlFlow):
        return any(
            _has_quantized_weights(x) for body in node.op.list_subgraphs() for x in body.nodes
        )
    is_layer = isinstance(node.op, Linear | MatMul | Recurrent)
    return is_layer and any(x.is_constant and x.quantization for x in node.inputs)
