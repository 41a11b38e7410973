"""Arm: NEON in 32 and 64 bits, the dot product and matrix extensions, and scalar ARMv6."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from lite.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, Array, DType
from lite.ir.math import ROUNDING_BIAS
from lite_targets.cpu.compiler.codegen.values import (
    Pointer,
    Reg,
    concat_vectors,
    make_constant_vector,
)
from lite_targets.cpu.compiler.isa.base import (
    ChannelBroadcast,
    Isa,
    register_isa,
    transpose_bytes,
    zip_vectors,
)
from lite_targets.cpu.compiler.isa.chain_dot import PERMUTATION_BYTES, ChainDot
from lite_targets.cpu.compiler.isa.dot import (
    MAX_WIDENED_WEIGHT_COUNT,
    Dot,
    WideningDot,
    is_in_int8_range,
)
from lite_targets.cpu.cpus import Cpu

_MULTIPLY_LATENCY = 4


class _NeonIntrinsics(NamedTuple):
    """The intrinsics that have different names on 32-bit and 64-bit Arm."""

    narrow_to_int8: str
    narrow_to_uint8: str
    multiply_long: str
    table_extension: str


@register_isa("vfp")
class ScalarArm(Isa):
    """ARMv6 with VFP, which has no vector unit."""

    lanes, register_count, min_accumulator_count, max_unrolled_macs = 1, 12, 4, 32
    byte_dtype = INT8
    can_overlap_loads = False


@register_isa("neon")
class Neon(Isa):
    """NEON on ARMv7, and the base of its 64-bit form."""

    byte_dtype = INT8
    can_overlap_loads = False
    has_lookup = has_fast_lookup = has_widening_subtract = True
    min_accumulator_count, max_unrolled_macs = 4, 48
    lookup_lanes = 8
    intrinsics = _NeonIntrinsics(
        narrow_to_int8="llvm.arm.neon.vqmovns.v8i8",
        narrow_to_uint8="llvm.arm.neon.vqmovnsu.v8i8",
        multiply_long="llvm.arm.neon.vmulls.v8i16",
        table_extension="llvm.arm.neon.vtbx4",
    )

    def emit_float32_maximum(self, a: Reg, b: Any) -> Reg:
        return a.call_intrinsic("maximum", b)

    def emit_float32_minimum(self, a: Reg, b: Any) -> Reg:
        return a.call_intrinsic("minimum", b)

    def clamp_non_nan(self, x: Reg, low: Any, high: Any) -> Reg:
        return self.minimum(self.maximum(x, low), high)

    def quantize(
        self,
        scaled: Reg,
        max_abs: float,
        zero_points: Array,
        dtype: DType,
        broadcast_channels: ChannelBroadcast,
    ) -> tuple[Reg, Array]:
        """Round by adding a bias, which leaves the integer in the low 16 bits of each lane.

        An odd zero point in the bias would round ties to odd, so its lowest bit is added
        afterwards.
        """
        low_bits = zero_points % 2
        bias = (zero_points - low_bits + ROUNDING_BIAS).astype(FLOAT32)
        rounded = self.clamp_to_int16_range(scaled, max_abs) + broadcast_channels(bias)
        int16_values = rounded.view(INT32).astype(INT16)
        if low_bits.any():
            int16_values += broadcast_channels(low_bits.astype(INT16))
        name = self.intrinsics.narrow_to_uint8 if dtype == UINT8 else self.intrinsics.narrow_to_int8
        quantized = concat_vectors(
            [scaled.emit.call_intrinsic(name, dtype, 8, part) for part in int16_values.split(8)]
        )
        return quantized, np.arange(quantized.lanes)

    def emit_lookup(self, indices: Reg, table: Pointer) -> Reg:
        """Emit one TBX per four registers of `table`. Each replaces the `indices` in its range."""
        lanes, name = self.lookup_lanes, self.intrinsics.table_extension
        index_vectors = indices.split(lanes)
        entries = [index_vectors[0].coerce_operand(0)] * len(index_vectors)
        for start in range(0, 256, 4 * lanes):
            rows = (table + start).load(UINT8, 4 * lanes).split(lanes)
            entries = [
                table.emit.call_intrinsic(name, UINT8, lanes, old, *rows, index ^ start)
                for old, index in zip(entries, index_vectors, strict=True)
            ]
        return concat_vectors(entries).extract_lanes(0, indices.lanes)

    def multiply_bytes(self, a: Reg, b: Reg) -> Reg:
        """Return the int16 products of the eight int8 lanes of `a` and `b`."""
        return a.emit.call_intrinsic(self.intrinsics.multiply_long, INT16, 8, a, b)

    def add_pairs(self, accumulator: Reg, int16_values: Reg) -> Reg:
        """Add each adjacent pair of `int16_values` to one int32 lane of `accumulator`."""
        return accumulator.emit.call_intrinsic(
            "llvm.arm.neon.vpadals.v4i32.v8i16", INT32, 4, accumulator, int16_values
        )

    def select_integer_dot(self, weights: Array, depthwise: bool) -> Dot:
        is_symmetric = np.abs(weights).max(initial=0) <= 127
        if is_symmetric and not depthwise:
            return PairSumDot(self)
        return Int16Dot(self, has_int8_weights=is_in_int8_range(weights) and not depthwise)

    def list_chain_dots(self) -> list[ChainDot]:
        return [LongChainDot(self, length, is_permuting=False) for length in (2, 1)]

    def select_int16_dot(self) -> Dot:
        return Int16Dot(self, has_int8_weights=False, has_int16_sources=True)


@register_isa("asimd")
class Neon64(Neon):
    """Advanced SIMD on AArch64, with the dot product and matrix extensions if the CPU has them."""

    register_count = 32
    can_pair_loads = has_float16_conversion = True
    load_cycles = 0.6  # Most loads are paired.
    min_accumulator_count, min_loop_length, max_unrolled_macs = 8, 200, 384
    intrinsics = _NeonIntrinsics(
        narrow_to_int8="llvm.aarch64.neon.sqxtn.v8i8",
        narrow_to_uint8="llvm.aarch64.neon.sqxtun.v8i8",
        multiply_long="llvm.aarch64.neon.smull.v8i16",
        table_extension="llvm.aarch64.neon.tbx4.v16i8",
    )
    lookup_lanes = 16

    def __init__(self, cpu: Cpu) -> None:
        super().__init__(cpu)
        if cpu.is_in_order:
            self.load_cycles, self.max_unrolled_macs = 1.0, 160
        self.has_slow_int_conversion = not cpu.is_in_order

    def select_float_dot(self) -> Dot:
        return LaneDot(self)

    def select_integer_dot(self, weights: Array, depthwise: bool) -> Dot:
        if "asimddp" in self.cpu.features and is_in_int8_range(weights):
            return Int8Dot(self)
        if self.cpu.is_in_order:
            # With one vector pipe, the pairwise additions would take a third of the cycles.
            return Int16Dot(self, has_int8_weights=is_in_int8_range(weights) and not depthwise)
        return super().select_integer_dot(weights, depthwise)

    def select_tile_dot(self, weights: Array) -> Dot:
        dot = self.select_integer_dot(weights, depthwise=False)
        if isinstance(dot, Int16Dot) and weights.size <= MAX_WIDENED_WEIGHT_COUNT:
            return Int16Dot(self, has_int8_weights=False)
        return MatrixDot(self) if isinstance(dot, Int8Dot) and "i8mm" in self.cpu.features else dot

    def list_chain_dots(self) -> list[ChainDot]:
        if "asimddp" in self.cpu.features:
            return []
        # The operands of a longer chain leave too few registers for an in-order core's tile.
        forms = ((1 if self.cpu.is_in_order else 4, False), (2, False), (2, True))
        return [LongChainDot(self, *form) for form in forms]

    def add_pairs(self, accumulator: Reg, int16_values: Reg) -> Reg:
        return accumulator + accumulator.emit.call_intrinsic(
            "llvm.aarch64.neon.saddlp.v4i32.v8i16", INT32, 4, int16_values
        )

    def clamp(self, x: Reg, low: Any, high: Any) -> Reg:
        return x.call_intrinsic("maxnum", low).call_intrinsic("minnum", high)


class LaneDot(Dot):
    """Float32 FMLA by element, which takes its source from any lane of a register."""

    depth = 4
    has_resident_sources = True

    def load_source(self, source: Pointer, part: int) -> Reg:
        return source.load(FLOAT32, 4)

    def broadcast_source(self, loaded: Reg, part: int) -> Reg:
        return loaded.shuffle([part] * 4)


class Int16Dot(WideningDot):
    """16-bit products. With `has_int8_weights`, weights are widened after they are loaded."""

    depth = 8
    operand_cycles, temporary_registers = 0.125, 0
    has_resident_sources = True

    def __init__(self, isa: Isa, has_int8_weights: bool, has_int16_sources: bool = False) -> None:
        super().__init__(isa, has_int16_sources)
        self.weight_dtype = INT8 if has_int8_weights else INT16
        self.cycles = 1.15 if has_int8_weights else 1.0

    def load_raw_columns(self, address: Pointer, count: int) -> list[Reg]:
        loaded = address.load(self.weight_dtype, 4 * count)
        # LLVM would split a pair of vectors into two loads, and move each to its first use.
        return [loaded.make_opaque() if count == 2 and isinstance(self.isa, Neon64) else loaded]

    def widen_columns(self, loaded: list[Reg]) -> list[Reg]:
        int16_values = loaded[0].astype(INT16)
        return [
            int16_values.make_opaque()
            if int16_values.lanes == 8 and self.is_software_pipelined
            else int16_values
        ]

    def load_source(self, source: Pointer, part: int) -> Reg:
        return source.load(INT16 if self.has_int16_sources else INT8, 8)

    def widen_source(self, loaded: Reg) -> Reg:
        return loaded.astype(INT16)

    def broadcast_source(self, loaded: Reg, part: int) -> Reg:
        return self.widen_source(loaded).shuffle([part] * 4)


class Int8Dot(Dot):
    """SDOT: four products of signed bytes per lane."""

    accumulator_dtype, weight_dtype = INT32, INT8
    width, depth = 4, 16
    has_resident_sources = True
    odd_panel_cycles = 3.0

    def load_source(self, source: Pointer, part: int) -> Reg:
        return source.load(INT8, self.depth).view(INT32)

    def broadcast_source(self, loaded: Reg, part: int) -> Reg:
        return loaded.shuffle([part] * 4)

    def interleave_rows(self, rows: Sequence[Reg]) -> list[Reg]:
        return transpose_bytes(rows)

    def accumulate(self, accumulator: Reg, operand: Reg, weights: Reg) -> Reg:
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return accumulator.emit.call_intrinsic(
            name, INT32, 4, accumulator, weights, operand.view(INT8)
        )


def _separate_pairs(weights: Array) -> Array:
    """Pack each `[lanes, 4]` block of `weights`: all lanes' first pairs, then their second ones."""
    return weights.reshape(*weights.shape[:-1], 2, 2).swapaxes(-2, -3).astype(INT8)


def _broadcast_pairs(pairs: Reg, first: int) -> Reg:
    """Return four copies of the 16-bit lane `first` of `pairs`, then four of the next, as bytes."""
    return concat_vectors([pairs.shuffle([first + i] * 4).view(INT8) for i in (0, 1)])


class PairSumDot(Dot):
    """Four int8 products per lane in three instructions: SMULL, SMLAL and SADALP.

    The sum of two products fits in 16 bits only if no weight is -128.
    """

    isa: Neon
    accumulator_dtype, weight_dtype = INT32, INT8
    width, depth = 4, 4
    cycles, operand_cycles, temporary_registers = 3.0, 1.0, 2

    def pack_weights(self, weights: Array) -> Array:
        return _separate_pairs(weights)

    def load_source(self, source: Pointer, part: int) -> Reg:
        four_bytes = source.load(INT32, alignment=1)
        return (
            four_bytes.insert_into_vector(4)
            if isinstance(self.isa, Neon64)
            else four_bytes.view(INT16)
        )

    def broadcast_source(self, loaded: Reg, part: int) -> Reg:
        if not isinstance(self.isa, Neon64):
            return _broadcast_pairs(loaded, 0)
        # With both pairs in one register, SMULL2 multiplies the high halves without a move.
        order = make_constant_vector(loaded.emit, [0, 1] * 4 + [2, 3] * 4, INT8)
        name = "llvm.aarch64.neon.tbl1.v16i8"
        return loaded.emit.call_intrinsic(name, INT8, 16, loaded.view(INT8), order)

    def accumulate(self, accumulator: Reg, operand: Reg, weights: Reg) -> Reg:
        first, second = map(self.isa.multiply_bytes, weights.split(8), operand.split(8))
        return self.isa.add_pairs(accumulator, first + second)


class LongChainDot(ChainDot):
    """SMULL, a chain of SMLAL, and one SADALP. The layout is that of `PairSumDot`.

    With sources down to -128, the magnitudes of the weights of a sum may add up to 255.
    """

    isa: Neon
    max_magnitude, max_conflict_rate = 255, 0.3
    max_vector_count, operand_cycles = 8, 1.0

    def __init__(self, isa: Neon, chain_length: int, is_permuting: bool) -> None:
        super().__init__(isa, chain_length, is_permuting)
        # With one vector pipe, SADALP takes two cycles. ARMv7 has too few registers to interleave.
        self._is_interleaved = isa.cpu.is_in_order and isinstance(isa, Neon64)
        self.cycles = 2 + (1 + self._is_interleaved) / chain_length + 0.1 * is_permuting
        if not isinstance(isa, Neon64):
            self.cycles -= 0.2  # `PairSumDot` spills there.

    def count_operand_registers(self, pixel_count: int) -> int:
        batch_size = self._count_batch_vectors(pixel_count)
        part_registers = pixel_count + batch_size + isinstance(self.isa, Neon64)
        return part_registers * self.chain_length + pixel_count * batch_size

    def _count_batch_vectors(self, pixel_count: int) -> int:
        """Return how many vectors to interleave, so that an in-order core waits for no result."""
        return -(-_MULTIPLY_LATENCY // pixel_count) if self._is_interleaved else 1

    def pack_weights(self, weights: Array) -> Array:
        return _separate_pairs(weights)

    def get_sum_indices(self) -> Array:
        return np.arange(self.depth).reshape(-1, 2).T

    def compute_magnitudes(self, weights: Array) -> Array:
        return np.abs(weights)[None]

    def multiply_tile(
        self,
        sources: Sequence[Pointer],
        weights: Pointer,
        accumulators: list[Reg],
        part_count: int,
        preloaded: Sequence[Reg] = (),
    ) -> list[Reg]:
        size, vector_count = self.weight_bytes, len(accumulators) // len(sources)
        # The 32-bit back end would multiply all vectors at once, and spill the accumulators.
        is_ordered = not isinstance(self.isa, Neon64)

        def load_parts(vector: int) -> list[Reg]:
            start = weights + vector * part_count * size
            load = Pointer.load_volatile if is_ordered else Pointer.load
            return [load(start + part * size, INT8, size) for part in range(part_count)]

        step, vectors = self._count_batch_vectors(len(sources)), range(vector_count)
        batches = [vectors[first : first + step] for first in vectors[::step]]
        columns = {vector: load_parts(vector) for vector in batches[0]}
        operands = self._load_operands(
            sources, load_parts(vector_count) if self.is_permuting else []
        )
        get_halves = functools.cache(lambda vector: vector.split(8))
        for batch, next_batch in pairwise([*batches, range(0)]):
            sums: dict[int, Reg] = {}
            for part, half, vector, pixel in product(
                range(part_count), (0, 1), batch, range(len(sources))
            ):
                factors = columns[vector][part], operands[part][pixel]
                term = self.isa.multiply_bytes(*(get_halves(x)[half] for x in factors))
                index = pixel * vector_count + vector
                sums[index] = (sums[index] + term if index in sums else term).make_opaque(
                    is_ordered
                )
            columns = {vector: load_parts(vector) for vector in next_batch}
            for index, total in sums.items():
                widened = self.isa.add_pairs(accumulators[index], total)
                accumulators[index] = widened.make_opaque(True) if is_ordered else widened
        return []

    def _load_operands(self, sources: Sequence[Pointer], orders: list[Reg]) -> list[list[Reg]]:
        """Return the operand of each part and each of `sources`, permuted by any `orders`."""
        emitter, size, parts = sources[0].emit, self.weight_bytes, range(self.chain_length)
        block_bytes = PERMUTATION_BYTES if orders else self.depth
        blocks = [
            x.load(INT8, block_bytes)
            if block_bytes > 4
            else x.load(INT32, alignment=1).insert_into_vector(2).view(INT8)
            for x in sources
        ]
        if not isinstance(self.isa, Neon64):
            # LLVM would otherwise use VTBL, with one more register for each pair.
            pairs = [x.view(INT16).make_opaque() for x in blocks]
            return [[_broadcast_pairs(x, 2 * part) for x in pairs] for part in parts]
        indices = np.arange(self.depth).reshape(-1, 1, self.width).repeat(self.isa.lanes, 1)
        orders = orders or [
            make_constant_vector(emitter, x.ravel(), INT8) for x in _separate_pairs(indices)
        ]
        name, tables = "llvm.aarch64.neon.tbl1.v16i8", [x.extract_lanes(0, size) for x in blocks]
        return [
            [emitter.call_intrinsic(name, INT8, size, table, order) for table in tables]
            for order in orders
        ]


def _transpose_halves(a: Reg, b: Reg) -> list[Reg]:
    """Return the low halves of `a` and `b`, and their high halves."""
    low, high = zip_vectors(a.make_opaque(), b.make_opaque(), np.int64)
    # LLVM computes `low` by inserting into `a`, which needs a copy unless that is its last use.
    high = high.make_opaque(is_ordered=True)
    return [low.make_opaque(is_ordered=True).view(a.dtype), high.view(a.dtype)]


class MatrixDot(Dot):
    """SMMLA: two pixels by two channels by eight bytes in one instruction.

    During `multiply_tile`, each accumulator contains two channels of each of two pixels.
    """

    accumulator_dtype, weight_dtype = INT32, INT8
    width, depth, pixel_multiple = 8, 16, 2
    operand_cycles, regroup_cycles, odd_panel_cycles = 0.5, 1.0, 3.0
    has_resident_sources = True

    def get_accumulator_channels(self, source_index: int) -> Array:
        return np.array([0, 1, 0, 1]) + source_index % 2 * 2

    def regroup_accumulators(self, accumulators: list[Reg], vector_count: int) -> list[Reg]:
        regrouped = list(accumulators)
        for start in range(0, len(accumulators), 2 * vector_count):
            for index in range(start, start + vector_count):
                pair = slice(index, index + vector_count + 1, vector_count)
                regrouped[pair] = _transpose_halves(*accumulators[pair])
        return regrouped

    def multiply_tile(
        self,
        sources: Sequence[Pointer],
        weights: Pointer,
        accumulators: list[Reg],
        part_count: int,
        preloaded: Sequence[Reg] = (),
    ) -> list[Reg]:
        vector_count, name = (
            len(accumulators) // len(sources),
            "llvm.aarch64.neon.smmla.v4i32.v16i8",
        )
        get_weight_address = self._make_address_function(
            weights, part_count * vector_count * self.weight_bytes
        )
        operands: list[list[Reg]] = []
        for part in range(part_count):
            if part % 2 == 0:
                # LLVM would spill the rows that overlapping windows read again in a later step.
                weights.emit.invalidate_loads()
                rows = [(source + 8 * part).load(INT8, 16) for source in sources]
                operands = [*map(_transpose_halves, rows[::2], rows[1::2])]
            for vector in range(vector_count):
                address = get_weight_address((part * vector_count + vector) * self.weight_bytes)
                for half, column in enumerate(address.load(INT8, 32).split(16)):
                    for pair, operand in enumerate(operands):
                        accumulator_index = (2 * pair + half) * vector_count + vector
                        source_bytes = operand[part % 2]
                        accumulators[accumulator_index] = column.emit.call_intrinsic(
                            name, INT32, 4, accumulators[accumulator_index], source_bytes, column
                        )
        return []
