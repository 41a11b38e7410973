"""A script for an emulated board that runs each model that its arguments name.

It reads the inputs of `NAME.litex` or `NAME.lite` from `NAME.npz`, and writes `NAME.out.npz`.
"""

import sys
from pathlib import Path

import numpy as np
from guard_pages import run_guarded

import lite

for model_path in map(Path, sys.argv[1:]):
    print(model_path.name, flush=True)
    is_compiled = model_path.suffix == ".litex"
    with (lite.load_compiled if is_compiled else lite.load)(model_path, threads=2) as predictor:
        assert predictor.target == ("cpu" if is_compiled else "numpy")
        inputs = list(np.load(model_path.with_suffix(".npz")).values())
        results = run_guarded(predictor, inputs) if is_compiled else predictor.run(inputs)
    np.savez(model_path.with_suffix(".out.npz"), *results)
