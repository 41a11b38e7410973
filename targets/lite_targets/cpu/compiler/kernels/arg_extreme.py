"""The index of the first maximum or minimum along an axis.

Each lane keeps its lowest sort key and that key's index. If the searched axis is the last one and
fills a vector, the lanes lie along it and are reduced at the end; otherwise each is one result.
"""

import numpy as np

from lite.dtypes import INT32, INT64
from lite.ir.extent import product
from lite_targets.cpu.compiler.codegen.loops import emit_vector_loop
from lite_targets.cpu.compiler.codegen.sort_keys import SortOrder, emit_int32
from lite_targets.cpu.compiler.codegen.values import (
    Index,
    Pointer,
    Reg,
    emit_min,
    make_constant_vector,
)
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import View

_BLOCK_SIZE = 256
_WORK_PER_ELEMENT = 8


class ArgExtreme(TensorStage):
    """A search along the middle axis of `source`, `[outer, length, inner]`, whose rows are dense.

    `result` is `[outer, 1, inner]`.
    """

    name = "arg_extreme"

    def __init__(self, source: View, result: View, largest: bool) -> None:
        super().__init__([source], [result])
        self.order = SortOrder(source.dtype, largest, is_nan_first=True)
        self.parallel_work = product(source.shape) * _WORK_PER_ELEMENT

    def emit_body(self, call: StageCall) -> None:
        _, length, inner = self.inputs[0].shape
        if inner != 1:
            self._emit_column_search(call)
        elif isinstance(length, int) and 0 < length < call.emitter.isa.lanes:
            self._emit_short_row_search(call, length)
        else:
            self._emit_row_search(call)

    def _emit_column_search(self, call: StageCall) -> None:
        emitter, (source,), (result,) = call.emitter, self.inputs, self.outputs
        outer, _, inner = source.shape
        for row, block in call.emit_work_loop(outer, (inner + _BLOCK_SIZE - 1) // _BLOCK_SIZE):
            first_column = block * _BLOCK_SIZE
            column_count = emit_min(emitter.load_dim(inner) - first_column, _BLOCK_SIZE)
            for offset, lanes in emitter.emit_tile_loop(column_count, 2 * emitter.isa.lanes):
                position = (row, 0, first_column + offset)
                indices = self._search_columns(call.get_pointer(source, *position), lanes)
                call.get_pointer(result, *position).store(indices.astype(INT64))

    def _emit_short_row_search(self, call: StageCall, length: int) -> None:
        """Load as many rows as there are lanes, and transpose them."""
        emitter, (source,), (result,) = call.emitter, self.inputs, self.outputs
        begin, end = call.emit_work_range(emitter.load_dim(source.shape[0]))
        for offset, lanes in emit_vector_loop(emitter, end - begin, emitter.isa.lanes):
            row_count = max(lanes, 1)
            keys = self.order.load_keys(
                call.get_pointer(source, begin + offset), row_count * length
            )
            columns = [keys.shuffle(range(i, row_count * length, length)) for i in range(length)]
            best = [columns[0], emitter.make_literal(0, INT32, row_count)]
            for index in range(1, length):
                update_best(best, columns[index], index)
            call.get_pointer(result, begin + offset).store(best[1].astype(INT64))

    def _emit_row_search(self, call: StageCall) -> None:
        emitter, (source,), (result,) = call.emitter, self.inputs, self.outputs

        def search_row(is_long: bool) -> Reg:
            return self._search_row(start) if is_long else self._search_columns(start, 0)

        for (row,) in call.emit_work_loop(source.shape[0]):
            start = call.get_pointer(source, row)
            index = emitter.branch_on_size(source.shape[1], emitter.isa.lanes - 1, search_row)
            call.get_pointer(result, row).store(index.astype(INT64))

    def _search_columns(self, start: Pointer, lanes: int) -> Reg:
        """Return the result for each of `lanes` adjacent columns from `start`, or for one if 0."""
        emitter, source = start.emit, self.inputs[0]
        length, stride = emitter.load_dim(source.shape[1]), emitter.load_dim(source.strides[1])
        # LLVM scalarizes a loop-carried vector whose length is not a power of two.
        padded_lanes = lanes and max(1 << (lanes - 1).bit_length(), 4)

        def load_keys(index: Index) -> Reg:
            keys = self.order.load_keys(start.add_offset(index, stride), lanes)
            return keys.extract_lanes(0, padded_lanes) if lanes else keys

        best = [load_keys(0), emitter.make_literal(0, INT32, padded_lanes)]
        for index in emitter.emit_loop(1, length, 1, best):
            update_best(best, load_keys(index), index)
        return best[1].extract_lanes(0, lanes) if lanes else best[1]

    def _search_row(self, start: Pointer) -> Reg:
        """Return the result for the row at `start`, which must fill at least one vector.

        The last vector overlaps the previous one, so that no load passes the end of the row.
        """
        emitter, source = start.emit, self.inputs[0]
        lanes, itemsize = emitter.isa.lanes, source.dtype.itemsize
        last = emitter.load_dim(source.shape[1]) - lanes
        best = [self.order.load_keys(start, lanes), emitter.make_literal(0, INT32, lanes)]
        for index in emitter.emit_loop(lanes, last, lanes, best):
            update_best(best, self.order.load_keys(start.add_offset(index, itemsize), lanes), index)
        update_best(best, self.order.load_keys(start.add_offset(last, itemsize), lanes), last)
        indices = best[1] + make_constant_vector(emitter, range(lanes), INT32)
        is_lowest = best[0] <= reduce_lanes("smin", best[0])
        return reduce_lanes("smin", is_lowest.select(indices, np.iinfo(INT32).max))


def update_best(best: list[Reg], keys: Reg, index: Index) -> None:
    """Replace `best`, keys and their int32 indices, in the lanes where `keys` are lower."""
    indices = best[1].coerce_operand(emit_int32(keys.emit, index))
    best[:] = emit_min(best[0], keys), (keys < best[0]).select(indices, best[1])


def reduce_lanes(operation: str, vector: Reg) -> Reg:
    """Return the scalar that LLVM's integer reduction `operation` gives for `vector`."""
    name = f"llvm.vector.reduce.{operation}.{vector.type_suffix}"
    return vector.emit.call_intrinsic(name, vector.dtype, 0, vector)
