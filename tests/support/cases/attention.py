"""Kernel families for the operators of transformers and audio models."""

import numpy as np

from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.attention import Attention, QuantizedAttention, Rotary
from lite.ops.linear import MatMul
from lite.ops.logic import Bitwise, Compare, Not, Where
from lite.ops.movement import Broadcast, Gather, Pad
from lite.ops.reduction import Normalize, Reduce, Softmax
from lite_converter.frontends.common.kv_cache import DecoderState
from support.cases.case_builder import CaseBuilder

LENGTHS = (1, 2, 3, 7, 16, 17, 31, 64, 100, 257, 600)


def _add_row_input(case: CaseBuilder):
    """Add an input of rank 1 to 4 whose last axis has one of `LENGTHS`."""
    length = case.draw_option(*LENGTHS)
    return case.add_input(
        [
            *(case.make_extent(1, 9) for _ in range(case.draw_integer(0, 3))),
            case.make_extent(length, length),
        ]
    )


def _add_epilogue(case: CaseBuilder, x):
    """Append elementwise nodes to `x`; only `Abs` if its channel count is dynamic."""
    return case.add_epilogue(x) if isinstance(x.shape[-1], int) else case.add_operator(e.Abs(), x)


def _add_integer_input(case: CaseBuilder, dtype, shape, low, high):
    """Add an unquantized input of `dtype` and `shape` with values in [`low`, `high`)."""
    value = Value(f"x{len(case.inputs)}", np.dtype(dtype), tuple(shape))
    case.inputs.append(value)
    case.arrays[value] = case.random.integers(low, high, value.evaluate_shape(case.sizes)).astype(
        dtype
    )
    return value


def build_row_reduce(case: CaseBuilder):
    x = _add_row_input(case)
    axes = tuple(range(case.draw_integer(0, x.rank - 1), x.rank))
    return case.add_epilogue(
        case.add_operator(Reduce(case.draw_option("mean", "sum", "max", "min"), axes), x)
    )


def build_any_axis_softmax(case: CaseBuilder):
    x = _add_row_input(case)
    return case.builder.copy(
        case.add_operator(Softmax(case.draw_option(-1, -1, *range(x.rank))), x)
    )


def build_normalize(case: CaseBuilder):
    case.is_quantized = False
    return _add_epilogue(
        case,
        case.add_operator(
            Normalize(1e-3, case.draw_option(True, True, False)), _add_row_input(case)
        ),
    )


def build_matmul(case: CaseBuilder):
    case.is_quantized = False
    batch_shape = [case.make_extent(1, 3) for _ in range(case.draw_integer(0, 2))]
    rows, depth, columns = (case.make_extent(1, case.draw_option(5, 40, 90)) for _ in range(3))
    left = case.add_input([*(case.draw_option(dim, dim, 1) for dim in batch_shape), rows, depth])
    if case.draw_option(True, False):
        right = case.add_input(
            [*batch_shape[case.draw_integer(0, len(batch_shape)) :], depth, columns]
        )
    else:
        permutation = (*range(len(batch_shape)), len(batch_shape) + 1, len(batch_shape))
        right = case.builder.transpose(case.add_input([*batch_shape, columns, depth]), permutation)
    return _add_epilogue(case, case.add_operator(MatMul(), left, right))


def build_gather(case: CaseBuilder):
    shape = [case.draw_integer(1, 9) for _ in range(case.draw_integer(0, 2))] + [
        case.draw_option(*LENGTHS[:9])
    ]
    table, axis = case.add_input(shape), case.draw_integer(0, len(shape) - 1)
    if case.draw_option(True, False):
        table.data = case.arrays[case.inputs.pop()]
    index_shape = [case.make_extent(1, 6) for _ in range(case.draw_integer(0, 2))]
    indices = _add_integer_input(
        case, case.draw_option("int32", "int64"), index_shape, -shape[axis], shape[axis]
    )
    return case.builder.copy(
        case.add_operator(Gather(axis), table, indices, rounded=case.draw_option(0, 1))
    )


def build_replicating_pad(case: CaseBuilder):
    """Build reflect or edge padding, followed by a broadcast."""
    x = case.add_input([case.make_extent(4, 20) for _ in range(case.draw_integer(1, 3))])
    before, after = (tuple(case.draw_option(0, 1, 3) for _ in x.shape) for _ in "ba")
    padded = case.add_operator(
        Pad(before, after, case.draw_option("reflect", "edge")), x, rounded=case.draw_option(0, 1)
    )
    return case.builder.copy(
        case.add_operator(
            Broadcast((case.draw_integer(1, 3), *padded.shape)), padded, rounded=False
        )
    )


def build_logic(case: CaseBuilder):
    """Build integer arithmetic, comparisons, boolean operators, casts and selection."""
    x, builder = _add_row_input(case), case.builder
    dtype = case.draw_option("int8", "uint8", "int32", "int64", "bool")
    integers, other = (
        _add_integer_input(case, dtype, shape, -3, 3) for shape in (x.shape, x.shape[-1:])
    )
    if dtype != "bool":
        integers = builder.add_op(
            case.draw_option(e.Add(), e.Subtract(), e.Multiply()),
            integers,
            builder.add_op(Not(), other),
        )
    comparisons = [
        builder.add_op(Compare(case.draw_option("==", "!=", "<", "<=", ">", ">=")), *pair)
        for pair in ((integers, other), (x, case.make_constant(())))
    ]
    condition = builder.add_op(
        Bitwise(case.draw_option("and", "or", "xor")),
        comparisons[0],
        builder.add_op(Not(), comparisons[1]),
    )
    return case.draw_option(
        lambda: condition,
        lambda: builder.cast(builder.cast(integers, bool), "int64"),
        lambda: case.add_operator(Where(), condition, x, builder.cast(integers, "float32")),
        lambda: case.add_operator(Where(), condition, builder.cast(integers, "float32"), x),
    )()


def build_math_function(case: CaseBuilder):
    """Build an error function, a logarithm or a rounding."""
    x = _add_row_input(case)
    positive = case.add_operator(
        e.Add(), case.builder.add_op(e.Abs(), x), case.builder.add_constant(0.01, "f4"), rounded=0
    )
    op = case.draw_option(e.Erf(), e.Log(), *map(e.Round, ("even", "down", "up")))
    return case.builder.copy(case.add_operator(op, positive if op == e.Log() else x))


def build_fused_attention(case: CaseBuilder):
    """Build rotary embeddings and attention, with or without a mask or a cache."""
    case.is_quantized = False
    has_cache, is_causal = case.draw_option(True, False), case.draw_option(True, False)
    batch = 1 if has_cache else case.draw_option(1, case.make_extent(1, 2))
    query_count = case.draw_option(1, case.make_extent(1, 2), case.make_extent(2, 40))
    key_count = case.make_extent(*case.draw_option((1, 20), (20, 300)))
    key_heads = case.draw_option(1, 2)
    heads = key_heads * case.draw_option(1, 1, 3, 7)
    key_width, value_width = (case.draw_option(3, 16, 40, 64) for _ in range(2))
    queries = case.add_input((batch, query_count, heads, key_width))
    keys, values = (
        case.add_input((batch, key_count, key_heads, x)) for x in (key_width, value_width)
    )
    table_shape = (case.draw_option(1, batch), query_count, case.draw_option(1, key_width // 2))
    tables = [case.add_input(table_shape) for _ in range(2)]
    queries = case.add_operator(Rotary(case.draw_option(True, False)), queries, *tables)
    op = Attention(0.2 / key_width**0.5, is_causal, is_causal * case.draw_option(0, 1, 37))
    if has_cache:
        state = DecoderState(case.builder, 300, np.dtype(case.draw_option("f4", "f2", "i1")))
        return state.build_self_attention(op, queries, keys, values)
    if case.draw_option(True, False):
        return case.add_operator(op, queries, keys, values)
    mask = case.add_input(
        [case.draw_option(1, x, x) for x in (batch, heads, query_count, key_count)]
    )
    case.arrays[mask][case.arrays[mask] < 0] = -np.inf
    return case.add_operator(op, queries, keys, values, mask)


def build_quantized_attention(case: CaseBuilder):
    case.is_quantized = False
    batch, key_heads = case.draw_option(1, case.make_extent(1, 2)), case.draw_option(1, 2)
    query_count = case.draw_option(1, case.make_extent(2, 40), case.make_extent(2, 40))
    key_count = case.make_extent(*case.draw_option((1, 20), (20, 300), (257, 300)))
    width, heads = case.draw_option(16, 48, 64), key_heads * case.draw_option(1, 1, 3)
    queries = case.add_input((batch, query_count, heads, width))
    keys, values = (case.add_input((batch, key_count, key_heads, x)) for x in (width, 24))
    if case.draw_option(True, False):  # The largest sums that 16 bits must hold.
        case.arrays[queries], case.arrays[keys] = (np.sign(case.arrays[x]) for x in (queries, keys))
    return case.add_operator(QuantizedAttention(0.2 / width**0.5), queries, keys, values)


FAMILIES = {
    "quantized_attention": build_quantized_attention,
    "fused_attention": build_fused_attention,
    "row_reduce": build_row_reduce,
    "any_softmax": build_any_axis_softmax,
    "normalize": build_normalize,
    "matmul": build_matmul,
    "gather": build_gather,
    "mirror": build_replicating_pad,
    "logic": build_logic,
    "curves": build_math_function,
}
