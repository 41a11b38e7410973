"""The target that generates OpenCL kernels for one model and one device, usually a GPU."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from lite.dtypes import DType
from lite.errors import InputError, UnsupportedError, require_extra
from lite.ir.graph import Graph
from lite.runtime.executable import Executable
from lite.target import Target
from lite.tensor.storage import Storage

if TYPE_CHECKING:
    from lite_targets.opencl.device import Device

StorageKind: TypeAlias = Literal["auto", "buffers", "images"]
STORAGE_KINDS = get_args(StorageKind)


@dataclass(frozen=True)
class OpenClTarget(Target):
    """`device` is an index or part of a name from `lite targets`; the default is the first GPU.

    `storage` of `auto` uses images unless the device is a CPU, which only emulates them. `half`
    stores weights and tensors as float16 where they fit. `tune` searches tiles and work-group
    shapes for the layers that have not been tuned on this device, and caches the results.
    """

    name = "opencl"

    device: int | str | None = None
    _: KW_ONLY
    storage: StorageKind = "auto"
    half: bool = False
    tune: bool = False

    def __post_init__(self) -> None:
        if self.storage not in STORAGE_KINDS:
            raise InputError(f"storage must be one of {STORAGE_KINDS}, got {self.storage!r}")

    def obstacle(self) -> str | None:
        try:
            self.open_device()
        except UnsupportedError as error:
            return str(error)
        return None

    def describe(self) -> str:
        """Return a line for each device, starting with the selected one."""
        try:
            selected = self.open_device().handle
        except UnsupportedError:
            return "GPUs, through OpenCL"
        return "\n".join(_import_device_module().describe_devices(first=selected))

    def open_device(self) -> Device:
        """Return the selected device. Raises `UnsupportedError` if it is unavailable."""
        return _import_device_module().find_device(self.device)

    def compile(self, graph: Graph) -> Executable:
        device = self.open_device()
        from lite_targets.offload import offload
        from lite_targets.opencl.kernels import get_unsupported_reason
        from lite_targets.opencl.plan import CompileOptions
        from lite_targets.opencl.program import Program

        is_exact = any(x.quantization for x in graph.list_values() if not x.is_constant) or any(
            node.op.get_attributes().get(name)
            for node in graph.nodes
            for name in ("is_reproducible", "quantizes_inputs")
        )
        options = CompileOptions(self._can_use_images(device), self.half, self.tune, is_exact)
        programs = []

        def compile_partition(partition: Graph) -> Program:
            programs.append(Program(partition, device, options))
            return programs[-1]

        executable = offload(
            graph,
            self.name,
            lambda node: get_unsupported_reason(node, device.properties),
            compile_partition,
        )
        if not programs:
            first = executable.placement[0]
            raise UnsupportedError(
                f"no node of the model can run on OpenCL (the first, {first.name!r}: "
                f"{first.reason}): use the cpu target"
            )
        return executable

    def allocate(self, dims: Sequence[int], dtype: DType) -> Storage:
        device = self.open_device()
        from lite_targets.opencl.storage import BufferStorage, ImageStorage
        from lite_targets.opencl.tensors import Layout

        layout = Layout(tuple(dims) or (1,), dtype)
        is_image = self._can_use_images(device) and device.can_use_image(layout)
        return (ImageStorage if is_image else BufferStorage)(self, device, layout)

    def _can_use_images(self, device: Device) -> bool:
        return not device.properties.is_cpu if self.storage == "auto" else self.storage == "images"


@functools.cache
def _import_device_module() -> ModuleType:
    """Import pyopencl, and configure the caches of pyopencl and PoCL.

    pyopencl's cache fails if it is corrupt or the disk is full, so it is disabled. PoCL requires a
    writable cache directory.
    """
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    with require_extra("opencl", "the opencl target"):
        from lite_targets.cache import make_fallback_cache_home
        from lite_targets.opencl import device
    if directory := make_fallback_cache_home():
        os.environ.setdefault("POCL_CACHE_DIR", directory)
    return device
