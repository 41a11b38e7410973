"""TFLite operators whose shapes depend on data, compared with LiteRT on several inputs."""

import numpy as np
import pytest

import lite
from lite_converter import convert
from support.cases.tflite_operators import BOOL, INT32, INT64
from support.harness.litert import OPTIMIZED_KERNELS
from support.harness.requirements import require_corpus
from support.models.onnx_models import assert_close
from support.models.tflite_builder import FLOAT, TfliteBuilder


class VaryingBuilder(TfliteBuilder):
    """A builder whose inputs may have other contents in each of three runs."""

    def __init__(self):
        super().__init__()
        self._variants = {}

    def add_varying_input(self, *variants, dtype=np.int32):
        self._variants[len(self.input_arrays)] = [np.array(x, dtype) for x in variants]
        return self.add_input(np.array(variants[0], dtype))

    def assert_runs_match_litert(self, outputs, target):
        predictor = self.set_outputs(outputs).load_predictor(target)
        for run in range(3):
            inputs = [self._variants.get(i, [x] * 3)[run] for i, x in enumerate(self.input_arrays)]
            expected = self.make_reference(resolver=OPTIMIZED_KERNELS).run(inputs)
            assert_close(predictor.run(inputs), expected)


def add_searches(builder):
    grid = [[[0, 2, 2], [5, 0, 2]], np.zeros((2, 3)), np.ones((2, 3))]
    values = builder.add_varying_input(*grid, dtype=np.float32)
    ids = builder.add_varying_input([0, 0, 1, 2], [0, 0, 0, 0], [0, 1, 2, 3])
    rows, count = builder.add_random_input(4, 3), builder.add_varying_input([4], [5], [7])
    return [
        builder.add_op("WHERE", values, out=INT64),
        *builder.add_op(
            "UNIQUE", builder.add_op("RESHAPE", values, [6]), out=[FLOAT, INT32], idxOutType=2
        ),
        builder.add_op("SEGMENT_SUM", rows, ids),
        builder.add_op("UNSORTED_SEGMENT_SUM", rows, ids, count),
        *builder.add_op("TOPK_V2", rows, builder.add_varying_input(2, 0, 3), out=[FLOAT, INT32]),
    ]


def add_shape_arguments(builder):
    x, add_input = builder.add_random_input(4, 6), builder.add_varying_input
    sizes, pads = add_input([2, 3], [1, 1], [3, 2]), add_input(*np.arange(12).reshape(3, 2, 2) % 3)
    image, scalar = builder.add_random_input(1, 3, 4, 2), builder.add_random_input()
    return [
        builder.add_op("RESHAPE", x, add_input([3, 8], [-1, 2], [24, -1])),
        builder.add_op("FILL", sizes, scalar),
        builder.add_op("BROADCAST_TO", scalar, sizes),
        builder.add_op("TILE", x, sizes),
        builder.add_op(
            "RANGE", add_input(0, 5, 2), add_input(7, -4, 2), add_input(2, -3, 1), out=INT32
        ),
        builder.add_op("ONE_HOT", [0, 2], add_input(3, 1, 5), 1.0, 0.0, axis=-1),
        builder.add_op("PADV2", x, pads, scalar),
        builder.add_op("MIRROR_PAD", x, pads, mode=0),
        builder.add_op("MIRROR_PAD", x, pads, mode=1),
        builder.add_op("RESIZE_BILINEAR", image, sizes, halfPixelCenters=True),
        builder.add_op("RESIZE_NEAREST_NEIGHBOR", image, sizes, alignCorners=False),
        builder.add_op("SCATTER_ND", [[0, 0]], [1.5], sizes),
    ]


def add_slices(builder):
    x, add_input = builder.add_random_input(4, 6), builder.add_varying_input
    starts, stops = add_input([1, -2], [-4, 9], [3, 0]), add_input([9, 1], [-1, -9], [0, -1])
    return [
        builder.add_op("SLICE", x, add_input([1, 2], [0, 0], [4, 5]), [-1, 1]),
        builder.add_op("SLICE", x, [1, 2], add_input([2, -1], [0, 4], [-1, 1])),
        builder.add_op("STRIDED_SLICE", x, starts, stops, [2, -1], beginMask=0),
        builder.add_op("STRIDED_SLICE", x, starts, stops, [1, 1], shrinkAxisMask=1, endMask=2),
        builder.add_op(
            "STRIDED_SLICE",
            *(x, starts, stops, add_input([1, -2], [-1, 3], [2, 1])),
            beginMask=1,
            endMask=2,
        ),
        *builder.add_op(
            "SPLIT_V", x, add_input([2, 4], [-1, 1], [6, -1]), 1, out=[FLOAT] * 2, numSplits=2
        ),
    ]


def add_suppressions(builder):
    add_input = builder.add_varying_input
    boxes = builder.add_random_input(40, 4)
    scores = builder.add_input(builder.random.random(40, np.float32))
    overlap = add_input(0.3, 0.5, 0.1, dtype=np.float32)
    threshold = add_input(0.2, 2, 0, dtype=np.float32)
    return [
        *builder.add_op(
            "NON_MAX_SUPPRESSION_V4",
            *(boxes, scores, add_input(50, 3, 4), overlap, threshold),
            out=[INT32, INT32],
        ),
        *builder.add_op(
            "NON_MAX_SUPPRESSION_V5", boxes, scores, 30, 0.6, 0.2, 0.1, out=[INT32, FLOAT, INT32]
        ),
    ]


def add_resizing_control_flow(builder):
    """Add an IF whose branches differ in size, and a WHILE that doubles a vector `count` times."""
    condition, body, then_branch, else_branch = (TfliteBuilder(builder) for _ in range(4))
    counter, _ = condition.add_random_input(like=INT32), condition.add_random_input(3)
    condition.set_outputs(condition.add_op("GREATER", counter, 0, out=BOOL))
    counter, vector = body.add_random_input(like=INT32), body.add_random_input(3)
    doubled = body.add_op("CONCATENATION", vector, body.add_op("TANH", vector), axis=0)
    body.set_outputs(
        [body.add_op("SUB", counter, 1, out=INT32, fusedActivationFunction=0), doubled]
    )
    then_branch.set_outputs(then_branch.add_op("TILE", then_branch.add_random_input(3), [2]))
    else_branch.set_outputs(else_branch.add_op("NEG", else_branch.add_random_input(3)))
    x = builder.add_op(
        "IF",
        builder.add_varying_input([True], [False], [True], dtype=bool),
        builder.add_random_input(3),
        thenSubgraphIndex=then_branch.index,
        elseSubgraphIndex=else_branch.index,
    )
    subgraphs = {"condSubgraphIndex": condition.index, "bodySubgraphIndex": body.index}
    count = builder.add_varying_input(2, 3, 0)
    return builder.add_op("WHILE", count, x, out=[INT32, FLOAT], **subgraphs)


@pytest.mark.parametrize(
    "family",
    [add_searches, add_shape_arguments, add_slices, add_suppressions, add_resizing_control_flow],
)
def test_shapes_from_data_match_litert(family, target):
    builder = VaryingBuilder()
    builder.assert_runs_match_litert(family(builder), target)


def test_negative_size_from_data_is_rejected():
    builder = VaryingBuilder()
    builder.set_outputs(builder.add_op("FILL", builder.add_varying_input([2]), 1.0))
    with pytest.raises(lite.InputError, match=r"input 0 of node .*FILL.* but is -3"):
        builder.load_predictor().run(np.int32([-3]))


def test_random_operators_have_distributions_of_litert():
    builder = VaryingBuilder()
    shape, logits = builder.add_varying_input([50, 80]), np.log(np.float32([[0.1, 0.2, 0.7]]))
    outputs = [
        builder.add_op("RANDOM_UNIFORM", shape, seed=1, seed2=2),
        builder.add_op("RANDOM_STANDARD_NORMAL", shape, seed=3),
        builder.add_op("MULTINOMIAL", logits, 4000, out=INT64, seed=4),
    ]
    predictor = builder.set_outputs(outputs).load_predictor()
    expected = builder.make_reference(resolver=OPTIMIZED_KERNELS).run(builder.input_arrays)
    for actual, reference in zip(predictor.run(builder.input_arrays), expected, strict=True):
        assert (actual.dtype, actual.shape) == (reference.dtype, reference.shape)
        quantiles = (np.quantile(x, [0.05, 0.2, 0.5, 0.95]) for x in (actual, reference))
        np.testing.assert_allclose(*quantiles, atol=0.15 * reference.std())


@pytest.mark.parametrize(
    "name", ["keras_conv3d_float", "tf_atan2", "tf_boolean_mask", "tf_index_offset"]
)
def test_tensorflow_exports_pass_source_check(name, tmp_path):
    source = require_corpus(f"regressions/coverage/{name}.tflite")
    assert convert(source, tmp_path / "m.lite").check.agrees
