"""Export recent vision models to ONNX: `python export_vision_models.py DIRECTORY [NAME]...`.

The weights are random. It needs torch, timm, transformers and onnx, and downloads nothing.
`benchmarks.compare_runtimes` takes the files, and `export_detectors.py` writes the detectors.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from torch import nn

_IMAGE_SHAPE = (1, 3, 224, 224)


def _build_segformer_b0() -> nn.Module:
    import transformers

    config = transformers.SegformerConfig(num_labels=150)
    return transformers.SegformerForSemanticSegmentation(config)


MODEL_BUILDERS: dict[str, Callable[[], nn.Module]] = {
    "vit_tiny": functools.partial(timm.create_model, "vit_tiny_patch16_224"),
    "swin_tiny": functools.partial(timm.create_model, "swin_tiny_patch4_window7_224"),
    "convnext_atto": functools.partial(timm.create_model, "convnext_atto"),
    "convnext_tiny": functools.partial(timm.create_model, "convnext_tiny"),
    "segformer_b0": _build_segformer_b0,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODEL_BUILDERS))
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    for name in options.names or MODEL_BUILDERS:
        torch.manual_seed(0)
        model, path = MODEL_BUILDERS[name]().eval(), options.directory / f"{name}.onnx"
        with torch.no_grad():
            for parameter in model.parameters():  # An exporter may remove biases that are 0.
                parameter += torch.randn_like(parameter) * 0.01
        torch.onnx.export(
            model, (torch.rand(_IMAGE_SHAPE),), path, input_names=["images"], opset_version=17,
            dynamo=False,
        )  # fmt: skip
        print(f"exported {path}", flush=True)


if __name__ == "__main__":
    main()
