"""Tiling matrix products of any size into commands that fit a device and its memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lite.dtypes import INT8, INT32, Array
from lite_targets.fpga.arbiter import get_arbiter
from lite_targets.fpga.device import ALIGNMENT, COMMAND, Capabilities, Device, align_size

_MAX_WORKSPACE_BYTES = 1 << 20


def get_workspace_bytes(capabilities: Capabilities) -> int:
    """Return the size of a model's staging area for commands, inputs and sums."""
    return align_size(min(capabilities.memory_bytes // 4, _MAX_WORKSPACE_BYTES))


@dataclass(frozen=True)
class Tiling:
    """Weights of `channels` by `depth`, split into depth slices and then into column blocks."""

    capabilities: Capabilities
    channels: int
    depth: int

    @property
    def block_count(self) -> int:
        return -(-self.channels // self.capabilities.columns)

    def iterate_depth_slices(self) -> Iterator[tuple[slice, int]]:
        """Yield each slice of the depth axis, and its length after padding to `depth_step`."""
        max_depth = self.capabilities.max_depth
        for start in range(0, self.depth, max_depth):
            length = align_size(min(max_depth, self.depth - start), self.capabilities.depth_step)
            yield slice(start, start + max_depth), length

    def get_block_bytes(self, depth: int) -> int:
        return align_size(self.capabilities.columns * depth)

    @property
    def weight_bytes(self) -> int:
        return self.block_count * sum(
            self.get_block_bytes(depth) for _, depth in self.iterate_depth_slices()
        )

    @property
    def max_rows(self) -> int:
        """The number of input rows that fit the workspace, with their sums for every block."""
        _, depth = next(self.iterate_depth_slices())
        overhead_bytes = self.block_count * (COMMAND.itemsize + ALIGNMENT) + 2 * ALIGNMENT
        row_bytes = depth + self.block_count * self.capabilities.columns * INT32.itemsize
        return min(
            (get_workspace_bytes(self.capabilities) - overhead_bytes) // row_bytes,
            self.capabilities.max_rows,
        )


class ModelMemory:
    """The device memory of one model: a workspace, followed by each layer's weights."""

    def __init__(self, device: Device, weight_bytes: int, timeout: float) -> None:
        self._device, self._arbiter, self._timeout = device, get_arbiter(device), timeout
        size = get_workspace_bytes(device.capabilities())
        with self._arbiter.acquire_device(device):
            self._workspace = device.allocate(size + weight_bytes)
        self._arbiter.free_on_collection(self, self._workspace)
        self._next_weight_address = self._workspace + size

    def upload_weights(self, tiling: Tiling, weights: Array) -> int:
        """Write the int8 `weights` in the layout of `tiling`, and return their address."""
        address = self._next_weight_address
        for depth_slice, depth in tiling.iterate_depth_slices():
            padded = _pad_matrix(
                weights[:, depth_slice], tiling.block_count * tiling.capabilities.columns, depth
            )
            blocks = _pad_matrix(
                padded.reshape(tiling.block_count, -1),
                tiling.block_count,
                tiling.get_block_bytes(depth),
            )
            with self._arbiter.acquire_device(self._device):
                self._device.write(self._next_weight_address, blocks.tobytes())
            self._next_weight_address += blocks.size
        return address

    def multiply_matrices(self, tiling: Tiling, address: int, inputs: Array) -> Array:
        """Return the int32 product of int8 `inputs` and the transposed weights at `address`."""
        sums, step = np.zeros((len(inputs), tiling.channels), INT32), tiling.max_rows
        for depth_slice, depth in tiling.iterate_depth_slices():
            for row in range(0, len(inputs), step):
                tile = inputs[row : row + step, depth_slice]
                partial = self._multiply_tile(tiling, address, _pad_matrix(tile, len(tile), depth))
                sums[row : row + step] += partial[:, : tiling.channels]
            address += tiling.block_count * tiling.get_block_bytes(depth)
        return sums

    def _multiply_tile(self, tiling: Tiling, weights: int, tile: Array) -> Array:
        """Multiply `tile` by every column block at the address `weights`, in one batch."""
        (rows, depth), count, columns = tile.shape, tiling.block_count, tiling.capabilities.columns
        sum_bytes = align_size(rows * columns * INT32.itemsize)
        commands = np.empty(count, COMMAND)
        inputs = self._workspace + align_size(commands.nbytes)
        sums = inputs + align_size(tile.size)
        commands["inputs"], commands["rows"], commands["depth"] = inputs, rows, depth
        commands["weights"] = weights + tiling.get_block_bytes(depth) * np.arange(
            count, dtype=np.int64
        )
        commands["sums"] = sums + sum_bytes * np.arange(count, dtype=np.int64)
        with self._arbiter.acquire_device(self._device):
            self._device.write(
                self._workspace, serialize_aligned(commands) + serialize_aligned(tile)
            )
            self._device.submit(self._workspace, count)
            self._device.wait(self._timeout)
            data = self._device.read(sums, count * sum_bytes)
        blocks = np.frombuffer(data, "<i4").reshape(count, -1)[:, : rows * columns]
        return blocks.reshape(count, rows, columns).transpose(1, 0, 2).reshape(rows, -1)


def serialize_aligned(array: Array) -> bytes:
    """Return the bytes of `array`, zero-padded to a multiple of `ALIGNMENT`."""
    return array.tobytes().ljust(align_size(array.nbytes), b"\0")


def _pad_matrix(matrix: Array, rows: int, columns: int) -> Array:
    padded = np.zeros((rows, columns), INT8)
    padded[: len(matrix), : matrix.shape[1]] = matrix
    return padded
