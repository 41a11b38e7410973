"""Selecting register tiles and work-group shapes from a device's properties."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from lite.dtypes import DType

# A GPU hides memory latency only if each compute unit has about this many work-items.
_ITEMS_PER_GPU_UNIT = 256
# A CPU device schedules whole work-groups, and needs several per thread to balance the load.
_GROUPS_PER_CPU_UNIT = 8
_MAX_TILE_PIXELS = 8


@dataclass(frozen=True)
class DeviceProperties:
    """The properties of a device that code generation and planning depend on."""

    is_cpu: bool
    compute_unit_count: int
    vector_width: int
    has_fma: bool
    has_correct_rounding: bool
    """Whether division and square roots can be correctly rounded."""
    max_group_size: int
    max_group_shape: tuple[int, ...]
    max_argument_count: int
    max_image_size: tuple[int, int]
    image_types: frozenset[DType]
    alignment: int
    max_allocation_bytes: int
    memory_bytes: int
    has_unified_memory: bool


class Tuning(NamedTuple):
    """Upper limits on the tile and the work-group, which each kernel fits to its shape."""

    accumulator_count: int
    """The number of vectors that one work-item accumulates."""
    vector_count: int
    """The number of those vectors along the channel axis."""
    group_size: int
    """The number of work-items in a work-group."""
    group_width: int
    """The number of those work-items along the channel axis, or 0 for the kernel's default."""


def get_default_tuning(device: DeviceProperties, total_vectors: int) -> Tuning:
    """Return the tuning on `device` for a kernel whose output has `total_vectors` vectors."""
    if device.is_cpu:
        # Three quarters of the registers: 32 where they hold 16 floats, and at least 16 otherwise.
        return Tuning(24, 4, 256, 0) if device.vector_width == 16 else Tuning(12, 2, 256, 0)
    vectors_per_item = total_vectors // (device.compute_unit_count * _ITEMS_PER_GPU_UNIT)
    accumulator_count = next((count for count in (8, 4, 2) if count <= vectors_per_item), 1)
    return Tuning(accumulator_count, 2 if accumulator_count > 2 else 1, 64, 0)


def select_vector_width(max_width: int, channels: int) -> int:
    """Return a width of at most `max_width` for `channels`, halved if that avoids a remainder."""
    if channels == 1:
        return 1
    width = min(max_width, max(4, 1 << (channels - 1).bit_length()))
    return width // 2 if width > 4 and channels % width == width // 2 else width


def select_vector_count(tuning: Tuning, count: int) -> int:
    """Return the largest divisor of `count` that `tuning` allows."""
    return max(n for n in range(1, tuning.vector_count + 1) if count % n == 0)


def select_tile_pixels(limit: int, count: int) -> int:
    """Return the tile size up to `limit` that covers `count` with fewest tiles and least waste."""
    return math.ceil(count / math.ceil(count / max(1, min(limit, _MAX_TILE_PIXELS))))


def select_group_shape(
    device: DeviceProperties, grid: tuple[int, ...], max_items: int, group_width: int
) -> tuple[int, ...]:
    """Return a work-group of at most `max_items`, with at most `group_width` on the first axis."""
    capacity = min(max_items, device.max_group_size)
    if device.is_cpu:
        capacity = max(
            1, min(capacity, math.prod(grid) // (device.compute_unit_count * _GROUPS_PER_CPU_UNIT))
        )
    group = []
    for count, *limits in zip(
        grid, device.max_group_shape, (group_width, capacity, capacity), strict=False
    ):
        limit = min(capacity, *limits)
        if device.is_cpu:
            group.append(math.ceil(count / math.ceil(count / limit)))
        else:  # Powers of two fill a warp.
            group.append(min(1 << (count - 1).bit_length(), 1 << (limit.bit_length() - 1)))
        capacity //= group[-1]
    return tuple(group)
