"""Counting and locating the true elements of a contiguous mask, on one thread.

A block of the mask becomes an integer with one bit for each element.
"""

from collections.abc import Iterator

from lite.dtypes import BOOL, INT64
from lite.ir.extent import product
from lite_targets.cpu.compiler.codegen.loops import emit_divmod, emit_while
from lite_targets.cpu.compiler.codegen.values import Index, Reg
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import View


class CountNonZero(TensorStage):
    """Stores the number of true elements of its input."""

    name = "count_nonzero"

    def emit_body(self, call: StageCall) -> None:
        for _ in call.emit_work_loop():
            total = [call.emitter.make_index(0)]
            for _, bits in _emit_block_loop(call, self.inputs[0], total):
                total[0] += bits.call_intrinsic("ctpop")
            call.get_pointer(self.outputs[0]).store(total[0].astype(INT64))


class NonZero(TensorStage):
    """Stores the coordinates of true elements in the columns of its output, then zeros."""

    name = "nonzero"

    def emit_body(self, call: StageCall) -> None:
        emitter = call.emitter
        capacity = emitter.load_dim(self.outputs[0].shape[1])
        for _ in call.emit_work_loop():
            column = [emitter.make_index(0)]
            for start, bits in _emit_block_loop(call, self.inputs[0], column):
                column[0] = self._store_block(call, start, bits, column[0])
            for padding_column in emitter.emit_loop(column[0], capacity):
                for axis in range(len(self.inputs[0].shape)):
                    pointer = call.get_pointer(self.outputs[0], axis, padding_column)
                    pointer.store(emitter.make_literal(0, INT64))

    def _store_block(self, call: StageCall, start: Index, bits: Reg, first_column: Reg) -> Reg:
        """Store the coordinates of `bits` from `first_column`, and return the next column."""
        emitter, shape, coordinates = call.emitter, self.inputs[0].shape, self.outputs[0]
        capacity, state = emitter.load_dim(coordinates.shape[1]), [bits, first_column]
        with emit_while(emitter, lambda: state[0].compare("!=", 0) & (state[1] < capacity), state):
            bits, column = state
            position = bits.call_intrinsic("cttz", emitter.make_literal(1, BOOL)) + start
            for axis in reversed(range(len(shape))):
                index = position
                if axis:
                    position, index = emit_divmod(position, emitter.load_dim(shape[axis]))
                call.get_pointer(coordinates, axis, column).store(index.astype(INT64))
            state[:] = bits & (bits - 1), column + 1
        return state[1]


def _emit_block_loop(call: StageCall, mask: View, carry: list[Reg]) -> Iterator[tuple[Index, Reg]]:
    """Loop over the blocks of `mask`; yield the position and the bits of each, in order."""
    emitter, start = call.emitter, call.get_pointer(mask)
    size, block_size = emitter.load_dim(product(mask.shape)), 8 * emitter.index_dtype.itemsize
    for position in emitter.emit_loop(0, size - size % block_size, block_size, carry):
        flags = (start + position).load(BOOL, block_size)
        bits = emitter.builder.bitcast(flags.ir, f"i{block_size}")
        yield position, Reg(emitter, bits, emitter.index_dtype)
    first, tail_bits = size - size % block_size, [emitter.make_index(0)]
    for offset in emitter.emit_loop(0, size % block_size, 1, tail_bits):
        tail_bits[0] |= (start + first + offset).load(BOOL).astype(emitter.index_dtype) << offset
    yield first, tail_bits[0]
