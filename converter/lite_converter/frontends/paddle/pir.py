"""The reader of PIR, the JSON format of Paddle 3. An unnamed value is named `%` plus its ID."""

import json
import reprlib
from typing import Any

from lite.errors import MalformedModelError
from lite_converter.frontends.common.error_context import translate_decode_errors
from lite_converter.frontends.paddle.program import Operation, Program, Variable

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "pd_dist"}
_DTYPE_NAMES = {
    "i8": "int8", "ui8": "uint8", "i16": "int16", "i32": "int32", "i64": "int64",
    "f16": "float16", "f32": "float32", "f64": "float64",
}  # fmt: skip
# An in-place operator mutates operand 0 unless it is listed here. None: only during training.
_MUTATED_OPERAND_INDICES = {"pd_op.assign_out_": 1, "pd_op.batch_norm_": None, "pd_op.rnn_": None}
_FIRST_PADDLE_MAJOR_VERSION = 3
_JSON_TYPES = {dict: "an object", list: "an array", str: "a string", int: "an integer"}
_NON_FINITE_VALUES = ("NAN", "NaN", "INF", "-INF")


def read_pir(contents: bytes) -> Program:
    """Decode the JSON in `contents`, and return the program of its first block."""
    with translate_decode_errors("the JSON", ValueError, RecursionError):
        root = json.loads(contents, parse_int=_parse_int)
    header = root.get("base_code") if isinstance(root, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise MalformedModelError(
            f"the JSON file is not a Paddle program: base_code/magic must be 'pir', "
            f"got base_code={reprlib.repr(header)}"
        )
    reader = _ProgramReader()
    for op in _get_field(root, list, "program", "regions", 0, "blocks", 0, "ops"):
        reader.read_operation(op)
    for name in reader.parameters:
        if name not in reader.variables:
            raise MalformedModelError(f"the parameter {name!r} is not a dense tensor")
    return Program(
        reader.variables,
        sorted(set(reader.parameters)),
        reader.inputs,
        [name for _, name in sorted(reader.fetches)],
        reader.operations,
        _FIRST_PADDLE_MAJOR_VERSION,
    )


def _parse_int(text: str) -> int:
    if not -(2**63) <= (value := int(text)) < 2**63:
        raise MalformedModelError(f"the integer {reprlib.repr(value)} does not fit 64 bits")
    return value


def _get_field(parent: Any, expected_type: type, *path: str | int) -> Any:
    """Return the JSON value at `path`, which must exist and be of `expected_type`."""
    value, label = parent, "/".join(map(str, path))
    for key in path:
        if isinstance(key, int):
            is_present = isinstance(value, list) and key < len(value)
        else:
            is_present = isinstance(value, dict) and key in value
        if not is_present:
            raise MalformedModelError(f"the field {label!r} is missing in {reprlib.repr(parent)}")
        value = value[key]
    if expected_type is not object and type(value) is not expected_type:
        expected = _JSON_TYPES[expected_type]
        raise MalformedModelError(f"{label!r} must be {expected}, got {reprlib.repr(value)}")
    return value


def _get_optional_list(parent: dict[str, Any], key: str) -> list[Any]:
    return _get_field(parent, list, key) if key in parent else []


class _ProgramReader:
    """Converts PIR operations on SSA values to operations on named variables."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.parameters: list[str] = []
        self.inputs: list[str] = []
        self.fetches: list[tuple[int, str]] = []
        self.operations: list[Operation] = []
        self._names: dict[int, list[str]] = {0: []}
        """The variable names by value ID, several for a tensor list. ID 0 is an absent operand."""

    def read_operation(self, op: Any) -> None:
        """Add the JSON object `op` as a parameter, an input, a list of names or an operation."""
        dialect, _, name = _get_field(op, str, "#").partition(".")
        if dialect == "p":
            name = _get_field(op, str, "A", 3)
            self._define_value(_get_field(op, dict, "O"), name)
            if "OA" not in op or _get_field(op, object, "OA", 0):
                self.parameters.append(name)
            return
        kind = f"{_DIALECTS.get(dialect, dialect)}.{name}"
        attributes, results = _decode_attributes(op, "A"), _get_optional_list(op, "O")
        operands = [self._get_names(operand) for operand in _get_optional_list(op, "I")]
        if kind in ("pd_op.data", "pd_op.feed"):
            is_parameter = _decode_attributes(op, "OA").get("persistable") in ((True,), (1,))
            name, result = _get_field(attributes, str, "name"), _get_field(op, dict, "O", 0)
            self._define_value(result, name)
            (self.parameters if is_parameter else self.inputs).append(name)
        elif kind == "pd_op.fetch":
            name, fetched = _get_field(attributes, str, "name"), self._get_operand(op, 0)
            self.fetches.append((_get_field(attributes, int, "col"), name))
            self.operations.append(Operation("pd_op.assign", {0: fetched}, {0: [name]}, {}))
        elif kind == "builtin.combine":
            if any(len(names) > 1 for names in operands):
                raise MalformedModelError(
                    f"the operands of {kind} must be tensors, got {reprlib.repr(operands)}"
                )
            self._names[_get_field(op, int, "O", 0, "%")] = [x for names in operands for x in names]
        elif kind in ("builtin.split", "builtin.slice"):
            first_index = _get_field(attributes, int, "index") if "index" in attributes else 0
            for result, item in zip(results, self._get_operand(op, 0)[first_index:], strict=False):
                self._names[_get_field(result, int, "%")] = [item]
        else:
            outputs = [self._define_value(x, f"%{_get_field(x, int, '%')}") for x in results]
            if (
                kind.endswith("_")
                and (mutated_index := _MUTATED_OPERAND_INDICES.get(kind, 0)) is not None
            ):
                updated = self._get_names(_get_field(op, dict, "O", 0))
                self._names[_get_field(op, int, "I", mutated_index, "%")] = updated
            inputs = {index: names for index, names in enumerate(operands) if names}
            operation = Operation(kind.rstrip("_"), inputs, dict(enumerate(outputs)), attributes)
            self.operations.append(operation)

    def _get_operand(self, op: Any, index: int) -> list[str]:
        return self._get_names(_get_field(op, dict, "I", index))

    def _get_names(self, operand: Any) -> list[str]:
        if (value_id := _get_field(operand, int, "%")) not in self._names:
            raise MalformedModelError(f"the value %{value_id} is used before it is defined")
        return self._names[value_id]

    def _define_value(self, result: Any, name: str) -> list[str]:
        """Declare the tensors of the JSON value `result` under `name`, and return their names."""
        types = {name: _get_field(result, dict, "TT")}
        if _get_field(result, str, "TT", "#") == "0.t_vec":
            items = _get_field(result, list, "TT", "D")
            types = {f"{name}.{index}": item for index, item in enumerate(items)}
        for label, item in types.items():
            if _get_field(item, str, "#") == "0.t_dtensor":
                element = _get_field(item, str, "D", 0, "#").removeprefix("0.t_")
                axes = range(len(_get_field(item, list, "D", 1)))
                shape = tuple(_get_field(item, int, "D", 1, axis) for axis in axes)
                self.variables[label] = Variable(_DTYPE_NAMES.get(element, element), shape)
        self._names[_get_field(result, int, "%")] = list(types)
        return list(types)


def _decode_attributes(op: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the attributes in the list `op[key]` by name."""
    items = _get_optional_list(op, key)
    return {
        _get_field(item, str, "N"): _decode_attribute(_get_field(item, dict, "AT"))
        for item in items
    }


def _decode_attribute(attribute: Any, is_item: bool = False) -> Any:
    """Return the Python value of the JSON object `attribute`.

    `is_item` marks an array element. No supported operator has nested arrays, so an inner array is
    left undecoded.
    """
    tag = _get_field(attribute, str, "#")
    if "VD" in attribute:
        if (text := attribute["VD"]) not in _NON_FINITE_VALUES:
            raise MalformedModelError(f"'VD' must be NaN or infinite, got {reprlib.repr(text)}")
        return float(text)
    if tag == "0.a_array" and not is_item:
        return tuple(
            _decode_attribute(item, is_item=True) for item in _get_field(attribute, list, "D")
        )
    if tag == "1.a_scalar":
        return _get_field(attribute, object, "D", 1)
    data = attribute.get("D")
    return tuple(data) if isinstance(data, list) else data
