"""Threads that share one copy of the weights: `python clone_per_thread.py MODEL.lite`."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import lite

predictor = lite.load(sys.argv[1])
shape = predictor.inputs[0].largest_shape(first_axis=1) or ()


def classify_stream(seed: int) -> list[int]:
    """Return the class of each of 20 random frames generated from `seed`."""
    frames = np.random.default_rng(seed).random((20, *shape), np.float32)
    with predictor.clone() as clone:
        return [int(clone.run(frame)[0].argmax()) for frame in frames]


with ThreadPoolExecutor(2) as pool:
    results = list(pool.map(classify_stream, range(4)))
print("the same as on one thread:", results == [classify_stream(seed) for seed in range(4)])
