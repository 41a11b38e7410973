"""Planning the arena at compile time, as an order of regions rather than as their offsets.

A segment's regions are packed for estimated sizes. Only the resulting order is kept: at run time
each region goes directly above those `below` it. Regions of earlier segments that are still live
cannot move, so a region that would overlap one of those, its `pinned` ones, goes above that too.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lite.ir.extent import Dim, Extent, product
from lite.runtime.arena import BufferRequirement, plan_arena
from lite_targets.cpu.compiler.planning.instructions import Instruction, Release, Segment, TestLoop
from lite_targets.cpu.compiler.planning.schedule import StageGroup
from lite_targets.cpu.compiler.planning.views import Buffer, estimate_dim


@dataclass(eq=False)
class Region:
    """`size` bytes of the arena that are live from item `first` to item `last`, inclusive."""

    size: Dim
    first: int
    last: int
    is_per_thread: bool


class Placement(NamedTuple):
    """The rule for the offset of `region`."""

    region: Region
    below: list[Region]
    pinned: list[Region]


class Layout:
    """The regions of the workspace buffers of `items`, and how to place them.

    Unless `is_parallel`, a per-thread buffer has one copy. If all sizes are static, the arena also
    has room for `inputs` until their last use, which a caller may use for them.
    """

    def __init__(
        self,
        items: Sequence[StageGroup | Instruction],
        is_parallel: bool,
        inputs: Sequence[Buffer] = (),
    ) -> None:
        self.regions = _assign_regions(items, is_parallel)
        self.placements: dict[Segment, list[Placement]] = {}
        """The rules of each segment, in the order of their application."""
        self.fixed_offsets: dict[Region, int] = {}
        """If no size is dynamic, these replace `placements`, and need `fixed_bytes` of arena."""
        self.fixed_bytes = 0
        self.input_offsets: dict[int | None, int] = {}
        """The offset of each of `inputs` that has room, by its slot."""
        regions = list(dict.fromkeys(self.regions.values()))
        if any(isinstance(region.size, Extent) or region.is_per_thread for region in regions):
            self._plan_segments(items)
        else:
            last_uses = _find_last_uses(items) if inputs else {}
            requirements = [*map(_estimate_requirement, regions)] + [
                BufferRequirement(estimate_dim(x.size), 0, last_uses[x]) for x in inputs
            ]
            offsets, self.fixed_bytes = plan_arena(requirements)
            self.fixed_offsets = dict(zip(regions, offsets, strict=False))
            slots = (buffer.slot for buffer in inputs)
            self.input_offsets = dict(zip(slots, offsets[len(regions) :], strict=True))

    def _plan_segments(self, items: Sequence[StageGroup | Instruction]) -> None:
        members: dict[Segment, dict[Region, None]] = {}
        for index, item in enumerate(items):
            regions = [self.regions[x] for x in item.buffers if x.is_in_workspace]
            if isinstance(item, Segment):
                current = members[item] = dict.fromkeys(regions)
            current |= dict.fromkeys(region for region in regions if region.first == index)
        placed: list[Region] = []
        for index, item in enumerate(items):
            if isinstance(item, Release):
                released = {self.regions[buffer] for buffer in item.buffers}
                placed = [region for region in placed if region not in released]
            elif isinstance(item, Segment):
                placed = [x for x in placed if x.last >= index and x not in members[item]]
                self.placements[item] = _order_regions(list(members[item]), placed, index)
                placed += members[item]


def _estimate_requirement(region: Region, start: int = 0) -> BufferRequirement:
    return BufferRequirement(estimate_dim(region.size), max(region.first, start), region.last)


def _order_regions(regions: list[Region], placed: list[Region], start: int) -> list[Placement]:
    """Return the rules for the `regions` of the segment at item `start`, given the `placed` ones.

    A region depends only on the highest one at each item of its lifetime, which is above the rest.
    """
    requirements = [_estimate_requirement(region, start) for region in regions]
    offsets = plan_arena(requirements).offsets
    highest: dict[int, Region] = {}
    placements = []
    for index in sorted(range(len(regions)), key=offsets.__getitem__):
        region, (_, first, last) = regions[index], requirements[index]
        lifetime = range(first, last + 1)
        below = list(dict.fromkeys(highest[step] for step in lifetime if step in highest))
        placements.append(Placement(region, below, [x for x in placed if x.last >= first]))
        highest |= dict.fromkeys(lifetime, region)
    return placements


def _find_last_uses(items: Sequence[StageGroup | Instruction]) -> dict[Buffer, int]:
    """Return the index of the last item at which each buffer is live.

    A buffer from before a loop that the loop uses is live until its last instruction.
    """
    first_uses: dict[Buffer | Instruction, int] = {}
    last_uses: dict[Buffer, int] = {}
    for index, item in enumerate(items):
        for buffer in item.buffers:
            first_uses.setdefault(buffer, index)
            last_uses[buffer] = index
        if isinstance(item, Instruction):
            first_uses[item] = index
        if isinstance(item, TestLoop) and item.is_repeat:
            head = first_uses[item.label]
            used = (buffer for member in items[head:index] for buffer in member.buffers)
            last_uses |= {buffer: index for buffer in used if first_uses[buffer] < head}
    return last_uses


def _assign_regions(
    items: Sequence[StageGroup | Instruction], is_parallel: bool
) -> dict[Buffer, Region]:
    """Return the region of each workspace buffer of `items`.

    A buffer that can be computed in place reuses the region of an operand that is dead afterwards.
    """
    last_uses = _find_last_uses(items)
    regions: dict[Buffer, Region] = {}
    for index, item in enumerate(items):
        for buffer in item.buffers:
            if not buffer.is_in_workspace or buffer in regions:
                continue
            candidates = (
                _find_overwritable_operands(item, buffer) if isinstance(item, StageGroup) else []
            )
            if dead := [operand for operand in candidates if last_uses[operand] == index]:
                regions[buffer] = regions[dead[0]]
                regions[buffer].last = last_uses[buffer]
            else:
                is_per_thread = is_parallel and buffer.ring_rows > 0
                regions[buffer] = Region(buffer.size, index, last_uses[buffer], is_per_thread)
    return regions


def _find_overwritable_operands(group: StageGroup, buffer: Buffer) -> list[Buffer]:
    """Return the operands of `group` that its output `buffer` can overwrite in place.

    Each element of such an operand is read once, just before that element of `buffer` is written.
    """
    stage = group.stages[-1]
    destination = stage.destination
    if destination.buffer is not buffer or buffer.halo or stage.tile_rows > 1:
        return []
    input_buffers = [view.buffer for member in group.stages for view in member.input_views]
    return [
        view.buffer
        for view in stage.epilogue.operands.values()
        if view.buffer.is_in_workspace
        and not (view.buffer.halo or view.buffer.ring_rows)
        and input_buffers.count(view.buffer) == 1
        and dataclasses.replace(view, buffer=buffer).has_same_elements(destination)
        and (view.dtype, view.offset) == (destination.dtype, 0)
        and view.buffer.size == buffer.size
        and product(destination.shape) == product(buffer.shape)
    ]
