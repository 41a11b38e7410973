"""Decoding of an operator's options. A non-default option that no lowering reads is an error."""

import functools
from typing import Any

import flatbuffers
import tflite

from lite.errors import MalformedModelError, UnsupportedError
from lite_converter.frontends.tflite.reader import (
    get_array,
    get_enum_names,
    read_vector,
    translate_flatbuffer_errors,
)

_UNIONS = {
    "BuiltinOptions": get_enum_names(tflite.BuiltinOptions),
    "BuiltinOptions2": get_enum_names(tflite.BuiltinOptions2),
}
# These options only select among LiteRT's approximations of the same result.
_KERNEL_HINTS = {"AsymmetricQuantizeInputs", "PotScaleInt16", "QuantizedBiasType"}
# These options are implied by the count, shapes and types of the operands.
_REDUNDANT_OPTIONS = {"DepthMultiplier", "InDataType", "OutDataType", "OutType", "OutputType"}
_REDUNDANT_OPTIONS |= {"IdxOutType", "Num", "NumSplits", "ValuesCount"}
_POSITIVE_OPTIONS = {"StrideH", "StrideW", "DilationHFactor", "DilationWFactor", "BlockSize"}
_POSITIVE_OPTIONS |= {"FilterHeight", "FilterWidth", "StrideD", "DilationDFactor", "Rank"}
_ENUM_OPTIONS = {
    "FusedActivationFunction": get_enum_names(tflite.ActivationFunctionType),
    "Mode": get_enum_names(tflite.MirrorPadMode),
    "Padding": get_enum_names(tflite.Padding),
}
_VTABLE_HEADER, _SLOT_SIZE = 4, 2


class Options:
    """The options of the flatbuffer table `operator`, with a record of which have been read."""

    def __init__(self, operator: Any) -> None:
        self._table_name = ""
        self._fields: dict[str, Any] = {}
        self._has_unknown_field = False
        self._read_names = _KERNEL_HINTS | _REDUNDANT_OPTIONS
        with translate_flatbuffer_errors("the options table"):
            self.custom = get_array(operator, "CustomOptions")
            for union, names in _UNIONS.items():
                type_code = getattr(operator, f"{union}Type")()
                raw_table = getattr(operator, union)()
                if type_code and raw_table is not None:
                    if type_code not in names:
                        raise UnsupportedError(
                            f"{union}Type is {type_code}, "
                            "which is newer than the installed tflite package"
                        )
                    self._decode_table(names[type_code], raw_table)

    def _decode_table(self, table_name: str, raw_table: Any) -> None:
        """Read all fields of `raw_table`, and detect fields that are newer than the schema."""
        table, (defaults, slot_count) = getattr(tflite, table_name)(), _inspect_schema(table_name)
        table.Init(raw_table.Bytes, raw_table.Pos)
        self._table_name = table_name
        self._fields = {name: _read_field(table, name) for name in defaults}
        known_slots_end = _VTABLE_HEADER + slot_count * _SLOT_SIZE
        self._has_unknown_field = any(
            raw_table.Offset(known_slots_end + slot * _SLOT_SIZE) for slot in range(8)
        )

    def get_value(self, name: str, default: Any = 0) -> Any:
        """Return the validated option `name`, or `default` if there is no options table."""
        self._read_names.add(name)
        if self._table_name and name not in self._fields:
            raise MalformedModelError(f"the options table {self._table_name} has no field {name}")
        value = self._fields.get(name, default)
        if name in _POSITIVE_OPTIONS and value < 1:
            raise MalformedModelError(f"the option {name} must be positive, got {value}")
        if (
            name in _ENUM_OPTIONS
            and not isinstance(value, list)
            and value not in _ENUM_OPTIONS[name]
        ):
            raise MalformedModelError(
                f"the option {name} must be one of {_ENUM_OPTIONS[name]}, got {value}"
            )
        return value

    def list_subgraph_indices(self) -> list[int]:
        """Return the indices of the subgraphs that the operator calls."""
        return [value for name, value in self._fields.items() if name.endswith("SubgraphIndex")]

    def check_all_read(self) -> None:
        """Raise `UnsupportedError` if the lowering ignored an option with a non-default value."""
        unread = {
            name: value
            for name, value in self._fields.items()
            if name not in self._read_names and value != _inspect_schema(self._table_name)[0][name]
        }
        if unread:
            raise UnsupportedError(f"the options {unread} are not supported")
        if self._has_unknown_field:
            raise UnsupportedError(
                f"{self._table_name} has a field that is newer than the installed tflite package"
            )


def _read_field(table: Any, name: str) -> Any:
    """Return the scalar or vector field `name` of `table`."""
    return read_vector(table, name) if hasattr(table, f"{name}Length") else getattr(table, name)()


@functools.cache
def _inspect_schema(table_name: str) -> tuple[dict[str, Any], int]:
    """Return the field defaults and the vtable slot count of the table type `table_name`.

    The generated classes have no reflection, so both are derived from an empty table.
    """
    table_class, builder = getattr(tflite, table_name), flatbuffers.Builder()
    getattr(tflite, f"{table_name}Start")(builder)
    slot_count = len(builder.current_vtable)
    builder.Finish(builder.EndObject())
    empty = table_class.GetRootAs(builder.Output())
    names = [name for name in vars(table_class) if hasattr(tflite, f"{table_name}Add{name}")]
    return {name: _read_field(empty, name) for name in names}, slot_count
