"""Lowering of a Paddle program to a graph, with the LoD of its inputs and outputs."""

from collections.abc import Callable, Collection, Mapping, Sequence

from lite.dtypes import INT32, Array
from lite.errors import InputError, MalformedModelError, UnsupportedError
from lite.ir.extent import make_dynamic_dim
from lite.ir.graph import Graph
from lite.ir.value import Value
from lite.tensor.lod import LOD_SOURCE_KEY, get_offsets_name
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.error_context import (
    add_node_context,
    reject_unsupported_operators,
)
from lite_converter.frontends.common.io_overrides import IoOverrides, resolve_input_shapes
from lite_converter.frontends.paddle.context import LOWERINGS, ImportState, Lod, PaddleNode
from lite_converter.frontends.paddle.lowerings.quantization import apply_weight_scales
from lite_converter.frontends.paddle.lowerings.sequences import is_lod_consumer
from lite_converter.frontends.paddle.program import Operation, Program, Slots, decode_element_type

_MAX_LOD_LEVELS = 8


def import_program(
    program: Program,
    read_parameters: Callable[[Collection[str]], Mapping[str, Array]],
    overrides: IoOverrides,
) -> Graph:
    """Return the graph of `program` between the inputs and outputs in `overrides`.

    `read_parameters` receives the names of the variables in use, and returns at least the
    parameters among them.
    """
    cut = overrides.cut_graph(
        program.inputs,
        program.outputs,
        program.operations,
        Operation.list_input_names,
        Operation.list_output_names,
    )
    if not cut.outputs:
        raise MalformedModelError("an inference program must have a fetch operator, got none")
    reject_unsupported_operators(
        (op.kind, _get_node_name(op)) for op in cut.nodes if op.kind not in LOWERINGS
    )
    required_names = {*cut.outputs, *(name for op in cut.nodes for name in op.list_input_names())}
    state = ImportState(program.variables, program.paddle_major_version)
    importer = _Importer(state, read_parameters(required_names), overrides.inputs)
    inputs = _make_graph_inputs(
        program, cut.inputs, overrides, any(map(is_lod_consumer, cut.nodes))
    )
    offsets = [level for value in inputs for level in importer.add_input(value)]
    for operation in cut.nodes:
        with add_node_context(f"node {_get_node_name(operation)!r} ({operation.kind})"):
            importer.lower_node(importer.make_node(operation))
    return importer.build_graph([*inputs, *offsets], cut.outputs)


def _get_node_name(operation: Operation) -> str:
    """Return the name of the main output of `operation`, or its kind if it has no outputs."""
    main_names = next(filter(None, map(operation.outputs.get, ("Out", "Y", "Hidden"))), None)
    return next(iter(main_names or operation.list_output_names()), operation.kind)


def _make_graph_inputs(
    program: Program, names: Sequence[str], overrides: IoOverrides, needs_lod: bool
) -> list[Value]:
    """Return a value for each variable in `names`, with the shapes in `overrides` applied.

    If `needs_lod` is true and no input declares a LoD, each non-scalar input gets one level.
    """
    if unknown := [name for name in names if name not in program.variables]:
        raise InputError(f"the model declares no tensor type for {unknown}")
    variables = {name: program.variables[name] for name in names}
    declared = {
        name: [None if dim < 0 else dim for dim in variable.shape]
        for name, variable in variables.items()
    }
    shapes = resolve_input_shapes(declared, overrides.shapes)
    # PIR and some old exporters declare no LoD, even where an operator reads one.
    min_level_count = int(needs_lod and not any(v.lod_level > 0 for v in variables.values()))
    inputs = []
    for name, variable in variables.items():
        with add_node_context(f"the input {name!r}"):
            level_count = max(variable.lod_level, min_level_count) if shapes[name] else 0
            if level_count > _MAX_LOD_LEVELS:
                raise UnsupportedError(
                    f"lod_level must be at most {_MAX_LOD_LEVELS}, got {level_count}"
                )
            inputs.append(
                Value(
                    name, decode_element_type(variable.element), shapes[name], lod_level=level_count
                )
            )
    return inputs


class _Importer:
    """Lowers operations in program order, and tracks the current value of each variable.

    Assignments to `overridden_inputs` are discarded, since the caller supplies their values.
    """

    def __init__(
        self,
        state: ImportState,
        parameters: Mapping[str, Array],
        overridden_inputs: Collection[str],
    ) -> None:
        self.builder, self.state, self._overridden_inputs = Builder(), state, overridden_inputs
        self._parameters = {name: Value.from_array(name, x) for name, x in parameters.items()}
        self._values: dict[str, Value] = {}

    def add_input(self, value: Value) -> list[Value]:
        """Define the graph input `value`, and return one offsets input per LoD level."""
        names = [get_offsets_name(value.name, level) for level in range(value.lod_level)]
        levels = [Value(name, INT32, (make_dynamic_dim(name, low=1),)) for name in names]
        self._values[value.name] = value
        if levels:
            self.state.lods[value] = Lod(value.name, tuple(levels))
        return levels

    def make_node(self, operation: Operation) -> PaddleNode:
        """Return the node for `operation`, with the current values of its input variables."""
        input_names = _name_slots(operation.inputs, LOWERINGS[operation.kind].input_slots)
        slots = {
            slot: [self._get_value(name) for name in names] for slot, names in input_names.items()
        }
        return PaddleNode(operation, slots, self.state)

    def lower_node(self, node: PaddleNode) -> None:
        """Lower `node`, and assign its results to its output variables."""
        operation, lowering = node.operation, LOWERINGS[node.operation.kind]
        self.builder.scope = _get_node_name(operation)
        apply_weight_scales(node)
        lowered = node.lower(self.builder)
        assigned: dict[str, Value] = {}
        names = _name_slots(operation.outputs, lowering.output_slots)
        results = {lowering.output_slots[0]: lowered} if isinstance(lowered, Value) else lowered
        for slot, result in results.items():
            values = result if isinstance(result, list) else [result]
            if slot in names and len(names[slot]) != len(values):
                raise MalformedModelError(
                    f"the output {slot} must have {len(values)} variables, got {len(names[slot])}"
                )
            assigned.update(zip(names.get(slot, ()), values, strict=False))
        # An output that the lowering does not return must not keep its previous value.
        for name in operation.list_output_names():
            if name not in self._overridden_inputs:
                self._values.pop(name, None)
        for name, value in assigned.items():
            if name not in self._overridden_inputs:
                self._values[name] = value
            self.state.producers.setdefault(value, node)
            self._propagate_lod(node, value)

    def _propagate_lod(self, node: PaddleNode, result: Value) -> None:
        """Copy to `result` the LoD of the first input of `node` that has one and as many rows."""
        lods = self.state.lods
        for source in (value for values in node.slots.values() for value in values):
            if source in lods and source.shape[:1] == result.shape[:1]:
                lods.setdefault(result, lods[source])

    def build_graph(self, inputs: Sequence[Value], names: Sequence[str]) -> Graph:
        """Return the graph from `inputs` to the dequantized values of the variables `names`."""
        builder, values = self.builder, [self._get_value(name) for name in names]
        dequantized = [builder.requantize(value, value.real_dtype, None) for value in values]
        graph = builder.build_graph(inputs, list(zip(names, dequantized, strict=True)))
        for output, value in zip(graph.outputs, values, strict=True):
            input_name, levels = self.state.lods.get(value, ("", ()))
            output.lod_level = len(levels)
            if levels:
                graph.metadata[LOD_SOURCE_KEY + output.name] = input_name
        return graph

    def _get_value(self, name: str) -> Value:
        value = self._values.get(name) or self._parameters.get(name)
        if value is None:
            raise UnsupportedError(
                f"{name!r} is neither a parameter nor a supported output of an earlier node"
            )
        return value


def _name_slots(slots: Slots, names: Sequence[str]) -> Slots:
    """Return `slots` with PIR's slot indices replaced by the corresponding `names`."""
    names_by_index = dict(enumerate(names))
    return {names_by_index.get(slot, str(slot)): variables for slot, variables in slots.items()}
