"""The passes from a graph to an LLVM module, in order."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lite.ir.extent import Extent, Symbol
from lite.ir.graph import Graph
from lite.ir.meta import Guard
from lite.ir.scopes import (
    collect_shape_symbols,
    collect_symbols,
    iterate_node_dims,
    list_defined_symbols,
)
from lite.ir.value import Value
from lite.ir.verifier import list_graphs
from lite_targets.codegen.dead_channels import remove_dead_channels
from lite_targets.cpu.compiler.codegen.driver import GroupCall
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.isa import select_isa
from lite_targets.cpu.compiler.kernels.stage import Stage
from lite_targets.cpu.compiler.lowering import lower_program
from lite_targets.cpu.compiler.planning.float16 import convert_to_float16
from lite_targets.cpu.compiler.planning.instructions import Instruction
from lite_targets.cpu.compiler.planning.layout import Layout
from lite_targets.cpu.compiler.planning.memory_schedule import schedule_for_memory
from lite_targets.cpu.compiler.planning.schedule import schedule_stages
from lite_targets.cpu.compiler.planning.views import Buffer
from lite_targets.cpu.compiler.program.entry_points import ProgramCompiler
from lite_targets.cpu.cpus import Cpu
from lite_targets.cpu.runtime.frame import Slot
from lite_targets.cpu.runtime.program import SegmentGuard


class GeneratedModule(NamedTuple):
    """An LLVM module with `resize`, `run` and possibly `worker`, and what its caller must know."""

    module_builder: ModuleBuilder
    tensors: list[Value]
    """The inputs, the state tensors and the outputs, in the order of their frame slots."""
    input_symbols: list[Symbol]
    """The symbols that the caller sets, in the slots after the tensors."""
    data_symbols: list[Symbol]
    """The symbols that the program defines, in the slots after those."""
    output_dim_slots: dict[Extent, int]
    """The frame slot of each dynamic dimension of the outputs."""
    layout: Layout
    guards: list[SegmentGuard]
    profile_units: list[tuple[GroupCall | None, list[str]]]
    is_parallel: bool
    sets_status: bool
    """Whether `run` may pause or fail."""


def generate_module(
    graph: Graph,
    cpu: Cpu,
    guards: Sequence[Guard] = (),
    submit_unit: Callable[[str], None] | None = None,
) -> GeneratedModule:
    """Emit LLVM IR for `cpu` that checks `guards` and computes `graph`, for `submit_unit`."""
    isa = select_isa(cpu)
    # Integer kernels are fastest on whole vectors of bytes.
    graph = remove_dead_channels(graph, 4 if isa.is_bare_metal else 4 * isa.lanes)
    graph = convert_to_float16(graph) if isa.has_float16_arithmetic else graph
    items, tensors, output_views = lower_program(graph, guards, isa)
    nodes = [node for subgraph in list_graphs(graph) for node in subgraph.nodes]
    data_symbols = [symbol for node in nodes for symbol in list_defined_symbols(node.op)]
    used_symbols = collect_symbols(dim for node in graph.nodes for dim in iterate_node_dims(node))
    used_symbols |= collect_shape_symbols(graph.inputs)
    input_symbols = sorted(used_symbols.difference(data_symbols))
    module_builder = ModuleBuilder(isa, Slot.FIRST_TENSOR + len(tensors), submit_unit)
    for symbol in (*input_symbols, *data_symbols):
        module_builder.get_symbol_slot(symbol)
    first_output_slot = Slot.FIRST_TENSOR + len(tensors) - len(output_views)
    compiler = ProgramCompiler(
        module_builder,
        schedule_for_memory(items) if isa.is_bare_metal else schedule_stages(items, cpu),
        dict(enumerate(output_views, first_output_slot)),
        _find_overwritable_inputs(graph, items) if cpu.overwrites_inputs else (),
    )
    compiler.compile_entry_points()
    module_builder.flush_unit()
    return GeneratedModule(
        module_builder=module_builder,
        tensors=tensors,
        input_symbols=input_symbols,
        data_symbols=data_symbols,
        output_dim_slots=compiler.output_dim_slots,
        layout=compiler.layout,
        guards=compiler.segments.guards,
        profile_units=compiler.profile_units,
        is_parallel=compiler.dispatcher.is_parallel,
        sets_status=compiler.sets_status,
    )


def _find_overwritable_inputs(graph: Graph, items: Sequence[Stage | Instruction]) -> list[Buffer]:
    """Return the buffers of the real-valued inputs that `items` read, if `graph` is static."""
    if not all(value.is_static for value in (*graph.inputs, *graph.outputs)):
        return []
    slots = {slot for slot, value in enumerate(graph.inputs) if value.real_dtype.kind == "f"}
    buffers = dict.fromkeys(view.buffer for item in items for view in item.views)
    return [buffer for buffer in buffers if buffer.slot in slots]
