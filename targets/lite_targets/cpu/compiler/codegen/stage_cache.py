"""Emitting a stage's function only if no earlier stage has the same state.

A stage's code and constants are a function of the objects that it refers to. Its key is all of
their attributes, apart from the few that cannot affect either. So a new kernel needs no key of its
own, and an attribute that is irrelevant can only cause a miss.
"""

from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lite.ir.extent import Extent
from lite.ir.operator import Node
from lite.ir.value import Value
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.kernels.stage import Stage
from lite_targets.cpu.compiler.planning.views import Buffer

# A larger array equals only itself.
_MAX_COMPARED_ARRAY_BYTES = 2**16
_ATOMIC_TYPES = frozenset({type(None), bool, int, str, bytes, range, Extent})
_OPAQUE_TYPES = (Isa, Enum, type, FunctionType, MethodType, ModuleType)
_HIDDEN_DATA: Any = object()


class _CompiledStage(NamedTuple):
    function: ir.Function
    constants_offset: int
    loaded_dims: dict[Extent, int]
    objects: list[object]
    """They are kept alive, so that no other object gets an ID that is in the key."""


class StageCache:
    """The stages that have been added to `module_builder`."""

    def __init__(self, module_builder: ModuleBuilder) -> None:
        self._module_builder = module_builder
        self._entries: dict[object, _CompiledStage] = {}

    def compile_stage(self, stage: Stage) -> tuple[ir.Function, int]:
        """Return the result of `compile_function` for `stage`, or for an equal earlier stage."""
        key_builder = _KeyBuilder()
        key = key_builder.describe(stage)
        if (entry := self._entries.get(key)) is None:
            error_use_count = self._module_builder.error_use_count
            entry = self._emit_stage(stage, key_builder.objects)
            # The key omits names, which error messages contain.
            if self._module_builder.error_use_count == error_use_count:
                self._entries[key] = entry
        self._module_builder.loaded_dims |= entry.loaded_dims
        return entry.function, entry.constants_offset

    def _emit_stage(self, stage: Stage, objects: list[object]) -> _CompiledStage:
        module_builder, loaded_dims = self._module_builder, dict[Extent, int]()
        segment_dims, module_builder.loaded_dims = module_builder.loaded_dims, loaded_dims
        # The key omits the contents of constant buffers, so a kernel that reads them must fail.
        contents = {x: x.data for x in objects if isinstance(x, Buffer) and x.data is not None}
        for buffer in contents:
            buffer.data = _HIDDEN_DATA
        function, constants_offset = stage.compile_function(module_builder)
        for buffer, data in contents.items():
            buffer.data = data
        module_builder.loaded_dims = segment_dims
        return _CompiledStage(function, constants_offset, loaded_dims, objects)


class _KeyBuilder:
    """Describes a graph of objects, including which of its references are to the same object."""

    def __init__(self) -> None:
        self.objects: list[object] = []
        self._indices: dict[int, int] = {}

    def describe(self, item: Any) -> object:
        """Return a hashable description of `item`."""
        item_type = type(item)
        if item_type in _ATOMIC_TYPES or isinstance(item, np.dtype):
            return item_type, item
        if isinstance(item, tuple | list):
            return item_type, *map(self.describe, item)
        if item_type is dict:
            return item_type, *map(self.describe, item), *map(self.describe, item.values())
        if item_type is float:
            return item_type, item.hex()  # 0.0 equals -0.0.
        if isinstance(item, np.ndarray | np.generic) and item.nbytes <= _MAX_COMPARED_ARRAY_BYTES:
            return item_type, item.dtype, item.shape, item.tobytes()
        if id(item) in self._indices:
            return "reference", self._indices[id(item)]
        self._indices[id(item)] = len(self.objects)
        self.objects.append(item)
        if isinstance(item, _OPAQUE_TYPES) or not _has_only_dict_state(item_type):
            return "identity", id(item)
        state = _get_relevant_state(item)
        return item_type, *state, *map(self.describe, state.values())


def _has_only_dict_state(item_type: type) -> bool:
    """Return whether `vars` has all of an instance's state, as it has no slots or native base."""
    return item_type.__basicsize__ == _KeyBuilder.__basicsize__ and item_type.__dictoffset__ != 0


def _get_relevant_state(item: object) -> dict[str, Any]:
    """Return the attributes of `item`, without names and without the locations of buffers."""
    state = vars(item)
    if isinstance(item, Buffer):
        return state | {"data": item.data is None, "slot": item.slot is None}
    if isinstance(item, Value | Node):
        return state | {"name": None}
    return state | {"nodes": None} if isinstance(item, Stage) else state
