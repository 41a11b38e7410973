"""The description of a single-operator case, and seeded random operands for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

FLOATS = ("float32", "float32", "float64")
NUMBERS = ("float32", "int32", "int64", "float64")
ALL_TYPES = (*NUMBERS, "bool", "uint8", "int8", "int16", "float16")
DTYPE_CODES = {
    "bool": 0, "int16": 1, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6,
    "uint8": 20, "int8": 21,
}  # fmt: skip


@dataclass
class Tensor:
    """An operand. One whose `source` is `shape` is computed as the shape of a dynamic input."""

    array: np.ndarray
    source: Literal["input", "parameter", "shape"] = "input"
    dynamic_axes: tuple[int, ...] = ()
    lod: tuple[list[int], ...] = ()


class Sampler:
    """The random source of case `case_index`. The order of its draws determines the recordings."""

    def __init__(self, seed: list[int], case_index: int, is_paddle2: bool) -> None:
        self.is_paddle2 = is_paddle2
        self.rng, self._case_index = np.random.default_rng(seed), case_index
        self._has_dynamic_axes = self.draw_bool()

    def cycle_options(self, *options: Any) -> Any:
        """Select from `options` round-robin by case index, so that each of them is covered."""
        return options[self._case_index % len(options)]

    def draw_option(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def draw_bool(self) -> bool:
        return self.draw_option(False, True)

    def draw_integer(self, low: int, high: int) -> int:
        """Return a random integer in [`low`, `high`]."""
        return int(self.rng.integers(low, high + 1))

    def draw_integers(self, low: int, high: int, count: int) -> list[int]:
        return [self.draw_integer(low, high) for _ in range(count)]

    def draw_shape(self, min_rank: int = 0, max_rank: int = 3) -> list[int]:
        return self.draw_integers(1, 4, self.draw_integer(min_rank, max_rank))

    def draw_axis(self, rank: int) -> int:
        return self.draw_integer(-max(rank, 1), max(rank, 1) - 1)

    def draw_axes(self, rank: int, count: int | None = None) -> list[int]:
        """Return `count` distinct axes of `rank` in random order, some of them negative."""
        count = self.draw_integer(0, rank) if count is None else count
        return [int(x) - rank * self.draw_bool() for x in self.rng.permutation(rank)[:count]]

    def draw_array(self, shape: Any, dtype: str = "float32", bound: int = 4) -> np.ndarray:
        """Return values up to `bound` in magnitude. Floats are multiples of 1/8, to cause ties."""
        low = 0 if dtype in ("uint8", "bool") else -bound
        if dtype.startswith("float"):
            values = self.rng.integers(8 * low, 8 * bound + 1, shape) / 8
        else:
            values = self.rng.integers(low, 2 if dtype == "bool" else bound + 1, shape)
        return np.asarray(values).astype(dtype)

    def make_input(self, array: np.ndarray, dynamic_axes: Any = None) -> Tensor:
        """Return `array` as an input. In half the cases, some of `dynamic_axes` are dynamic.

        By default, `dynamic_axes` contains all axes.
        """
        axes = range(array.ndim) if dynamic_axes is None else dynamic_axes
        selected_axes = tuple(
            axis for axis in axes if self._has_dynamic_axes and self.draw_option(1, 1, 0)
        )
        return Tensor(np.asarray(array), dynamic_axes=selected_axes)

    def draw_input(self, shape: Any, dtype: str = "float32", dynamic_axes: Any = None) -> Tensor:
        return self.make_input(self.draw_array(shape, dtype), dynamic_axes)

    def draw_parameter(self, shape: Any, dtype: str = "float32") -> Tensor:
        return Tensor(self.draw_array(shape, dtype, 1), "parameter")

    def draw_operand(self, shape: Any, dtype: str = "float32") -> Tensor:
        """Return a parameter or an input with a static shape."""
        return Tensor(self.draw_array(shape, dtype, 1), self.draw_option("parameter", "input"))

    def draw_optional(self, **arguments: Any) -> dict[str, Any]:
        """Return a random subset of `arguments`."""
        return {name: value for name, value in arguments.items() if self.draw_bool()}

    def make_sizes(self, sizes: list[int]) -> Tensor:
        """Return `sizes` as an int32 parameter, or as the shape of a dynamic input."""
        is_dynamic = bool(sizes) and min(sizes) > 0 and max(sizes) < 64 and self.draw_bool()
        return Tensor(np.array(sizes, "int32"), "shape" if is_dynamic else "parameter")

    def encode_sizes(
        self, sizes: list[int], attribute: str, tensor_slot: str, list_slot: str = ""
    ) -> dict[str, Any]:
        """Return `sizes` as an attribute, as one tensor, or as a list of tensors."""
        slot = self.draw_option("", tensor_slot, list_slot) if sizes else ""
        if not slot:
            return {attribute: sizes}
        if slot == tensor_slot:
            return {attribute: [], slot: self.make_sizes(sizes)}
        return {attribute: [-1] * len(sizes), slot: [self.make_sizes([x]) for x in sizes]}


def make_constant(values: Any, dtype: str = "float32") -> Tensor:
    return Tensor(np.array(values, dtype), "parameter")


@dataclass(frozen=True)
class Generator:
    """The generator of an operator's cases. `outputs` names the slots to fetch.

    `draw_arguments` returns the inputs and attributes by name. Under `output_counts`, it may also
    return the length of each output slot that is a list.
    """

    draw_arguments: Callable[[Sampler, str], dict[str, Any]]
    case_count: int
    outputs: list[str]


GENERATORS: dict[str, Generator] = {}


def register_generator(kinds: str, case_count: int, outputs: str = "Out") -> Callable[..., Any]:
    """Return a decorator that registers a generator of `case_count` cases for each of `kinds`.

    The generator of a `pd_op.` kind returns its arguments in the order of PIR's API.
    """

    def add_to_table(draw_arguments: Any) -> Any:
        generator = Generator(draw_arguments, case_count, outputs.split())
        GENERATORS.update(dict.fromkeys(kinds.split(), generator))
        return draw_arguments

    return add_to_table
