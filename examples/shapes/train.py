"""Train `shapes.onnx` from scratch: `pip install torch onnx pillow`, then run this file."""

from pathlib import Path

import numpy as np
import torch
from pictures import LABELS, SIZE, draw_shape
from torch import nn

EPOCH_COUNT, BATCH_SIZE = 6, 64


def generate_dataset(image_count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `image_count` random images and their class indices, generated from `seed`."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(len(LABELS), size=image_count)
    pixels = np.stack([draw_shape(LABELS[index], rng) for index in classes])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, torch.from_numpy(classes)


def make_conv_block(
    in_channels: int, out_channels: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    """Return a convolution with a square kernel of `size`, a batch norm and a ReLU."""
    conv = nn.Conv2d(in_channels, out_channels, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU())


def make_network() -> nn.Module:
    """Return a small MobileNet-style classifier that outputs logits."""
    layers = [make_conv_block(3, 16, 3, stride=2)]
    for in_channels, out_channels, stride in ((16, 32, 1), (32, 64, 2), (64, 64, 1), (64, 128, 2)):
        layers += [
            make_conv_block(in_channels, in_channels, 3, stride, groups=in_channels),
            make_conv_block(in_channels, out_channels, 1),
        ]
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, len(LABELS))
    )


def main() -> None:
    torch.manual_seed(0)
    model, (images, classes) = make_network(), generate_dataset(8000, seed=0)
    optimizer = torch.optim.AdamW(model.parameters())
    step_count = EPOCH_COUNT * len(images) // BATCH_SIZE
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=step_count)
    for _ in range(EPOCH_COUNT):
        for batch in torch.randperm(len(images)).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), classes[batch]).backward()
            optimizer.step()
            schedule.step()
    model = nn.Sequential(model, nn.Softmax(1)).eval()
    images, classes = generate_dataset(1000, seed=1)
    print(f"accuracy on held-out images: {(model(images).argmax(1) == classes).float().mean():.1%}")
    path = Path(__file__).with_name("shapes.onnx")
    names = {"input_names": ["picture"], "output_names": ["scores"]}
    torch.onnx.export(model, (torch.zeros(1, 3, SIZE, SIZE),), path, dynamo=False, **names)


if __name__ == "__main__":
    main()
