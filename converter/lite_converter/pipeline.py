"""The conversion pipeline: import, optimize, check, quantize and serialize a model."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from lite.errors import InputError, MissingArgumentError
from lite.format import write_model
from lite.inputs.frames import check_choice
from lite.inputs.labels import (
    LABELS_KEY,
    describe_label_mismatch,
    get_class_count,
    get_stored_labels,
    match_class_names,
    read_labels,
    record_class_count,
)
from lite.inputs.preprocessing import (
    PIXEL_ORDER_KEY,
    PreprocessingOptions,
    describe_preprocessing,
    find_normalization,
)
from lite.ir.cache_layout import CACHE_DTYPES
from lite.ir.graph import Graph
from lite.ir.spec import TensorSpec
from lite.runtime.loader import add_path_context
from lite.system.files import PathLike, check_output_path, open_atomic_write
from lite_converter.check import SourceCheckResult, check_against_source
from lite_converter.frontends import SourceModel
from lite_converter.frontends.common.io_overrides import IoOverrides, ShapeRequest
from lite_converter.image_options import ImageOptions
from lite_converter.passes import optimize_graph
from lite_converter.quantize.accuracy import AccuracyBudget
from lite_converter.quantize.blocks.driver import EncodingResult, encode_deferred_layers
from lite_converter.quantize.blocks.text_samples import read_calibration_text
from lite_converter.quantize.driver import MODES, quantize_graph
from lite_converter.quantize.report import render_report
from lite_converter.quantize.result import QuantizationResult
from lite_converter.quantize.samples import Calibration, open_calibration


@dataclass(frozen=True)
class Conversion:
    """The result of `convert`. `quantization` and `check` are None if that step was not run."""

    graph: Graph
    source_bytes: int
    output_bytes: int
    quantization: QuantizationResult | None = None
    check: SourceCheckResult | None = None
    notes: tuple[str, ...] = ()
    """How the options and the calibration data were interpreted."""
    encoding: EncodingResult | None = None
    """For a Hugging Face or GGUF model, this replaces `quantization` and `check`."""

    def format_lines(self) -> Iterator[str]:
        """Yield the notes, the source check's message and the quantization summary."""
        yield from self.notes
        if self.check:
            yield self.check.message
        if result := self.quantization or self.encoding:
            yield from result.format_lines()


def convert(
    source: PathLike | Any,
    output: PathLike,
    *,
    example_inputs: Any = None,
    input_shape: Mapping[str, ShapeRequest] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    signature: str | None = None,
    context_length: int | None = None,
    cache_type: str | None = None,
    quantize: str | None = None,
    calibration: Calibration | None = None,
    min_agreement: float | None = None,
    min_snr: float | None = None,
    report: PathLike | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    channel_order: str | None = None,
    pixel_input: str | None = None,
    color_space: str | None = None,
    row_stride: bool = False,
    letterbox: int | None = None,
    resize: str | None = None,
    task: str | None = None,
    head: str | None = None,
    normalized_boxes: bool = False,
    postprocess: bool = False,
    labels: PathLike | None = None,
    check: bool = True,
) -> Conversion:
    """Convert the model at `source` and write it to `output` as a `.lite` file.

    `source` may also be a PyTorch `ExportedProgram`, or a module with its `example_inputs`. The
    other keywords are the options of `lite convert`. On any error, `output` and `report` are
    unchanged.
    """
    budget = AccuracyBudget(min_agreement, min_snr)
    _check_quantization_options(quantize, calibration is not None, budget, report is not None)
    image_options = ImageOptions(
        pixel_input,
        color_space,
        row_stride,
        letterbox,
        resize,
        task,
        head,
        normalized_boxes,
        postprocess,
    )
    with add_path_context(source):
        model = SourceModel(source, example_inputs)
        if signature is not None and model.kind != "tflite":
            raise InputError(f"--signature {signature!r} applies only to a TFLite model")
        is_pretrained = model.kind == "pretrained"
        _check_pretrained_options(
            is_pretrained, context_length, cache_type, budget, report is not None
        )
    input_paths = [
        x for x in (*model.files, labels, calibration) if isinstance(x, str | os.PathLike)
    ]
    check_output_path(output, input_paths)
    check_output_path(report, [output, *input_paths])
    preprocessing = PreprocessingOptions.from_arguments(mean, std, channel_order)
    notes = [preprocessing.get_note()]
    label_metadata = {} if labels is None else {LABELS_KEY: "\n".join(read_labels(labels))}
    calibration_text = None
    if calibration is not None and is_pretrained:
        calibration_text = read_calibration_text(calibration)
    elif calibration is not None:
        calibration, note = open_calibration(calibration, [output, report])
        notes.append(note)
    with ExitStack() as stack:
        report_stream = None if report is None else stack.enter_context(open_atomic_write(report))
        output_stream = stack.enter_context(open_atomic_write(output))
        with add_path_context(source):
            io_overrides = IoOverrides(
                input_shape or {},
                tuple(inputs),
                tuple(outputs),
                signature,
                context_length,
                bool(quantize),
                cache_type,
            )
            graph = model.take_graph(io_overrides)
            check_result = encoding = quantization = None
            if is_pretrained:
                graph, encoding = encode_deferred_layers(graph, quantize, calibration_text, check)
            else:
                graph = optimize_graph(graph)
                check_result = check_against_source(model, graph, io_overrides) if check else None
            if quantize and any(v.quantization for v in graph.list_values() if not v.is_constant):
                raise InputError("the model is already quantized: convert it without --quantize")
            specs = [TensorSpec.from_value(value) for value in graph.inputs]
            graph.metadata = preprocessing.override_metadata(graph.metadata | label_metadata, specs)
            record_class_count(graph)
            image_options.apply_to_graph(graph)
            if quantize and not is_pretrained:
                samples = (
                    None
                    if calibration is None
                    else image_options.stream_calibration(graph, calibration)
                )
                graph, quantization = quantize_graph(
                    graph, quantize, samples, budget, report_stream is not None
                )
            graph = image_options.wrap_graph(graph)
            notes += _describe_metadata(graph)
        byte_counts = model.size, write_model(graph, output_stream)
        if report_stream and quantization:
            report_stream.write(
                render_report(model.path.name, quantization, *byte_counts).encode(errors="replace")
            )
    return Conversion(
        graph, *byte_counts, quantization, check_result, tuple(filter(None, notes)), encoding
    )


def _check_quantization_options(
    mode: str | None, has_calibration: bool, budget: AccuracyBudget, has_report: bool
) -> None:
    """Raise an error if `mode` is unknown, or if an option lacks another that it requires."""
    if mode is not None and mode not in MODES:
        raise InputError(f"--quantize must be one of {', '.join(MODES)}, got {mode!r}")
    dependent_options = {
        "--quantize int8": mode == "int8",
        "--min-agreement": budget.min_agreement is not None,
        "--min-snr": budget.min_snr is not None,
        "--report": has_report,
    }
    for option, is_set in {**dependent_options, "--calibration": has_calibration}.items():
        if is_set and not (mode and has_calibration):
            raise MissingArgumentError(
                f"{option} requires {'--calibration' if mode else '--quantize'}"
            )


def _check_pretrained_options(
    is_pretrained: bool,
    context_length: int | None,
    cache_type: str | None,
    budget: AccuracyBudget,
    has_report: bool,
) -> None:
    """Raise `InputError` for an option that does not apply to the kind of source."""
    if is_pretrained and (has_report or budget != AccuracyBudget()):
        raise InputError(
            "--min-agreement, --min-snr and --report do not apply to a Hugging Face or GGUF model"
        )
    for option, value in (("--context-length", context_length), ("--cache-type", cache_type)):
        if value is not None and not is_pretrained:
            raise InputError(f"{option} applies only to a Hugging Face or GGUF model")
    if cache_type is not None:
        check_choice("--cache-type", cache_type, [dtype.name for dtype in CACHE_DTYPES])
    if context_length is not None and not (isinstance(context_length, int) and context_length > 0):
        raise InputError(f"--context-length must be a positive integer, got {context_length!r}")


def _describe_metadata(graph: Graph) -> Iterator[str]:
    """Yield a line on each image input's known preprocessing, and on a label count mismatch."""
    for spec in map(TensorSpec.from_value, graph.inputs):
        is_known = PIXEL_ORDER_KEY in graph.metadata or find_normalization(spec, graph.metadata)
        if is_known and (description := describe_preprocessing(spec, graph.metadata)):
            yield f"preprocessing of {spec.name}: {description}"
    labels, class_count = get_stored_labels(graph.metadata), get_class_count(graph.metadata)
    if labels and class_count and not match_class_names(labels, class_count):
        yield describe_label_mismatch(labels, class_count)
