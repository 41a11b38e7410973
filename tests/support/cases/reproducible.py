"""Kernel families for the forms of float operators that give the same bytes on every target."""

import numpy as np

from lite.ops.elementwise import Add, Erf, Multiply
from lite.ops.linear import MatMul
from lite.ops.reduction import Normalize, Reduce
from support.cases.case_builder import CaseBuilder


def _add_float_input(case: CaseBuilder, shape):
    """Add an unquantized input, and leave the results unquantized, so that every bit is tested."""
    case.is_quantized = False
    return case.add_input(shape)


def _finish_exact_case(case: CaseBuilder, x):
    """Append a product and a sum, which must not be contracted, and require identical bytes."""
    shape = x.shape[-1:] if isinstance(x.shape[-1], int) else ()
    scaled = case.add_operator(Multiply(), x, case.make_constant(shape), rounded=False)
    result = case.add_operator(Add(), scaled, case.make_constant(()))
    case.is_quantized = True
    return result


def _draw_product_shapes(case: CaseBuilder, has_static_depth=False):
    batch_shape = [case.make_extent(1, 3) for _ in range(case.draw_integer(0, 2))]
    rows, columns = (case.make_extent(1, case.draw_option(5, 40, 90)) for _ in range(2))
    draw_depth = case.draw_integer if has_static_depth else case.make_extent
    depth = draw_depth(*case.draw_option((1, 9), (10, 90), (64, 64), (514, 600)))
    left_batch = [case.draw_option(dim, dim, 1) for dim in batch_shape]
    return [*left_batch, rows, depth], [*batch_shape[case.draw_integer(0, 1) :], depth, columns]


def build_quantizing_matmul(case: CaseBuilder):
    left, right = (_add_float_input(case, x) for x in _draw_product_shapes(case))
    if case.draw_option(True, False, False):  # The largest sums.
        case.arrays[left], case.arrays[right] = (np.sign(case.arrays[x] + 5) for x in (left, right))
    case.arrays[left][..., -1, :] *= case.draw_option(0, 1, 1e-20, 1e20)
    return _finish_exact_case(case, case.add_operator(MatMul(quantizes_inputs=True), left, right))


def build_int8_matmul(case: CaseBuilder):
    case.is_quantized = True
    left, right = map(case.add_input, _draw_product_shapes(case, has_static_depth=True))
    if right.is_static and case.draw_option(True, False, False):
        right.data = case.arrays[case.inputs.pop()]
    product = case.add_operator(MatMul(), left, right, rounded=case.draw_option(True, False))
    return _finish_exact_case(case, product)


def build_ordered_matmul(case: CaseBuilder):
    operands = [_add_float_input(case, x) for x in _draw_product_shapes(case)]
    return _finish_exact_case(case, case.add_operator(MatMul(is_reproducible=True), *operands))


def build_ordered_sums(case: CaseBuilder):
    """Build a normalization, an approximate `erf`, and a sum or a mean of the result."""
    length = case.make_extent(*case.draw_option((2, 8), (9, 47), (48, 300)))
    shape = [*(case.make_extent(1, 20) for _ in range(case.draw_integer(1, 2))), length]
    op = Normalize(1e-3, case.draw_option(True, True, False), is_reproducible=True)
    x = case.add_operator(op, _add_float_input(case, shape))
    x = case.add_operator(Erf(is_approximate=True), x)
    axes = tuple(axis for axis in range(x.rank) if case.draw_option(True, True, False))
    op = Reduce(case.draw_option("mean", "sum"), axes, is_reproducible=True)
    return _finish_exact_case(case, case.add_operator(op, x))


FAMILIES = {
    "quantizing_matmul": build_quantizing_matmul,
    "int8_matmul": build_int8_matmul,
    "ordered_matmul": build_ordered_matmul,
    "ordered_sums": build_ordered_sums,
}
