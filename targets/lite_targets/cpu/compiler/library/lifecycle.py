"""Creating and destroying a predictor, and resetting its state."""

import numpy as np

from lite.errors import (
    InputError,
    LiteError,
    MemoryLimitError,
    MissingArgumentError,
    UnsupportedError,
)
from lite.ir.random_state import is_random_state
from lite.system.memory import ALIGNMENT
from lite.system.thread_count import MAX_THREADS
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_max, emit_min
from lite_targets.cpu.compiler.library import memory, threads
from lite_targets.cpu.compiler.library.builder import (
    PREDICTOR_TYPE,
    LibraryEmitter,
    exported,
    get_status,
    routine,
)
from lite_targets.cpu.compiler.library.cpu_detection import select_variant
from lite_targets.cpu.compiler.library.function_emitter import Record
from lite_targets.cpu.compiler.library.interface import OPTIONS
from lite_targets.cpu.compiler.library.messages import format_message, make_message_operands
from lite_targets.cpu.compiler.library.running import prepare_shapes
from lite_targets.cpu.compiler.library.tables import STATE_INFO, VARIANT_INFO, TensorKind
from lite_targets.cpu.runtime.frame import Slot


def get_variant_symbol(variant_index: int, name: str) -> str:
    """Return the symbol of a program's `resize`, `run`, `worker` or `constants`."""
    return f"lite.{name}.{variant_index}"


def _refuse_if(
    emit: LibraryEmitter,
    options: Record,
    condition: Reg,
    error_type: type[LiteError],
    message: str,
    *values: Index,
) -> None:
    """Like `fail_if`, before there is a predictor. The message goes to the buffer of `options`."""
    with emit.emit_if(condition):
        operands = make_message_operands(emit, message, *values)
        buffer = (options.error_buffer, options.error_buffer_bytes)
        format_message(emit, *buffer, emit.get_text(""), *operands)
        emit.emit_return(get_status(error_type))


@exported
def create_predictor(emit: LibraryEmitter, options_address: Pointer, result: Pointer) -> None:
    defaults = np.zeros(1, OPTIONS.get_dtype(emit.model.pointer_bytes))
    defaults_address = emit.get_constant(emit.tables.pool.add_array(defaults))
    options = Record(
        OPTIONS,
        emit.select_address(emit.is_null(options_address), defaults_address, options_address),
    )
    _refuse_if(
        emit, options, emit.is_null(result), MissingArgumentError, "predictor must not be NULL"
    )
    emit.store(PREDICTOR_TYPE, result, None)
    message = f"thread_count must be at most {MAX_THREADS}, but is {{}}"
    is_invalid = options.thread_count > MAX_THREADS
    _refuse_if(emit, options, is_invalid, InputError, message, options.thread_count)
    variant_index = select_variant(emit).astype(emit.index_dtype)
    requirements = (f"{x.cpu.name} ({' '.join(x.cpu.features)})" for x in emit.model.variants)
    message = f"this CPU cannot run code for {' or '.join(requirements)}"
    _refuse_if(emit, options, variant_index < 0, UnsupportedError, message)
    variant = emit.get_table(VARIANT_INFO, emit.tables.variants)[variant_index]
    thread_count = (variant.is_parallel > 0).select(emit_max(options.thread_count, 1), 1)
    thread_count = thread_count.view(emit.index_dtype)
    _emit_allocation(emit, options, thread_count)
    emit.predictor.variant = variant.address
    status = _initialize_predictor(emit, variant_index, thread_count)
    with emit.emit_if(status > 0):
        buffer = (options.error_buffer, options.error_buffer_bytes)
        message_address = emit.predictor.address + emit.plan.message_offset
        format_message(emit, *buffer, message_address, *make_message_operands(emit, ""))
        _destroy_predictor(emit)
        emit.emit_return(status)
    emit.store(PREDICTOR_TYPE, result, emit.predictor.address)


def _emit_allocation(emit: LibraryEmitter, options: Record, thread_count: Reg) -> None:
    """Obtain and clear the memory up to the end of the thread pool, and make it the predictor."""
    plan, has_arena = emit.plan, emit.is_nonnull(options.arena)
    needs_arena = options.arena_bytes > 0 if emit.library.has_heap else emit.make_literal(1, bool)
    message = "options.arena must not be NULL"
    _refuse_if(emit, options, needs_arena & (has_arena ^ 1), MissingArgumentError, message)
    is_limited = options.memory_limit > 0
    limit = emit_min(is_limited.select(options.memory_limit, plan.max_bytes), plan.max_bytes)
    limit = has_arena.select(emit_min(limit, options.arena_bytes), limit)
    pool_bytes = thread_count * plan.thread_state_bytes + plan.pool_header_bytes
    size = (thread_count > 1).select(pool_bytes, 0) + plan.fixed_bytes
    # The constant is a better hint than the size of this first part.
    hint = plan.arena_bytes if not emit.model.is_dynamic else 0
    values = (emit_max(size + ALIGNMENT, hint), limit)
    is_small = limit < size + ALIGNMENT
    _refuse_if(emit, options, is_small, MemoryLimitError, memory.LIMIT_MESSAGE, *values)
    block_address = emit.allocate_stack(8)
    emit.store("void *", block_address, options.arena)
    if emit.library.has_heap:
        with emit.emit_if(has_arena ^ 1):
            block = emit.call_import("calloc", size + ALIGNMENT, 1)
            is_null = emit.is_null(block)
            _refuse_if(emit, options, is_null, MemoryLimitError, memory.ALLOCATION_MESSAGE, size)
            emit.store("void *", block_address, block)
    block = block_address.load_pointer()
    emit.set_predictor(memory.align_address(emit, block))
    predictor = emit.predictor
    with emit.emit_if(has_arena):
        memory.clear_memory(emit, predictor.address, size)
    with emit.emit_if(has_arena ^ 1):
        predictor.allocation = block
    predictor.model = Pointer(emit, emit.library.descriptor)
    predictor.limit, predictor.is_limited = limit, is_limited
    predictor.dynamic_offset = predictor.cleared_bytes = size


@routine(PREDICTOR_TYPE, "intptr_t", "intptr_t")
def _initialize_predictor(emit: LibraryEmitter, variant_index: Reg, thread_count: Reg) -> None:
    model, predictor = emit.model, emit.predictor
    for index, variant in enumerate(model.variants):
        with emit.emit_if(variant_index.compare("==", index)):
            predictor.resize, predictor.run, constants = (
                emit.get_symbol(get_variant_symbol(index, x))
                for x in ("resize", "run", "constants")
            )
            emit.store_slot(Slot.CONSTANTS, constants)
            if variant.program.is_parallel:
                with emit.emit_if(thread_count > 1):
                    worker = emit.get_symbol(get_variant_symbol(index, "worker"))
                    threads.start_workers.call_checked(emit, thread_count, worker)
    for tensor_index in emit.emit_range(0, len(model.tensors)):
        info, state = emit.get_tensor(tensor_index)
        state.byte_count = info.byte_count
        with emit.emit_if(info.kind.compare("==", TensorKind.STATIC)):
            state.own_data, state.offset = predictor.address + info.offset, info.offset
            state.has_own_data = True
    for axis_index in emit.emit_range(0, emit.tables.axis_count):
        size = emit.get_axis_info(axis_index).starting_size
        emit.store("int64_t", emit.get_dim_address(axis_index), size)
    if model.states:
        _restore_state(emit, False)  # Untouched pages of an attention cache take no memory.
    # The starting shapes need not satisfy the guards, since the caller may resize the inputs.
    status = prepare_shapes(emit)
    emit.return_if(status.compare("==", get_status(MemoryLimitError)), status)
    emit.store("uint8_t", predictor.address + emit.plan.message_offset, 0)


@routine(PREDICTOR_TYPE)
def _destroy_predictor(emit: LibraryEmitter) -> None:
    if emit.model.is_parallel:
        threads.stop_workers(emit)
    emit.predictor.model = None
    memory.emit_release(emit)


@exported
def destroy_predictor(emit: LibraryEmitter) -> None:
    _destroy_predictor(emit)


@routine(PREDICTOR_TYPE, "int32_t")
def _restore_state(emit: LibraryEmitter, needs_clearing: Reg) -> None:
    for index in emit.emit_range(0, len(emit.model.states)):
        info = emit.get_table(STATE_INFO, emit.tables.states)[index]
        data = emit.predictor.address + info.offset
        emit.store_slot(info.slot, data)
        with emit.emit_if(info.initial_data > 0):
            emit.call_import("memcpy", data, emit.get_constant(info.initial_data), info.byte_count)
        with emit.emit_if((info.initial_data <= 0) & (needs_clearing > 0)):
            memory.clear_memory(emit, data, info.byte_count)
    with emit.emit_if(emit.predictor.has_seed > 0):
        _emit_seed_store(emit)


def _emit_seed_store(emit: LibraryEmitter) -> None:
    """Write the predictor's seed and a run count of 0, as `encode_seed` does."""
    for value, offset in zip(emit.model.states, emit.plan.state_offsets, strict=True):
        if is_random_state(value):
            emit.store("int64_t", emit.predictor.address + offset, emit.predictor.seed)
            emit.store("int64_t", emit.predictor.address + offset + 8, 0)


@exported
def reset_state(emit: LibraryEmitter) -> None:
    if emit.model.states:
        _restore_state(emit, True)


@exported
def set_seed(emit: LibraryEmitter, seed: Reg) -> None:
    emit.predictor.seed, emit.predictor.has_seed = seed, True
    _emit_seed_store(emit)
