"""The ncnn baseline, whose model files the benchmarks export themselves."""

import numpy as np
import pytest

import lite
from benchmarks.baselines import load_litert, load_ncnn
from lite.inputs.random_inputs import generate_sample_inputs
from support.harness.requirements import require_corpus


@pytest.mark.parametrize("task", ["vww", "resnet8", "ad"])
def test_ncnn_baseline_matches_litert(task, converted):
    name = f"tflite/tiny_{task}_float.tflite"
    inputs = generate_sample_inputs(lite.load(converted(name), "numpy").inputs)
    [expected] = load_litert(require_corpus(name), inputs)()
    [actual] = load_ncnn(require_corpus(name), inputs)()
    np.testing.assert_allclose(actual, expected[0], rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("stem", ["tiny_kws_int8", "tiny_kws_float32", "mp_selfie_segmentation"])
def test_ncnn_baseline_skips_unsupported_model(stem, converted):
    name = f"tflite/{stem}.tflite"
    inputs = generate_sample_inputs(lite.load(converted(name), "numpy").inputs)
    assert load_ncnn(require_corpus(name), inputs) is None
