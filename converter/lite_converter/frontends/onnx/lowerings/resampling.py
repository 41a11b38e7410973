"""Resampling along one axis with a filter that the `resize` operator lacks."""

from dataclasses import dataclass

import numpy as np

from lite.dtypes import INT32
from lite.ir.extent import maximum
from lite.ir.value import Value
from lite.ops.elementwise import Clip, Maximum, Minimum, Round
from lite.ops.indexing import Iota
from lite.ops.logic import Compare, Where
from lite.ops.movement import Gather, invert_permutation
from lite.ops.sampling import compute_cubic_weights
from lite_converter.building.builder import Builder
from lite_converter.building.resource_budget import charge_budget
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.common.nearest_resize import build_float
from lite_converter.frontends.onnx.resize_axes import ResizeAxis

# Up to this many inputs per tap, a product with a dense matrix is faster than a gather.
_MAX_MATRIX_ROWS_PER_TAP = 256
_MAX_MATRIX_ELEMENTS = 2**22


@dataclass(frozen=True)
class ResamplingFilter:
    """The filter attributes of `Resize`. The filter is linear if `cubic_coefficient` is None."""

    cubic_coefficient: float | None
    antialias: bool
    exclude_outside: bool

    def resample_axis(self, b: Builder, x: Value, axis_index: int, axis: ResizeAxis) -> Value:
        """Return `x` with its axis `axis_index` resampled as `axis` defines."""
        indices, weights = self._build_taps(b, axis)
        weights = b.cast(weights, x.real_dtype)
        if is_known(indices) and is_known(weights) and isinstance(axis.input_size, int):
            output_size, tap_count = indices.evaluate_shape({})
            max_rows = min(
                _MAX_MATRIX_ROWS_PER_TAP * tap_count, _MAX_MATRIX_ELEMENTS // output_size
            )
            if axis.input_size <= max_rows:
                return _multiply_by_matrix(b, x, axis_index, indices, weights)
        taps = Expression(b, b.add_op(Gather(axis_index), x, indices))
        terms = taps * b.reshape(weights, (*weights.shape, *[1] * (x.rank - 1 - axis_index)))
        return tensor_ops.build_reduce(b, "sum", terms.value, [axis_index + 1], keep=False)

    def _build_taps(self, b: Builder, axis: ResizeAxis) -> tuple[Value, Value]:
        """Return the input indices and the weights of each output, as `[outputs, taps]`.

        Taps outside the input read the edge elements, unless `exclude_outside`.
        """
        positions = axis.build_positions(b)
        positions = Expression(b, tensor_ops.build_unsqueeze(b, positions.value, [1]))
        radius, (up, down) = 1 if self.cubic_coefficient is None else 2, axis.ratio
        reach = maximum((radius * down + up - 1) // up, radius) if self.antialias else radius
        offsets = Expression(b, b.cast(b.add_op(Iota(2 * reach)), positions.value.dtype))
        taps = positions.apply_op(Round("down")) + (offsets - build_float(b, reach - 1))
        distance = abs(taps - positions)
        if self.antialias:
            scale = axis.compute_scale(lambda dim: build_float(b, dim))
            distance = distance * scale.apply_op(Clip(high=1.0))
        weights = self._evaluate_kernel(distance)
        clamped = taps.apply_op(Maximum(), 0).apply_op(
            Minimum(), build_float(b, axis.input_size - 1)
        )
        if self.exclude_outside:
            is_inside = clamped.apply_op(Compare("=="), taps)
            weights = is_inside.apply_op(Where(), weights, weights.make_operand(0))
        return b.cast(clamped.value, INT32), (weights / weights.reduce_axes("sum", [1])).value

    def _evaluate_kernel(self, distance: Expression) -> Expression:
        """Return the triangle or Keys cubic kernel at `distance`."""
        if self.cubic_coefficient is None:
            return (1.0 - distance).apply_op(Clip(low=0.0))
        near, far = compute_cubic_weights(distance.apply_op(Clip(high=2.0)), self.cubic_coefficient)
        return distance.apply_op(Compare("<="), 1).apply_op(Where(), near, far)


def _multiply_by_matrix(b: Builder, x: Value, axis: int, indices: Value, weights: Value) -> Value:
    """Apply the constant taps `indices` and `weights` to `axis` of `x`, whose size is static."""
    rows, input_size = indices.get_real_data(), x.shape[axis]
    assert isinstance(input_size, int)
    charge_budget(memory=input_size * len(rows) * weights.dtype.itemsize)
    matrix = np.zeros((input_size, len(rows)), weights.dtype)
    np.add.at(matrix, (rows, np.arange(len(rows))[:, None]), weights.get_real_data())
    order = (*(other for other in range(x.rank) if other != axis), axis)
    result = tensor_ops.build_matmul(b, b.transpose(x, order), b.add_constant(matrix))
    return b.transpose(result, invert_permutation(order))
