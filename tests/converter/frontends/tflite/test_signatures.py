"""Tests of signature selection, and of the input dimensions that stay dynamic."""

import numpy as np
import pytest

import lite
from lite.errors import InputError, MalformedModelError
from lite_tools.cli import main
from support.harness.litert import serialize_tflite
from support.models.onnx_models import assert_close, make_random_array
from support.models.tflite_builder import TfliteBuilder
from support.models.tflite_models import build_audio_convolution


def build_codec():
    """Build two signatures that share the alias `output_0` and the tensor names `t0` and `t1`."""
    decoder = TfliteBuilder()
    encoder = TfliteBuilder(decoder)
    for builder, key, kind in ((decoder, "decode", "NEG"), (encoder, "encode", "SQUARE")):
        x = builder.add_random_input(2)
        y = builder.add_op(kind, x)
        builder.set_outputs(y).add_signature(key, {f"{key}_input": x}, {"output_0": y})
    return decoder


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [-2, -3]),
        ({"signature": "decode"}, [-2, -3]),
        ({"signature": "encode"}, [4, 9]),
        ({"signature": "encode", "outputs": ["output_0"]}, [4, 9]),
        ({"inputs": ["encode_input"], "outputs": ["output_0"]}, [4, 9]),
    ],
)
def test_options_select_signature(options, expected):
    assert build_codec().load_predictor(**options).run([2, 3])[0].tolist() == expected


@pytest.mark.parametrize(
    "options", [{"outputs": ["output_0"]}, {"outputs": ["t1"]}, {"inputs": ["t0"]}]
)
def test_signature_selection_rejects_ambiguous_name(options):
    with pytest.raises(InputError, match=r"(?s)ambiguous.*--signature.*decode.*encode"):
        build_codec().load_predictor(**options)


def test_name_is_unambiguous_if_signatures_agree_on_its_tensor():
    builder = TfliteBuilder()
    x = builder.add_random_input(2)
    y = builder.add_op("NEG", x)
    builder.set_outputs(y).add_signature("first", {"x": x}, {"y": y}).add_signature(
        "second", {"x": x}, {"y": y}
    )
    assert builder.load_predictor(outputs=["y"]).run([2, 3])[0].tolist() == [-2, -3]


def test_unknown_signature_error_lists_signatures():
    builder = build_codec()
    with pytest.raises(InputError, match=r"(?s)'train'.*encode: \(encode_input\) -> \(output_0\)"):
        builder.load_predictor(signature="train")
    builder.model.signatureDefs = []
    with pytest.raises(InputError, match="has no signatures"):
        builder.load_predictor(signature="train")


def test_convert_command_accepts_signature(tmp_path):
    source, output = tmp_path / "codec.tflite", tmp_path / "codec.lite"
    source.write_bytes(serialize_tflite(build_codec().model))
    assert not main(["convert", str(source), "-o", str(output), "--signature", "encode"])
    assert lite.load(output, "numpy").run({"encode_input": [2, 3]})[0].tolist() == [4, 9]


def get_static_sizes(predictor):
    """Return the input shapes of `predictor`, with None for each dynamic dimension."""
    return [[size if isinstance(size, int) else None for size in x.shape] for x in predictor.inputs]


def test_default_sizes_stay_static_if_valid():
    assert get_static_sizes(build_audio_convolution(8).load_predictor()) == [[1, 8], [1, 8], [1, 3]]


def test_invalid_default_size_makes_coupled_dims_dynamic(target):
    predictor = build_audio_convolution(1).load_predictor(target)
    assert get_static_sizes(predictor) == [[1, None], [1, None], [1, 3]]
    for sample_count in (4, 11):
        inputs = [
            make_random_array((1, sample_count)),
            make_random_array((1, sample_count)) + 1,
            make_random_array((1, 3)),
        ]
        assert_close(
            predictor.run(inputs),
            build_audio_convolution(sample_count).make_reference().run(inputs),
        )
    with pytest.raises(InputError):
        predictor.run([np.zeros((1, 3), np.float32)] * 3)


def test_requested_shape_overrides_invalid_default_size():
    builder = build_audio_convolution(1)
    assert builder.load_predictor(input_shape={"t0": "1,6", "t1": "1,6"}).inputs[0].shape == (1, 6)
    with pytest.raises(InputError, match="must be at least 4"):
        builder.load_predictor(input_shape={"t0": "1,2", "t1": "1,2"})


def test_import_rejects_invalid_size_if_not_resizable():
    builder = build_audio_convolution(1)
    for tensor in builder.graph.tensors:
        tensor.shapeSignature = None
    with pytest.raises(MalformedModelError, match="width must be at least 1"):
        builder.load_predictor()
