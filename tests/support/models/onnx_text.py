"""Models written in ONNX's text syntax, and comparing them with ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser

from support.models.onnx_models import assert_close, load_onnx, run_onnx_runtime

DOMAINS = '"local": 1, "com.microsoft": 1'


def parse_onnx_text(text, opset=18, **weights):
    """Return the model that `text` defines at `opset`, with `weights` as initializers."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}, {DOMAINS}]>{text}'
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return model


def assert_matches_onnx_runtime(model, target, *samples, range_tolerance=1e-5):
    """Compare one predictor of `model` with ONNX Runtime on all `samples`, and return it."""
    predictor = load_onnx(model, target)
    for feeds in samples:
        feeds = {name: np.asarray(array) for name, array in feeds.items()}
        assert_close(predictor.run(feeds), run_onnx_runtime(model, feeds), range_tolerance)
    return predictor
