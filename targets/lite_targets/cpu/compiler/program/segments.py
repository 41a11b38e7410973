"""The code at the start of a segment: guards, dimensions and buffer placement."""

import functools
from typing import Any

from lite.errors import InputError
from lite.ir.extent import Extent
from lite_targets.cpu.compiler.codegen.addresses import BufferAddresses, load_constant_address
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.planning.instructions import Segment
from lite_targets.cpu.compiler.planning.layout import Layout
from lite_targets.cpu.compiler.program.dim_code import DimCode
from lite_targets.cpu.compiler.program.dim_evaluator import compile_dim_evaluator
from lite_targets.cpu.compiler.program.frame_emitter import FrameEmitter
from lite_targets.cpu.compiler.program.placement import compile_placer, encode_placements
from lite_targets.cpu.runtime.program import SegmentGuard


class SegmentCompiler:
    """Collects the dimensions that each segment loads, and afterwards emits their evaluation."""

    def __init__(
        self, module_builder: ModuleBuilder, layout: Layout, addresses: BufferAddresses
    ) -> None:
        self._module_builder, self._layout, self._addresses = module_builder, layout, addresses
        self._loaded_dims: dict[Segment, dict[Extent, int]] = {}
        self._placement_tables: dict[Segment, int] = {}
        self._dim_tables: dict[Segment, int] = {}
        self._max_row_count = 0
        self.guards: list[SegmentGuard] = []
        """The guards of all segments but the first."""

    def open_segment(self, segment: Segment) -> None:
        """Attribute the dimensions that code loads from now on to `segment`."""
        module_builder = self._module_builder
        module_builder.loaded_dims = self._loaded_dims.setdefault(segment, {})
        if placements := self._layout.placements.get(segment):
            table = encode_placements(module_builder, self._addresses, placements)
            self._placement_tables[segment] = module_builder.constants.add(table)

    def has_placement(self, segment: Segment) -> bool:
        return segment in self._placement_tables

    def build_dim_tables(self) -> None:
        """Build the table of each segment, once no more code will load a dimension."""
        module_builder = self._module_builder
        first_dims = next(iter(self._loaded_dims.values()))
        for index, (segment, dims) in enumerate(self._loaded_dims.items()):
            code = DimCode(module_builder)
            for guard in segment.guards:
                status = module_builder.add_error(InputError, guard.message)
                code.add_guard(guard.expression, guard.is_equality, status)
                self.guards += [SegmentGuard(index, status, *guard[:2])] if index else []
            for dim, slot in dims.items():
                if index == 0 or dim not in first_dims:
                    code.add_store(dim, slot)
            if code.row_count:
                self._dim_tables[segment] = module_builder.constants.add(code.to_array())
                self._max_row_count = max(self._max_row_count, code.row_count)

    def emit_segment(self, emit: FrameEmitter, segment: Segment) -> None:
        """Emit the evaluation of the tables of `segment`, which returns on an error."""
        if segment in self._dim_tables:
            self._emit_table_call(emit, self._evaluator, self._dim_tables[segment])
        if self.has_placement(segment):
            self._emit_table_call(emit, self._placer, self._placement_tables[segment])

    def _emit_table_call(self, emit: FrameEmitter, function: Any, table_offset: int) -> None:
        emit.call_function(function, emit.frame, load_constant_address(emit, table_offset))
        emit.return_on_error()

    @functools.cached_property
    def _evaluator(self) -> Any:
        return compile_dim_evaluator(self._module_builder, self._max_row_count)

    @functools.cached_property
    def _placer(self) -> Any:
        return compile_placer(self._module_builder)
