"""The ABI between a generated program and its caller, which is Python, C or firmware.

A program has no memory of its own. Its functions take a frame: zero-initialized, pointer-sized
slots, aligned to 8 bytes. Those of `Slot` come first, then the address of each input, state tensor
and output, then the value of each symbol, and then slots that only the program writes.

1. `resize(frame)` reads the symbols of the inputs. It checks the guards, evaluates the dimensions,
   places the buffers, and sets `REQUIRED_BYTES`. It does not access the arena or any tensor.
2. The caller provides that much arena, and the addresses of the tensors.
3. `run(frame, 0)` computes the outputs. It may be repeated while the symbols are unchanged.

Both set `STATUS`. While that is negative, the caller continues with `run(frame, RESUME_POINT)`, or
abandons the run. State tensors are written only at the end of a successful run.
"""


class Slot:
    """The fixed slots of a frame."""

    CONSTANTS = 0
    THREAD_POOL = 1
    """The address of the thread pool's state, or 0 to run on the calling thread only."""
    STATUS = 2
    """A value of `Status`, or the 1-based index of an entry in the program's error table."""
    ARENA, ARENA_CAPACITY = 3, 4
    """The address, aligned to 64 bytes, and the size. Buffers are at offsets, so it may move."""
    REQUIRED_BYTES = 5
    """The arena bytes that the latest placement of buffers requires."""
    PEAK_BYTES = 6
    """The most arena bytes that have been in use since `resize`."""
    RESUME_POINT = 7
    ERROR_VALUE = 8
    """An int64, in two slots: the offending value of an error whose entry has one."""
    IS_STEPPING = 10
    """If set, the caller runs the stage groups outside control flow itself, to time them."""
    FIRST_TENSOR = 11


class Status:
    """The values of `Slot.STATUS` that are not errors."""

    OK = 0
    NEEDS_ARENA = -1
    """The caller must grow the arena to `REQUIRED_BYTES`, preserving its contents."""
    PAUSED = -2
    """A loop has run for a while. This is the caller's opportunity to handle a signal."""
    STEPPED = -3
    """The program has skipped the next stage groups, because of `IS_STEPPING`."""


FRACTION_BITS = 16
"""A work range is a pair of fixed-point fractions of the total work, with this many bits."""
FRACTION_ONE = 1 << FRACTION_BITS


class PoolSlot:
    """The pointer-sized slots of a thread pool's state.

    Slots that different threads write are in different cache lines, to avoid false sharing.
    """

    THREAD_COUNT = 0
    FRACTION_PER_THREAD = 1
    """The length of one thread's work range, rounded up."""
    SEM_WAIT, SEM_POST, SCHED_YIELD = 2, 3, 4
    """The addresses of these C library functions."""
    IS_STOPPING = 5
    SPIN_COUNT = 6
    """The number of spins after which a thread tries to steal the work that it is waiting for."""
    PHASE_FUNCTION, FRAME, FIRST_EPOCH, LAST_EPOCH = 32, 33, 34, 35
    """The current run. Each phase has an epoch, and advancing `LAST_EPOCH` starts the run."""
    FIRST_THREAD = 64
    """The start of the per-thread states, each of `ThreadSlot.COUNT` slots."""


POOL_FUNCTIONS = {
    PoolSlot.SEM_WAIT: "sem_wait",
    PoolSlot.SEM_POST: "sem_post",
    PoolSlot.SCHED_YIELD: "sched_yield",
}
"""The C library function whose address each of these slots contains."""
SPINS_BEFORE_STEALING = 128
"""`PoolSlot.SPIN_COUNT`, unless there are more threads than cores.

It is then 1, because the owner of a late work range is probably descheduled.
"""


class ThreadSlot:
    """The pointer-sized slots of one thread's state."""

    CLAIMED_EPOCH = 0
    """The last epoch in which any thread claimed this thread's work range."""
    POOL = 1
    THREAD_ID = 2
    HANDLE = 3
    """The creator may keep the thread's `pthread_t` here. In a DLL it has three slots."""
    COMPLETED_EPOCH = 32
    """The last epoch in which this thread's work range was completed."""
    IS_SLEEPING = 64
    SEMAPHORE = 72
    COUNT = 96
