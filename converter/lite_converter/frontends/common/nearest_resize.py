"""Nearest-neighbor resizes that select the same pixels as a framework's float32 arithmetic.

`Resize` has exact positions. A framework rounds them to float32, so at a tie it may select the
neighboring pixel.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from lite.dtypes import FLOAT32, INT32, Array
from lite.ir.extent import Dim
from lite.ir.value import Value
from lite.ops.elementwise import Maximum, Minimum, Round
from lite.ops.indexing import Iota
from lite.ops.movement import Gather
from lite_converter.building.builder import Builder
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common import upsampling
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.common.upsampling import Coordinates, Ratio, Sampling

type Floats = Any
"""Float32 values: NumPy's on a static axis, and an `Expression` on a dynamic one."""
type FloatFactory = Callable[[Dim], Floats]

# With at most this scale numerator, a float32 position below 2**17 never rounds up to a new pixel.
_MAX_EXACT_NUMERATOR = 64
_TEMPORARY_BYTES_PER_INDEX = 32


def build_float(builder: Builder, dim: Dim) -> Expression:
    """Return `dim` as a float32 vector of one element."""
    return Expression(builder, builder.cast(builder.add_dim_vector([dim]), FLOAT32))


@dataclass(frozen=True)
class NearestAxis(ABC):
    """One axis of a resize, whose exact scale is `ratio`. Subclasses define the arithmetic."""

    input_size: Dim
    output_size: Dim
    ratio: Ratio
    coordinates: Coordinates
    sampling: Sampling

    TIE_TOLERANCE: ClassVar[float] = 0.0
    """The distance from a half within which the framework rounds a position as a tie."""

    @abstractmethod
    def compute_positions(self, output_indices: Floats, make_float: FloatFactory) -> Floats:
        """Return the input positions of `output_indices`. `make_float` converts a dimension."""

    @abstractmethod
    def is_exact_for_all_sizes(self) -> bool:
        """Return whether a dynamic axis provably selects the same pixels as exact positions."""

    @property
    def is_static(self) -> bool:
        """Whether the sizes and the scale are constants."""
        return all(isinstance(x, int) for x in (self.input_size, self.output_size, *self.ratio))

    def is_exact(self) -> bool:
        """Return whether the framework selects the same pixels as `Resize`."""
        if not self.is_static:
            return self.is_exact_for_all_sizes()
        indices = self.compute_static_indices()
        slope, offset, divisor = np.array(
            upsampling.compute_sampling_map(
                self.coordinates, self.sampling, self.input_size, self.output_size, self.ratio
            )
        )
        exact = (np.arange(indices.size) * slope + offset) // divisor
        return np.array_equal(indices, exact.clip(0, np.array(self.input_size) - 1))

    def compute_static_indices(self) -> Array:
        """Return the input index of each output index of a static axis."""
        assert isinstance(self.input_size, int)
        assert isinstance(self.output_size, int)
        charge_budget(memory=_TEMPORARY_BYTES_PER_INDEX * self.output_size)
        positions = self.compute_positions(np.arange(self.output_size, dtype=FLOAT32), FLOAT32.type)
        return self._round_positions(positions, np.floor).astype(int).clip(0, self.input_size - 1)

    def build_positions(self, builder: Builder) -> Expression:
        """Return the float32 input position of each output index."""
        output_indices = builder.cast(builder.add_op(Iota(self.output_size)), FLOAT32)
        return self.compute_positions(
            Expression(builder, output_indices), functools.partial(build_float, builder)
        )

    def build_indices(self, builder: Builder) -> Value:
        """Return the input index of each output index, computed at run time if it is dynamic."""
        if self.is_static:
            return builder.add_constant(self.compute_static_indices(), INT32)
        positions = self.build_positions(builder)
        indices = self._round_positions(positions, lambda x: x.apply_op(Round("down")))
        clamped = indices.apply_op(Maximum(), 0).apply_op(
            Minimum(), build_float(builder, self.input_size - 1)
        )
        return builder.cast(clamped.value, INT32)

    def _round_positions(self, positions: Floats, floor: Callable[[Floats], Floats]) -> Floats:
        """Round `positions` by `sampling`. Adding 0.5 to them would be a second rounding error."""
        if self.sampling == "ceil":
            return -floor(-positions)
        lower = floor(positions)
        if self.sampling == "round_prefer_ceil":
            return lower + 1 + floor(positions - lower - 0.5 + self.TIE_TOLERANCE)
        if self.sampling == "round_prefer_floor":
            return lower - floor(lower - positions + 0.5 + self.TIE_TOLERANCE)
        return lower


class SteppedAxis(NearestAxis):
    """An axis whose positions are multiples of a float32 step, as in LiteRT and Paddle."""

    def compute_step(self, make_float: FloatFactory) -> Floats:
        """Return the distance between the positions of consecutive outputs."""
        up, down = self._get_step_ratio()
        return make_float(down) / make_float(up)

    def round_constant_step(self, step: Fraction) -> float:
        """Return the result of `compute_step` if its exact value is `step`."""
        return float(np.float32(step))

    def compute_positions(self, output_indices: Floats, make_float: FloatFactory) -> Floats:
        if self.coordinates == "tf_half_pixel_for_nn":
            output_indices = output_indices + 0.5
        return output_indices * self.compute_step(make_float)

    def is_exact_for_all_sizes(self) -> bool:
        step = find_constant_step(*self._get_step_ratio())
        if step is None or self.coordinates == "align_corners":
            return step == 1
        # If float32 rounds `step` down, a position on a pixel boundary selects the previous pixel.
        return self.round_constant_step(step) >= step

    def _get_step_ratio(self) -> Ratio:
        if self.coordinates != "align_corners":
            return self.ratio
        down, _, up = upsampling.compute_coordinate_map(
            self.coordinates, self.input_size, self.output_size, *self.ratio
        )
        return up, down


def build_nearest_resize(builder: Builder, image: Value, axes: Sequence[NearestAxis]) -> Value:
    """Resize the height and the width of the NHWC `image`, as the two `axes` define.

    The result is one `Resize`, which is faster, if that selects the same pixels. Otherwise, each
    axis is gathered.
    """
    sizes = tuple(axis.output_size for axis in axes)
    is_empty = any(isinstance(size, int) and size < 1 for size in (*sizes, *image.shape[1:3]))
    has_one_sampling = axes[0].sampling == axes[1].sampling
    # `Resize` rejects an empty axis.
    if is_empty or (has_one_sampling and all(axis.is_exact() for axis in axes)):
        ratios = [axis.ratio for axis in axes]
        return upsampling.resize_by_ratios(
            builder, image, sizes, axes[0].coordinates, axes[0].sampling, ratios
        )
    like = image if image.quantization and image.quantization.axis is None else None
    for index, axis in enumerate(axes, 1):
        if not (axis.input_size == axis.output_size == 1):
            indices = axis.build_indices(builder)
            image = builder.add_node(Gather(index), image, indices, like=like).output
    return image


def find_constant_step(up: Dim, down: Dim) -> Fraction | None:
    """Return `down / up` if it is a constant fraction with a small denominator, or None."""
    for numerator in range(1, _MAX_EXACT_NUMERATOR + 1):
        denominator = down * numerator // up
        if isinstance(denominator, int) and denominator * up == down * numerator:
            return Fraction(denominator, numerator)
    return None
