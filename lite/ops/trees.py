"""Ensembles of decision trees."""

import numpy as np

from lite.dtypes import Array
from lite.errors import OutOfRangeError
from lite.ir.extent import Dim, product
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Node, Operator
from lite.ir.registry import operator

MAX_TABLE_ROWS = 2**25
"""The byte offset of a branch or a leaf then fits an int32."""


def find_invalid_reference(
    feature_count: int, branches: Array, roots: Array, leaf_count: int
) -> str | None:
    """Describe an index in the tables of a `TreeEnsemble` that is out of range, or return None."""
    later_indices = np.arange(1, len(branches) + 1)[:, None]
    features, children = branches[:, 0], branches[:, 1:3]
    if ((features < 0) | (features >= feature_count)).any():
        return f"the feature index of each branch must be in [0, {feature_count})"
    if any(((x < -leaf_count) | (x >= len(branches))).any() for x in (roots, children)):
        return f"each root and child must be in [{-leaf_count}, {len(branches)})"
    if ((children >= 0) & (children < later_indices)).any():
        return "each child must be a leaf or a later branch"
    return None


@operator("tree_ensemble", inputs=4)
class TreeEnsemble(Operator):
    """Sums of the leaves that decision trees select. Takes keys, branches, roots and leaves.

    The keys are integers `[rows, features]`. A branch is a row of a feature index, two children and
    a threshold, and selects its second child if that key exceeds the threshold. A root or child is
    the index of a later branch, so there is no cycle, or a negative index of a leaf. For roots
    `[groups, trees]` and leaves `[count, width]`, the result is `[rows, groups, width]`. The trees
    of a group are added in order, so it is the same on every target.
    """

    def infer_meta(self, ctx: InferMetaContext) -> None:
        keys, branches, roots, leaves = ctx.inputs()
        dtype = ctx.common_dtype([keys, branches, roots], "i")
        ctx.require(dtype.itemsize >= 4, f"the keys must be int32 or int64, got {dtype}")
        ctx.require(
            ctx.common_dtype([leaves], "f").itemsize >= 4,
            f"the leaves must be float32 or float64, got {leaves.dtype}",
        )
        ctx.require(
            keys.rank == branches.rank == roots.rank == leaves.rank == 2,
            "all 4 inputs must have 2 axes",
        )
        ctx.require(branches.shape[1] == 4, f"a branch must have 4 columns, got {branches.shape}")
        for dim in (keys.shape[1], *branches.shape, *roots.shape, *leaves.shape):
            ctx.require(
                isinstance(dim, int) and 0 < dim <= MAX_TABLE_ROWS,
                f"the feature count and table sizes must be in [1, {MAX_TABLE_ROWS}], got {dim}",
            )
        ctx.output(0).share_meta(leaves, (keys.shape[0], roots.shape[0], leaves.shape[1]))

    def compute(self, keys: Array, branches: Array, roots: Array, leaves: Array) -> Array:
        if message := find_invalid_reference(keys.shape[1], branches, roots, len(leaves)):
            raise OutOfRangeError(message)
        totals = np.zeros((len(keys), len(roots), leaves.shape[1]), leaves.dtype)
        for tree_roots in roots.T:
            positions = np.tile(tree_roots.astype(np.intp), len(keys))
            active = np.flatnonzero(positions >= 0)
            while active.size:
                features, first, second, thresholds = branches[positions[active]].T
                is_above = keys[active // len(roots), features] > thresholds
                positions[active] = np.where(is_above, second, first)
                active = active[positions[active] >= 0]
            totals += leaves[positions].reshape(totals.shape)
        return totals

    def count_macs(self, node: Node) -> Dim:
        return node.output.size * product(node.inputs[2].shape[1:])
