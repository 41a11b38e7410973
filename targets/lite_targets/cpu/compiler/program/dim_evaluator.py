"""The generated loop that evaluates a table from `dim_code`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lite.dtypes import BOOL
from lite.errors import MemoryLimitError
from lite_targets.cpu.compiler.codegen.division import emit_floor_divide
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.values import Reg, emit_max, emit_min
from lite_targets.cpu.compiler.program.dim_code import (
    FIRST_RESULT_REGISTER,
    ONE_REGISTER,
    ZERO_REGISTER,
    Opcode,
)
from lite_targets.cpu.compiler.program.frame_emitter import FrameEmitter


def compile_dim_evaluator(module_builder: ModuleBuilder, row_count: int) -> Any:
    """Return a function of the frame and a table of up to `row_count` rows, which evaluates it."""
    emit = FrameEmitter(module_builder, "evaluate_dims", 2)
    builder, table = emit.builder, emit.pointers[1]
    registers = emit.allocate_int64_slots(FIRST_RESULT_REGISTER + row_count + 1)
    for register, value in ((ZERO_REGISTER, 0), (ONE_REGISTER, 1)):
        (registers + 8 * register).store(emit.make_literal(value, np.int64))
    overflow_status = module_builder.add_error(
        MemoryLimitError,
        f"at these sizes, more elements must be addressed than {8 * emit.index_dtype.itemsize} "
        "bits allow",
    )

    def emit_checked(operation: str, left: Reg, right: Reg) -> Reg:
        result = builder.call_intrinsic(
            f"llvm.{operation}.with.overflow.i64", "{i64, i1}", [left.ir, right.ir]
        )
        emit.fail_if(Reg(emit, builder.extract_value(result, 1), BOOL), overflow_status)
        return left.coerce_operand(builder.extract_value(result, 0))

    row_index = [emit.make_index(0)]
    with emit_while(emit, lambda: emit.make_literal(True, BOOL), row_index):
        row = table.add_offset(row_index[0], 16)
        opcode, a, b, c = ((row + 4 * x).load(np.int32).astype(emit.index_dtype) for x in range(4))
        a, b = (registers.add_offset(x, 8).load(np.int64) for x in (a, b))
        result = registers.add_offset(row_index[0], 8) + 8 * FIRST_RESULT_REGISTER
        slot = emit.frame.add_offset(c, emit.index_dtype.itemsize)
        end_block, next_block = builder.append_basic_block(), builder.append_basic_block()
        switch = builder.switch(opcode.ir, end_block)

        @contextmanager
        def emit_case(case: Opcode) -> Iterator[None]:
            switch.add_case(int(case), block := builder.append_basic_block())
            builder.position_at_end(block)
            yield
            builder.branch(next_block)

        with emit_case(Opcode.SCALE_ADD):
            scaled = emit_checked("smul", a, c.astype(np.int64))
            result.store(emit_checked("sadd", scaled, b))
        with emit_case(Opcode.MULTIPLY):
            result.store(emit_checked("smul", a, b))
        with emit_case(Opcode.FLOOR_DIVIDE):
            emit.fail_if(a.compare("==", -(2**63)), overflow_status)
            result.store(emit_floor_divide(a, b))
        with emit_case(Opcode.MINIMUM):
            result.store(emit_min(a, b))
        with emit_case(Opcode.MAXIMUM):
            result.store(emit_max(a, b))
        with emit_case(Opcode.SHIFT_RIGHT):
            result.store(a >> c.astype(np.int64))
        with emit_case(Opcode.LOAD):
            result.store(slot.load(emit.index_dtype).astype(np.int64))
        with emit_case(Opcode.STORE):
            stored = a.astype(emit.index_dtype)
            emit.fail_if(stored.astype(np.int64).compare("!=", a), overflow_status)
            slot.store(stored)
        with emit_case(Opcode.REQUIRE_NONNEGATIVE):
            emit.fail_if(a < 0, c)
        with emit_case(Opcode.REQUIRE_ZERO):
            emit.fail_if(a.compare("!=", 0), c)
        builder.position_at_end(end_block)
        builder.ret_void()
        builder.position_at_end(next_block)
        row_index[0] += 1
    return emit.finish_function()
