"""An operator that injects faults in an agent's worker process, and is the identity elsewhere."""

import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np

import lite
from support.harness.waiting import wait_until

IS_WORKER_PROCESS = Path(sys.argv[0]).name == "worker.py"


@lite.operator("inject_fault")
class InjectFault(lite.Operator):
    """Causes `fault` unless all inputs are negative. It creates or waits for `flag_path`."""

    fault: str
    flag_path: str = ""

    def infer_meta(self, ctx):
        ctx.output(0).share_meta(ctx.input(0))

    def compute(self, x):
        if not IS_WORKER_PROCESS or x.max() < 0:
            return x
        if self.fault == "hang once" and not Path(self.flag_path).exists():
            Path(self.flag_path).write_text(str(os.getpid()))
            threading.Event().wait()
        if self.fault == "wait for flag":
            wait_until(Path(self.flag_path).exists)
        if self.fault.startswith("SIG"):
            print("final output", flush=True)
            os.kill(os.getpid(), signal.Signals[self.fault])
        if self.fault == "corrupt all":
            return x + np.float32(0.5)
        if self.fault == "round differently":
            return x * (1 + 1e-6 * np.arange(x.size)).astype(x.dtype)
        if self.fault == "corrupt one":
            x = x.copy()
            x.flat[x.size // 3] += 0.5
        return x
