"""Panels: the register layout of a tile's accumulators.

A panel is a block of output channels, one per lane. Accumulators are ordered by pixel and then by
vector. For each part of the reduction, `multiply_tile` loads the panel's weight vectors, broadcasts
each pixel's source element, and accumulates their outer product, fully unrolled. The subclasses
change the layout to use otherwise idle lanes or a faster instruction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from lite.dtypes import Array
from lite.ir.extent import round_up
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.lanes import Lanes
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg, concat_vectors
from lite_targets.cpu.compiler.isa import Dot

_PACKET_VECTORS = 4  # Four vectors of 32-bit accumulators narrow to one vector of bytes.

PanelFactory: TypeAlias = Callable[[Dot, int, int], "Panel"]
"""Creates a panel from a dot product, a channel count and the output width."""


@dataclass(frozen=True)
class Panel:
    """A panel of `channels` in `vector_count` vectors per pixel. The last may have dead lanes."""

    dot: Dot
    channels: int
    epilogue_cost: ClassVar[float] = 2.0
    """The cost of the epilogue per accumulator, in units of `Dot.cycles`."""

    @staticmethod
    def from_shape(dot: Dot, channels: int, pixel_count: int) -> Panel:
        """Return the best layout for `channels` in an output of width `pixel_count`."""
        lanes = dot.isa.lanes
        is_plain = dot.is_plain and not dot.has_resident_sources
        is_paired = (
            is_plain and lanes >= 8 and pixel_count > 1 and 0 < channels % lanes <= lanes // 2
        )
        return (PairedPanel if is_paired else Panel)(dot, channels)

    @property
    def vector_count(self) -> int:
        return -(-self.channels // self.dot.isa.lanes)

    def count_sources(self, pixel_count: int) -> int:
        """Return the number of pixels that a tile of `pixel_count` computes, including padding."""
        return round_up(pixel_count, self.dot.pixel_multiple)

    def count_accumulators(self, pixel_count: int) -> int:
        """Return the number of accumulator vectors of a tile of `pixel_count` pixels."""
        return self.count_sources(pixel_count) * self.vector_count

    def get_weight_lanes(self) -> Lanes:
        """Return the output channel of each lane of the weight vectors."""
        return Lanes.from_grid(1, 1, self.vector_count * self.dot.isa.lanes).mask_outside(
            1, self.channels
        )

    def get_bias_lanes(self, source_index: int) -> Lanes:
        """Return the output channel of each lane of the accumulators of source `source_index`."""
        lanes, order = self.get_weight_lanes(), self.dot.get_accumulator_channels(source_index)
        return lanes[np.arange(len(lanes)).reshape(-1, len(order))[:, order].ravel()]

    def encode_weights(self, weights: Array) -> Array:
        """Return the values to pack for `weights`, whose second axis follows the weight lanes."""
        return weights

    def initialize_accumulators(self, biases: list[list[Reg]]) -> list[Reg]:
        """Return the initial accumulators, given the bias vectors of each source."""
        return [vector for bias in biases for vector in bias]

    def multiply_tile(
        self,
        sources: Sequence[Pointer],
        weights: Pointer,
        accumulators: list[Reg],
        part_count: int,
        preloaded: Sequence[Reg],
    ) -> list[Reg]:
        """Accumulate `part_count` products of `sources` and `weights`, updating the list in place.

        `preloaded` are the operands that software pipelining loaded in the previous iteration.
        Return those for the next iteration.
        """
        return self.dot.multiply_tile(sources, weights, accumulators, part_count, preloaded)

    def finalize_accumulators(
        self, accumulators: list[Reg], row_count: int, pixel_count: int
    ) -> tuple[list[Reg], Lanes]:
        """Return the final accumulators and the output position of each of their lanes."""
        lanes = Lanes.from_grid(row_count, pixel_count, len(self.get_weight_lanes())).mask_outside(
            pixel_count, self.channels
        )
        ordered = self.dot.regroup_accumulators(accumulators, self.vector_count)
        return ordered[: row_count * pixel_count * self.vector_count], lanes


class PackOrderPanel(Panel):
    """A panel of whole packets, whose lanes are ordered so that narrowing sorts the channels."""

    epilogue_cost = 1.5

    @staticmethod
    def from_shape(dot: Dot, channels: int, pixel_count: int) -> Panel:
        if channels % (_PACKET_VECTORS * dot.isa.lanes):
            return Panel.from_shape(dot, channels, pixel_count)
        return PackOrderPanel(dot, channels)

    def get_weight_lanes(self) -> Lanes:
        return self._reorder_packets(super().get_weight_lanes())

    def finalize_accumulators(
        self, accumulators: list[Reg], row_count: int, pixel_count: int
    ) -> tuple[list[Reg], Lanes]:
        accumulators, lanes = super().finalize_accumulators(accumulators, row_count, pixel_count)
        return accumulators, self._reorder_packets(lanes)

    def _reorder_packets(self, lanes: Lanes) -> Lanes:
        order = self.dot.isa.get_unpacked_order()
        return lanes[np.arange(len(lanes)).reshape(-1, len(order))[:, order].ravel()]


@dataclass(frozen=True)
class OffsetPanel(Panel):
    """A panel for weights that fit in int8 once `offset` is added.

    An additional vector, whose weights all equal `offset`, accumulates the resulting error, which
    is subtracted at the end.
    """

    offset: int

    @property
    def vector_count(self) -> int:
        return super().vector_count + 1

    def encode_weights(self, weights: Array) -> Array:
        return weights + self.offset

    def initialize_accumulators(self, biases: list[list[Reg]]) -> list[Reg]:
        return super().initialize_accumulators(
            [[*bias[:-1], bias[-1].coerce_operand(0)] for bias in biases]
        )

    def finalize_accumulators(
        self, accumulators: list[Reg], row_count: int, pixel_count: int
    ) -> tuple[list[Reg], Lanes]:
        accumulators, lanes = super().finalize_accumulators(accumulators, row_count, pixel_count)
        by_pixel = [
            accumulators[start : start + self.vector_count]
            for start in range(0, len(accumulators), self.vector_count)
        ]
        output_lanes = np.flatnonzero(lanes.channel < (self.vector_count - 1) * self.dot.isa.lanes)
        return [total - correction for *totals, correction in by_pixel for total in totals], lanes[
            output_lanes
        ]


class PairedPanel(Panel):
    """A panel whose last vector is at most half full, and is shared by two pixels.

    The accumulators of a pair are the first pixel's full vectors, the shared vector, and the second
    pixel's full vectors.
    """

    def count_sources(self, pixel_count: int) -> int:
        return round_up(pixel_count, 2)

    def count_accumulators(self, pixel_count: int) -> int:
        return self.count_sources(pixel_count) // 2 * (2 * self.vector_count - 1)

    def get_weight_lanes(self) -> Lanes:
        lanes, half = super().get_weight_lanes(), self.dot.isa.lanes // 2
        return lanes[np.r_[: len(lanes) - half, len(lanes) - 2 * half : len(lanes) - half]]

    def initialize_accumulators(self, biases: list[list[Reg]]) -> list[Reg]:
        return [vector for bias in biases[::2] for vector in bias + bias[:-1]]

    def multiply_tile(
        self,
        sources: Sequence[Pointer],
        weights: Pointer,
        accumulators: list[Reg],
        part_count: int,
        preloaded: Sequence[Reg],
    ) -> list[Reg]:
        dot, full_vectors = self.dot, self.vector_count - 1
        for index in range(part_count):
            step, part = divmod(index, dot.depth // dot.width)
            columns = dot.load_columns(
                weights + index * self.vector_count * dot.weight_bytes, self.vector_count
            )
            for pair in range(len(sources) // 2):
                starts = [source + step * dot.step_bytes for source in sources[2 * pair :][:2]]
                first, second = (
                    dot.broadcast_source(dot.load_source(start, part), part) for start in starts
                )
                lane_count = first.lanes
                shared = first.shuffle(
                    [*range(lane_count // 2), *range(lane_count + lane_count // 2, 2 * lane_count)],
                    second,
                )
                products = zip(
                    [first] * full_vectors + [shared] + [second] * full_vectors,
                    columns + columns[:-1],
                    strict=True,
                )
                for accumulator_index, product in enumerate(
                    products, pair * (2 * full_vectors + 1)
                ):
                    accumulators[accumulator_index] = dot.accumulate(
                        accumulators[accumulator_index], *product
                    )
        return []

    def finalize_accumulators(
        self, accumulators: list[Reg], row_count: int, pixel_count: int
    ) -> tuple[list[Reg], Lanes]:
        width = len(self.get_weight_lanes()) - self.dot.isa.lanes // 2
        full_lanes = width - self.dot.isa.lanes // 2
        pair = np.r_[:width, width + full_lanes : 2 * width, width : width + full_lanes]
        order = (
            np.arange(self.count_sources(row_count * pixel_count) // 2)[:, None] * 2 * width + pair
        )
        grid = Lanes.from_grid(row_count, pixel_count, width).mask_outside(
            pixel_count, self.channels
        )
        lanes = grid[order.ravel()]
        unpaired = row_count * pixel_count % 2 * (self.vector_count - 1)
        used_count = len(accumulators) - unpaired
        return accumulators[:used_count], lanes[: used_count * self.dot.isa.lanes]


def split_packets(accumulators: list[Reg], lanes: Lanes) -> Iterator[tuple[Lanes, Reg]]:
    """Yield the `lanes` and the concatenated `accumulators` of each packet for the epilogue."""
    width = accumulators[0].lanes
    for start in range(0, len(accumulators), _PACKET_VECTORS):
        end = start + _PACKET_VECTORS
        yield lanes[start * width : end * width], concat_vectors(accumulators[start:end])


def spill_packets(
    emitter: Emitter, packets: list[tuple[Lanes, Reg]]
) -> Iterator[tuple[Lanes, Reg]]:
    """Yield `packets`, and keep all but the first on the stack until they are needed.

    LLVM would keep them in registers, and spill the temporaries of a long epilogue instead.
    """
    size = packets[0][1].lanes * packets[0][1].dtype.itemsize
    stack = emitter.allocate_stack(size * len(packets)).make_opaque()
    for index, (_, totals) in enumerate(packets[1:]):
        (stack + index * size).store(totals)
    yield packets[0]
    for index, (lanes, totals) in enumerate(packets[1:]):
        emitter.invalidate_loads()
        yield lanes, (stack + index * size).load(totals.dtype, totals.lanes)
