"""Single-layer ONNX models with irregular shapes: the suites `layers` and `layers-int8`.

Each model repeats its layer, swapping the input and output channel counts each time, so that the
layout conversions at the model's boundary are negligible.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

_REPEAT_COUNT = 4


class Layer(NamedTuple):
    """A convolution, or a matrix product of `spatial_shape[0]` rows if `kernel` is empty."""

    channels: tuple[int, int]
    spatial_shape: tuple[int, ...]
    kernel: tuple[int, ...] = ()
    groups: int = 1
    dilation: int = 1


LAYERS = {
    "1x1, 17 and 35 channels": Layer((17, 35), (56, 56), (1, 1)),
    "1x1, 58 and 116 channels": Layer((58, 116), (28, 28), (1, 1)),
    "1x1, 1024 and 2048 channels": Layer((1024, 2048), (7, 7), (1, 1)),
    "3x3, 3 and 5 channels": Layer((3, 5), (96, 96), (3, 3)),
    "3x3, 21 channels": Layer((21, 21), (37, 37), (3, 3)),
    "5x5, 32 channels": Layer((32, 32), (28, 28), (5, 5)),
    "7x1, 128 channels": Layer((128, 128), (17, 17), (7, 1)),
    "depthwise 3x3, 58 channels": Layer((58, 58), (28, 28), (3, 3), 58),
    "depthwise 5x5": Layer((120, 120), (28, 28), (5, 5), 120),
    "depthwise 7x7": Layer((96, 96), (56, 56), (7, 7), 96),
    "depthwise 13x13": Layer((128, 128), (14, 14), (13, 13), 128),
    "depthwise 3x3, dilated": Layer((256, 256), (33, 33), (3, 3), 256, 4),
    "groups of 4": Layer((128, 128), (28, 28), (3, 3), 32),
    "groups of 8": Layer((152, 152), (14, 14), (3, 3), 19),
    "groups of 24": Layer((240, 240), (14, 14), (3, 3), 10),
    "1x1, 3 groups": Layer((240, 60), (28, 28), (1, 1), 3),
    "3x3, dilated": Layer((64, 64), (33, 33), (3, 3), 1, 6),
    "1-D, 3 taps": Layer((128, 128), (500,), (3,)),
    "1-D, 9 taps, dilated": Layer((24, 40), (4000,), (9,), 1, 8),
    "1-D depthwise, 31 taps": Layer((256, 256), (200,), (31,), 256),
    "tall matrix": Layer((10, 30), (8000,)),
    "thin matrix": Layer((2048, 4), (100,)),
    "wide matrix": Layer((768, 3072), (3,)),
    "square matrix": Layer((500, 500), (197,)),
}


class _OnnxBuilder:
    """Collects the nodes and constants of a float graph, or of a QDQ graph if `is_quantized`."""

    def __init__(self, is_quantized: bool) -> None:
        self.is_quantized = is_quantized
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node and return its output's name. `inputs` are value names or constant arrays."""
        names = [x if isinstance(x, str) else self._add_constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op_type, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _add_constant(self, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.array(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add_fake_quantization(self, x: str) -> str:
        """Quantize and dequantize `x`, unless the graph is a float one."""
        quantization = (np.float32(0.02), np.uint8(0))
        if not self.is_quantized:
            return x
        return self.add_node(
            "DequantizeLinear", self.add_node("QuantizeLinear", x, *quantization), *quantization
        )

    def add_weights(self, shape: tuple[int, ...], fan_in: int) -> Any:
        """Return an operand of random weights of `shape`, scaled for `fan_in` terms per output."""
        quantized_values = np.random.default_rng(len(self.nodes)).integers(
            -127, 128, shape, np.int8
        )
        scale = np.float32(0.02 / math.sqrt(fan_in))
        if not self.is_quantized:
            return quantized_values * scale
        return self.add_node("DequantizeLinear", quantized_values, scale, np.int8(0))


def make_layer_model(layer: Layer, is_quantized: bool) -> onnx.ModelProto:
    """Return a model that repeats `layer` and a ReLU, in QDQ form if `is_quantized`."""
    builder, (input_channels, output_channels) = _OnnxBuilder(is_quantized), layer.channels
    shape = (
        (1, input_channels, *layer.spatial_shape)
        if layer.kernel
        else (*layer.spatial_shape, input_channels)
    )
    x = builder.add_fake_quantization("x")
    for _ in range(_REPEAT_COUNT):
        if layer.kernel:
            window = (input_channels // layer.groups, *layer.kernel)
            x = builder.add_node(
                "Conv",
                x,
                builder.add_weights((output_channels, *window), math.prod(window)),
                group=layer.groups,
                dilations=[layer.dilation] * len(layer.kernel),
                pads=[size // 2 * layer.dilation for size in layer.kernel] * 2,
            )
        else:
            x = builder.add_node(
                "MatMul", x, builder.add_weights((input_channels, output_channels), input_channels)
            )
        x, input_channels, output_channels = (
            builder.add_fake_quantization(builder.add_node("Relu", x)),
            output_channels,
            input_channels,
        )
    graph_inputs, graph_outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name in ("x", x)
    )
    graph = helper.make_graph(
        builder.nodes, "layer", graph_inputs, graph_outputs, builder.constants
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def write_layer_models(directory: Path, is_quantized: bool) -> Iterator[tuple[str, Path]]:
    """Write a model for each of `LAYERS` to `directory`, and yield its name and path."""
    for index, (name, layer) in enumerate(LAYERS.items()):
        onnx.save(
            make_layer_model(layer, is_quantized),
            path := directory / f"{is_quantized:d}-{index}.onnx",
        )
        yield name, path
