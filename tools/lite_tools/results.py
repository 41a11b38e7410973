"""Printing a model's outputs as detections, top classes or plain numbers."""

from collections.abc import Mapping, Sequence

import numpy as np

from lite import TensorSpec
from lite.dtypes import Array
from lite.inputs.labels import (
    describe_label_mismatch,
    get_class_count,
    get_stored_labels,
    match_class_names,
)
from lite.tasks.heads import find_ssd_outputs
from lite_tools.terminal import print_line, print_table

_TOP_CLASS_COUNT = 5
_MAX_PRINTED_ELEMENTS = 8


def print_results(
    specs: Sequence[TensorSpec], results: Sequence[Array], metadata: Mapping[str, str]
) -> None:
    """Print `results`, the outputs described by `specs`, with the labels in `metadata`."""
    labels = get_stored_labels(metadata)
    dequantized_results = [
        spec.quantization.dequantize(result) if spec.quantization else result
        for spec, result in zip(specs, results, strict=True)
    ]
    if detections := find_detections(dequantized_results):
        class_count = get_class_count(metadata) or len(labels)
        names = match_class_names(labels, class_count)
        _print_detections(*detections, names or [])
        if labels and not names:
            print_line(f"  {describe_label_mismatch(labels, class_count)}")
        return
    for spec, result, dequantized in zip(specs, results, dequantized_results, strict=True):
        print_line(f"{spec.name}: {TensorSpec('', result.dtype, result.shape)}")
        if dequantized.size in spec.shape and _is_class_scores(dequantized, dequantized_results):
            _print_top_classes(dequantized.ravel(), labels)
        elif dequantized.size:
            _print_elements(dequantized)


def find_detections(results: Sequence[Array]) -> tuple[Array, Array, Array] | None:
    """Return the valid boxes, classes and scores if `results` are an SSD's outputs, else None."""
    if order := find_ssd_outputs([result.shape for result in results]):
        boxes, classes, scores, [count] = (results[index] for index in order)
        if count in range(scores.size + 1):
            return boxes[0, : int(count)], classes[0, : int(count)], scores[0, : int(count)]
    return None


def _print_detections(boxes: Array, classes: Array, scores: Array, labels: list[str]) -> None:
    print_line(f"detections: {len(scores)}")
    names = dict(enumerate(labels))
    rows = [
        (
            "",
            f"[{class_id:g}]",
            f"{score:.4f}",
            *(f"{coordinate:.3f}" for coordinate in box),
            names.get(class_id, ""),
        )
        for box, class_id, score in zip(boxes, classes.tolist(), scores, strict=True)
    ]
    if rows:
        print_table([("", "class", "score", "top", "left", "bottom", "right", ""), *rows], range(7))


def _is_class_scores(result: Array, results: Sequence[Array]) -> bool:
    """Return whether `result` is a float vector, and not one score per box of other `results`."""
    is_vector = result.dtype.kind == "f" and result.size > 1 and result.size in result.shape
    return is_vector and not any(
        result.size in other.shape[:-1] and other.shape[-1] > 1 for other in results
    )


def _print_top_classes(scores: Array, labels: list[str]) -> None:
    matched_names = match_class_names(labels, scores.size)
    names = matched_names or [""] * scores.size
    top_indices = np.argsort(-scores, kind="stable")[:_TOP_CLASS_COUNT]
    print_classes(top_indices, scores[top_indices], [names[index] for index in top_indices])
    if labels and not matched_names:
        print_line(f"  {describe_label_mismatch(labels, scores.size)}")


def print_classes(class_ids: Array, scores: Array, names: Sequence[str]) -> None:
    rows = zip(class_ids, scores, names, strict=True)
    print_table([("", f"[{index}]", f"{score:.4f}", name) for index, score, name in rows], (1, 2))


def _print_elements(result: Array) -> None:
    text = " ".join(f"{x:.6g}" for x in result.flat[:_MAX_PRINTED_ELEMENTS].tolist())
    if result.size > _MAX_PRINTED_ELEMENTS:
        text += f" ... (from {result.min():.6g} to {result.max():.6g})"
    print_line(f"  {text}")
