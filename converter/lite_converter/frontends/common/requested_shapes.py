"""Diagnosing why a model cannot run at the static sizes passed to `--input-shape`."""

import dataclasses
from collections.abc import Callable

from lite.errors import InputError, LiteError
from lite.ir.extent import Extent, Shape, get_symbols, make_dynamic_dim
from lite.ir.graph import Graph
from lite.ir.guards import GuardViolation, find_violated_guards
from lite.ir.meta import Guard
from lite.ir.verifier import collect_guards
from lite_converter.frontends.common.io_overrides import IoOverrides, resolve_input_shapes


def check_requested_shapes(
    lower_model: Callable[[IoOverrides], Graph], overrides: IoOverrides
) -> None:
    """Raise `InputError` if the shapes in `overrides` violate the guards of the model.

    An invalid static size fails deep inside the graph, where the violated constraint is no longer
    known. `lower_model` is therefore called with those sizes dynamic, to collect the guards.
    """
    requested_shapes = {
        name: resolve_input_shapes({name: None}, {name: request})[name]
        for name, request in overrides.shapes.items()
    }
    # A 1 stays static, because it may broadcast.
    dynamic_shapes = {
        name: [1 if dim == 1 else "?" for dim in shape] for name, shape in requested_shapes.items()
    }
    try:
        graph = lower_model(dataclasses.replace(overrides, shapes=dynamic_shapes))
    except LiteError:
        return
    inputs, guards, sizes = [], collect_guards(graph), {}
    for value in graph.inputs:
        shape: Shape | None = requested_shapes.get(value.name, requested_shapes.get(""))
        if shape is None or len(shape) != value.rank or any(isinstance(x, Extent) for x in shape):
            continue
        dims = list(value.shape)
        for axis, (dim, size) in enumerate(zip(value.shape, shape, strict=True)):
            if isinstance(dim, int) and dim != size:  # The weights allow only one size.
                dims[axis] = make_dynamic_dim(f"{value.name}.{axis}")
                guards.append(Guard(dims[axis] - dim, True, f"it must be {dim}, but is {size}"))
            if isinstance(dims[axis], Extent) and isinstance(size, int):
                sizes[str(dims[axis])] = size
        inputs.append(dataclasses.replace(value, shape=tuple(dims)))
    guards = [
        x for x in guards if all(symbol.name in sizes for symbol in get_symbols(x.expression))
    ]
    if find_violated_guards(guards, sizes):
        raise InputError(f"--input-shape: {GuardViolation(inputs, guards, sizes)}")
