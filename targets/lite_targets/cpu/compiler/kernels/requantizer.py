"""The end of an integer layer on a microcontroller: the bias, the scale and the epilogue.

A block of channels has one record in flash, its weights followed by these constants, so that one
register addresses all of them.
"""

import numpy as np

from lite.dtypes import FLOAT32, INT8, INT32, UINT8, Array
from lite.ir.extent import round_up
from lite_targets.cpu.compiler.codegen.epilogue import RegisterValue, StoredValue
from lite_targets.cpu.compiler.codegen.fixed_point import FixedPointForm
from lite_targets.cpu.compiler.codegen.quantized_storage import convert_signedness, get_zero_points
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg
from lite_targets.cpu.compiler.isa.cortex_m import Thumb1
from lite_targets.cpu.compiler.kernels.layer import Layer


class Requantizer:
    """Converts the sums of `layer`, to which `bias` has not been added yet, for its epilogue.

    `bias` is int32, or float32 if the sums are and every partial sum is exact.
    """

    def __init__(self, isa: Thumb1, layer: Layer, bias: Array) -> None:
        assert layer.multiplier is not None
        self._isa, self._layer = isa, layer
        self._form = None if isa.has_fpu else _try_make_fixed_point_form(layer)
        self._fields = {"bias": bias, "multiplier": layer.multiplier}
        if self._form:
            self._fields = {"bias": bias - self._form.fields["first"], **self._form.fields}
        self._stored_names = [name for name, x in self._fields.items() if (x != x[0]).any()]
        """The other fields are literals."""

    def make_records(self, packed_weights: Array, channels: Array) -> Array:
        """Return a row of bytes for each block. `channels` is `[blocks, channels per block]`."""
        weights = np.ascontiguousarray(packed_weights).reshape(len(channels), -1).view(UINT8)
        padding = round_up(weights.shape[1], 4) - weights.shape[1]
        fields = [self._fields[x].take(channels, mode="clip") for x in self._stored_names]
        parts = [np.pad(weights, ((0, 0), (0, padding))), *(x.view(UINT8) for x in fields)]
        return np.concatenate(parts, axis=1)

    def emit_results(
        self, sums: list[Reg], constants: Pointer, block_size: int, channel: int
    ) -> list[RegisterValue]:
        """Return the epilogue's input for each of `sums`, all of which start at `channel`.

        `constants` is the aligned address after the weights of a block of `block_size` channels.
        """
        emit, lanes = constants.emit, sums[0].lanes

        def load_field(name: str) -> Reg:
            values = self._fields[name]
            if name not in self._stored_names:
                return emit.make_literal(values[0], values.dtype, lanes)
            index = self._stored_names.index(name) * block_size + channel
            return (constants + 4 * index).load(values.dtype, lanes)

        bias = load_field("bias")
        if self._form:
            results = (self._form.emit_result(total + bias, load_field) for total in sums)
            return [StoredValue(result.astype(INT8).splat(1)) for result in results]
        multiplier = load_field("multiplier")
        scaled = ((total + bias).astype(FLOAT32) * multiplier for total in sums)
        return [self._layer.limit_result(x if lanes else x.splat(1)) for x in scaled]


def _try_make_fixed_point_form(layer: Layer) -> FixedPointForm | None:
    output, limits = layer.node.output, layer.get_quantized_limits()
    if limits is None or layer.multiplier is None or output.dtype.itemsize > 1:
        return None
    low, high = (convert_signedness(limit, output.dtype, INT8) for limit in limits)
    weights = layer.weights.reshape(len(layer.weights), -1).astype(np.int64)
    products = weights * -128, weights * 127
    minimum, maximum = (
        layer.bias + select(*products).sum(1) for select in (np.minimum, np.maximum)
    )
    zero_points = get_zero_points(output, INT8).astype(INT32)
    return FixedPointForm.from_multipliers(
        layer.multiplier, zero_points, (low, high), (minimum, maximum)
    )
