"""Partitioning a graph between an accelerator and the CPU."""

from collections.abc import Callable

from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.verifier import verify_graph
from lite.partition import FALLBACK_TARGET, Placement, partition
from lite.runtime.executable import Executable
from lite.steps import Delegate
from lite_targets.codegen.dead_channels import remove_dead_channels
from lite_targets.cpu import CpuTarget

# Devices compute blocks of channels, so removing part of a block saves nothing.
_CHANNEL_MULTIPLE = 16


def offload(
    graph: Graph,
    target: str,
    refusal: Callable[[Node], str | None],
    compile_part: Callable[[Graph], Delegate],
) -> Executable:
    """Assign the nodes that `target` supports to it, and the rest to the cpu target or to NumPy.

    The arguments are those of `partition`. A node's placement has the reason of each target that
    rejected it, starting with the accelerator's.
    """
    guards = verify_graph(graph)
    graph = remove_dead_channels(graph, _CHANNEL_MULTIPLE)
    delegated, device_placement = partition(graph, target, refusal, compile_part)
    delegated, cpu_placement = _partition_for_cpu(delegated)
    remaining = iter(cpu_placement)
    placement = [
        _merge_placements(p, next(remaining)) if p.target == FALLBACK_TARGET else p
        for p in device_placement
    ]
    return Executable(target, delegated, placement, guards)


def _partition_for_cpu(graph: Graph) -> tuple[Graph, list[Placement]]:
    """Partition `graph` for the cpu target. Its compiler takes 38 MiB, so it is imported lazily."""
    cpu = CpuTarget()
    obstacle = cpu.obstacle()

    def get_unsupported_reason(node: Node) -> str | None:
        if obstacle:
            return obstacle
        from lite_targets.cpu.compiler import lowering

        return lowering.get_unsupported_reason(node)

    def compile_partition(subgraph: Graph) -> Delegate:
        from lite_targets.cpu import compiler

        return compiler.compile_partition(subgraph, cpu.find_cpu())

    return partition(graph, cpu.name, get_unsupported_reason, compile_partition)


def _merge_placements(first: Placement, second: Placement) -> Placement:
    """Return `second`, with the distinct reasons of both `first` and `second`."""
    reasons = dict.fromkeys(filter(None, (first.reason, second.reason)))
    return second._replace(reason="; ".join(reasons))
