"""The memory layout of tensors in generated code: buffers, and strided views of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lite.dtypes import UINT8, Array, DType
from lite.ir.extent import (
    Dim,
    Shape,
    evaluate_dim,
    get_bounds,
    get_symbols,
    maximum,
    minimum,
    product,
    round_up,
)
from lite.ops.movement import apply_permutation
from lite.system.memory import ALIGNMENT

_ESTIMATED_DYNAMIC_DIM = 384
_MIN_ESTIMATED_DIM = 8


def estimate_dim(dim: Dim) -> int:
    """Return a plausible value of `dim`, for decisions that affect only speed."""
    sizes = {
        symbol.name: min(max(_ESTIMATED_DYNAMIC_DIM, symbol.low), symbol.high)
        for symbol in get_symbols(dim)
    }
    # Strided layers can reduce the estimate to zero, as they do for 384 audio samples.
    return max(evaluate_dim(dim, sizes), min(get_bounds(dim)[1], _MIN_ESTIMATED_DIM))


class Halo(NamedTuple):
    """Padding around an image: `left` and `right` pixels, and `rows` rows above and below.

    Every padding row of a window is read from one of those two rows.
    """

    left: Dim
    right: Dim
    fill: bytes
    """The bytes of one padding pixel, or of one element if the channel count is dynamic."""
    rows: int = 1
    """1, or 0 if no window has vertical padding."""

    def is_superset_of(self, other: Halo) -> bool:
        """Return whether this halo has the fill of `other`, and at least its padding."""
        return self == self.merge_padding(other) and self.fill == other.fill

    def merge_padding(self, other: Halo) -> Halo:
        """Return this halo, widened to at least the padding of `other`."""
        left, right = maximum(self.left, other.left), maximum(self.right, other.right)
        return Halo(left, right, self.fill, max(self.rows, other.rows))


@dataclass(eq=False)
class Buffer:
    """The caller's tensor in `slot`, the constant `data`, or else a region of the workspace."""

    dtype: DType
    shape: Shape
    halo: Halo | None = None
    slot: int | None = None
    data: Array | None = None
    ring_rows: int = 0
    """If nonzero, the buffer is a per-thread ring buffer with this many rows."""
    pixel_padding_bytes: int = 0
    """The number of unused bytes after each pixel."""
    alignment: int = ALIGNMENT
    """That of the rows, if there is a halo. It is at least the size of a vector."""

    @property
    def is_in_workspace(self) -> bool:
        return self.slot is None and self.data is None

    def make_view(self) -> View:
        """Return a view of all elements, which excludes the halo and the pixel padding."""
        strides = compute_contiguous_strides(self._padded_shape, self.dtype.itemsize)
        if not self.halo:
            return View(self, self.shape, strides)
        _, height, width, _ = self.shape
        pixel_stride = strides[2]
        pitch = round_up((self.halo.left + width + self.halo.right) * pixel_stride, self.alignment)
        origin = round_up(self.halo.left * pixel_stride, self.alignment) + self.halo.rows * pitch
        image_stride = (height + 2 * self.halo.rows) * pitch
        return View(self, self.shape, (image_stride, pitch, *strides[2:]), origin)

    @property
    def size(self) -> Dim:
        """The bytes to allocate, with the halo and with padding for vector loads past the end.

        The caller's tensors have no such padding.
        """
        full_view, overread_bytes = self.make_view(), 2 * self.alignment
        if self.ring_rows:
            return round_up(
                full_view.offset + self.ring_rows * full_view.strides[1] + overread_bytes, ALIGNMENT
            )
        if self.halo:
            return (
                full_view.offset
                + self.shape[0] * full_view.strides[0]
                - self.halo.rows * full_view.strides[1]
                + overread_bytes
            )
        return product(self._padded_shape) * self.dtype.itemsize + overread_bytes

    @property
    def _padded_shape(self) -> Shape:
        extra = self.pixel_padding_bytes // self.dtype.itemsize
        return (*self.shape[:-1], *(channels + extra for channels in self.shape[-1:]))


def compute_contiguous_strides(shape: Shape, itemsize: int) -> Shape:
    """Return the row-major byte strides for `shape` and elements of `itemsize` bytes."""
    return tuple(product(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))


@dataclass(frozen=True)
class View:
    """Elements of `buffer`, with `strides` and `offset` in bytes.

    Kernels treat the last three axes as the rows, pixels and channels of an image.
    """

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Dim = 0

    @staticmethod
    def from_constant(data: Array) -> View:
        """Return a view of a new constant buffer that contains `data`."""
        return Buffer(data.dtype, data.shape, data=np.ascontiguousarray(data)).make_view()

    @staticmethod
    def from_scratch_size(size: Dim) -> View:
        """Return a view of a new workspace buffer of `size` bytes per thread."""
        return Buffer(UINT8, (1, 1, 1, size), ring_rows=1).make_view()

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def layout_dims(self) -> Shape:
        """The dimensions that determine the addresses of the view, and the size of its buffer."""
        return (self.offset, *self.strides, *self.buffer.shape, *(self.buffer.halo or ())[:2])

    @property
    def is_empty(self) -> bool:
        """Whether the view has no elements, whatever the values of the dynamic dimensions."""
        return any(get_bounds(dim)[1] <= 0 for dim in self.shape)

    @property
    def estimated_row_bytes(self) -> int:
        return estimate_dim(product(self.shape[-2:])) * self.dtype.itemsize

    def _get_nonunit_axes(self) -> list[tuple[Dim, Dim]]:
        """Return the size and the stride of each axis whose size is not 1."""
        return [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]

    def has_same_elements(self, other: View) -> bool:
        """Return whether `other` addresses the same elements in the same order."""
        has_same_start = (self.buffer, self.offset) == (other.buffer, other.offset)
        return has_same_start and self._get_nonunit_axes() == other._get_nonunit_axes()

    @property
    def has_dense_rows(self) -> bool:
        """Whether the last two axes are contiguous."""
        return View(self.buffer, self.shape[-2:], self.strides[-2:]).is_contiguous

    @property
    def is_contiguous(self) -> bool:
        contiguous = View(
            self.buffer, self.shape, compute_contiguous_strides(self.shape, self.dtype.itemsize)
        )
        return self._get_nonunit_axes() == contiguous._get_nonunit_axes()

    @property
    def has_buffer_rows(self) -> bool:
        """Whether row `y` of the view lies in row `y` of the buffer, as a ring buffer requires."""
        full_view = self.buffer.make_view()
        return (
            len(self.shape) == len(full_view.shape) == 4
            and (self.shape[:2], self.strides[1], self.offset)
            == (full_view.shape[:2], full_view.strides[1], full_view.offset)
            and product(self.shape[2:]) == product(full_view.shape[2:])
        )

    def replace_layout(self, shape: Sequence[Dim], strides: Sequence[Dim]) -> View:
        return dataclasses.replace(self, shape=tuple(shape), strides=tuple(strides))

    def try_reshape(self, shape: Shape) -> View | None:
        """Return a view of the same elements with `shape`, or None if that requires a copy."""
        if shape == self.shape:
            return self
        if self.is_contiguous:
            return self.replace_layout(
                shape, compute_contiguous_strides(shape, self.dtype.itemsize)
            )
        axes, dims = self._get_nonunit_axes(), [dim for dim in shape if dim != 1]
        if len(dims) == len(axes) + 1 > 1 and axes[-1][0] == dims[-2] * dims[-1]:
            stride = axes.pop()[1]  # The last axis is split, as a row of bytes is into pixels.
            axes += [(dims[-2], stride * dims[-1]), (dims[-1], stride)]
        if [dim for dim, _ in axes] != dims:
            return None
        strides = (stride for _, stride in axes)
        return self.replace_layout(shape, [0 if dim == 1 else next(strides) for dim in shape])

    def transpose_axes(self, order: Sequence[int]) -> View:
        """Return a view whose axis `i` is axis `order[i]` of this one."""
        return self.replace_layout(
            apply_permutation(self.shape, order), apply_permutation(self.strides, order)
        )

    def slice_axes(self, starts: Shape, sizes: Shape, steps: Sequence[int] | None = None) -> View:
        """Return a view of `sizes` elements per axis, from `starts` at intervals of `steps`."""
        start_offset = sum(
            start * stride for start, stride in zip(starts, self.strides, strict=True)
        )
        steps = steps or [1] * len(sizes)
        strides = tuple(stride * step for stride, step in zip(self.strides, steps, strict=True))
        return View(self.buffer, sizes, strides, self.offset + start_offset)

    def slice_axis(self, axis: int, start: Dim, size: Dim) -> View:
        """Return a view of `size` elements of `axis` from `start`."""
        axes = range(len(self.shape))
        return self.slice_axes(
            tuple(start if index == axis else 0 for index in axes),
            tuple(size if index == axis else self.shape[index] for index in axes),
        )

    def broadcast_to(self, shape: Shape, repeats_dynamic_axes: bool = False) -> View:
        """Return a view with `shape`, in which the broadcast axes have a stride of 0.

        With `repeats_dynamic_axes`, the stride of a dynamic size is 0 in the runs where that is 1.
        """
        extra = len(shape) - len(self.shape)
        strides = list(self.strides)
        for axis, (size, dim) in enumerate(zip(self.shape, shape[extra:], strict=True)):
            if size != dim and (size == 1 or repeats_dynamic_axes):
                strides[axis] *= minimum(maximum(size - 1, 0), 1)
        return self.replace_layout(shape, [0] * extra + strides)

    def expand_to_image(self) -> View:
        """Return a view with leading axes of size 1 added, up to a rank of 3."""
        return self.broadcast_to((1,) * (3 - len(self.shape)) + self.shape)
