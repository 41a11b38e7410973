"""ONNX's `TfIdfVectorizer` on integer tokens, which compares each window with each n-gram."""

import functools
import itertools

import numpy as np

from lite.dtypes import FLOAT32, INT64, Array
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Dim, maximum
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.logic import Bitwise, Compare
from lite.ops.movement import Concat, Gather
from lite_converter.building.builder import Builder
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.ml_operands import read_rows, read_vector


@register_lowering("TfIdfVectorizer")
def _lower_ngram_counts(b: Builder, node: OnnxNode) -> Value:
    tokens, mode = read_rows(b, node, INT64), node.get_choice("mode", "TF", "IDF", "TFIDF")
    lengths = range(
        node.get_attribute("min_gram_length"), node.get_attribute("max_gram_length") + 1
    )
    if (max_skip_count := node.get_attribute("max_skip_count")) < 0:
        raise MalformedModelError(f"max_skip_count must be nonnegative, got {max_skip_count}")
    zero, parts = b.add_constant(0, FLOAT32), []
    for ngrams in _read_pool(node):
        length = ngrams.shape[1]
        counts = Expression(b, tensor_ops.build_expand(b, zero, (tokens.shape[0], len(ngrams))))
        if length in lengths and ngrams.size:
            for stride in range(1, 2 + max_skip_count * (length > 1)):
                counts += _count_matches(b, tokens, ngrams, stride)
        parts.append(counts.value)
    pooled = Expression(b, b.add_op(Concat(1), *parts))
    columns = _invert_indices(read_vector(node, "ngram_indexes", INT64), pooled.value.shape[1])
    pooled = pooled.apply_op(e.Clip(high=1.0)) if mode == "IDF" else pooled
    if (weights := read_vector(node, "weights", FLOAT32)).size and mode != "TF":
        pooled *= b.add_constant(weights)
    padded = tensor_ops.build_pad(b, pooled.value, (0, 0), (0, 1))
    result = b.add_op(Gather(1), padded, b.add_constant(columns))
    return b.reshape(result, (*node[0].shape[:-1], len(columns)))


def _read_pool(node: OnnxNode) -> list[Array]:
    """Return the n-grams of each length from 1, as matrices with a row for each."""
    pool, matrices = read_vector(node, "pool_int64s", INT64), []
    starts = node.get_attribute("ngram_counts")
    for length, (start, end) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % length:
            raise MalformedModelError(f"ngram_counts must delimit whole n-grams, got {starts}")
        matrices.append(pool[start:end].reshape(-1, length))
    return matrices


def _count_matches(b: Builder, tokens: Value, ngrams: Array, stride: int) -> Value:
    """Return how often each row of `tokens` has each of `ngrams`, with tokens `stride` apart."""
    window_count = maximum(tokens.shape[1] - (ngrams.shape[1] - 1) * stride, 0)
    column, comparisons = tensor_ops.build_unsqueeze(b, tokens, [2]), []
    for position, expected in enumerate(ngrams.T):
        actual = tensor_ops.slice_axis(b, column, 1, position * stride, window_count)
        comparisons.append(b.add_op(Compare("=="), actual, b.add_constant(expected)))
    is_match = functools.reduce(functools.partial(b.add_op, Bitwise("and")), comparisons)
    return tensor_ops.build_reduce(b, "sum", b.cast(is_match, FLOAT32), [1], keep=False)


def _invert_indices(indices: Array, ngram_count: Dim) -> Array:
    """Return the n-gram of each output column in `indices`, or -1 for a column without one."""
    if not 0 < len(indices) == ngram_count or indices.min() < 0:
        raise MalformedModelError(f"ngram_indexes must have {ngram_count} nonnegative values")
    if len(np.unique(indices)) != len(indices):
        raise UnsupportedError("ngram_indexes must be unique")
    charge_budget(memory=8 * int(indices.max()))
    columns = np.full(indices.max() + 1, -1)
    columns[indices] = np.arange(len(indices))
    return columns
