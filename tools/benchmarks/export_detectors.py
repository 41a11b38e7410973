"""Export detectors with random weights to ONNX: `python export_detectors.py DIRECTORY [NAME]...`.

It needs torch, torchvision, ultralytics, onnx and onnxslim, and downloads nothing. Each `NAME.onnx`
gets a `NAME.npz` with its sample input, which `benchmarks.compare_runtimes` reads.
"""

import argparse
import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

_IMAGE_SIZE = 320
_DETECTION_FRACTION = 0.001
"""The fraction of a YOLO model's class scores above 0.5."""

# Ultralytics reads these on import.
os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}
os.environ.setdefault("YOLO_CONFIG_DIR", tempfile.gettempdir())


def make_image(size: int) -> torch.Tensor:
    """Return a `[1, 3, size, size]` image in `[0, 1]`, with noise at several spatial scales."""
    layers = [
        nn.functional.interpolate(torch.rand(1, 3, cells, cells), size, mode="bilinear")
        for cells in (4, 11, 37, size)
    ]
    return torch.stack(layers).mean(0)


def calibrate_layers(
    model: nn.Module, image: Any, adjust_logits: dict[str, Callable[[nn.Module, Any], None]]
) -> None:
    """Run `model` on `image` once, and normalize each layer's output for that image.

    The default initializations let activations vanish, so that all scores tie. `adjust_logits`
    maps the names of layers to a function of the layer and its normalized output.
    """

    def calibrate_layer(name: str, layer: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
        del handles[name]
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.copy_(inputs[0].mean((0, 2, 3)))
            layer.weight.uniform_(0.3, 0.6)
            layer.bias.normal_(0.3, 0.1)
        else:
            layer.weight.normal_()
            if layer.bias is not None:
                layer.bias.normal_(0, 0.1)
            layer.weight /= (layer.forward(*inputs).std() + 1e-6).item()
        if name in adjust_logits:
            adjust_logits[name](layer, layer.forward(*inputs))
        return layer.forward(*inputs)

    def calibrate_once(name: str, *arguments: Any) -> torch.Tensor | None:
        return calibrate_layer(name, *arguments) if name in handles else None

    layer_types = (nn.BatchNorm2d, nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
    handles = {
        name: layer.register_forward_hook(functools.partial(calibrate_once, name))
        for name, layer in model.named_modules()
        if isinstance(layer, layer_types) and not name.endswith("dfl.conv")
    }
    all_handles = list(handles.values())
    with torch.no_grad():
        model.eval()(image)
    for handle in all_handles:
        handle.remove()


def _shift_logits(layer: Any, logits: torch.Tensor) -> None:
    layer.bias -= logits.flatten().quantile(1 - _DETECTION_FRACTION)


def _scale_logits(factor: float, layer: Any, logits: torch.Tensor) -> None:
    layer.weight *= factor


def _center_logits(layer: Any, logits: torch.Tensor) -> None:
    """Give each class of a fully connected `layer` logits of mean 0 and standard deviation 1."""
    rows = logits.flatten(0, -2)
    layer.weight /= rows.std(0)[:, None]
    layer.bias.copy_((layer.bias - rows.mean(0)) / rows.std(0))


def export_ultralytics(config: str, path: Path, **options: Any) -> torch.Tensor:
    """Export the architecture `config` to `path` with `options`, and return its sample input."""
    import ultralytics

    detector = (ultralytics.RTDETR if "rtdetr" in config else ultralytics.YOLO)(config)
    image = make_image(_IMAGE_SIZE)
    class_layers: dict[str, Callable[[nn.Module, Any], None]] = {
        name: _shift_logits
        for name, _ in detector.model.named_modules()
        if name.split(".")[2:3] in (["cv3"], ["one2one_cv3"]) and name.split(".")[4:] == ["2"]
    }
    calibrate_layers(detector.model, image, class_layers)
    detector.model.pt_path = str(path.with_suffix(".pt"))  # The exporter derives its path from it.
    Path(detector.export(format="onnx", imgsz=_IMAGE_SIZE, **options)).replace(path)
    return image


def export_torchvision(build_model: Callable[[Any], nn.Module], path: Path) -> torch.Tensor:
    """Export `build_model(torchvision.models.detection)` to `path`, and return its sample input."""
    from torchvision.models import detection

    model, image = build_model(detection), make_image(_IMAGE_SIZE)
    shrink_offsets = functools.partial(_scale_logits, 0.2)
    adjustments: dict[str, Callable[[Any, Any], None]] = {
        "rpn.head.bbox_pred": shrink_offsets,
        "roi_heads.box_predictor.cls_score": _center_logits,
    }
    calibrate_layers(model, image, adjustments)
    names = ["boxes", "labels", "scores", "masks"][: len(model(image)[0])]
    torch.onnx.export(
        model, (image,), path, input_names=["images"], output_names=names,
        dynamic_axes={name: {0: "detections"} for name in names}, opset_version=17, dynamo=False,
    )  # fmt: skip
    return image


def _build_small_rcnn(class_name: str, detection: Any) -> nn.Module:
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d
    )
    return getattr(detection, class_name)(
        backbone, 91, min_size=_IMAGE_SIZE, rpn_post_nms_top_n_test=150, box_detections_per_img=20
    )


def _export_named_torchvision(name: str, path: Path) -> torch.Tensor:
    return export_torchvision(
        lambda detection: getattr(detection, name)(weights=None, weights_backbone=None), path
    )


EXPORTERS: dict[str, Callable[[Path], torch.Tensor]] = {
    "yolo11n_nms": functools.partial(export_ultralytics, "yolo11n.yaml", nms=True),
    "yolo11n_dynamic": functools.partial(export_ultralytics, "yolo11n.yaml", dynamic=True),
    "yolo11n_nms_dynamic": functools.partial(
        export_ultralytics, "yolo11n.yaml", nms=True, dynamic=True
    ),
    "yolov10n": functools.partial(export_ultralytics, "yolov10n.yaml", nms=False),
    "yolo26n": functools.partial(export_ultralytics, "yolo26n.yaml", nms=False),
    "rtdetr_l": functools.partial(export_ultralytics, "rtdetr-l.yaml"),
    "ssdlite": functools.partial(_export_named_torchvision, "ssdlite320_mobilenet_v3_large"),
    "faster_rcnn_mobilenet": functools.partial(
        _export_named_torchvision, "fasterrcnn_mobilenet_v3_large_320_fpn"
    ),
    "mask_rcnn_resnet18": functools.partial(
        export_torchvision, functools.partial(_build_small_rcnn, "MaskRCNN")
    ),
    "mask_rcnn_resnet50": functools.partial(_export_named_torchvision, "maskrcnn_resnet50_fpn"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(EXPORTERS))
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    for name in options.names or EXPORTERS:
        torch.manual_seed(0)
        path = options.directory / f"{name}.onnx"
        np.savez(path.with_suffix(".npz"), images=EXPORTERS[name](path).numpy())
        print(f"exported {path}", flush=True)


if __name__ == "__main__":
    main()
