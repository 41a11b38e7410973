"""Calibration data as a stream of input sets."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lite.dtypes import Array
from lite.errors import InputError, LiteError
from lite.inputs.arrays import open_array_streams
from lite.inputs.images import IMAGE_SUFFIXES, list_images, load_image
from lite.ir.spec import TensorSpec
from lite.runtime.input_checks import arrange_inputs, match_inputs
from lite.system.files import PathLike, check_output_path
from lite_converter.quantize.progress import track_progress

type Calibration = PathLike | Array | Mapping[str, Array] | Iterable[Any]

# With dynamic spatial dimensions, a full-resolution image would require gigabytes of memory.
_MAX_DYNAMIC_IMAGE_SIDE = 1024
_MAX_CHANNEL_COUNT = 4


class Sample(NamedTuple):
    """One set of `inputs`, in the model's order. `label` identifies it in error messages."""

    label: str
    inputs: list[Array]


def open_calibration(
    source: Calibration, output_paths: Sequence[PathLike | None]
) -> tuple[Calibration, str | None]:
    """Return `source` with a directory replaced by its images, and a note on skipped files.

    An image that is one of `output_paths` is rejected, immediately or when an iterator yields it.
    """

    def check_item(item: Any) -> Any:
        for output_path in output_paths if isinstance(item, str | os.PathLike) else ():
            check_output_path(output_path, [item])
        return item

    note = None
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        source, skipped = list_images(Path(source))
        suffixes = Counter(path.suffix.lower() or "no suffix" for path in skipped).most_common(5)
        detail = f" ({', '.join(f'{n} {suffix}' for suffix, n in suffixes)})" if skipped else ""
        note = f"calibration: read {len(source)} images, skipped {len(skipped)} other files{detail}"
        if not source:
            raise InputError(f"the calibration directory contains no images; {note}")
    if isinstance(source, list | tuple):
        return [check_item(item) for item in source], note
    if isinstance(source, str | os.PathLike | Mapping | np.ndarray):
        return source, note
    return map(check_item, source), note


def stream_samples(
    source: Calibration,
    specs: Sequence[TensorSpec],
    metadata: Mapping[str, str],
    load_inputs: Callable[[Path], Any] | None = None,
) -> Iterator[Sample]:
    """Yield each sample of `source`, validated against the input `specs`.

    An item that is a path is loaded as an image, and preprocessed according to `metadata`, or
    else by `load_inputs`.
    """
    items, total = _open_items(source, specs)
    index, first_arrays, has_variation = -1, None, False
    for index, item in enumerate(track_progress(items, "calibrating", total)):
        label = f"sample {index}"
        if load_inputs and isinstance(item, str | os.PathLike):
            label, item = f"image {item}", load_inputs(Path(item))
        elif isinstance(item, str | os.PathLike):
            if len(specs) != 1:
                raise InputError(
                    f"calibration images require a model with 1 input, got {len(specs)}: "
                    "use a .npz file"
                )
            label = f"image {item}"
            item = load_image(Path(item), specs[0], metadata, _MAX_DYNAMIC_IMAGE_SIDE)
        try:
            arrays = [*map(_expand_to_batch, specs, arrange_inputs(specs, item), strict=True)]
            match_inputs(specs, arrays)
        except LiteError as error:
            raise InputError(f"calibration {label}: {error}") from error
        for spec, array in zip(specs, arrays, strict=True):
            if not np.isfinite(array).all():
                raise InputError(f"calibration {label} has a NaN or an infinity in {spec.name!r}")
        if first_arrays is None:
            first_arrays = [array.copy() for array in arrays]  # An iterator may reuse its buffer.
        has_variation = has_variation or not all(
            map(_has_same_values, first_arrays, arrays, strict=True)
        )
        yield Sample(label, arrays)
    if first_arrays is None:
        raise InputError("the calibration data contains no samples")
    if index > 0 and not has_variation:
        raise InputError(
            f"the calibration data has no variation: all {index + 1} samples are equal"
        )


def _has_same_values(first: Array, second: Array) -> bool:
    """Return whether two arrays are equal or, if their shapes differ, repeat one equal color."""
    if first.shape != second.shape:
        first, second = np.unique(first), np.unique(second)
        # Any two photographs may have all 256 levels.
        return len(first) <= _MAX_CHANNEL_COUNT and np.array_equal(first, second)
    return np.array_equal(first, second)


def _expand_to_batch(spec: TensorSpec, array: Array) -> Array:
    """Return `array` with a batch axis, repeated to the static batch size of `spec`."""
    array = array[None] if array.ndim == len(spec.shape) - 1 else array
    batch = spec.shape[0] if spec.shape else 1
    if array.shape[:1] == (1,) and isinstance(batch, int) and batch > 1:
        return np.repeat(array, batch, 0)
    return array


def _open_items(
    source: Calibration, specs: Sequence[TensorSpec]
) -> tuple[Iterable[Any], int | None]:
    """Return the unvalidated samples of `source`, and their count if it is known."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
            image_paths = list_images(path)[0] if path.is_dir() else [path]
            return image_paths, len(image_paths)
        source = open_array_streams(path)
    if isinstance(source, np.ndarray) and source.ndim == 0:
        raise InputError("the calibration array must have a sample axis, got a scalar")
    if not isinstance(source, Mapping):
        return source, len(source) if isinstance(source, Sized) else None
    lengths = {len(stack) if getattr(stack, "shape", True) else -1 for stack in source.values()}
    if len(lengths) != 1 or -1 in lengths:
        counts = ", ".join("a scalar" if length < 0 else str(length) for length in sorted(lengths))
        raise InputError(
            f"calibration arrays must have the same number of samples, got {counts or 'no arrays'}"
        )
    names = [specs[0].name] if len(specs) == len(source) == 1 else list(source)
    rows = zip(*source.values(), strict=True)
    return (dict(zip(names, row, strict=True)) for row in rows), lengths.pop()
