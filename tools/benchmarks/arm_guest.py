"""The part of the ARM benchmark that runs on ARM: `time|count MODEL.litex MODEL.tflite ...`.

In `time` mode, it prints edgelite's and then LiteRT's latency for each pair of files, one per line.
In `count` mode, the QEMU plugin prints two instruction counts per runtime: the first covers loading
and warm-up, and the second one run.
"""

import os
import sys
from pathlib import Path

import lite
from benchmarks.baselines import EDGELITE, load_litert, time_interleaved
from lite.inputs.random_inputs import generate_sample_inputs


def measure_model(mode: str, compiled_path: str, source_path: str) -> None:
    """Run `compiled_path` with edgelite and `source_path` with LiteRT, in `mode`."""
    predictor = lite.load_compiled(compiled_path)
    (x,) = generate_sample_inputs(predictor.inputs)
    baseline = load_litert(Path(source_path), [x])
    assert baseline, f"LiteRT cannot load {source_path}"
    runners = {EDGELITE: lambda: predictor.run(x), "LiteRT": baseline}
    if mode == "time":
        print(*time_interleaved(runners, round_count=9).values(), sep="\n")
        return
    for runner in runners.values():
        # Warm up, since the interpreter specializes frequently executed bytecode.
        for _ in range(2 if x.size > 100_000 else 20):
            runner()
        os.getppid()  # The plugin prints and resets its counter at this system call.
        runner()
        os.getppid()


if __name__ == "__main__":
    for paths in zip(sys.argv[2::2], sys.argv[3::2], strict=True):
        measure_model(sys.argv[1], *paths)
