"""The code generator. Only this package needs llvmlite; its programs run without it."""

import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from lite.dtypes import UINT8
from lite.errors import UnsupportedError
from lite.ir.extent import Extent
from lite.ir.graph import Graph
from lite.ir.meta import Guard
from lite.ir.operator import Node
from lite.ir.scopes import BEFORE_FIRST_NODE, SymbolDefinitions
from lite.ir.verifier import list_graphs, verify_graph
from lite.partition import Placement, is_control_node, make_placement, partition
from lite.runtime.executable import Executable
from lite.steps import Delegate
from lite_targets.cpu.compiler.generate import GeneratedModule, generate_module
from lite_targets.cpu.compiler.lowering import get_unsupported_reason
from lite_targets.cpu.compiler.lowering.program import list_state_values
from lite_targets.cpu.compiler.output.link import link_image
from lite_targets.cpu.compiler.output.llvm import UnitCompiler
from lite_targets.cpu.cpus import Cpu
from lite_targets.cpu.llvm_pool import LlvmPool
from lite_targets.cpu.runtime.delegates import ModelProgram, PartitionProgram
from lite_targets.cpu.runtime.program import NO_FUNCTION, Program


def compile_graph(graph: Graph, cpu: Cpu) -> Executable:
    """Compile `graph` for `cpu`: to one program, or to partitions if some nodes need NumPy."""
    return compile_variants(graph, [cpu])[0]


def compile_variants(graph: Graph, cpus: Sequence[Cpu]) -> list[Executable]:
    """Like `compile_graph`, for each of `cpus`. LLVM compiles one while the next is emitted."""
    guards, executables = verify_graph(graph), []
    if find_unsupported_node(graph):
        for cpu in cpus:
            compile_part = functools.partial(compile_partition, cpu=cpu)
            partitioned = partition(graph, "cpu", get_unsupported_reason, compile_part)
            executables.append(Executable("cpu", *partitioned, guards))
        return executables
    placement = [make_placement(node, "cpu") for node in graph.nodes]
    input_guards = SymbolDefinitions(graph).group_guards(guards)[BEFORE_FIRST_NODE]
    for program in map(ModelProgram, _compile_programs(graph, cpus, guards)):
        node = Node("cpu", program, [*graph.inputs, *list_state_values(graph)], graph.outputs)
        program_graph = Graph(graph.inputs, graph.outputs, [node], graph.metadata)
        executables.append(Executable("cpu", program_graph, placement, input_guards))
    return executables


def compile_partition(graph: Graph, cpu: Cpu) -> Delegate:
    """Compile the partition `graph`, whose guards its caller checks, to machine code for `cpu`."""
    return PartitionProgram(_compile_programs(graph, [cpu])[0])


def find_unsupported_node(graph: Graph) -> Node | None:
    """Return a node of `graph` or of its subgraphs that has no native code, if there is one."""
    nodes = (node for subgraph in list_graphs(graph) for node in subgraph.nodes)
    return next((x for x in nodes if not is_control_node(x) and get_unsupported_reason(x)), None)


def place_nodes(graph: Graph) -> list[Placement]:
    """Return where `compile_graph` would run each node of `graph`, without compiling."""
    if find_unsupported_node(graph):
        return partition(graph, "cpu", get_unsupported_reason, lambda _: Delegate())[1]
    return [make_placement(node, "cpu") for node in graph.nodes]


def generate_code(
    graph: Graph, cpu: Cpu, guards: Sequence[Guard], submit_unit: Callable[[str], None]
) -> GeneratedModule:
    """Call `generate_module`, and refuse sizes that `cpu` cannot address."""
    try:
        with _disable_garbage_collection():
            return generate_module(graph, cpu, guards, submit_unit)
    except OverflowError:
        raise UnsupportedError(
            f"a size or a stride is beyond the addresses of {cpu.name}, "
            f"which have {8 * cpu.pointer_bytes} bits"
        ) from None


def _compile_programs(
    graph: Graph, cpus: Sequence[Cpu], guards: Sequence[Guard] = ()
) -> list[Program]:
    with LlvmPool() as pool:
        compilers = {cpu: UnitCompiler(pool, cpu) for cpu in cpus}
        modules = {x: generate_code(graph, x, guards, compilers[x].submit_unit) for x in compilers}
        return [_link_program(graph, x, modules[x], compilers[x]) for x in cpus]


def _link_program(
    graph: Graph, cpu: Cpu, generated: GeneratedModule, compiler: UnitCompiler
) -> Program:
    module_builder = generated.module_builder
    constants = module_builder.constants.take_array()  # This overlaps with LLVM's work.
    image = link_image(compiler.collect_object())
    output_dims = [dim for value in graph.outputs for dim in value.shape if isinstance(dim, Extent)]
    return Program(
        cpu=cpu.name,
        architecture=cpu.architecture,
        features=cpu.features,
        code=np.frombuffer(image.code, UINT8),
        constants=constants,
        constants_boundaries=tuple(module_builder.constants.boundaries),
        resize_offset=image.symbols["resize"],
        run_offset=image.symbols["run"],
        worker_offset=image.symbols.get("worker", NO_FUNCTION),
        sets_status=generated.sets_status,
        slot_count=module_builder.slot_count,
        input_symbols=tuple(symbol.name for symbol in generated.input_symbols),
        data_symbols=tuple(symbol.name for symbol in generated.data_symbols),
        output_dim_slots=tuple(generated.output_dim_slots[dim] for dim in output_dims),
        errors=tuple(module_builder.errors),
        guards=tuple(generated.guards),
        profile_entries=tuple(
            (image.symbols[call.function.name], call.table_offset, len(names))
            if call
            else (NO_FUNCTION, 0, len(names))
            for call, names in generated.profile_units
        ),
        node_names=tuple(name for _, names in generated.profile_units for name in names),
    )


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Suspend the cyclic collector: it would scan the plan repeatedly, and find little."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
