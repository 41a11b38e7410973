"""Bounding the duration of a launch. GPU drivers kill long jobs: Panfrost after 500 ms."""

import itertools
import math
from typing import NamedTuple

from lite.errors import UnsupportedError
from lite.ir.extent import get_bounds
from lite.ir.operator import Node
from lite.ops.linear import Linear, MatMul
from lite.ops.reduction import AveragePool, MaxPool, Normalize, Reduce, Softmax
from lite_targets.opencl.tiling import DeviceProperties

# A statement is one operation on 4 lanes. The slowest GPU with Panfrost, a one-core Mali, issues
# about 600 million a second: this many take 28 ms, which leaves a factor of 18 for memory stalls.
MAX_STATEMENTS_PER_UNIT = 1 << 24
# One work-item cannot hide memory latency: at 200 ns for each element, these take 52 ms.
MAX_SERIAL_ELEMENTS = 1 << 18
# Some releases of Mesa report this in place of the number of compute units.
_PLACEHOLDER_UNIT_COUNT = 9999
# Mesa's software device silently ends a work-item's loops after this many iterations in all.
_MAX_LLVMPIPE_ITERATIONS = 65_535


class LaunchRange(NamedTuple):
    """The global offset and global size of one launch."""

    offset: tuple[int, ...]
    size: tuple[int, ...]


def split_grid(
    device: DeviceProperties, grid: tuple[int, ...], group: tuple[int, ...], statement_count: int
) -> list[LaunchRange]:
    """Cover `grid` with ranges of whole work-groups. `statement_count` is per work-item."""
    if device.is_cpu:
        return [LaunchRange((0,) * len(grid), grid)]
    unit_count = (
        1 if device.compute_unit_count == _PLACEHOLDER_UNIT_COUNT else device.compute_unit_count
    )
    group_budget = MAX_STATEMENTS_PER_UNIT * unit_count // (statement_count * math.prod(group))
    spans = []
    for size, group_size in zip(grid, group, strict=True):
        group_count = max(1, min(group_budget, size // group_size))
        group_budget //= group_count
        step = group_count * group_size
        spans.append([(start, min(step, size - start)) for start in range(0, size, step)])
    return [LaunchRange(*zip(*axes, strict=True)) for axes in itertools.product(*spans)]


def check_iteration_count(device_name: str, iteration_count: int) -> None:
    """Raise if the device would not run all `iteration_count` loop iterations of a work-item."""
    if device_name.startswith("llvmpipe") and iteration_count >= _MAX_LLVMPIPE_ITERATIONS:
        raise UnsupportedError(
            f"a kernel needs {iteration_count:,} loop iterations, but the OpenCL device llvmpipe "
            f"stops at {_MAX_LLVMPIPE_ITERATIONS:,}: use the cpu target"
        )


def get_timeout_reason(node: Node, device: DeviceProperties) -> str | None:
    """Reject `node` if one work-item's reduction is too long, which no grid split can shorten."""
    length = 0 if device.is_cpu else _get_serial_length(node)
    if length <= MAX_SERIAL_ELEMENTS:
        return None
    return f"one work-item would reduce {length:,} elements, and risk the GPU's job timeout"


def _get_serial_length(node: Node) -> int:
    """Return the elements per reduction. Placement precedes runs, so it uses lower bounds."""
    op, shape = node.op, node.inputs[0].shape
    if isinstance(op, MaxPool | AveragePool):
        dims = [*op.kernel]
    elif isinstance(op, Reduce):
        dims = [shape[axis] for axis in op.axes]
    elif isinstance(op, Softmax | Normalize):
        dims = [shape[op.axis if isinstance(op, Softmax) else -1]]
    elif isinstance(op, Linear):
        dims = [*node.inputs[1].shape[1:]]
    elif isinstance(op, MatMul):
        dims = [shape[-1]]
    else:
        return 1
    return math.prod(max(get_bounds(dim)[0], 1) for dim in dims)
