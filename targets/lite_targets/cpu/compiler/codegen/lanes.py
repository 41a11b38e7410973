"""The mapping from vector lanes to the elements of a tile, and vector loads and stores."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lite.dtypes import Array, DType
from lite.ir.extent import Dim, Extent, get_bounds, round_up
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, concat_vectors
from lite_targets.cpu.compiler.planning.views import View

# One load across this many unused elements is faster than a separate load on each side of them.
_MAX_LOAD_GAP = 3


@dataclass(frozen=True, eq=False)
class Lanes:
    """The row, pixel and channel of each lane within its tile. Only `live` lanes are accessed."""

    row: Array
    pixel: Array
    channel: Array
    live: Array

    @functools.cached_property
    def _key(self) -> bytes:
        return np.concatenate([self.row, self.pixel, self.channel, self.live], dtype=int).tobytes()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lanes) and self._key == other._key

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def from_grid(rows: int, pixels: int, channels: int) -> Lanes:
        """Return the lanes of a `rows` by `pixels` by `channels` tile in row-major order."""
        row, pixel, channel = np.indices((rows, pixels, channels)).reshape(3, -1)
        return Lanes(row, pixel, channel, np.ones(row.size, bool))

    def __len__(self) -> int:
        return self.live.size

    def __getitem__(self, order: Any) -> Lanes:
        """Return the lanes at the indices `order`. An index past the end yields a dead lane."""
        indices = np.arange(len(self))[order] if isinstance(order, slice) else np.asarray(order)
        arrays = (self.row, self.pixel, self.channel, self.live)
        row, pixel, channel, live = [x.take(indices, mode="clip") for x in arrays]
        return Lanes(row, pixel, channel, live & (indices < len(self)))

    def pad_to_multiple(self, multiple: int) -> Lanes:
        """Append dead lanes until the lane count is a multiple of `multiple`."""
        return self[np.arange(round_up(len(self), multiple))] if len(self) % multiple else self

    def mask_outside(self, pixels: int, channels: int) -> Lanes:
        """Return a copy in which lanes beyond `pixels` pixels or `channels` channels are dead."""
        live = self.live & (self.pixel < pixels) & (self.channel < channels)
        return Lanes(self.row, self.pixel, self.channel, live)

    def fill_dead_lanes(self, x: Reg) -> Reg:
        """Copy a live lane of `x` to its dead ones, which may be poison."""
        return x.shuffle(np.where(self.live, np.arange(len(self)), self.live.argmax()))

    def shift_positions(self, row: int = 0, pixel: int = 0, stride: int = 1) -> Lanes:
        """Return a copy with `row` added to rows, and each pixel `x` at `x * stride + pixel`."""
        return Lanes(self.row + row, self.pixel * stride + pixel, self.channel, self.live)


class ChannelBlock(NamedTuple):
    """`size` channels from `start`, which is `starts[block_index]`."""

    block_index: Index
    start: Index
    size: int
    starts: Array


def _get_repeated_stride(stride: Dim) -> int | None:
    """Return `n` if the dynamic `stride` is either `n` or 0, as that of a broadcast axis is."""
    if not isinstance(stride, Extent):
        return None
    (_, coefficient), *other_terms = stride.terms
    return coefficient if not other_terms and get_bounds(stride) == (0, coefficient) else None


class _ContiguousRun(NamedTuple):
    """`lane_count` lanes within `length` consecutive elements."""

    row: int
    dynamic_coordinates: list[tuple[int, int]]
    """Each axis that has a dynamic stride, and the coordinate on it."""
    offset: int
    """The byte offset along the other axes."""
    length: int
    lane_count: int


@functools.lru_cache(maxsize=1024)
def _plan_access(
    lanes: Lanes, strides: tuple[int | None, ...], dtype: DType, max_gap: int
) -> tuple[list[_ContiguousRun], tuple[int, ...], tuple[int, ...]]:
    """Group the live `lanes` into runs of memory with gaps of at most `max_gap` elements.

    `strides` are those of pixels and channels, or None if dynamic. Returns the runs, the index of
    each lane's element in their concatenation (-1 if dead), and the live lanes in memory order.

    That order is by row, then by the coordinates on axes with dynamic strides, then by static byte
    offset. A run ends at a larger gap, or where the row or a coordinate changes.
    """
    live = np.flatnonzero(lanes.live)
    offsets, dynamic_axes = np.zeros(len(live), np.int64), {}
    for axis, stride, coordinates in zip(
        (-2, -1), strides, (lanes.pixel, lanes.channel), strict=True
    ):
        if stride is None:
            dynamic_axes[axis] = coordinates[live]
        else:
            offsets += coordinates[live] * np.int64(stride)
    keys = np.array([offsets, *dynamic_axes.values(), lanes.row[live]])
    order = np.lexsort(keys)
    deltas = np.diff(keys[:, order])
    starts = np.flatnonzero((deltas[0] > (max_gap + 1) * dtype.itemsize) | deltas[1:].any(0)) + 1
    runs, mask, element_count = [], np.full(len(lanes), -1), 0
    for members in np.split(order, starts):
        offset, *first_coordinates, row = keys[:, members[0]].tolist()
        positions = (offsets[members] - offset) // dtype.itemsize
        mask[live[members]] = element_count + positions
        element_count += (length := int(positions[-1]) + 1)
        dynamic_coordinates = list(zip(dynamic_axes, first_coordinates, strict=True))
        runs.append(_ContiguousRun(row, dynamic_coordinates, offset, length, len(members)))
    return runs, tuple(mask.tolist()), tuple(live[order].tolist())


@dataclass(frozen=True)
class Cursor:
    """The address in `view` of the first element of each of a tile's `rows`."""

    view: View
    rows: list[Pointer]

    def advance(self, x: Index, channel: Index = 0) -> Cursor:
        """Return this cursor moved by `x` pixels and `channel` channels."""
        pixel_stride, channel_stride = map(self.rows[0].emit.load_dim, self.view.strides[-2:])
        rows = [
            row.add_offset(x, pixel_stride).add_offset(channel, channel_stride) for row in self.rows
        ]
        return Cursor(self.view, rows)

    def load(self, lanes: Lanes) -> Reg:
        """Load the live `lanes`, with one instruction per contiguous run and a final shuffle."""
        for axis in (-1, -2):
            if step := _get_repeated_stride(self.view.strides[axis]):
                load_strided = functools.partial(self._load_with_stride, lanes, axis, step)
                return self.rows[0].emit.branch_on_size(self.view.strides[axis], 0, load_strided)
        runs, mask, _ = _plan_access(lanes, self._static_strides, self.view.dtype, _MAX_LOAD_GAP)
        pieces = [self._get_address(run).load(self.view.dtype, run.length) for run in runs]
        return concat_vectors(pieces).shuffle(mask)

    def _load_with_stride(self, lanes: Lanes, axis: int, stride: int, is_nonzero: bool) -> Reg:
        """Load `lanes` with a static stride on `axis`: `stride` if `is_nonzero`, or else 0."""
        strides = list(self.view.strides)
        strides[axis] = stride * is_nonzero
        return Cursor(self.view.replace_layout(self.view.shape, strides), self.rows).load(lanes)

    def store(self, lanes: Lanes, value: Reg) -> None:
        """Store exactly the live `lanes` of `value`, in reverse order of rows."""
        runs, _, order = _plan_access(lanes, self._static_strides, self.view.dtype, 0)
        addresses = [*map(self._get_address, runs)]
        if len(runs) > 3 and any(b - a > 1 for a, b in pairwise(order[: runs[0].lane_count])):
            value = value.emit.isa.prepare_transpose(value)
        ordered, end = value.shuffle(order), len(order)
        for run, address in zip(runs[::-1], addresses[::-1], strict=True):
            end -= run.lane_count
            address.store(ordered.extract_lanes(end, run.lane_count))

    @property
    def _static_strides(self) -> tuple[int | None, ...]:
        return tuple(None if isinstance(x, Extent) else x for x in self.view.strides[-2:])

    def _get_address(self, run: _ContiguousRun) -> Pointer:
        address = self.rows[run.row]
        for axis, coordinate in run.dynamic_coordinates:
            address = address.add_offset(coordinate, address.emit.load_dim(self.view.strides[axis]))
        return address + run.offset


@dataclass(frozen=True)
class Tile:
    """A position in the output, with a cursor into each view that the epilogue accesses."""

    emit: Emitter
    cursors: dict[View, Cursor]
    block: ChannelBlock
    deferred_loads: dict[tuple[object, ...], Reg] | None = None
    """The constants that have been loaded since `defer_constant_loads`."""

    def advance(self, x: Index) -> Tile:
        """Return this tile moved by `x` pixels."""
        cursors = {view: cursor.advance(x) for view, cursor in self.cursors.items()}
        return Tile(self.emit, cursors, self.block)

    def defer_constant_loads(self) -> Tile:
        """Return a copy that loads constants at their first use, for register-bound kernels.

        Otherwise LLVM hoists the loads out of the loops, and spills them or the accumulators.
        """
        return Tile(self.emit, self.cursors, self.block, {})

    def load_per_channel(self, values: Array, lanes: Lanes) -> Reg:
        """Load the entry of `values` for the channel of each of `lanes`, or splat its only one."""
        if values.size == 1:
            return self._load_table_entry(values, 0, 0).splat(len(lanes))
        # The table has each distinct vector once per block, so that one base address serves all.
        width = min(4 * self.emit.isa.lanes // values.itemsize, len(lanes))
        vectors = [
            tuple(part) for part in lanes.pad_to_multiple(width).channel.reshape(-1, width).tolist()
        ]
        distinct_vectors = sorted(set(vectors))
        table = values.take(self.block.starts[:, None, None] + distinct_vectors, mode="clip")
        pieces = [
            self._load_table_entry(table, distinct_vectors.index(vector), width)
            for vector in vectors
        ]
        return concat_vectors(pieces).extract_lanes(0, len(lanes))

    def _load_table_entry(self, table: Array, index: int, lanes: int) -> Reg:
        """Load vector `index` of this block's row of `table`, or its scalar if `lanes` is 0."""
        key = (table.dtype, table[:, index].tobytes() if lanes else table.tobytes(), lanes)
        if self.deferred_loads and key in self.deferred_loads:
            return self.deferred_loads[key]
        address = self.emit.add_constant_table(table).add_offset(
            self.block.block_index if lanes else 0, table[0].nbytes
        )
        address += index * lanes * table.itemsize
        if self.deferred_loads is None:
            return address.load(table.dtype, lanes)
        return self.deferred_loads.setdefault(key, address.mark_variable().load(table.dtype, lanes))
