"""The sliding-window geometry of convolutions and pools. Images are NHWC."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lite.dtypes import Array
from lite.ir.extent import Dim, Shape
from lite.ir.meta import InferMetaContext
from lite.limits import MAX_CHANNELS, MAX_SPACING, check_element_count


class Window(NamedTuple):
    """A sliding window. Pairs are (height, width), and `pads` is top, left, bottom, right."""

    kernel: Shape = (1, 1)
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads: Shape = (0, 0, 0, 0)

    def get_span(self, axis: int) -> Dim:
        """Return the dilated kernel size along `axis`."""
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def compute_output_size(self, size: Dim, axis: int) -> Dim:
        """Return the output size along `axis` for an input of `size`."""
        padded = size + self.pads[axis] + self.pads[axis + 2]
        return (padded - self.get_span(axis)) // self.strides[axis] + 1

    def infer_output_shape(self, ctx: InferMetaContext, image: Shape) -> Shape:
        """Check the window against the shape `image`, and return the output's N, H and W."""
        ctx.require(len(image) == 4, f"the input must have 4 axes, got {len(image)}")
        ctx.require(
            list(map(len, self)) == [2, 2, 2, 4] and min(self.strides + self.dilations) > 0,
            "a window needs 2 sizes, 2 positive strides, 2 positive dilations and 4 pads, "
            f"got {self}",
        )
        for pad in self.pads:
            ctx.at_least(pad, 0, "padding")
        for spacing in (*self.strides, *self.dilations, *self.pads):
            ctx.at_most(spacing, MAX_SPACING, "a window's stride, dilation or padding")
        ctx.at_most(image[3], MAX_CHANNELS, "the number of channels")
        sizes = [self.compute_output_size(image[axis + 1], axis) for axis in (0, 1)]
        for axis, name in enumerate(("height", "width")):
            ctx.at_least(self.kernel[axis], 1, f"the window's {name}")
            ctx.at_least(sizes[axis], 1, f"the output's {name}")
        return (image[0], *sizes)

    def extract_patches(self, image: Array, fill: Any = 0) -> Array:
        """Return a view of `image`, padded with `fill`, with one patch per output pixel.

        Its axes are batch, output row, output column, window row, window column and channel.
        """
        top, left, bottom, right = map(int, self.pads)
        if any(self.pads):
            batch, height, width, channels = image.shape
            shape = (batch, top + height + bottom, left + width + right, channels)
            check_element_count(shape, "the padded image")
            padded = np.full(shape, fill, image.dtype)
            padded[:, top : top + height, left : left + width] = image
            image = padded
        spans: Any = (self.get_span(0), self.get_span(1))
        windows = np.lib.stride_tricks.sliding_window_view(image, spans, axis=(1, 2))
        (row_stride, column_stride), (row_dilation, column_dilation) = self.strides, self.dilations
        return windows[
            :, ::row_stride, ::column_stride, :, ::row_dilation, ::column_dilation
        ].transpose(0, 1, 2, 4, 5, 3)

    def iterate_taps(self, image: Array, fill: Any = 0) -> Iterator[Array]:
        """Yield the elements of `image` under each window position, in the output's shape."""
        patches = self.extract_patches(image, fill)
        for row, column in np.ndindex(patches.shape[3:5]):
            yield patches[:, :, :, row, column]
