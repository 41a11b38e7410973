"""Tests of tensor names, dynamic dimensions, graph cuts and unsupported features."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from lite.errors import InputError, MalformedModelError, UnsupportedError
from support.models.onnx_models import assert_close, make_random_array
from support.models.tflite_builder import TensorType, TfliteBuilder

INT = TensorType(np.int32)


def get_names(specs):
    return [spec.name for spec in specs]


def test_dynamic_dims_propagate_through_shape_arithmetic(target):
    builder = TfliteBuilder()
    x = builder.add_op(
        "CONV_2D",
        builder.add_random_input(1, 4, 4, 3),
        builder.make_random_array(4, 3, 3, 3),
        builder.make_random_array(4),
        strideH=2,
        strideW=2,
    )
    shape = builder.add_op("SHAPE", x, out=INT, outType=2)
    batch = builder.add_op("STRIDED_SLICE", shape, [0], [1], [1], out=INT, shrinkAxisMask=1)
    sizes = builder.add_op("GATHER", shape, [1, 2], out=INT, axis=0)
    area = builder.add_op("REDUCE_PROD", sizes, [0], out=INT, keepDims=False)
    depth = builder.add_op(
        "FLOOR_DIV", builder.add_op("GATHER", shape, 3, out=INT, axis=0), 1, out=INT
    )
    rows = builder.add_op(
        "RESHAPE", x, builder.add_op("PACK", batch, area, depth, out=INT, valuesCount=3)
    )
    doubled = builder.add_op("MUL", sizes, 2, out=INT, fusedActivationFunction=0)
    outputs = [
        builder.add_op("BATCH_MATMUL", rows, rows, adjY=True),
        builder.add_op("RESIZE_BILINEAR", x, doubled, halfPixelCenters=True),
        builder.add_op(
            "RANGE",
            1,
            builder.add_op("ADD", area, 1, out=INT, fusedActivationFunction=0),
            2,
            out=INT,
        ),
        builder.add_op("FILL", sizes, 2.0),
        builder.add_op("REVERSE_V2", rows, [1]),
        builder.add_op("STRIDED_SLICE", rows, [0, -1], [0, 0], [1, -1], beginMask=1, endMask=3),
        builder.add_op("FLOOR_MOD", sizes, 3, out=INT),
    ]
    predictor = builder.set_outputs(outputs).load_predictor(
        target, input_shape={"t0": "?,1..64,1..64,3"}
    )
    for size in ((1, 4, 4, 3), (3, 9, 6, 3), (2, 1, 1, 3)):
        assert_close(
            predictor.run(make_random_array(size)),
            builder.make_reference().run([make_random_array(size)]),
        )


def build_partly_supported_model():
    """Build EXP and NEG followed by two unsupported operators, with an unused string input."""
    builder = TfliteBuilder()
    x, unused = builder.add_random_input(2, 3), builder.add_random_input(1)
    first = builder.add_op("EXP", x)
    second = builder.add_op(
        "LSH_PROJECTION", builder.add_op("NEG", first), out=[TensorType(), INT]
    )[0]
    builder[first].name, builder[unused].type = "first", schema.TensorType.STRING
    return builder.set_outputs(builder.add_op("SKIP_GRAM", second, out=TensorType(np.int64)))


def test_import_error_lists_all_unsupported_operators():
    with pytest.raises(
        UnsupportedError, match=r"(?s)2 operators.*LSH_PROJECTION.*SKIP_GRAM.*--outputs"
    ):
        build_partly_supported_model().load_predictor()


def test_graph_cut_excludes_unsupported_operators():
    builder = build_partly_supported_model()
    head = builder.load_predictor(outputs=["first"])
    assert (get_names(head.inputs), get_names(head.outputs)) == (["t0"], ["first"])
    assert_close(head.run(builder.input_arrays[0]), [np.exp(builder.input_arrays[0])])
    middle = builder.load_predictor(inputs=["first"], outputs=["t3"], input_shape={"first": ""})
    assert middle.run(np.float32(2))[0] == -2
    with pytest.raises(InputError, match=r"similar names: \['first'"):
        builder.load_predictor(outputs=["frist"])


def test_signatures_provide_aliases_and_entry_points():
    builder = TfliteBuilder()
    second_builder = TfliteBuilder(builder)
    x = builder.add_random_input(2)
    y = builder.add_random_input(2)
    z = second_builder.add_random_input(4)
    total, difference = (
        builder.add_op(kind, x, y, fusedActivationFunction=0) for kind in ("ADD", "SUB")
    )
    builder.set_outputs([difference, total]).add_signature(
        "serving_default", {"b": y, "a": x}, {"sum": total, "difference": difference}
    )
    square = second_builder.add_op("SQUARE", z)
    second_builder.set_outputs(square).add_signature("squares", {"z": z}, {"square": square})
    predictor = builder.load_predictor(input_shape={"a": "3", "b": "3"})
    assert (get_names(predictor.inputs), get_names(predictor.outputs)) == (
        ["t0", "t1"],
        ["t3", "t2"],
    )
    assert [spec.alias for spec in predictor.outputs] == ["difference", "sum"]
    assert predictor.run({"b": [1, 1, 1], "a": [1, 2, 3]})[0].tolist() == [0, 1, 2]
    assert get_names(builder.load_predictor(outputs=["sum"]).outputs) == ["t2"]
    assert builder.load_predictor(outputs=["square"]).run([1, 2, 3, 4])[0].tolist() == [1, 4, 9, 16]


def test_import_renames_unnamed_and_duplicate_tensors():
    builder = TfliteBuilder()
    x, y = builder.add_random_input(2), builder.add_random_input(2)
    inner = builder.add_op("SUB", x, y, fusedActivationFunction=0)
    result = builder.add_op("NEG", inner)
    builder[x].name = None
    builder[y].name = None
    builder[inner].name = "y"
    builder[result].name = "y"
    assert get_names(builder.set_outputs([result, x]).assert_matches_litert("numpy").outputs) == [
        "y",
        "tensor_0",
    ]


def add_recursive_call(builder):
    return builder.add_op(
        "IF", [True], builder.add_random_input(3), thenSubgraphIndex=0, elseSubgraphIndex=0
    )


UNSUPPORTED_FEATURES = {
    "WeightsFormat": lambda builder: builder.add_op(
        "FULLY_CONNECTED",
        builder.add_random_input(4),
        builder.make_random_array(4, 4),
        weightsFormat=1,
    ),
    "newer": lambda builder: builder.add_op(
        "FULLY_CONNECTED",
        builder.add_random_input(4),
        builder.make_random_array(4, 4),
        quantSpec=[1],
    ),
    "SIGN_BIT": lambda builder: builder.add_op(
        "ADD", builder.add_random_input(4), 1.0, fusedActivationFunction=5
    ),
    "mutually exclusive": lambda builder: builder.add_op(
        "RESIZE_BILINEAR",
        builder.add_random_input(1, 2, 2, 1),
        [4, 4],
        alignCorners=True,
        halfPixelCenters=True,
    ),
    "must not depend": lambda builder: builder.add_op(
        "EXPAND_DIMS", builder.add_random_input(4), builder.add_random_input(1, like=INT)
    ),
    "complex": lambda builder: builder.add_op(
        "RFFT2D", builder.add_random_input(1, 8), [1, 8], out=TensorType(np.complex64)
    ),
    "STRING": lambda builder: builder.add_op(
        "CAST", builder.add_random_input(4), out=TensorType("string")
    ),
    "is recursive": add_recursive_call,
}


@pytest.mark.parametrize("cause", UNSUPPORTED_FEATURES)
def test_import_rejects_unsupported_feature(cause):
    builder = TfliteBuilder()
    with pytest.raises(UnsupportedError, match=cause):
        builder.set_outputs(UNSUPPORTED_FEATURES[cause](builder)).load_predictor()


def test_split_rejects_indivisible_axis():
    builder = TfliteBuilder()
    with pytest.raises(MalformedModelError, match="SPLIT"):
        builder.set_outputs(
            builder.add_op(
                "SPLIT", 0, builder.add_random_input(5), out=[TensorType()] * 2, numSplits=2
            )
        ).load_predictor()
