"""Sample inputs for corpus models: an image where one is expected, otherwise random data."""

import numpy as np

from lite.inputs.images import load_image
from lite.inputs.preprocessing import Normalization
from support.harness.requirements import require_corpus

IMAGENET = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def list_evaluation_images():
    """Return the paths of the ImageNet images, each named by its class index."""
    return sorted(require_corpus("images/evaluation").glob("*.jpg"))


def make_sample_input(spec, seed=0, normalization=None):
    """Return an array for `spec`. `seed` selects the image or seeds the random data."""
    shape = spec.shape
    if len(shape) == 4 and shape[2] >= 32:
        normalization = normalization or Normalization.from_input_range(spec) or Normalization()
        return np.ascontiguousarray(
            load_image(list_evaluation_images()[seed], spec, normalization.to_metadata())
        )
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    if spec.quantization:
        return np.clip(values * 40, -128, 127).astype(np.int8).view(spec.dtype)
    return values
