"""The discrete Fourier transform of any length, in O(n log n), with one transform per lane.

The loop nest is batches of transforms, passes, butterflies. A batch is gathered into scratch
memory, where an element is a vector of real parts followed by a vector of imaginary parts. Each
pass of Stockham's algorithm reads one of two buffers and writes the other, so no permutation is
needed. A length that has a large prime factor, or is dynamic and no power of two, is a circular
convolution of a power-of-two length, by Bluestein's algorithm. An inverse transform swaps the two
parts of its input and of its output. No multiply-add is fused, so all CPUs give the same result.
"""

import numpy as np

from lite.dtypes import DType
from lite.ir.extent import get_bounds
from lite.ops.fft import Dft
from lite_targets.cpu.compiler.codegen.lanes import Cursor, Lanes
from lite_targets.cpu.compiler.codegen.loops import emit_divmod
from lite_targets.cpu.compiler.codegen.values import Index, Reg, emit_min
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.kernels.fourier_passes import Complex, ComplexArray
from lite_targets.cpu.compiler.kernels.fourier_plan import FourierPlan, FourierTables
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

# Longer transforms use fewer lanes, so that a thread's buffers stay below this size.
_MAX_BUFFER_BYTES = 4 << 20
_WORK_PER_ELEMENT = 32


class Fourier(TensorStage):
    """The transform `op` along axis 2 of `x` and `result`, both `[outer, inner, n, parts]`."""

    name = "fourier"
    scratch: View

    def __init__(self, isa: Isa, op: Dft, x: View, result: View) -> None:
        super().__init__([x], [result])
        self.op, self.x, self.result = op, x, result
        self.dtype: DType = x.dtype
        self.plan = FourierPlan(op.length, self.dtype, is_real=x.shape[-1] == 1)
        self.transform_count = x.shape[0] * x.shape[1]
        self.lanes = max(isa.lanes * 4 // self.dtype.itemsize, 1)
        lane_bytes = 4 * self.dtype.itemsize * self.plan.capacity
        while self.lanes > 1 and (
            self.lanes >= 2 * get_bounds(self.transform_count)[1]
            or self.lanes * estimate_dim(lane_bytes) > _MAX_BUFFER_BYTES
        ):
            self.lanes //= 2
        self.buffer_bytes = self.lanes * lane_bytes
        self.scratch = View.from_scratch_size(self.buffer_bytes + self.plan.table_bytes)
        self.parallel_work = self.transform_count * self.plan.capacity * _WORK_PER_ELEMENT

    def emit_body(self, call: StageCall) -> None:
        emitter = call.emitter
        count = emitter.load_dim(self.transform_count)
        begin, end = call.emit_work_range((count + (self.lanes - 1)) // self.lanes)
        start = call.get_pointer(self.scratch)
        buffers = ComplexArray(start, self.dtype, self.lanes)
        with emitter.emit_if(begin < end):
            tables = self.plan.emit_tables(
                emitter, start + emitter.load_dim(self.buffer_bytes), buffers
            )
            for batch in emitter.emit_loop(begin, end):
                # Lanes past the last transform repeat it, and store the same result again.
                indices = [
                    emit_divmod(
                        emit_min(batch * self.lanes + lane, count - 1),
                        emitter.load_dim(self.x.shape[1]),
                    )
                    for lane in range(self.lanes)
                ]
                source, destination = (
                    Cursor(view, [call.get_pointer(view, *index) for index in indices])
                    for view in (self.x, self.result)
                )
                self._gather_signal(call, source, tables, buffers)
                self._scatter_result(call, tables.emit_transform(buffers), tables, destination)

    def _get_part_lanes(self, view: View) -> Lanes:
        """Return the lanes of one element of `view`: each real part, then any imaginary parts."""
        lanes = Lanes.from_grid(self.lanes, 1, estimate_dim(view.shape[-1]))
        return lanes[np.argsort(lanes.channel, kind="stable")]

    def _gather_signal(
        self, call: StageCall, source: Cursor, tables: FourierTables, signal: ComplexArray
    ) -> None:
        """Fill `signal` from `source`, truncated or padded with zeros, and times any chirp."""
        emitter, op = call.emitter, self.op
        length, sample_count = map(emitter.load_dim, (op.length, self.x.shape[2]))
        zero = emitter.make_literal(0, self.dtype, self.lanes)

        def load_sample(index: Index, is_conjugated: bool) -> Complex:
            real, imaginary, *_ = (
                *source.advance(index).load(self._get_part_lanes(self.x)).split(self.lanes),
                zero,
            )
            sample = Complex(real, -imaginary if is_conjugated else imaginary)
            return sample.swap_parts() if op.inverse else sample

        is_half_spectrum = op.inverse and op.one_sided
        loaded_count = emit_min(sample_count, length // 2 + 1 if is_half_spectrum else length)
        for index in emitter.emit_loop(0, loaded_count):
            signal.store(index, tables.apply_chirp(index, load_sample(index, False)))
        for index in emitter.emit_loop(loaded_count, tables.size):
            signal.store(index, Complex(zero, zero))
        if is_half_spectrum:
            for index in emitter.emit_loop(1, emit_min(sample_count, (length + 1) // 2)):
                mirrored = length - index
                signal.store(mirrored, tables.apply_chirp(mirrored, load_sample(index, True)))

    def _scatter_result(
        self, call: StageCall, spectrum: ComplexArray, tables: FourierTables, destination: Cursor
    ) -> None:
        """Store the first elements of `spectrum` at `destination`."""
        emitter, lanes = call.emitter, self._get_part_lanes(self.result)
        length: Reg = emitter.make_index(emitter.load_dim(self.op.length))
        factor = 1.0 / length.astype(self.dtype)
        for index in emitter.emit_loop(0, emitter.load_dim(self.result.shape[2])):
            value = tables.load_result(spectrum, index)
            value = value.swap_parts().scale(factor) if self.op.inverse else value
            parts = value.real.shuffle(range(len(lanes)), value.imaginary)
            destination.advance(index).store(lanes, parts)
