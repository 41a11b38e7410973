"""Matching the values of an optimized graph with the results of the source's layers.

A frontend names every node and value after the source layer that it lowers, and the passes keep
those names. They may store a result transposed, and then reshaped.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from lite.dtypes import Array
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.movement import DataMovement, Reshape, Transpose

_MAX_PERMUTED_RANK = 5
_SAMPLED_ELEMENT_COUNT = 512
_MAX_FULL_COMPARISONS = 6


def get_layer_name(name: str) -> str:
    """Return `name` without the `#n` suffixes that `Builder.make_unique_name` appends."""
    return re.sub(r"(#\d+)+$", "", name)


def find_layer_results(graph: Graph) -> dict[Value, str]:
    """Map each intermediate value that another layer consumes to the name of its own layer."""
    consumers, outputs, results = graph.find_consumers(), set(graph.outputs), {}
    for node in graph.nodes:
        # A transpose may be the copy of an input that several layers share.
        for value in () if isinstance(node.op, Transpose) else node.outputs:
            layer = get_layer_name(node.name if len(node.outputs) > 1 else value.name)
            is_result = any(_is_read_as_result(value, layer, x) for x in consumers[value])
            # A reshaped input is named after the first of the layers that share it.
            is_operand = isinstance(node.op, Reshape) and any(
                get_layer_name(x.name) == layer and not isinstance(x.op, DataMovement)
                for x in consumers[value]
            )
            if is_result and not (is_operand or value in outputs or value.persistent):
                results[value] = layer
    return results


def _is_read_as_result(value: Value, layer: str, consumer: Node) -> bool:
    """Return whether `consumer` uses `value` as the final result of `layer`.

    A transpose that also changes the encoding performs the last step of the preceding layer.
    """
    is_converting = isinstance(consumer.op, Transpose) and not value.has_same_encoding(
        consumer.output
    )
    is_state_update = any(x.persistent for x in consumer.outputs)
    return get_layer_name(consumer.name) != layer and not (is_converting or is_state_update)


def convert_storage(value: Value, tensor: Array) -> Array:
    """Return the framework's `tensor` with the element type of `value`."""
    if value.quantization and tensor.dtype.kind == "f":
        return value.quantize(tensor.astype(np.float32))
    return tensor.astype(value.dtype, copy=False)


def match_layout(
    value: Value, actual: Array, tensors: list[Array], is_random: bool = False
) -> Array | None:
    """Return the one of a layer's output `tensors` that matches `value`, laid out like `actual`.

    The passes do not record their transposes, so the permutation closest to `actual` is chosen. A
    wrong transpose then propagates to the graph's outputs, whose layout is fixed. If `is_random`,
    only the shape can decide.
    """
    views = [
        view
        for tensor in tensors
        if tensor.size == actual.size and _has_compatible_type(value, tensor)
        for view in _permute_axes(tensor)
    ]
    if not views:
        return None
    if is_random or not actual.size:
        view = min(views, key=lambda view: view.shape != actual.squeeze().shape)
        return convert_storage(value, view.reshape(actual.shape))
    is_per_tensor = not value.quantization or value.quantization.axis is None
    if len(views) > 1 and is_per_tensor:
        indices = np.random.default_rng(0).integers(0, actual.size, _SAMPLED_ELEMENT_COUNT)
        distances = [
            _measure_distance(actual.flat[indices], convert_storage(value, view.flat[indices]))
            for view in views
        ]
        limit = 2 * min(distances)
        views = [view for view, x in zip(views, distances, strict=True) if x <= limit]
    shape = actual.squeeze().shape
    views = sorted(views, key=lambda view: view.shape != shape)[:_MAX_FULL_COMPARISONS]
    arrays = (convert_storage(value, view.reshape(actual.shape)) for view in views)
    if len(views) == 1:
        return next(arrays)
    return min(arrays, key=lambda array: _measure_distance(actual, array))


def is_resized(value: Value, known_sizes: Sequence[int], tensor: Array) -> bool:
    """Return whether `tensor` could be `value`, of whose dimensions `known_sizes` cannot differ."""
    is_similar = tensor.ndim == value.rank and Counter(known_sizes) <= Counter(tensor.shape)
    return is_similar and _has_compatible_type(value, tensor)


def _has_compatible_type(value: Value, tensor: Array) -> bool:
    """Return whether `value` can represent `tensor`: float16 and int32 sums may become float32."""
    if value.real_dtype == np.float32 and tensor.dtype in (np.float16, np.float32):
        return True
    return tensor.dtype == value.dtype or (tensor.dtype == np.int32 and value.dtype == np.float32)


def _permute_axes(tensor: Array) -> Iterator[Array]:
    """Return every axis permutation of the squeezed `tensor`, or none if its rank is too high."""
    squeezed = tensor.squeeze()
    if squeezed.ndim > _MAX_PERMUTED_RANK:
        return iter(())
    return map(squeezed.transpose, itertools.permutations(range(squeezed.ndim)))


def _measure_distance(actual: Array, expected: Array) -> float:
    """Return the sum of absolute differences, counting unequal non-finite elements as 1."""
    differences = np.abs(np.subtract(actual, expected, dtype=np.float64))
    return float(np.where(np.isfinite(differences), differences, actual != expected).sum())
