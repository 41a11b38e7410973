"""Small models and data for the quantizer's tests."""

from itertools import pairwise

import numpy as np
import onnx

import lite
from lite_converter import convert
from support.models.onnx_models import make_onnx_model, make_onnx_node, make_random_array


def convert_onnx(model, directory, name="model", **options):
    """Save `model` in `directory` and convert it. Return the `Conversion` and the output path."""
    source, output = directory / f"{name}.onnx", directory / f"{name}.lite"
    onnx.save(model, source)
    return convert(source, output, check=False, **options), output


def convert_and_load(model, directory, target="cpu", **options):
    """Convert `model` with `options` and return a predictor for `target`."""
    return lite.load(convert_onnx(model, directory, **options)[1], target)


def compute_snr(actual, expected):
    """Return the signal-to-noise ratio of `actual` relative to `expected`, in decibels."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    return 10 * np.log10(
        np.square(expected).sum() / max(np.square(actual - expected).sum(), 1e-300)
    )


def make_mlp(*sizes, seed=0, softmax=False):
    """Return a multilayer perceptron with ReLU activations whose layer widths are `sizes`."""
    nodes, weights, source = [], {}, "x"
    for index, shape in enumerate(pairwise(sizes)):
        weights[f"w{index}"] = make_random_array(shape, seed + index) / np.float32(shape[0] ** 0.5)
        nodes.append(
            make_onnx_node("MatMul", f"{source} w{index}", f"m{index}", name=f"dense{index}")
        )
        nodes.append(make_onnx_node("Relu", f"m{index}", source := f"r{index}"))
    nodes[-1] = make_onnx_node("Softmax" if softmax else "Identity", nodes[-2].output[0])
    return make_onnx_model(nodes, {"x": (1, sizes[0])}, weights=weights)


def make_ill_conditioned_mlp(name="sensitive"):
    """Return an MLP whose last layer, `name`, subtracts two nearly equal features.

    The cancellation amplifies the int8 rounding error of the last two layers.
    """
    weights = {
        "w0": make_random_array((32, 256)),
        "w1": make_random_array((256, 256), 1) / 16,
        "w2": make_random_array((256, 2), 2),
    }
    weights["w2"][:, 1] = weights["w2"][:, 0] + 0.05 * weights["w2"][:, 1]
    weights["w3"] = np.float32([[1], [-1]])
    nodes = [
        make_onnx_node(
            "MatMul", f"{source} w{index}", result, name=name if index == 3 else f"dense{index}"
        )
        for index, (source, result) in enumerate(zip("xabc", "abcy", strict=True))
    ]
    return make_onnx_model(nodes, {"x": (1, 32)}, weights=weights)


def make_unbalanced_block():
    """Return a gated inverted residual block whose channel magnitudes span a factor of 1000."""
    magnitudes = np.float32(10) ** np.linspace(-1.5, 1.5, 24, dtype=np.float32).reshape(-1, 1, 1, 1)
    weights = {
        "stem": make_random_array((8, 3, 3, 3)) / 5,
        "expand": make_random_array((24, 8, 1, 1), 1) * magnitudes,
        "depthwise": make_random_array((24, 1, 3, 3), 2) / 3,
        "gate": make_random_array((24, 24, 1, 1), 3) / 20 / magnitudes.reshape(1, -1, 1, 1),
        "project": make_random_array((8, 24, 3, 3), 4) / 20 / magnitudes.reshape(1, -1, 1, 1),
        "head": make_random_array((6, 4, 3, 3), 5),
    }
    nodes = [
        make_onnx_node("Conv", "x stem", "s", pads=[1] * 4),
        make_onnx_node("Conv", "s expand", "e"),
        make_onnx_node("LeakyRelu", "e", "r"),
        make_onnx_node("Conv", "r depthwise", "d", pads=[1] * 4, group=24),
        make_onnx_node("GlobalAveragePool", "d", "p"),
        make_onnx_node("Conv", "p gate", "g"),
        make_onnx_node("Sigmoid", "g", "h"),
        make_onnx_node("Mul", "d h", "m"),
        make_onnx_node("Conv", "m project", "o", pads=[1] * 4),
        make_onnx_node("Add", "o s", "a"),
        make_onnx_node("MaxPool", "a", "b", kernel_shape=[2, 2]),
        make_onnx_node("Conv", "b head", pads=[1] * 4, group=2),
    ]
    return make_onnx_model(nodes, {"x": (1, 3, 10, 10)}, weights=weights)
