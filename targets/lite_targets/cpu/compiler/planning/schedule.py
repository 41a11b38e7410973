"""Grouping stages into pipelines that pass rows to each other through the cache.

A stage group computes one block of its last stage's rows per iteration. Each earlier stage runs
just far enough ahead, and writes to a ring buffer of a few rows, so a large tensor between two
small ones is never materialized.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lite.ir.extent import Dim, Extent, product
from lite_targets.cpu.compiler.kernels.stage import MIN_ROW_SPLIT_PIXELS, Stage
from lite_targets.cpu.compiler.planning.instructions import Instruction
from lite_targets.cpu.compiler.planning.views import Buffer, View, estimate_dim
from lite_targets.cpu.cpus import Cpu

# Each thread recomputes the rows above its first block, and their number grows with each stage.
_MAX_PIPELINE_STAGES = 8
_MAX_RECOMPUTED_FRACTION = 0.1  # Of the rows of a tensor that would fit in L2.
# Threads split the channels of a layer with few pixels, and more weight bytes per input channel.
_MAX_ROW_SPLIT_WEIGHT_BYTES = 2048
_MAX_SHARED_ROW_TILES = 32


class RowLead(NamedTuple):
    """When a group's last stage has reached row `y`, this one is at `scale * y + lookahead`."""

    scale: int
    lookahead: int


@dataclass
class StageGroup:
    """Consecutive stages that run interleaved, in one function."""

    stages: list[Stage]
    row_block_size: int
    """The number of rows of the last stage per iteration, or 0 for all rows."""
    row_leads: Sequence[RowLead] = ()
    """That of each stage, if one thread computes all rows. Otherwise the stages form a chain."""

    @property
    def buffers(self) -> list[Buffer]:
        """The distinct buffers that the stages access."""
        return list(dict.fromkeys(view.buffer for stage in self.stages for view in stage.views))

    @property
    def work(self) -> Dim:
        """The estimated number of lane operations."""
        return sum(stage.work for stage in self.stages)

    @property
    def is_split_by_rows(self) -> bool:
        """Whether threads divide the rows between them, rather than the channels.

        Split by rows, each core keeps its part of the image cached from layer to layer, but reads
        all weights. Split by channels, the load is more even, but inputs move between cores.
        """
        last = self.stages[-1]
        row_count = estimate_dim(product(last.destination.shape[:-2]))
        pixel_count = estimate_dim(product(last.destination.shape[:-1]))
        channel_count = estimate_dim(last.input_views[0].shape[-1]) if last.input_views else 1
        is_weight_bound = (
            pixel_count < MIN_ROW_SPLIT_PIXELS * last.tile_rows
            and last.weight_bytes > _MAX_ROW_SPLIT_WEIGHT_BYTES * channel_count
        )
        return len(self.stages) > 1 or (row_count > 3 * last.tile_rows and not is_weight_bound)

    @property
    def can_share_rows(self) -> bool:
        """Whether the rows are so few that threads also divide the channels of boundary rows."""
        (stage, *others), shape = self.stages, self.stages[0].destination.shape
        return (
            self.is_split_by_rows
            and not others
            and stage.is_streamable
            and stage.weight_bytes > 0
            and product(shape[:-3]) == 1
            and isinstance(shape[-3], int)
            and shape[-3] <= _MAX_SHARED_ROW_TILES * stage.tile_rows
        )


def schedule_stages(
    items: Sequence[Stage | Instruction], cpu: Cpu
) -> list[StageGroup | Instruction]:
    """Group the stages of `items` greedily, and size row blocks and ring buffers for `cpu`."""
    use_counts = Counter(view.buffer for item in items for view in item.views)
    scheduled: list[list[Stage] | Instruction] = []
    for item in items:
        if isinstance(item, Instruction):
            scheduled.append(item)
        elif (
            scheduled
            and isinstance(pipeline := scheduled[-1], list)
            and _can_stream(pipeline[-1], item, use_counts)
            and _is_profitable(pipeline, item, cpu)
        ):
            pipeline.append(item)
        else:
            scheduled.append([item])
    return [x if isinstance(x, Instruction) else _plan_group(x, cpu) for x in scheduled]


def _plan_group(stages: list[Stage], cpu: Cpu) -> StageGroup:
    return _plan_pipeline(stages, cpu) if len(stages) > 1 else _plan_single_stage(stages[0], cpu)


def get_row_window(producer: Stage, consumer: Stage) -> tuple[int, int]:
    """Return the stride and span, in rows, with which `consumer` reads the output of `producer`."""
    if _find_consumed_view(producer, consumer) is not consumer.source:
        return 1, 1
    return consumer.window.strides[0], estimate_dim(consumer.window.get_span(0))


def get_top_padding(producer: Stage, consumer: Stage) -> Dim:
    """Return the number of padding rows that `consumer` adds above the output of `producer`."""
    is_windowed = _find_consumed_view(producer, consumer) is consumer.source
    return consumer.window.pads[0] if is_windowed else 0


def _find_consumed_view(producer: Stage, consumer: Stage) -> View | None:
    """Return the view through which `consumer` reads the output of `producer`, or None."""
    buffer = producer.destination.buffer
    return next((view for view in consumer.input_views if view.buffer is buffer), None)


def _can_stream(producer: Stage, consumer: Stage, use_counts: Counter[Buffer]) -> bool:
    """Return whether `producer` can pass its rows to `consumer` through a ring buffer."""
    produced, consumed = producer.destination, _find_consumed_view(producer, consumer)
    return (
        consumed is not None
        and consumer.is_streamable
        and not producer.scratch
        and produced.buffer.is_in_workspace
        and use_counts[produced.buffer] == 2
        and produced.has_buffer_rows
        and consumed.has_buffer_rows
        and consumer.destination.shape[:-3] == produced.shape[:-3]
        and not isinstance(consumer.window.get_span(0), Extent)
        and consumer.destination.shape[-3] != 1
        and (
            consumed is not consumer.source
            or consumer.source not in consumer.epilogue.operands.values()
        )
    )


def _is_profitable(pipeline: list[Stage], stage: Stage, cpu: Cpu) -> bool:
    """Return whether appending `stage` to `pipeline` is likely to reduce cache misses on `cpu`.

    It avoids materializing the intermediate tensor, but each iteration reloads all the weights.
    """
    weight_bytes = sum(member.weight_bytes for member in (*pipeline, stage))
    intermediate = pipeline[-1].destination
    intermediate_bytes = estimate_dim(intermediate.shape[-3]) * intermediate.estimated_row_bytes
    stride, span = get_row_window(pipeline[-1], stage)
    is_too_short = (
        span - stride > _MAX_RECOMPUTED_FRACTION * estimate_dim(intermediate.shape[-3])
        and intermediate_bytes < cpu.l2_bytes
    )
    return (
        not is_too_short
        and len(pipeline) < _MAX_PIPELINE_STAGES
        and intermediate_bytes > max(2 * cpu.l1_bytes, weight_bytes)
        and weight_bytes < cpu.l2_bytes / 3
    )


def _compute_ring_sizes(pipeline: list[Stage], row_block_size: int) -> list[int]:
    """Return how many rows each stage of `pipeline` but the last must keep for one iteration."""
    ring_sizes = []
    for producer, consumer in zip(pipeline[-2::-1], pipeline[:0:-1], strict=True):
        stride, span = get_row_window(producer, consumer)
        ring_sizes.append(row_block_size * stride + max(span - stride, 0))
        row_block_size *= stride
    return ring_sizes[::-1]


def _plan_pipeline(pipeline: list[Stage], cpu: Cpu) -> StageGroup:
    """Choose the largest row block whose ring buffers fit in L1, and set their sizes."""

    def estimate_ring_bytes(row_block_size: int) -> int:
        rings = zip(pipeline, _compute_ring_sizes(pipeline, row_block_size), strict=False)
        return sum(size * stage.destination.estimated_row_bytes for stage, size in rings)

    row_block_size = tile_rows = math.lcm(*(stage.tile_rows for stage in pipeline))
    while estimate_ring_bytes(row_block_size + tile_rows) <= 0.6 * cpu.l1_bytes:
        row_block_size += tile_rows
    for stage, size in zip(pipeline, _compute_ring_sizes(pipeline, row_block_size), strict=False):
        stage.destination.buffer.ring_rows = size
    return StageGroup(pipeline, row_block_size)


def _plan_single_stage(stage: Stage, cpu: Cpu) -> StageGroup:
    """Choose a row block that stays cached, since `stage` reads it once per channel block."""
    if stage.scratch:
        return StageGroup([stage], 0)
    cache_bytes = cpu.l1_bytes if stage.weight_bytes <= cpu.l1_bytes / 2 else cpu.l2_bytes
    row_bytes = max(sum(view.estimated_row_bytes for view in stage.views), 1)
    block_bytes = max(cache_bytes // 2, stage.weight_bytes)  # Each block reads all weights.
    row_block_size = max(block_bytes // row_bytes // stage.tile_rows, 1) * stage.tile_rows
    height = stage.destination.shape[-3]
    is_single_block = isinstance(height, int) and row_block_size >= height
    return StageGroup([stage], 0 if is_single_block else row_block_size)
