"""Cases of box decoding and suppression."""

import numpy as np
from sampler import Tensor, register_generator


@register_generator("yolo_box", 6, "Boxes Scores")
def draw_yolo_box(sampler, kind):
    batch, anchor_count, class_count = sampler.draw_integers(1, 2, 3)
    is_iou_aware = sampler.draw_bool()
    shape = [
        batch,
        anchor_count * (5 + class_count + is_iou_aware),
        *sampler.draw_integers(1, 3, 2),
    ]
    return {
        "X": sampler.make_input(sampler.draw_array(shape, bound=2), [2, 3]),
        "ImgSize": Tensor(sampler.rng.integers(4, 30, (batch, 2)).astype("int32")),
        "anchors": sampler.draw_integers(2, 20, 2 * anchor_count),
        "class_num": class_count,
        "conf_thresh": sampler.draw_option(0.01, 0.4),
        "downsample_ratio": sampler.draw_option(8, 32),
        "clip_bbox": sampler.draw_bool(),
        "scale_x_y": sampler.draw_option(1.0, 1.2),
        "iou_aware": is_iou_aware,
        "iou_aware_factor": sampler.draw_option(0.4, 0.5),
    }


def draw_boxes(sampler, shape):
    """Return boxes on a coarse grid. Some are empty or inverted, and some only touch."""
    corners = sampler.rng.integers(0, 6, (*shape, 2))
    ends = corners + sampler.rng.integers(-1, 9, corners.shape)
    return np.concatenate([corners, ends], -1).astype("float32") / 2


@register_generator("multiclass_nms multiclass_nms2 multiclass_nms3", 10, "Out Index NmsRoisNum")
def draw_multiclass_nms(sampler, kind):
    batch, class_count = sampler.draw_integer(1, 3), sampler.draw_integer(2, 3)
    box_count = sampler.draw_integer(3, 12)
    arguments = {
        "background_label": sampler.draw_option(-1, 0, 1),
        "score_threshold": sampler.draw_option(-0.5, -0.5, 0.0, 0.25, 1.0),
        "nms_top_k": sampler.draw_option(-1, 4, 100),
        "keep_top_k": sampler.draw_option(-1, 2, 5, 100),
        "nms_threshold": sampler.draw_option(0.1, 0.3, 0.7),
        "nms_eta": sampler.draw_option(1.0, 0.6),
        "normalized": sampler.draw_bool(),
    }
    if sampler.draw_bool():
        scores = sampler.draw_array((batch, class_count, box_count), bound=1)
        boxes = sampler.make_input(draw_boxes(sampler, (batch, box_count)), [0, 1])
        return arguments | {"BBoxes": boxes, "Scores": sampler.make_input(scores, [0, 2])}
    counts = [box_count, *sampler.draw_integers(0, 5, batch - 1)]
    lod = () if kind == "multiclass_nms3" else (np.cumsum([0, *counts]).tolist(),)
    shape = (sum(counts), class_count)
    arguments |= {} if lod else {"RoisNum": sampler.make_input(np.array(counts, "int32"))}
    return arguments | {
        "BBoxes": Tensor(draw_boxes(sampler, shape), dynamic_axes=(0,), lod=lod),
        "Scores": Tensor(sampler.draw_array(shape, bound=1), dynamic_axes=(0,), lod=lod),
    }
