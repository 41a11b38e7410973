"""`lite run`: running a model on array or image files."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from lite import InputError, TensorSpec
from lite.dtypes import FLOAT32, Array
from lite.format import read_model
from lite.inputs.arrays import load_arrays, save_array, save_arrays
from lite.inputs.images import load_image
from lite.inputs.labels import CLASS_COUNT_KEY, record_class_count
from lite.inputs.preprocessing import CHANNEL_ORDERS, PIXEL_ORDER_KEY
from lite.runtime.input_checks import check_tensor_count
from lite.system.files import check_output_path
from lite.tasks.heads import HEAD_KEY, POSTPROCESSED, find_ssd_outputs
from lite.tasks.image_input import TASK_KEY, ImageInput, Model
from lite_tools.commands.image_tasks import (
    add_task_options,
    get_thresholds,
    is_image_path,
    run_image_task,
)
from lite_tools.commands.imports import add_import_option
from lite_tools.commands.options import add_model_options, add_opencl_options, open_model
from lite_tools.commands.preprocessing_options import (
    add_preprocessing_options,
    apply_preprocessing_options,
)
from lite_tools.results import print_results
from lite_tools.terminal import escape_control_codes

_TASK_COMMANDS = {
    "text-generation": "`lite generate` for a prompt",
    "speech-recognition": "`lite transcribe` for a recording",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser, threads="auto")
    parser.add_argument(
        "inputs", nargs="*", type=Path, metavar="INPUT",
        help="a .npy file or an image for each input, or one .npz file with all of them by name",
    )  # fmt: skip
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="OUTPUTS.npz",
        help="save the results; a .npy file takes a single output",
    )
    add_preprocessing_options(parser)
    add_task_options(parser)
    add_opencl_options(parser)
    add_import_option(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the model that `arguments` name, and print and optionally save its outputs."""
    check_output_path(arguments.output, [arguments.model, *arguments.inputs])
    with open_model(arguments) as predictor:
        check_output_format(arguments.output, predictor.outputs)
        metadata = apply_preprocessing_options(arguments, predictor.inputs, predictor.metadata)
        is_ssd = find_ssd_outputs([spec.shape for spec in predictor.outputs])
        if is_ssd and not (arguments.compiled or CLASS_COUNT_KEY in metadata):
            record_class_count(
                graph := read_model(arguments.model)
            )  # Release 0.1 did not store it.
            metadata = graph.metadata | metadata
        report_results(arguments, predictor, metadata)


def report_results(
    arguments: argparse.Namespace, predictor: Model, metadata: Mapping[str, str]
) -> None:
    """Run `predictor` on the inputs in `arguments`. Print its results, and save its outputs."""
    has_task = run_image_task(arguments, predictor, metadata)
    if has_task and not arguments.output:
        return
    inputs = read_inputs(arguments.inputs, predictor.inputs, metadata)
    if metadata.get(HEAD_KEY) == POSTPROCESSED:
        thresholds = get_thresholds(arguments).items()
        inputs = {
            **inputs,
            **{name: np.array(x, FLOAT32) for name, x in thresholds if name in inputs},
        }
    results = predictor.run(inputs)
    if arguments.output:
        save_outputs(arguments.output, predictor.outputs, results)
    if not has_task:
        print_results(predictor.outputs, results, metadata)


def read_inputs(
    paths: Sequence[Path], specs: Sequence[TensorSpec], metadata: Mapping[str, str]
) -> Mapping[str, Array]:
    """Return the array for each of `specs` by name, from one `.npz` file or one path per input.

    Images are preprocessed as `metadata` specifies.
    """
    command = _TASK_COMMANDS.get(metadata.get(TASK_KEY, ""))
    if command and (not paths or any(map(is_image_path, paths))):
        raise InputError(f"this model's inputs must be .npy or .npz files; use {command}")
    arrays = [path if is_image_path(path) else load_arrays(path) for path in paths]
    if len(paths) == 1 and is_image_path(paths[0]) and _needs_image_input(specs, metadata):
        return ImageInput(specs, metadata).load_inputs(paths[0])
    if len(arrays) == 1 and isinstance(arrays_by_name := arrays[0], dict):
        return (
            {specs[0].name: next(iter(arrays_by_name.values()))}
            if len(arrays_by_name) == len(specs) == 1
            else arrays_by_name
        )
    check_tensor_count(specs, paths, "input")
    inputs = {}
    for spec, source in zip(specs, arrays, strict=True):
        if isinstance(source, dict):
            raise InputError(f"a .npz file must be the only input file, got {len(paths)} files")
        if isinstance(source, Path):
            source = load_image(source, spec, metadata)
        inputs[spec.name] = source
    return inputs


def _needs_image_input(specs: Sequence[TensorSpec], metadata: Mapping[str, str]) -> bool:
    """Return whether the model takes other frames than RGB or BGR, or more inputs than an image."""
    has_other_frames = metadata.get(PIXEL_ORDER_KEY, "rgb") not in CHANNEL_ORDERS
    return (
        has_other_frames
        or (len(specs) > 1 and bool({HEAD_KEY, PIXEL_ORDER_KEY} & {*metadata}))
        or metadata.get(HEAD_KEY) == POSTPROCESSED
    )


def check_output_format(path: Path | None, specs: Sequence[TensorSpec]) -> None:
    """Raise if `path` ends in `.npy` and `specs` has more than one output."""
    if path and path.suffix.lower() == ".npy" and len(specs) != 1:
        raise InputError(
            f"{path} can hold one array, but the model has {len(specs)} outputs: "
            f"use -o {path.with_suffix('.npz')}"
        )


def save_outputs(path: Path, specs: Sequence[TensorSpec], results: Sequence[Array]) -> None:
    """Save `results` to `path`, in a `.npz` file under the names of `specs`.

    A duplicate name gets its index appended. Control codes are escaped, because a NUL would
    truncate a name in the archive.
    """
    if path.suffix.lower() == ".npy":
        check_output_format(path, specs)
        save_array(path, results[0])
        return
    arrays_by_name: dict[str, Array] = {}
    for index, (spec, result) in enumerate(zip(specs, results, strict=True)):
        key = escape_control_codes(spec.name)
        while key in arrays_by_name:
            key += f":{index}"
        arrays_by_name[key] = result
    save_arrays(path, arrays_by_name)
