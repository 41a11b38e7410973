"""The linear models and the support vector machines of `ai.onnx.ml`."""

import itertools
from collections.abc import Sequence

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.linear import Dense
from lite.ops.logic import Compare, Where
from lite_converter.building.builder import Builder, check_length
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common import expressions
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.common.pairwise_coupling import build_class_probabilities
from lite_converter.frontends.onnx.context import OnnxNode
from lite_converter.frontends.onnx.lowerings import ml_scores
from lite_converter.frontends.onnx.ml_operands import (
    read_matrix,
    read_rows,
    read_vector,
    register_ml_lowering,
)

_MAX_FLOAT32_EXPONENT = 100
"""Beyond this squared radius times gamma, cancellation makes a float32 RBF kernel inaccurate."""


def _apply_affine(x: Expression, weights: Array, bias: Array | float = 0.0) -> Expression:
    """Return `x` times the transposed `weights`, plus `bias`."""
    operands = (weights, np.broadcast_to(bias, len(weights)))
    return x.apply_op(Dense(), *(x.b.add_constant(array, FLOAT32) for array in operands))


def _build_linear_scores(
    b: Builder, node: OnnxNode, score_count: int, intercepts: Array
) -> Expression:
    weights = read_matrix(node, "coefficients", score_count)
    if intercepts.size:
        check_length("intercepts", intercepts, score_count)
    return _apply_affine(
        Expression(b, read_rows(b, node)), weights, intercepts if intercepts.size else 0.0
    )


@register_ml_lowering("LinearRegressor")
def _lower_linear_regressor(b: Builder, node: OnnxNode) -> Value:
    intercepts = read_vector(node, "intercepts", FLOAT32)
    scores = _build_linear_scores(b, node, node.get_attribute("targets", 1), intercepts)
    return ml_scores.transform_scores(scores, ml_scores.read_transform(node))


@register_ml_lowering("LinearClassifier")
def _lower_linear_classifier(b: Builder, node: OnnxNode) -> list[Value]:
    node.get_attribute("multi_class", 0)  # Describes only how the model was trained.
    labels = ml_scores.read_class_labels(node, "classlabels_ints")
    intercepts, transform = read_vector(node, "intercepts", FLOAT32), ml_scores.read_transform(node)
    if (len(labels), len(intercepts)) == (2, 1):
        score = _build_linear_scores(b, node, 1, intercepts)
        label = ml_scores.select_binary_label(score, 0.0, labels)
        return [label, ml_scores.expand_binary_score(score, transform, is_probability=True)]
    scores = _build_linear_scores(b, node, len(labels), intercepts)
    label = ml_scores.select_top_label(b, scores.value, labels)
    return [label, ml_scores.transform_scores(scores, transform)]


def _build_kernel_values(b: Builder, node: OnnxNode, vector_count: int) -> Expression:
    """Return the kernel of each input row and each of `vector_count` support vectors.

    Without support vectors the model is linear, and the result is the input.
    """
    kind = node.get_choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    parameters = node.get_attribute("kernel_params", ()) or (0.0, 0.0, 0.0)
    check_length("kernel_params", parameters, 3)
    (gamma, offset, degree), x = parameters, Expression(b, read_rows(b, node))
    if vector_count == 0:
        read_vector(node, "support_vectors", FLOAT32, 0)
        return x
    vectors = read_matrix(node, "support_vectors", vector_count)
    if kind == "RBF":
        with np.errstate(all="ignore"):
            exponent = gamma * np.square(vectors - vectors.mean(0)).sum(1).max()
        dtype = np.float64 if exponent > _MAX_FLOAT32_EXPONENT else FLOAT32
        distances = expressions.build_squared_distances(
            b, b.cast(x.value, dtype), b.add_constant(vectors, dtype)
        )
        return (Expression(b, b.cast(distances, FLOAT32)) * -gamma).apply_op(e.Exp())
    products = _apply_affine(x, vectors)
    if kind == "LINEAR":
        return products
    base = products * gamma + offset
    if kind == "SIGMOID":
        return base.apply_op(e.Tanh())
    return Expression(b, expressions.build_power(b, base.value, base.make_operand(degree)))


@register_ml_lowering("SVMRegressor")
def _lower_svm_regressor(b: Builder, node: OnnxNode) -> Value:
    node.get_choice("post_transform", "NONE")
    kernel_values = _build_kernel_values(b, node, node.get_attribute("n_supports", 0))
    weights, bias = read_matrix(node, "coefficients", 1), read_vector(node, "rho", FLOAT32, 1)
    score = _apply_affine(kernel_values, weights, bias)
    if not node.get_attribute("one_class", 0):
        return score.value
    is_inlier = score.apply_op(Compare(">"), 0.0).value
    return b.add_op(Where(), is_inlier, score.make_operand(1), score.make_operand(-1))


@register_ml_lowering("SVMClassifier")
def _lower_svm_classifier(b: Builder, node: OnnxNode) -> list[Value]:
    """Lower a classifier that has one score for each pair of classes, and takes their vote."""
    labels = ml_scores.read_class_labels(node, "classlabels_ints")
    class_count, transform = len(labels), ml_scores.read_transform(node)
    counts = node.get_attribute("vectors_per_class", ())
    if not any(counts):
        raise UnsupportedError(f"vectors_per_class must have a positive count, got {counts}")
    check_length("vectors_per_class", counts, class_count)
    if min(counts) < 0:
        raise MalformedModelError(f"vectors_per_class must be nonnegative, got {min(counts)}")
    pair_count = class_count * (class_count - 1) // 2
    bias = read_vector(node, "rho", FLOAT32, pair_count)
    coefficients = read_vector(node, "coefficients", FLOAT32, (class_count - 1) * sum(counts))
    charge_budget(memory=4 * pair_count * (sum(counts) + 8 * class_count))
    pairs = np.array(list(itertools.combinations(range(class_count), 2)))
    weights = _arrange_by_pair(coefficients.reshape(class_count - 1, -1), counts, pairs)
    scores = _apply_affine(_build_kernel_values(b, node, sum(counts)), weights, bias)
    first_classes, second_classes = np.eye(class_count)[pairs.T]
    is_first = Expression(b, b.cast(scores.apply_op(Compare(">"), 0.0).value, FLOAT32))
    votes = _apply_affine(is_first, (first_classes - second_classes).T, second_classes.sum(0))
    label = ml_scores.select_top_label(b, votes.value, labels)
    slopes = read_vector(node, "prob_a", FLOAT32)
    offsets = read_vector(node, "prob_b", FLOAT32, len(slopes))
    if slopes.size:
        check_length("prob_a", slopes, pair_count)
        logits = scores * b.add_constant(-slopes) - b.add_constant(offsets)
        scores = build_class_probabilities(logits.apply_op(e.Sigmoid()), pairs, class_count)
    elif class_count == 2:
        return [label, ml_scores.expand_binary_score(scores, transform, is_probability=False)]
    return [label, ml_scores.transform_scores(scores, transform)]


def _arrange_by_pair(coefficients: Array, counts: Sequence[int], pairs: Array) -> Array:
    """Return the weight of each support vector in each of `pairs` of classes.

    `coefficients` has a row for each other class, and `counts` vectors for each class in turn.
    """
    classes = np.repeat(np.arange(len(counts)), counts)
    first, second = pairs.T
    return np.select(
        [classes == first[:, None], classes == second[:, None]],
        [coefficients[second - 1], coefficients[first]],
    )
