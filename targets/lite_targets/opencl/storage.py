"""The storage of a `TensorLite` on an OpenCL device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from lite.dtypes import UINT8, Array, DType
from lite.target import Target
from lite.tensor.storage import Storage
from lite_targets.opencl.device import Device, translate_cl_errors
from lite_targets.opencl.tensors import TEXEL_LANES, Layout


class BufferStorage(Storage):
    """`memory` is a `pyopencl.Buffer` in `device.context`. Copies use `device.queue`."""

    target = "opencl"

    def __init__(self, allocator: Target, device: Device, layout: Layout) -> None:
        super().__init__(None, layout.nbytes)
        self.allocator, self.device, self.layout = allocator, device, layout
        with translate_cl_errors(device.name):
            self.memory = self._allocate_memory()

    def read(self, offset: int, size: int) -> Array:
        contents = np.empty(size, UINT8)
        with translate_cl_errors(self.device.name):
            self.device.download(self.device.queue, self.memory, contents, offset)
        return contents

    def write(self, offset: int, contents: Array) -> None:
        with translate_cl_errors(self.device.name):
            self.device.upload(self.device.queue, self.memory, contents, offset)
            self.device.queue.finish()

    def _allocate_memory(self) -> Any:
        return self.device.create_buffer(self.size)


class ImageStorage(BufferStorage):
    """`memory` is an RGBA `pyopencl.Image`. Offsets are bytes in the tensor's row-major order."""

    def can_hold(self, dims: Sequence[int], dtype: DType) -> bool:
        return (tuple(dims[1:]), dtype) == (self.layout.shape[1:], self.layout.dtype)

    def read(self, offset: int, size: int) -> Array:
        (width, height), columns = self.layout.image_size, self.layout.columns
        texels = np.empty((height, width // columns, columns, TEXEL_LANES), self.layout.dtype)
        self._copy_image(texels, self.memory)
        padded = texels.transpose(0, 2, 1, 3).reshape(height, columns, -1)
        return padded[..., : self.layout.shape[-1]].ravel().view(UINT8)[offset : offset + size]

    def write(self, offset: int, contents: Array) -> None:
        if contents.size < self.size:
            update, contents = contents, self.read(0, self.size)
            contents[offset : offset + update.size] = update
        (_, height), columns = self.layout.image_size, self.layout.columns
        elements = contents.view(self.layout.dtype).reshape(height, columns, -1)
        padded = np.pad(elements, [(0, 0), (0, 0), (0, -elements.shape[-1] % TEXEL_LANES)])
        texels = padded.reshape(height, columns, -1, TEXEL_LANES).transpose(0, 2, 1, 3)
        self._copy_image(self.memory, np.ascontiguousarray(texels))

    def _allocate_memory(self) -> Any:
        self.device.check_memory(self.size, self.size)
        return self.device.create_image(self.layout.dtype, self.layout.image_size)

    def _copy_image(self, destination: Any, source: Any) -> None:
        with translate_cl_errors(self.device.name):
            region = self.layout.image_size
            cl.enqueue_copy(self.device.queue, destination, source, origin=(0, 0), region=region)
