"""Finding OpenCL devices, and building programs and allocating memory on them."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyopencl as cl

from lite.dtypes import Array, DType
from lite.errors import MemoryLimitError, UnsupportedError
from lite.system.forking import check_owner_process
from lite.system.memory import ALIGNMENT
from lite_targets.opencl import cache
from lite_targets.opencl.tensors import Layout
from lite_targets.opencl.tiling import DeviceProperties

_CHANNEL_TYPES: dict[DType, int] = {
    np.dtype(np.float32): cl.channel_type.FLOAT,
    np.dtype(np.float16): cl.channel_type.HALF_FLOAT,
    np.dtype(np.int8): cl.channel_type.SIGNED_INT8,
    np.dtype(np.uint8): cl.channel_type.UNSIGNED_INT8,
}
_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
# Enough for the largest fusion group. Only the embedded profile may have fewer.
_MIN_IMAGE_ARGUMENTS = 32
_MAX_LOG_LENGTH = 2000
# Results depend on both. Only the embedded profile may lack them.
_REQUIRED_FLOAT_FEATURES = ("ROUND_TO_NEAREST", "INF_NAN")
_RUSTICL_HINT = (
    "Mesa's Rusticl exposes a GPU only if RUSTICL_ENABLE names its driver, "
    "such as RUSTICL_ENABLE=panfrost for a Mali or RUSTICL_ENABLE=freedreno for an Adreno"
)


@functools.cache
def _get_driver_pid() -> int:
    """Return the PID that first used OpenCL. A forked child would hang in the driver."""
    return os.getpid()


def _check_driver_process() -> None:
    check_owner_process(_get_driver_pid(), "the OpenCL driver")


def _list_platforms() -> list[Any]:
    _check_driver_process()
    try:
        return cl.get_platforms()
    except cl.Error:
        return []


def _list_platform_devices(platform: Any) -> list[Any]:
    try:
        return [
            handle
            for handle in platform.get_devices()
            if handle.available and handle.compiler_available
        ]
    except cl.Error:  # One driver without its hardware must not hide the others.
        return []


def _list_hints() -> list[str]:
    """Return a hint on enabling Rusticl if Mesa is installed and exposes no device."""
    mesa = [x for x in _list_platforms() if "mesa" in x.vendor.lower()]
    return [_RUSTICL_HINT] if mesa and not any(map(_list_platform_devices, mesa)) else []


def list_devices() -> list[Any]:
    """Return the devices of all platforms that can build kernels, GPUs first."""
    if not (platforms := _list_platforms()):
        raise UnsupportedError(
            "no OpenCL driver is installed: install the one for your GPU, "
            "or pocl-opencl-icd to try OpenCL on the CPU"
        )
    devices = [device for platform in platforms for device in _list_platform_devices(platform)]
    if not devices:
        names = ", ".join(platform.name for platform in platforms)
        permission_hint = (
            "check the GPU's permissions, which often require the group video or render"
        )
        hints = "; ".join([*_list_hints(), permission_hint])
        raise UnsupportedError(f"the OpenCL drivers ({names}) find no device: {hints}")
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


def describe_devices(first: Any = None) -> list[str]:
    """Return a line for each device, starting with `first`, and hints about hidden devices."""
    devices = sorted(enumerate(list_devices()), key=lambda pair: pair[1] != first)
    return [
        f"opencl:{index} {device.name.strip()} ({device.platform.name} {device.driver_version}, "
        f"{'CPU' if _is_cpu(device) else 'GPU'}, {device.global_mem_size >> 20:,} MiB)"
        for index, device in devices
    ] + _list_hints()


def find_device(selector: int | str | None) -> Device:
    """Open the device whose index is `selector`, or whose device or platform name contains it."""
    text = str(0 if selector is None else selector).lower()
    for index, device in enumerate(list_devices()):
        name = f"{device.name} {device.platform.name}".lower()
        if text == str(index) if text.lstrip("-").isdecimal() else text in name:
            return _open_device(device)
    descriptions = "; ".join(describe_devices())
    raise UnsupportedError(f"there is no OpenCL device {selector!r}; choose from {descriptions}")


@functools.cache
def _open_device(handle: Any) -> Device:
    with translate_cl_errors(handle.name.strip()):
        return Device(handle)


def _is_cpu(handle: Any) -> bool:
    return bool(handle.type & cl.device_type.CPU and not handle.type & cl.device_type.GPU)


@contextmanager
def translate_cl_errors(name: str) -> Iterator[None]:
    """Raise OpenCL errors on the device `name` as `MemoryLimitError` or `UnsupportedError`.

    Many drivers allocate lazily, so any call can report that memory is exhausted.
    """
    _check_driver_process()
    try:
        yield
    except cl.Error as error:
        if error.code in _OUT_OF_MEMORY:
            raise MemoryLimitError(f"the OpenCL device {name} is out of memory: {error}") from error
        raise UnsupportedError(
            f"the OpenCL device {name} failed: {str(error)[:_MAX_LOG_LENGTH].strip()}"
        ) from error


class Device:
    """An OpenCL context, which all models and tensors on the device share."""

    def __init__(self, handle: Any) -> None:
        self.handle, self.name = handle, handle.name.strip()
        self._check_float_features()
        self.identity = (self.name, handle.version, handle.driver_version, handle.platform.version)
        self.context = cl.Context([handle])
        self.queue = cl.CommandQueue(self.context)
        self.properties = self._query_properties()

    def build_program(self, source: str) -> Any:
        """Build `source`, or load its binary from the cache."""
        options = ["-cl-std=CL1.2", "-w"]
        if self.properties.has_correct_rounding:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        entry = cache.get_entry_path("clbin", self.identity, options, source)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            if binary := cache.read_entry(entry):
                with suppress(cl.Error):
                    return cl.Program(self.context, [self.handle], [binary]).build(options)
            program = cl.Program(self.context, source).build(options, cache_dir=False)
        if entry:
            cache.write_entry(entry, program.binaries[0])
        return program

    def check_memory(self, max_block_bytes: int, total_bytes: int) -> None:
        """Raise `MemoryLimitError` if `max_block_bytes` or `total_bytes` exceeds its limit."""
        for scope, required, available in (
            ("in one block", max_block_bytes, self.properties.max_allocation_bytes),
            ("in total", total_bytes, self.properties.memory_bytes),
        ):
            if required > available:
                raise MemoryLimitError(
                    f"the OpenCL device {self.name} has too little memory: "
                    f"{required:,} bytes are required {scope}, and it allows {available:,}"
                )

    def create_buffer(self, size: int) -> Any:
        self.check_memory(size, size)
        flags = cl.mem_flags.ALLOC_HOST_PTR if self.properties.has_unified_memory else 0
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | flags, max(size, 1))

    def create_constant_buffer(self, contents: bytearray) -> Any:
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=contents or bytes(1))

    def create_image(self, dtype: DType, image_size: tuple[int, int]) -> Any:
        return cl.create_image(
            self.context, cl.mem_flags.READ_WRITE, _get_image_format(dtype), image_size
        )

    def can_use_image(self, layout: Layout) -> bool:
        """Return whether the device supports an image with the size and dtype of `layout`."""
        sizes = zip(layout.image_size, self.properties.max_image_size, strict=True)
        has_format = len(layout.shape) > 1 and layout.dtype in self.properties.image_types
        return has_format and all(0 < size <= limit for size, limit in sizes)

    def upload(self, queue: Any, buffer: Any, contents: Array, offset: int = 0) -> None:
        """Copy the bytes `contents` to `buffer` at `offset`. `contents` is reusable on return."""
        if contents.size and self.properties.has_unified_memory:
            with _map_buffer(queue, buffer, "WRITE_INVALIDATE_REGION", offset, contents) as view:
                view[...] = contents
        elif contents.size:
            cl.enqueue_copy(queue, buffer, contents, dst_offset=offset)

    def download(self, queue: Any, buffer: Any, contents: Array, offset: int = 0) -> None:
        """Copy from `buffer` at `offset` to the bytes `contents`, and wait for completion."""
        if contents.size and self.properties.has_unified_memory:
            with _map_buffer(queue, buffer, "READ", offset, contents) as view:
                contents[...] = view
        elif contents.size:
            cl.enqueue_copy(queue, contents, buffer, src_offset=offset)

    def _check_float_features(self) -> None:
        missing = [
            f"CL_FP_{name}"
            for name in _REQUIRED_FLOAT_FEATURES
            if not self.handle.single_fp_config & getattr(cl.device_fp_config, name)
        ]
        if missing:
            raise UnsupportedError(
                f"the OpenCL device {self.name} lacks {' and '.join(missing)}, so its results "
                "would differ from those of other targets: use another device or the cpu target"
            )

    def _query_properties(self) -> DeviceProperties:
        handle, fp_config = self.handle, cl.device_fp_config
        has_images = handle.image_support and handle.max_read_image_args >= _MIN_IMAGE_ARGUMENTS
        image_kind = (self.context, cl.mem_flags.READ_WRITE, cl.mem_object_type.IMAGE2D)
        formats = cl.get_supported_image_formats(*image_kind) if has_images else []
        max_arguments = handle.max_parameter_size // 8
        return DeviceProperties(
            is_cpu=_is_cpu(handle),
            compute_unit_count=handle.max_compute_units,
            vector_width=max(4, handle.preferred_vector_width_float),
            has_fma=bool(handle.single_fp_config & fp_config.FMA),
            has_correct_rounding=bool(
                handle.single_fp_config & fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
            ),
            max_group_size=handle.max_work_group_size,
            max_group_shape=tuple(handle.max_work_item_sizes),
            max_argument_count=min(max_arguments, handle.max_read_image_args)
            if has_images
            else max_arguments,
            max_image_size=(handle.image2d_max_width, handle.image2d_max_height),
            image_types=frozenset(
                dtype for dtype in _CHANNEL_TYPES if _get_image_format(dtype) in formats
            ),
            alignment=max(handle.mem_base_addr_align // 8, ALIGNMENT),
            max_allocation_bytes=handle.max_mem_alloc_size,
            memory_bytes=handle.global_mem_size,
            has_unified_memory=bool(handle.host_unified_memory),
        )


def _get_image_format(dtype: DType) -> Any:
    return cl.ImageFormat(cl.channel_order.RGBA, _CHANNEL_TYPES[dtype])


@contextmanager
def _map_buffer(
    queue: Any, buffer: Any, access: str, offset: int, template: Array
) -> Iterator[Array]:
    """Map `buffer` at `offset` as an array with the shape and dtype of `template`."""
    flags = getattr(cl.map_flags, access)
    view, _ = cl.enqueue_map_buffer(queue, buffer, flags, offset, template.shape, template.dtype)
    with view.base:
        yield view
