"""Embedding lookup in the panels that a product also reads."""

from lite.dtypes import FLOAT32, INT8, UINT8
from lite.ir.extent import product
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg, concat_vectors
from lite_targets.cpu.compiler.isa.block_dot import STEP_DEPTH
from lite_targets.cpu.compiler.kernels.blocks.panels import BlockPanels
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import View


class BlockGather(TensorStage):
    """Writes the float32 row of `panels` for each of `indices` to `destination`."""

    name = "block_gather"

    def __init__(self, indices: View, panels: BlockPanels, destination: View) -> None:
        super().__init__([indices, panels.view], [destination])
        self._panels, self.parallel_work = panels, 8 * product(destination.shape)

    def emit_body(self, call: StageCall) -> None:
        emitter, panels, indices = call.emitter, self._panels, self.inputs[0]
        unpacked = emitter.allocate_stack(panels.step_count * panels.step_bytes)
        for position in call.emit_work_loop(*indices.shape):
            index = call.get_pointer(indices, *position).load(indices.dtype).astype("i8")
            is_outside = index.view("u8") >= panels.row_count
            call.emit_error_check(is_outside, f"an index is outside [0, {panels.row_count})")
            index = is_outside.select(0, index).astype(emitter.index_dtype)
            weights, panel = call.get_pointer(panels.view), index // panels.width
            result, row = call.get_pointer(self.outputs[0], *position), index % panels.width
            for group_index, block, group in panels.emit_group_loop(weights, panel):
                scale, offset = panels.load_parameters(block, row, 1)
                values = self._load_row(group, unpacked, row).astype(FLOAT32)
                values += float(panels.offset) if offset is None else offset.extract_lane(0)
                address = result.add_offset(group_index, 4 * panels.group_size)
                address.store(values * scale.extract_lane(0))

    def _load_row(self, group: Pointer, unpacked: Pointer, row: Reg) -> Reg:
        """Return the stored weights of `row` in `group`, which is first copied to `unpacked`."""
        panels, dot, lanes = self._panels, self._panels.dot, self._panels.dot.isa.lanes
        load_weights, pairs = panels.make_step_loader(group), []
        lane_bytes, pair_bytes = (STEP_DEPTH, 2) if dot.has_adjacent_pairs else (2, 2 * lanes)
        first = unpacked + (row // lanes * (STEP_DEPTH * lanes) + row % lanes * lane_bytes)
        for step in range(panels.step_count):
            start, dtype = step * panels.step_bytes, INT8 if dot.weight_offset else UINT8
            (unpacked + start).store(concat_vectors(load_weights(step)))
            pairs += [(first + start + offset).load(dtype, 2) for offset in (0, pair_bytes)]
        return concat_vectors(pairs)
