"""Writing keys and values to a cache in the layout of `CacheLayout`."""

from collections.abc import Iterator
from dataclasses import dataclass

from lite.dtypes import FLOAT16, FLOAT32, INT8, INT64
from lite.ir.cache_layout import BLOCK_POSITIONS, CACHE_OVERFLOW_MESSAGE, MAX_FLOAT16, CacheLayout
from lite.ir.extent import Dim, product
from lite.ir.symmetric_int8 import MIN_MAGNITUDE, compute_scale
from lite_targets.cpu.compiler.codegen.symmetric_int8 import emit_integers, emit_magnitude
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import View


@dataclass(frozen=True)
class Cache:
    """A cache in `view`. A run adds `new_count` positions from the scalar `start`, or from 0."""

    view: View
    layout: CacheLayout
    new_count: Dim
    start: View | None = None

    def emit_start(self, call: StageCall) -> tuple[Reg, Reg]:
        """Return the first new position, and whether all new ones are within the capacity."""
        emitter = call.emitter
        if self.start is None:
            return emitter.make_index(0), emitter.make_literal(1, bool)
        start = call.get_pointer(self.start).load(INT64)
        limit = emitter.load_dim(self.layout.get_capacity(self.view.shape) - self.new_count)
        is_valid = (start >= 0) & (start <= emitter.make_index(limit).astype(INT64))
        return start.astype(emitter.index_dtype), is_valid


class StoreCache(TensorStage):
    """Writes `keys` and `values`, whose channels are contiguous, to `cache`."""

    name = "store_cache"

    def __init__(self, keys: View, values: View, cache: Cache) -> None:
        super().__init__([keys, values, *filter(None, [cache.start])], [cache.view])
        self._cache, self.parallel_work = cache, 8 * product(keys.shape)

    def emit_body(self, call: StageCall) -> None:
        emitter, cache, layout = call.emitter, self._cache, self._cache.layout
        (keys, values), itemsize = self.inputs[:2], layout.dtype.itemsize
        start, is_valid = cache.emit_start(call)
        if cache.start:
            message = CACHE_OVERFLOW_MESSAGE.format(layout.get_capacity(cache.view.shape))
            call.emit_error_check(is_valid ^ 1, message)
        with emitter.emit_if(is_valid):
            for batch, head, index in call.emit_work_loop(*cache.view.shape[:2], cache.new_count):
                position = start + index
                block = call.get_pointer(cache.view, batch, head, position // BLOCK_POSITIONS)
                row = position % BLOCK_POSITIONS
                scale = block.add_offset(row, 4) + layout.scale_offset
                source = call.get_pointer(keys, batch, index, head)
                for channel, vector in self._emit_row_loop(source, layout.key_width, scale):
                    column = block + (row + channel * BLOCK_POSITIONS) * itemsize
                    for lane in range(vector.lanes):
                        (column + lane * BLOCK_POSITIONS * itemsize).store(
                            vector.extract_lane(lane)
                        )
                source, scale = (
                    call.get_pointer(values, batch, index, head),
                    scale + 4 * BLOCK_POSITIONS,
                )
                for channel, vector in self._emit_row_loop(source, layout.value_width, scale):
                    offset = (row * layout.padded_value_width + channel) * itemsize
                    (block + layout.value_offset + offset).store(vector)

    def _emit_row_loop(
        self, source: Pointer, width: int, scale: Pointer
    ) -> Iterator[tuple[Index, Reg]]:
        """Yield each first channel and stored vector of a head. An int8 one also stores `scale`."""
        emitter, dtype = source.emit, self._cache.layout.dtype
        lanes = emitter.isa.lanes
        if dtype == INT8:
            carry = [emitter.make_literal(MIN_MAGNITUDE, FLOAT32)]
            size = max(count for count in range(1, 4 * lanes + 1) if width % count == 0)
            for channel in emitter.emit_loop(0, width, size, carry):
                carry[0] = emit_magnitude(
                    source.add_offset(channel, 4).load(FLOAT32, size), carry[0]
                )
            scale.store(compute_scale(carry[0]))
        for channel, count in emitter.emit_tile_loop(width, lanes):
            vector = source.add_offset(channel, 4).load(FLOAT32, count)
            if dtype == INT8:
                vector = emit_integers(vector, carry[0])
            elif dtype == FLOAT16:
                vector = emitter.isa.clip(vector, -MAX_FLOAT16, MAX_FLOAT16)
            yield channel, vector.astype(dtype)
