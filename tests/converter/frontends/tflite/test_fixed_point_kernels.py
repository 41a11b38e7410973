"""Tests of operators whose fixed-point kernel in LiteRT is far from the real-valued result."""

import dataclasses

import numpy as np
import pytest

from lite.errors import UnsupportedError
from lite_converter.check import check_against_source
from lite_converter.frontends import SourceModel
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.passes import optimize_graph
from support.harness.litert import serialize_tflite
from support.models.tflite_builder import FLOAT, TensorType, TfliteBuilder

INT8, INT16 = TensorType(np.int8, 0.02), TensorType(np.int16, 1e-3)
IMAGE_SHAPE, HALF_PIXEL = (1, 7, 9, 2), {"halfPixelCenters": True}
# The operator, its other operands and options, the input's shape and type, and the output's scale.
CASES = {
    "int16 resize": ("RESIZE_BILINEAR", [[50, 70]], HALF_PIXEL, IMAGE_SHAPE, INT16, 1e-3),
    "int8 resize": ("RESIZE_BILINEAR", [[50, 70]], {"alignCorners": True}, IMAGE_SHAPE, INT8, 0.02),
    "exp": ("EXP", [], {}, (5000,), INT16, 5e9),
    "saturated exp": ("EXP", [], {}, (5000,), INT16, 1e-3),
    "product": ("REDUCE_PROD", [[1]], {"keepDims": False}, (500, 10), INT8, 0.05),
}


def build_model(case, real_input=None):
    """Return the quantized model of `case`, or its float model if `real_input` is not None."""
    kind, operands, options, shape, like, output_scale = CASES[case]
    builder = TfliteBuilder()
    if real_input is None:
        x, out = builder.add_random_input(*shape, like=like), like._replace(scale=output_scale)
    else:
        x, out = builder.add_input(real_input.astype(np.float32)), FLOAT
    return builder.set_outputs(builder.add_op(kind, x, *operands, out=out, **options))


def check_model(case, directory, edit_graph=None):
    path = directory / "model.tflite"
    path.write_bytes(serialize_tflite(build_model(case).model))
    source = SourceModel(path)
    graph = optimize_graph(source.take_graph(IoOverrides()))
    if edit_graph:
        edit_graph(graph)
    return check_against_source(source, graph, IoOverrides())


@pytest.mark.parametrize("case", CASES)
def test_result_is_closer_to_real_value_than_litert(case, target):
    builder, (*_, like, output_scale) = build_model(case), CASES[case]
    real_model = build_model(case, builder.input_arrays[0] * like.scale)
    (real,) = real_model.make_reference().run(real_model.input_arrays)
    expected = (real / output_scale).clip(np.iinfo(like.dtype).min, np.iinfo(like.dtype).max)
    (actual,) = builder.load_predictor(target).run(builder.input_arrays)
    (fixed_point,) = builder.make_reference().run(builder.input_arrays)
    assert np.abs(actual - expected).max() < 0.6
    assert np.abs(fixed_point - expected).max() > 2


@pytest.mark.parametrize("case", CASES)
def test_source_check_accepts_conversion(case, tmp_path):
    result = check_model(case, tmp_path)
    assert result.agrees, result.message


@pytest.mark.parametrize("case", CASES)
def test_source_check_rejects_wrong_output_scale(case, tmp_path):
    def increase_scale(graph):
        quantization = graph.outputs[0].quantization
        graph.outputs[0].quantization = quantization.from_scale(quantization.scale * 1.1)

    with pytest.raises(UnsupportedError, match="differs from LiteRT"):
        check_model(case, tmp_path, increase_scale)


def test_source_check_rejects_wrong_resize_offset(tmp_path):
    def remove_offsets(graph):
        graph.nodes[0].op = dataclasses.replace(graph.nodes[0].op, offsets=(0, 0))

    with pytest.raises(UnsupportedError, match="differs from LiteRT"):
        check_model("int16 resize", tmp_path, remove_offsets)
