"""The rules for attention and rotary embeddings."""

from lite.dtypes import FLOAT32, UINT8
from lite.ir.cache_layout import CacheLayout
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.attention import Attention, CachedAttention, QuantizedAttention, Rotary
from lite_targets.cpu.compiler.kernels.attention import rotary
from lite_targets.cpu.compiler.kernels.attention.attend import Attend
from lite_targets.cpu.compiler.kernels.attention.cache import Cache, StoreCache
from lite_targets.cpu.compiler.kernels.attention.quantized import QuantizedAttend, QuantizeKeys
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.dense import add_real_stage
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.planning.buffer_assignment import LayoutRequirement
from lite_targets.cpu.compiler.planning.views import Buffer, View


def _require_channels(lowering: Lowering, value: Value) -> View:
    """Return a float32 view of `value` whose last axis is contiguous."""
    return lowering.require_layout(value, LayoutRequirement(FLOAT32))


@register_native_rule(Rotary, unless=(), takes_epilogue=False)
def _lower_rotary(lowering: Lowering, group: list[Node]) -> None:
    op = group[0].op
    assert isinstance(op, Rotary)
    source, *tables = (_require_channels(lowering, value) for value in group[0].inputs)
    tables = [table.broadcast_to((*source.shape[:2], table.shape[2])) for table in tables]
    add_real_stage(
        lowering,
        group[0],
        lambda outputs: rotary.Rotary(source, tables, outputs[0], op.is_interleaved),
    )


@register_native_rule(Attention, CachedAttention, unless=(), takes_epilogue=False)
def _lower_attention(lowering: Lowering, group: list[Node]) -> None:
    """Without a cache of its own, the node's keys and values are packed in a temporary one."""
    node, op, mask = group[0], group[0].op, None
    assert isinstance(op, Attention)
    queries, keys, values = (_require_channels(lowering, value) for value in node.inputs[:3])
    batch, key_count, head_count = keys.shape[:3]
    dtype = op.cache_dtype if isinstance(op, CachedAttention) else FLOAT32
    layout = CacheLayout(dtype, int(keys.shape[3]), int(values.shape[3]))
    if isinstance(op, CachedAttention):
        state, start = map(lowering.buffers.get_source_view, node.inputs[3:])
        cache = Cache(state, layout, key_count, start)
    else:
        buffer = Buffer(UINT8, layout.get_shape(batch, head_count, key_count))
        cache = Cache(buffer.make_view(), layout, key_count)
        for value in node.inputs[3:]:
            mask = _require_channels(lowering, value)
            if value.shape[3] == 1 != key_count:
                expanded = Buffer(FLOAT32, (*value.shape[:3], key_count)).make_view()
                lowering.add_copy(value, mask, Value("", FLOAT32, ()), expanded, is_named=False)
                mask = expanded
            mask = mask.broadcast_to((batch, queries.shape[2], queries.shape[1], key_count))
    lowering.add_stage(StoreCache(keys, values, cache), is_named=False)
    add_real_stage(
        lowering, node, lambda outputs: Attend(lowering.isa, op, queries, cache, mask, outputs[0])
    )


@register_native_rule(QuantizedAttention, unless=(), takes_epilogue=False)
def _lower_quantized_attention(lowering: Lowering, group: list[Node]) -> None:
    node, op, isa = group[0], group[0].op, lowering.isa
    assert isinstance(op, Attention)
    queries, keys, values = (_require_channels(lowering, value) for value in node.inputs)
    batch, key_count, head_count, width = values.shape
    layout = CacheLayout(FLOAT32, 0, int(width))
    buffer = Buffer(UINT8, layout.get_shape(batch, head_count, key_count))
    cache = Cache(buffer.make_view(), layout, key_count)
    lowering.add_stage(StoreCache(keys, values, cache), is_named=False)
    lowering.add_stage(panels := QuantizeKeys(isa, keys), is_named=False)
    add_real_stage(
        lowering, node, lambda outputs: QuantizedAttend(isa, op, queries, panels, cache, outputs[0])
    )
