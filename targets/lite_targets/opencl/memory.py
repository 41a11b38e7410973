"""Planning a partition's device memory: one arena for buffers, and a pool of reused images."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from lite.dtypes import DType
from lite.ir.extent import round_up
from lite.ir.value import Value
from lite.runtime.arena import BufferRequirement, plan_arena
from lite_targets.opencl.device import Device
from lite_targets.opencl.tensors import TEXEL_LANES, Layout
from lite_targets.opencl.tiling import DeviceProperties


class Lifetime(NamedTuple):
    """The first and the last step, inclusive, at which a tensor is live."""

    first: int
    last: int


@dataclass(eq=False)
class SharedImage:
    """An image that tensors with disjoint lifetimes share. OpenCL 1.2 cannot alias a buffer."""

    dtype: DType
    image_size: tuple[int, int]
    last_used: int = -1

    def get_enlarged_size(self, layout: Layout) -> tuple[int, int]:
        width, height = map(max, self.image_size, layout.image_size)
        return width, height

    def count_added_texels(self, layout: Layout) -> int:
        return math.prod(self.get_enlarged_size(layout)) - math.prod(self.image_size)


class MemoryPlan:
    """The arena region or the image of each tensor."""

    def __init__(
        self,
        device: DeviceProperties,
        layouts: Mapping[Value, Layout],
        lifetimes: Mapping[Value, Lifetime],
        owners: Mapping[Value, Value],
    ) -> None:
        """`lifetimes` is ordered by first step. A view has none, and aliases its owner."""
        self.owners = owners
        self.images: dict[Value, SharedImage] = {}
        sizes = {}
        for value, lifetime in lifetimes.items():
            if layouts[value].is_image:
                self.images[value] = self._assign_image(layouts[value], lifetime)
            else:
                sizes[value] = max(layouts[value].nbytes, 1)
        offsets, self.arena_bytes = plan_arena(
            [
                BufferRequirement(round_up(size, device.alignment), *lifetimes[x])
                for x, size in sizes.items()
            ]
        )
        self.regions = {x: (offset, sizes[x]) for x, offset in zip(sizes, offsets, strict=True)}
        self.total_bytes = self.arena_bytes + sum(
            math.prod(image.image_size) * TEXEL_LANES * image.dtype.itemsize
            for image in set(self.images.values())
        )

    def allocate_memory(self, device: Device) -> dict[Value, Any]:
        """Allocate one predictor's memory on `device`, and return each tensor's memory object."""
        arena = device.create_buffer(self.arena_bytes)
        images = {x: device.create_image(x.dtype, x.image_size) for x in set(self.images.values())}
        memory = {value: arena.get_sub_region(*region) for value, region in self.regions.items()}
        memory.update((value, images[image]) for value, image in self.images.items())
        return {value: memory[owner] for value, owner in self.owners.items()}

    def _assign_image(self, layout: Layout, lifetime: Lifetime) -> SharedImage:
        """Assign the free image that grows least for `layout`, or a new one if that is smaller."""
        free_images = [
            image
            for image in dict.fromkeys(self.images.values())
            if image.dtype == layout.dtype and image.last_used < lifetime.first
        ]
        best = min(
            [*free_images, SharedImage(layout.dtype, (0, 0))],
            key=lambda x: x.count_added_texels(layout),
        )
        best.image_size, best.last_used = best.get_enlarged_size(layout), lifetime.last
        return best
