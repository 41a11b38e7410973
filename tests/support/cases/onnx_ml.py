"""Nodes of the `ai.onnx.ml` domain, which ONNX Runtime can run as the reference."""

import itertools
from collections import defaultdict

import numpy as np
from onnx import numpy_helper

from support.models.onnx_nodes import NodeCase, Variable

_random = np.random.default_rng(0)
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
_SPLITS = np.array([-np.inf, -1.5, -0.0, 0.0, 1e-45, 1.0, 1.0000001, 2.0, np.inf], np.float32)
_FEATURE_COUNT = 9


def make_node(op_type, *operands, **options):
    return NodeCase(f"ai.onnx.ml.{op_type}", *operands, **options)


def draw_list(count):
    return _random.standard_normal(count, np.float32).tolist()


def draw_rows(width=4, dtype=np.float32):
    return Variable((_random.standard_normal((11, width)) * 2).astype(dtype), {0: "batch"})


def draw_split_rows(dtype=np.float32):
    """Return rows whose features are thresholds or NaN."""
    rows = _random.choice([*_SPLITS, np.nan], (37, _FEATURE_COUNT)).astype(dtype)
    return Variable(rows, {0: "rows"})


def draw_legacy_forest(prefix, select_targets, tree_count=6, features=range(4), low_weight=-1):
    """Return the attributes of random trees, whose leaves have the targets `select_targets(i)`."""
    columns = defaultdict(list)

    def add_row(group, **fields):
        for name, value in fields.items():
            columns[f"{group}_{name}"].append(value)

    for tree in range(tree_count):
        branch_count = 0 if tree == 2 else int(_random.integers(1, 9))
        for node in range(2 * branch_count + 1):
            is_branch = node < branch_count
            add_row(
                "nodes",
                treeids=tree,
                nodeids=node,
                featureids=int(_random.choice(features)),
                modes=f"BRANCH_{_random.choice(_MODES)}" if is_branch else "LEAF",
                values=float(_random.choice(_SPLITS)),
                truenodeids=(2 * node + 1) * is_branch,
                falsenodeids=(2 * node + 2) * is_branch,
                missing_value_tracks_true=int(_random.integers(2)),
            )
            for target in () if is_branch else select_targets(tree):
                weight = _random.uniform(low_weight, 1) / 6
                add_row(prefix, treeids=tree, nodeids=node, ids=target, weights=weight)
    return columns


def make_tree_classifier(select_targets, labels, low_weight=-1, **attributes):
    attributes |= draw_legacy_forest("class", select_targets, low_weight=low_weight)
    name = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    attributes[name] = labels
    return make_node("TreeEnsembleClassifier", draw_split_rows(), outputs=(1, 1), **attributes)


def generate_legacy_trees():
    for aggregate in ("SUM", "AVERAGE", "MIN", "MAX"):
        forest = draw_legacy_forest("target", lambda tree: [0, 1 + tree % 2])
        options = {"n_targets": 3, "base_values": draw_list(3)}
        options = ({"n_targets": 4} if aggregate == "MAX" else options) | {
            "aggregate_function": aggregate
        }
        yield make_node("TreeEnsembleRegressor", draw_split_rows(), **options, **forest)
    for rows, tree_count, features in [
        (draw_split_rows(), 19, [1, 8]),
        (draw_split_rows(np.float64), 3, range(9)),
        (Variable(_SPLITS[None]), 1, range(9)),
    ]:
        forest = draw_legacy_forest("target", lambda tree: [0], tree_count, features)
        yield make_node("TreeEnsembleRegressor", rows, n_targets=1, **forest)
    for transform in ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"):
        yield make_tree_classifier(lambda tree: [tree % 3], [4, 2, 9], post_transform=transform)
    for transform in ("SOFTMAX_ZERO", "PROBIT"):
        targets = [0, 2] if transform == "SOFTMAX_ZERO" else [0, 1, 2]
        yield make_tree_classifier(lambda _, x=targets: x, [0, 1, 2], 0, post_transform=transform)
    for transform, low_weight in itertools.product(("NONE", "LOGISTIC"), (0, -1)):
        options = {"post_transform": transform, "base_values": [0.1]}
        yield make_tree_classifier(lambda tree: [0], [5, 7], low_weight, **options)
    yield make_tree_classifier(lambda tree: [1], [5, 7])


def make_tree_ensemble(dtype, aggregate):
    """Return three complete trees of 7 branches, in the encoding of opset 5."""
    branches = np.arange(21)
    modes = (branches % 8).clip(0, 6).astype(np.uint8)
    members = [[*_random.choice([0, 1, 2, 40], 3), np.nan] for _ in range((modes == 6).sum())]
    is_last = branches % 7 >= 3
    first_children = np.where(is_last, 2 * is_last.cumsum() - 2, branches + branches % 7 + 1)
    lists = {
        "tree_roots": branches[::7],
        "nodes_featureids": _random.integers(0, 4, 21),
        "nodes_missing_value_tracks_true": _random.integers(0, 2, 21),
        "nodes_truenodeids": first_children,
        "nodes_falsenodeids": first_children + 1,
        "nodes_trueleafs": is_last,
        "nodes_falseleafs": is_last,
        "leaf_targetids": _random.integers(0, 2, 24),
    }
    tensors = {
        "nodes_splits": _random.choice(_SPLITS, 21),
        "membership_values": np.ravel(members),
        "leaf_weights": _random.standard_normal(24),
    }
    return make_node(
        "TreeEnsemble",
        # ONNX Runtime's membership tests truncate a feature that is not an integer.
        Variable(_random.choice([-1, 0, 1, 2, 3, 40, np.nan], (37, 4)).astype(dtype)),
        n_targets=2,
        aggregate_function=aggregate,
        nodes_modes=numpy_helper.from_array(modes),
        **{name: array.astype(int).tolist() for name, array in lists.items()},
        **{name: numpy_helper.from_array(array.astype(dtype)) for name, array in tensors.items()},
    )


def generate_linear_models():
    for transform, labels, score_count in [
        ("NONE", [3, 1, 2], 3),
        ("SOFTMAX", [0, 1], 2),
        ("NONE", [5, 7], 1),
        ("LOGISTIC", [5, 7], 1),
    ]:
        options = {"coefficients": draw_list(4 * score_count), "intercepts": draw_list(score_count)}
        options |= {"post_transform": transform}
        yield make_node(
            "LinearClassifier", draw_rows(), outputs=(1, 1), classlabels_ints=labels, **options
        )
    yield make_node("LinearRegressor", draw_rows(), coefficients=draw_list(8), targets=2)
    yield make_node("LinearRegressor", draw_rows(), coefficients=draw_list(4), intercepts=[0.5])


def make_svm_classifier(kernel, class_count, has_probabilities):
    pair_count = class_count * (class_count - 1) // 2
    options = {"prob_a": draw_list(pair_count), "prob_b": draw_list(pair_count)}
    return make_node(
        "SVMClassifier",
        draw_rows(),
        outputs=(1, 1),
        classlabels_ints=list(range(5, 5 + class_count)),
        kernel_type=kernel,
        kernel_params=[0.1, 0.5, 3.0],
        vectors_per_class=[2] * class_count,
        support_vectors=draw_list(8 * class_count),
        coefficients=draw_list(2 * class_count * (class_count - 1)),
        rho=draw_list(pair_count),
        **(options if has_probabilities else {}),
    )


def generate_support_vector_machines():
    yield make_svm_classifier("LINEAR", 2, has_probabilities=False)
    yield make_svm_classifier("POLY", 4, has_probabilities=False)
    yield make_svm_classifier("SIGMOID", 2, has_probabilities=True)
    yield make_svm_classifier("RBF", 4, has_probabilities=True)
    options = {"kernel_type": "RBF", "kernel_params": [0.5, 0.0, 0.0], "rho": [0.1]}
    yield make_node("SVMRegressor", draw_rows(), coefficients=draw_list(4), one_class=1, **options)
    vectors = draw_rows().array * 500
    options |= {"support_vectors": vectors.ravel().tolist(), "coefficients": draw_list(11)}
    yield make_node("SVMRegressor", Variable(vectors + 0.3), n_supports=11, **options)


def generate_preprocessors():
    rows = Variable(np.array([[-3, 1, 2], [0, 0, 0], [-1, -2, -4]], np.float32))
    integers = Variable(np.array([[3, 1, 7], [0, 3, -1]]))
    for x in (rows, integers):
        yield make_node("Scaler", x, offset=draw_list(3), scale=draw_list(3))
        yield make_node("OneHotEncoder", x, cats_int64s=[3, 0, 1])
    for norm in ("MAX", "L1", "L2"):
        yield make_node("Normalizer", rows, norm=norm)
    yield make_node("Normalizer", Variable(np.array([3, -4])), norm="L2")
    yield make_node("Binarizer", rows, threshold=1.0)
    options = {"imputed_value_floats": draw_list(9), "replaced_value_float": np.nan}
    yield make_node("Imputer", draw_split_rows(), **options)
    yield make_node("Imputer", integers, imputed_value_int64s=[9], replaced_value_int64=3)
    yield make_node("ArrayFeatureExtractor", rows, np.array([2, 0]))
    yield make_node("ArrayFeatureExtractor", np.arange(9, 1, -1), Variable(np.array([[2], [7]])))
    yield make_node("OneHotEncoder", integers, cats_int64s=[3, 0, 1, 7, -1], zeros=0)
    yield make_node("FeatureVectorizer", rows, rows, rows, inputdimensions=[2, 3, 5])
    yield make_node("LabelEncoder", integers, keys_int64s=[3, 7], values_floats=[0.5, 2.0])


ML_CASES = [
    *generate_legacy_trees(),
    *generate_linear_models(),
    *generate_support_vector_machines(),
    *generate_preprocessors(),
]
OPSET_5_CASES = [
    *(make_tree_ensemble(np.float32, aggregate) for aggregate in range(4)),
    make_tree_ensemble(np.float64, 1),
    make_node(
        "LabelEncoder",
        draw_split_rows(),
        keys_floats=[1.0, np.nan, 0.0],
        values_int64s=[4, 5, 6],
        default_int64=2,
    ),
]
"""These need opset 5 of the domain, which drops the older tree operators."""
