"""Grouping stages into row pipelines for the lowest peak of RAM, on CPUs without caches.

A pipeline is a run of stages in which every result but the last is read only within the run, and
so becomes a ring buffer. It may contain residual connections. One thread runs it from the first
row to the last, so no row is computed twice, and it costs only more calls of the same kernels.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lite.ir.extent import Extent
from lite_targets.cpu.compiler.kernels.stage import Stage
from lite_targets.cpu.compiler.planning.instructions import Instruction
from lite_targets.cpu.compiler.planning.schedule import RowLead, StageGroup
from lite_targets.cpu.compiler.planning.views import Buffer, estimate_dim

_MAX_PIPELINE_STAGES = 16


class _Candidate(NamedTuple):
    """The items from `start` as one group, with the workspace that is live while it runs."""

    start: int
    item: StageGroup | Instruction
    ring_rows: dict[Buffer, int]
    live_bytes: int


class _RowWindow(NamedTuple):
    """Output row `y` reads the `span` rows from `y * stride - top`."""

    stride: int
    span: int
    top: int


def schedule_for_memory(items: Sequence[Stage | Instruction]) -> list[StageGroup | Instruction]:
    """Group `items` for the lowest peak of workspace, with the fewest ring buffers."""
    planner = _Planner(items)
    candidates = [list(planner.list_candidates(last)) for last in range(len(items))]
    peaks = [0]
    for options in candidates:
        peaks.append(min(max(peaks[x.start], x.live_bytes) for x in options))
    ring_counts: list[float] = [0]
    choices = []

    def count_rings(candidate: _Candidate) -> float:
        fits = candidate.live_bytes <= peaks[-1]
        return ring_counts[candidate.start] + len(candidate.ring_rows) if fits else math.inf

    for options in candidates:
        choices.append(min(options, key=count_rings))
        ring_counts.append(count_rings(choices[-1]))
    scheduled, end = [], len(items)
    while end:
        end, item, ring_rows, _ = choices[end - 1]
        scheduled.append(item)
        for buffer, row_count in ring_rows.items():
            buffer.ring_rows = row_count
    return scheduled[::-1]


class _Planner:
    def __init__(self, items: Sequence[Stage | Instruction]) -> None:
        self._items = items
        self._uses: defaultdict[Buffer, list[int]] = defaultdict(list)
        for index, item in enumerate(items):
            for buffer in dict.fromkeys(view.buffer for view in item.views):
                self._uses[buffer].append(index)
        self._live_sizes: list[dict[Buffer, int]] = [{} for _ in items]
        for buffer, uses in self._uses.items():
            size = estimate_dim(buffer.size) if buffer.is_in_workspace else 0
            for index in range(uses[0], uses[-1] + 1) if size else ():
                self._live_sizes[index][buffer] = size

    def list_candidates(self, last: int) -> Iterator[_Candidate]:
        """Yield each valid group that ends with the item `last`, shortest first."""
        item, sizes = self._items[last], dict(self._live_sizes[last])
        if isinstance(item, Instruction):
            yield _Candidate(last, item, {}, sum(sizes.values()))
            return
        yield _Candidate(last, StageGroup([item], 0), {}, sum(sizes.values()))
        stages, leads, ring_rows = [item], [RowLead(1, 0)], dict[Buffer, int]()
        for start in range(last - 1, max(last - _MAX_PIPELINE_STAGES, -1), -1):
            producer = self._items[start]
            if isinstance(producer, Instruction) or not self._can_prepend(producer, start, last):
                return
            buffer = producer.destination.buffer
            readers = [
                (lead, window)
                for stage, lead in zip(stages, leads, strict=True)
                for window in _list_windows(stage, buffer)
            ]
            scales = {lead.scale * window.stride for lead, window in readers}
            if len(scales) != 1:
                return
            # These are relative to `y * scale` in iteration `y`.
            oldest = min(lead.lookahead * x.stride - x.top for lead, x in readers)
            lookahead = max((lead.lookahead - 1) * x.stride + x.span - x.top for lead, x in readers)
            stages, leads = [producer, *stages], [RowLead(scales.pop(), lookahead), *leads]
            row_count = max(leads[0].scale + lookahead - oldest, leads[0].scale)
            ring_rows = ring_rows | {buffer: min(row_count, estimate_dim(buffer.shape[1]))}
            sizes = self._live_sizes[start] | sizes
            ring = dataclasses.replace(buffer, ring_rows=ring_rows[buffer])
            sizes[buffer] = estimate_dim(ring.size)
            yield _Candidate(start, StageGroup(stages, 1, leads), ring_rows, sum(sizes.values()))

    def _can_prepend(self, producer: Stage, start: int, last: int) -> bool:
        """Return whether the result of `producer`, the item `start`, can be a ring up to `last`."""
        produced, final = producer.destination, self._items[last]
        first_use, *later_uses = self._uses[produced.buffer]
        assert isinstance(final, Stage)
        return (
            produced.buffer.is_in_workspace
            and produced.has_buffer_rows
            and not producer.scratch
            and first_use == start
            and not isinstance(produced.shape[1], Extent)
            and not isinstance(final.destination.shape[-3], Extent)
            and produced.shape[:-3] == final.destination.shape[:-3]
            and all(view.buffer is not final.destination.buffer for view in producer.views)
            and all(
                x <= last and _can_read_ring(self._items[x], produced.buffer) for x in later_uses
            )
        )


def _can_read_ring(stage: Stage | Instruction, buffer: Buffer) -> bool:
    return (
        isinstance(stage, Stage)
        and stage.is_streamable
        and stage.destination.buffer is not buffer
        and stage.destination.shape[-3] != 1
        and all(view.has_buffer_rows for view in stage.views if view.buffer is buffer)
        and not any(isinstance(x, Extent) for x in (stage.window.get_span(0), stage.window.pads[0]))
    )


def _list_windows(stage: Stage, buffer: Buffer) -> Iterator[_RowWindow]:
    """Yield the window of each view through which `stage` reads `buffer`."""
    if stage.source and stage.source.buffer is buffer:
        span, top = map(estimate_dim, (stage.window.get_span(0), stage.window.pads[0]))
        yield _RowWindow(stage.window.strides[0], span, top)
    if any(view.buffer is buffer for view in stage.input_views[bool(stage.source) :]):
        yield _RowWindow(1, 1, 0)
