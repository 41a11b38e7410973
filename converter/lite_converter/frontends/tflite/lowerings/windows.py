"""Lowerings of dilation, interior padding and reductions over windows of any rank."""

import functools
from collections.abc import Sequence

import tflite

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Dim, maximum
from lite.ir.operator import Operator
from lite.ir.value import Value
from lite.ops import elementwise, logic
from lite.ops.movement import Broadcast, Concat
from lite_converter.building.builder import Builder, check_length
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering
from lite_converter.frontends.tflite.reader import get_enum_names

_REDUCERS: dict[str, Operator] = {
    "ADD": elementwise.Add(),
    **dict.fromkeys(["MUL", "MULTIPLY"], elementwise.Multiply()),
    "MAXIMUM": elementwise.Maximum(),
    "MINIMUM": elementwise.Minimum(),
    **dict.fromkeys(["ALL", "AND"], logic.Bitwise("and")),
    **dict.fromkeys(["ANY", "OR"], logic.Bitwise("or")),
}
_FUNCTION_NAMES = get_enum_names(tflite.ReduceWindowFunction)


def _check_factors(name: str, factors: Sequence[int], rank: int) -> Sequence[int]:
    """Return `factors`, called `name`, which must be `rank` positive integers."""
    check_length(name, factors, rank)
    if min(factors, default=1) < 1:
        raise MalformedModelError(f"{name} must be positive, got {list(factors)}")
    return factors


def _pad_axis(builder: Builder, x: Value, fill: Value, axis: int, before: Dim, after: Dim) -> Value:
    """Return `x` padded with the scalar `fill` along `axis`. Negative padding crops."""
    head, tail = (
        [builder.add_op(Broadcast((*x.shape[:axis], size, *x.shape[axis + 1 :])), fill)]
        if size != 0
        else []
        for size in (maximum(before, 0), maximum(after, 0))
    )
    size = x.shape[axis] + before + after
    padded = builder.add_op(Concat(axis), *head, x, *tail) if head or tail else x
    return tensor_ops.slice_axis(builder, padded, axis, maximum(-before, 0), size)


def _build_dilation(builder: Builder, x: Value, fill: Value, dilations: Sequence[int]) -> Value:
    """Return `x` with its elements `dilations` apart, and the scalar `fill` between them."""
    for axis, dilation in enumerate(_check_factors("the dilations", dilations, x.rank)):
        if dilation > 1:
            outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            cells = tensor_ops.build_unsqueeze(builder, x, [axis + 1])
            cells = _pad_axis(builder, cells, fill, axis + 1, 0, dilation - 1)
            x = builder.reshape(cells, (*outer, size * dilation, *inner))
            x = tensor_ops.slice_axis(builder, x, axis, 0, maximum((size - 1) * dilation + 1, 0))
    return x


def build_filled_pad(
    builder: Builder, x: Value, fill: Value, before: Sequence[Dim], after: Sequence[Dim]
) -> Value:
    """Return `x` with the scalar tensor `fill` added `before` and `after` each axis."""
    for pads in (before, after):
        check_length("the padding", pads, x.rank)
    for axis in range(x.rank):
        x = _pad_axis(builder, x, fill, axis, before[axis], after[axis])
    return x


def _build_window_reduction(
    builder: Builder, x: Value, initial: Value, function: str, window: Sequence[Sequence[int]]
) -> Value:
    """Reduce `x` by `function`, one axis at a time. `window` has sizes, strides and dilations."""
    if function not in _REDUCERS:
        raise UnsupportedError(f"the reduction must be one of {list(_REDUCERS)}, got {function}")
    combine = functools.partial(builder.add_op, _REDUCERS[function])
    for name, factors in zip(("sizes", "strides", "dilations"), window, strict=True):
        _check_factors(f"the window {name}", factors, x.rank)
    for axis, (size, stride, dilation) in enumerate(zip(*window, strict=True)):
        start_count = maximum(x.shape[axis] - (size - 1) * dilation, 0)
        taps = (
            tensor_ops.build_strided_slice(builder, x, {axis: (start, start + start_count, stride)})
            for start in range(0, size * dilation, dilation)
        )
        x = functools.reduce(combine, taps)
    return combine(x, initial)


@register_lowering("DILATE")
def _lower_dilate(builder: Builder, node: TfliteNode) -> Value:
    return _build_dilation(builder, node[0], builder.reshape(node[2], ()), node.get_integers(1))


@register_lowering("STABLEHLO_PAD")
def _lower_interior_pad(builder: Builder, node: TfliteNode) -> Value:
    fill = builder.reshape(node[1], ())
    dilations = [size + 1 for size in node.get_option("InteriorPadding", [])]
    pads = (node.get_option(f"EdgePadding{side}", []) for side in ("Low", "High"))
    return build_filled_pad(
        builder, _build_dilation(builder, node[0], fill, dilations), fill, *pads
    )


@register_lowering("REDUCE_WINDOW")
def _lower_reduce_window(builder: Builder, node: TfliteNode) -> Value:
    code = node.get_option("ReduceFunction")
    window = [node.get_integers(index) for index in (2, 3, 4)]
    function, initial = _FUNCTION_NAMES.get(code, str(code)), builder.reshape(node[1], ())
    return _build_window_reduction(builder, node[0], initial, function, window)


@register_lowering("STABLEHLO_REDUCE_WINDOW")
def _lower_padded_reduce_window(builder: Builder, node: TfliteNode) -> Value:
    """Dilate and pad the input with the initial value, and reduce it by the body's operator."""
    initial, rank = builder.reshape(node[1], ()), node[0].rank
    dilations, *window = (
        node.get_option(name, []) or [1] * rank
        for name in ("BaseDilations", "WindowDimensions", "WindowStrides", "WindowDilations")
    )
    pads = node.get_option("Padding", []) or [0] * 2 * rank
    x = _build_dilation(builder, node[0], initial, dilations)
    x = build_filled_pad(builder, x, initial, pads[0::2], pads[1::2])
    function = node.get_reducer_name("BodySubgraphIndex")
    return _build_window_reduction(builder, x, initial, function, window)
