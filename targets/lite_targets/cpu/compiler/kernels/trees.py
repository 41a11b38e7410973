"""The kernel of a tree ensemble.

A comparison selects the address of the next child, so a walk has no branch to mispredict. Several
walks, of adjacent trees or rows, are interleaved to hide the latency of their loads. A leaf is its
own child, and they all step until each is at a leaf. A tile of trees is applied to a block of rows
before the next tile, which keeps it in the cache.
"""

import functools
import operator

import numpy as np

from lite.dtypes import Array
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_min
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import View

_WALK_COUNT = 8
_KEY_BLOCK_BYTES = 256 << 10
_MIN_BLOCK_ROWS = 16
_WORK_PER_WALK = 256


class TreeWalk(TensorStage):
    """Evaluates a `TreeEnsemble`, whose tables are valid, on the rows of `keys`.

    A position is the byte offset of a branch in the packed table. Those of leaves are negative.
    """

    name = "trees"

    def __init__(
        self, keys: View, totals: View, branches: Array, roots: Array, leaves: Array
    ) -> None:
        super().__init__([keys], [totals])
        self._keys, self._totals, self._leaves = keys, totals, leaves
        self._branch_bytes = branch_bytes = branches[0].nbytes
        self_loops = np.arange(-len(leaves), 0)[:, None] * [0, 1, 1, 0]
        byte_scales = np.array([branches.itemsize, branch_bytes, branch_bytes, 1], branches.dtype)
        self._table = np.concatenate([self_loops.astype(branches.dtype), branches]) * byte_scales
        self._roots = (roots * branch_bytes).astype(np.int32)
        self.parallel_work = keys.shape[0] * roots.size * _WORK_PER_WALK

    def emit_body(self, call: StageCall) -> None:
        emitter, (group_count, tree_count) = call.emitter, self._roots.shape
        row_bytes = emitter.load_dim(self._keys.shape[1]) * self._keys.dtype.itemsize
        block_rows = max(_KEY_BLOCK_BYTES // row_bytes, _MIN_BLOCK_ROWS)
        begin, end = call.emit_work_range(emitter.load_dim(self._keys.shape[0]))
        for first_row in emitter.emit_loop(begin, end, block_rows):
            row_count = emit_min(end - first_row, block_rows)
            for group in emitter.emit_loop(0, group_count):
                for row in emitter.emit_loop(first_row, first_row + row_count):
                    self._emit_sum(call.get_pointer(self._totals, row, group), [])
                for first_tree, tile_trees in emitter.emit_tile_loop(tree_count, _WALK_COUNT):
                    roots = emitter.add_constant_table(self._roots).mark_variable()
                    roots = roots.add_offset(group * tree_count + first_tree, 4)
                    for offset, tile_rows in emitter.emit_tile_loop(
                        row_count, _WALK_COUNT // tile_trees
                    ):
                        rows = [first_row + offset + index for index in range(tile_rows)]
                        self._emit_tile(call, rows, group, roots, tile_trees)

    def _emit_tile(
        self, call: StageCall, rows: list[Index], group: Index, roots: Pointer, tree_count: int
    ) -> None:
        """Add to `group` in each of `rows` the leaves of the `tree_count` trees at `roots`."""
        emitter, leaf_count = call.emitter, len(self._leaves)
        table = emitter.add_constant_table(self._table) + leaf_count * self._branch_bytes
        table = table.make_opaque()
        row_keys = [call.get_pointer(self._keys, row).make_opaque() for row in rows]
        positions = [
            (roots + 4 * tree).load(np.int32).astype(emitter.index_dtype)
            for tree in range(tree_count)
        ] * len(rows)
        with emit_while(
            emitter, lambda: functools.reduce(operator.and_, positions) >= 0, positions
        ):
            positions[:] = [
                self._emit_step(table + position, row_keys[index // tree_count])
                for index, position in enumerate(positions)
            ]
        leaves_end = emitter.add_constant_table(self._leaves) + self._leaves.nbytes
        shift = self._branch_bytes.bit_length() - 1
        leaves = [leaves_end.add_offset(x >> shift, self._leaves[0].nbytes) for x in positions]
        for index, row in enumerate(rows):
            total = call.get_pointer(self._totals, row, group)
            self._emit_sum(total, [total, *leaves[index * tree_count : (index + 1) * tree_count]])

    def _emit_step(self, branch: Pointer, keys: Pointer) -> Reg:
        """Return the position of the child of `branch` that the row `keys` selects."""
        dtype, index_dtype = self._table.dtype, branch.emit.index_dtype
        key = (keys + branch.load(dtype).astype(index_dtype)).load(dtype)
        is_above = (key > (branch + 3 * dtype.itemsize).load(dtype)).astype(index_dtype)
        child = (branch + dtype.itemsize).add_offset(is_above, dtype.itemsize)
        return child.load(dtype).astype(index_dtype)

    def _emit_sum(self, total: Pointer, terms: list[Pointer]) -> None:
        """Store at `total` the sum, in order, of the vectors at `terms`, or zeros."""
        emitter, dtype = total.emit, self._leaves.dtype
        for start, size in emitter.emit_tile_loop(self._leaves.shape[1], emitter.isa.lanes):
            offset, lanes = start * dtype.itemsize, size if size > 1 else 0
            vectors = [(term + offset).load(dtype, lanes) for term in terms]
            vectors = vectors or [emitter.make_literal(0, dtype, lanes)]
            (total + offset).store(functools.reduce(operator.add, vectors))
