"""Generating, building and enqueuing the kernels of fusion groups."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from lite.ir.extent import round_up
from lite.ir.operator import Node
from lite.ir.value import Value
from lite_targets.opencl.device import Device
from lite_targets.opencl.kernel import KernelBuilder, KernelConfig
from lite_targets.opencl.kernels import RULES
from lite_targets.opencl.tensors import SAMPLER
from lite_targets.opencl.tiling import Tuning, select_group_shape
from lite_targets.opencl.watchdog import check_iteration_count, split_grid

# A multiply-add that the driver contracted would round differently from the other targets.
_PREAMBLE = "#pragma OPENCL FP_CONTRACT OFF"


@dataclass(frozen=True)
class ConstantBuffer:
    """A kernel's weights and tables in device memory."""

    buffer: Any
    size: int


@dataclass(frozen=True)
class KernelLaunch:
    """A generated kernel with its arguments and grid, before memory is bound to it."""

    nodes: tuple[str, ...]
    source: str
    constants: ConstantBuffer
    arguments: tuple[Value, ...]
    grid_shape: tuple[int, ...]
    group_size: int
    group_width: int
    statement_count: int
    iteration_count: int

    @property
    def name(self) -> str:
        """The kernel's name: a hash of its source, so that identical layers share a kernel."""
        return f"k{hashlib.sha256(self.source.encode()).hexdigest()[:16]}"


def generate_launch(
    device: Device,
    config: KernelConfig,
    fusion_group: Sequence[Node],
    tuning: Tuning,
    uploaded: MutableMapping[bytes, ConstantBuffer],
) -> KernelLaunch:
    """Generate the kernel for `fusion_group`, and upload its constants unless in `uploaded`."""
    kernel = KernelBuilder(config, fusion_group, tuning)
    RULES.get_rule(fusion_group[0]).lower(kernel)
    digest, size = hashlib.sha256(kernel.constants).digest(), len(kernel.constants)
    if (constants := uploaded.get(digest)) is None:
        device.check_memory(size, size + sum(other.size for other in uploaded.values()))
        constants = uploaded[digest] = ConstantBuffer(
            device.create_constant_buffer(kernel.constants), size
        )
    kernel.constants.clear()  # A reference cycle delays the builder's collection.
    node_names = tuple(node.name for node in fusion_group)
    return KernelLaunch(
        node_names,
        kernel.format_source(),
        constants,
        tuple(kernel.arguments),
        kernel.grid_shape,
        tuning.group_size,
        kernel.group_width,
        kernel.statement_count,
        kernel.iteration_count,
    )


def build_program(device: Device, launches: Iterable[KernelLaunch]) -> Any:
    """Build one program for all `launches`, since each build has a high fixed cost."""
    kernels = {launch.name: launch.source for launch in launches}
    lines = [f"kernel void {name}{source}" for name, source in kernels.items()]
    has_images = any("image2d_t" in line for line in lines)
    return device.build_program("\n".join([_PREAMBLE, *[SAMPLER] * has_images, *lines]))


class BoundKernel:
    """A built kernel whose arguments are set. It is not thread-safe."""

    def __init__(
        self, device: Device, program: Any, launch: KernelLaunch, memory: Mapping[Value, Any]
    ) -> None:
        check_iteration_count(device.name, launch.iteration_count)
        self.nodes, self._kernel = launch.nodes, cl.Kernel(program, launch.name)
        # OpenCL does not keep a kernel's arguments alive.
        self._arguments = [launch.constants.buffer, *(memory[value] for value in launch.arguments)]
        for index, argument in enumerate(self._arguments):
            self._kernel.set_arg(index, argument)
        # A kernel that needs many registers has a lower work-group limit than its device.
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        max_items = min(launch.group_size, self._kernel.get_work_group_info(query, device.handle))
        self.group_shape = select_group_shape(
            device.properties, launch.grid_shape, max_items, launch.group_width
        )
        grid = tuple(map(round_up, launch.grid_shape, self.group_shape))
        self._ranges = split_grid(device.properties, grid, self.group_shape, launch.statement_count)

    def enqueue(self, queue: Any) -> list[Any]:
        """Enqueue the kernel on `queue`, and return the event of each launch."""
        events: list[Any] = []
        for offset, size in self._ranges:
            if events:
                queue.flush()  # Otherwise the driver may merge the launches into one job.
            events.append(
                cl.enqueue_nd_range_kernel(
                    queue, self._kernel, size, self.group_shape, global_work_offset=offset
                )
            )
        return events

    def measure_seconds(self, queue: Any) -> float:
        """Run the kernel on the profiling `queue`, and return its duration by the device clock."""
        events = self.enqueue(queue)
        cl.wait_for_events(events)
        return sum(event.profile.end - event.profile.start for event in events) * 1e-9


def create_profiling_queue(device: Device) -> Any:
    return cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
