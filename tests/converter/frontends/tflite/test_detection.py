"""Tests of detection post-processing, non-maximum suppression and MediaPipe's custom operator."""

import numpy as np
import pytest

from support.harness.litert import OPTIMIZED_KERNELS, XNNPACK
from support.models import tflite_models as models
from support.models.onnx_models import assert_close


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize(("threshold", "background"), [(0.25, 1), (0.996, 0), (2.0, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_detection_postprocess_matches_litert(regular, threshold, background, dtype, target):
    builder = models.build_detection_postprocess(regular, threshold, background, dtype)
    *results, count = builder.load_predictor(target).run(builder.input_arrays)
    *expected, expected_count = builder.make_reference(resolver=OPTIMIZED_KERNELS).run(
        builder.input_arrays
    )
    assert count.tolist() == expected_count.tolist()
    for array in expected:  # LiteRT does not initialize the rows after the count.
        array[:, int(count[0]) :] = 0
    assert_close(results, expected, 1e-6)


@pytest.mark.parametrize("threshold", [-9.0, 1.5])
def test_builtin_nms_matches_litert(threshold, target):
    models.build_nms(threshold).assert_matches_litert(target)


@pytest.mark.parametrize(("padding", "shape"), [(1, (1, 8, 15, 2)), (2, (1, 10, 17, 2))])
def test_mediapipe_transposed_conv_matches_xnnpack(padding, shape, target):
    """In LiteRT, only the XNNPACK delegate implements this operator."""
    models.build_mediapipe_transposed_conv(padding, shape).assert_matches_litert(
        target, resolver=XNNPACK
    )
