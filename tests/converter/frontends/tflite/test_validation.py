"""Tests that a malformed file raises an error naming the cause, and a bug keeps its exception."""

import struct

import numpy as np
import pytest
import tflite
from flatbuffers import flexbuffers

from lite.errors import MalformedModelError
from lite_converter import convert
from lite_converter.frontends.tflite.context import COMPLEX_LOWERINGS, LOWERINGS
from lite_converter.frontends.tflite.validation import SPECS
from support.harness.litert import serialize_tflite
from support.models import tflite_models as models
from support.models.tflite_builder import TensorType, TfliteBuilder

INVALID_OPERATORS = {
    "input count must be 2, got 1": lambda builder: builder.add_op(
        "MAXIMUM", builder.add_random_input(2)
    ),
    "output count must be 2, got 1": lambda builder: builder.add_op(
        "TOPK_V2", builder.add_random_input(4), 2
    ),
    "input 1 is missing": lambda builder: builder.add_op(
        "MAXIMUM", builder.add_random_input(2), None
    ),
    r"rank of input 0 \(float32\[2,2\]\) must be 4": lambda builder: builder.add_op(
        "DEPTH_TO_SPACE", builder.add_random_input(2, 2), blockSize=2
    ),
    "must be floating-point or quantized": lambda builder: builder.add_op("ELU", [1, 2]),
    "must be a plain integer tensor": lambda builder: builder.add_op(
        "RESHAPE", builder.add_random_input(4), [2.0, 2.0]
    ),
    "must have 4 elements": lambda builder: builder.add_op(
        "PAD", builder.add_random_input(2, 2), [[1, 1]]
    ),
    "must not be empty": lambda builder: builder.add_op(
        "TRANSPOSE_CONV",
        [1, 2, 2, 1],
        builder.make_random_array(1, 0, 1, 1),
        builder.add_random_input(1, 2, 2, 1),
        **models.UNIT_STRIDES,
    ),
    "StrideH must be positive": lambda builder: builder.add_op(
        "MAX_POOL_2D", builder.add_random_input(1, 2, 2, 1), filterHeight=1, filterWidth=1
    ),
    "FusedActivationFunction must be one of .*, got 9": lambda builder: builder.add_op(
        "MUL", builder.add_random_input(2), 1.0, fusedActivationFunction=9
    ),
    "stride along axis 0 must not be 0": lambda builder: builder.add_op(
        "STRIDED_SLICE", builder.add_random_input(4), [0], [2], [0]
    ),
    "must index at most 1 axes of .*, got 2": lambda builder: builder.add_op(
        "STRIDED_SLICE", builder.add_random_input(4), [0, 0], [2, 2], [1, 1]
    ),
    "must have one rank": lambda builder: builder.add_op(
        "CONCATENATION", builder.add_random_input(2, 2), builder.add_random_input(2), axis=1
    ),
    "is not finite": lambda builder: builder.add_op("RANGE", 0.0, np.inf, 1.0),
    r"block shape must have .*, got \[0, 2\]": lambda builder: builder.add_op(
        "SPACE_TO_BATCH_ND", builder.add_random_input(1, 2, 2, 1), [0, 2], [[0, 0], [0, 0]]
    ),
    "subgraph index must be .*, got 7": lambda builder: builder.add_op(
        "IF", [True], thenSubgraphIndex=7, elseSubgraphIndex=7
    ),
    "must have 0 inputs and 1 outputs": lambda builder: builder.add_op(
        "IF", builder.add_input(np.array([True])), thenSubgraphIndex=0, elseSubgraphIndex=0
    ),
    "custom options map is malformed": lambda builder: builder.add_op(
        "TFLite_Detection_PostProcess",
        *(
            builder.add_random_input(1, 2, 4),
            builder.add_random_input(1, 2, 2),
            builder.add_random_input(2, 4),
        ),
        out=[TensorType()] * 4,
        custom=flexbuffers.Dumps([1]),
    ),
    "3 scales along axis 0": lambda builder: builder.add_op(
        "DEQUANTIZE", builder.add_constant(np.int8([1, 2]), [0.1] * 3)
    ),
    "scale must be finite": lambda builder: builder.add_op(
        "DEQUANTIZE", builder.add_random_input(2, like=TensorType(np.int8, np.nan))
    ),
    "zero point must be in the range of int8, got 300": lambda builder: builder.add_op(
        "DEQUANTIZE", builder.add_random_input(2, like=TensorType(np.int8, 0.1, 300))
    ),
}


@pytest.mark.parametrize("cause", INVALID_OPERATORS)
def test_invalid_operator_error_names_cause(cause):
    builder = TfliteBuilder()
    with pytest.raises(MalformedModelError, match=cause):
        builder.set_outputs(INVALID_OPERATORS[cause](builder)).load_predictor()


@pytest.mark.parametrize(
    ("table", "field", "value", "cause"),
    [
        ("model", "subgraphs", [], "subgraph index must be .*, got 0"),
        ("graph", "inputs", [0, 0], "must be distinct"),
        ("operator", "opcodeIndex", 5, "operator code index must be .*, got 5"),
        ("operator", "inputs", [0, 9], "tensor index must be .*, got 9"),
        ("operator", "builtinOptionsType", 9, "SoftmaxOptions has no field FusedActivation"),
        ("constant", "buffer", 8, "buffer index must be .*, got 8"),
        ("constant", "shape", [3], "require 12 bytes, but the buffer has 8"),
        ("signature", "subgraphIndex", 2, "subgraph index must be .*, got 2"),
    ],
)
def test_invalid_field_error_names_cause(table, field, value, cause):
    builder = TfliteBuilder()
    x, constant = builder.add_random_input(2), builder.add_constant([1.0, 2.0])
    builder.set_outputs(
        builder.add_op("MUL", x, constant, fusedActivationFunction=0)
    ).add_signature("a", {"x": x}, {})
    tables = {
        "model": builder.model,
        "graph": builder.graph,
        "operator": builder.graph.operators[0],
        "constant": builder[constant],
        "signature": builder.model.signatureDefs[0],
    }
    setattr(tables[table], field, value)
    with pytest.raises(MalformedModelError, match=cause):
        builder.load_predictor()


def test_reader_rejects_buffer_past_end_of_file():
    builder = TfliteBuilder()
    builder.set_outputs(builder.add_op("NEG", [1.0, 2.0]))
    vars(builder.model.buffers[1]).update(data=None, offset=1 << 20, size=8)
    with pytest.raises(MalformedModelError, match="a buffer ends at byte 1,048,584"):
        builder.load_predictor()


def test_sparse_tensor_rejects_out_of_bounds_index():
    builder = models.build_sparse_product(None)
    builder.graph.tensors[0].sparsity.dimMetadata[1].arrayIndices.values[0] = 6
    with pytest.raises(MalformedModelError, match=r"outside the tensor's shape \[4, 6\]"):
        builder.load_predictor()


def test_lstm_rejects_unequal_gate_shapes():
    builder = models.build_lstm({}, {"fusedActivationFunction": models.TANH})
    builder.graph.tensors[builder.graph.operators[0].inputs[2]].shape = [
        models.INPUT_SIZE,
        models.HIDDEN_SIZE,
    ]
    with pytest.raises(MalformedModelError, match=r"inputs \[1, 2, 3, 4\] must have one shape"):
        builder.load_predictor()


def test_reader_rejects_truncated_file(tmp_path):
    contents = serialize_tflite(models.build_int4_layer().model)
    (tmp_path / "a.tflite").write_bytes(contents[: len(contents) // 2])
    with pytest.raises(MalformedModelError, match="truncated"):
        convert(tmp_path / "a.tflite", tmp_path / "a.lite")


def test_reader_rejects_invalid_metadata_offset(tmp_path):
    contents = bytearray(models.make_labeled_classifier(b"red"))
    position = tflite.Model.GetRootAs(contents).Metadata(0)._tab.Pos
    struct.pack_into("<i", contents, position, 1 << 20)  # The offset of the entry's vtable.
    (tmp_path / "a.tflite").write_bytes(contents)
    with pytest.raises(MalformedModelError, match="TFLite file is malformed"):
        convert(tmp_path / "a.tflite", tmp_path / "a.lite")


def test_operand_specs_cover_all_lowerings():
    assert set(SPECS) == {*LOWERINGS, *COMPLEX_LOWERINGS}


@pytest.mark.parametrize("error_type", [IndexError, KeyError, TypeError, ValueError])
def test_lowering_bug_is_not_reported_as_malformed_model(error_type, monkeypatch):
    def raise_error(builder, node):
        raise error_type("a bug")

    monkeypatch.setitem(LOWERINGS, "NEG", raise_error)
    builder = TfliteBuilder()
    with pytest.raises(error_type, match="a bug"):
        builder.set_outputs(builder.add_op("NEG", builder.add_random_input(2))).load_predictor()
