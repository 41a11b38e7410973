"""The constant tables that drive a library's functions.

They refer to each other by offsets from the start of the pool, so that they need no relocation.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lite.dtypes import INT32, UINT8, Array
from lite.ir.extent import Dim, Extent, evaluate_dim, get_bounds, round_up
from lite.ir.squeeze import get_squeeze_key
from lite_targets.cpu.compiler.library.interface import DTYPE_NAMES, STATUS_CODES
from lite_targets.cpu.compiler.library.memory_plan import MemoryPlan
from lite_targets.cpu.compiler.library.model import LibraryModel, Variant
from lite_targets.cpu.compiler.library.structs import Field, Struct
from lite_targets.cpu.runtime.frame import Slot

VALUE_MARK = "\x01"
"""In an error message, it is replaced by the next integer argument."""
POOL_ALIGNMENT = 8
_OFFSET = "int32_t"


class TensorKind:
    """What determines the shape of a tensor."""

    STATIC, FROM_INPUTS, FROM_DATA = range(3)


TENSOR_INFO = Struct(
    "The constant properties of a tensor.",
    name=_OFFSET,
    alias=_OFFSET,
    subject=Field(_OFFSET, "The prefix of its error messages."),
    kind="int32_t",
    dtype="int32_t",
    item_bytes="int32_t",
    rank="int32_t",
    first_axis=Field("int32_t", "The index of its first axis among those of all tensors."),
    is_squeezed="int32_t",
    is_image="int32_t",
    slot="int32_t",
    scale_count="int32_t",
    scales=_OFFSET,
    zero_points=_OFFSET,
    quantized_axis="int32_t",
    lod_level="int32_t",
    first_lod_index=Field("int32_t", "The tensor that contains the first level of its LoD."),
    offset=Field("intptr_t", "The offset of a static tensor in the predictor."),
    byte_count=Field("intptr_t", "The size of a static tensor."),
)
AXIS_INFO = Struct(
    "An axis of a tensor.",
    low="int32_t",
    high="int32_t",
    starting_size=Field("int32_t", "It is 0 for a dynamic axis of an output."),
    is_dynamic="int32_t",
)
STATE_INFO = Struct(
    "A persistent tensor.",
    slot="int32_t",
    initial_data=Field(_OFFSET, "It is 0 if all bytes are."),
    offset="intptr_t",
    byte_count="intptr_t",
)
ERROR_INFO = Struct("An entry of a program's error table.", status="int32_t", message=_OFFSET)
VARIANT_INFO = Struct(
    "What differs between the programs for several CPUs.",
    cpu_name=_OFFSET,
    errors=_OFFSET,
    axis_slots=Field(_OFFSET, "The int32 frame slot of each axis, or 0 if it is static."),
    is_parallel="int32_t",
)


class TablePool:
    """A library's read-only data other than weights. Offset 0 is the empty string."""

    def __init__(self, pointer_bytes: int) -> None:
        self.contents, self._pointer_bytes = bytearray(1), pointer_bytes
        self._text_offsets = {"": 0}

    def add_array(self, array: Array) -> int:
        """Append `array`, and return its offset."""
        offset = round_up(len(self.contents), POOL_ALIGNMENT)
        self.contents += bytes(offset - len(self.contents)) + array.tobytes()
        return offset

    def add_text(self, text: str) -> int:
        """Return the offset of `text` as a UTF-8 string, in which NUL is replaced by U+FFFD."""
        if text not in self._text_offsets:
            data = text.replace("\0", "\ufffd").encode(errors="replace")
            self._text_offsets[text] = self.add_bytes(data)
        return self._text_offsets[text]

    def add_bytes(self, data: bytes) -> int:
        """Append `data` and a NUL, and return its offset."""
        offset = len(self.contents)
        self.contents += data + b"\0"
        return offset

    def add_texts(self, texts: Iterable[str]) -> int:
        """Return the offset of an array with the offset of each of `texts`."""
        return self.add_array(np.array([*map(self.add_text, texts)], INT32))

    def add_rows(self, struct: Struct, rows: Sequence[Mapping[str, Any]]) -> int:
        """Return the offset of an array of `struct`. A member that a row omits is 0."""
        table = np.zeros(len(rows), struct.get_dtype(self._pointer_bytes))
        for name in struct.fields:
            table[name] = [row.get(name, 0) for row in rows]
        return self.add_array(table)


class ModelTables:
    """The offset of each table of `model` in `pool`."""

    def __init__(self, model: LibraryModel, plan: MemoryPlan) -> None:
        self._model, self._plan = model, plan
        pool = self.pool = TablePool(model.pointer_bytes)
        self._axes: list[tuple[Dim, bool]] = []
        rows = [*map(self._describe_tensor, range(len(model.tensors)))]
        self.tensors = pool.add_rows(TENSOR_INFO, rows)
        sizes = model.get_starting_sizes()
        rows = [_describe_axis(dim, sizes if is_input else None) for dim, is_input in self._axes]
        self.axes, self.axis_count = pool.add_rows(AXIS_INFO, rows), len(rows)
        rows = [*map(self._describe_state, range(len(model.states)))]
        self.states = pool.add_rows(STATE_INFO, rows)
        self.variants = pool.add_rows(VARIANT_INFO, [*map(self._describe_variant, model.variants)])
        self.labels = pool.add_texts(model.labels)
        self.metadata_keys = pool.add_texts(model.graph.metadata)
        self.metadata_values = pool.add_texts(model.graph.metadata.values())

    def _describe_tensor(self, index: int) -> dict[str, int]:
        model, pool, spec = self._model, self.pool, self._model.tensors[index]
        is_input, lod_indices = index < model.first_output, model.get_lod_indices(index)
        role = f"input {index}" if is_input else f"output {index - model.first_output}"
        role = "the LoD offsets" if index in model.offset_indices else role
        dynamic_kind = (
            TensorKind.FROM_DATA if index in model.data_indices else TensorKind.FROM_INPUTS
        )
        row = {
            "name": pool.add_text(spec.name),
            "alias": pool.add_text(spec.name if spec.alias is None else spec.alias),
            "subject": pool.add_text(f"{role} ({spec.name!r}, {spec}): "),
            "kind": TensorKind.STATIC if spec.is_static else dynamic_kind,
            "dtype": DTYPE_NAMES.index(spec.dtype.name),
            "item_bytes": spec.dtype.itemsize,
            "rank": len(spec.shape),
            "first_axis": len(self._axes),
            "is_squeezed": not is_input and get_squeeze_key(spec.name) in model.graph.metadata,
            "is_image": model.is_image(index),
            "slot": model.get_slot(index),
            "quantized_axis": -1,
            "lod_level": len(lod_indices),
            "first_lod_index": lod_indices.start,
            "offset": self._plan.tensor_offsets[index],
            "byte_count": self._plan.count_bytes(spec) if is_input or spec.is_static else 0,
        }
        self._axes += [(dim, is_input) for dim in spec.shape]
        if quantization := spec.quantization:
            row["scale_count"] = quantization.scale.size
            row["scales"] = pool.add_array(quantization.scale)
            row["zero_points"] = pool.add_array(quantization.zero_point.astype(INT32))
            row["quantized_axis"] = -1 if quantization.axis is None else quantization.axis
        return row

    def _describe_state(self, index: int) -> dict[str, int]:
        data = self._model.states[index].data
        assert data is not None
        contents = np.frombuffer(data.tobytes(), UINT8)
        return {
            "slot": Slot.FIRST_TENSOR + self._model.first_output + index,
            "initial_data": self.pool.add_array(contents) if contents.any() else 0,
            "offset": self._plan.state_offsets[index],
            "byte_count": contents.size,
        }

    def _describe_variant(self, variant: Variant) -> dict[str, int]:
        pool, program = self.pool, variant.program
        errors = [
            {
                "status": STATUS_CODES[error_type],
                "message": pool.add_text(
                    message.replace(VALUE_MARK, "\ufffd") + f", but is {VALUE_MARK}" * has_value
                ),
            }
            for error_type, message, has_value in program.module_builder.errors
        ]

        def get_slot(dim: Dim) -> int:
            if not isinstance(dim, Extent):
                return 0
            symbol_slots = program.module_builder.symbol_slots
            return symbol_slots[dim.symbol] if dim.symbol else program.output_dim_slots[dim]

        return {
            "cpu_name": pool.add_text(variant.cpu.name),
            "errors": pool.add_rows(ERROR_INFO, errors),
            "axis_slots": pool.add_array(np.array([get_slot(x) for x, _ in self._axes], INT32)),
            "is_parallel": program.is_parallel,
        }


def _describe_axis(dim: Dim, starting_sizes: Mapping[str, int] | None) -> dict[str, int]:
    """`starting_sizes` is None for an axis of an output, whose range is never checked."""
    is_dynamic = isinstance(dim, Extent)
    if is_dynamic and starting_sizes is None:
        return {"is_dynamic": True}
    low, high = get_bounds(dim)
    starting_size = evaluate_dim(dim, starting_sizes or {})
    return {"low": low, "high": high, "starting_size": starting_size, "is_dynamic": is_dynamic}
