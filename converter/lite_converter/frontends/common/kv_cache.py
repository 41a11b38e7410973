"""The state of a decoder: an attention cache for each layer, and the length of the sequence."""

from lite.dtypes import INT64, UINT8, DType
from lite.ir.cache_layout import CacheLayout
from lite.ir.extent import Dim
from lite.ir.operator import Node
from lite.ir.state import make_cache_length, make_zero_state
from lite.ir.value import Value
from lite.ops.attention import Attention, CachedAttention
from lite.ops.elementwise import Convert
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import data_shapes
from lite_converter.frontends.common.expressions import Expression


class DecoderState:
    """The caches of a decoder with batch 1, each for `capacity` positions of `cache_dtype`."""

    def __init__(self, builder: Builder, capacity: int, cache_dtype: DType) -> None:
        self._builder, self._capacity, self._cache_dtype = builder, capacity, cache_dtype
        self._length = make_cache_length()
        self.start = builder.copy(self._length)
        """An int64 scalar: the position of this run's first token."""

    def build_positions(self, token_count: Dim) -> Value:
        """Return the int64 positions of this run's `token_count` tokens, as `[1, token_count]`."""
        b = self._builder
        count = b.add_dim_vector([token_count])
        offsets = data_shapes.build_range(
            b, b.add_constant(0, INT64), count, b.add_constant(1, INT64)
        )
        return b.reshape((Expression(b, offsets) + self.start).value, (1, token_count))

    def build_self_attention(
        self, op: Attention, queries: Value, keys: Value, values: Value
    ) -> Value:
        """Append `keys` and `values` to a new cache, and return `op` of `queries` on all of it."""
        return self._build_attention(op, [queries, keys, values], self._capacity, self.start)

    def build_cross_attention(
        self, op: Attention, queries: Value, keys: Value, values: Value, key_count: int
    ) -> Value:
        """Return `op` of `queries` on the last `key_count` keys and values that a run has given.

        `keys` and `values` must have either `key_count` positions, or none.
        """
        b = self._builder
        start = b.reshape(b.add_dim_vector([key_count - keys.shape[1]]), ())
        return self._build_attention(op, [queries, keys, values], key_count, start)

    def _build_attention(
        self, op: Attention, heads: list[Value], capacity: int, start: Value
    ) -> Value:
        b, (keys, values) = self._builder, heads[1:]
        layout = CacheLayout(self._cache_dtype, int(keys.shape[3]), int(values.shape[3]))
        shape = layout.get_shape(1, keys.shape[2], capacity)
        cache = make_zero_state(b.make_unique_name(f"{b.scope}/cache"), UINT8, shape)
        cached_op = CachedAttention(**op.get_attributes(), cache_dtype=self._cache_dtype)
        return b.add_op(cached_op, *heads, cache, start)

    def advance(self, token_count: Dim) -> None:
        """Add `token_count` to the stored length, at the end of a successful run."""
        b = self._builder
        count = b.reshape(b.add_dim_vector([token_count]), ())
        length = (Expression(b, self.start) + count).value
        b.nodes.append(Node(b.make_unique_name("advance"), Convert(), [length], [self._length]))
