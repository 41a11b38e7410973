"""Attention and rotary embeddings. Heads are laid out as `[batch, position, head, channel]`."""

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, INT64, UINT8, Array, DType
from lite.errors import OutOfRangeError
from lite.ir.cache_layout import CACHE_DTYPES, CACHE_OVERFLOW_MESSAGE, CacheLayout
from lite.ir.extent import Dim, get_bounds
from lite.ir.meta import InferMetaContext, MetaTensor
from lite.ir.operator import Node, Operator
from lite.ir.registry import operator
from lite.ir.symmetric_int8 import quantize_rows

QUANTIZED_HEAD_SIZES = range(16, 129, 16)
_MAX_SCORE_COUNT = 2**22


def _require_float32(ctx: InferMetaContext, name: str, tensor: MetaTensor, rank: int) -> None:
    ctx.require(
        (tensor.dtype, tensor.rank) == (FLOAT32, rank),
        f"the {name} must be float32 of rank {rank}, got {tensor.dtype} of shape {tensor.shape}",
    )


@operator("rotary", inputs=3)
class Rotary(Operator):
    """Rotates pairs of leading channels of heads, by cosines and sines `[batch, position, pair]`.

    Their batch may be 1. A pair is adjacent if `is_interleaved`, and else in separate halves.
    """

    is_interleaved: bool = False

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x, cosines, sines = ctx.inputs()
        _require_float32(ctx, "input", x, 4)
        for name, table in (("cosines", cosines), ("sines", sines)):
            _require_float32(ctx, name, table, 3)
            if table.shape[0] != 1:
                ctx.same(table.shape[0], x.shape[0], f"the batches of the {name} and the input")
            ctx.same(table.shape[1], x.shape[1], f"the positions of the {name} and the input")
        pair_count, width = cosines.shape[2], x.shape[3]
        ctx.require(
            isinstance(pair_count, int)
            and isinstance(width, int)
            and 0 < 2 * pair_count <= width
            and sines.shape[2] == pair_count,
            f"expected a static count of 1 to {width} / 2 pairs, "
            f"got {pair_count} cosines and {sines.shape[2]} sines",
        )
        ctx.output(0).share_meta(x)

    def compute(self, x: Array, cosines: Array, sines: Array) -> Array:
        count, cosines, sines = cosines.shape[2], cosines[:, :, None], sines[:, :, None]
        if self.is_interleaved:
            first, second = slice(0, 2 * count, 2), slice(1, 2 * count, 2)
        else:
            first, second = slice(0, count), slice(count, 2 * count)
        result = x.copy()
        result[..., first] = x[..., first] * cosines - x[..., second] * sines
        result[..., second] = x[..., second] * cosines + x[..., first] * sines
        return result


@operator("attention", inputs=(3, 4))
class Attention(Operator):
    """`softmax(scale * queries @ keys.T + mask) @ values`, for each head.

    Consecutive query heads share a head of keys and values. The optional mask broadcasts to
    `[batch, head, query, key]`. If `is_causal`, the queries are at the last positions of the keys,
    and each reads only the keys up to its own; a positive `window` limits those to that many. A
    query whose keys are all masked gives zeros.
    """

    scale: float = 1.0
    is_causal: bool = False
    window: int = 0

    def infer_meta(self, ctx: InferMetaContext) -> None:
        queries, keys, values = ctx.inputs(0, 3)
        self._infer_result(ctx)
        ctx.same(keys.shape[0], queries.shape[0], "the batches of the keys and the queries")
        for mask in ctx.inputs(3):
            _require_float32(ctx, "mask", mask, 4)
            expected = (queries.shape[0], queries.shape[2], queries.shape[1], values.shape[1])
            for axis, (dim, expected_dim) in enumerate(zip(mask.shape, expected, strict=True)):
                if dim != 1:
                    ctx.same(dim, expected_dim, f"the mask's and the scores' axis {axis}")

    def _infer_result(self, ctx: InferMetaContext) -> None:
        """Check the attributes, the queries, the keys and the values, and set the output."""
        queries, keys, values = heads = ctx.inputs(0, 3)
        for name, tensor in zip(("queries", "keys", "values"), heads, strict=True):
            _require_float32(ctx, name, tensor, 4)
            ctx.require(
                all(isinstance(dim, int) and dim > 0 for dim in tensor.shape[2:]),
                f"the {name} must have static, non-empty heads and channels, got {tensor.shape}",
            )
        ctx.require(
            0 <= self.window < 2**30 and (self.is_causal or not self.window),
            f"window must be in [0, 2**30), and 0 unless is_causal, got {self.window}",
        )
        for axis, name in enumerate(("batches", "positions", "heads")):
            ctx.same(keys.shape[axis], values.shape[axis], f"the keys' and the values' {name}")
        ctx.same(queries.shape[3], keys.shape[3], "the queries' and the keys' channels")
        ctx.require(
            int(queries.shape[2]) % int(keys.shape[2]) == 0,
            f"{queries.shape[2]} query heads are not a multiple of {keys.shape[2]} key heads",
        )
        ctx.output(0).share_meta(queries, (*queries.shape[:3], values.shape[3]))

    def compute(self, queries: Array, keys: Array, values: Array, *masks: Array) -> Array:
        (batch, query_count, head_count, _), (key_count, group_count) = (
            queries.shape,
            keys.shape[1:3],
        )
        score_shape = (batch, head_count, query_count, key_count)
        result = np.empty((*queries.shape[:3], values.shape[3]), FLOAT32)
        step = max(_MAX_SCORE_COUNT // max(batch * key_count, 1), 1)
        for head in range(head_count):
            group = head * group_count // head_count
            for start in range(0, query_count, step):
                rows = slice(start, start + step)
                scores = queries[:, rows, head] @ keys[:, :, group].swapaxes(1, 2)
                scores *= np.float32(self.scale)
                for mask in masks:
                    scores += np.broadcast_to(mask, score_shape)[:, head, rows]
                positions = np.arange(key_count - query_count, key_count)[rows]
                result[:, rows, head] = self._normalize(scores, positions) @ values[:, :, group]
        return result

    def _normalize(self, scores: Array, positions: Array) -> Array:
        """Return the softmax of `scores` over the keys that queries at `positions` may read."""
        if self.is_causal:
            distances = positions[:, None] - np.arange(scores.shape[2])
            scores[:, (distances < 0) | (distances >= (self.window or np.inf))] = -np.inf
        weights = np.exp(scores - scores.max(2, keepdims=True, initial=np.finfo(FLOAT32).min))
        return weights / np.maximum(weights.sum(2, keepdims=True), 1)

    def count_macs(self, node: Node) -> Dim:
        queries, keys = node.inputs[:2]
        return (queries.size + node.output.size) * keys.shape[1]

    def has_float_sum(self, node: Node) -> bool:
        return True


@operator("quantized_attention", inputs=3)
class QuantizedAttention(Attention):
    """`attention` without a mask, whose queries and keys are first rounded to int8.

    Each head of a position has a scale, which for a query also covers the sums of pairs of
    channels, as in `block_dense`. Its channel count must be in `QUANTIZED_HEAD_SIZES`.
    """

    is_rounding = True

    def infer_meta(self, ctx: InferMetaContext) -> None:
        super().infer_meta(ctx)
        ctx.require(not self.is_causal, "is_causal must be false")
        size = ctx.input(0).shape[3]
        ctx.require(
            size in QUANTIZED_HEAD_SIZES,
            f"the queries must have a multiple of 16 channels, up to 128, got {size}",
        )

    def compute(self, queries: Array, keys: Array, values: Array, *masks: Array) -> Array:
        rounded_queries = np.multiply(*quantize_rows(queries, bounds_pairs=True))
        return super().compute(rounded_queries, np.multiply(*quantize_rows(keys)), values)


@operator("cached_attention", inputs=5)
class CachedAttention(Attention):
    """`attention` on queries, new keys and values, a cache and an int64 scalar position.

    The keys and values, which may have no positions, are written in place to the cache from that
    position. The queries then read the cache up to their end. The cache is a uint8 state tensor in
    the layout of `CacheLayout`, with elements of `cache_dtype`.
    """

    cache_dtype: DType = FLOAT16
    mutated_input_index = 3

    def infer_meta(self, ctx: InferMetaContext) -> None:
        queries, keys, values, cache, position = ctx.inputs()
        self._infer_result(ctx)
        ctx.same(keys.shape[0], queries.shape[0], "the batches of the keys and the queries")
        ctx.require(
            self.cache_dtype in CACHE_DTYPES,
            f"cache_dtype must be float32, float16 or int8, got {self.cache_dtype}",
        )
        ctx.require(
            (position.dtype, position.shape) == (INT64, ()),
            f"the position must be an int64 scalar, got {position.dtype} of shape {position.shape}",
        )
        expected = (keys.shape[2], self.get_layout(keys, values).block_bytes)
        ctx.require(
            (cache.dtype, cache.rank) == (UINT8, 4)
            and cache.shape[1::2] == expected
            and get_bounds(cache.shape[2])[0] > 0,
            f"the cache must be uint8 of shape [batch, {expected[0]}, blocks, {expected[1]}], "
            f"got {cache.dtype} of shape {cache.shape}",
        )
        ctx.same(cache.shape[0], queries.shape[0], "the batches of the cache and the queries")

    def get_layout(self, keys: MetaTensor | Array, values: MetaTensor | Array) -> CacheLayout:
        """Return the layout of the cache for `keys` and `values`."""
        return CacheLayout(self.cache_dtype, int(keys.shape[3]), int(values.shape[3]))

    def compute(self, queries: Array, keys: Array, values: Array, *state: Array) -> Array:
        (cache, position), layout = state, self.get_layout(keys, values)
        start, end = int(position), int(position) + keys.shape[1]
        if start < 0 or end > layout.get_capacity(cache.shape):
            raise OutOfRangeError(CACHE_OVERFLOW_MESSAGE.format(layout.get_capacity(cache.shape)))
        layout.write_heads(cache, start, keys, values)
        return super().compute(queries, *layout.read_heads(cache, end))
