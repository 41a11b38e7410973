"""`lite convert`. No other command imports the converter, which needs a newer Python."""

import argparse
import contextlib
from pathlib import Path

from lite.inputs.frames import COLOR_SPACES, PIXEL_FORMATS
from lite.inputs.geometry import DEFAULT_LETTERBOX_LEVEL, RESIZE_MODES
from lite.ir.cache_layout import CACHE_DTYPES
from lite.tasks.heads import HEADS
from lite.tasks.image_input import IMAGE_TASKS
from lite_converter import convert
from lite_converter.check.framework_process import prestart_framework
from lite_converter.frontends.common.io_overrides import DEFAULT_CONTEXT_LENGTH
from lite_converter.quantize.accuracy import (
    DEFAULT_AGREEMENT,
    DEFAULT_CLASS_SNR,
    DEFAULT_DETECTION_AGREEMENT,
    DEFAULT_SNR,
)
from lite_converter.quantize.driver import MODES
from lite_tools.commands.imports import add_import_option
from lite_tools.commands.options import add_input_shape_option, parse_input_shapes
from lite_tools.commands.preprocessing_options import add_preprocessing_options
from lite_tools.fallbacks import report_numpy_nodes
from lite_tools.terminal import format_byte_count, print_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        help="an ONNX, TFLite, Paddle, .pt2 or GGUF file, or a Hugging Face directory",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL.lite")
    add_input_shape_option(
        parser, "fix an input's shape; a dimension may be a range (32..960) or ?"
    )
    for name, end in (("--inputs", "start"), ("--outputs", "end")):
        parser.add_argument(
            name,
            type=_split_names,
            default=(),
            metavar="A,B",
            help=f"{end} the model at these tensors",
        )
    parser.add_argument("--signature", metavar="NAME", help="the TFLite signature to convert")
    parser.add_argument("--context-length", type=int, metavar="N",
        help=f"a language model's token limit (default: {DEFAULT_CONTEXT_LENGTH})")  # fmt: skip
    parser.add_argument("--cache-type", choices=[dtype.name for dtype in CACHE_DTYPES],
        help="of its attention cache (default: float16 with --quantize, else float32)")  # fmt: skip
    parser.add_argument("--no-check", dest="check", action="store_false",
        help="do not compare the result with ONNX Runtime or LiteRT")  # fmt: skip
    add_argument = parser.add_argument_group("quantizing").add_argument
    add_argument("--quantize", choices=MODES)
    add_argument(
        "--calibration", type=Path, metavar="PATH", help="an image directory, .npy, .npz or text"
    )
    agreement = (
        f"of inputs that keep their top class (default: {DEFAULT_AGREEMENT}), or of a detector's "
        f"scores and boxes (default: {DEFAULT_DETECTION_AGREEMENT})"
    )
    add_argument("--min-agreement", type=float, metavar="FRACTION", help=agreement)
    snr = f"of each output (default: {DEFAULT_SNR:g}, or {DEFAULT_CLASS_SNR:g} for class scores)"
    add_argument("--min-snr", type=float, metavar="DB", help=snr)
    add_argument("--report", type=Path, metavar="REPORT.html", help="report each layer's error")
    add_argument = add_preprocessing_options(parser).add_argument
    add_argument(
        "--pixel-input",
        choices=PIXEL_FORMATS,
        help="accept uint8 frames of any size, in this format",
    )
    add_argument("--color-space", choices=COLOR_SPACES, help="of YUV frames (default: bt601)")
    add_argument("--row-stride", action="store_true", help="accept padded rows, and the width")
    add_argument("--resize", choices=RESIZE_MODES, help="how an image is fitted to the input")
    add_argument("--letterbox", type=int, nargs="?", const=DEFAULT_LETTERBOX_LEVEL, metavar="GRAY",
        help=f"pad to keep the aspect ratio (default: {DEFAULT_LETTERBOX_LEVEL})")  # fmt: skip
    add_argument("--labels", type=Path, metavar="FILE", help="class names, one per line")
    add_argument("--task", choices=IMAGE_TASKS, help="if the model does not say")
    add_argument("--head", choices=HEADS, help="a detector's outputs, if the model does not say")
    add_argument("--normalized-boxes", action="store_true", help="a YOLO head's are from 0 to 1")
    add_argument("--postprocess", action="store_true",
        help="append decoding and suppression, or a segmenter's class map")  # fmt: skip
    add_import_option(parser)


def _split_names(text: str) -> list[str]:
    return text.split(",")


def run(arguments: argparse.Namespace) -> None:
    """Convert the model that `arguments` name, and print the summary."""
    with prestart_framework(arguments.source) if arguments.check else contextlib.nullcontext():
        _convert_model(arguments)


def _convert_model(arguments: argparse.Namespace) -> None:
    result = convert(
        arguments.source,
        arguments.output,
        input_shape=parse_input_shapes(arguments.input_shape),
        inputs=arguments.inputs,
        outputs=arguments.outputs,
        signature=arguments.signature,
        context_length=arguments.context_length,
        cache_type=arguments.cache_type,
        quantize=arguments.quantize,
        calibration=arguments.calibration,
        min_agreement=arguments.min_agreement,
        min_snr=arguments.min_snr,
        report=arguments.report,
        mean=arguments.mean,
        std=arguments.std,
        channel_order=arguments.channel_order,
        pixel_input=arguments.pixel_input,
        color_space=arguments.color_space,
        row_stride=arguments.row_stride,
        letterbox=arguments.letterbox,
        resize=arguments.resize,
        task=arguments.task,
        head=arguments.head,
        normalized_boxes=arguments.normalized_boxes,
        postprocess=arguments.postprocess,
        labels=arguments.labels,
        check=arguments.check,
    )
    sizes = (
        f"{format_byte_count(result.output_bytes)}, from {format_byte_count(result.source_bytes)}"
    )
    print_line(f"wrote {arguments.output}: {sizes}")
    for line in result.format_lines():
        print_line(line)
    report_numpy_nodes(result.graph)
