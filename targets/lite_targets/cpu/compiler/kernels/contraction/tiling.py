"""Selecting a contraction's register tile with a cost model.

The search enumerates every tile of rows, pixels and vectors whose accumulators and operands fit in
registers. A tile spans several rows only if it spans the whole width. Its cost per part is the
arithmetic and load throughput, bounded below by instruction latency, plus a penalty if the weight
panel exceeds the L1 cache. Each distinct remainder tile adds a little for its code size.
"""

import math
from typing import NamedTuple

from lite.ir.extent import Extent, Shape
from lite_targets.cpu.compiler.isa import Dot
from lite_targets.cpu.compiler.isa.chain_dot import ChainDot
from lite_targets.cpu.compiler.kernels.contraction.panel import PairedPanel, Panel, PanelFactory
from lite_targets.cpu.compiler.planning.views import estimate_dim

# Overheads are in units of `Dot.cycles`.
_TILE_OVERHEAD = 12.0
_LOOP_OVERHEAD = 6.0
_MAX_TILE_ROWS = 4
# LLVM multiplies into a broadcast that has one use, and then spills unless registers are spare.
_SINGLE_VECTOR_OPERANDS = 6


class Tiling(NamedTuple):
    """The shape of a register tile."""

    rows: int
    pixels: int
    vectors: int
    cost: float
    """The estimated cost of the whole output, in units of `Dot.cycles`."""


def choose_tiling(
    dot: Dot,
    image: Shape,
    channels: int,
    part_count: int,
    panel_factory: PanelFactory = lambda dot, channels, pixels: Panel(dot, channels),
) -> Tiling:
    """Return the cheapest tile for an output of `image` pixels by `channels`.

    Each output is a sum of `part_count` dot products. `panel_factory` determines the register
    layout.
    """
    (height, width), isa = map(estimate_dim, image), dot.isa
    best = Tiling(1, 1, 1, math.inf)
    for vectors in range(1, min(-(-channels // isa.lanes), dot.max_vector_count) + 1):
        blocks = _split_into_tiles(channels, min(vectors * isa.lanes, channels), False)
        panels = [(panel_factory(dot, size, width), count) for size, count in blocks]
        for pixels in range(1, min(width, isa.register_count) + 1):
            pixel_tiles = _split_into_tiles(width, pixels, isinstance(image[1], Extent))
            for rows in range(1, min(height, _MAX_TILE_ROWS) + 1 if pixels == image[1] else 2):
                if any(
                    _count_registers(panel, rows * pixels) > isa.register_count
                    for panel, _ in panels
                ):
                    break
                costs = [
                    tile_count
                    * count
                    * _estimate_tile_cost(panel, rows * size, part_count, height * width > 1)
                    for size, tile_count in pixel_tiles
                    for panel, count in panels
                ]
                cost = sum(costs) * -(-height // rows) * (1 + 0.005 * len(costs))
                if cost < best.cost:
                    best = Tiling(rows, pixels, vectors, cost)
    return best


def _count_registers(panel: Panel, pixel_count: int) -> int:
    """Return the number of vector registers that a tile of `pixel_count` pixels requires.

    Besides the accumulators, either all sources or all weights of a part are resident, and the
    other operand is loaded one at a time.
    """
    dot = panel.dot
    if dot.has_resident_sources:
        operands = panel.count_sources(pixel_count) + (5 if dot.is_software_pipelined else 2)
    elif isinstance(dot, ChainDot):
        operands = dot.count_operand_registers(pixel_count)
    elif type(dot) is Dot and panel.vector_count == 1 and dot.isa.has_load_clustering:
        operands = _SINGLE_VECTOR_OPERANDS
    else:
        operands = (3 if isinstance(panel, PairedPanel) else 1) + (
            panel.vector_count if pixel_count > 1 else 2
        )
    return (
        panel.count_accumulators(pixel_count)
        + panel.vector_count * dot.column_registers
        + operands
        + dot.temporary_registers
    )


def _split_into_tiles(total: int, size: int, is_dynamic: bool) -> list[tuple[int, float]]:
    """Return the (size, count) of the tiles that cover `total`.

    If `is_dynamic`, the remainder is split into powers of two, each with probability one half.
    """
    if is_dynamic:
        return [(size, total / size), *((1 << bit, 0.5) for bit in range((size - 1).bit_length()))]
    return [(size, total // size), *([(total % size, 1.0)] if total % size else [])]


def _estimate_tile_cost(panel: Panel, pixel_count: int, part_count: int, is_reused: bool) -> float:
    """Return the cost of one tile. `is_reused` is whether other tiles read the same weights."""
    dot = panel.dot
    vectors = panel.vector_count
    accumulators = panel.count_accumulators(pixel_count)
    pixel_count = panel.count_sources(pixel_count)
    isa = dot.isa
    arithmetic_cost = (
        accumulators * dot.cycles + pixel_count * dot.operand_cycles + vectors * dot.column_cycles
    )
    source_loads = pixel_count * (dot.width / dot.depth if dot.has_resident_sources else 1)
    weight_loads = -(-vectors * dot.weight_bytes // dot.accumulator_bytes)
    if dot.has_memory_operands:
        weight_loads *= pixel_count
    load_cost = (
        source_loads + weight_loads + (weight_loads % 2 if dot.has_resident_sources else 0) / 2
    ) * isa.load_cycles
    throughput_cost = (
        max(arithmetic_cost, load_cost) + 0.15 * load_cost
        if isa.can_overlap_loads
        else arithmetic_cost + load_cost
    )
    exceeds_l1 = is_reused and part_count * vectors * dot.weight_bytes > 0.6 * isa.cpu.l1_bytes
    loop_overhead = 0 if isa.can_overlap_loads else _LOOP_OVERHEAD * dot.width / dot.depth
    part_cost = (
        max(throughput_cost + loop_overhead, isa.min_accumulator_count)
        + exceeds_l1 * vectors * isa.stream_cycles / pixel_count
    )
    epilogue_cost = panel.epilogue_cost + dot.regroup_cycles + vectors % 2 * dot.odd_panel_cycles
    return part_count * part_cost + accumulators * epilogue_cost + _TILE_OVERHEAD
