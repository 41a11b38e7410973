"""The packed form of block-quantized weights, which products and embedding lookups share.

A panel has the rows of one tile of output channels. Consecutive blocks of panels alternate between
several streams, each of which a product reads in sequence. A block has the scales, the zero points
unless they are all equal, and then a group for each block of inputs. A group stores its integers as
bit planes of 8, 4, 2 or 1 bits: a byte of a plane has one field from each of several steps, so a
shift and a mask extract a step's vector.
"""

import functools
import operator
from collections.abc import Callable, Iterator

import numpy as np

from lite.dtypes import FLOAT32, UINT8, Array
from lite.ir.extent import round_up
from lite.ops.block_dense import get_input_block_size, unpack_integers
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.isa.block_dot import STEP_DEPTH, select_block_dot
from lite_targets.cpu.compiler.planning.views import View

_PACKED_BYTES_PER_PASS = 2**18
# A core reads several sequential streams a third faster than one.
_STREAM_COUNT = 4
_PREFETCH_DISTANCE = 1024


class BlockPanels:
    """The constant `view` of the operands of `block_dense`, packed for `isa`."""

    def __init__(
        self, isa: Isa, bits: int, packed: Array, scales: Array, zero_points: Array
    ) -> None:
        self.row_count, self.block_count = packed.shape[:2]
        block_size = packed.shape[2] * 8 // bits
        self.group_size = get_input_block_size(block_size)
        """The number of weights in a row that are multiplied by one block of inputs."""
        self.groups_per_block = block_size // self.group_size
        self.step_count = self.group_size // STEP_DEPTH
        self.dot = select_block_dot(isa, bits)
        self.width = self.dot.vector_count * isa.lanes
        """The number of rows in a panel."""
        self.step_bytes = self.width * STEP_DEPTH
        """The size of one unpacked step, or of one byte from each plane's vectors."""
        self._stored_bits = round_up(bits, 8 // self.step_count)
        self.group_bytes = self.step_bytes * self.step_count * self._stored_bits // 8
        offset = self.dot.weight_offset - float(zero_points.flat[0])
        self.has_zero_points = not (
            zero_points.size == 1 and offset.is_integer() and abs(offset) < 256
        )
        """Whether each block stores zero points. Otherwise `offset` is added to every weight."""
        self.offset = 0 if self.has_zero_points else int(offset)
        tables = [scales, np.broadcast_to(zero_points, scales.shape)][: 1 + self.has_zero_points]
        self._parameter_dtypes = [table.dtype for table in tables]
        self.parameter_bytes = self.width * sum(table.itemsize for table in tables)
        self.block_bytes = self.parameter_bytes + self.groups_per_block * self.group_bytes
        panel_count = -(-self.row_count // self.width)
        # An odd length keeps the streams in different cache sets.
        self._stream_blocks = -(-panel_count * self.block_count // _STREAM_COUNT) | 1
        self.view = View.from_constant(self._pack_panels(packed, tables, bits)).replace_layout(
            (), ()
        )

    def _iterate_fields(self) -> Iterator[tuple[int, int, int, int, int]]:
        """Yield each field of a group: its step, byte offset, shift, width and weight's shift."""
        offset = weight_shift = 0
        for width in (8, 4, 2, 1):
            if self._stored_bits & width:
                for step in range(self.step_count):
                    index, shift = divmod(step * width, 8)
                    yield step, offset + index * self.step_bytes, shift, width, weight_shift
                offset += self.step_bytes * self.step_count * width // 8
                weight_shift += width

    def _pack_panels(self, packed: Array, parameters: list[Array], bits: int) -> Array:
        streams = np.zeros((_STREAM_COUNT, self._stream_blocks, self.block_bytes), UINT8)
        row_step = max(_PACKED_BYTES_PER_PASS // (self.width * packed[0].size), 1) * self.width
        for first in range(0, self.row_count, row_step):
            integers, *tables = (
                self._split_panels(x[first : first + row_step]) for x in (packed, *parameters)
            )
            parts = [np.ascontiguousarray(table.swapaxes(1, 2)).view(UINT8) for table in tables]
            parts.append(self._pack_groups(unpack_integers(integers, bits)))
            blocks = np.concatenate(parts, 2).reshape(-1, self.block_bytes)
            indices = np.arange(len(blocks)) + first // self.width * self.block_count
            streams[indices % _STREAM_COUNT, indices // _STREAM_COUNT] = blocks
        return streams

    def _split_panels(self, table: Array) -> Array:
        """Return `table` as `[panel, row, ...]`, padded with rows of zeros."""
        if padding := -len(table) % self.width:
            table = np.concatenate([table, np.zeros((padding, *table.shape[1:]), table.dtype)])
        return table.reshape(-1, self.width, *table.shape[1:])

    def _pack_groups(self, integers: Array) -> Array:
        """Return the groups `[panel, block, byte]` of `integers` `[panel, row, block, weight]`."""
        words = (integers ^ self.dot.weight_offset).view(np.uint32)
        steps = words.reshape(len(words), self.width, -1, self.step_count).transpose(3, 0, 2, 1)
        vector_count = self.group_bytes // self.step_bytes
        planes = np.zeros((vector_count, *steps.shape[1:]), np.uint32)
        for step, offset, shift, width, weight_shift in self._iterate_fields():
            mask = np.uint32((2**width - 1) * 0x01010101)
            planes[offset // self.step_bytes] |= (steps[step] >> weight_shift & mask) << shift
        groups = np.ascontiguousarray(planes.transpose(1, 2, 0, 3))
        if not self.dot.has_adjacent_pairs:
            pairs = groups.view(np.uint16).reshape(-1, self.dot.isa.lanes, 2)
            groups = np.ascontiguousarray(pairs.swapaxes(1, 2))
        return groups.view(UINT8).reshape(len(words), self.block_count, -1)

    def make_step_loader(self, group: Pointer) -> Callable[[int], list[Reg]]:
        """Return a function from a step of the packed `group` to its vectors of weights."""
        vector_bytes = STEP_DEPTH * self.dot.isa.lanes
        load_plane = functools.cache(lambda offset: (group + offset).load(UINT8, vector_bytes))

        def load_vector(step: int, start: int) -> Reg:
            parts = []
            for field_step, offset, shift, width, weight_shift in self._iterate_fields():
                if field_step == step:
                    part, distance = load_plane(offset + start), shift - weight_shift
                    part = part >> distance if distance >= 0 else part << -distance
                    parts.append(part & (2**width - 1) << weight_shift)
            return functools.reduce(operator.or_, parts)

        return lambda step: [load_vector(step, x) for x in range(0, self.step_bytes, vector_bytes)]

    def load_parameters(self, block: Pointer, row: Index, count: int) -> tuple[Reg, Reg | None]:
        """Return the float32 scales of `count` rows of `block`, and their negated zero points.

        Those are relative to the stored weights, and None unless `has_zero_points`.
        """
        vectors, start = [], 0
        for dtype in self._parameter_dtypes:
            address = (block + start).add_offset(row, dtype.itemsize)
            vectors.append(address.load(dtype, count, alignment=1).astype(FLOAT32))
            start += self.width * dtype.itemsize
        return vectors[0], float(self.dot.weight_offset) - vectors[1] if vectors[1:] else None

    def emit_group_loop(
        self, weights: Pointer, panel: Index, carry: list[Reg] | None = None
    ) -> Iterator[tuple[Index, Pointer, Pointer]]:
        """Loop over the groups of `panel` in `weights`; yield the index, its block and itself."""
        emitter = weights.emit
        first = emitter.make_index(panel) * self.block_count
        for block_index in emitter.emit_loop(0, self.block_count, 1, carry):
            flat = first + block_index
            position = flat % _STREAM_COUNT * self._stream_blocks + flat // _STREAM_COUNT
            block = weights.add_offset(position, self.block_bytes)
            for index in emitter.emit_loop(0, self.groups_per_block, 1, carry):
                group = block.add_offset(index, self.group_bytes) + self.parameter_bytes
                for offset in range(0, self.block_bytes // self.groups_per_block, ALIGNMENT):
                    (group + (offset + _PREFETCH_DISTANCE)).prefetch()
                yield block_index * self.groups_per_block + index, block, group
