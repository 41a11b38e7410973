"""`Einsum`, decomposed into transposes, sums and matrix products."""

import re
from typing import NamedTuple

from lite.errors import MalformedModelError
from lite.ir.extent import product
from lite.ir.value import Value
from lite.ops.indexing import GatherNd
from lite_converter.building.builder import Builder, check_length
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering

# Subscripts for the axes of an ellipsis, last axis first. They sort before the letters.
_ELLIPSIS_SUBSCRIPTS = "0123456789:;<=>?"
_TERM_PATTERN = re.compile(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?")


class _Operand(NamedTuple):
    """A value with one subscript per axis."""

    value: Value
    subscripts: str

    def transpose_axes(self, b: Builder, subscripts: str) -> Value:
        """Return the value with its axes in the order of `subscripts`."""
        return b.transpose(
            self.value, [self.subscripts.index(subscript) for subscript in subscripts]
        )


@register_lowering("Einsum")
def _lower_einsum(b: Builder, node: OnnxNode) -> Value:
    input_terms, arrow, output_term = (
        node.get_attribute("equation").replace(" ", "").partition("->")
    )
    if not all(_TERM_PATTERN.fullmatch(term) for term in (*input_terms.split(","), output_term)):
        raise MalformedModelError(
            f"the equation {input_terms + arrow + output_term!r} has invalid syntax"
        )
    check_length("the equation's left side", input_terms.split(","), len(node.tensors))
    operands = [
        _parse_term(term, x)
        for term, x in zip(input_terms.split(","), node.list_inputs(), strict=True)
    ]
    all_subscripts = "".join(term.subscripts for term in operands)
    if not arrow:
        output_term = "..." + "".join(
            sorted(x for x in all_subscripts if x.isalpha() and all_subscripts.count(x) == 1)
        )
    output_term = output_term.replace(
        "...", "".join(x for x in _ELLIPSIS_SUBSCRIPTS[::-1] if x in all_subscripts)
    )
    if len(set(output_term) & set(all_subscripts)) != len(output_term):
        raise MalformedModelError(
            f"the output's subscripts {output_term!r} repeat or are in no input"
        )
    result, *remaining = (_extract_diagonal(b, term) for term in operands)
    while remaining:
        other = remaining.pop(0)
        result = _contract_operands(
            b, result, other, output_term + "".join(term.subscripts for term in remaining)
        )
    return _sum_dead_axes(b, result, output_term).transpose_axes(b, output_term)


def _parse_term(term: str, value: Value) -> _Operand:
    """Return `value` with the subscripts of `term`, whose ellipsis is expanded."""
    subscripts = term.replace(
        "...", _ELLIPSIS_SUBSCRIPTS[: max(value.rank - len(term) + 3, 0)][::-1]
    )
    if len(subscripts) != value.rank:
        raise MalformedModelError(
            f"the term {term!r} must have {value.rank} subscripts for {value}, "
            f"got {len(subscripts)}"
        )
    return _Operand(value, subscripts)


def _extract_diagonal(b: Builder, x: _Operand) -> _Operand:
    """Return the diagonal of `x` over each repeated subscript."""
    subscripts = "".join(dict.fromkeys(x.subscripts))
    if subscripts == x.subscripts:
        return x
    shape = tuple(x.value.shape[x.subscripts.index(subscript)] for subscript in subscripts)
    indices = [
        tensor_ops.build_axis_indices(b, shape, subscripts.index(subscript))
        for subscript in x.subscripts
    ]
    return _Operand(b.add_op(GatherNd(), x.value, *indices), subscripts)


def _sum_dead_axes(b: Builder, x: _Operand, live_subscripts: str) -> _Operand:
    """Sum `x` over the axes that are not in `live_subscripts`."""
    axes = [axis for axis, subscript in enumerate(x.subscripts) if subscript not in live_subscripts]
    kept = "".join(subscript for subscript in x.subscripts if subscript in live_subscripts)
    return (
        _Operand(tensor_ops.build_reduce(b, "sum", x.value, axes, keep=False), kept) if axes else x
    )


def _contract_operands(b: Builder, x: _Operand, y: _Operand, live_subscripts: str) -> _Operand:
    """Contract `x` and `y` with one batched matrix product that keeps `live_subscripts`."""
    x, y = (
        _sum_dead_axes(b, x, live_subscripts + y.subscripts),
        _sum_dead_axes(b, y, live_subscripts + x.subscripts),
    )
    batch = "".join(a for a in x.subscripts if a in y.subscripts and a in live_subscripts)
    contracted = "".join(a for a in x.subscripts if a in y.subscripts and a not in live_subscripts)
    rows = "".join(a for a in x.subscripts if a not in y.subscripts)
    columns = "".join(a for a in y.subscripts if a not in x.subscripts)
    left = x.transpose_axes(b, batch + rows + contracted)
    right = y.transpose_axes(b, batch + contracted + columns)
    left_split, right_split = len(batch) + len(rows), len(batch) + len(contracted)
    matrices = (
        b.reshape(
            v, (*v.shape[: len(batch)], *map(product, (v.shape[len(batch) : i], v.shape[i:])))
        )
        for v, i in ((left, left_split), (right, right_split))
    )
    result = tensor_ops.build_matmul(b, *matrices)
    shape = (*result.shape[:-2], *left.shape[len(batch) : left_split], *right.shape[right_split:])
    return _Operand(b.reshape(result, shape), batch + rows + columns)
