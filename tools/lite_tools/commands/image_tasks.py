"""Running an image model's task on an image file, for `lite run` and `lite board run`."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from lite import InputError, LiteError, TensorSpec, tasks
from lite.inputs.geometry import Geometry
from lite.inputs.images import open_picture
from lite.inputs.labels import describe_label_mismatch, get_class_names, get_stored_labels
from lite.system.files import check_output_path
from lite.tasks.heads import HEAD_KEY, HEADS, find_head
from lite.tasks.image_input import (
    CLASSIFICATION,
    DEFAULT_THRESHOLDS,
    DETECTION,
    SEGMENTATION,
    TASK_KEY,
    Model,
)
from lite_tools.results import print_classes
from lite_tools.terminal import print_line, print_table


def add_task_options(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("detectors and segmenters").add_argument
    add_argument("--draw", type=Path, metavar="OUT.jpg", help="draw the results on the image")
    for name, default in DEFAULT_THRESHOLDS.items():
        add_argument(
            f"--{name.replace('_', '-')}", type=float, metavar="X", help=f"default: {default}"
        )
    add_argument("--head", choices=HEADS, help="a detector's outputs, if the model does not say")


def get_thresholds(arguments: argparse.Namespace) -> dict[str, float]:
    """Return the thresholds that `arguments` set, by name."""
    values = {name: getattr(arguments, name) for name in DEFAULT_THRESHOLDS}
    return {name: value for name, value in values.items() if value is not None}


def has_task_options(arguments: argparse.Namespace) -> bool:
    return bool(arguments.draw or arguments.head or get_thresholds(arguments))


def is_image_path(path: Path) -> bool:
    return path.suffix.lower() not in (".npy", ".npz")


def run_image_task(
    arguments: argparse.Namespace, predictor: Model, metadata: Mapping[str, str]
) -> bool:
    """Print and draw the results for the image in `arguments`. Return False if there is no task."""
    if arguments.head:
        metadata = {**metadata, TASK_KEY: DETECTION, HEAD_KEY: arguments.head}
    model = SimpleNamespace(
        inputs=predictor.inputs,
        outputs=predictor.outputs,
        metadata=metadata,
        run=predictor.run,
        target=getattr(predictor, "target", "auto"),
    )
    is_requested = has_task_options(arguments)
    if len(arguments.inputs) != 1 or not is_image_path(arguments.inputs[0]):
        if is_requested:
            raise InputError(
                "--draw, --head and the thresholds require one image file as the input"
            )
        return False
    if not (is_requested or _has_image_task(model)):
        return False
    if arguments.draw:
        from lite_tools.drawing import get_image_format

        get_image_format(arguments.draw)
        check_output_path(
            arguments.draw, [arguments.model, *arguments.inputs, *filter(None, [arguments.output])]
        )
    if metadata.get(TASK_KEY) == SEGMENTATION:
        _run_segmenter(arguments, model)
    elif metadata.get(TASK_KEY) == CLASSIFICATION and not is_requested:
        result, spec = tasks.ImageClassifier(model).classify(arguments.inputs[0]), model.outputs[0]
        print_line(f"{spec.name}: {TensorSpec('', spec.dtype, spec.shape)}")
        print_classes(result.class_ids, result.scores, result.labels)
    else:
        _run_detector(arguments, model)
    return True


def _has_image_task(model: Model) -> bool:
    """Return whether `model` says all that its task needs. Otherwise its tensors are printed."""
    try:
        geometry = Geometry.from_model(model.inputs[0], model.metadata)
    except (LiteError, IndexError):
        return False
    return model.metadata.get(TASK_KEY) in (CLASSIFICATION, SEGMENTATION) or bool(
        find_head(model.outputs, model.metadata, geometry.is_channels_first)
    )


def _run_detector(arguments: argparse.Namespace, model: Model) -> None:
    thresholds, head = get_thresholds(arguments), find_head(model.outputs, model.metadata)
    if head and head.kind == "ssd":  # It has its own threshold, and only a few rows.
        thresholds.setdefault("score_threshold", 0)
    detector = tasks.ObjectDetector(model, **thresholds)
    image = open_picture(arguments.inputs[0])
    result = detector.detect(np.asarray(image))
    print_line(f"detections: {len(result)}")
    rows = [
        (
            "",
            f"[{class_id}]",
            f"{score:.4f}",
            *(f"{x:.1f}" for x in box),
            "" if label == str(class_id) else label,
        )
        for class_id, score, box, label in zip(
            result.class_ids, result.scores, result.boxes, result.labels, strict=True
        )
    ]
    if rows:
        print_table([("", "class", "score", "x0", "y0", "x1", "y1", ""), *rows], range(7))
    labels = get_stored_labels(model.metadata)
    if head and labels and not get_class_names(model.metadata, head.class_count):
        print_line(f"  {describe_label_mismatch(labels, head.class_count)}")
    if arguments.draw:
        from lite_tools.drawing import draw_detections, save_image

        draw_detections(image, result)
        save_image(image, arguments.draw)


def _run_segmenter(arguments: argparse.Namespace, model: Model) -> None:
    image = open_picture(arguments.inputs[0])
    result = tasks.ImageSegmenter(model, arguments.score_threshold).segment(np.asarray(image))
    class_ids, counts = np.unique(result.class_map, return_counts=True)
    print_line(f"classes: {len(class_ids)}")
    rows = [
        ("", f"[{class_ids[i]}]", f"{counts[i] / counts.sum():.1%}", result.get_label(class_ids[i]))
        for i in np.argsort(-counts, kind="stable")
    ]
    print_table([("", "class", "pixels", ""), *rows], range(3))
    if arguments.draw:
        from lite_tools.drawing import draw_class_map, save_image

        draw_class_map(image, result, class_ids.tolist())
        save_image(image, arguments.draw)
