"""Multiply-accumulate strategies in portable vector code, which instruction sets specialize."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from lite.dtypes import FLOAT32, INT16, INT32, Array
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg
from lite_targets.cpu.compiler.isa.properties import IsaProperties

MAX_WIDENED_WEIGHT_COUNT = 1 << 14
"""A larger layer avoids 16-bit weights, which would double the size of a model."""
_PAIRED_LOAD_RANGE_BYTES = 1024
_TYPICAL_VECTOR_COUNT = 3


def is_in_int8_range(weights: Array) -> bool:
    """Return whether all `weights` are in `[-128, 127]`."""
    return weights.min(initial=0) >= -128 and weights.max(initial=0) <= 127


class Dot:
    """A multiply-accumulate strategy. The base class computes one float32 product per lane.

    Each lane of `accumulate` adds `width` products. A contraction reads its source in steps of
    `depth` elements, each of `depth // width` parts, and broadcasts one source to all lanes. A
    depthwise layer has a different channel in each lane, and takes its products from `width` rows.
    """

    accumulator_dtype, weight_dtype = FLOAT32, FLOAT32
    has_int16_sources = False
    """Whether integer sources have 16 bits rather than 8."""
    width = depth = 1
    pixel_multiple = 1
    """The number of sources of `multiply_tile` must be a multiple of this."""
    cycles = 1.0
    """The cost of one `accumulate`, relative to the CPU's fastest multiply-accumulate."""
    operand_cycles = 0.0
    """The cost of preparing one source operand, beyond loading it."""
    column_cycles, column_registers = 0.0, 0
    """The cost per part of unpacking one vector of weights, beyond loading it."""
    regroup_cycles = 0.0
    """The cost of `regroup_accumulators` for each accumulator."""
    odd_panel_cycles = 0.0
    """The additional cost of storing each accumulator of a panel with an odd number of vectors."""
    temporary_registers = 0
    """The number of registers that are needed for intermediate results."""
    has_resident_sources = False
    """Whether all parts of a step read their source from one register, which stays live."""
    has_memory_operands = False
    """Whether each multiplication loads its weights, which then occupy no registers."""
    max_vector_count = 32
    """The limit on the vectors of a panel."""

    def __init__(self, isa: IsaProperties) -> None:
        self.isa = isa

    def estimate_part_cycles(self) -> float:
        """Return the cost of one part for one accumulator, in a tile of a typical width."""
        return self.cycles + self.operand_cycles / _TYPICAL_VECTOR_COUNT

    @property
    def is_plain(self) -> bool:
        """Whether `multiply_tile` only combines the other methods, which may then be used alone."""
        return type(self).multiply_tile is Dot.multiply_tile

    @property
    def interleaved_channels(self) -> int:
        """The number of channels that one call of `interleave_rows` covers."""
        return self.isa.lanes * (1 if self.accumulator_dtype.kind == "f" else 4)

    @property
    def accumulator_bytes(self) -> int:
        """The size of one vector of accumulators."""
        return self.isa.lanes * self.accumulator_dtype.itemsize

    @property
    def step_bytes(self) -> int:
        """The size of the source elements of one step."""
        dtype = self.accumulator_dtype
        return self.depth * (dtype.itemsize if dtype.kind == "f" else 1 + self.has_int16_sources)

    def get_part_indices(self) -> Array:
        """Return, for each part of a step, the indices of the elements that a lane multiplies."""
        return np.arange(self.depth).reshape(-1, self.width)

    def pack_weights(self, weights: Array) -> Array:
        """Convert each trailing `[lanes, width]` block of `weights` to one packed vector."""
        return weights.astype(self.weight_dtype, copy=False)

    def load_weights(self, address: Pointer) -> Reg:
        """Load one packed vector of weights from `address`."""
        load = address.load_volatile if self.isa.has_load_clustering else address.load
        return load(self.weight_dtype, self.isa.lanes * self.width)

    def load_columns(self, address: Pointer, count: int) -> list[Reg]:
        """Load `count` adjacent vectors of weights from `address`, as operands of `accumulate`."""
        return self.split_columns(self.widen_columns(self.load_raw_columns(address, count)))

    def load_raw_columns(self, address: Pointer, count: int) -> list[Reg]:
        """Load `count` adjacent vectors of weights from `address`, in their stored form."""
        return [self.load_weights(address + index * self.weight_bytes) for index in range(count)]

    def widen_columns(self, loaded: list[Reg]) -> list[Reg]:
        """Convert `loaded`, a result of `load_raw_columns`, to the type that is multiplied."""
        return loaded

    def split_columns(self, widened: list[Reg]) -> list[Reg]:
        """Split `widened`, a result of `widen_columns`, into one vector per accumulator."""
        return [part for vector in widened for part in vector.split(self.isa.lanes * self.width)]

    @property
    def weight_bytes(self) -> int:
        """The size of one packed vector of weights."""
        return self.isa.lanes * self.width * self.weight_dtype.itemsize

    def load_source(self, source: Pointer, part: int) -> Reg:
        """Load the input of `broadcast_source` for `part` of the step at `source`.

        With `has_resident_sources` it is called once per step, with a `part` of 0.
        """
        return source.load(FLOAT32)

    def widen_source(self, loaded: Reg) -> Reg:
        """Convert the resident source `loaded` once per step, after all loads have been issued."""
        return loaded

    def broadcast_source(self, loaded: Reg, part: int) -> Reg:
        """Return the operand that has the elements of `part` of `loaded` in every lane."""
        return loaded.splat(self.isa.lanes)

    def interleave_rows(self, rows: Sequence[Reg]) -> list[Reg]:
        """Return one operand per accumulator, from `width` `rows` of `interleaved_channels`."""
        return list(rows)

    def get_channel_order(self) -> Array:
        """Return the channel in each lane of the results of `interleave_rows`."""
        return np.arange(self.interleaved_channels)

    def accumulate(self, accumulator: Reg, operand: Reg, weights: Reg) -> Reg:
        """Return `accumulator` plus `width` products per lane of `operand` and `weights`."""
        return operand.call_intrinsic("fmuladd", weights, accumulator)

    def get_accumulator_channels(self, source_index: int) -> Array:
        """Return the weight lane that `multiply_tile` adds to each lane of a source's vectors."""
        return np.arange(self.isa.lanes)

    def regroup_accumulators(self, accumulators: list[Reg], vector_count: int) -> list[Reg]:
        """Convert from `multiply_tile`'s layout to `vector_count` accumulators per source."""
        return accumulators

    @property
    def is_software_pipelined(self) -> bool:
        """Whether `multiply_tile` loads each step during the previous one.

        It then reads one step past the end. An in-order core would otherwise stall on every load.
        """
        return self.isa.cpu.is_in_order and self.has_resident_sources and self.pixel_multiple == 1

    def emit_prologue(
        self, sources: Sequence[Pointer], weights: Pointer, vector_count: int
    ) -> list[Reg]:
        """Load the first step of `sources` and `weights` if the loop is software pipelined.

        The loop carries the result beside the accumulators, as `preloaded` of `multiply_tile`.
        """
        if not self.is_software_pipelined:
            return []
        columns = self.widen_columns(self.load_raw_columns(weights, min(vector_count, 2)))
        return [self.load_source(source, 0) for source in sources] + columns

    def _make_address_function(self, start: Pointer, byte_count: int) -> Callable[[int], Pointer]:
        """Return a function from an offset below `byte_count` to the address `start + offset`.

        It adds base registers as needed to keep each immediate offset in range of a paired load.
        """
        if not self.isa.can_pair_loads or byte_count <= _PAIRED_LOAD_RANGE_BYTES:
            return start.__add__
        get_base_address = functools.cache(lambda first: (start + first).make_opaque() + -first)
        return lambda offset: get_base_address(offset - offset % _PAIRED_LOAD_RANGE_BYTES) + offset

    def multiply_tile(
        self,
        sources: Sequence[Pointer],
        weights: Pointer,
        accumulators: list[Reg],
        part_count: int,
        preloaded: Sequence[Reg] = (),
    ) -> list[Reg]:
        """Add `part_count` parts of each of `sources` times `weights` to `accumulators`, in place.

        Each source has one row of `accumulators`. The weights are loaded in batches, and each batch
        is multiplied by all sources before the next. If `preloaded` is the result of
        `emit_prologue` for these addresses, the next batch and the next step's sources are loaded
        between those multiplications, and the result is `preloaded` for the following addresses.
        """
        pixel_count, vector_count = len(sources), len(accumulators) // len(sources)
        parts_per_step = self.depth // self.width
        next_sources, next_columns = list(preloaded[:pixel_count]), list(preloaded[pixel_count:])
        # If the sources are resident or there is only one, weights are loaded in pairs of vectors.
        batch_size = vector_count if pixel_count > 1 and not self.has_resident_sources else 2
        batches = [
            (index, first)
            for index in range(part_count + 1)
            for first in range(0, vector_count, batch_size)
        ]

        get_weight_address = self._make_address_function(
            weights, part_count * vector_count * self.weight_bytes
        )

        def load_batch(index: int, first: int) -> list[Reg]:
            address = get_weight_address((index * vector_count + first) * self.weight_bytes)
            return self.load_raw_columns(address, min(batch_size, vector_count - first))

        resident: list[Reg] = []
        operands: dict[int, Reg] = {}
        for (index, first), next_batch in pairwise(batches):
            if index == part_count:
                break
            step, part = divmod(index, parts_per_step)
            step_addresses = [source + step * self.step_bytes for source in sources]
            columns = self.split_columns(
                next_columns or self.widen_columns(load_batch(index, first))
            )
            if self.has_resident_sources and part == first == 0:
                loaded = next_sources or [self.load_source(start, 0) for start in step_addresses]
                resident = [*map(self.widen_source, loaded)]
            raw_columns = load_batch(*next_batch) if next_sources else []
            for pixel, start in enumerate(step_addresses):
                if first == 0:
                    source = resident[pixel] if resident else self.load_source(start, part)
                    operands[pixel] = self.broadcast_source(source, part)
                for i, column in enumerate(columns, pixel * vector_count + first):
                    accumulators[i] = self.accumulate(accumulators[i], operands[pixel], column)
                if next_sources and pixel == (pixel_count - 1) // 2:
                    next_columns = self.widen_columns(raw_columns)
                if next_sources and next_batch == ((step + 1) * parts_per_step, 0):
                    next_sources[pixel] = self.load_source(start + self.step_bytes, 0)
        return next_sources + next_columns


class WideningDot(Dot):
    """One product per lane, of an 8-bit or 16-bit source and a 16-bit weight."""

    accumulator_dtype, weight_dtype = INT32, INT16
    cycles, operand_cycles, temporary_registers = 2.0, 1.0, 1

    def __init__(self, isa: IsaProperties, has_int16_sources: bool = False) -> None:
        super().__init__(isa)
        self.has_int16_sources = has_int16_sources

    def load_source(self, source: Pointer, part: int) -> Reg:
        return source.load(INT16 if self.has_int16_sources else self.isa.byte_dtype).astype(INT16)

    def interleave_rows(self, rows: Sequence[Reg]) -> list[Reg]:
        return rows[0].astype(INT16).split(self.isa.lanes)

    def accumulate(self, accumulator: Reg, operand: Reg, weights: Reg) -> Reg:
        return accumulator + operand.astype(INT32) * weights.astype(INT32)
