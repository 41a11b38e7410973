"""The distinct rows of a matrix, on one thread.

The row indices are sorted stably by each column, from the last to the first. Equal rows are then
adjacent, and the first of each run is the first occurrence.
"""

from collections.abc import Sequence

from lite.dtypes import INT64, UINT8
from lite_targets.cpu.compiler.codegen.sort_keys import SortOrder
from lite_targets.cpu.compiler.codegen.values import Index, Reg
from lite_targets.cpu.compiler.kernels.sorting import SortBuffer, get_sort_scratch_size
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import Buffer, View


class Unique(TensorStage):
    """The operator `unique` of `source`, whose four results are `outputs`."""

    name = "unique"

    def __init__(self, source: View, outputs: Sequence[View], is_sorted: bool) -> None:
        self.order, self.is_sorted = SortOrder(source.dtype), is_sorted
        scratch_size = get_sort_scratch_size(source.shape[0], self.order.key_dtype)
        super().__init__([source], outputs, [Buffer(UINT8, (scratch_size,)).make_view()])

    def emit_body(self, call: StageCall) -> None:
        emitter, shape = call.emitter, self.inputs[0].shape
        self.call = call
        self.row_count, self.column_count = (emitter.make_index(emitter.load_dim(x)) for x in shape)
        scratch = call.get_pointer(self.temporaries[0])
        self.buffer = SortBuffer(emitter, scratch, shape[0], self.order.key_dtype)
        for _ in call.emit_work_loop():
            half = self._sort_rows()
            self._find_first_occurrences(half)
            self._number_groups(half)

    def _load_key(self, row: Index, column: Index) -> Reg:
        return self.order.load_keys(self.call.get_pointer(self.inputs[0], row, column))

    def _sort_rows(self) -> Reg:
        """Return the half of the buffer that has the row indices in lexicographic order."""
        emitter, buffer = self.call.emitter, self.buffer
        for row in emitter.emit_loop(0, self.row_count):
            buffer.store_entries(row, emitter.make_literal(0, self.order.key_dtype), row)
        half = [emitter.make_index(0)]
        for step in emitter.emit_loop(0, self.column_count, 1, half):
            for position in emitter.emit_loop(half[0], half[0] + self.row_count):
                row = buffer.load_index(position)
                key = self._load_key(row, self.column_count - 1 - step)
                buffer.store_entries(position, key, row)
            half[0] = buffer.emit_sort(half[0], self.row_count)
        return half[0]

    def _find_first_occurrences(self, half: Reg) -> None:
        """Store each row's first occurrence in place of its group, and clear the other outputs."""
        call, emitter = self.call, self.call.emitter
        first_indices, groups, counts, _ = self.outputs
        first = [emitter.make_index(0)]
        for rank in emitter.emit_loop(0, self.row_count, 1, first):
            row, is_new = self.buffer.load_index(half + rank), [rank <= 0]
            for column in emitter.emit_loop(0, self.column_count, 1, is_new):
                key, first_key = self._load_key(row, column), self._load_key(first[0], column)
                is_new[0] |= key.compare("!=", first_key)
            first[0] = is_new[0].select(row, first[0])
            call.get_pointer(groups, row).store(first[0].astype(INT64))
            for view in (first_indices, counts):
                call.get_pointer(view, rank).store(emitter.make_literal(0, INT64))

    def _number_groups(self, half: Reg) -> None:
        """Fill the outputs. In either order, a first occurrence precedes its duplicates."""
        call, emitter = self.call, self.call.emitter
        first_indices, groups, counts, group_count = self.outputs
        total = [emitter.make_index(0)]
        for rank in emitter.emit_loop(0, self.row_count, 1, total):
            row = self.buffer.load_index(half + rank) if self.is_sorted else rank
            first = call.get_pointer(groups, row).load(INT64).astype(emitter.index_dtype)
            is_new = first.compare("==", row)
            earlier_group = call.get_pointer(groups, first).load(INT64).astype(emitter.index_dtype)
            group = is_new.select(total[0], earlier_group)
            call.get_pointer(groups, row).store(group.astype(INT64))
            call.get_pointer(first_indices, group).store(first.astype(INT64))
            count = call.get_pointer(counts, group)
            count.store(count.load(INT64) + 1)
            total[0] += is_new.astype(emitter.index_dtype)
        call.get_pointer(group_count).store(total[0].astype(INT64))
