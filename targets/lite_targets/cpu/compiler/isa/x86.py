"""x86-64: SSE2, AVX2 and AVX-512, each with VNNI where the CPU has it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, Array, DType
from lite_targets.cpu.compiler.codegen.quantized_storage import (
    convert_signedness,
    emit_convert_signedness,
)
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg, concat_vectors
from lite_targets.cpu.compiler.isa.base import (
    ChannelBroadcast,
    Isa,
    register_isa,
    transpose_bytes,
    zip_vectors,
)
from lite_targets.cpu.compiler.isa.chain_dot import PERMUTATION_BYTES, ChainDot
from lite_targets.cpu.compiler.isa.dot import Dot, is_in_int8_range
from lite_targets.cpu.cpus import Cpu

# LLVM's name for each instruction, by the number of 32-bit lanes in a register.
_INTRINSICS = {
    "cvtps2dq": {4: "sse2.cvtps2dq", 8: "avx.cvt.ps2dq.256"},
    "max": {4: "sse.max.ps", 8: "avx.max.ps.256", 16: "avx512.max.ps.512"},
    "min": {4: "sse.min.ps", 8: "avx.min.ps.256", 16: "avx512.min.ps.512"},
    "packssdw": {4: "sse2.packssdw.128", 8: "avx2.packssdw", 16: "avx512.packssdw.512"},
    "packuswb": {4: "sse2.packuswb.128", 8: "avx2.packuswb", 16: "avx512.packuswb.512"},
    "pmaddubsw": {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"},
    "pshufb": {4: "ssse3.pshuf.b.128", 8: "avx2.pshuf.b", 16: "avx512.pshuf.b.512"},
    "pmaddwd": {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"},
    "vpdpbusd": {8: "avx512.vpdpbusd.256", 16: "avx512.vpdpbusd.512"},
}
_CURRENT_ROUNDING = 4


@register_isa("sse2")
class X86(Isa):
    """The widest of SSE2, AVX2 and AVX-512 that `cpu` has."""

    has_load_clustering = has_prefetch = True

    def __init__(self, cpu: Cpu) -> None:
        super().__init__(cpu)
        self.lanes = 16 if "avx512bw" in cpu.features else 8 if "avx2" in cpu.features else 4
        self.register_count = 32 if self.lanes == 16 else 16
        self.has_vnni = {16: "avx512_vnni", 8: "avx_vnni"}.get(self.lanes) in cpu.features
        if "ssse3" in cpu.features:  # Weights are bytes, and a file has no 32-bit code beside them.
            self.max_weight_growth = 0.65
        self.has_float16_conversion = "f16c" in cpu.features
        self.has_lookup, self.has_fast_lookup = self.lanes >= 8, "avx512vbmi" in cpu.features
        if (
            self.lanes < 16
        ):  # Broadcasts are separate instructions; a cache line has several vectors.
            self.load_cycles, self.stream_cycles = 1.25, 1.0

    def get_function_attributes(self) -> list[str]:
        return [*super().get_function_attributes(), f'"prefer-vector-width"="{32 * self.lanes}"']

    def emit_instruction(self, name: str, dtype: Any, *operands: Reg) -> Reg:
        """Emit the instruction `name` of `_INTRINSICS`, which returns one register of `dtype`."""
        lanes = 4 * self.lanes // np.dtype(dtype).itemsize
        intrinsic = f"llvm.x86.{_INTRINSICS[name][self.lanes]}"
        return operands[0].emit.call_intrinsic(intrinsic, dtype, lanes, *operands)

    def select_integer_dot(self, weights: Array, depthwise: bool) -> Dot:
        return (
            VnniDot(self) if self.has_vnni and is_in_int8_range(weights) else WidenedPairDot(self)
        )

    def list_chain_dots(self) -> list[ChainDot]:
        if self.has_vnni or "ssse3" not in self.cpu.features:
            return []
        forms = ((4, False), (2, False), (2, True), (1, False), (1, True))
        return [BytePairDot(self, *form) for form in forms]

    def select_int16_dot(self) -> Dot:
        return Int16Dot(self)

    def emit_float32_maximum(self, a: Reg, b: Any) -> Reg:
        if self._is_full_vector(a):
            return self._emit_extremum("max", a, b)
        return super().emit_float32_maximum(a, b)

    def emit_float32_minimum(self, a: Reg, b: Any) -> Reg:
        if self._is_full_vector(a):
            return self._emit_extremum("min", a, b)
        return super().emit_float32_minimum(a, b)

    def _is_full_vector(self, x: Reg) -> bool:
        """Return whether the float32 `x` fills a whole number of registers."""
        return x.lanes > 0 == x.lanes % self.lanes

    def _emit_extremum(self, name: str, a: Reg, b: Any) -> Reg:
        """Emit the IEEE minimum or maximum, as `name` selects, of `a` and `b`.

        The instruction returns its second operand if either is NaN or both are zero. Unless `b` is
        a constant, it is therefore emitted in both operand orders, and the bits are combined.
        """
        rounding = [a.emit.make_literal(_CURRENT_ROUNDING, INT32)] * (self.lanes == 16)

        def emit_per_register(first: Reg, second: Reg) -> Reg:
            pairs = zip(first.split(self.lanes), second.split(self.lanes), strict=True)
            return concat_vectors(
                [self.emit_instruction(name, FLOAT32, *pair, *rounding) for pair in pairs]
            )

        if not isinstance(b, Reg):
            return emit_per_register(a.coerce_operand(b), a)
        forward, backward = (
            emit_per_register(*pair).view(INT32)
            for pair in ((a, a.coerce_operand(b)), (a.coerce_operand(b), a))
        )
        union = forward | backward  # This preserves NaN, and the sign of min(-0, +0).
        return (union if name == "min" else union & (forward & backward | 2**31 - 1)).view(FLOAT32)

    def quantize(
        self,
        scaled: Reg,
        max_abs: float,
        zero_points: Array,
        dtype: DType,
        broadcast_channels: ChannelBroadcast,
    ) -> tuple[Reg, Array]:
        # The conversion already maps NaN and large negative values to the minimum int32.
        scaled = scaled if max_abs < 2**30 else self.minimum(scaled, 2.0**15)
        zero_points = convert_signedness(zero_points, dtype, UINT8)
        rounded = concat_vectors([self._round_to_int32(part) for part in scaled.split(self.lanes)])
        if zero_points.any():
            rounded += broadcast_channels(zero_points)
        parts = rounded.split(self.lanes)
        low = self.emit_instruction("packssdw", INT16, parts[0], parts[:2][-1])
        high = (
            self.emit_instruction("packssdw", INT16, parts[2], parts[-1]) if len(parts) > 2 else low
        )
        quantized = self.emit_instruction("packuswb", UINT8, low, high)
        return emit_convert_signedness(quantized, dtype), np.argsort(self.get_unpacked_order())

    def _round_to_int32(self, x: Reg) -> Reg:
        """Convert one register `x` to int32, rounding to nearest even."""
        if self.lanes < 16:
            return self.emit_instruction("cvtps2dq", INT32, x)
        make_literal = x.emit.make_literal
        options = (
            make_literal(0, INT32, 16),
            make_literal(-1, INT16),
            make_literal(_CURRENT_ROUNDING, INT32),
        )
        return x.emit.call_intrinsic("llvm.x86.avx512.mask.cvtps2dq.512", INT32, 16, x, *options)

    def get_unpacked_order(self) -> Array:
        """Packing works within 128-bit blocks."""
        return np.arange(4 * self.lanes).reshape(-1, 4, 4).transpose(1, 0, 2).ravel()

    def prepare_transpose(self, x: Reg) -> Reg:
        """Make `x` opaque, since LLVM would otherwise load its lanes one by one."""
        register_lanes = 4 * self.lanes // x.dtype.itemsize
        if x.lanes % register_lanes or x.dtype.kind == "b":
            return x
        return concat_vectors([part.make_opaque() for part in x.split(register_lanes)])

    def pack_lookup_table(self, table: Array) -> Array:
        """For PSHUFB, each row of 16 entries is XORed with the previous row of its half."""
        if self.has_fast_lookup:
            return table
        rows = table.reshape(2, 8, 16)
        return (rows ^ np.pad(rows[:, :-1], [(0, 0), (1, 0), (0, 0)])).ravel()

    def emit_lookup(self, indices: Reg, table: Pointer) -> Reg:
        if not self.has_fast_lookup:
            # LLVM would hoist the rows out of the loop, and spill them.
            table = table.mark_variable()
            indices.emit.invalidate_loads()
            entries = self._emit_shuffle_lookup(indices.extract_lanes(0, 4 * self.lanes), table)
            return entries.extract_lanes(0, indices.lanes)
        quarters = [(table + start).load(UINT8, 64) for start in range(0, 256, 64)]
        padded_indices = indices.extract_lanes(0, 64)
        low, high = (
            indices.emit.call_intrinsic(
                "llvm.x86.avx512.vpermi2var.qi.512", UINT8, 64, a, padded_indices, b
            )
            for a, b in (quarters[:2], quarters[2:])
        )
        return (padded_indices.view(INT8) < 0).select(high, low).extract_lanes(0, indices.lanes)

    def _emit_shuffle_lookup(self, indices: Reg, table: Pointer) -> Reg:
        """Look up `indices` in both halves of `table`, with one PSHUFB per row, and select one.

        PSHUFB returns zero for a negative index, so the rows up to that of an index contribute to
        the XOR, which cancels all but the last.
        """
        masks, halves = indices & 0x7F, [indices.coerce_operand(0)] * 2
        for start in range(0, 128, 16):
            for half in (0, 1):
                row = (table + 128 * half + start).load(UINT8, 16)
                repeated = row.shuffle(np.arange(indices.lanes) % 16)
                halves[half] ^= self.emit_instruction("pshufb", UINT8, repeated, masks)
            masks, *halves = (x.make_opaque() for x in (masks - 16, *halves))
        return (indices.view(INT8) < 0).select(halves[1], halves[0])

    def emit_spin_hint(self, emit: Any) -> None:
        emit.call_intrinsic("llvm.x86.sse2.pause", None, 0)


class VnniDot(Dot):
    """VPDPBUSD: four products of unsigned and signed bytes per lane, without saturation."""

    isa: X86
    accumulator_dtype, weight_dtype = INT32, INT8
    width = depth = 4

    def load_source(self, source: Pointer, part: int) -> Reg:
        return source.load(INT32, alignment=1)

    def interleave_rows(self, rows: Sequence[Reg]) -> list[Reg]:
        return transpose_bytes(rows)

    def get_channel_order(self) -> Array:
        return self.isa.get_unpacked_order()

    def accumulate(self, accumulator: Reg, operand: Reg, weights: Reg) -> Reg:
        return self.isa.emit_instruction(
            "vpdpbusd", INT32, accumulator, operand.view(UINT8), weights
        )


class Int16Dot(VnniDot):
    """PMADDWD: two 16-bit products per lane."""

    weight_dtype, has_int16_sources = INT16, True
    width = depth = 2
    cycles, temporary_registers = 1.2, 1

    def accumulate(self, accumulator: Reg, operand: Reg, weights: Reg) -> Reg:
        return accumulator + self.isa.emit_instruction(
            "pmaddwd", INT32, operand.view(INT16), weights
        )


class WidenedPairDot(Int16Dot):
    """PMADDWD on bytes that are widened first, because the 8-bit PMADDUBSW saturates."""

    has_int16_sources, depth = False, 4
    operand_cycles, temporary_registers = 0.6, 2

    def get_part_indices(self) -> Array:
        return np.array([[0, 2], [1, 3]])

    def load_source(self, source: Pointer, part: int) -> Reg:
        return (source + part).load(INT32, alignment=1)

    def broadcast_source(self, loaded: Reg, part: int) -> Reg:
        return loaded.splat(self.isa.lanes).view(INT16) & 0xFF

    def interleave_rows(self, rows: Sequence[Reg]) -> list[Reg]:
        pairs = zip_vectors(rows[0], rows[1], UINT8)
        return [
            int16_values
            for pair in pairs
            for int16_values in zip_vectors(pair, pair.coerce_operand(0), UINT8)
        ]


class BytePairDot(ChainDot):
    """PMADDUBSW: two products of unsigned and signed bytes in 16 bits. PMADDWD widens the sums.

    With sources up to 255, the positive weights of a sum may add up to 128, as may the negative.
    """

    isa: X86
    max_magnitude, has_memory_operands = 128, True
    max_vector_count = 4  # The vectors of a panel share their permutations and residual parts.

    def __init__(self, isa: X86, chain_length: int, is_permuting: bool) -> None:
        super().__init__(isa, chain_length, is_permuting)
        self.cycles, self.operand_cycles = 1.1 + 0.8 / chain_length, 0.4 * is_permuting
        self.max_conflict_rate = 0.48 if chain_length == 1 else 0.24

    def count_operand_registers(self, pixel_count: int) -> int:
        return (1 + self.is_permuting) * self.chain_length + 2 + (self.chain_length > 1)

    def get_sum_indices(self) -> Array:
        return np.arange(self.depth).reshape(-1, 2, 2).swapaxes(0, 1).reshape(2, -1)

    def compute_magnitudes(self, weights: Array) -> Array:
        return np.maximum(np.stack([weights, -weights]), 0)

    def multiply_tile(
        self,
        sources: Sequence[Pointer],
        weights: Pointer,
        accumulators: list[Reg],
        part_count: int,
        preloaded: Sequence[Reg] = (),
    ) -> list[Reg]:
        isa, size, vector_count = self.isa, self.weight_bytes, len(accumulators) // len(sources)
        ones = weights.emit.make_literal(1, INT16, 2 * isa.lanes)

        @functools.cache
        def get_address(part: int, vector: int) -> Pointer:
            return Pointer(weights.emit, (weights + (vector * part_count + part) * size).ir)

        def load_vector(part: int, vector: int) -> Reg:
            # A volatile load is not shared between pixels, so it becomes a memory operand.
            return get_address(part, vector).load_volatile(INT8, size, alignment=16)

        def load_operand(source: Pointer, part: int) -> Reg:
            if not self.is_permuting:
                return (source + 4 * part).load(INT32, alignment=1).splat(isa.lanes).view(UINT8)
            block = source.load(UINT8, PERMUTATION_BYTES)
            repeated = block.shuffle(np.arange(size) % PERMUTATION_BYTES)
            indices = get_address(part, vector_count).load(INT8, size, alignment=16)
            return isa.emit_instruction("pshufb", UINT8, repeated, indices)

        for pixel, source in enumerate(sources):
            operands = [load_operand(source, part) for part in range(part_count)]
            for vector in range(vector_count):
                sums = sum(
                    isa.emit_instruction("pmaddubsw", INT16, operand, load_vector(part, vector))
                    for part, operand in enumerate(operands)
                )
                assert isinstance(sums, Reg)
                widened = isa.emit_instruction("pmaddwd", INT32, sums, ones)
                accumulators[pixel * vector_count + vector] += widened
        return []
