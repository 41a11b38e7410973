"""Small models that cover the C interface, each with the steps of a replay."""

import json
import tempfile
from pathlib import Path

import numpy as np

import lite
from lite.dtypes import FLOAT32, INT8
from lite.format import read_model
from lite.inputs.frame_layout import FrameLayout
from lite.inputs.preprocessing import Normalization
from lite.ir.extent import make_dynamic_dim
from lite.ir.graph import Graph
from lite.ir.operator import Node, make_node
from lite.ir.quantization import Quantization
from lite.ir.squeeze import get_squeeze_key
from lite.ir.value import Value
from lite.ops.elementwise import Add, Convert
from lite_converter import convert
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.onnx import import_proto
from lite_converter.passes import optimize_graph
from lite_converter.pixel_input import add_pixel_input
from support.cases.data_shapes import build_case, make_case_inputs
from support.harness.c_programs import LibraryCase
from support.models import paddle_files
from support.models.onnx_models import make_random_array
from support.models.onnx_text import parse_onnx_text


def _convert_text(text, **weights):
    return optimize_graph(import_proto(parse_onnx_text(text, **weights), IoOverrides()))


def make_quantized_case():
    """Its names and labels would break a header that did not escape them."""
    x = Value("x */\n#error \\", INT8, (2, 3), Quantization.from_scale(0.5, -3))
    y = Value("y", INT8, (2, 3), Quantization.from_scale([1, 2, 4], [10, 20, 30], axis=1))
    metadata = {  # In the order of a `.lite` file.
        "aliases": json.dumps({"inputs": {"signature_name": x.name}, "outputs": {}}),
        "author": "a\nb",
        "labels": 'cat\n\n"Zürich" %s */',
    }
    graph = Graph([x], [y], [Node("convert", Convert(), [x], [y])], metadata)
    return LibraryCase(graph, [[np.int8([[-128, 0, 9], [50, 127, -7]])]])


def _make_total_case():
    x = Value("x", FLOAT32, (4,))
    state = Value("state", FLOAT32, (4,), data=np.full(4, 100, FLOAT32), persistent=True)
    total = make_node("total", Add(), [x, state])
    graph = Graph([x], total.outputs, [total, Node("store", Convert(), total.outputs, [state])])
    return LibraryCase(graph, [[make_random_array(4, seed)] for seed in range(3)])


def _make_pair_case():
    """Its inputs share a symbol, and its second output is squeezed."""
    a, b = (Value(name, FLOAT32, (make_dynamic_dim("rows"), 4)) for name in "ab")
    nodes = [make_node("sum", Add(), [a, b]), make_node("doubled", Add(), [a, a])]
    graph = Graph([a, b], [x.output for x in nodes], nodes, {get_squeeze_key("doubled"): "1"})
    shapes = [(rows, 4) for rows in (3, 1, 0, 70, 20, 200)]
    return LibraryCase(graph, [[make_random_array(x, seed) for seed in (1, 2)] for x in shapes])


def _make_words_case():
    with tempfile.TemporaryDirectory() as directory:
        ops = [paddle_files.make_op("sequence_pool", "X=words", pooltype="SUM")]
        source = paddle_files.save_model(Path(directory), ops, {"words": (-1, 2)}, lod_level=2)
        convert(source, Path(directory, "words.lite"), check=False)
        graph = read_model(Path(directory, "words.lite").read_bytes())
    tensors = [lite.TensorLite.from_array(make_random_array((5, 2), seed)) for seed in range(3)]
    tensors[1].lod = [[0, 1, 3], [0, 2, 2, 5]]
    return LibraryCase(graph, [[tensor] for tensor in tensors])


def _make_frame_case():
    graph = _convert_text("frame (float[1, 3, 4, 4] x) => (y) { y = Neg(x) }")
    graph.metadata = Normalization().to_metadata()
    random = np.random.default_rng(0)
    frames = [random.integers(0, 256, (*size, 3), np.uint8) for size in ((5, 7), (30, 20), (2, 2))]
    return LibraryCase(add_pixel_input(graph, FrameLayout("bgr")), [[frame] for frame in frames])


def make_convolution_case():
    """It has enough work for threads, and a ring buffer for each."""
    graph = _convert_text(
        """convolution (float[1, 16, 80, 80] x) => (y) {
            expanded = Conv(x, a)
            filtered = Conv <group = 96, pads = [1, 1, 1, 1]> (expanded, b)
            y = Conv(filtered, c)
        }""",
        a=make_random_array((96, 16, 1, 1)),
        b=make_random_array((96, 1, 3, 3)),
        c=make_random_array((8, 96, 1, 1)),
    )
    return LibraryCase(graph, [[make_random_array((1, 16, 80, 80))]])


def make_library_cases():
    """Return the cases by the names of their libraries, which `support/c/interface.c` uses."""
    noise = _convert_text("noise (float[1] x) => (y) { y = RandomUniformLike(x) }")
    nonzero = _convert_text("nonzero (float[300] x) => (y) { i = NonZero(x) y = Add(i, i) }")
    pooling = _convert_text(
        "pooling (float[1, 1, h, 4] x) => (y) { y = MaxPool <kernel_shape = [3, 3]> (x) }"
    )
    return {
        "quantized": make_quantized_case(),
        "convolution": make_convolution_case(),
        "total": _make_total_case(),
        "pair": _make_pair_case(),
        "growth": LibraryCase(build_case("growth")[0], [*map(make_case_inputs, range(12))]),
        "words": _make_words_case(),
        "frame": _make_frame_case(),
        "nonzero": LibraryCase(nonzero, [[np.arange(300, dtype=FLOAT32) % x] for x in (1, 7)]),
        "pooling": LibraryCase(pooling, [[make_random_array((1, 1, 5, 4))]]),
        "noise": LibraryCase(noise, [[np.zeros(1, FLOAT32)]] * 2),
    }
