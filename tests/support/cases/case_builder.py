"""The builder of the seeded random graphs that the kernel families use."""

import numpy as np

from lite.dtypes import FLOAT32
from lite.ir.extent import make_dynamic_dim
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.runtime.executors import call_kernel
from lite_converter.building.builder import Builder

CHANNELS = (1, 2, 3, 5, 8, 13, 16, 17, 24, 32, 40, 63, 64, 67, 96, 130)
UNARY = (
    *(e.Clip(0.0), e.Clip(-0.3, 0.7), e.HardSwish(), e.HardSigmoid(0.2, 0.4)),
    *(e.Sigmoid(), e.Tanh(), e.Abs(), e.Negate()),
)
BINARY = (e.Add(), e.Subtract(), e.Multiply(), e.Maximum(), e.Minimum(), e.Prelu())


class CaseBuilder:
    """Builds a random graph and evaluates it, so that quantization scales fit the values."""

    def __init__(self, seed, is_quantized, is_dynamic):
        self.random = np.random.default_rng(seed)
        self.is_quantized, self.is_dynamic = is_quantized, is_dynamic
        self.builder = Builder()
        self.inputs = []
        self.arrays = {}
        self.sizes = {}

    def draw_option(self, *options):
        """Return one of `options`, chosen uniformly."""
        return options[self.random.integers(len(options))]

    def draw_integer(self, low, high):
        """Return a random integer in [`low`, `high`]."""
        return int(self.random.integers(low, high + 1))

    def make_extent(self, low, high):
        """Return a size in [`low`, `high`], as a dynamic dimension if the case is dynamic."""
        size = self.draw_integer(low, high)
        if not self.is_dynamic:
            return size
        name = f"size{len(self.sizes)}"
        self.sizes[name] = size
        return make_dynamic_dim(name)

    def draw_quantization(self, real, per_channel):
        """Return a dtype and quantization for `real`, sometimes narrow enough to saturate."""
        dtype = np.dtype(self.draw_option(np.int8, np.uint8))
        count = real.shape[-1] if per_channel else 1
        scale = max(np.abs(real).max(), 0.01) / 128 * self.random.uniform(0.6, 1.5, count)
        zero_points = (
            self.draw_option(0, 255, 128, self.random.integers(0, 256, count)) + np.iinfo(dtype).min
        )
        return dtype, Quantization.from_scale(scale, zero_points, real.ndim - 1)

    def add_input(self, shape, per_channel=False):
        """Add an input of `shape` with random data, part of it saturated if quantized."""
        value = Value(f"x{len(self.inputs)}", FLOAT32, tuple(shape))
        array = self.random.standard_normal(value.evaluate_shape(self.sizes), np.float32) * 2
        if self.is_quantized:
            value.dtype, value.quantization = self.draw_quantization(array, per_channel)
            is_extreme = self.random.random(array.shape) < self.draw_option(0.05, 0.05, 1)
            array = value.quantize(np.where(is_extreme, array * 1e6, array))
        self.inputs.append(value)
        self.arrays[value] = array
        return value

    def add_image_input(self, channels=None, least=(1, 1), most=(12, 21), per_channel=False):
        """Add an NHWC input whose height and width exceed `least` by at most `most`."""
        sizes = [self.make_extent(low, low + high) for low, high in zip(least, most, strict=True)]
        batch = self.draw_option(1, 1, self.make_extent(2, 3))
        return self.add_input((batch, *sizes, channels or self.draw_option(*CHANNELS)), per_channel)

    def make_constant(self, shape):
        return Value.from_array("c", self.random.standard_normal(shape, np.float32))

    def evaluate_nodes(self):
        """Compute the output of each node that has not been evaluated yet."""
        for node in self.builder.nodes:
            if node.output not in self.arrays:
                arrays = [self.arrays.get(value, value.data) for value in node.inputs]
                kernel = node.op.bind_dims(self.sizes).prepare_kernel(node)
                self.arrays[node.output] = call_kernel(node, kernel, arrays)[0]

    def add_operator(self, op, *inputs, rounded=True, per_channel=False):
        """Add `op` on `inputs`. If `rounded` and the case is quantized, quantize the result."""
        result = self.builder.add_op(op, *inputs)
        if self.is_quantized and rounded:
            self.evaluate_nodes()
            quantization = self.draw_quantization(
                result.dequantize(self.arrays[result]), per_channel
            )
            result = self.builder.requantize(result, *quantization)
        return result

    def add_layer(self, op, x, shape, **options):
        """Add the linear `op` on `x`, with random weights of `shape`, bias and output limits."""
        weights, bias = self.make_constant(shape), self.make_constant(shape[:1])
        weights.data /= np.float32(np.sqrt(np.prod(shape[1:])))
        if self.is_quantized:
            kind = self.draw_option("symmetric", "symmetric", "full range", "zero point")
            low, high = (-127, 127) if kind == "symmetric" else (-128, 127)
            quantized_weights = self.random.integers(low, high + 1, shape)
            quantized_weights = self.draw_option(
                quantized_weights, quantized_weights, np.where(quantized_weights < 0, low, high)
            ).astype(np.int8)
            scale = weights.data.std() / 64 * self.random.uniform(0.5, 1, shape[0]) + 1e-4
            zero_point = self.draw_integer(-128, 127) if kind == "zero point" else 0
            weights = Value.from_array(
                "w", quantized_weights, Quantization.from_scale(scale, zero_point, 0)
            )
        low, high = self.draw_option((-np.inf, np.inf), (0.0, np.inf), (0.0, 2.0), (-1.0, 1.0))
        return self.add_operator(op.replace(low=low, high=high), x, weights, bias, **options)

    def draw_window(self, dilated=True):
        """Return a random kernel size, strides, dilations, pads, and the window's spans."""
        kernel = self.draw_option(
            (1, 1), (3, 3), (3, 3), (5, 5), (self.draw_integer(1, 7), self.draw_integer(1, 4))
        )
        strides = self.draw_option(
            (1, 1), (1, 1), (2, 2), (self.draw_integer(1, 3), self.draw_integer(1, 3))
        )
        dilations = self.draw_option((1, 1), (1, 1), (2, 2), (1, 3)) if dilated else (1, 1)
        pads = tuple(self.draw_integer(0, size - 1) for size in kernel * 2)
        spans = [
            (size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)
        ]
        return kernel, strides, dilations, self.draw_option(pads, pads, (0,) * 4), spans

    def add_epilogue(self, x):
        """Append up to three random elementwise nodes to `x`, for a target to fuse."""
        for _ in range(self.draw_option(0, 1, 1, 2, 3)):
            options = {
                "rounded": self.draw_option(True, False),
                "per_channel": self.draw_option(0, 0, 1),
            }
            if self.draw_option(True, False):
                x = self.add_operator(self.draw_option(*UNARY), x, **options)
                continue
            other = self.draw_option(
                lambda x=x: self.make_constant(x.shape[-1:]),
                lambda: self.make_constant(()),
                lambda x=x: self.add_operator(self.draw_option(*UNARY), x),
                lambda x=x: self.add_operand_input(x),
                lambda x=x: self.add_operand_input(x, broadcast=True),
            )()
            x = self.add_operator(
                self.draw_option(*BINARY), *self.draw_option((x, other), (other, x)), **options
            )
        return self.add_operator(e.Convert(), x)

    def add_operand_input(self, x, broadcast=False):
        """Add an input that broadcasts against `x`. Derived dynamic dimensions become 1."""
        is_simple = [isinstance(dim, int) or dim.symbol for dim in x.shape]
        is_kept = [simple and not (broadcast and self.draw_option(0, 1)) for simple in is_simple]
        return self.add_input(
            [dim if keep else 1 for dim, keep in zip(x.shape, is_kept, strict=True)]
        )
