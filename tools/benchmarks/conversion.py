"""Measure how `lite convert` scales in time and memory: `python -m benchmarks.conversion`."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.conversion_cost import measure_conversion
from lite.dtypes import Array


def make_residual_network(node_count: int, channel_count: int) -> onnx.ModelProto:
    """Return a model of `node_count` nodes, in blocks of Conv, batch norm, Relu, Add, Softmax."""
    rng, nodes, x = np.random.default_rng(0), [], "x"
    weights: dict[str, Array] = {}
    for i in range(node_count // 5):
        weights[f"w{i}"] = (
            rng.standard_normal((channel_count, channel_count, 3, 3), np.float32) / channel_count
        )
        weights[f"v{i}"] = rng.random(channel_count, np.float32) + 0.5
        nodes += [
            helper.make_node("Conv", [x, f"w{i}"], [f"c{i}"], pads=[1] * 4),
            helper.make_node("BatchNormalization", [f"c{i}", *[f"v{i}"] * 4], [f"n{i}"]),
            helper.make_node("Relu", [f"n{i}"], [f"r{i}"]),
            helper.make_node("Add", [f"r{i}", x], [f"a{i}"]),
            helper.make_node("Softmax", [f"a{i}"], [x := f"s{i}"], axis=1),
        ]
    graph_input, graph_output = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, channel_count, 4, 4))
        for name in ("x", x)
    )
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "residual", [graph_input], [graph_output], constants)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def _write_model(path: Path, node_count: int, channel_count: int) -> None:
    onnx.save(make_residual_network(node_count, channel_count), path)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for node_count, channel_count in ((1_000, 8), (10_000, 8), (215, 512)):
            path = Path(directory, "model.onnx")
            # Building the model here would raise the peak memory that the converter inherits.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(_write_model, path, node_count, channel_count).result()
            cost = measure_conversion(path, path.with_suffix(".lite"))
            print(
                f"{node_count:,} nodes, {path.stat().st_size / 1e6:.1f} MB: "
                f"{cost.wall_seconds:.1f} s, peak {cost.peak_bytes / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    main()
