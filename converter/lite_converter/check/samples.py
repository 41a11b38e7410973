"""The random inputs of the check, described compactly and generated where they are used."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lite.dtypes import Array
from lite.inputs.constraints import (
    IntegerRange,
    find_size_parameters,
    get_longest_axis,
    infer_integer_ranges,
    list_integer_inputs,
)
from lite.inputs.random_inputs import Distribution, generate_arrays
from lite.ir.extent import SymbolValues
from lite.ir.graph import Graph
from lite.ir.value import Value

type InputArrays = dict[str, Array]
"""The arrays of one run, by input name."""

_SIGNED_FLOAT_LIMIT = 4.0
_SCALE_RANGE = (0.6, 1.0)
"""For floats that set sizes, such as a speed: far from 1, they are invalid or exhaust memory."""


class Sample(NamedTuple):
    """One set of inputs: the dynamic dimensions, and a distribution for each input's name."""

    sizes: SymbolValues
    distributions: dict[str, Distribution]

    def generate_inputs(self) -> InputArrays:
        """Return an array for each input's name."""
        arrays = generate_arrays(self.distributions.values())
        return dict(zip(self.distributions, arrays, strict=True))


def list_samples(graph: Graph, choices: list[SymbolValues]) -> list[list[Sample]]:
    """Return two lists of alternatives. The check uses the first that runs from each list.

    In the first list floats are from 0 to 1, which suits nearly every operator. In the second they
    are signed and large enough to saturate activations.
    """

    parameters, integers = find_size_parameters(graph), list_integer_inputs(graph)

    def create_sample(
        sizes: SymbolValues, is_signed: bool, overrides: Mapping[Value, IntegerRange]
    ) -> Sample:
        length = get_longest_axis(value.evaluate_shape(sizes) for value in graph.inputs)
        ranges: dict[Value, tuple[float, ...]] = {
            x: _SCALE_RANGE if x.dtype.kind == "f" else (min(length, np.iinfo(x.dtype).max),) * 2
            for x in parameters
        }
        ranges |= {**infer_integer_ranges(graph, sizes, is_signed), **overrides}
        return Sample(
            sizes,
            {
                value.name: _get_distribution(value, sizes, is_signed, ranges.get(value))
                for value in graph.inputs
            },
        )

    # 0 is no divisor or length, 1 is no index into one row, and an 8-bit input may be an index.
    lengths = dict.fromkeys((x for x in parameters if x in integers), (1, 1))
    fallbacks = [lengths] if lengths else []
    signed = [create_sample(x, True, ranges) for ranges in ({}, *fallbacks) for x in choices]
    fallbacks += [dict.fromkeys(integers, (x, x)) for x in (1, 0)] if integers else []
    unsigned = [create_sample(x, False, ranges) for ranges in ({}, *fallbacks) for x in choices]
    return [unsigned, signed]


def _get_distribution(
    value: Value, sizes: SymbolValues, is_signed: bool, value_range: tuple[float, ...] | None
) -> Distribution:
    """Return the distribution of the input `value`. `value_range` overrides the default range."""
    shape = value.evaluate_shape(sizes)
    if value_range:
        return Distribution(value.dtype, shape, value_range[0], value_range[1])
    if value.dtype.kind == "f":
        low, high = (-_SIGNED_FLOAT_LIMIT, _SIGNED_FLOAT_LIMIT) if is_signed else (0, 1)
        return Distribution(value.dtype, shape, low, high, has_blocks=is_signed)
    # An 8-bit integer without a quantization is usually a pixel.
    if value.dtype.kind != "b" and (value.quantization or value.dtype.itemsize == 1):
        return Distribution.from_integer_type(value.dtype, shape, has_blocks=is_signed)
    return Distribution(value.dtype, shape, 0, 1)
