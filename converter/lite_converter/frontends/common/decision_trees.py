"""Lowering decision trees with any comparisons onto `TreeEnsemble`, which has only `>`.

Features and thresholds become integer keys of the same order, so `x < t` is `key(x) <= key(t) - 1`
without a denormal threshold. A NaN has the lowest or the highest key, in separate copies of the
features. A test for equality or membership becomes a binary search among intervals of keys.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lite.dtypes import Array, DType
from lite.errors import MalformedModelError
from lite.ir.value import Value
from lite.ops.logic import BitCast, Compare, Where
from lite.ops.movement import Concat, Gather
from lite.ops.trees import TreeEnsemble
from lite_converter.building.builder import Builder
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression

_NO_TARGET, _SEVERAL_TARGETS = -1, -2


class Comparison(enum.IntEnum):
    """The test of a branch, with the names and numbers that ONNX uses."""

    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


@dataclass(frozen=True)
class Forest:
    """Branches and leaves. A root or child is a branch's index, or a leaf's negative index."""

    features: Array
    comparisons: Array
    thresholds: Array
    members: Mapping[int, Array]
    """The set of each branch whose comparison is `MEMBER`."""
    is_nan_true: Array
    children: Array
    """For each branch, the child if its test is true and the child if it is false."""
    roots: Array
    leaves: Array
    """The contribution of each leaf to each target."""


def build_forest(b: Builder, x: Value, forest: Forest, reduction: str) -> Value:
    """Return the `sum`, `min` or `max` of the leaves of `forest` that each row of `x` selects."""
    key_dtype, target_count = np.dtype(f"i{x.real_dtype.itemsize}"), forest.leaves.shape[1]
    branches, is_nan_high = _convert_branches(forest, x.real_dtype)
    leaves = np.concatenate([np.zeros((1, target_count)), forest.leaves]).astype(x.real_dtype)
    order, targets = _sort_branches(branches, forest.roots, leaves)
    new_indices = np.zeros(len(branches) + len(leaves), np.int64)
    new_indices[order] = np.arange(len(order))
    new_indices[len(branches) :] = np.arange(-len(leaves), 0)
    branches[:, 1:3], roots = new_indices[branches[:, 1:3]], new_indices[forest.roots]
    # A table cannot be empty, so a forest of leaves gets an unreachable branch.
    order = order or [len(branches) - 1]
    branches, is_nan_high = branches[order], is_nan_high[order]
    keys, branches[:, 0] = _build_keys(b, x, branches[:, 0], is_nan_high)
    if reduction != "sum":
        roots = roots[:, None]
    elif (grouped := _group_roots(roots, targets, target_count, -len(leaves))) is not None:
        roots, leaves = grouped, leaves.sum(1, keepdims=True)
    tables = (branches.astype(key_dtype), np.atleast_2d(roots).astype(key_dtype), leaves)
    totals = b.add_op(TreeEnsemble(), keys, *map(b.add_constant, tables))
    if reduction != "sum":
        return tensor_ops.build_reduce(b, reduction, totals, [1], keep=False)
    return b.reshape(totals, (x.shape[0], target_count))


def _compute_keys(values: Array, dtype: DType) -> Array:
    """Return int64 keys in the order of the floats `values` of `dtype`, with -0 equal to 0."""
    with np.errstate(over="ignore"):
        bits = values.astype(dtype).view(f"i{dtype.itemsize}").astype(np.int64)
    return np.where(bits < 0, -(bits & np.iinfo(f"i{dtype.itemsize}").max), bits)


def _build_keys(b: Builder, x: Value, features: Array, is_nan_high: Array) -> tuple[Value, Array]:
    """Return the keys for the rows `x`, and the column of them that each of `features` reads."""
    used, columns = np.unique(features, return_inverse=True)
    if 2 * len(used) <= used[-1]:
        x = b.add_op(Gather(1), x, b.add_constant(used))
    else:
        x, columns = tensor_ops.slice_axis(b, x, 1, 0, int(used[-1]) + 1), features
    limits = np.iinfo(f"i{x.real_dtype.itemsize}")
    bits = Expression(b, b.add_op(BitCast(limits.dtype), x))
    keys = bits.apply_op(Compare("<"), 0).apply_op(Where(), limits.min - bits, bits)
    is_number = b.add_op(Compare("=="), x, x)
    copies = [
        b.add_op(Where(), is_number, keys.value, keys.make_operand(nan_key))
        for nan_key, is_high in ((limits.min, False), (limits.max, True))
        if is_high in is_nan_high
    ]
    if len(copies) == 1:
        return copies[0], columns
    return b.add_op(Concat(1), *copies), columns + is_nan_high * x.shape[1]


def _convert_branches(forest: Forest, dtype: DType) -> tuple[Array, Array]:
    """Return the rows of a `TreeEnsemble`, in any order, and where NaN takes the second child.

    The first rows replace the branches of `forest`, and the last one is unreachable.
    """
    comparisons, limits = forest.comparisons, np.iinfo(f"i{dtype.itemsize}")
    is_true_above = np.isin(comparisons, [Comparison.GTE, Comparison.GT])
    is_nan_true = forest.is_nan_true | (comparisons == Comparison.NEQ)
    thresholds = _compute_keys(forest.thresholds, dtype)
    thresholds -= np.isin(comparisons, [Comparison.LT, Comparison.GTE])
    # No number satisfies a comparison with NaN.
    is_nan = np.isnan(forest.thresholds)
    thresholds[is_nan] = np.where(is_true_above, limits.max - 1, limits.min)[is_nan]
    children = np.where(is_true_above[:, None], forest.children[:, ::-1], forest.children)
    branches = np.column_stack([forest.features, children, thresholds])
    is_nan_high, added_rows = is_nan_true == is_true_above, []

    def make_search(feature: int, bounds: list[int], outcomes: list[int]) -> list[int]:
        """Return a branch that selects `outcomes[i]` for keys in `(bounds[i - 1], bounds[i]]`."""
        middle, halves = len(bounds) // 2, []
        for start, stop in ((0, middle), (middle + 1, len(bounds))):
            if start < stop:
                added_rows.append(
                    make_search(feature, bounds[start:stop], outcomes[start : stop + 1])
                )
            halves.append(len(branches) + len(added_rows) - 1 if start < stop else outcomes[start])
        return [feature, *halves, bounds[middle]]

    for index in np.flatnonzero(comparisons >= Comparison.EQ).tolist():
        members = forest.members.get(index, forest.thresholds[index : index + 1])
        keys = set(_compute_keys(members[~np.isnan(members)], dtype).tolist())
        if_true, if_false = forest.children[index].tolist()
        is_negated = comparisons[index] == Comparison.NEQ
        inside, outside = (if_false, if_true) if is_negated else (if_true, if_false)
        bounds = sorted(keys | {key - 1 for key in keys})
        outcomes = [*(inside if bound in keys else outside for bound in bounds), outside]
        nan_outcome = if_true if is_nan_true[index] else if_false
        if nan_outcome != outside or not bounds:
            bounds, outcomes = [limits.min, *bounds], [nan_outcome, *outcomes]
        branches[index] = make_search(int(forest.features[index]), bounds, outcomes)
        is_nan_high[index] = False
    added_rows.append([0, -1, -1, 0])
    return np.concatenate([branches, added_rows]), np.pad(is_nan_high, (0, len(added_rows)))


def _sort_branches(branches: Array, roots: Array, leaves: Array) -> tuple[list[int], Array]:
    """Return the reachable `branches` with parents first, and the target of each of `roots`.

    That is the only target to which its leaves contribute, `_NO_TARGET` or `_SEVERAL_TARGETS`.
    """
    counts = np.count_nonzero(leaves, 1)
    leaf_targets = np.select(
        [counts == 0, counts > 1], [_NO_TARGET, _SEVERAL_TARGETS], (leaves != 0).argmax(1)
    )
    targets = [None] * len(branches) + leaf_targets.tolist()
    children, postorder = branches[:, 1:3].tolist(), []
    stack = [(root, False) for root in roots.tolist()]
    ancestors: set[int] = set()
    while stack:
        index, is_expanded = stack.pop()
        if is_expanded:
            ancestors.remove(index)
            postorder.append(index)
            found = {targets[child] for child in children[index]} - {_NO_TARGET} or {_NO_TARGET}
            targets[index] = found.pop() if len(found) == 1 else _SEVERAL_TARGETS
        elif index in ancestors:
            raise MalformedModelError("the nodes of a tree form a cycle")
        elif targets[index] is None:
            ancestors.add(index)
            stack += [(index, True), (children[index][0], False), (children[index][1], False)]
    return postorder[::-1], np.array([targets[root] for root in roots.tolist()])


def _group_roots(roots: Array, targets: Array, target_count: int, zero_leaf: int) -> Array | None:
    """Return `roots` with a row for each target, or None unless each tree has one of `targets`.

    Rows are padded with `zero_leaf`. Boosted classifiers have such trees, equally many per class.
    """
    if (targets == _SEVERAL_TARGETS).any():
        return None
    roots, targets = roots[targets != _NO_TARGET], targets[targets != _NO_TARGET]
    counts = np.bincount(targets, minlength=target_count)
    if not 0 < target_count * counts.max() <= 2 * len(roots):
        return None
    grouped = np.full((target_count, counts.max()), zero_leaf)
    grouped[np.arange(counts.max()) < counts[:, None]] = roots[np.argsort(targets, kind="stable")]
    return grouped


def make_leaves(
    shape: tuple[int, int], indices: tuple[Array, Array], weights: Array, reduction: str
) -> Array:
    """Return the leaves of a `Forest`, from `weights` at `indices` of a leaf and of a target.

    An element without a weight is the identity of `reduction`.
    """
    if not 0 <= indices[1].min(initial=0) <= indices[1].max(initial=0) < shape[1]:
        raise MalformedModelError(f"the target of each leaf must be in [0, {shape[1]})")
    charge_budget(memory=8 * shape[0] * shape[1])
    combine, identity = {
        "sum": (np.add, 0.0),
        "min": (np.minimum, np.inf),
        "max": (np.maximum, -np.inf),
    }[reduction]
    leaves = np.full(shape, identity)
    with np.errstate(all="ignore"):
        combine.at(leaves, indices, weights)
    return leaves
