"""The generated code that divides a run between the threads of a pool.

A run is a sequence of phases, each of which has an epoch number that continues from the previous
run. In each phase a thread claims its own work range, whose data is in its cache, and then waits
for the other ranges to complete. After a number of spins it steals any range that is still
unclaimed, so oversubscribing the cores costs little. Moving a cache line between cores can take
200 ns, so in the common case a phase moves only one per thread.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lite.dtypes import BOOL
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_min
from lite_targets.cpu.runtime.frame import FRACTION_ONE, PoolSlot, ThreadSlot

_SPINS_BEFORE_YIELD = 256
_YIELDS_BEFORE_SLEEP = 64


class _SharedState:
    """The slots of a pool or of a thread at `address`.

    Atomic accesses provide the barriers that weakly ordered CPUs need.
    """

    def __init__(self, address: Pointer) -> None:
        self.address, self._emit = address, address.emit
        self._slot_bytes = address.emit.index_dtype.itemsize

    def get_address(self, slot: Index) -> Pointer:
        return self.address.add_offset(slot, self._slot_bytes)

    def get_thread_state(self, thread_id: Index) -> _SharedState:
        return _SharedState(self.get_address(thread_id * ThreadSlot.COUNT + PoolSlot.FIRST_THREAD))

    def load_nonatomic(self, slot: int) -> Reg:
        return self.get_address(slot).load(self._emit.index_dtype)

    def load_atomic(self, slot: int) -> Reg:
        zero, address = self._emit.make_index(0), self.get_address(slot).ir
        instruction = f"load atomic {zero.ir.type}, {address} seq_cst, align {self._slot_bytes}"
        return zero.coerce_operand(self._emit.builder.append(zero.ir.type, instruction))

    def store_release(self, slot: int, value: Reg) -> None:
        """Store `value`, so that a thread that loads it also sees this thread's earlier stores."""
        operands = f"{value.ir}, {self.get_address(slot).ir} release, align {self._slot_bytes}"
        self._emit.builder.append(ir.VOID, f"store atomic {operands}")

    def update_atomic(self, operation: str, slot: int, value: Index) -> Reg:
        """Apply the `atomicrmw` `operation` with `value` to `slot`, and return the old contents."""
        operand, address = self._emit.make_index(value), self.get_address(slot).ir
        instruction = f"atomicrmw {operation} {address}, {operand.ir} seq_cst"
        return operand.coerce_operand(self._emit.builder.append(operand.ir.type, instruction))

    def compare_exchange(self, slot: int, expected: Reg, desired: Reg) -> Reg:
        """Atomically replace `expected` in `slot` by `desired`, and return whether it succeeded."""
        builder, address = self._emit.builder, self.get_address(slot).ir
        instruction = f"cmpxchg {address}, {expected.ir}, {desired.ir} seq_cst seq_cst"
        result = builder.append(f"{{{expected.ir.type}, i1}}", instruction)
        return Reg(self._emit, builder.extract_value(result, 1), BOOL)

    def call_indirect(self, slot: int, *operands: Index | Pointer) -> None:
        """Call the function whose address is in `slot`."""
        emit = self._emit
        arguments = [x.ir if isinstance(x, Pointer) else emit.make_index(x).ir for x in operands]
        function = self.get_address(slot).load_pointer()
        emit.builder.call_indirect(ir.VOID, function.ir.text, arguments)


@contextmanager
def _emit_infinite_loop(emit: Emitter) -> Iterator[None]:
    """Emit a loop that only `_emit_return_if` exits."""
    builder = emit.builder
    header = builder.append_basic_block()
    builder.branch(header)
    builder.position_at_end(header)
    yield
    builder.branch(header)
    builder.position_at_end(builder.append_basic_block())


def _emit_return_if(condition: Reg) -> None:
    with condition.emit.builder.if_then(condition.ir):
        condition.emit.builder.ret_void()


def _compile_claim_work(module_builder: ModuleBuilder) -> Any:
    """Compile `claim_work`, which runs the work range of `owner_id` in `epoch` if it is unclaimed.

    A claim succeeds only while its run is in progress, so the run's slots are read only after one.
    """
    emit = Emitter(module_builder, "claim_work", 1, 3)
    pool, (thread_id, owner_id, epoch) = _SharedState(emit.pointers[0]), emit.indices
    owner = pool.get_thread_state(owner_id)
    is_unclaimed = owner.load_atomic(ThreadSlot.CLAIMED_EPOCH).compare("==", epoch - 1)
    with (
        emit.emit_if(is_unclaimed),
        emit.emit_if(owner.compare_exchange(ThreadSlot.CLAIMED_EPOCH, epoch - 1, epoch)),
    ):
        fraction = pool.load_nonatomic(PoolSlot.FRACTION_PER_THREAD)
        frame = pool.get_address(PoolSlot.FRAME).load_pointer()
        work_range = [emit_min(x * fraction, FRACTION_ONE) for x in (owner_id, owner_id + 1)]
        phase_index = epoch - pool.load_nonatomic(PoolSlot.FIRST_EPOCH)
        pool.call_indirect(PoolSlot.PHASE_FUNCTION, frame, *work_range, thread_id, phase_index)
        owner.store_release(ThreadSlot.COMPLETED_EPOCH, epoch)
    return emit.finish_function()


def _compile_await_work(module_builder: ModuleBuilder, claim_work: Any) -> Any:
    """Compile `await_work`, which returns once the work range of `owner_id` in `epoch` is complete.

    It tries to steal the range after `spin_count` spins.
    """
    emit = Emitter(module_builder, "await_work", 1, 4)
    pool, (thread_id, owner_id, epoch, spin_count) = _SharedState(emit.pointers[0]), emit.indices

    def emit_spin_loop(iteration_count: Index) -> None:
        for _ in emit.emit_loop(0, iteration_count):
            completed = pool.get_thread_state(owner_id).load_atomic(ThreadSlot.COMPLETED_EPOCH)
            # Epochs are compared by their difference, since a 32-bit counter wraps within days.
            _emit_return_if(completed - epoch >= 0)
            emit.isa.emit_spin_hint(emit)

    emit_spin_loop(spin_count)
    emit.call_function(claim_work, pool.address, thread_id, owner_id, epoch)
    with _emit_infinite_loop(emit):
        emit_spin_loop(_SPINS_BEFORE_YIELD)
        pool.call_indirect(PoolSlot.SCHED_YIELD)
    return emit.finish_function()


def compile_run_epochs(module_builder: ModuleBuilder) -> Any:
    """Compile `run_epochs`, in which a thread works until `last_epoch` is complete.

    It resumes at the last epoch in which its own range was completed, possibly by another thread.
    """
    claim_work = _compile_claim_work(module_builder)
    await_work = _compile_await_work(module_builder, claim_work)
    emit = Emitter(module_builder, "run_epochs", 1, 2)
    pool, (thread_id, last_epoch) = _SharedState(emit.pointers[0]), emit.indices
    thread_count = pool.load_nonatomic(PoolSlot.THREAD_COUNT)
    first_epoch = pool.get_thread_state(thread_id).load_atomic(ThreadSlot.COMPLETED_EPOCH)
    for iteration in emit.emit_loop(0, last_epoch - first_epoch + 1):
        epoch = first_epoch + iteration
        with emit.emit_if(iteration > 0):
            emit.call_function(claim_work, pool.address, thread_id, thread_id, epoch)
        for distance in emit.emit_loop(1, thread_count + 1):
            owner_id = (thread_id + distance < thread_count).select(
                thread_id + distance, thread_id + distance - thread_count
            )
            spin_count = (distance < 2).select(pool.load_nonatomic(PoolSlot.SPIN_COUNT), 1)
            emit.call_function(await_work, pool.address, thread_id, owner_id, epoch, spin_count)
    return emit.finish_function()


def compile_dispatch(module_builder: ModuleBuilder, run_epochs: Any) -> Any:
    """Compile `dispatch`, which publishes a run, wakes the workers and calls `run_epochs`.

    It takes the pool, the phase function, the frame and the number of phases.
    """
    emit = Emitter(module_builder, "dispatch", 3, 1)
    pool, (phase_count,) = _SharedState(emit.pointers[0]), emit.indices
    thread_count = pool.load_nonatomic(PoolSlot.THREAD_COUNT)
    previous_epoch = pool.load_atomic(PoolSlot.LAST_EPOCH)
    emit.builder.store(emit.pointers[1].ir, pool.get_address(PoolSlot.PHASE_FUNCTION).ir)
    emit.builder.store(emit.pointers[2].ir, pool.get_address(PoolSlot.FRAME).ir)
    pool.get_address(PoolSlot.FIRST_EPOCH).store(previous_epoch + 1)
    pool.update_atomic("add", PoolSlot.LAST_EPOCH, phase_count)
    for thread_id in emit.emit_loop(1, thread_count):
        worker = pool.get_thread_state(thread_id)
        with (
            emit.emit_if(worker.load_atomic(ThreadSlot.IS_SLEEPING) > 0),
            emit.emit_if(worker.update_atomic("xchg", ThreadSlot.IS_SLEEPING, 0) > 0),
        ):
            pool.call_indirect(PoolSlot.SEM_POST, worker.get_address(ThreadSlot.SEMAPHORE))
    emit.call_function(run_epochs, pool.address, 0, previous_epoch + phase_count)
    return emit.finish_function()


def _compile_await_run(module_builder: ModuleBuilder) -> Any:
    """Compile `await_run`, which spins, then sleeps, while the last epoch is `known_epoch`."""
    emit = Emitter(module_builder, "await_run", 1, 2)
    pool, (thread_id, known_epoch) = _SharedState(emit.pointers[0]), emit.indices
    for _ in emit.emit_loop(0, _YIELDS_BEFORE_SLEEP):
        for _ in emit.emit_loop(0, _SPINS_BEFORE_YIELD):
            _emit_return_if(pool.load_atomic(PoolSlot.LAST_EPOCH).compare("!=", known_epoch))
            emit.isa.emit_spin_hint(emit)
        pool.call_indirect(PoolSlot.SCHED_YIELD)
    thread_state = pool.get_thread_state(thread_id)
    thread_state.update_atomic("xchg", ThreadSlot.IS_SLEEPING, 1)
    # If this thread is posted but does not sleep, its next sleep has a harmless spurious wakeup.
    with emit.emit_if(pool.load_atomic(PoolSlot.LAST_EPOCH).compare("==", known_epoch)):
        pool.call_indirect(PoolSlot.SEM_WAIT, thread_state.get_address(ThreadSlot.SEMAPHORE))
    return emit.finish_function()


def compile_worker(module_builder: ModuleBuilder, run_epochs: Any) -> None:
    """Compile `worker`, the start routine of a thread. It takes the address of its own state."""
    await_run = _compile_await_run(module_builder)
    emit = Emitter(module_builder, "worker", 1)
    thread_state = _SharedState(emit.pointers[0])
    pool = _SharedState(thread_state.get_address(ThreadSlot.POOL).load_pointer())
    thread_id = thread_state.load_nonatomic(ThreadSlot.THREAD_ID)
    with _emit_infinite_loop(emit):
        last_epoch = pool.load_atomic(PoolSlot.LAST_EPOCH)
        _emit_return_if(pool.load_atomic(PoolSlot.IS_STOPPING) > 0)
        emit.call_function(run_epochs, pool.address, thread_id, last_epoch)
        emit.call_function(await_run, pool.address, thread_id, last_epoch)
    emit.finish_function(exported=True)
