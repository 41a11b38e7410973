"""The example's dataset: random images of four shapes."""

import math

import numpy as np
from PIL import Image, ImageDraw

LABELS = ("circle", "square", "triangle", "star")
SIZE = 48
_VERTEX_COUNTS = {"circle": 48, "square": 4, "triangle": 3, "star": 10}
_OVERSAMPLING = 3


def draw_shape(label: str, rng: np.random.Generator) -> Image.Image:
    """Return an image of the shape `label` with random color, size, position, angle and noise."""
    canvas_size, vertex_count = SIZE * _OVERSAMPLING, _VERTEX_COUNTS[label]
    dark, light = (tuple(rng.integers(low, low + 100, 3).tolist()) for low in (0, 150))
    background, foreground = (dark, light) if rng.random() < 0.5 else (light, dark)
    radius = canvas_size * rng.uniform(0.22, 0.42)
    center = rng.uniform(radius, canvas_size - radius, 2)
    angles = rng.uniform(0, math.tau) + np.arange(vertex_count) * math.tau / vertex_count
    radii = radius * np.resize([1, 0.45] if label == "star" else [1], vertex_count)
    points = center + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    canvas = Image.new("RGB", (canvas_size, canvas_size), background)
    ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), foreground)
    pixels = np.asarray(canvas.reduce(_OVERSAMPLING)) + rng.normal(0, 10, (SIZE, SIZE, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
