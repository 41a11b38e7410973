"""`--mean`, `--std` and `--channel-order`, for every command that reads image files."""

import argparse
from collections.abc import Mapping, Sequence

from lite import TensorSpec
from lite.inputs.preprocessing import CHANNEL_ORDERS, PreprocessingOptions
from lite_tools.terminal import print_note


def add_preprocessing_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the options to `parser`, and return their group."""
    group = parser.add_argument_group("images")
    for name in ("--mean", "--std"):
        group.add_argument(
            name, type=_parse_numbers, metavar="A,B,C",
            help="one number or three, for pixels on the scale 0..1 or 0..255",
        )  # fmt: skip
    group.add_argument(
        "--channel-order", choices=CHANNEL_ORDERS, help="that the model expects (default: rgb)"
    )
    return group


def apply_preprocessing_options(
    arguments: argparse.Namespace, specs: Sequence[TensorSpec], metadata: Mapping[str, str]
) -> dict[str, str]:
    """Return the `metadata` of a model with the inputs `specs`, overridden by `arguments`."""
    options = PreprocessingOptions(arguments.mean, arguments.std, arguments.channel_order)
    if message := options.get_note():
        print_note(message)
    return options.override_metadata(metadata, specs)


def _parse_numbers(text: str) -> tuple[float, ...]:
    """Return the numbers in `text`, such as `0.5`, `1/255` or `[0.485, 0.456, 0.406]`."""
    try:
        parts = (item.partition("/") for item in text.strip("[]()").replace(",", " ").split())
        return tuple(
            float(numerator) / float(denominator if slash else 1)
            for numerator, slash, denominator in parts
        )
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"takes one or three numbers, got {text!r}") from None
