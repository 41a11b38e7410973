"""Seeded random inputs, for benchmarks, board verification and the check against the source."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from lite.dtypes import Array, DType
from lite.errors import InputError
from lite.inputs.constraints import InputConstraints, get_longest_axis
from lite.ir.spec import TensorSpec, get_tensor_index

InputShapes: TypeAlias = Mapping[str, Sequence[int]]
"""Shapes by input name or alias. The empty name selects the first input."""

_BLOCKS_PER_AXIS = 4


class Distribution(NamedTuple):
    """Random elements from `low` to `high`. Integers include both ends."""

    dtype: DType
    shape: tuple[int, ...]
    low: float
    high: float
    has_blocks: bool = False
    """Whether neighboring elements share an offset, which pools do not average away."""

    @staticmethod
    def from_integer_type(
        dtype: DType, shape: tuple[int, ...], has_blocks: bool = False
    ) -> "Distribution":
        """Return the distribution over the whole range of `dtype`."""
        limits = np.iinfo(dtype)
        return Distribution(dtype, shape, limits.min, limits.max, has_blocks)

    def generate_array(self, random: np.random.Generator) -> Array:
        """Return an array whose elements are drawn from `random`."""
        unit = random.random(self.shape, np.float32)
        if self.has_blocks:
            offsets = random.random([min(dim, _BLOCKS_PER_AXIS) for dim in self.shape], np.float32)
            indices = (
                np.arange(dim) * count // max(dim, 1)
                for dim, count in zip(self.shape, offsets.shape, strict=True)
            )
            unit = 0.25 * unit + 0.75 * offsets[np.ix_(*indices)]
        if self.dtype.kind == "f":
            return np.asarray(self.low + unit * (self.high - self.low), self.dtype)
        integers = np.floor(np.asarray(unit, np.float64) * (self.high - self.low + 1))
        return np.asarray(self.low + integers, self.dtype)


def generate_arrays(distributions: Iterable[Distribution]) -> list[Array]:
    """Return one array for each of `distributions`. The seed is fixed."""
    random = np.random.default_rng(0)
    return [distribution.generate_array(random) for distribution in distributions]


def generate_sample_inputs(
    specs: Sequence[TensorSpec], shapes: InputShapes | None = None
) -> list[Array]:
    """Return a random array for each of `specs`.

    An input that is not in `shapes` gets the upper bound of each dynamic dimension, and a batch
    size of 1 if that is unbounded. Floats are from -1 to 1, and quantized values cover their type.
    Other integers are zero, since they are often indices.
    """
    shapes_by_index = {
        get_tensor_index(specs, name or 0, "input"): shape for name, shape in (shapes or {}).items()
    }
    return generate_arrays(
        _get_distribution(spec, shapes_by_index.get(index, spec.largest_shape(first_axis=1)))
        for index, spec in enumerate(specs)
    )


def find_accepted_inputs(
    run: Callable[[list[Array]], object],
    specs: Sequence[TensorSpec],
    shape_choices: Iterable[InputShapes],
    constraints: InputConstraints,
) -> list[Array]:
    """Return the first random inputs for `specs` on which `run` raises no `InputError`.

    Each of `shape_choices` is tried with each constant of `constraints` in turn, and then with
    none. A size parameter is 1, except that an integer first equals the longest axis of any input.
    """
    errors = []
    length_modes = (True, False) if constraints.size_parameters else (False,)
    for shapes, is_full_length, constraint in product(
        shape_choices, length_modes, [*constraints.constants, None]
    ):
        inputs = generate_sample_inputs(specs, shapes)
        length = get_longest_axis(x.shape for x in inputs) if is_full_length else 1
        for index in constraints.size_parameters:
            array = inputs[get_tensor_index(specs, index, "input")]
            array[...] = 1 if array.dtype.kind == "f" else min(length, np.iinfo(array.dtype).max)
        if constraint:
            index, value = constraint
            array = inputs[get_tensor_index(specs, index, "input")]
            array[...] = np.array(value).astype(array.dtype)
        try:
            run(inputs)
        except InputError as error:
            errors.append(error)
        else:
            return inputs
    raise InputError(
        f"give an input or --input-shape, as the model rejects random inputs: {errors[0]}"
    )


def _get_distribution(spec: TensorSpec, shape: Sequence[int] | None) -> Distribution:
    if shape is None:
        raise InputError(f"the input {spec.name!r} is {spec}: give --input-shape")
    if spec.dtype.kind == "f":
        return Distribution(spec.dtype, tuple(shape), -1, 1)
    if spec.quantization:
        return Distribution.from_integer_type(spec.dtype, tuple(shape))
    return Distribution(spec.dtype, tuple(shape), 0, 0)
