"""Time single operators against ONNX Runtime: `python -m benchmarks.operators [PATTERN]`.

The runtimes are timed in interleaved rounds, after their outputs have been compared. A latency
is the median call of the fastest round, and includes the Python call.
"""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import lite
from benchmarks.baselines import EDGELITE, load_onnx_runtime, time_interleaved
from benchmarks.operator_cases import OperatorCase, generate_operator_cases
from lite_converter import convert
from lite_targets.cpu import CpuTarget
from lite_tools.terminal import print_table

_BASELINE = "ONNX Runtime"
_TOLERANCE = 1e-3


def make_operator_model(case: OperatorCase) -> onnx.ModelProto:
    """Return a model whose only node is that of `case`."""
    inputs = [
        helper.make_tensor_value_info(f"x{i}", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for i, x in enumerate(case.inputs)
    ]
    constants = [
        numpy_helper.from_array(np.asarray(x), f"c{i}") for i, x in enumerate(case.constants)
    ]
    outputs = [helper.make_empty_tensor_value_info(f"y{i}") for i in range(case.output_count)]
    operand_names = [x.name for x in inputs] + [x.name for x in constants]
    output_names = [y.name for y in outputs]
    node = helper.make_node(case.op_type, operand_names, output_names, **case.attributes)
    graph = helper.make_graph([node], case.name, inputs, outputs, constants)
    opsets = [helper.make_opsetid("", case.opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def time_operator(case: OperatorCase, options: argparse.Namespace) -> tuple[str, ...]:
    """Return both latencies of `case` in microseconds, their ratio, and a note."""
    with tempfile.TemporaryDirectory() as directory:
        source_path, model_path = Path(directory, "model.onnx"), Path(directory, "model.lite")
        onnx.save(make_operator_model(case), source_path)
        baseline = load_onnx_runtime(source_path, case.inputs, options.threads)
        assert baseline
        try:
            convert(source_path, model_path, check=False)
            predictor = lite.load(model_path, CpuTarget(options.cpu), options.threads)
        except lite.LiteError as error:
            return "", "", "", str(error).splitlines()[0]
    argument = case.inputs[0] if len(case.inputs) == 1 else list(case.inputs)
    notes = ["runs in NumPy"] * any(node.reason for node in predictor.placement)
    if not predictor.executable.is_stateful and not all(
        x.shape == y.shape and np.allclose(x, y, _TOLERANCE, _TOLERANCE)
        for x, y in zip(predictor.run(argument), baseline(), strict=True)
    ):
        notes.append("outputs differ")
    runners = {EDGELITE: lambda: predictor.run(argument), _BASELINE: baseline}
    seconds = time_interleaved(runners, options.rounds, min)
    times = (f"{seconds[name] * 1e6:.1f}" for name in runners)
    return *times, f"{seconds[_BASELINE] / seconds[EDGELITE]:.2f}", ", ".join(notes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases")
    parser.add_argument("--size", choices=("small", "large"), help="time only this size")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu", default="host", help="generate code for this CPU instead")
    options = parser.parse_args()
    print(f"{CpuTarget().describe()}\nmicroseconds, threads: {options.threads}")
    for size in [options.size] if options.size else ["small", "large"]:
        rows = [
            (case.name, *time_operator(case, options))
            for case in generate_operator_cases(size == "large")
            if re.search(options.pattern, case.name)
        ]
        print()
        print_table([(size, EDGELITE, _BASELINE, "ratio", ""), *rows], range(1, 4))


if __name__ == "__main__":
    main()
