"""The `count` extreme elements of each row, in order.

A buffer collects candidates in index order. Whenever it has twice `count` of them, it is sorted and
cut to `count`, and the last key becomes the threshold that later elements must be below. So most of
a long row costs one vector comparison, and the time is linear in the worst case.
"""

from lite.dtypes import INT64
from lite.ir.extent import minimum, product
from lite_targets.cpu.compiler.codegen.loops import emit_vector_loop, emit_while
from lite_targets.cpu.compiler.codegen.sort_keys import SortOrder
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg, emit_min
from lite_targets.cpu.compiler.kernels.sorting import SortBuffer, get_sort_scratch_size
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import View

_WORK_PER_ELEMENT, _WORK_PER_RESULT = 8, 400


class TopK(TensorStage):
    """A selection along the contiguous last axis of `source`. The outputs may have any strides.

    `lanes` is the vector width of the ISA.
    """

    name = "top_k"
    scratch: View

    def __init__(
        self, source: View, values: View, indices: View, largest: bool, lanes: int
    ) -> None:
        super().__init__([source], [values, indices])
        self.order = SortOrder(source.dtype, largest)
        self.length, self.count = source.shape[-1], values.shape[-1]
        self.capacity = minimum(2 * self.count + lanes, self.length)
        self.scratch = View.from_scratch_size(
            get_sort_scratch_size(self.capacity, self.order.key_dtype)
        )
        self.parallel_work = product(source.shape[:-1]) * (
            self.length * _WORK_PER_ELEMENT + self.count * _WORK_PER_RESULT
        )

    def emit_body(self, call: StageCall) -> None:
        emitter, (source,), (values, indices) = call.emitter, self.inputs, self.outputs
        buffer = SortBuffer(
            emitter, call.get_pointer(self.scratch), self.capacity, self.order.key_dtype
        )
        count = emitter.make_index(emitter.load_dim(self.count))
        with emitter.emit_if(count > 0):
            for row in call.emit_work_loop(*source.shape[:-1]):
                start = call.get_pointer(source, *row)
                half = self._emit_selection(call, buffer, start, count)
                for rank in emitter.emit_loop(0, count):
                    index = buffer.load_index(half + rank)
                    element = start.add_offset(index, source.dtype.itemsize).load(source.dtype)
                    call.get_pointer(values, *row, rank).store(element)
                    call.get_pointer(indices, *row, rank).store(index.astype(INT64))

    def _emit_selection(
        self, call: StageCall, buffer: SortBuffer, start: Pointer, count: Reg
    ) -> Reg:
        """Select from the row at `start`; return the half of `buffer` that has the result."""
        emitter, itemsize = call.emitter, self.order.dtype.itemsize
        lanes, length = emitter.isa.lanes, emitter.make_index(emitter.load_dim(self.length))
        limit = count + emit_min(count, length - count)
        # The first candidates are unfiltered, and leave a whole number of vectors.
        first_count = limit + (length - limit) % lanes
        for index, width in emit_vector_loop(emitter, first_count, lanes):
            keys = self.order.load_keys(start.add_offset(index, itemsize), width)
            buffer.store_entries(index, keys, index)
        state = [emitter.make_index(0), first_count, first_count, count > 0]
        with emit_while(emitter, lambda: state[3], state):
            half = buffer.emit_sort(state[0], state[1])
            threshold = buffer.load_key(half + count - 1).splat(lanes)
            cursor = [count, state[2]]
            with emit_while(emitter, lambda: (cursor[0] < limit) & (cursor[1] < length), cursor):
                size, index = [cursor[0]], cursor[1]
                keys = self.order.load_keys(start.add_offset(index, itemsize), lanes)
                with emitter.emit_if((keys < threshold).reduce_any(), size, is_rare=True):
                    for lane in range(lanes):
                        key = keys.extract_lane(lane)
                        buffer.store_entries(half + size[0], key, index + lane)
                        size[0] += (key < threshold.extract_lane(0)).astype(emitter.index_dtype)
                cursor[:] = size[0], index + lanes
            state[:] = half, *cursor, cursor[0] > count
        return state[0]
