"""The tree ensembles of `ai.onnx.ml`."""

import dataclasses
import math

import numpy as np

from lite.dtypes import FLOAT32, INT64, Array, DType
from lite.errors import MalformedModelError
from lite.ir.value import Value
from lite.ops.logic import Compare, Where
from lite_converter.building.builder import Builder, check_length
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.decision_trees import (
    Comparison,
    Forest,
    build_forest,
    make_leaves,
)
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode
from lite_converter.frontends.onnx.contrib_signatures import read_positive_attribute
from lite_converter.frontends.onnx.lowerings import ml_scores
from lite_converter.frontends.onnx.ml_operands import read_rows, read_vector, register_ml_lowering

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_REDUCTIONS = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}
_LEAF = -1
_MODES = {"LEAF": _LEAF} | {f"BRANCH_{x.name}": x for x in Comparison if x != Comparison.MEMBER}


def _get_compute_type(node: OnnxNode) -> DType:
    return node[0].real_dtype if node[0].real_dtype == np.float64 else FLOAT32


def _read_tests(node: OnnxNode, count: int) -> tuple[Array, Array]:
    """Return the feature index of each of `count` nodes, and whether NaN satisfies its test."""
    read_vector(node, "nodes_hitrates", float)  # Only a hint for optimization.
    is_nan_true = read_vector(node, "nodes_missing_value_tracks_true", bool)
    is_nan_true = is_nan_true if is_nan_true.size else np.zeros(count, bool)
    check_length("nodes_missing_value_tracks_true", is_nan_true, count)
    return read_vector(node, "nodes_featureids", INT64, count), is_nan_true


def _build_scores(b: Builder, node: OnnxNode, forest: Forest, aggregate: str) -> Expression:
    """Return the `aggregate` of the trees of `forest` for the rows of input 0."""
    if not forest.roots.size:
        raise MalformedModelError("the ensemble must have at least one tree")
    if (feature := forest.features.min(initial=0)) < 0:
        raise MalformedModelError(f"nodes_featureids must be nonnegative, got {feature}")
    x = read_rows(b, node, _get_compute_type(node))
    scores = Expression(b, build_forest(b, x, forest, _REDUCTIONS[aggregate]))
    if aggregate in ("MIN", "MAX"):  # A target to which no leaf contributes is 0.
        is_absent = scores.apply_op(Compare("=="), math.inf if aggregate == "MIN" else -math.inf)
        return is_absent.apply_op(Where(), scores.make_operand(0), scores)
    return scores / len(forest.roots) if aggregate == "AVERAGE" else scores


def _read_legacy_forest(
    node: OnnxNode, prefix: str, target_count: int, aggregate: str
) -> tuple[Forest, Array, Array]:
    """Return the forest whose nodes are identified by pairs of ids, its targets and its weights.

    `prefix` starts the names of the attributes that describe the leaves.
    """
    names = node.get_attribute("nodes_modes")
    if unknown := set(names) - _MODES.keys():
        raise MalformedModelError(f"nodes_modes must be in {list(_MODES)}, got {unknown.pop()!r}")
    modes, count = np.array([_MODES[name] for name in names], INT64), len(names)
    tree_ids, node_ids, true_ids, false_ids = (
        read_vector(node, f"nodes_{name}ids", INT64, count)
        for name in ("tree", "node", "truenode", "falsenode")
    )
    is_branch = modes != _LEAF
    leaf_count = count - int(is_branch.sum())
    indices = np.where(is_branch, is_branch.cumsum(), (~is_branch).cumsum() - leaf_count) - 1
    pairs = zip(tree_ids.tolist(), node_ids.tolist(), strict=True)
    indices_by_id = dict(zip(pairs, indices.tolist(), strict=True))
    if len(indices_by_id) != count:
        raise MalformedModelError("the pairs of nodes_treeids and nodes_nodeids must be unique")

    def find_nodes(trees: Array, nodes: Array) -> Array:
        try:
            pairs = zip(trees.tolist(), nodes.tolist(), strict=True)
            return np.array([indices_by_id[pair] for pair in pairs], INT64)
        except KeyError as error:
            raise MalformedModelError(f"no node has the tree id and node id {error}") from None

    weights = read_vector(node, f"{prefix}_weights", float)
    leaf_trees, leaf_nodes, targets = (
        read_vector(node, f"{prefix}_{name}ids", INT64, len(weights))
        for name in ("tree", "node", "")
    )
    weighted = find_nodes(leaf_trees, leaf_nodes)
    is_leaf = weighted < 0  # Old exporters also give weights to branches, which have no effect.
    features, is_nan_true = _read_tests(node, count)
    children = [find_nodes(tree_ids[is_branch], ids[is_branch]) for ids in (true_ids, false_ids)]
    forest = Forest(
        features=features[is_branch],
        comparisons=modes[is_branch],
        thresholds=read_vector(node, "nodes_values", float, count)[is_branch],
        members={},
        is_nan_true=is_nan_true[is_branch],
        children=np.column_stack(children),
        roots=indices[np.sort(np.unique(tree_ids, return_index=True)[1])],
        leaves=make_leaves(
            (leaf_count, target_count),
            (weighted[is_leaf], targets[is_leaf]),
            weights[is_leaf],
            _REDUCTIONS[aggregate],
        ),
    )
    return forest, targets, weights


def _add_base_values(node: OnnxNode, scores: Expression) -> Expression:
    """Return `scores` plus the attribute `base_values`, if there is one, as float32."""
    b, base_values = scores.b, read_vector(node, "base_values", scores.value.real_dtype)
    if base_values.size:
        if base_values.shape != scores.value.shape[1:]:
            raise MalformedModelError(
                f"base_values must have {scores.value.shape[1]} values, got {base_values.size}"
            )
        scores += b.add_constant(base_values)
    return Expression(b, b.cast(scores.value, FLOAT32))


@register_ml_lowering("TreeEnsembleRegressor")
def _lower_tree_regressor(b: Builder, node: OnnxNode) -> Value:
    aggregate = node.get_choice("aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")
    target_count = read_positive_attribute(node, "n_targets")
    forest, _, _ = _read_legacy_forest(node, "target", target_count, aggregate)
    scores = _add_base_values(node, _build_scores(b, node, forest, aggregate))
    return ml_scores.transform_scores(scores, ml_scores.read_transform(node))


@register_ml_lowering("TreeEnsembleClassifier")
def _lower_tree_classifier(b: Builder, node: OnnxNode) -> list[Value]:
    labels = ml_scores.read_class_labels(node, "classlabels_int64s")
    transform = ml_scores.read_transform(node)
    forest, classes, weights = _read_legacy_forest(node, "class", len(labels), "SUM")
    scored_classes = set(classes.tolist())
    if len(labels) == 2 and scored_classes == {0}:  # Its score is that of the second class.
        forest = dataclasses.replace(forest, leaves=forest.leaves[:, :1])
    scores = _add_base_values(node, _build_scores(b, node, forest, "SUM"))
    if len(labels) > 2 or len(scored_classes) != 1:
        label = ml_scores.select_top_label(b, scores.value, labels)
        return [label, ml_scores.transform_scores(scores, transform)]
    # Like ONNX Runtime, take the score for a probability unless a weight is negative.
    is_probability = bool((weights >= 0).all())
    score = Expression(b, tensor_ops.slice_axis(b, scores.value, 1, max(scored_classes), 1))
    label = ml_scores.select_binary_label(score, 0.5 * is_probability, labels)
    if scored_classes == {0}:
        return [label, ml_scores.expand_binary_score(score, transform, is_probability)]
    return [label, ml_scores.transform_scores(scores, transform)]


@register_ml_lowering("TreeEnsemble")
def _lower_tree_ensemble(b: Builder, node: OnnxNode) -> Value:
    aggregate = _AGGREGATES[node.get_choice("aggregate_function", 1, 0, 2, 3)]
    transform = ml_scores.TRANSFORMS[node.get_choice("post_transform", *range(5))]
    comparisons, weights = (
        read_vector(node, "nodes_modes", INT64),
        read_vector(node, "leaf_weights", float),
    )
    count, leaf_count = len(comparisons), len(weights)
    _check_range("nodes_modes", comparisons, len(Comparison))
    children = []
    for outcome in ("true", "false"):
        ids = read_vector(node, f"nodes_{outcome}nodeids", INT64, count)
        is_leaf = read_vector(node, f"nodes_{outcome}leafs", bool, count)
        _check_range(f"nodes_{outcome}nodeids", ids[is_leaf], leaf_count)
        _check_range(f"nodes_{outcome}nodeids", ids[~is_leaf], count)
        children.append(ids - leaf_count * is_leaf)
    _check_range("tree_roots", roots := read_vector(node, "tree_roots", INT64), count)
    features, is_nan_true = _read_tests(node, count)
    forest = Forest(
        features=features,
        comparisons=comparisons,
        thresholds=read_vector(node, "nodes_splits", float, count),
        members=_read_member_sets(node, comparisons),
        is_nan_true=is_nan_true,
        children=np.column_stack(children),
        roots=roots,
        leaves=make_leaves(
            (leaf_count, read_positive_attribute(node, "n_targets")),
            (np.arange(leaf_count), read_vector(node, "leaf_targetids", INT64, leaf_count)),
            weights,
            _REDUCTIONS[aggregate],
        ),
    )
    return ml_scores.transform_scores(_build_scores(b, node, forest, aggregate), transform)


def _check_range(name: str, values: Array, limit: int) -> None:
    if (invalid := values[(values < 0) | (values >= limit)]).size:
        raise MalformedModelError(f"{name} must be in [0, {limit}), got {invalid[0]}")


def _read_member_sets(node: OnnxNode, comparisons: Array) -> dict[int, Array]:
    """Return the set of each membership test in `comparisons`. A NaN ends each in the attribute."""
    values = read_vector(node, "membership_values", float)
    branches = np.flatnonzero(comparisons == Comparison.MEMBER).tolist()
    sets = [part for part in np.split(values, np.flatnonzero(np.isnan(values)) + 1) if part.size]
    if len(sets) != len(branches):
        raise MalformedModelError(
            f"membership_values must have {len(branches)} sets, got {len(sets)}"
        )
    return dict(zip(branches, sets, strict=True))
