"""Rotary embeddings."""

import numpy as np

from lite.dtypes import FLOAT32
from lite.ir.extent import product
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import View


class Rotary(TensorStage):
    """Rotates `source` by `tables`, which are broadcast to its batch. Channels are contiguous."""

    name = "rotary"

    def __init__(
        self, source: View, tables: list[View], destination: View, is_interleaved: bool
    ) -> None:
        super().__init__([source, *tables], [destination])
        self._is_interleaved, self._pair_count = is_interleaved, int(tables[0].shape[2])
        self.parallel_work = 3 * product(source.shape)

    def emit_body(self, call: StageCall) -> None:
        emitter, (source, *tables), lanes = call.emitter, self.inputs, call.emitter.isa.lanes
        for batch, position in call.emit_work_loop(*source.shape[:2]):
            factors = [call.get_pointer(table, batch, position) for table in tables]
            for head in emitter.emit_loop(0, int(source.shape[2])):
                x, y = (call.get_pointer(v, batch, position, head) for v in (source, *self.outputs))
                for start, count in emitter.emit_tile_loop(self._pair_count, lanes):
                    cosines, sines = (f.add_offset(start, 4).load(FLOAT32, count) for f in factors)
                    step = 8 if self._is_interleaved else 4
                    self._rotate(
                        x.add_offset(start, step), y.add_offset(start, step), cosines, sines
                    )
                rotated = 2 * self._pair_count
                for start, count in emitter.emit_tile_loop(int(source.shape[3]) - rotated, lanes):
                    offset = (start + rotated) * 4
                    (y + offset).store((x + offset).load(FLOAT32, count))

    def _rotate(self, x: Pointer, y: Pointer, cosines: Reg, sines: Reg) -> None:
        """Rotate one pair for each lane of `cosines`, from `x` to `y`."""
        count, half_bytes = cosines.lanes, 4 * self._pair_count
        order = np.arange(2 * count).reshape(-1, 2).T
        if self._is_interleaved:
            real, imaginary = map(x.load(FLOAT32, 2 * count).shuffle, order)
        else:
            real, imaginary = x.load(FLOAT32, count), (x + half_bytes).load(FLOAT32, count)
        first, second = real * cosines - imaginary * sines, imaginary * cosines + real * sines
        if self._is_interleaved:
            y.store(first.shuffle(np.argsort(order.ravel()), second))
        else:
            y.store(first)
            (y + half_bytes).store(second)
