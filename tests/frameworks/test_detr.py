"""The DETR heads of `ObjectDetector`, against the post-processing of `transformers`."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import lite
from lite.tasks import ObjectDetector

PROCESSORS = {"detr": "DetrImageProcessor", "detr-sigmoid": "RTDetrImageProcessor"}


@pytest.mark.parametrize("head", PROCESSORS)
def test_detr_head_matches_transformers(head):
    rng, dtype = np.random.default_rng(0), np.dtype(np.float32)
    boxes = np.dstack([rng.uniform(0.3, 0.7, (1, 50, 2)), rng.uniform(0.1, 0.5, (1, 50, 2))])
    outputs = {"logits": np.float32(rng.normal(-5, 3, (1, 50, 8))), "pred_boxes": np.float32(boxes)}

    def run_model(inputs):
        assert inputs["pixel_mask"].shape == (1, 24, 32) and inputs["pixel_mask"].all()
        return list(outputs.values())

    predictor = SimpleNamespace(
        inputs=[
            lite.TensorSpec("pixel_values", dtype, (1, 3, 24, 32)),
            lite.TensorSpec("pixel_mask", np.dtype(np.int64), (1, 24, 32)),
        ],
        outputs=[lite.TensorSpec(name, dtype, x.shape) for name, x in outputs.items()],
        metadata={},
        run=run_model,
        target="numpy",
    )
    actual = ObjectDetector(predictor, 0.5, head=head, mean=0).detect(np.zeros((90, 70, 3), "u1"))
    [expected] = getattr(transformers, PROCESSORS[head])().post_process_object_detection(
        SimpleNamespace(**{name: torch.tensor(x) for name, x in outputs.items()}), 0.5, [(90, 70)]
    )
    order = expected["scores"].argsort(descending=True)
    assert len(actual) > 5
    assert actual.class_ids.tolist() == expected["labels"][order].tolist()
    np.testing.assert_allclose(actual.scores, expected["scores"][order], atol=1e-6)
    np.testing.assert_allclose(actual.boxes, expected["boxes"][order], atol=1e-4)
