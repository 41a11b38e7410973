"""Loading the operands of a convolution or a fully connected layer, and scaling its result."""

from collections.abc import Sequence

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8, Array
from lite.ir.window import Window
from lite.ops.weight_only import WeightOnlyLayer, dequantize_weights
from lite_targets.codegen.epilogue import ScaledValue
from lite_targets.codegen.layer import LayerParameters
from lite_targets.opencl.kernel import KernelBuilder, VectorCoordinate
from lite_targets.opencl.precision import can_store_as_float16
from lite_targets.opencl.source import Index, Var
from lite_targets.opencl.tensors import BufferPixel, ImagePixel, Tensor


class Layer:
    """Computes `(bias + sum(x * weights)) * multiplier + offset`, with accumulators of `dtype`.

    `weights` is `[out, height, width, in / groups]`, in the type that the device stores.
    """

    def __init__(self, kernel: KernelBuilder) -> None:
        node = kernel.node
        self.kernel, self.x, self.source = kernel, node.inputs[0], kernel.get_tensor(node.inputs[0])
        self._offset: Array | None = None
        if isinstance(node.op, WeightOnlyLayer):
            # The per-channel scale applies before the bias, so the accumulators start at zero.
            weights, scale, self._offset = (value.get_real_data() for value in node.inputs[1:])
            op = node.op.get_float_layer(weights.ndim)
            if weights.dtype == UINT8:  # 4-bit weights are premultiplied by their block factors.
                weights = dequantize_weights(weights, np.ones(1, FLOAT32)).astype(np.int16)
            parameters = LayerParameters.from_weights(node, op, weights, np.zeros(1, FLOAT32))
            self.weights = parameters.weights
            self._multiplier: Array | None = scale
        else:
            parameters = LayerParameters.from_linear(node, self.x.dtype)
            self.weights = _narrow_weights(parameters, kernel.config.half)
            self._multiplier = parameters.multiplier
        self._parameters, self._limits = parameters, parameters.get_quantized_limits()
        self.window, self.groups = parameters.window, parameters.groups
        self.dtype = INT32 if parameters.is_integer else FLOAT32
        zero_point = self.x.quantization.zero_point if self.x.quantization else 0
        self._zero_points = np.resize(zero_point, self.source.layout.shape[-1])

    def pack_weights(self, block: int) -> Tensor:
        """Add the weights as a constant `[out / block, height, width, in / groups, block]`."""
        weights = self.weights
        if padding_count := -len(weights) % block:
            weights = np.pad(weights, [(0, padding_count), (0, 0), (0, 0), (0, 0)])
        blocks = weights.reshape(-1, block, *weights.shape[1:])
        return self.kernel.add_constant(np.moveaxis(blocks, 1, -1), self)

    def get_pixel(
        self, position: Sequence[Index], row: Index, column: Index
    ) -> BufferPixel | ImagePixel:
        """Return the input pixel under the tap `(row, column)` for the output `position`."""
        if self.window == Window():
            return self.source.get_pixel(position)
        indices, is_inside = emit_tap_position(self.kernel, self.window, position, row, column)
        if is_inside is True:
            return self.source.get_pixel(indices)
        padding = self.kernel.add_constant(
            self._zero_points.astype(self.source.layout.dtype)
        ).get_buffer_pixel()
        return self.source.get_pixel(indices).select_padding(is_inside, padding)

    def load_input(self, pixel: BufferPixel | ImagePixel, channel: Index, width: int) -> Var:
        """Load `width` channels of `pixel`, dequantized unless the layer is an integer one."""
        stored, coordinate = pixel.load(channel, width), VectorCoordinate((), channel, width)
        return (
            stored
            if self.dtype == INT32
            else self.kernel.emit_dequantize(self.x, stored, coordinate)
        )

    def declare_accumulator(self, coordinate: VectorCoordinate) -> Var:
        """Return an accumulator that is initialized to the bias at `coordinate`."""
        bias = self.kernel.load_per_channel(self._parameters.bias, coordinate)
        return bias.emit_same_type(bias.text)

    def emit_epilogue(self, coordinate: VectorCoordinate, accumulator: Var) -> None:
        """Scale and clip `accumulator`, then emit the kernel's epilogue at `coordinate`."""
        kernel = self.kernel
        if self._multiplier is not None:
            accumulator = accumulator.astype(FLOAT32) * kernel.load_per_channel(
                self._multiplier, coordinate
            )
        if self._offset is not None:
            accumulator += kernel.load_per_channel(self._offset, coordinate)
        if self._limits:
            kernel.emit_epilogue(coordinate, ScaledValue(accumulator, *self._limits))
        else:
            op = self._parameters.op
            kernel.emit_epilogue(coordinate, kernel.clip(accumulator, op.low, op.high))


def _narrow_weights(parameters: LayerParameters, allow_float16: bool) -> Array:
    """Return the weights of `parameters` in the smallest type that can represent them."""
    weights = parameters.weights
    if parameters.is_integer:
        narrowed = weights.astype(INT8)
        return narrowed if np.array_equal(narrowed, weights) else weights
    return weights.astype(FLOAT16) if allow_float16 and can_store_as_float16(weights) else weights


def emit_tap_position(
    kernel: KernelBuilder, window: Window, position: Sequence[Index], row: Index, column: Index
) -> tuple[list[Index], Var | bool]:
    """Return the input indices of the tap `(row, column)`, and whether they are in bounds."""
    indices, ranges = [position[0]], []
    for axis, tap_index in enumerate((row, column)):
        start = position[axis + 1] * window.strides[axis] - window.pads[axis]
        indices.append(start + tap_index * window.dilations[axis])
        if any(window.pads[axis::2]):
            ranges.append((indices[-1], kernel.node.inputs[0].evaluate_shape({})[axis + 1]))
    return indices, kernel.emit_bounds_check(ranges)
