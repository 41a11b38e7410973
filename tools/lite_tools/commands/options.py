"""The options that several subcommands share."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lite
from lite.ir.spec import split_shape
from lite.precision import PRECISIONS
from lite.runtime.loader import Threads
from lite.target import Target, find_target
from lite_targets.opencl import STORAGE_KINDS, OpenClTarget
from lite_tools.terminal import print_note


def add_model_options(
    parser: argparse.ArgumentParser, threads: Threads, is_local: bool = True, nargs: Any = None
) -> None:
    """Add the model, `--target`, `--compiled`, `--precision`, and `--threads` with its default.

    If the model `is_local`, also add `--mmap`.
    """
    parser.add_argument(
        "model", type=Path, nargs=nargs, help="a .lite file, or a .litex file with --compiled"
    )
    exclusive = parser.add_mutually_exclusive_group()
    exclusive.add_argument(
        "--target", default="auto", help="as `lite targets` lists it: cpu, opencl:1"
    )
    exclusive.add_argument("--compiled", action="store_true", help="the model is a .litex program")
    add_precision_option(parser)
    if is_local:
        parser.add_argument(
            "--mmap", action="store_true", help="map the .litex file, which must not be overwritten"
        )
    parser.add_argument(
        "--threads",
        type=_parse_thread_count,
        default=threads,
        metavar="N",
        help=f"or auto (default: {threads})",
    )


def add_precision_option(parser: argparse.ArgumentParser) -> None:
    """Add `--precision` to `parser`."""
    parser.add_argument(
        "--precision", choices=PRECISIONS, default="fp32",
        help="fp16 computes float layers in half precision, on 64-bit ARMv8.2 (default: fp32)",
    )  # fmt: skip


def check_precision_option(arguments: argparse.Namespace) -> None:
    """Reject a `--precision` in `arguments` for a model that is already compiled."""
    if arguments.compiled and arguments.precision != "fp32":
        raise lite.InputError(
            "--precision does not apply to a .litex file: give it to `lite compile` instead"
        )


def add_opencl_options(parser: argparse.ArgumentParser) -> None:
    """Add `--half`, `--tune` and `--storage` to `parser`."""
    opencl = parser.add_argument_group("with --target opencl")
    opencl.add_argument(
        "--half", action="store_true", help="store tensors in half precision where they fit"
    )
    opencl.add_argument("--tune", action="store_true", help="search for the fastest tiles, once")
    opencl.add_argument(
        "--storage", choices=STORAGE_KINDS, default="auto", help="of tensors on the device"
    )


def _parse_thread_count(text: str) -> Threads:
    if text != "auto" and not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"must be a positive integer or auto, got {text!r}")
    return "auto" if text == "auto" else int(text)


def get_selected_target(arguments: argparse.Namespace) -> Target | None:
    """Return the target that `arguments` select, with its options, or None for `auto`."""
    target = None if arguments.target == "auto" else find_target(arguments.target)
    settings = {"half": arguments.half, "tune": arguments.tune, "storage": arguments.storage}
    if isinstance(target, OpenClTarget):
        return dataclasses.replace(target, **settings)
    if OpenClTarget(**settings) != OpenClTarget():
        raise lite.InputError("--half, --tune and --storage need --target opencl")
    return target


def open_model(arguments: argparse.Namespace, profile: bool = False) -> lite.Predictor:
    """Load the model that `arguments` name, with a note if nodes fall back to another target."""
    check_precision_option(arguments)
    target = get_selected_target(arguments)
    if arguments.compiled:
        return lite.load_compiled(
            arguments.model, arguments.threads, profile=profile, mmap=arguments.mmap
        )
    if arguments.mmap:
        raise lite.InputError("--mmap requires --compiled")
    predictor = lite.load(
        arguments.model,
        target or "auto",
        arguments.threads,
        profile=profile,
        precision=arguments.precision,
    )
    fallbacks = [node for node in predictor.placement if node.reason]
    if fallbacks and predictor.target == "numpy":
        print_note(f"running in NumPy, as {fallbacks[0].reason}")
    elif fallbacks and isinstance(target, OpenClTarget):
        print_note(
            f"{len(fallbacks)} of {len(predictor.placement)} nodes run on the CPU; "
            f"the first is {fallbacks[0].name!r}, as {fallbacks[0].reason}"
        )
    return predictor


def add_input_shape_option(parser: argparse.ArgumentParser, help: str) -> None:
    """Add `--input-shape` to `parser`, with the description `help`."""
    parser.add_argument(
        "--input-shape", action="append", default=[], metavar="NAME=1,3,224,224", help=help
    )


def parse_input_shapes(option_values: Sequence[str]) -> dict[str, str]:
    """Return the shape text for each input name in the `--input-shape` `option_values`.

    A name may contain "=", and may be omitted if the model has one input.
    """
    return {name: sizes for name, _, sizes in (text.rpartition("=") for text in option_values)}


def parse_fixed_shapes(option_values: Sequence[str]) -> dict[str, list[int]]:
    """Return the shape for each input name in `option_values`, which must have only integers."""
    shapes = {name: split_shape(text) for name, text in parse_input_shapes(option_values).items()}
    if not all(size.isdecimal() for sizes in shapes.values() for size in sizes):
        raise lite.InputError(
            "--input-shape must have fixed dimensions here, such as image=1,3,224,224, "
            f"got {' '.join(option_values)!r}"
        )
    return {name: [*map(int, sizes)] for name, sizes in shapes.items()}
