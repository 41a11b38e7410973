"""The single ONNX operators that `benchmarks.operators` times, each at a small and a large size."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from lite.dtypes import Array


class OperatorCase(NamedTuple):
    """A node of `op_type`. Its operands are the graph's `inputs`, followed by `constants`."""

    name: str
    op_type: str
    inputs: Sequence[Array]
    constants: Sequence[Any] = ()
    attributes: Mapping[str, Any] = {}
    output_count: int = 1
    opset: int = 20


def _draw_uniform(shape: Any, low: float = -4, high: float = 4, dtype: Any = np.float32) -> Array:
    """Return random values in `[low, high)`, which depend only on the arguments."""
    generator = np.random.default_rng([int(np.prod(shape)), int(abs(low) + 3 * abs(high))])
    return generator.uniform(low, high, shape).astype(dtype)


def _generate_function_cases(count: int) -> Iterator[OperatorCase]:
    domains = {"Asin": (-1, 1), "Acos": (-1, 1), "Atanh": (-1, 1), "Acosh": (1, 50)}
    domains |= {"Log": (0, 50), "Sqrt": (0, 50), "Sin": (-100, 100), "Cos": (-100, 100)}
    common = ("Sin", "Cos", "Exp", "Log", "Tanh", "Sigmoid", "Sqrt", "Floor", "Sign")
    float32_only = ("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Erf")
    for dtype, op_types in (("float32", common + float32_only), ("float64", common)):
        for op_type in op_types:
            x = _draw_uniform(count, *domains.get(op_type, (-4, 4)), dtype)
            yield OperatorCase(f"{op_type} {dtype}", op_type, [x], opset=22)
        base, exponent = _draw_uniform(count, 0, 50, dtype), _draw_uniform(count, dtype=dtype)
        yield OperatorCase(f"Pow {dtype}", "Pow", [base, exponent])
        yield OperatorCase(f"Pow {dtype}, constant", "Pow", [base], [np.array(0.3, dtype)])
    yield OperatorCase("Sin float32, large angles", "Sin", [_draw_uniform(count, -1e6, 1e6)])
    yield OperatorCase("RandomNormalLike", "RandomNormalLike", [_draw_uniform(count)])
    yield OperatorCase("RandomUniformLike", "RandomUniformLike", [_draw_uniform(count)])


def _generate_arithmetic_cases(count: int) -> Iterator[OperatorCase]:
    for dtype in ("int32", "int64", "float64"):
        a, b = _draw_uniform(count, -1e6, 1e6, dtype), _draw_uniform(count, 1, 1000, dtype)
        for op_type in ("Add", "Mul", "Div", "Max", "Less"):
            yield OperatorCase(f"{op_type} {dtype}", op_type, [a, b])
        yield OperatorCase(f"Abs {dtype}", "Abs", [a])
        yield OperatorCase(f"Mod {dtype}", "Mod", [a, b], (), {"fmod": int(dtype == "float64")})
    a, b = _draw_uniform(count, 0, 2**50, np.int64), _draw_uniform(count, 1, 2**20, np.int64)
    yield OperatorCase("Div int64, wide", "Div", [a, b])
    a, b = _draw_uniform(count, 0, 1000, np.uint32), _draw_uniform(count, 0, 20, np.uint32)
    yield OperatorCase("BitShift uint32", "BitShift", [a, b], (), {"direction": "LEFT"})
    for source, target in (
        *(("float32", name) for name in ("uint8", "int32", "int64", "float16", "float64", "bool")),
        *((name, "float32") for name in ("uint8", "int32", "int64", "float16", "float64", "bool")),
        ("int64", "int32"),
        ("float64", "int64"),
    ):
        attributes = {"to": helper.np_dtype_to_tensor_dtype(np.dtype(target))}
        x = _draw_uniform(count, 0, 200, source)
        yield OperatorCase(f"Cast {source} to {target}", "Cast", [x], (), attributes)


def _generate_indexing_cases(size: int) -> Iterator[OperatorCase]:
    """Yield the cases on a square matrix of `size` rows."""
    x, count = _draw_uniform((size, size)), size * size
    indices = _draw_uniform((size, size), 0, size, np.int64)
    coordinates = _draw_uniform((count // 4, 2), 0, size, np.int64)
    permutations = np.argsort(x).astype(np.int64)
    for axis in (0, 1):
        suffix, attributes = f", axis {axis}", {"axis": axis}
        yield OperatorCase("ArgMax" + suffix, "ArgMax", [x], (), attributes)
        yield OperatorCase("TopK 5" + suffix, "TopK", [x], [np.int64([5])], attributes, 2)
        yield OperatorCase("Gather" + suffix, "Gather", [x, indices[0]], (), attributes)
        yield OperatorCase("CumSum" + suffix, "CumSum", [x], [np.int64(axis)])
        for op_type in ("ReduceSum", "ReduceMax", "ReduceProd"):
            yield OperatorCase(op_type + suffix, op_type, [x], [np.int64([axis])])
    for name, selected_count in (("TopK of a vector", size), ("TopK, full sort", count)):
        yield OperatorCase(name, "TopK", [x.ravel()], [np.int64([selected_count])], {}, 2)
    for dtype in ("int64", "float64"):
        yield OperatorCase(f"ReduceSum {dtype}", "ReduceSum", [x.astype(dtype)], [np.int64([1])])
    yield OperatorCase("GatherElements", "GatherElements", [x, indices], (), {"axis": 1})
    yield OperatorCase("GatherND", "GatherND", [x, coordinates])
    yield OperatorCase("ScatterElements", "ScatterElements", [x, permutations, x], (), {"axis": 1})
    updates = x.ravel()[: len(coordinates)]
    yield OperatorCase(
        "ScatterND", "ScatterND", [x, coordinates, updates], (), {"reduction": "add"}
    )
    yield OperatorCase("NonZero", "NonZero", [x > 2])
    yield OperatorCase("Compress", "Compress", [x, x[0] > 2], (), {"axis": 0})
    yield OperatorCase("Unique", "Unique", [indices], output_count=4)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield OperatorCase("MaxPool with indices", "MaxPool", [x[None, None]], (), window, 2)
    yield OperatorCase("Pad, wrap", "Pad", [x], [np.int64([2, 3, 2, 3])], {"mode": "wrap"})
    yield OperatorCase("DFT", "DFT", [_draw_uniform((size, size, 2))])
    yield OperatorCase("DFT, real", "DFT", [x[..., None]], (), {"onesided": 1})


def _generate_layer_cases(size: int) -> Iterator[OperatorCase]:
    """Yield the cases on `size * size` elements: a signal of 64 channels, or a matrix."""
    signal, x = _draw_uniform((1, 64, size * size // 64)), _draw_uniform((size, size))
    for tap_count, dilation in ((3, 1), (7, 3)):
        attributes = {"dilations": [dilation], "pads": [tap_count // 2 * dilation] * 2}
        weights = _draw_uniform((64, 64, tap_count), -0.1, 0.1)
        yield OperatorCase(f"Conv 1-D, {tap_count} taps", "Conv", [signal], [weights], attributes)
    yield OperatorCase("Conv 1-D, computed weights", "Conv", [signal, weights])
    weights, attributes = _draw_uniform((64, 32, 8), -0.1, 0.1), {"strides": [4], "pads": [2, 2]}
    yield OperatorCase("ConvTranspose 1-D", "ConvTranspose", [signal], [weights], attributes)
    gain = np.ones(64, np.float32)
    yield OperatorCase("InstanceNormalization", "InstanceNormalization", [signal], [gain, gain])
    yield OperatorCase("LayerNormalization", "LayerNormalization", [x], [x[0], x[1]])
    for axis in (1, 2):
        yield OperatorCase(f"Softmax, axis {axis}", "Softmax", [signal], (), {"axis": axis})
    cube = signal.reshape(8, 8, -1)
    yield OperatorCase("ReduceMean, axes 0 and 2", "ReduceMean", [cube], [np.int64([0, 2])])
    yield OperatorCase("ReduceMean, all axes", "ReduceMean", [x])
    yield OperatorCase("ReduceMax int32", "ReduceMax", [x.astype(np.int32)], [np.int64([1])])
    yield OperatorCase("CumSum int64", "CumSum", [x.astype(np.int64).ravel()], [np.int64(0)])
    for dtype in ("float32", "float64", "int32"):
        yield OperatorCase(f"MatMul {dtype}", "MatMul", [x.astype(dtype)] * 2)
    yield OperatorCase("MatMul, one row", "MatMul", [x[:1], x])
    yield OperatorCase("MatMul, one column", "MatMul", [x, x[:, :1].copy()])
    for length in (size * size // 16, 400, 499):
        # Small values, because ONNX Runtime's error is 1e-4 of the range for the last two lengths.
        frames = _draw_uniform((1 if length > 499 else size // 8, length, 2), -0.05, 0.05)
        yield OperatorCase(f"DFT, length {length}", "DFT", [frames])
    units = size // 2
    weights = _draw_uniform((1, 4 * units, units), -0.1, 0.1)
    steps = _draw_uniform((size // 8, 1, units))
    yield OperatorCase("LSTM", "LSTM", [steps], [weights, weights], {"hidden_size": units})


def _generate_detection_cases(size: int) -> Iterator[OperatorCase]:
    """Yield the cases on a square image of `size` rows, with a box for every tenth pixel."""
    image, grid = _draw_uniform((1, 32, size, size)), _draw_uniform((1, size, size, 2), -1, 1)
    yield OperatorCase("GridSample", "GridSample", [image, grid])
    rows, columns = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    flow = (np.stack([columns, rows], -1) + grid / size).astype(np.float32)
    for channels, mode, padding in (
        (1, "linear", "zeros"), (3, "linear", "border"), (3, "nearest", "zeros"),
        (3, "cubic", "reflection"),
    ):  # fmt: skip
        name, attributes = f"GridSample, {channels} channels, {mode}", {"mode": mode}
        inputs = [image[:, :channels].copy(), flow]
        yield OperatorCase(name, "GridSample", inputs, (), attributes | {"padding_mode": padding})
    count = size * size // 10
    corners = _draw_uniform((count, 2), 0, size * 0.7)
    boxes = np.hstack([corners, corners + _draw_uniform((count, 2), 1, size * 0.3)])
    pooling = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    batch_indices = np.zeros(count, np.int64)
    yield OperatorCase("RoiAlign", "RoiAlign", [image, boxes, batch_indices], (), pooling)
    inputs = [boxes[None], _draw_uniform((1, 8, count), 0, 1)]
    limits = [np.int64([100]), np.float32([0.5]), np.float32([0.25])]
    yield OperatorCase("NonMaxSuppression", "NonMaxSuppression", inputs, limits)
    limits = [np.int64([count]), np.float32([0.5])]
    yield OperatorCase("NonMaxSuppression, no limit", "NonMaxSuppression", inputs, limits)


def generate_operator_cases(is_large: bool) -> Iterator[OperatorCase]:
    """Yield every case, on tensors of about 2**18 elements if `is_large`, and else about 2**10."""
    size = 512 if is_large else 32
    yield from _generate_function_cases(size * size)
    yield from _generate_arithmetic_cases(size * size)
    yield from _generate_indexing_cases(size)
    yield from _generate_layer_cases(size)
    yield from _generate_detection_cases(96 if is_large else 8)
