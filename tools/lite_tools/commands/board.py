"""`lite board`: describing a board, and running, timing or verifying a model on it."""

import argparse
import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from lite import Executable, InputError
from lite.dtypes import Array
from lite.format import read_model
from lite.format.container import read_source
from lite.inputs.preprocessing import PreprocessingOptions
from lite.inputs.random_inputs import generate_sample_inputs
from lite.runtime.io_binding import Tensors
from lite.runtime.loader import add_path_context
from lite.system.files import check_output_path
from lite_tools.board import Benchmark, Board, BoardInfo, RemotePredictor
from lite_tools.board.artifact import ModelArtifact, bind_inputs
from lite_tools.board.connection import DEFAULT_TIMEOUT
from lite_tools.board.firmware import FirmwarePredictor
from lite_tools.board.progress import UploadProgressBar
from lite_tools.commands import options
from lite_tools.commands.board_options import add_shared_options
from lite_tools.commands.image_tasks import add_task_options, has_task_options
from lite_tools.commands.preprocessing_options import (
    add_preprocessing_options,
    apply_preprocessing_options,
)
from lite_tools.commands.run import check_output_format, read_inputs, report_results, save_outputs
from lite_tools.terminal import format_byte_count, print_line, print_note, print_table
from lite_tools.timing import add_default_shapes, print_timing_report
from lite_tools.wire.reports import describe_throttling


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def add_action(
        name: str, action: Any, summary: str, has_model: bool = True
    ) -> argparse.ArgumentParser:
        subparser = actions.add_parser(name, help=summary)
        subparser.set_defaults(action=action)
        subparser.add_argument(
            "--port", required=True,
            help="/dev/ttyUSB0, COM3, socket://HOST:PORT, rfc2217://HOST:PORT or 'exec:COMMAND'",
        )  # fmt: skip
        add_shared_options(subparser)
        subparser.add_argument(
            "--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="SECONDS",
            help="how long to wait for a frame; a model may take longer (default: %(default)g)",
        )  # fmt: skip
        subparser.add_argument("--json", action="store_true")
        if has_model:
            options.add_model_options(subparser, threads=1, is_local=False)
            subparser.add_argument(
                "inputs", nargs="*", type=Path, metavar="INPUT", help="as for `lite run`"
            )
            add_preprocessing_options(subparser)
        return subparser

    add_action("info", _print_info, "describe the board", has_model=False)
    run_parser = add_action("run", _run_model, "run a model on the board")
    bench_parser = add_action(
        "bench", _benchmark_model, "time a model on the board, and measure its memory"
    )
    verify_parser = add_action(
        "verify", _verify_model, "compare a model's results on the board with the desktop's"
    )
    run_parser.add_argument("-o", "--output", type=Path, metavar="OUTPUTS.npz", help="save results")
    add_task_options(run_parser)
    bench_parser.add_argument(
        "--seconds", type=float, default=1.0, help="how long to run (default: 1)"
    )
    for subparser in (bench_parser, verify_parser):
        options.add_input_shape_option(
            subparser, "the shape of the random input used without an INPUT"
        )
    verify_parser.add_argument(
        "--reference", type=Path, metavar="MODEL.lite", help="what the desktop runs, if not MODEL"
    )
    verify_parser.add_argument(
        "--tolerance", type=float, metavar="FRACTION",
        help="for float layers, as a fraction of a tensor's largest magnitude",
    )  # fmt: skip
    verify_parser.add_argument(
        "--steps", type=int, metavar="COUNT",
        help="the consecutive runs to compare (default: 8 for a model with state, else 1)",
    )  # fmt: skip


def run(arguments: argparse.Namespace) -> int:
    """Connect to the board, run the action that `arguments` select, and return the exit status."""
    with (
        contextlib.closing(UploadProgressBar()) as bar,
        Board(arguments.port, arguments.baud, timeout=arguments.timeout, progress=bar) as board,
    ):
        return arguments.action(board, bar, arguments) or 0


def _print_info(board: Board, bar: UploadProgressBar, arguments: argparse.Namespace) -> None:
    """Print the description of `board`."""
    info = board.info()
    if arguments.json:
        print(json.dumps(dataclasses.asdict(info), indent=2))
        return
    if firmware := info.firmware:
        print_table(
            [
                ("firmware for", firmware.cpu),
                ("model", f"{firmware.name}, SHA-256 {firmware.hash}..."),
                ("arena", format_byte_count(firmware.arena_bytes)),
                ("software", f"edgelite {firmware.release}"),
            ]
        )
        return
    available = info.available_bytes and f"{format_byte_count(info.available_bytes)} available"
    compiled_code_status = (
        "accepted" if info.allows_compiled else "start the agent with --allow-compiled"
    )
    rows = [
        ("board", info.board),
        ("host name", info.host_name),
        ("processor", f"{info.processor} ({info.architecture}), {info.cores} cores"),
        ("compile --for", info.cpu),
        ("compiled code", info.cpu and compiled_code_status),
        ("memory", info.memory_bytes and f"{format_byte_count(info.memory_bytes)}, {available}"),
        ("sensors", _format_sensor_readings(info)),
        ("software", f"edgelite {info.release}, Python {info.python}, NumPy {info.numpy}"),
    ]
    print_table([row for row in rows if row[1]])


def _run_model(board: Board, bar: UploadProgressBar, arguments: argparse.Namespace) -> None:
    """Run the model on `board`, and print or save its outputs."""
    check_output_path(arguments.output, [arguments.model, *arguments.inputs])
    if arguments.json and has_task_options(arguments):
        raise InputError(
            "--json prints the model's outputs: --draw, --head and thresholds do not apply"
        )
    inputs = _read_inputs(arguments)
    with load_predictor(board, arguments) as predictor:
        if not arguments.json:
            overrides = PreprocessingOptions(arguments.mean, arguments.std, arguments.channel_order)
            report_results(
                arguments,
                predictor,
                overrides.override_metadata(predictor.metadata, predictor.inputs),
            )
            return
        results = predictor.run(inputs)
    if arguments.output:
        save_outputs(arguments.output, predictor.outputs, results)
    outputs = [
        {"name": spec.name, "dtype": str(x.dtype), "shape": x.shape, "values": _convert_to_json(x)}
        for spec, x in zip(predictor.outputs, results, strict=True)
    ]
    _print_json({"target": predictor.target, "outputs": outputs}, bar)


def _benchmark_model(board: Board, bar: UploadProgressBar, arguments: argparse.Namespace) -> None:
    """Print the model's latency and memory use on `board`."""
    inputs = _read_inputs(arguments) if arguments.inputs else None
    shapes = options.parse_fixed_shapes(arguments.input_shape)
    if inputs is None:  # The board generates the inputs. Validate their shapes before the upload.
        executable = _read_executable(arguments)
        all_shapes = add_default_shapes(executable, shapes)
        bind_inputs(executable, generate_sample_inputs(executable.parameters, all_shapes))
    with load_predictor(board, arguments) as predictor:
        benchmark = predictor.bench(inputs, seconds=arguments.seconds, input_shapes=shapes)
    if arguments.json:
        _print_json(dataclasses.asdict(benchmark), bar)
        return
    print_timing_report(dataclasses.asdict(benchmark))
    if isinstance(predictor, FirmwarePredictor):
        print_line(_format_cycles(benchmark))
        return
    if benchmark.peak_memory_bytes:
        peak, model_memory = map(
            format_byte_count, (benchmark.peak_memory_bytes, benchmark.model_memory_bytes or 0)
        )
        print_line(f"peak memory {peak}, of which {model_memory} is for the model")
    print_line(_format_sensor_readings(benchmark))


def _verify_model(board: Board, bar: UploadProgressBar, arguments: argparse.Namespace) -> int:
    """Compare the model's results on `board` with the desktop's, and return the exit status."""
    options.check_precision_option(arguments)
    result = board.verify(
        arguments.model,
        _read_inputs(arguments) if arguments.inputs else None,
        target=arguments.target,
        threads=arguments.threads,
        compiled=arguments.compiled,
        reference=arguments.reference,
        tolerance=arguments.tolerance,
        steps=arguments.steps,
        precision=arguments.precision,
        input_shapes=options.parse_fixed_shapes(arguments.input_shape),
    )
    _print_fallback_hint(result.advice)
    if arguments.json:
        _print_json({"passed": bool(result), **dataclasses.asdict(result)}, bar)
    else:
        for line in result.format_lines():
            print_line(line)
    return 0 if result else 1


def _read_inputs(arguments: argparse.Namespace) -> Tensors:
    """Read and validate the input files. This precedes the upload, which can take minutes."""
    executable = _read_executable(arguments)
    check_output_format(getattr(arguments, "output", None), executable.results)
    metadata = apply_preprocessing_options(
        arguments, executable.parameters, executable.graph.metadata
    )
    return bind_inputs(executable, read_inputs(arguments.inputs, executable.parameters, metadata))


def _read_executable(arguments: argparse.Namespace) -> Executable:
    """Return the model's executable, for its inputs, outputs and metadata."""
    with add_path_context(model := arguments.model):
        if arguments.compiled:
            return ModelArtifact.from_compiled(read_source(model)).executable
        return Executable.from_graph(read_model(model))


def load_predictor(board: Board, arguments: argparse.Namespace) -> RemotePredictor:
    """Load the model that `arguments` name on `board`."""
    options.check_precision_option(arguments)
    if arguments.compiled:
        return board.load_compiled(arguments.model, arguments.threads)
    predictor = board.load(
        arguments.model, arguments.target, arguments.threads, precision=arguments.precision
    )
    _print_fallback_hint(predictor.advice)
    return predictor


def _print_fallback_hint(advice: str | None) -> None:
    if advice:
        print_note(f"the board runs this in NumPy; {advice}")


def _format_cycles(benchmark: Benchmark) -> str:
    if benchmark.median_cycles is None or benchmark.clock_hertz is None:
        return "the firmware counts no cycles, so the desktop timed the runs over the line"
    return f"{benchmark.median_cycles:,} cycles at {benchmark.clock_hertz / 1e6:g} MHz"


def _format_sensor_readings(report: BoardInfo | Benchmark) -> str:
    temperature, clock = report.temperature_celsius, report.clock_hertz
    texts = [
        temperature is not None and f"temperature {temperature:.1f} C",
        clock and f"clock {clock / 1e6:.0f} MHz",
        f"throttling: {describe_throttling(report.throttling)}",
    ]
    return ", ".join(text for text in texts if text)


def _convert_to_json(array: Array) -> Any:
    """Return `array` as nested lists, with None for NaN and infinity, which JSON lacks."""
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()


def _print_json(report: dict[str, Any], bar: UploadProgressBar) -> None:
    print(json.dumps({**report, "uploaded_bytes": bar.uploaded_bytes}, indent=2))
