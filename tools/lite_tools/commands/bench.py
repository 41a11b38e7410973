"""`lite bench`: timing a model on input files or on random inputs."""

import argparse
import json
from pathlib import Path
from typing import Any

from lite import Predictor
from lite.format import read_model
from lite.inputs.constraints import InputConstraints, find_input_constraints
from lite.inputs.random_inputs import find_accepted_inputs
from lite.runtime.input_checks import arrange_inputs
from lite.target import find_target
from lite_tools.commands import options
from lite_tools.commands.imports import add_import_option
from lite_tools.commands.preprocessing_options import (
    add_preprocessing_options,
    apply_preprocessing_options,
)
from lite_tools.commands.run import read_inputs
from lite_tools.terminal import format_duration, print_line, print_table
from lite_tools.timing import add_default_shapes, benchmark_predictor, print_timing_report

_MAX_NAME_WIDTH = 48


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_options(parser, threads=1)
    parser.add_argument(
        "inputs", nargs="*", type=Path, metavar="INPUT", help="as for `lite run` (default: random)"
    )
    add_preprocessing_options(parser)
    options.add_opencl_options(parser)
    options.add_input_shape_option(parser, "the shape of a random input with dynamic dimensions")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to run (default: 1)")
    parser.add_argument(
        "--profile", action="store_true", help="also time each node, on one thread; slowest first"
    )
    parser.add_argument("--json", action="store_true")
    add_import_option(parser)


def run(arguments: argparse.Namespace) -> None:
    """Time the model that `arguments` name, and print the report."""
    shapes = options.parse_fixed_shapes(arguments.input_shape)
    with options.open_model(arguments) as predictor:
        if arguments.inputs:
            metadata = apply_preprocessing_options(arguments, predictor.inputs, predictor.metadata)
            arrays = read_inputs(arguments.inputs, predictor.inputs, metadata)
            inputs = arrange_inputs(predictor.inputs, arrays)
        else:
            constraints = (
                InputConstraints()
                if arguments.compiled
                else find_input_constraints(read_model(arguments.model))
            )
            choices = [add_default_shapes(predictor.executable, shapes)]
            inputs = find_accepted_inputs(predictor.run, predictor.inputs, choices, constraints)
        report = benchmark_predictor(predictor, inputs, arguments.seconds)
    target = options.get_selected_target(arguments) or find_target(predictor.target)
    report["device"] = target.describe().split("\n")[0]
    if arguments.profile:
        with options.open_model(arguments, profile=True) as profiled:
            benchmark_predictor(profiled, inputs, arguments.seconds)
            report["profile"] = _collect_profile(profiled)
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print_report(report)


def _collect_profile(predictor: Predictor) -> list[dict[str, Any]]:
    """Return the time, time fraction and throughput of each profiled unit, in execution order."""
    counters = predictor.executable.performance_data()
    total_seconds = sum(counter.total_seconds for counter in counters)
    return [
        {
            "nodes": [node.name for node in counter.nodes],
            "ops": [node.op for node in counter.nodes],
            "target": counter.nodes[0].target if counter.nodes else predictor.target,
            "mean_seconds": counter.mean_seconds,
            "share": counter.total_seconds / total_seconds,
            "gmacs_per_second": counter.total_macs / counter.total_seconds / 1e9,
        }
        for counter in counters
    ]


def _print_report(report: dict[str, Any]) -> None:
    if "profile" in report:
        rows = [
            (
                format_duration(row["mean_seconds"]),
                f"{row['share']:.1%}",
                f"{row['gmacs_per_second']:.1f}",
                row["target"],
                "+".join(row["ops"]) or "copy",
                "".join(row["nodes"][:1])[-_MAX_NAME_WIDTH:],
            )
            for row in sorted(report["profile"], key=lambda row: -row["mean_seconds"])
        ]
        print_table(
            [("time", "share", "GMAC/s", "target", "operators", "first node"), *rows], (0, 1, 2)
        )
    print_timing_report(report)
    print_line(report["device"])
