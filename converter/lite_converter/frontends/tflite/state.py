"""State that persists between runs: variable tensors and resource variables."""

import dataclasses
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import numpy as np

from lite.dtypes import Array
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import Convert
from lite_converter.building.builder import Builder
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.tflite.reinterpretation import check_scale_count, copy_stored_values


class State:
    """The variables of a model, in SSA form.

    A run copies each variable from a persistent value on its first read. A write only rebinds the
    variable, and its last value is copied back at the end of the run.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder, self.write_count = builder, 0
        self._handles: dict[Hashable, int] = {}
        self._initial_data: dict[Hashable, Array] = {}
        self._persistent_values: dict[Hashable, Value] = {}
        self._current_values: dict[Hashable, Value] = {}
        self._written_keys: dict[Hashable, None] = {}

    def get_handle(self, name: Hashable) -> int:
        """Return the integer handle of the resource variable `name`, allocating it if new."""
        return self._handles.setdefault(name, len(self._handles))

    def read_variable(self, key: Hashable, declared: Value) -> Value:
        """Return the current value of variable `key`, which is initially zero by default.

        On the first read, `declared` provides the type and quantization.
        """
        if key not in self._current_values:
            data = self._initial_data.get(key)
            if data is None:
                zeros = self._builder.add_zeros(declared.evaluate_shape({}), declared.real_dtype)
                data = declared.quantize(zeros.get_real_data())
            elif data.dtype != declared.dtype:
                raise MalformedModelError(
                    f"{declared.name!r} reads a variable of type {data.dtype} as {declared.dtype}"
                )
            persistent_value = dataclasses.replace(
                declared, shape=data.shape, data=data, persistent=True
            )
            check_scale_count(persistent_value, persistent_value.quantization)
            self._persistent_values[key] = persistent_value
            self._current_values[key] = self._builder.add_node(
                Convert(), persistent_value, like=persistent_value
            ).output
        return self._current_values[key]

    def write_variable(self, key: Hashable, value: Value) -> None:
        """Make `value` the current value of variable `key`."""
        self._current_values[key], self._written_keys[key] = value, None
        self.write_count += 1

    @contextmanager
    def capture_initial_values(self) -> Iterator[None]:
        """Record the writes inside this context as initial values, instead of emitting them."""
        if self._current_values:
            raise UnsupportedError("CALL_ONCE must precede every use of a variable")
        yield
        for key, value in self._current_values.items():
            if not is_known(value):
                raise UnsupportedError(
                    f"the initial value of a variable must be constant, got {value}"
                )
            self._initial_data[key] = np.asarray(value.data)
        self._current_values.clear()
        self._written_keys.clear()

    def append_writebacks(self, graph: Graph) -> None:
        """Append a node to `graph` for each written variable, to persist its last value."""
        for key in self._written_keys:
            if (persistent_value := self._persistent_values.get(key)) is not None:
                current = copy_stored_values(
                    self._builder, self._current_values[key], persistent_value
                )
                if (current.shape, current.real_dtype) != (
                    persistent_value.shape,
                    persistent_value.real_dtype,
                ):
                    raise UnsupportedError(
                        f"the variable {persistent_value.name!r} must remain {persistent_value}, "
                        f"but is assigned {current}"
                    )
                name = self._builder.make_unique_name(persistent_value.name)
                graph.nodes.append(Node(name, Convert(), [current], [persistent_value]))
