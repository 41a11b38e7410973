"""Lowerings of the random operators. They have LiteRT's distributions, but not its numbers."""

from lite.dtypes import FLOAT32
from lite.ir.value import Value
from lite_converter.building import random_numbers
from lite_converter.building.builder import Builder
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering

_GENERATORS = {
    "RANDOM_STANDARD_NORMAL": random_numbers.build_random_normal,
    "RANDOM_UNIFORM": random_numbers.build_random_uniform,
}


def _get_seed(node: TfliteNode) -> int | None:
    """Return one integer for the two seeds of `node`, or None if both are 0, which means unset."""
    seeds = node.get_option("Seed"), node.get_option("Seed2")
    return seeds[0] * 2**31 + seeds[1] if any(seeds) else None


@register_lowering(*_GENERATORS)
def _lower_random_tensor(builder: Builder, node: TfliteNode) -> Value:
    return _GENERATORS[node.kind](builder, node.read_sizes(builder, 0), FLOAT32, _get_seed(node))


@register_lowering("MULTINOMIAL")
def _lower_multinomial(builder: Builder, node: TfliteNode) -> Value:
    (sample_count,) = node.read_sizes(builder, 1, 1)
    classes = random_numbers.build_multinomial(builder, node[0], sample_count, _get_seed(node))
    return node.cast_to_output_dtype(builder, classes)
