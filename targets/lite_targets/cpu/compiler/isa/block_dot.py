"""The integer sums of one block of narrow weights and int8 inputs, on each instruction set.

A step multiplies four inputs by four weights in each 32-bit lane. The inputs are at least -127.
"""

from collections.abc import Callable, Sequence

import numpy as np

from lite.dtypes import INT8, INT16, INT32, UINT8
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg
from lite_targets.cpu.compiler.isa.arm import Int8Dot, MatrixDot, Neon, PairSumDot
from lite_targets.cpu.compiler.isa.base import Isa, zip_vectors
from lite_targets.cpu.compiler.isa.x86 import X86, VnniDot

STEP_DEPTH = 4
_MAX_INPUT = 127


class BlockDot:
    """The portable form: sums of two products in 16 bits, which are widened as rarely as possible.

    The narrower the weights, the more steps can be added before those sums could overflow.
    """

    has_adjacent_pairs = False
    """Whether a lane's four weights are adjacent, rather than a pair in each half of the vector."""

    def __init__(self, isa: Isa, bits: int) -> None:
        self.isa, self.bits = isa, bits
        self.weight_offset = 128 if bits == 8 else 0
        """It is subtracted from the unsigned weights, so that they fit in int8."""
        max_weight = self.weight_offset or 2**bits - 1
        self.chain_length = (2**15 - 1) // (2 * max_weight * _MAX_INPUT)
        """The number of steps whose sum fits in 16 bits."""
        self.vector_count = 2 if isa.lanes >= 8 or isa.register_count < 32 else 4
        """The vectors of output channels in a tile."""
        self.tile_rows = max(isa.register_count // (2 * self.vector_count), 1)
        """The input rows in a tile."""

    def multiply_block(
        self,
        sums: list[list[Reg]],
        sources: Sequence[Pointer],
        load_weights: Callable[[int], list[Reg]],
        step_count: int,
    ) -> None:
        """Add each of `sources` times each vector of `load_weights(step)` to the int32 `sums`."""
        for first in range(0, step_count, self.chain_length):
            steps = range(first, min(first + self.chain_length, step_count))
            # The weights of a short chain stay in registers, so that few sums are pending.
            resident = {step: load_weights(step) for step in steps} if len(steps) <= 2 else {}
            chains: dict[tuple[int, int], Reg] = {}
            pairs = [(step, row) for step in steps for row in range(len(sources))]
            for step, row in sorted(pairs, key=lambda pair: pair[1]) if resident else pairs:
                if resident or not row:
                    weights = resident.get(step) or load_weights(step)
                operand = self.load_operand(sources[row], step)
                for column, vector in enumerate(weights):
                    chain = self.multiply_pairs(vector, operand, chains.get((row, column)))
                    chains[row, column] = chain
                    if step == steps[-1]:
                        sums[row][column] = self.add_pairs(sums[row][column], chain)

    def arrange_group(self, steps: list[list[Reg]]) -> list[Reg]:
        """Return the vectors of weights of all `steps` in the order that `multiply_group` reads."""
        return [vector for step in steps for vector in step]

    def multiply_group(
        self, sums: list[list[Reg]], sources: Sequence[Pointer], group: Pointer, step_count: int
    ) -> None:
        """Like `multiply_block`, for a tile and the result of `arrange_group` stored at `group`."""
        self.multiply_block(sums, sources, lambda step: self.load_step(group, step), step_count)

    def load_step(self, weights: Pointer, step: int) -> list[Reg]:
        """Load the vectors of `step` from `weights`, for a tile that cannot load them early."""
        size, count = STEP_DEPTH * self.isa.lanes, self.vector_count
        # LLVM does not pair volatile loads.
        load = Pointer.load if self.isa.can_pair_loads else Pointer.load_volatile
        addresses = [weights + (step * count + index) * size for index in range(count)]
        return [load(x, UINT8, size, min(size, ALIGNMENT // 4)) for x in addresses]

    def load_operand(self, source: Pointer, step: int) -> Reg:
        """Return the inputs of `step`, repeated to match a vector of weights."""
        lanes = self.isa.lanes
        inputs = (source + STEP_DEPTH * step).load(INT8, STEP_DEPTH)
        return inputs.shuffle([0, 1] * lanes + [2, 3] * lanes)

    def multiply_pairs(self, weights: Reg, operand: Reg, chain: Reg | None) -> Reg:
        """Return the int16 sums of two products, two for each lane, added to any `chain`."""
        products = weights.view(INT8).astype(INT16) * operand.astype(INT16)
        first, second = products.split(2 * self.isa.lanes)
        return (first if chain is None else chain + first) + second

    def add_pairs(self, accumulator: Reg, chain: Reg) -> Reg:
        """Add each adjacent pair of the int16 `chain` to one lane of `accumulator`."""
        even, odd = (chain.shuffle(np.arange(i, chain.lanes, 2)).astype(INT32) for i in (0, 1))
        return accumulator + even + odd


class _NeonBlockDot(BlockDot):
    """SMULL and SMLAL."""

    isa: Neon

    def load_operand(self, source: Pointer, step: int) -> Reg:
        dot = PairSumDot(self.isa)
        return dot.broadcast_source(dot.load_source(source + STEP_DEPTH * step, 0), 0)

    def multiply_pairs(self, weights: Reg, operand: Reg, chain: Reg | None) -> Reg:
        first, second = map(self.isa.multiply_bytes, weights.view(INT8).split(8), operand.split(8))
        return (first if chain is None else chain + first) + second

    def add_pairs(self, accumulator: Reg, chain: Reg) -> Reg:
        return self.isa.add_pairs(accumulator, chain)


class _Avx2BlockDot(BlockDot):
    """VPMADDUBSW, on unsigned weights. With 8 bits, the bound on input pairs avoids saturation."""

    isa: X86
    has_adjacent_pairs = True

    def __init__(self, isa: Isa, bits: int) -> None:
        super().__init__(isa, bits)
        self.weight_offset = 0

    def load_operand(self, source: Pointer, step: int) -> Reg:
        inputs = (source + STEP_DEPTH * step).load_volatile(INT32)
        return inputs.splat(self.isa.lanes).view(INT8)

    def multiply_pairs(self, weights: Reg, operand: Reg, chain: Reg | None) -> Reg:
        emit, lanes, weights = weights.emit, self.isa.lanes, weights.view(INT8)
        name = "avx2.pmadd.ub.sw" if lanes == 8 else "avx512.pmaddubs.w.512"
        products = emit.call_intrinsic(f"llvm.x86.{name}", INT16, 2 * lanes, weights, operand)
        # LLVM would reassociate the additions, and spill the products.
        return products if chain is None else (chain + products).make_opaque()

    def add_pairs(self, accumulator: Reg, chain: Reg) -> Reg:
        return accumulator + self.isa.emit_instruction(
            "pmaddwd", INT32, chain, chain.coerce_operand(1)
        )


class _DirectBlockDot(BlockDot):
    """An instruction that adds four products to each 32-bit lane: SDOT or VPDPBUSD."""

    has_adjacent_pairs = True

    def __init__(self, isa: Isa, bits: int) -> None:
        super().__init__(isa, bits)
        self._dot = VnniDot(isa) if isinstance(isa, X86) else Int8Dot(isa)
        self.weight_offset *= isinstance(self._dot, Int8Dot)
        self.tile_rows = max(self.tile_rows * 3 // 4, 4)

    def multiply_block(
        self,
        sums: list[list[Reg]],
        sources: Sequence[Pointer],
        load_weights: Callable[[int], list[Reg]],
        step_count: int,
    ) -> None:
        dot = self._dot
        loaded: dict[int, Reg] = {}
        for step in range(step_count):
            weights, part = load_weights(step), step % (dot.depth // STEP_DEPTH)
            for row, source in enumerate(sources):
                if not part:
                    loaded[row] = dot.load_source(source + STEP_DEPTH * step, 0)
                operand = dot.broadcast_source(loaded[row], part).view(INT8)
                sums[row] = [
                    self._accumulate(total, vector, operand)
                    for total, vector in zip(sums[row], weights, strict=True)
                ]

    def _accumulate(self, total: Reg, weights: Reg, operand: Reg) -> Reg:
        # `accumulate` takes first what VPDPBUSD reads as unsigned, and what SDOT reads by lane.
        if isinstance(self._dot, Int8Dot):
            return self._dot.accumulate(total, operand, weights.view(INT8))
        return self._dot.accumulate(total, weights.view(UINT8), operand)


class _MatrixBlockDot(_DirectBlockDot):
    """SMMLA for the tiles of unpacked groups, where it replaces two steps of SDOT."""

    def arrange_group(self, steps: list[list[Reg]]) -> list[Reg]:
        return [
            half.view(UINT8)
            for even, odd in zip(steps[::2], steps[1::2], strict=True)
            for first, second in zip(even, odd, strict=True)
            for half in zip_vectors(first, second, INT32)
        ]

    def multiply_group(
        self, sums: list[list[Reg]], sources: Sequence[Pointer], group: Pointer, step_count: int
    ) -> None:
        dot, count = MatrixDot(self.isa), self.vector_count
        # Regrouping is its own inverse.
        totals = dot.regroup_accumulators([total for row in sums for total in row], count)
        dot.multiply_tile(sources, group, totals, step_count // 2)
        totals = dot.regroup_accumulators(totals, count)
        sums[:] = [totals[start : start + count] for start in range(0, len(totals), count)]


def select_block_dot(isa: Isa, bits: int) -> BlockDot:
    """Return the fastest block product of `isa` for unsigned weights of `bits`."""
    if isinstance(isa, X86) and isa.lanes >= 8:
        return (_DirectBlockDot if isa.has_vnni else _Avx2BlockDot)(isa, bits)
    if "i8mm" in isa.cpu.features:
        return _MatrixBlockDot(isa, bits)
    if isinstance(isa, Neon):
        return (_DirectBlockDot if "asimddp" in isa.cpu.features else _NeonBlockDot)(isa, bits)
    return BlockDot(isa, bits)
