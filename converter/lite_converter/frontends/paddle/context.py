"""The view that a lowering has of one Paddle operation, and the registry of lowerings.

One lowering serves both file formats. It refers to slots by their ProgramDesc names, and declares
them in the order of PIR's operands and results.
"""

import re
import reprlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lite.dtypes import Array, DType
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Extent, Shape
from lite.ir.value import Value
from lite.limits import MAX_RANK
from lite_converter.building.builder import Builder, get_constant_data, get_constant_dims
from lite_converter.building.symbolic_shapes import is_symbolic
from lite_converter.frontends.common.operands import REQUIRED, Attributes
from lite_converter.frontends.paddle.program import Operation, Variable, decode_element_type

# Attributes that do not affect inference results: debug information, training settings, library
# and device selection, and quantizer annotations.
_INERT_ATTRIBUTES = re.compile(
    "op_(role|role_var|namescope|callstack|device)|struct_name|stop_gradient|persistable|origin_id"
    "|name|place|place_type|force_cpu|use_(cudnn|mkldnn|onednn|quantizer|addto)|infer_flags"
    "|(mkldnn|onednn|x|y)_data_(type|format)|exhaustive_search|workspace_size_MB|inplace"
    "|is_test|momentum|seed|fix_seed|[Ss]cale_(in|in_eltwise|weights|out|x|y)|force_fp32_output"
    r"|fuse_(alpha|beta|brelu_threshold)|with_quant_attr|skip_quant|quantization_type|\w+\d_threshold"
    "|out_threshold|bit_length|activation_bits|quantize_weight_bits|moving_rate|window_size"
)
# Attributes that have no effect if their value is false or empty.
_FUSION_ATTRIBUTES = re.compile(r"fused?_\w+")
# The `dtype` values, in a ProgramDesc and in PIR, that select the operator's default output type.
_UNDEFINED_DTYPES = (-1, "Undefined(ALL_DTYPE)")

type Results = Value | Mapping[str, Value | list[Value]]
"""The value of the first output slot, or the values of each output slot by name."""

type Lowering = Callable[[Builder, PaddleNode], Results]


class RegisteredLowering(NamedTuple):
    """A lowering, with the ProgramDesc names of its operator's slots in PIR order."""

    lower: Lowering
    input_slots: list[str]
    output_slots: list[str]


LOWERINGS: dict[str, RegisteredLowering] = {}


def register_lowering(
    kinds: str, pir: str | None = None, inputs: str = "X", outputs: str = "Out"
) -> Callable[[Lowering], Lowering]:
    """Return a decorator that registers a lowering. Each argument is a space-separated list.

    `kinds` are the operator names in a ProgramDesc, and `pir` those in PIR, which default to
    `kinds`. `inputs` and `outputs` name the slots in PIR order.
    """

    def add_to_table(lower: Lowering) -> Lowering:
        pir_kinds = [f"pd_op.{kind}" for kind in (kinds if pir is None else pir).split()]
        lowering = RegisteredLowering(lower, inputs.split(), outputs.split())
        LOWERINGS.update(dict.fromkeys([*kinds.split(), *pir_kinds], lowering))
        return lower

    return add_to_table


class Lod(NamedTuple):
    """The leading LoD levels of the graph input `input_name`. Each level is an offset vector."""

    input_name: str
    levels: tuple[Value, ...]


@dataclass
class ImportState:
    """The declarations and per-value annotations that all nodes of one program share."""

    variables: Mapping[str, Variable]
    paddle_major_version: int
    lods: dict[Value, Lod] = field(default_factory=dict)
    quantized_sources: dict[Value, Value] = field(default_factory=dict)
    """Maps a float tensor that contains the integers of a quantized tensor to that tensor."""
    producers: dict[Value, PaddleNode] = field(default_factory=dict)
    """Maps each value to the first node that returned it."""


def get_elements(value: Value, description: str) -> Array:
    """Return the constant `value` as a non-empty vector. Errors refer to it by `description`."""
    if is_symbolic(value):
        raise UnsupportedError(
            f"{description} must not depend on dynamic dimensions: use --input-shape"
        )
    if (elements := get_constant_data(value, description).ravel()).size == 0:
        raise MalformedModelError(f"{description} must not be empty, got {value}")
    return elements


def convert_number(number: float, dtype: DType) -> Array:
    """Convert the attribute `number` to `dtype`, truncating it like Paddle's integer kernels."""
    if dtype.kind in "iu" and not np.iinfo(dtype).min - 1 < number < np.iinfo(dtype).max + 1:
        raise MalformedModelError(
            f"the attribute value must be in the range of {dtype}, got {number}"
        )
    return np.array(number, dtype)


class PaddleNode(Attributes):
    """One operation with its lowered inputs and its attributes.

    The node records which inputs and attributes its lowering consumes, and rejects the others, so
    that none is dropped silently.

    A `names` parameter is a space-separated list of alternative names, of which the first that the
    operation has is used. The `get_` methods validate types, ranks and lengths, but not the type of
    a `default`.
    """

    def __init__(
        self, operation: Operation, slots: dict[str, list[Value]], state: ImportState
    ) -> None:
        self.operation, self.slots, self.state = operation, slots, state
        self.kind, self.is_pir = operation.kind.removeprefix("pd_op."), "." in operation.kind
        self._consumed_names: set[str] = set()

    def lower(self, builder: Builder) -> Results:
        """Run the registered lowering, and reject the inputs and attributes it did not consume."""
        results = LOWERINGS[self.operation.kind].lower(builder, self)
        unconsumed = [
            f"the input {slot}" for slot in self.slots if slot not in self._consumed_names
        ]
        for name, value in self.operation.attributes.items():
            is_disabled = _FUSION_ATTRIBUTES.fullmatch(name) and not value
            if not (
                name in self._consumed_names or is_disabled or _INERT_ATTRIBUTES.fullmatch(name)
            ):
                unconsumed.append(f"{name}={value!r}")
        if unconsumed:
            raise UnsupportedError(f"unsupported inputs or attributes: {', '.join(unconsumed)}")
        return results

    def __getitem__(self, names: str) -> Value:
        if (value := self.get_optional(names)) is None:
            raise MalformedModelError(f"the input {names.split()[0]} is missing")
        return value

    def list_inputs(self, names: str) -> list[Value]:
        """Return the values in the input slot `names`, or an empty list if it is absent."""
        self.ignore_fields(names)
        return next((self.slots[name] for name in names.split() if name in self.slots), [])

    def get_optional(self, names: str) -> Value | None:
        """Return the first value in the input slot `names`, or None if it is absent."""
        return next(iter(self.list_inputs(names)), None)

    def get_input(
        self, names: str, kinds: str = "biuf", min_rank: int = 0, max_rank: int = MAX_RANK
    ) -> Value:
        """Return the input `names`, with a dtype kind in `kinds` and a rank within the bounds."""
        value, name = self[names], names.split()[0]
        if value.real_dtype.kind not in kinds:
            raise UnsupportedError(f"the input {name} of type {value.real_dtype} is not supported")
        if not min_rank <= value.rank <= max_rank:
            expected = min_rank if min_rank == max_rank else f"{min_rank} to {max_rank}"
            raise MalformedModelError(f"the input {name} must have {expected} axes, got {value}")
        return value

    def list_required_inputs(self, names: str) -> list[Value]:
        """Return the values in the input slot `names`, which must contain at least one."""
        return [self[names], *self.list_inputs(names)[1:]]

    def get_weights(self, names: str, rank: int) -> tuple[Value, tuple[int, ...]]:
        """Return the float input `names` and its static, non-empty shape of `rank` axes."""
        value, name = self.get_input(names, "f", rank, rank), names.split()[0]
        if not value.is_static:
            raise UnsupportedError(f"the input {name} must have a static shape, got {value}")
        if value.size == 0:
            raise MalformedModelError(f"the input {name} must not be empty, got {value}")
        return value, value.evaluate_shape({})

    def get_constant(self, names: str) -> Array:
        """Return the elements of the constant input `names` as a non-empty vector."""
        return get_elements(self[names], f"the input {names.split()[0]}")

    def ignore_fields(self, names: str) -> None:
        """Mark all inputs and attributes in `names` as consumed, so that `lower` accepts them."""
        self._consumed_names.update(names.split())

    def get_attribute(self, names: str, default: Any = REQUIRED) -> Any:
        """Return the attribute `names` without validation, or `default` if it is absent."""
        self.ignore_fields(names)
        attributes = self.operation.attributes
        value = next((attributes[name] for name in names.split() if name in attributes), default)
        if value is REQUIRED:
            raise MalformedModelError(f"the attribute {names.split()[-1]} is missing")
        return value

    def _get_typed(self, names: str, default: Any, types: tuple[type, ...], expected: str) -> Any:
        value = self.get_attribute(names, default)
        if value is not default and type(value) not in types:
            raise self._make_error(names, expected, value)
        return value

    def _get_list(self, names: str, default: Any, types: tuple[type, ...], expected: str) -> Any:
        """Return the attribute `names` as a tuple of `types`. A scalar becomes one item."""
        if (value := self.get_attribute(names, default)) is default:
            return default
        items = value if isinstance(value, tuple) else (value,)
        if any(type(item) not in types for item in items):
            raise self._make_error(names, expected, value)
        return items

    def _make_error(self, names: str, expected: str, actual: object) -> MalformedModelError:
        present_names = [
            x for x in names.split() if x in self.slots or x in self.operation.attributes
        ]
        name = (present_names or names.split())[0]
        return MalformedModelError(f"{name} must be {expected}, got {reprlib.repr(actual)}")

    def get_bool(self, names: str, default: bool) -> bool:
        return bool(self._get_typed(names, default, (bool, int), "a boolean"))

    def get_string(self, names: str, default: str) -> str:
        return self._get_typed(names, default, (str,), "a string")

    def get_float(self, names: str, default: Any = REQUIRED) -> float:
        return float(self._get_typed(names, default, (float, int), "a number"))

    def get_numbers(self, names: str) -> tuple[float, ...]:
        return self._get_list(names, (), (float, int, bool), "a list of numbers")

    def get_integer(self, names: str, default: Any = REQUIRED, minimum: int | None = None) -> int:
        """Return the only integer of the input or attribute `names`, at least `minimum`."""
        (value,) = self.get_integers(names, default if default is REQUIRED else (default,), [1])
        if minimum is not None and value < minimum:
            raise self._make_error(names, f"at least {minimum}", value)
        return value

    def get_integers(
        self, names: str, default: Any = REQUIRED, lengths: Collection[int] = ()
    ) -> tuple[int, ...]:
        """Return the integers of `names` like `get_dims`, but reject symbolic ones."""
        dims: Any = self.get_dims(names, default, lengths)
        if any(isinstance(dim, Extent) for dim in dims):
            name = names.split()[-1]
            raise UnsupportedError(f"{name} must not depend on dynamic dimensions, got {dims}")
        return dims

    def get_dtype(self, names: str, default: Any = REQUIRED) -> DType:
        """Return the dtype in the attribute `names`, or `default` if it is absent or undefined."""
        code = self._get_typed(names, -1, (int, str), "an element type")
        if code not in _UNDEFINED_DTYPES:
            return decode_element_type(code)
        if default is REQUIRED:
            raise self._make_error(names, "an element type", None)
        return np.dtype(default)

    def get_dims(self, names: str, default: Any = REQUIRED, lengths: Collection[int] = ()) -> Shape:
        """Return the integers of the tensor, tensor list or attribute `names`.

        They may be symbolic. If `lengths` is not empty, it must contain their count.
        """
        if values := self.list_inputs(names):
            if any(value.real_dtype.kind not in "iu" for value in values):
                raise self._make_error(names, "integers", list(map(str, values)))
            dims = tuple(
                dim for value in values for dim in get_constant_dims(value, names.split()[-1])
            )
        else:
            dims = tuple(self._get_list(names, default, (int,), "integers"))
        if lengths and len(dims) not in lengths:
            raise self._make_error(names, f"of length {' or '.join(map(str, lengths))}", dims)
        return dims

    def get_number(self, names: str, default: Any = REQUIRED) -> float:
        """Return the only element of the constant input or the attribute `names`."""
        if not self.get_optional(names):
            return self._get_typed(names, default, (float, int, bool), "a number")
        if (elements := self.get_constant(names)).size != 1:
            raise self._make_error(names, "one number", elements.tolist())
        return elements.item()

    @property
    def declared_rank(self) -> int:
        """The declared rank of the first output, or 0 if it has no declaration."""
        variable = self.state.variables.get(self.operation.list_output_names()[0])
        return len(variable.shape) if variable else 0

    def is_channels_last(self) -> bool:
        """Return whether the layout attribute is NHWC."""
        layout = self.get_choice("data_format data_layout", "NCHW", "AnyLayout", "NHWC")
        return bool(layout == "NHWC")
