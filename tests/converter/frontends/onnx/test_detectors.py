"""The post-processing of exported detectors, in small graphs, compared with ONNX Runtime."""

import numpy as np
import onnx

from lite_converter import convert
from support.models.onnx_models import make_random_array
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

# A score filter, suppression in a branch that skips empty inputs, and pooling of what remains.
TWO_STAGE = """
g (float[30, 4] boxes, float[30] scores, float[1, 5, 9, 9] features) => (padded, pooled)
<float threshold = {0.5}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2},
 int64[1] limit = {6}, int64[2] pair = {0, 1}> {
    mask = Greater(scores, threshold)
    coordinates = NonZero(mask)
    rows = Squeeze(coordinates, zero)
    kept_boxes = Gather(boxes, rows)
    kept_scores = Gather(scores, rows)
    size = Shape(rows)
    is_empty = Equal(size, zero)
    selected = If(is_empty) <
        then_branch = empty () => (int64[0] none) { none = Slice(zero, zero, zero) },
        else_branch = suppress () => (int64[?] indices)
            <int64[1] all = {9223372036854775807}, float[1] iou = {0.3}> {
            batch_boxes = Unsqueeze(kept_boxes, zero)
            batch_scores = Unsqueeze(kept_scores, pair)
            triples = NonMaxSuppression(batch_boxes, batch_scores, all, iou)
            column = Gather<axis = 1>(triples, two)
            indices = Squeeze(column, one)
        }>
    best = Slice(selected, zero, limit)
    regions = Gather(kept_boxes, best)
    count = Shape(best)
    batch = ConstantOfShape<value = int64[1] {0}>(count)
    pooled = RoiAlign<output_height = 2, output_width = 3>(features, regions, batch)
    missing = Sub(limit, count)
    pads = Concat<axis = 0>(zero, zero, missing, zero)
    padded = Pad(regions, pads)
}"""

# Each mask is resized to its box, and appended to a stack of images.
PASTED_MASKS = """
g (float[n, 1, 1, 4, 4] masks, int64[n, 2] sizes) => (images)
<int64[2] ones = {1, 1}, int64[2] image_size = {9, 9}, int64[6] zeros = {0, 0, 0, 0, 0, 0},
 int64[4] empty_shape = {0, 1, 9, 9}, bool always = {1}> {
    count_vector = Shape<end = 1>(masks)
    count = Squeeze(count_vector)
    initial = ConstantOfShape(empty_shape)
    images = Loop(count, always, initial) <body = paste
        (int64 index, bool condition, float[?, 1, 9, 9] stack)
        => (bool next, float[?, 1, 9, 9] grown) {
        mask = Gather(masks, index)
        size = Gather(sizes, index)
        shape = Concat<axis = 0>(ones, size)
        resized = Resize<mode = "linear">(mask, "", "", shape)
        margins = Sub(image_size, size)
        pads = Concat<axis = 0>(zeros, margins)
        image = Pad(resized, pads)
        grown = Concat<axis = 0>(stack, image)
        next = Identity(condition)
    }>
}"""


def assert_native(predictor, target):
    assert {node.target for node in predictor.placement} == {target}


def test_two_stage_postprocessing_matches_onnx_runtime(target):
    random = np.random.default_rng(0)
    corners, scores = random.uniform(0, 6, (30, 2)), random.random(30, np.float32)
    feeds = {
        "boxes": np.float32(np.hstack([corners, corners + 3])),
        "features": make_random_array((1, 5, 9, 9)),
    }
    samples = [feeds | {"scores": scores * np.float32(gain)} for gain in (1, 0, 0.55)]
    predictor = assert_matches_onnx_runtime(parse_onnx_text(TWO_STAGE), target, *samples)
    assert_native(predictor, target)


def test_mask_pasting_loop_matches_onnx_runtime(target):
    sizes = np.int64([[9, 2], [1, 1], [5, 9]])
    samples = [{"masks": make_random_array((n, 1, 1, 4, 4)), "sizes": sizes[:n]} for n in (3, 0, 1)]
    predictor = assert_matches_onnx_runtime(parse_onnx_text(PASTED_MASKS), target, *samples)
    assert_native(predictor, target)


def test_source_check_accepts_projections_that_share_reshaped_input(tmp_path):
    text = """g (float[1, 6, 4] x) => (y) {
        positive = Relu(x)
        tokens = Transpose<perm = [1, 0, 2]>(positive)
        query = MatMul(tokens, a)
        key = MatMul(tokens, b)
        y = Mul(query, key)
    }"""
    weights = {name: make_random_array((4, 4), seed) for seed, name in enumerate("ab")}
    onnx.save(parse_onnx_text(text, **weights), tmp_path / "model.onnx")
    assert convert(tmp_path / "model.onnx", tmp_path / "model.lite").check.agrees
