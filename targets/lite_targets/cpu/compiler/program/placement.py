"""Applying the rules of `planning.layout` to the actual sizes, in generated code.

A segment's rules are a table of int32: their count, and for each the fields below, followed by the
frame slots of the regions below it and of the pinned ones.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lite.dtypes import BOOL, Array
from lite.errors import MemoryLimitError
from lite.ir.extent import Extent
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.addresses import BufferAddresses
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.values import Index, Reg, emit_max
from lite_targets.cpu.compiler.planning.layout import Placement
from lite_targets.cpu.compiler.program.frame_emitter import FrameEmitter
from lite_targets.cpu.runtime.frame import PoolSlot, Slot

# A size is in the frame's `size_slot`, or if that is 0, it is `line_count` times `ALIGNMENT`.
_FIELDS = ("slot", "size_slot", "line_count", "is_per_thread", "below_count", "pinned_count")
# Sums and per-thread multiples of sizes up to this one cannot overflow.
_MAX_ADDRESSABLE_BYTES = 1 << 47


def encode_placements(
    module_builder: ModuleBuilder, addresses: BufferAddresses, placements: Sequence[Placement]
) -> Array:
    """Return the table of `placements`. Their dynamic sizes are added to the loaded dimensions."""
    table = [len(placements)]
    for region, below, pinned in placements:
        size = region.size
        size_fields = (
            (module_builder.get_dim_slot(size), 0)
            if isinstance(size, Extent)
            else (0, min(-(-size // ALIGNMENT), 2**31 - 1))
        )
        table += [addresses.get_region_slot(region), *size_fields, region.is_per_thread]
        table += [len(below), len(pinned), *map(addresses.get_region_slot, (*below, *pinned))]
    return np.array(table, np.int32)


def compile_placer(module_builder: ModuleBuilder) -> Any:
    """Return a function of the frame and a table, which also sets `Slot.REQUIRED_BYTES`."""
    emit = FrameEmitter(module_builder, "place_buffers", 2)
    table, slot_bytes = emit.pointers[1], emit.index_dtype.itemsize
    max_bytes = min(_MAX_ADDRESSABLE_BYTES, np.iinfo(emit.index_dtype).max)
    status = module_builder.add_error(
        MemoryLimitError, f"the size of the arena must be at most {max_bytes:,} bytes", True
    )

    def load_entry(position: Index) -> Reg:
        return table.add_offset(position, 4).load(np.int32).astype(emit.index_dtype)

    def load_value(slot: Reg) -> Reg:
        return emit.frame.add_offset(slot, slot_bytes).load(emit.index_dtype).astype(np.int64)

    zero = emit.make_literal(0, np.int64)
    thread_count = [zero + 1]
    with emit.emit_if(emit.load_slot(Slot.THREAD_POOL).compare("!=", 0), thread_count):
        pool = emit.get_slot_address(Slot.THREAD_POOL).load_pointer()
        thread_count[0] = (
            (pool + PoolSlot.THREAD_COUNT * slot_bytes).load(emit.index_dtype).astype(np.int64)
        )
    state = [emit.make_index(1), zero]
    for _ in emit.emit_loop(0, load_entry(0), carry=state):
        position, required_bytes = state
        slot, size_slot, line_count, is_per_thread, below_count, pinned_count = (
            load_entry(position + index) for index in range(len(_FIELDS))
        )
        size = (size_slot > 0).select(
            load_value(size_slot), line_count.astype(np.int64) * ALIGNMENT
        )
        emit.fail_if(size.view(np.uint64) > max_bytes, status, size)
        copy_count = (is_per_thread > 0).select(thread_count[0], 1)
        size = ((size + (ALIGNMENT - 1)) & -ALIGNMENT) * copy_count
        first_below = position + len(_FIELDS)
        first_pinned = first_below + below_count
        offset = [zero]
        for entry in emit.emit_loop(first_below, first_pinned, carry=offset):
            offset[0] = emit_max(offset[0], load_value(load_entry(entry) + 1))
        search = [offset[0], emit.make_literal(True, BOOL)]
        with emit_while(emit, lambda: search[1], search):  # noqa: B023
            search[1] = emit.make_literal(False, BOOL)
            for entry in emit.emit_loop(first_pinned, first_pinned + pinned_count, carry=search):
                begin, end = (load_value(load_entry(entry) + index) for index in (0, 1))
                overlaps = (search[0] < end) & (begin < search[0] + size)
                search[:] = overlaps.select(end, search[0]), search[1] | overlaps
        end = search[0] + size
        emit.fail_if(end > max_bytes, status, end)
        for index, bound in enumerate((search[0], end)):
            emit.frame.add_offset(slot + index, slot_bytes).store(bound.astype(emit.index_dtype))
        state[:] = first_pinned + pinned_count, emit_max(required_bytes, end)
    emit.store_slot(Slot.REQUIRED_BYTES, state[1].astype(emit.index_dtype))
    return emit.finish_function()
