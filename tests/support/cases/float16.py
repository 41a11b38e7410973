"""Float32 graphs whose inner nodes compute in float16 with precision fp16."""

import math

import numpy as np

from lite.dtypes import FLOAT32
from lite.ir.extent import make_dynamic_dim
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.linear import Conv, Dense
from lite.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from lite.ops.reduction import AveragePool, MaxPool, Normalize, Reduce
from lite.ops.resize import Resize
from lite_converter.building.builder import Builder

_WINDOW = ((3, 3), (1, 1), (1, 1), (1, 1, 1, 1))


class NetworkBuilder(Builder):
    """A builder with seeded random parameters. `first` is the result of a layer on the input."""

    def __init__(self, seed, shape, channels):
        super().__init__()
        self.rng, self.x = np.random.default_rng(seed), Value("x", FLOAT32, shape)
        self.first = self.add_conv(self.x, channels)

    def make_parameter(self, *shape, scale=1.0):
        return Value.from_array("", (self.rng.standard_normal(shape) * scale).astype(FLOAT32))

    def add_conv(self, x, channels, size=1, groups=1, gain=1.0, **attributes):
        depth = x.shape[-1] // groups
        scale = gain / math.sqrt(size * size * depth)
        weights = self.make_parameter(channels, size, size, depth, scale=scale)
        op = Conv(groups=groups, pads=(size // 2,) * 4, **attributes)
        return self.add_op(op, x, weights, self.make_parameter(channels, scale=0.1))

    def finish_graph(self, *values):
        """Return the graph with an output from one more layer on each of `values`."""
        outputs = [(f"y{index}", self.add_conv(x, 3)) for index, x in enumerate(values)]
        return self.build_graph([self.x], outputs)


def make_layer_case(seed):
    """Return a graph with each kind of layer, and its inputs. An odd `seed` has a dynamic size."""
    rng = np.random.default_rng(seed)
    height, width, channels = (int(x) for x in rng.integers((3, 3, 2), (12, 12, 20)))
    size = (make_dynamic_dim("h", 1), make_dynamic_dim("w", 1)) if seed % 2 else (height, width)
    builder = NetworkBuilder(seed, (1, *size, 3), channels)
    x = builder.add_conv(builder.first, channels, 3, groups=channels, low=0.0, high=6.0)
    x = builder.add_conv(x, 2 * channels, 3, low=0.0)
    x = builder.add_op(e.Add(), x, builder.add_conv(x, 2 * channels, groups=2))
    strided = builder.add_conv(x, channels, 3, strides=(2, 2), dilations=(1, 1))
    parameters = builder.make_parameter(9, channels, scale=0.3), builder.make_parameter(9)
    graph = builder.finish_graph(builder.add_op(Dense(), strided, *parameters))
    return graph, [rng.standard_normal((1, height, width, 3)).astype(FLOAT32)]


def make_winograd_case():
    """Return a graph with a 3x3 layer for Winograd's transforms, and its inputs."""
    builder = NetworkBuilder(0, (1, 13, 13, 3), 60)
    graph = builder.finish_graph(builder.add_conv(builder.first, 44, 3, low=0.0))
    return graph, [builder.rng.standard_normal((1, 13, 13, 3)).astype(FLOAT32)]


def make_operator_case():
    """Return a graph with each other operator between two layers, and its inputs."""
    builder = NetworkBuilder(0, (1, 4, 6, 3), 10)
    x, add_op = builder.add_conv(builder.first, 10), builder.add_op
    unary_ops = (
        *(e.HardSwish(), e.HardSigmoid(), e.Clip(-1.0, 2.0), e.Sigmoid(), e.Tanh(), e.Erf()),
        *(MaxPool(*_WINDOW), AveragePool(*_WINDOW), Reduce("mean", (1, 2)), e.Abs()),
        *(Transpose((0, 2, 1, 3)), Reshape((1, 2, 12, 10)), Normalize(centred=True, epsilon=1e-5)),
        Pad((0, 1, 0, 0), (0, 0, 1, 2), value=-1.5),
        Slice((0, 1, 0, 2), (1, 2, 3, 5), (1, 1, 2, 1)),
        *(Resize((8, 12), (1, 1), (0, 0), (2, 2), is_linear) for is_linear in (False, True)),
    )
    binary_ops = (e.Subtract(), e.Multiply(), e.Prelu(), e.Maximum(), e.Minimum())
    results = [add_op(op, x) for op in unary_ops]
    results += [add_op(op, x, builder.make_parameter(1, 1, 1, 10)) for op in binary_ops]
    graph = builder.finish_graph(*results, add_op(Concat(3), x, builder.first))
    return graph, [builder.rng.standard_normal((1, 4, 6, 3)).astype(FLOAT32)]


def make_overflow_graph(op):
    """Return a graph in which `op` follows a float16 layer with a gain of about 1000."""
    builder = NetworkBuilder(0, (1, 4, 4, 3), 8)
    total = builder.add_conv(builder.first, 8, gain=1000.0)
    return builder.finish_graph(builder.add_op(op, total))
