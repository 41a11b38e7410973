"""The target that offloads int8 convolutions and fully connected layers to a `Device`."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from lite.errors import InputError, UnsupportedError
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.runtime.compiled_control import CompiledControl
from lite.runtime.executable import Executable
from lite.steps import Delegate
from lite.target import Target
from lite_targets.fpga.device import (
    COMMAND,
    Capabilities,
    Device,
    DeviceError,
    DeviceTimeoutError,
    Heap,
)
from lite_targets.fpga.layers import Layer, LayerSelector
from lite_targets.fpga.software import SoftwareDevice
from lite_targets.fpga.tiling import ModelMemory
from lite_targets.offload import offload

__all__ = [
    "COMMAND",
    "Capabilities",
    "Device",
    "DeviceError",
    "DeviceTimeoutError",
    "FpgaTarget",
    "Heap",
    "SoftwareDevice",
    "find_device",
]

ENTRY_POINT_GROUP = "edgelite.devices"
_OPEN_DEVICES: WeakValueDictionary[str, Device] = WeakValueDictionary()
_OPEN_LOCK = threading.RLock()


def find_device(name: str) -> Device:
    """Open the device `name`: `software`, the path of a UIO device, or an entry point.

    An open device is reused while it is referenced. Two instances would allocate the same memory.
    """
    if name == "software":
        return SoftwareDevice()
    with _OPEN_LOCK:
        device = _OPEN_DEVICES[name] = _OPEN_DEVICES.get(name) or _open_device(name)
    return device


def _open_device(name: str) -> Device:
    if name.startswith("/"):
        from lite_targets.fpga.uio import open_uio

        return open_uio(name)
    from importlib.metadata import entry_points

    entries = entry_points(group=ENTRY_POINT_GROUP)
    if name not in entries.names:
        names = ", ".join(["software", *sorted(entries.names)])
        raise UnsupportedError(
            f"there is no FPGA device {name!r}; choose from {names}, or a path such as /dev/uio0"
        )
    return entries[name].load()()


@dataclass(frozen=True)
class _PendingPartition(Delegate):
    """A placeholder for a partition, until the total weight size is known and allocated."""

    subgraph: Graph


class FpgaTarget(Target):
    """Runs layers on `device`, which may take `timeout` seconds per batch of commands."""

    name = "fpga"

    def __init__(self, device: Device | str = "software", timeout: float = 10.0) -> None:
        if not timeout > 0:
            raise InputError(f"timeout must be a positive number of seconds, got {timeout}")
        self.device = find_device(device) if isinstance(device, str) else device
        self.timeout = timeout

    def describe(self) -> str:
        capabilities = self.device.capabilities()
        memory_bytes = capabilities.memory_bytes
        return f"int8 layers on the device {capabilities}, with {memory_bytes:,} bytes of memory"

    def compile(self, graph: Graph) -> Executable:
        capabilities = self.device.capabilities()
        selector = LayerSelector(capabilities)
        partitioned = offload(graph, self.name, selector.select_layer, _PendingPartition)
        if not selector.weight_bytes:
            return partitioned
        model_memory = ModelMemory(self.device, selector.weight_bytes, self.timeout)
        expanded = _expand_partitions(
            partitioned.graph, lambda node: Layer(node, capabilities, model_memory)
        )
        return Executable(self.name, expanded, partitioned.placement, partitioned.guards)


def _expand_partitions(graph: Graph, make_layer: Callable[[Node], Layer]) -> Graph:
    """Replace each partition by a node per layer, so that the arena plans the intermediates."""
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, _PendingPartition):
            nodes += [
                Node(x.name, make_layer(x), x.inputs[:1], x.outputs) for x in node.op.subgraph.nodes
            ]
        elif isinstance(node.op, CompiledControl):
            nodes.append(
                replace(node, op=node.op.map_subgraphs(lambda x: _expand_partitions(x, make_layer)))
            )
        else:
            nodes.append(node)
    return replace(graph, nodes=nodes)
