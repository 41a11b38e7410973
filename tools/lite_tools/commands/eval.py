"""`lite eval`: the accuracy, size and latency of models on a labeled data set."""

import argparse
import contextlib
import functools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lite import InputError
from lite.dtypes import Array
from lite.errors import FileError, add_error_context, require_extra
from lite.inputs.geometry import Geometry
from lite.inputs.labels import LABELS_KEY, get_stored_labels, read_labels
from lite.tasks.classification import ImageClassifier
from lite.tasks.heads import HEAD_KEY, HEADS, KEYPOINT_SHAPE_KEY, find_head, get_head
from lite.tasks.image_input import DETECTION, TASK_KEY
from lite_tools.commands.board_options import add_shared_options
from lite_tools.commands.options import add_model_options, add_opencl_options, open_model
from lite_tools.commands.preprocessing_options import (
    add_preprocessing_options,
    apply_preprocessing_options,
)
from lite_tools.evaluation.class_directories import read_class_directories
from lite_tools.evaluation.classification import measure_top_k
from lite_tools.evaluation.dataset import Dataset, map_classes
from lite_tools.evaluation.detection import measure_map, read_detection_dataset
from lite_tools.terminal import (
    escape_control_codes,
    format_byte_count,
    format_duration,
    print_line,
    print_table,
)

with require_extra("eval", "evaluating a model"):
    from tqdm import tqdm

_METRIC_HEADINGS = {"top1": "top-1", "top5": "top-5", "map50": "mAP50", "map50_95": "mAP50-95"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser, threads="auto", nargs="+")
    parser.add_argument(
        "dataset", type=Path,
        help="a directory per class, a YOLO directory or its YAML file, or a COCO JSON file",
    )  # fmt: skip
    parser.add_argument("--split", metavar="NAME", help="if several splits have labels")
    parser.add_argument("--images", type=Path, metavar="DIRECTORY", help="of a COCO JSON file")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="the models' class names")
    parser.add_argument("--head", choices=HEADS, help="a detector's outputs, if it does not say")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--port", help="run the models on this board, as `lite board` does")
    add_shared_options(parser)
    add_preprocessing_options(parser)
    add_opencl_options(parser)


class _TimedModel:
    """A `lite.tasks` model that records the duration of each run of `predictor`."""

    def __init__(self, predictor: Any, arguments: argparse.Namespace) -> None:
        self.predictor, self.target = predictor, predictor.target
        self.inputs, self.outputs = predictor.inputs, predictor.outputs
        self.metadata = apply_preprocessing_options(arguments, self.inputs, predictor.metadata)
        if arguments.labels:
            self.metadata[LABELS_KEY] = "\n".join(read_labels(arguments.labels))
        if arguments.head:
            self.metadata |= {TASK_KEY: DETECTION, HEAD_KEY: arguments.head}
        metadata = self.metadata
        is_declared = metadata.get(TASK_KEY) == DETECTION or HEAD_KEY in metadata
        self.is_detector = is_declared or bool(find_head(self.outputs, metadata))
        if self.is_detector:
            is_channels_first = Geometry.from_model(self.inputs[0], metadata).is_channels_first
            self.class_count = get_head(self.outputs, metadata, is_channels_first).class_count
        else:
            self.class_count = ImageClassifier(self).class_count
        self.durations: list[float] = []
        self.last_inputs: Any = None

    def run(self, inputs: Any) -> list[Array]:
        self.last_inputs, start = inputs, time.perf_counter()
        results = self.predictor.run(inputs)
        self.durations.append(time.perf_counter() - start)
        return results


def run(arguments: argparse.Namespace) -> None:
    """Evaluate each model that `arguments` name, and print the results side by side."""
    for path in (*arguments.model, arguments.dataset):
        if not path.exists():
            raise FileError(f"cannot read {path}: No such file or directory")
    dataset, reports = None, []
    with _connect(arguments) as open_predictor:
        for path in arguments.model:
            options = argparse.Namespace(**vars(arguments) | {"model": path})
            with open_predictor(options) as predictor:
                with add_error_context(path):
                    model = _TimedModel(predictor, options)
                dataset = dataset or _read_dataset(model, options)
                reports.append(_evaluate_model(model, dataset, options))
    if arguments.json:
        print(json.dumps(reports if len(reports) > 1 else reports[0], indent=2))
    else:
        _print_reports(arguments.dataset, reports)


@contextlib.contextmanager
def _connect(arguments: argparse.Namespace) -> Iterator[Callable[[argparse.Namespace], Any]]:
    """Provide the function that loads a model: on this machine, or on the board at `--port`."""
    if arguments.port is None:
        yield open_model
        return
    from lite_tools.board import Board
    from lite_tools.board.progress import UploadProgressBar
    from lite_tools.commands.board import load_predictor

    with (
        contextlib.closing(UploadProgressBar()) as bar,
        Board(arguments.port, arguments.baud, progress=bar) as board,
    ):
        yield functools.partial(load_predictor, board)


def _read_dataset(model: _TimedModel, options: argparse.Namespace) -> Dataset:
    """Return the data set that `options` name, in a format for the task of `model`."""
    if not model.is_detector:
        return read_class_directories(options.dataset, options.split)
    has_keypoints = KEYPOINT_SHAPE_KEY in model.metadata
    return read_detection_dataset(options.dataset, options.split, options.images, has_keypoints)


def _evaluate_model(
    model: _TimedModel, dataset: Dataset, options: argparse.Namespace
) -> dict[str, Any]:
    """Return the accuracy of `model` on `dataset`, and its size and latency."""
    if model.is_detector != any(x.box for image in dataset.images for x in image.annotations):
        raise InputError("the models must be all detectors or all classifiers")
    class_indices = map_classes(dataset, get_stored_labels(model.metadata), model.class_count)
    measure_accuracy = measure_map if model.is_detector else measure_top_k
    description = escape_control_codes(options.model.name)
    with tqdm(dataset.images, description, leave=False, disable=None, unit="image") as images:
        metrics = measure_accuracy(model, images, class_indices)
    if options.port is None:
        seconds = statistics.median(model.durations)
    else:  # The recorded durations include the transfers.
        seconds = model.predictor.bench(model.last_inputs, seconds=0.5).median_seconds
    return {
        "model": str(options.model),
        **metrics,
        "split": dataset.split,
        "image_count": len(dataset.images),
        "file_bytes": options.model.stat().st_size,
        "median_seconds": seconds,
        "target": model.target,
        "threads": model.predictor.threads,
    }


def _print_reports(dataset_path: Path, reports: list[dict[str, Any]]) -> None:
    """Print a row per report, with each later model's difference from the first in points."""
    first = reports[0]
    split = f", split {first['split']}" if first["split"] else ""
    print_line(f"{dataset_path}{split}: {first['image_count']} images")
    keys = [key for key in _METRIC_HEADINGS if key in first]
    rows = [["model", *(x for key in keys for x in (_METRIC_HEADINGS[key], "")), "size", "time"]]
    for report in reports:
        row = [report["model"]]
        for key in keys:
            difference = f"({100 * (report[key] - first[key]):+z.1f})"
            row += [f"{100 * report[key]:.1f}", "" if report is first else difference]
        size, seconds = report["file_bytes"], report["median_seconds"]
        rows.append([*row, format_byte_count(size), format_duration(seconds)])
    print_table(rows, range(1, len(rows[0])))
