"""A stable sort of integer keys with their int32 indices, in scratch memory.

Short inputs are sorted by counting each key's predecessors with vector comparisons, and long ones
by a least-significant-digit radix sort. Neither has a branch that depends on a comparison of keys.
"""

import numpy as np

from lite.dtypes import BOOL, INT32, DType
from lite.ir.extent import Dim, get_bounds, round_up
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.sort_keys import emit_int32
from lite_targets.cpu.compiler.codegen.values import (
    Index,
    Pointer,
    Reg,
    emit_max,
    emit_min,
    make_constant_vector,
)

_MAX_RANK_SORT_COUNT = 128
_DIGIT_BITS = 8
_BUCKET_COUNT = 1 << _DIGIT_BITS
_HISTOGRAM_BYTES = _BUCKET_COUNT * INT32.itemsize
_MAX_LANES = 16


def get_sort_scratch_size(capacity: Dim, key_dtype: DType) -> Dim:
    """Return the bytes that a `SortBuffer` of `capacity` entries needs."""
    entry_bytes = key_dtype.itemsize + INT32.itemsize
    return _HISTOGRAM_BYTES + 2 * round_up(capacity, _MAX_LANES) * entry_bytes


class SortBuffer:
    """Two halves of `capacity` entries each at `scratch`, between which the sort moves entries.

    A half is identified by the position of its first entry, which is 0 for one of them.
    """

    def __init__(self, emitter: Emitter, scratch: Pointer, capacity: Dim, key_dtype: DType) -> None:
        self._emitter, self._key_dtype = emitter, key_dtype
        self._max_count = get_bounds(capacity)[1]
        self._half_size = emitter.load_dim(round_up(capacity, _MAX_LANES))
        self._histogram, self._keys = scratch, scratch + _HISTOGRAM_BYTES
        self._indices = self._keys.add_offset(self._half_size, 2 * key_dtype.itemsize)

    def load_key(self, position: Index, lanes: int = 0) -> Reg:
        pointer = self._keys.add_offset(position, self._key_dtype.itemsize)
        return pointer.load(self._key_dtype, lanes)

    def load_index(self, position: Index) -> Reg:
        """Return the index of the entry at `position`, as a pointer-sized integer."""
        index = self._indices.add_offset(position, INT32.itemsize).load(INT32)
        return index.astype(self._emitter.index_dtype)

    def store_entries(self, position: Index, keys: Reg, first_index: Index) -> None:
        """Store `keys`, a scalar or a vector, with consecutive indices from `first_index`."""
        indices = emit_int32(self._emitter, first_index)
        if keys.lanes:
            indices += make_constant_vector(self._emitter, range(keys.lanes), INT32)
        self._keys.add_offset(position, self._key_dtype.itemsize).store(keys)
        self._indices.add_offset(position, INT32.itemsize).store(indices)

    def emit_sort(self, half: Reg, count: Reg) -> Reg:
        """Sort the first `count` entries of `half`, and return the half that has the result."""
        result = [half]
        is_short = count <= _MAX_RANK_SORT_COUNT
        with self._emitter.emit_if(is_short, result):
            result[0] = self._emit_rank_sort(half, count)
        if self._max_count > _MAX_RANK_SORT_COUNT:
            with self._emitter.emit_if(is_short ^ 1, result):
                result[0] = self._emit_radix_sort(half, count)
        return result[0]

    def _emit_rank_sort(self, half: Reg, count: Reg) -> Reg:
        """Move each entry to its rank. Lanes past `count` read unused entries, and are ignored."""
        emitter, lanes = self._emitter, self._emitter.isa.lanes
        other_half = self._half_size - half
        offsets = make_constant_vector(emitter, range(lanes), INT32)
        for start in emitter.emit_loop(0, count, lanes):
            keys, end = self.load_key(half + start, lanes), emit_min(start + lanes, count)
            ranks = [emitter.make_literal(0, INT32, lanes)]
            for position in emitter.emit_loop(0, start, 1, ranks):
                ranks[0] += (keys >= self.load_key(half + position)).astype(INT32)
            for position in emitter.emit_loop(start, end, 1, ranks):
                key = self.load_key(half + position)
                is_later = offsets > emit_int32(emitter, position - start)
                ranks[0] += ((keys > key) | ((keys >= key) & is_later)).astype(INT32)
            for position in emitter.emit_loop(end, count, 1, ranks):
                ranks[0] += (keys > self.load_key(half + position)).astype(INT32)
            self._histogram.store(ranks[0])
            for position in emitter.emit_loop(start, end):
                rank = self._histogram.add_offset(position - start, INT32.itemsize).load(INT32)
                self._move_entry(half + position, other_half + rank.astype(emitter.index_dtype))
        return other_half

    def _emit_radix_sort(self, half: Reg, count: Reg) -> Reg:
        """Sort by each key's distance from the lowest, without the outer bits that are equal."""
        emitter, unsigned_dtype = self._emitter, f"u{self._key_dtype.itemsize}"
        first_key = self.load_key(half)
        summary = [first_key, first_key, first_key.coerce_operand(0)]
        for position in emitter.emit_loop(half, half + count, 1, summary):
            key, (lowest, highest, varying_bits) = self.load_key(position), summary
            summary[:] = (
                emit_min(lowest, key),
                emit_max(highest, key),
                varying_bits | key ^ first_key,
            )
        lowest, highest, varying_bits = summary
        varying_bits |= np.iinfo(self._key_dtype).min
        shift = varying_bits.call_intrinsic("cttz", emitter.make_literal(1, BOOL))
        shift = shift.view(unsigned_dtype)
        state = [half, (highest - lowest).view(unsigned_dtype) >> shift, shift]
        with emit_while(emitter, lambda: state[1] > 0, state):
            half, key_range, shift = state
            self._emit_radix_pass(half, count, lowest, shift)
            state[:] = self._half_size - half, key_range >> _DIGIT_BITS, shift + _DIGIT_BITS
        return state[0]

    def _emit_radix_pass(self, half: Reg, count: Reg, lowest: Reg, shift: Reg) -> None:
        """Move `count` entries to the other half, in the order of their digits at bit `shift`."""
        emitter, lanes = self._emitter, self._emitter.isa.lanes

        def increment_bucket(position: Reg) -> Reg:
            digit = (self.load_key(position) - lowest).view(shift.dtype) >> shift
            bucket_index = (digit & _BUCKET_COUNT - 1).astype(emitter.index_dtype)
            bucket = self._histogram.add_offset(bucket_index, INT32.itemsize)
            previous = bucket.load(INT32)
            bucket.store(previous + 1)
            return previous.astype(emitter.index_dtype)

        for offset in emitter.emit_loop(0, _HISTOGRAM_BYTES, lanes * INT32.itemsize):
            (self._histogram + offset).store(emitter.make_literal(0, INT32, lanes))
        for position in emitter.emit_loop(half, half + count):
            increment_bucket(position)
        total = [emitter.make_literal(0, INT32)]
        for offset in emitter.emit_loop(0, _HISTOGRAM_BYTES, INT32.itemsize, total):
            bucket_size = (self._histogram + offset).load(INT32)
            (self._histogram + offset).store(total[0])
            total[0] += bucket_size
        other_half = self._half_size - half
        for position in emitter.emit_loop(half, half + count):
            self._move_entry(position, other_half + increment_bucket(position))

    def _move_entry(self, source: Reg, destination: Reg) -> None:
        self.store_entries(destination, self.load_key(source), self.load_index(source))
