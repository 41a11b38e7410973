"""Planning a partition for one set of dimension values: its kernels and its memory."""

from __future__ import annotations

import dataclasses
from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import Any

from lite.dtypes import FLOAT16
from lite.ir.extent import SymbolValues
from lite.ir.fusion import find_fusion_groups
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.limits import check_element_count
from lite.ops.movement import Reshape
from lite_targets.opencl.device import Device
from lite_targets.opencl.kernel import KernelConfig, list_operands
from lite_targets.opencl.launch import ConstantBuffer, KernelLaunch, build_program, generate_launch
from lite_targets.opencl.memory import Lifetime, MemoryPlan
from lite_targets.opencl.precision import find_float16_values
from lite_targets.opencl.tensors import Layout
from lite_targets.opencl.tuning import select_tuning


@dataclass(frozen=True)
class CompileOptions:
    """The target's options, resolved for one model and one device."""

    images: bool
    half: bool
    tune: bool
    is_exact: bool
    """Whether the model is quantized, so that an error of one ULP could change an output byte."""


@dataclass(frozen=True)
class Plan:
    """A plan that predictors share. `io_values` is the partition's inputs, then its outputs."""

    io_values: list[Value]
    launches: list[KernelLaunch]
    program: Any
    memory: MemoryPlan


def make_plan(
    device: Device,
    partition: Graph,
    sizes: SymbolValues,
    options: CompileOptions,
    uploaded: MutableMapping[bytes, ConstantBuffer],
) -> Plan:
    """Plan the memory of `partition` for `sizes`, then generate and build its kernels."""
    graph = _specialize_shapes(partition, sizes)
    fusion_groups = find_fusion_groups(graph, lambda node: not _is_copying_reshape(node))
    layouts = _assign_layouts(
        device, graph, [fusion_group[-1].output for fusion_group in fusion_groups], options
    )
    owners = {value: value for value in layouts}
    lifetimes = dict.fromkeys(graph.inputs, Lifetime(0, 0))
    kernel_groups = []
    for step, fusion_group in enumerate(fusion_groups):
        result = fusion_group[-1].output
        for owner in map(owners.__getitem__, list_operands(fusion_group)):
            lifetimes[owner] = lifetimes[owner]._replace(last=step)
        if _is_view(fusion_group[0], layouts):
            owners[result] = owners[fusion_group[0].inputs[0]]
        else:
            lifetimes[result] = Lifetime(step, step)
            kernel_groups += [fusion_group] if result.size else []
    for owner in map(owners.__getitem__, graph.outputs):
        lifetimes[owner] = lifetimes[owner]._replace(last=len(fusion_groups))
    memory = MemoryPlan(device.properties, layouts, lifetimes, owners)
    device.check_memory(memory.arena_bytes, memory.total_bytes)
    config = KernelConfig(device.properties, layouts, options.is_exact, options.half)
    launches = []
    for fusion_group in kernel_groups:
        tuning = select_tuning(device, config, fusion_group, options.tune)
        launches.append(generate_launch(device, config, fusion_group, tuning, uploaded))
    constant_bytes = sum(constants.size for constants in uploaded.values())
    device.check_memory(memory.arena_bytes, memory.total_bytes + constant_bytes)
    program = build_program(device, launches) if launches else None
    return Plan([*graph.inputs, *graph.outputs], launches, program, memory)


def _specialize_shapes(graph: Graph, sizes: SymbolValues) -> Graph:
    """Return a copy of `graph` in which `sizes` replaces the dynamic dimensions."""
    static_values = {
        x: dataclasses.replace(x, shape=x.evaluate_shape(sizes)) for x in graph.list_values()
    }
    for value in static_values.values():
        check_element_count(value.evaluate_shape({}), repr(value.name))  # Kernels index with int32.

    def map_values(values: list[Value]) -> list[Value]:
        return [static_values[value] for value in values]

    nodes = [
        Node(n.name, n.op.bind_dims(sizes), map_values(n.inputs), map_values(n.outputs))
        for n in graph.nodes
    ]
    return Graph(map_values(graph.inputs), map_values(graph.outputs), nodes)


def _assign_layouts(
    device: Device, graph: Graph, results: list[Value], options: CompileOptions
) -> dict[Value, Layout]:
    """Return the layouts of the inputs and `results`. Graph I/O keeps the host's layout."""
    io_values = {*graph.inputs, *graph.outputs}
    float16_values = find_float16_values(graph) - io_values if options.half else set()
    layouts = {}
    for value in (*graph.inputs, *results):
        layout = Layout(
            value.evaluate_shape({}) or (1,), FLOAT16 if value in float16_values else value.dtype
        )
        is_image = options.images and value not in io_values and device.can_use_image(layout)
        layouts[value] = layout._replace(is_image=is_image)
    return layouts


def _is_copying_reshape(node: Node) -> bool:
    op = node.op
    return (
        isinstance(op, Reshape) and op.can_copy_quantized(node) and not node.inputs[0].is_constant
    )


def _is_view(node: Node, layouts: dict[Value, Layout]) -> bool:
    """Return whether the output of `node` can alias its input, and so needs no kernel."""
    if not _is_copying_reshape(node):
        return False
    source, result = layouts[node.inputs[0]], layouts[node.output]
    return source.dtype == result.dtype and not (source.is_image or result.is_image)
