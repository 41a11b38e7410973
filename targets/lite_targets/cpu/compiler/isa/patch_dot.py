"""Multiply-accumulate strategies whose accumulators are general registers, for microcontrollers.

The source window of each pixel of a tile is first copied to a patch, in the form that the
multiplying instruction needs. The 8-bit weights are read in place. Loads in the reduction are
volatile, because LLVM would otherwise cluster them and spill the accumulators.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from lite.dtypes import INT8, INT16, INT32, UINT8, Array
from lite.ir.extent import round_up
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg

Accumulators: TypeAlias = dict[tuple[int, int], Reg]
"""The sum of each pixel and channel of a tile. One that is absent is zero."""


class PatchDot:
    """One product per instruction, of unsigned bytes, which Thumb-1 loads with constant offsets.

    A step multiplies `depth` elements of each patch with the weights of each channel of a tile.
    """

    depth = 1
    element_bytes = 1
    copy_length = 1
    """The number of source elements that `emit_copy` reads."""
    max_unrolled_steps = 8
    source_offset = 128
    """What a patch adds to each int8 source element."""
    can_read_in_place = False
    """Whether a contiguous window needs no copy."""
    reduction_overhead = 0.0
    """The instructions per output of `finalize_accumulators`."""

    def __init__(self, weight_offset: int = 0, register_count: int = 14) -> None:
        self.weight_offset, self._register_count = weight_offset, register_count
        """What is added to each stored weight. The kernel subtracts its products again."""

    def list_tiles(self) -> Iterator[tuple[int, int]]:
        """Yield the pixel count and the channel count of each tile that fits in registers."""
        for pixels in range(1, 4):
            # Two addresses, one source per pixel, and one weight or product.
            if (channels := (self._register_count - 3 - pixels) // pixels) >= pixels:
                yield pixels, min(channels, 8)

    def count_step_instructions(self, pixels: int, channels: int) -> float:
        has_fused_add = self._register_count > 8
        return pixels + channels + pixels * channels * (1 if has_fused_add else 2)

    def get_element_order(self, length: int) -> Array:
        """Return the index in a segment of `length` of each patch element; larger ones pad it."""
        return np.arange(length)

    def get_patch_strides(self, pixels: int, patch_length: int) -> tuple[int, int]:
        """Return the bytes between the patches of adjacent pixels, and per element of a patch."""
        return self.depth * self.element_bytes, pixels * self.element_bytes

    def emit_copy(self, source: Pointer, patch: Pointer, element_stride: int, count: int) -> None:
        """Copy `count` elements, at most `copy_length`, from `source` to `patch`."""
        patch.store(source.load(UINT8) ^ 0x80)

    def pack_weights(self, weights: Array) -> Array:
        """Convert `[blocks, steps, channels, depth]` to the bytes that each step loads."""
        return (weights + self.weight_offset).astype(UINT8)

    def emit_step(
        self, patches: Sequence[Pointer], weights: Pointer, channels: int, sums: Accumulators
    ) -> None:
        """Add the products of one step of `patches` and `weights` to `sums`."""
        sources = [patch.load_volatile(UINT8).astype(INT32) for patch in patches]
        for channel in range(channels):
            weight = (weights + channel).load_volatile(UINT8).astype(INT32)
            for pixel, source in enumerate(sources):
                sums[pixel, channel] = (weight * source + sums.get((pixel, channel), 0)).pin_order()

    def finalize_accumulators(self, sums: Accumulators) -> None:
        """Convert `sums` from the form in which `emit_step` accumulates to the actual sums."""


def _load_words(addresses: Sequence[Pointer]) -> Iterator[Reg]:
    """Load the consecutive words at `addresses` on demand, two per LDRD."""
    for address in addresses[: len(addresses) - 1 : 2]:
        pair = address.load_volatile(np.int64, alignment=4)
        yield from (pair.astype(INT32), (pair >> 32).astype(INT32))
    if len(addresses) % 2:
        yield addresses[-1].load_volatile(INT32)


def _extend_bytes(word: Reg, is_odd: bool = False) -> Reg:
    """Sign-extend the even or the odd bytes of `word` to two halfwords."""
    rotated = word.call_intrinsic("fshr", word, 8) if is_odd else word
    return word.emit.call_intrinsic("llvm.arm.sxtb16", INT32, 0, rotated)


def _add_dual_product(sums: Accumulators, key: tuple[int, int], a: Reg, b: Reg) -> None:
    name, addends = ("smlad", [sums[key]]) if key in sums else ("smuad", [])
    sums[key] = a.emit.call_intrinsic(f"llvm.arm.{name}", INT32, 0, a, b, *addends)


class DualDot(PatchDot):
    """SMLAD: two 16-bit products. A word of weights has two elements of each of two channels."""

    depth, element_bytes, copy_length = 2, 2, 4
    max_unrolled_steps, source_offset = 16, 0
    unpack_instructions = 2

    def list_tiles(self) -> Iterator[tuple[int, int]]:
        yield from ((4, 2), (3, 2), (2, 2), (1, 6), (1, 4))

    def count_step_instructions(self, pixels: int, channels: int) -> float:
        loads = -(-pixels // 2) + -(-channels // 4)
        return loads + channels // 2 * self.unpack_instructions + pixels * channels

    def get_element_order(self, length: int) -> Array:
        order = np.arange(round_up(length, 4)).reshape(-1, 2, 2).swapaxes(1, 2).ravel()
        return order[:-2] if length % 4 == 1 else order

    def emit_copy(self, source: Pointer, patch: Pointer, element_stride: int, count: int) -> None:
        word = source.load(INT32, alignment=1)
        for half in range(min(count, 2)):
            (patch + 2 * half * element_stride).store(_extend_bytes(word, bool(half)))

    def pack_weights(self, weights: Array) -> Array:
        return weights.reshape(*weights.shape[:2], -1, 2, 2).swapaxes(3, 4).astype(INT8)

    def unpack_weights(self, word: Reg) -> tuple[Reg, Reg]:
        """Return the operand of each of the two channels in `word`."""
        return _extend_bytes(word), _extend_bytes(word, is_odd=True)

    def emit_step(
        self, patches: Sequence[Pointer], weights: Pointer, channels: int, sums: Accumulators
    ) -> None:
        words = _load_words([weights + offset for offset in range(0, 2 * channels, 4)])
        sources = list(_load_words(patches)) if channels > 2 else None
        for index, word in enumerate(words):
            operands = self.unpack_weights(word)
            for pixel, source in enumerate(sources or _load_words(patches)):
                for channel, operand in enumerate(operands, 2 * index):
                    _add_dual_product(sums, (pixel, channel), operand, source)


class PackedDualDot(DualDot):
    """A halfword is `256 * odd + even` for the weights of two channels, and is multiplied as it is.

    The odd channel's sum is recovered at the end, which requires that it fits in 24 bits.
    """

    unpack_instructions, reduction_overhead = 1, 1.0

    @staticmethod
    def is_exact_for(weights: Array) -> bool:
        magnitudes = np.abs(weights.reshape(len(weights), -1))
        return bool(magnitudes.max() < 128 and 128 * magnitudes.sum(1, np.int64).max() < 2**23)

    def pack_weights(self, weights: Array) -> Array:
        return (256 * weights[:, :, 1::2].astype(INT32) + weights[:, :, ::2]).astype(INT16)

    def unpack_weights(self, word: Reg) -> tuple[Reg, Reg]:
        return _extend_bytes(word), word

    def finalize_accumulators(self, sums: Accumulators) -> None:
        for pixel, channel in sums:
            if channel % 2:
                sums[pixel, channel] = (sums[pixel, channel] - sums[pixel, channel - 1]) >> 8


class InPlaceDualDot(PatchDot):
    """`inner` for one pixel, whose bytes are widened in registers, so that it needs no patch."""

    depth = copy_length = 4
    source_offset, can_read_in_place = 0, True

    def __init__(self, inner: DualDot) -> None:
        super().__init__()
        self._inner, self.reduction_overhead = inner, inner.reduction_overhead

    def list_tiles(self) -> Iterator[tuple[int, int]]:
        yield from ((1, 6), (1, 4))

    def count_step_instructions(self, pixels: int, channels: int) -> float:
        return 3 + channels // 2 + channels * self._inner.unpack_instructions + 2 * channels

    def get_patch_strides(self, pixels: int, patch_length: int) -> tuple[int, int]:
        return patch_length + self.copy_length, 1

    def emit_copy(self, source: Pointer, patch: Pointer, element_stride: int, count: int) -> None:
        """Copy a whole word. The next segment overwrites the excess."""
        patch.store(source.load(INT32, alignment=1), alignment=1)

    def pack_weights(self, weights: Array) -> Array:
        halves = [self._inner.pack_weights(weights[..., first::2]) for first in (0, 1)]
        return np.stack(halves, axis=3)

    def emit_step(
        self, patches: Sequence[Pointer], weights: Pointer, channels: int, sums: Accumulators
    ) -> None:
        source = patches[0].load_volatile(INT32, alignment=1)
        halves = _extend_bytes(source), _extend_bytes(source, is_odd=True)
        words = _load_words([weights + offset for offset in range(0, 4 * channels, 4)])
        for index, word in enumerate(words):
            for channel, operand in enumerate(self._inner.unpack_weights(word), index & -2):
                _add_dual_product(sums, (0, channel), operand, halves[index % 2])

    def finalize_accumulators(self, sums: Accumulators) -> None:
        self._inner.finalize_accumulators(sums)


class HeliumDot(PatchDot):
    """VMLADAVA: 16 products of signed bytes, added to one of the eight even registers."""

    depth = copy_length = 16
    source_offset, can_read_in_place = 0, True
    patch_alignment = 4
    """VLDRW needs this alignment, and has four times the range of offsets of VLDRB."""

    def list_tiles(self) -> Iterator[tuple[int, int]]:
        yield from ((2, 4), (1, 8), (1, 4))

    def count_step_instructions(self, pixels: int, channels: int) -> float:
        return pixels + channels + pixels * channels

    def get_patch_strides(self, pixels: int, patch_length: int) -> tuple[int, int]:
        return patch_length + self.copy_length, 1

    def emit_copy(self, source: Pointer, patch: Pointer, element_stride: int, count: int) -> None:
        """Copy a whole vector. The next segment overwrites the excess."""
        patch.store(source.load(INT8, self.copy_length))

    def emit_step(
        self, patches: Sequence[Pointer], weights: Pointer, channels: int, sums: Accumulators
    ) -> None:
        sources = [patch.load_volatile(INT8, 16, self.patch_alignment) for patch in patches]
        emit, zero = weights.emit, weights.emit.make_literal(0, INT32)
        for channel in range(channels):
            weight = (weights + 16 * channel).load_volatile(INT8, 16, alignment=4)
            for pixel, source in enumerate(sources):
                operands = (zero, zero, zero, sums.get((pixel, channel), zero), source, weight)
                name = "llvm.arm.mve.vmldava.v16i8"
                sums[pixel, channel] = emit.call_intrinsic(name, INT32, 0, *operands)
