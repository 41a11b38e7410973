"""The delegate for a partition on an OpenCL device, and the step that runs it."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from lite.dtypes import UINT8, Array
from lite.ir.extent import SymbolValues
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.runtime.context import SessionContext
from lite.steps import Delegate, ProfileUnit, Step
from lite_targets.opencl.device import Device, translate_cl_errors
from lite_targets.opencl.launch import BoundKernel, ConstantBuffer, create_profiling_queue
from lite_targets.opencl.plan import CompileOptions, Plan, make_plan

_MAX_CACHED_PLANS = 16


class Program(Delegate):
    """A compiled partition. Kernels have static shapes, so each set of sizes has its own plan."""

    op_name = "opencl_program"

    def __init__(self, graph: Graph, device: Device, options: CompileOptions) -> None:
        self.device = device
        self._lock = threading.RLock()  # A signal handler may run a clone during planning.
        uploaded: weakref.WeakValueDictionary[bytes, ConstantBuffer] = weakref.WeakValueDictionary()
        self._get_plan: Callable[[tuple[tuple[str, int], ...]], Plan]
        is_static = all(value.is_static for value in graph.list_values())
        if is_static and not any(node.op.list_extents() for node in graph.nodes):
            with translate_cl_errors(device.name):
                static_plan = make_plan(device, graph, {}, options, uploaded)
            self._get_plan = lambda sizes: static_plan  # Does not retain the host's weights.
        else:
            self._get_plan = functools.lru_cache(_MAX_CACHED_PLANS)(
                lambda sizes: make_plan(device, graph, dict(sizes), options, uploaded)
            )

    def get_plan(self, sizes: SymbolValues) -> Plan:
        """Return the plan for `sizes`, building it unless it is cached."""
        with self._lock:
            return self._get_plan(tuple(sizes.items()))

    def start(self, node: Node, threads: int, owner: object) -> Step:
        assert isinstance(owner, SessionContext)
        with translate_cl_errors(self.device.name):
            return DeviceStep(self, len(node.inputs), owner.device_bytes)


class DeviceStep:
    """Runs a `Program` with its own queue and arena. It blocks only on input and output copies."""

    def __init__(self, program: Program, input_count: int, device_bytes: dict[Step, int]) -> None:
        self._program, self._device, self._input_count = program, program.device, input_count
        self._device_bytes = device_bytes
        self._queue = cl.CommandQueue(program.device.context)
        self._arrays: dict[int, Array] = {}
        self._plan: Plan | None = None
        self._io_memory: list[Any] = []
        self._kernels: list[BoundKernel] = []

    def resize(self, sizes: SymbolValues) -> int:
        with translate_cl_errors(self._device.name):
            self._requested_plan = self._program.get_plan(sizes)
        self._device_bytes[self] = self._requested_plan.memory.total_bytes
        return 0

    def bind(self, workspace: Array) -> Callable[[], object]:
        with translate_cl_errors(self._device.name):
            if (plan := self._requested_plan) is not self._plan:
                self._release_memory()
                memory = plan.memory.allocate_memory(self._device)
                self._kernels = [
                    BoundKernel(self._device, plan.program, x, memory) for x in plan.launches
                ]
                self._io_memory, self._plan = [memory[value] for value in plan.io_values], plan
        return self._run_kernels

    def attach(self, slot: int, array: Array) -> None:
        self._arrays[slot] = array.reshape(-1).view(UINT8)

    def detach(self, slot: int) -> None:
        self._arrays.pop(slot, None)

    def parts(self) -> list[ProfileUnit]:
        units = [
            ProfileUnit(kernel.nodes, functools.partial(self._measure_kernel, kernel))
            for kernel in self._kernels
        ]
        return [
            ProfileUnit((), self._upload_inputs),
            *units,
            ProfileUnit((), self._download_outputs),
        ]

    def close(self) -> None:
        self._release_memory()
        self._arrays.clear()
        self._device_bytes.pop(self, None)

    def _release_memory(self) -> None:
        self._plan, self._io_memory, self._kernels = None, [], []

    def _run_kernels(self) -> None:
        self._upload_inputs()
        with translate_cl_errors(self._device.name):
            for kernel in self._kernels:
                kernel.enqueue(self._queue)
        self._download_outputs()

    def _upload_inputs(self) -> None:
        with translate_cl_errors(self._device.name):
            for slot in range(self._input_count):
                self._device.upload(self._queue, self._io_memory[slot], self._arrays[slot])

    def _download_outputs(self) -> None:
        with translate_cl_errors(self._device.name):
            for slot in range(self._input_count, len(self._io_memory)):
                self._device.download(self._queue, self._io_memory[slot], self._arrays[slot])

    @functools.cached_property
    def _profiling_queue(self) -> Any:
        return create_profiling_queue(self._device)

    def _measure_kernel(self, kernel: BoundKernel) -> float:
        with translate_cl_errors(self._device.name):
            self._queue.finish()
            return kernel.measure_seconds(self._profiling_queue)
