"""The arena size of a `Layout`, at compile time. `program.placement` computes it at run time."""

from collections.abc import Callable

from lite.ir.extent import Dim, round_up
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.planning.layout import Layout, Region


def make_size_bound(layout: Layout, get_size: Callable[[Dim], int]) -> Callable[[int], int]:
    """Return a function from a thread count to arena bytes, for regions of at most `get_size`.

    It is exact for one segment. In later ones a region goes above all pinned regions rather than
    in a gap between them, so that smaller sizes never need a larger arena.
    """
    placements = [placement for rules in layout.placements.values() for placement in rules]
    sizes = [round_up(max(get_size(x.region.size), 0), ALIGNMENT) for x in placements]

    def get_arena_bytes(thread_count: int) -> int:
        ends, arena_bytes = dict[Region, int](), round_up(layout.fixed_bytes, ALIGNMENT)
        for (region, below, pinned), size in zip(placements, sizes, strict=True):
            offset = max((ends[other] for other in (*below, *pinned)), default=0)
            end = offset + size * (thread_count if region.is_per_thread else 1)
            ends[region], arena_bytes = max(end, ends.get(region, 0)), max(end, arena_bytes)
        return arena_bytes

    return get_arena_bytes


def is_bound_rigorous(layout: Layout) -> bool:
    """Return whether no region is placed by two segments, between which a loop may alternate."""
    regions = [placement.region for rules in layout.placements.values() for placement in rules]
    return len(regions) == len(set(regions))
