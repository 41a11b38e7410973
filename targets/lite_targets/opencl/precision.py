"""Selecting the tensors that are stored as float16: those that provably fit it for any input."""

import numpy as np

from lite.dtypes import Array
from lite.ir.graph import Graph
from lite.ir.value import Value
from lite_targets.codegen.range_analysis import MAX_FLOAT16_BOUND, compute_graph_bounds

# Below this bound, a tensor's typical values would be float16 denormals.
_MIN_BOUND = 2.0**-10


def can_store_as_float16(weights: Array) -> bool:
    """Return whether each output channel of `weights` fits float16 or is all zero."""
    max_abs = np.abs(weights).reshape(len(weights), -1).max(1)
    return bool((((max_abs >= _MIN_BOUND) | (max_abs == 0)) & (max_abs <= MAX_FLOAT16_BOUND)).all())


def find_float16_values(graph: Graph) -> set[Value]:
    """Return the float32 values of `graph` whose magnitude bound fits float16."""
    bounds = compute_graph_bounds(graph)
    return {value for value, bound in bounds.items() if _MIN_BOUND <= bound <= MAX_FLOAT16_BOUND}
