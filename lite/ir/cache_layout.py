"""The layout of an attention cache: uint8 `[batch, head, block, byte]`.

A block has 16 positions. Its keys are `[channel, position]`, so that a vector has one channel of
consecutive keys. Its values follow as `[position, channel]`, with the channels padded to a multiple
of 16. With int8 elements, a float32 scale for each key and then one for each value end the block.
"""

from typing import NamedTuple

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, INT8, Array, DType
from lite.ir.extent import Dim, Shape, round_up
from lite.ir.symmetric_int8 import quantize_rows

BLOCK_POSITIONS = 16
CACHE_DTYPES = (FLOAT32, FLOAT16, INT8)
CACHE_OVERFLOW_MESSAGE = "the sequence exceeds the cache's capacity of {:,} positions"
MAX_FLOAT16 = 65_504.0
"""A float16 cache saturates at this magnitude."""


class CacheLayout(NamedTuple):
    """A cache with elements of `dtype`, for heads of `key_width` and `value_width` channels."""

    dtype: DType
    key_width: int
    value_width: int

    @property
    def padded_value_width(self) -> int:
        return round_up(self.value_width, BLOCK_POSITIONS)

    @property
    def value_offset(self) -> int:
        """The byte offset of the values in a block."""
        return BLOCK_POSITIONS * self.key_width * self.dtype.itemsize

    @property
    def scale_offset(self) -> int:
        """The byte offset of the scales in a block."""
        return self.value_offset + BLOCK_POSITIONS * self.padded_value_width * self.dtype.itemsize

    @property
    def block_bytes(self) -> int:
        return self.scale_offset + (2 * BLOCK_POSITIONS * 4 if self.dtype == INT8 else 0)

    def get_shape(self, batch: Dim, head_count: Dim, capacity: Dim) -> Shape:
        """Return the shape of a cache for at least `capacity` positions."""
        block_count = (capacity + BLOCK_POSITIONS - 1) // BLOCK_POSITIONS
        return (batch, head_count, block_count, self.block_bytes)

    @staticmethod
    def get_capacity(shape: Shape) -> Dim:
        """Return the number of positions in a cache of `shape`."""
        return shape[2] * BLOCK_POSITIONS

    def write_heads(self, cache: Array, start: int, keys: Array, values: Array) -> None:
        """Store `keys` and `values`, `[batch, position, head, channel]`, from position `start`."""
        blocks, rows = np.divmod(np.arange(start, start + keys.shape[1]), BLOCK_POSITIONS)
        for heads, (elements, scales) in zip((keys, values), self._split(cache), strict=True):
            heads = heads.swapaxes(1, 2)
            if self.dtype == INT8:
                heads, scales[:, :, blocks, rows] = quantize_rows(heads)
            elif self.dtype == FLOAT16:
                heads = np.clip(heads, -MAX_FLOAT16, MAX_FLOAT16)
            elements[:, :, blocks, rows] = heads

    def read_heads(self, cache: Array, count: int) -> list[Array]:
        """Return the float32 keys and values of the first `count` positions."""
        results = []
        for elements, scales in self._split(cache[:, :, : -(-count // BLOCK_POSITIONS)]):
            real = elements.astype(FLOAT32, order="C")
            real = real * scales if self.dtype == INT8 else real
            shape = (*real.shape[:2], real.shape[2] * BLOCK_POSITIONS, real.shape[4])
            results.append(real.reshape(shape)[:, :, :count].swapaxes(1, 2))
        return results

    def _split(self, cache: Array) -> list[tuple[Array, Array]]:
        """Return the elements and scales of the keys and values, `[..., position, channel]`."""
        outer, scale_count = cache.shape[:3], int(self.dtype == INT8)
        keys, values, scales = np.split(cache, [self.value_offset, self.scale_offset], 3)
        keys = keys.view(self.dtype).reshape(*outer, self.key_width, BLOCK_POSITIONS)
        values = values.view(self.dtype).reshape(*outer, BLOCK_POSITIONS, self.padded_value_width)
        scales = scales.view(FLOAT32).reshape(*outer, 2, BLOCK_POSITIONS, scale_count)
        return [
            (keys.swapaxes(3, 4), scales[:, :, :, 0]),
            (values[..., : self.value_width], scales[:, :, :, 1]),
        ]
