"""A model to verify, its inputs, and the expected results from the desktop's NumPy target."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lite import Executable, InputError, MissingArgumentError, Predictor
from lite.dtypes import Array
from lite.format import ModelSource, read_model
from lite.inputs.constraints import find_input_constraints
from lite.inputs.dimensions import choose_dimensions
from lite.inputs.random_inputs import InputShapes, find_accepted_inputs, generate_sample_inputs
from lite.ir.extent import get_bounds
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.random_state import is_random_state
from lite.ir.value import Value
from lite.ops.movement import Reshape
from lite.runtime.io_binding import Tensors
from lite.runtime.loader import add_path_context
from lite_tools.board.artifact import bind_inputs
from lite_tools.board.comparison import Expectation, find_probabilities, get_tolerances
from lite_tools.timing import add_default_shapes

# A bug in the handling of state is observable only from the second run on.
_DEFAULT_STEP_COUNT = 8
_PROMPT_TOKEN_COUNT = 8


@dataclass(frozen=True)
class VerificationCase:
    """The board runs `model_under_test`, and the desktop runs `reference`, both on each of `steps`.

    `model_under_test` is None for a `.litex` file, whose inner values cannot be exposed.
    """

    model_under_test: Graph | None
    reference: Graph
    steps: Sequence[Tensors]
    """The inputs of consecutive runs, between which the state is kept."""
    tolerance: float | None
    has_rounding_flip: bool = False
    """Whether the board is known to round some inexact float to the adjacent integer."""
    near_ties: tuple[str, ...] = ()
    """The selections that read the board's operands on the desktop too."""
    substituted: Graph | None = None
    """`reference` with those operands as constants. It computes the expectations, if it exists."""

    @staticmethod
    def from_model(
        model: ModelSource,
        is_compiled: bool,
        reference: ModelSource | None,
        inputs: Any,
        shapes: InputShapes | None,
        tolerance: float | None,
        step_count: int | None = None,
    ) -> VerificationCase:
        """Return the case for the arguments of `Board.verify`."""
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise InputError(
                f"the tolerance must be a finite, nonnegative fraction, got {tolerance}"
            )
        if step_count is not None and step_count < 1:
            raise InputError(f"the step count must be at least 1, got {step_count}")
        model_under_test = None if is_compiled else _read_graph(model)
        if (graph := model_under_test if reference is None else _read_graph(reference)) is None:
            raise MissingArgumentError("a .litex file needs its .lite file as the --reference")
        executable = Executable.from_graph(graph)
        has_state = any(x.persistent and not is_random_state(x) for x in graph.list_values())
        step_indices = range(step_count or (_DEFAULT_STEP_COUNT if has_state else 1))
        if inputs is None and executable.has_attention_cache:
            step_inputs = _generate_decoder_steps(executable, shapes or {}, len(step_indices))
        elif inputs is None:
            arrays = _generate_inputs(executable, add_default_shapes(executable, shapes or {}))
            # Rotating the elements varies the inputs, and keeps every value valid.
            step_inputs = [
                [np.roll(x, step).reshape(x.shape) for x in arrays] for step in step_indices
            ]
        else:
            step_inputs = [inputs for _ in step_indices]
        steps = [bind_inputs(executable, item) for item in step_inputs]
        return VerificationCase(model_under_test, graph, steps, tolerance)

    def substitute_operands(
        self, node_name: str, arrays: Sequence[Array | None]
    ) -> VerificationCase:
        """Return the case in which the reference's node `node_name` reads `arrays`, if not None."""
        nodes = []
        for node in (self.substituted or self.reference).nodes:
            if node.name == node_name:
                node = replace(node, inputs=list(node.inputs))
                for index, (value, array) in enumerate(zip(node.inputs, arrays, strict=True)):
                    if array is not None:
                        name, node.inputs[index] = f"{node_name}:board:{index}", replace(value)
                        source = Value.from_array(name, array.ravel(), value.quantization)
                        nodes.append(
                            Node(name, Reshape(value.shape), [source], [node.inputs[index]])
                        )
            nodes.append(node)
        reference = replace(self.reference, nodes=nodes)
        return replace(self, substituted=reference, near_ties=(*self.near_ties, node_name))

    def compute_expectations(self, values: Sequence[Value]) -> Iterator[list[Expectation]]:
        """Run the reference, and yield the expectations for its `values` after each run."""
        graph = self.reference
        value_tolerances = get_tolerances(graph, self.tolerance, self.has_rounding_flip)
        probability_values = find_probabilities(graph)
        with Predictor(
            Executable.from_graph(expose_values(self.substituted or graph, values))
        ) as predictor:
            for inputs in self.steps:
                yield [
                    Expectation(
                        value, array, value_tolerances.get(value), value in probability_values
                    )
                    for value, array in zip(values, predictor.run(inputs), strict=False)
                ]


def _read_graph(source: ModelSource) -> Graph:
    with add_path_context(source):
        return read_model(source)


def expose_values(graph: Graph, values: Sequence[Value]) -> Graph:
    """Return a copy of `graph` with `values` as its first outputs."""
    return replace(graph, outputs=[*dict.fromkeys([*values, *graph.outputs])])


def _generate_decoder_steps(
    executable: Executable, shapes: InputShapes, step_count: int
) -> list[list[Array]]:
    """Return a short prompt with `shapes`, and then steps with the smallest inputs.

    The tokens are random, since attention over equal tokens does not depend on its weights.
    """
    specs, random = executable.parameters, np.random.default_rng(0)
    prompt_shape = (1, min(_PROMPT_TOKEN_COUNT, get_bounds(specs[0].shape[-1])[1]))
    smallest_shapes = {x.name: [get_bounds(dim)[0] for dim in x.shape] for x in specs}
    steps = [generate_sample_inputs(specs, {specs[0].name: prompt_shape, **shapes})]
    steps += [generate_sample_inputs(specs, smallest_shapes) for _ in range(1, step_count)]
    vocabulary_size = get_bounds(executable.results[0].shape[-1])[0]
    for token_ids, *_ in steps:
        token_ids[...] = random.integers(vocabulary_size, size=token_ids.shape)
    return steps


def _generate_inputs(executable: Executable, shapes: InputShapes) -> list[Array]:
    """Return random inputs that `executable` accepts.

    An unbounded dimension that `shapes` does not set gets the first size that the model accepts.
    Floats are rounded to 255 levels, so that they compress for the transfer.
    """
    specs, candidates = executable.parameters, []
    pairs = zip(executable.graph.inputs, specs, strict=False)
    if unbounded := [value for value, spec in pairs if spec.largest_shape(first_axis=1) is None]:
        candidates = [
            {x.name: x.evaluate_shape(sizes) for x in unbounded}
            for sizes in choose_dimensions(executable)
        ]
    choices = [{**candidate, **shapes} for candidate in candidates or [{}]]
    with Predictor(executable) as predictor:
        inputs = find_accepted_inputs(
            predictor.run, specs, choices, find_input_constraints(executable.graph)
        )
    return [
        np.asarray(np.rint(x * 127) / 127, x.dtype) if x.dtype.kind == "f" else x for x in inputs
    ]
