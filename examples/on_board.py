"""Run a compiled model with only NumPy and flatbuffers: `python on_board.py MODEL.litex`.

Compile the model on a desktop: lite compile MODEL.lite --for raspberry-pi-4 -o MODEL.litex
"""

import sys
import time

import numpy as np

import lite

with lite.load_compiled(sys.argv[1], threads="auto") as predictor:
    inputs = [
        np.zeros(spec.largest_shape(first_axis=1) or (), spec.dtype) for spec in predictor.inputs
    ]
    start = time.perf_counter()
    results = predictor.run(inputs)
    print(f"{(time.perf_counter() - start) * 1e3:.2f} ms on {predictor.threads} threads")
    for spec, result in zip(predictor.outputs, results, strict=True):
        print(f"{spec.name}: {spec}, largest at {result.argmax()}")
