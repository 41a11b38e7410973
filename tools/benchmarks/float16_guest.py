"""The part of the float16 benchmark that runs in QEMU, on `.litex` and `.param` files.

Each model runs on the `input.npy` beside it, and its first output is saved as `FILE.npy`. The QEMU
plugin prints two instruction counts per file: for loading and warm-up, and for one run.
"""

import functools
import os
import sys
from pathlib import Path

import numpy as np

import lite
from benchmarks.baselines import load_ncnn_files


def count_run(path: Path) -> None:
    """Run the model at `path` twice, and have the plugin count the second run."""
    x = np.load(path.with_name("input.npy"))
    if path.suffix == ".param":
        planar_image = np.load(path.with_name("planar_input.npy"))
        runner = load_ncnn_files(path, path.with_suffix(".bin"), planar_image, allows_float16=True)
    else:
        runner = functools.partial(lite.load_compiled(path).run, x)
    np.save(f"{path}.npy", runner()[0])
    os.getppid()
    runner()
    os.getppid()


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        count_run(Path(argument))
