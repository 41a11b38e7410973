"""Test the board protocol on a simulated serial link: `python -m benchmarks.protocol rate|soak`."""

import argparse
import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import lite
from emulation.serial_link import BITS_PER_BYTE, FaultInjector, SimulatedSerialLink, run_agent
from lite.format import serialize_model
from lite.ir.graph import Graph
from lite.ir.operator import make_node
from lite.ir.value import Value
from lite.ops.elementwise import Add
from lite_tools.board import Board

_LATENCY_SECONDS = 0.016
FAULT_RATE = 1e-4


def make_random_model(size: int, seed: int = 0) -> bytes:
    """Return an incompressible model that adds `size` random bytes to its input."""
    addend = np.random.default_rng(seed).integers(0, 256, size, np.uint8)
    x = Value("x", addend.dtype, addend.shape)
    node = make_node("y", Add(), [x, Value.from_array("terms", addend)])
    return bytes(serialize_model(Graph([x], node.outputs, [node])))


def count_mismatched_runs(board: Board, run_count: int, size: int = 3000) -> tuple[int, float]:
    """Run a model on `board` and locally, on `run_count` random inputs of `size` bytes.

    Returns the number of runs whose results differ, and the maximum seconds per run.
    """
    model, rng = make_random_model(size), np.random.default_rng(1)
    local_predictor, mismatch_count, max_seconds = lite.load(model, "numpy"), 0, 0.0
    with board.load(model, "numpy") as remote_predictor:
        for _ in range(run_count):
            x, start = rng.integers(0, 256, size, np.uint8), time.monotonic()
            mismatch_count += (
                remote_predictor.run(x)[0].tobytes() != local_predictor.run(x)[0].tobytes()
            )
            max_seconds = max(max_seconds, time.monotonic() - start)
    return mismatch_count, max_seconds


@contextlib.contextmanager
def _open_link_with_agent(baud: float, latency: float) -> Iterator[SimulatedSerialLink]:
    """Yield a link of `baud` and `latency` seconds, with an agent on its board port."""
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
        link = SimulatedSerialLink(Path(directory), baud, latency)
        cleanup.callback(link.disconnect)
        with run_agent(link.board):
            yield link


def _measure_upload_rate(baud: int, seconds: float) -> None:
    """Upload a model of `seconds` at `baud` twice, and print the traffic and throughput."""
    line_rate = baud / BITS_PER_BYTE
    model, timestamps = make_random_model(int(line_rate * seconds)), []
    with _open_link_with_agent(baud, _LATENCY_SECONDS) as link:
        for attempt in ("first", "second"):
            initial_bytes = link.bytes_to_board
            with Board(
                link.desktop, progress=lambda *_: timestamps.append(time.monotonic())
            ) as board:
                board.load(model, "numpy")
            print(
                f"{baud} baud, {attempt} load: {link.bytes_to_board - initial_bytes:,} bytes sent"
            )
    rate = len(model) / (timestamps[-1] - timestamps[0])
    print(f"  {len(model):,} bytes at {rate:,.0f} bytes/s, {rate / line_rate:.1%} of the line rate")


def _run_soak_test(run_count: int) -> None:
    """Run a model `run_count` times over a link that corrupts bytes, and print the mismatches."""
    with _open_link_with_agent(3_000_000, 0.0) as link:
        link.to_board = uplink = FaultInjector(FAULT_RATE, seed=1)
        link.to_desktop = downlink = FaultInjector(FAULT_RATE, seed=2)
        with Board(link.desktop) as board:
            mismatch_count, max_seconds = count_mismatched_runs(board, run_count)
    print(f"{run_count} runs, {mismatch_count} wrong, maximum latency {max_seconds:.2f} s")
    print(f"injected faults: {dict(uplink.faults + downlink.faults)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=("rate", "soak"))
    parser.add_argument("--seconds", type=float, default=6.0, help="the duration of each upload")
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    if arguments.command == "soak":
        _run_soak_test(arguments.runs)
    else:
        for baud in (115_200, 3_000_000):
            _measure_upload_rate(baud, arguments.seconds)


if __name__ == "__main__":
    main()
