"""How pixels map to a model's input values: the normalization and the channel order.

A normalization comes from the user's options, from the source model's metadata, or from the range
of an 8-bit input. It has no default, because a wrong one gives plausible but wrong results.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.errors import InputError, MissingArgumentError
from lite.ir.quantization import Quantization
from lite.ir.spec import TensorSpec

NORMALIZATION_KEY = "normalization"
CHANNEL_ORDER_KEY = "channel_order"
"""The metadata key of the channel order that the source model expects."""
PIXEL_ORDER_KEY = "pixel_input"
"""The metadata key of the frame's pixel format, in a model that preprocesses frames itself."""
FRAME_PREPROCESSING_KEY = "frame_preprocessing"
"""The metadata key of a description of what such a model does to a frame."""

CHANNEL_ORDERS = ("rgb", "bgr")

# An 8-bit input that spans one of these real ranges maps its 256 values to the 256 pixel levels.
# ImageNet's -2.1 to 2.6 is absent: exporters also produce it by calibrating with the wrong data.
_CONVENTIONAL_RANGES = ((0, 1), (-1, 1), (-0.5, 0.5), (0, 255), (-128, 127))
_RANGE_TOLERANCE_STEPS = 2
# A normalization that leaves fewer distinct input values than this destroys the image.
_MIN_LEVEL_COUNT = 16

_USUAL_OPTIONS = """\
  --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225   ImageNet: torchvision, timm, PaddleClas
  --mean 0.5 --std 0.5                               -1 to 1: TensorFlow's MobileNets, MediaPipe
  --mean 0 --std 1                                   0 to 1: YOLO
  --mean 0 --std 1/255                               0 to 255: unscaled pixels"""


@dataclass(frozen=True)
class Normalization:
    """A model takes `(pixel / 255 - mean) / std`, with one value for all channels or for each."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        for option, values in (("--mean", self.mean), ("--std", self.std)):
            if len(values) not in (1, 3) or not np.isfinite(values).all():
                raise InputError(f"{option} takes one or three finite numbers, got {values}")
        if not all(self.std):
            raise InputError(f"--std must not be zero, got {self.std}")

    @staticmethod
    def from_metadata(metadata: Mapping[str, str]) -> Normalization | None:
        """Return the normalization stored in `metadata`, or None if there is none."""
        if NORMALIZATION_KEY not in metadata:
            return None
        try:
            stored = json.loads(metadata[NORMALIZATION_KEY])
            return Normalization(*(tuple(map(float, stored[key])) for key in ("mean", "std")))
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            raise InputError(f"the model's stored normalization is unusable: {error}") from error

    @staticmethod
    def from_input_range(spec: TensorSpec) -> Normalization | None:
        """Return what an 8-bit input's conventional range implies, or None for any other input."""
        quantization = spec.quantization or Quantization.from_scale(1)
        if spec.dtype.name not in ("int8", "uint8") or quantization.axis is not None:
            return None
        scale = float(quantization.scale[0])
        offset = int(quantization.zero_point[0]) - np.iinfo(spec.dtype).min
        real_range = np.array([-offset, 255 - offset]) * scale
        errors = np.abs(real_range - _CONVENTIONAL_RANGES).max(axis=1)
        if errors.min() > _RANGE_TOLERANCE_STEPS * scale:
            return None
        return Normalization((offset / 255,), (1 / (255 * scale),))

    def __str__(self) -> str:
        mean, std = (",".join(f"{x:.4g}" for x in values) for values in (self.mean, self.std))
        real = self.normalize(np.array([[0], [255]]))
        return f"mean {mean}, std {std} (values from {real.min():.3g} to {real.max():.3g})"

    def to_metadata(self) -> dict[str, str]:
        """Return the metadata entry that `from_metadata` reads."""
        return {NORMALIZATION_KEY: json.dumps(asdict(self))}

    def normalize(self, pixels: Array) -> Array:
        """Return the float32 values of `pixels`, whose last axis is the channel axis."""
        with np.errstate(all="ignore"):
            mean, std = (np.array(values, FLOAT32) for values in (self.mean, self.std))
            return (pixels.astype(FLOAT32) / np.float32(255) - mean) / std

    def is_representable(self, spec: TensorSpec) -> bool:
        """Return whether the input `spec` can store the normalized pixel levels usefully."""
        stored = self.normalize(np.arange(256)[:, None])
        if not np.isfinite(stored).all() or spec.dtype.kind == "b":
            return False
        if spec.dtype.kind == "f":
            return bool(np.abs(stored).max() <= np.finfo(spec.dtype).max)
        if spec.quantization and spec.quantization.axis is not None:
            return True
        if spec.quantization:
            stored = spec.quantization.quantize(stored, spec.dtype)
        else:
            stored, limits = np.rint(stored), np.iinfo(spec.dtype)
            if float(stored.min()) < limits.min or float(stored.max()) > limits.max:
                return False
        return bool(np.count_nonzero(np.diff(stored, axis=0), axis=0).min() >= _MIN_LEVEL_COUNT)


@dataclass(frozen=True)
class PreprocessingOptions:
    """The user's `--mean`, `--std` and `--channel-order`. None means that one was not given."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: str | None = None

    def __post_init__(self) -> None:
        if self.channel_order not in (None, *CHANNEL_ORDERS):
            raise InputError(f"--channel-order must be rgb or bgr, got {self.channel_order!r}")
        Normalization(
            (0.0,) if self.mean is None else self.mean, (1.0,) if self.std is None else self.std
        )

    @staticmethod
    def from_arguments(
        mean: object, std: object, channel_order: str | None
    ) -> PreprocessingOptions:
        """Return the options for a `mean` and a `std` that are each a number, several or None."""

        def parse_numbers(option: str, values: object) -> tuple[float, ...] | None:
            try:
                return None if values is None else tuple(map(float, np.ravel(np.asarray(values))))
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"{option} must be one or three numbers, got {values!r}"
                ) from error

        return PreprocessingOptions(
            parse_numbers("--mean", mean), parse_numbers("--std", std), channel_order
        )

    @property
    def is_on_pixel_scale(self) -> bool:
        """Whether `mean` and `std` are too large to be for pixels scaled to 0..1."""
        return any(abs(x) > 1 for x in self.mean or ()) or any(abs(x) > 10 for x in self.std or ())

    def get_note(self) -> str | None:
        """Return a message that says how `mean` and `std` were read, if that needs saying."""
        if not self.is_on_pixel_scale:
            return None
        return "--mean and --std are read on the 0 to 255 scale, as (pixel - mean) / std"

    def override_metadata(
        self, metadata: Mapping[str, str], specs: Sequence[TensorSpec]
    ) -> dict[str, str]:
        """Return `metadata` with these options in it, for a model with the inputs `specs`.

        Of `mean` and `std`, one that was not given keeps the model's value if the model has one.
        """
        result = dict(metadata)
        if PIXEL_ORDER_KEY in metadata and self != PreprocessingOptions():
            raise InputError(
                "--mean, --std and --channel-order do not apply: the model was converted with "
                "--pixel-input, and preprocesses its frames itself"
            )
        if self.channel_order:
            result[CHANNEL_ORDER_KEY] = self.channel_order
        if self.mean is None and self.std is None:
            return result
        image_specs = [spec for spec in specs if find_image_axes(spec)]
        unit = 255 if self.is_on_pixel_scale else 1
        base = find_normalization(image_specs[0], metadata) if image_specs else None
        base = base or Normalization((0.0,), (1 / unit,))
        normalization = Normalization(
            base.mean if self.mean is None else tuple(x / unit for x in self.mean),
            base.std if self.std is None else tuple(x / unit for x in self.std),
        )
        if image_specs and not any(map(normalization.is_representable, image_specs)):
            raise _create_range_error(normalization, image_specs[0])
        return result | normalization.to_metadata()


def find_image_axes(spec: TensorSpec) -> tuple[int, list[int]] | None:
    """Return the channel axis and the height and width axes of `spec`, or None if it is no image.

    The batch axis is optional, except for one channel: a sequence is `[1, steps, features]` too.
    """
    if len(spec.shape) not in (3, 4):
        return None
    axes = range(len(spec.shape))[-3:]
    for channel_count in (3, 1) if len(spec.shape) == 4 else (3,):
        for axis in (axes[2], axes[0]):
            if spec.shape[axis] == channel_count:
                return axis, [other for other in axes if other != axis]
    return None


def get_image_axes(spec: TensorSpec) -> tuple[int, list[int]]:
    """Like `find_image_axes`, but raise `InputError` if `spec` is not an image."""
    if axes := find_image_axes(spec):
        return axes
    raise InputError(
        f"the input {spec.name!r} is {spec}, which is not an image: give it a .npy file"
    )


def get_channel_order(metadata: Mapping[str, str]) -> str:
    """Return the channel order of the input of the model that has `metadata`."""
    return metadata.get(PIXEL_ORDER_KEY) or metadata.get(CHANNEL_ORDER_KEY, "rgb")


def find_normalization(spec: TensorSpec, metadata: Mapping[str, str]) -> Normalization | None:
    """Return the normalization of the input `spec`, or None if the model does not determine it.

    In an 8-bit TFLite model, the metadata often describes the float model that it was made from.
    So a stored normalization that the input cannot represent yields to the input's own range.
    """
    stored = Normalization.from_metadata(metadata)
    if stored and stored.is_representable(spec):
        return stored
    return Normalization.from_input_range(spec) or stored


def get_normalization(spec: TensorSpec, metadata: Mapping[str, str]) -> Normalization:
    """Like `find_normalization`, but raise an error that names the options if none is usable."""
    channel_axis, _ = get_image_axes(spec)
    if not (normalization := find_normalization(spec, metadata)):
        raise MissingArgumentError(
            f"the model does not say how to normalize an image for its input {spec.name!r}. Give "
            "`lite convert` the --mean and --std that it was trained with. Usual values:\n"
            f"{_USUAL_OPTIONS}\nAdd --channel-order bgr if it was trained on OpenCV's images."
        )
    if spec.shape[channel_axis] == 1 and max(len(normalization.mean), len(normalization.std)) > 1:
        raise InputError(f"the input {spec.name!r} is grayscale: --mean and --std take one number")
    if not normalization.is_representable(spec):
        raise _create_range_error(normalization, spec)
    return normalization


def describe_preprocessing(spec: TensorSpec, metadata: Mapping[str, str]) -> str | None:
    """Return one line on how an image is prepared for `spec`, or None if `spec` is no image."""
    order = get_channel_order(metadata).upper()
    if PIXEL_ORDER_KEY in metadata and spec.shape:
        return f"{order} frames, {metadata.get(FRAME_PREPROCESSING_KEY, 'prepared by the model')}"
    if not (axes := find_image_axes(spec)):
        return None
    order = "gray" if spec.shape[axes[0]] == 1 else order
    if normalization := find_normalization(spec, metadata):
        return f"{order}, {normalization}"
    return "unknown: image files need --mean and --std"


def _create_range_error(normalization: Normalization, spec: TensorSpec) -> InputError:
    """Return the error for a `normalization` that the input `spec` cannot represent."""
    storage = f"{spec.dtype} with {spec.quantization}" if spec.quantization else spec.dtype
    hint = "leave them out" if Normalization.from_input_range(spec) else "correct them"
    return InputError(
        f"--mean and --std do not suit the input {spec.name!r}, which is {storage} and cannot "
        f"represent {normalization}: {hint}"
    )
