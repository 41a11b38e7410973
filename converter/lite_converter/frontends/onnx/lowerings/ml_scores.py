"""The labels and the transformed scores of the predictors of `ai.onnx.ml`.

Where ONNX Runtime and ONNX's reference implementation disagree, and no exporter relies on either,
the combination is rejected.
"""

import math

import numpy as np

from lite.dtypes import INT64, Array
from lite.errors import UnsupportedError
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.functions import Function
from lite.ops.logic import Compare, Where
from lite.ops.movement import Concat, Gather
from lite.ops.reduction import Softmax
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode
from lite_converter.frontends.onnx.ml_operands import read_vector

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_MAX_ZERO_SCORE = 1e-7
_WINITZKI_CONSTANT = 0.147


def read_transform(node: OnnxNode) -> str:
    return node.get_choice("post_transform", *TRANSFORMS)


def read_class_labels(node: OnnxNode, name: str) -> Array:
    """Return the integer labels in the attribute `name`."""
    if len(labels := read_vector(node, name, INT64)) < 2:
        raise UnsupportedError(f"{name} must have at least 2 classes, got {len(labels)}")
    return labels


def transform_scores(scores: Expression, transform: str) -> Value:
    """Return the matrix `scores` after `transform`, which is one of `TRANSFORMS`."""
    if transform == "NONE":
        return scores.value
    if transform == "PROBIT":
        return _build_probit(scores).value
    if scores.value.shape[1] == 1:
        raise UnsupportedError(f"post_transform={transform} requires several scores, got one")
    if transform == "SOFTMAX_ZERO":
        is_nonzero = abs(scores).apply_op(Compare(">"), _MAX_ZERO_SCORE)
        scores = is_nonzero.apply_op(Where(), scores, scores.make_operand(-math.inf))
    return scores.apply_op(e.Sigmoid() if transform == "LOGISTIC" else Softmax()).value


def _build_probit(probabilities: Expression) -> Expression:
    """Return the normal quantiles, by the approximation of Winitzki that ONNX prescribes."""
    x = probabilities * 2.0 - 1.0
    logarithm = ((1.0 - x) * (x + 1.0)).apply_op(e.Log())
    center = logarithm * 0.5 + 2 / (math.pi * _WINITZKI_CONSTANT)
    root = (center * center - logarithm / _WINITZKI_CONSTANT).apply_op(e.Sqrt())
    return ((root - center) * 2.0).apply_op(e.Sqrt()) * x.apply_op(Function("sign"))


def expand_binary_score(score: Expression, transform: str, is_probability: bool) -> Value:
    """Return the scores of both classes, for the column `score` of the second one."""
    if transform not in ("NONE", "LOGISTIC"):
        raise UnsupportedError(
            f"post_transform must be NONE or LOGISTIC if two classes share a score, got {transform}"
        )
    complement = 1.0 - score if is_probability and transform == "NONE" else -score
    return transform_scores(complement.apply_op(Concat(1), score), transform)


def select_binary_label(score: Expression, threshold: float, labels: Array) -> Value:
    """Return the second of `labels` where the column `score` exceeds `threshold`, or the first."""
    b, is_positive = score.b, score.apply_op(Compare(">"), threshold).value
    selected = b.add_op(Where(), is_positive, b.add_constant(labels[1]), b.add_constant(labels[0]))
    return tensor_ops.build_squeeze(b, selected, [1])


def select_top_label(b: Builder, scores: Value, labels: Array) -> Value:
    """Return the one of `labels` for the first maximum in each row of `scores`."""
    indices = tensor_ops.build_arg_extreme(b, scores, 1, largest=True, keep=False)
    is_identity = np.array_equal(labels, np.arange(len(labels)))
    return indices if is_identity else b.add_op(Gather(), b.add_constant(labels), indices)
