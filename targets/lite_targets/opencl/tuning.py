"""Autotuning tiles and work-group shapes on the user's device, with cached results."""

import itertools
import json
import math
from collections.abc import Iterable, Sequence

import numpy as np
import pyopencl as cl

from lite.ir.operator import Node
from lite.version import __version__
from lite_targets.opencl import cache
from lite_targets.opencl.device import Device
from lite_targets.opencl.kernel import KernelConfig, list_operands
from lite_targets.opencl.launch import (
    BoundKernel,
    ConstantBuffer,
    build_program,
    create_profiling_queue,
    generate_launch,
)
from lite_targets.opencl.tensors import Layout
from lite_targets.opencl.tiling import Tuning, get_default_tuning

_RUN_COUNT = 7
# A candidate must take less than this fraction of the current time, to exclude timing noise.
_MAX_TIME_RATIO = 0.95


def select_tuning(
    device: Device, config: KernelConfig, fusion_group: Sequence[Node], can_search: bool
) -> Tuning:
    """Return the cached tuning, else a searched one if `can_search`, else the default."""
    layouts = [
        config.layouts[value] for value in (fusion_group[-1].output, *list_operands(fusion_group))
    ]
    nodes = [(node.op, [str(value) for value in node.inputs]) for node in fusion_group]
    entry = cache.get_entry_path(
        "cltune", __version__, device.identity, config.half, nodes, layouts
    )
    if cached := cache.read_entry(entry):
        return Tuning(*json.loads(cached))
    properties = device.properties
    best = get_default_tuning(properties, math.prod(layouts[0].shape) // properties.vector_width)
    if can_search:
        best = _search_tuning(device, config, fusion_group, best)
        if entry:
            cache.write_entry(entry, json.dumps(best).encode())
    return best


def _search_tuning(
    device: Device, config: KernelConfig, fusion_group: Sequence[Node], initial: Tuning
) -> Tuning:
    """Starting from `initial`, search the tile, and then the work-group shape for that tile."""
    queue = create_profiling_queue(device)
    values = (fusion_group[-1].output, *list_operands(fusion_group))
    memory = {value: _allocate_zeros(device, queue, config.layouts[value]) for value in values}
    uploaded: dict[bytes, ConstantBuffer] = {}

    def select_fastest(current: Tuning, candidates: Iterable[Tuning]) -> Tuning:
        launches = {
            tuning: generate_launch(device, config, fusion_group, tuning, uploaded)
            for tuning in (current, *candidates)
        }
        program = build_program(device, launches.values())
        kernels: dict[object, tuple[Tuning, BoundKernel]] = {}
        for tuning, launch in launches.items():
            kernel = BoundKernel(device, program, launch, memory)
            kernels.setdefault((launch.name, kernel.group_shape), (tuning, kernel))
        rounds = [
            [kernel.measure_seconds(queue) for _, kernel in kernels.values()]
            for _ in range(_RUN_COUNT)
        ]
        seconds = np.min(rounds, 0)
        seconds[0] *= _MAX_TIME_RATIO
        return [*kernels.values()][seconds.argmin()][0]

    accumulator_counts = (8, 16, 24) if device.properties.is_cpu else (1, 2, 4, 8, 16)
    tiles = [
        (accumulator_count, vector_count)
        for accumulator_count in accumulator_counts
        for vector_count in (1, 2, 4)
        if vector_count <= accumulator_count
    ]
    best = select_fastest(
        initial, (initial._replace(accumulator_count=a, vector_count=v) for a, v in tiles)
    )
    groups = itertools.product((16, 64, 256), (1, 4, 16))
    return select_fastest(best, (best._replace(group_size=s, group_width=w) for s, w in groups))


def _allocate_zeros(device: Device, queue: object, layout: Layout) -> object:
    """Allocate zeros for `layout`. Uninitialized memory could contain slow denormals."""
    if layout.is_image:
        image = device.create_image(layout.dtype, layout.image_size)
        width, height = layout.image_size
        texels = np.zeros((height, width, 4), layout.dtype)
        cl.enqueue_copy(queue, image, texels, origin=(0, 0), region=layout.image_size)
        return image
    buffer = device.create_buffer(layout.nbytes)
    device.upload(queue, buffer, np.zeros(layout.nbytes, np.uint8))
    return buffer
