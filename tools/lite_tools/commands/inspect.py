"""`lite inspect`: describing a model."""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

import lite
from lite.format import read_model
from lite.inputs.labels import get_stored_labels
from lite.inputs.preprocessing import describe_preprocessing
from lite.ir.extent import UNBOUNDED, Extent, evaluate_dim
from lite.ir.graph import Graph
from lite.ir.scopes import collect_symbols
from lite.ir.spec import TensorSpec, describe_dim
from lite.ir.state import is_zero_state
from lite.ir.verifier import list_graphs
from lite.runtime.loader import add_path_context
from lite.system.memory import get_address
from lite_tools.commands.imports import add_import_option
from lite_tools.commands.options import add_precision_option
from lite_tools.exactness import find_inexact_values
from lite_tools.precision import format_precisions, list_layer_precisions
from lite_tools.terminal import format_byte_count, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .lite file")
    parser.add_argument("--target", default="auto", help="the target whose arena to report")
    add_precision_option(parser)
    parser.add_argument("--json", action="store_true")
    add_import_option(parser)


def run(arguments: argparse.Namespace) -> None:
    """Print the description of the model that `arguments` name."""
    with add_path_context(arguments.model):
        graph = read_model(arguments.model)
    with lite.load(arguments.model, arguments.target) as predictor:
        report = _describe_model(graph, predictor)
    if arguments.precision == "fp16":
        report["fp16_layers"] = list_layer_precisions(graph)
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print_report(report, predictor)


def _describe_model(graph: Graph, predictor: lite.Predictor) -> dict[str, Any]:
    """Return the `--json` report for `graph`, which `predictor` has loaded.

    Figures that depend on dynamic dimensions are for their upper bounds, or None if one is
    unbounded. The arena of a model with dimensions from data is None too.
    """
    shapes = [spec.largest_shape() for spec in predictor.inputs]
    sizes = {
        str(dim): size
        for spec, shape in zip(predictor.inputs, shapes, strict=True)
        for dim, size in zip(spec.shape, shape or (), strict=False)
        if isinstance(dim, Extent)
    }
    is_bounded = None not in shapes
    graphs = list_graphs(graph)
    has_data_dims = any(node.op.list_defined_dims() for x in graphs for node in x.nodes)
    mac_counts = [node.macs for node in predictor.placement]
    upper_bounds = {x.name: x.high for x in collect_symbols(mac_counts) if x.name not in sizes}
    operators = Counter(node.op.op_name for subgraph in graphs for node in subgraph.nodes)
    constants = [
        value.data
        for subgraph in graphs
        for value in subgraph.list_values()
        if value.data is not None and not is_zero_state(value)
    ]
    return {
        "inputs": [_describe_tensor(spec) for spec in predictor.inputs],
        "outputs": [_describe_tensor(spec) for spec in predictor.outputs],
        "preprocessing": {
            spec.name: description
            for spec in predictor.inputs
            if (description := describe_preprocessing(spec, graph.metadata))
        },
        "label_count": len(get_stored_labels(graph.metadata)),
        "operators": dict(operators.most_common()),
        "macs": sum(evaluate_dim(count, sizes | upper_bounds) for count in mac_counts)
        if is_bounded and UNBOUNDED not in upper_bounds.values()
        else None,
        "weight_bytes": sum(
            {get_address(data): data.nbytes for data in constants if data.size}.values()
        ),
        "arena_bytes": predictor.executable.create_session().measure_arena(sizes)
        if is_bounded and not has_data_dims
        else None,
        "has_data_dims": has_data_dims,
        "target": predictor.target,
        "fallbacks": dict(Counter(node.reason for node in predictor.placement if node.reason)),
        "identical_across_targets": find_inexact_values(graph).isdisjoint(graph.outputs),
    }


def _describe_tensor(spec: TensorSpec) -> dict[str, Any]:
    quantization = spec.quantization
    return {
        "name": spec.name,
        "dtype": str(spec.dtype),
        "shape": [dim if isinstance(dim, int) else describe_dim(dim) for dim in spec.shape],
        "quantization": quantization
        and {
            "scale": quantization.scale.tolist(),
            "zero_point": quantization.zero_point.tolist(),
            "axis": quantization.axis,
        },
    }


def _print_report(report: dict[str, Any], predictor: lite.Predictor) -> None:
    rows = [
        (role, f"{spec.name}  {spec}  {spec.quantization or ''}")
        for role, specs in (("input", predictor.inputs), ("output", predictor.outputs))
        for spec in specs
    ]
    rows += [("preprocessing", f"{name}  {text}") for name, text in report["preprocessing"].items()]
    if report["label_count"]:
        rows.append(("labels", str(report["label_count"])))
    macs, arena = report["macs"], report["arena_bytes"]
    dynamic_text = (
        "depends on the data" if report["has_data_dims"] else "depends on the input sizes"
    )
    rows += [
        ("operators", ", ".join(f"{count} {name}" for name, count in report["operators"].items())),
        ("MACs", dynamic_text if macs is None else f"{macs:,}"),
        ("weights", format_byte_count(report["weight_bytes"])),
        (
            "arena",
            dynamic_text
            if arena is None
            else f"{format_byte_count(arena)} on the {report['target']} target",
        ),
        *(
            ("in NumPy", f"{count} nodes: {reason}")
            for reason, count in report["fallbacks"].items()
        ),
    ]
    if layers := report.get("fp16_layers"):
        rows.append(("with fp16", format_precisions(layers)))
        rows += [("not float16", name) for name in layers["other"] if layers["float16"]]
    exact_text = "the same bytes on every target"
    inexact_text = "close across targets rather than identical, since it has float layers"
    print_table(
        [*rows, ("results", exact_text if report["identical_across_targets"] else inexact_text)]
    )
