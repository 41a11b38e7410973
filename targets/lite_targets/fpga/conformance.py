"""The conformance suite: checks of the `Device` contract, on which bit-exact results depend."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from lite.dtypes import INT8, Array
from lite.errors import MemoryLimitError
from lite_targets.fpga.device import ALIGNMENT, COMMAND, Device, DeviceError, align_size
from lite_targets.fpga.tiling import serialize_aligned

_TIMEOUT_SECONDS = 60.0
_MAX_OPERAND_BYTES = 4 << 20
_GUARD = b"\xa5" * ALIGNMENT


class ConformanceError(DeviceError):
    """A device violates the contract of `Device`."""


def check_device(device: Device) -> dict[str, str | None]:
    """Run all checks on `device`, which must be unused. Return each one's error message or None."""
    results: dict[str, str | None] = {}
    for name, check in _CHECKS.items():
        try:
            device.reset()
            check(device)
            results[name] = None
        except ConformanceError as error:
            results[name] = str(error)
        except Exception as error:  # A device under development can raise any exception.
            results[name] = f"{type(error).__name__}: {error}"
    return results


def _require_condition(condition: object, error_message: str) -> None:
    if not condition:
        raise ConformanceError(error_message)


@contextmanager
def _allocate_block(device: Device, size: int) -> Iterator[int]:
    """Allocate `size` bytes for the duration of the context, and check their alignment."""
    address = device.allocate(size)
    try:
        _require_condition(
            address % ALIGNMENT == 0, f"allocate returned {address}, not a multiple of {ALIGNMENT}"
        )
        yield address
    finally:
        device.free(address)


def _check_transfers(device: Device) -> None:
    size = 3 * ALIGNMENT
    first, second = (np.random.default_rng(seed).bytes(size) for seed in (0, 1))
    with (
        _allocate_block(device, size) as first_address,
        _allocate_block(device, size) as second_address,
    ):
        device.write(first_address, first)
        device.write(second_address, second)
        device.write(first_address + ALIGNMENT, _GUARD)
        expected = first[:ALIGNMENT] + _GUARD + first[-ALIGNMENT:]
        _require_condition(
            device.read(first_address, size) == expected,
            "read returned data that differs from what was written",
        )
        _require_condition(
            device.read(second_address, size) == second, "writing one block changed another"
        )


def _check_memory_exhaustion(device: Device) -> None:
    size = device.capabilities().memory_bytes
    for _ in range(2):
        with _allocate_block(device, size) as address:
            device.write(address + size - ALIGNMENT, _GUARD)
            last = device.read(address + size - ALIGNMENT, ALIGNMENT)
            _require_condition(
                last == _GUARD, f"the last {ALIGNMENT} bytes differ from what was written"
            )
            try:
                device.free(device.allocate(ALIGNMENT))
            except MemoryLimitError:
                continue
            raise ConformanceError(f"allocate succeeded with all memory_bytes ({size:,}) in use")


def _check_products(device: Device, pairs: Sequence[tuple[Array, Array]]) -> None:
    """Submit one batch with a command per `(inputs, weights)` in `pairs`, and check memory."""
    expected = [(x.astype(np.int64) @ w.T.astype(np.int64)).astype("<i4") for x, w in pairs]
    commands, image, starts = np.zeros(len(pairs), COMMAND), bytearray(), []
    for (inputs, weights), sums in zip(pairs, expected, strict=True):
        for matrix in (inputs, weights, np.full_like(sums, -1)):
            starts.append(len(image))
            image += serialize_aligned(matrix) + _GUARD
    with _allocate_block(device, len(image) + align_size(commands.nbytes)) as base:
        for index, (inputs, _) in enumerate(pairs):
            commands[index] = (
                *(base + offset for offset in starts[3 * index :][:3]),
                *inputs.shape,
            )
        device.write(base, bytes(image) + serialize_aligned(commands))
        device.submit(base + len(image), len(commands))
        device.wait(_TIMEOUT_SECONDS)
        actual_image = device.read(base, len(image))
    for (inputs, _), sums, start in zip(pairs, expected, starts[2::3], strict=True):
        actual = np.frombuffer(actual_image, sums.dtype, sums.size, start).reshape(sums.shape)
        if len(mismatches := np.argwhere(actual != sums)):
            row, column = mismatches[0]
            raise ConformanceError(
                f"with {len(inputs)} rows of depth {inputs.shape[1]}, the sum at row {row}, "
                f"column {column} is {actual[row, column]}, not {sums[row, column]}"
            )
        image[start : start + sums.nbytes] = sums.tobytes()
    _require_condition(actual_image == image, "a command changed memory outside its sums")


def _make_operands(device: Device, rows: int, depth: int, low: int = -128) -> tuple[Array, Array]:
    """Return random int8 inputs and weights in `[low, 127]`, in the nearest supported shape."""
    capabilities, rng = device.capabilities(), np.random.default_rng([rows, depth])
    max_bytes = min(capabilities.memory_bytes // 4, _MAX_OPERAND_BYTES)
    step = capabilities.depth_step
    depth = align_size(
        max(min(depth, capabilities.max_depth, max_bytes // capabilities.columns), 1), step
    )
    rows = max(min(rows, capabilities.max_rows, max_bytes // (depth + 4 * capabilities.columns)), 1)
    inputs, weights = (
        rng.integers(low, 128, (n, depth), INT8) for n in (rows, capabilities.columns)
    )
    return inputs, weights


def _check_product_shapes(device: Device) -> None:
    capabilities = device.capabilities()
    shapes = [(rows, depth) for rows in (1, 2, 7, 33) for depth in (1, 9, 27, 64, 200)]
    for rows, depth in [*shapes, (capabilities.max_rows, 1), (2, capabilities.max_depth)]:
        _check_products(device, [_make_operands(device, rows, depth)])


def _check_large_sums(device: Device) -> None:
    """Detect rounding, saturation and accumulators narrower than 32 bits."""
    inputs, weights = _make_operands(device, 16, device.capabilities().max_depth, low=120)
    for left, right in [(inputs, weights), (inputs, ~weights), (~inputs, ~weights)]:
        _check_products(device, [(left, right)])
    _check_products(device, [(np.full_like(inputs, -128), np.full_like(weights, -128))])


def _check_command_batches(device: Device) -> None:
    _check_products(device, [_make_operands(device, rows, 40 // rows) for rows in (5, 1, 3)])


def _check_fault_recovery(device: Device) -> None:
    with _allocate_block(device, ALIGNMENT) as address:
        depth = device.capabilities().depth_step
        command = serialize_aligned(np.array([(address, address, address, 0, depth)], COMMAND))
        device.write(address, command)
        try:
            device.submit(address, 1)
            device.wait(_TIMEOUT_SECONDS)
        except DeviceError:
            device.reset()
        else:
            raise ConformanceError("a command with rows = 0 did not raise DeviceError")
        _check_products(device, [_make_operands(device, 3, 16)])
        _require_condition(
            device.read(address, ALIGNMENT) == command, "reset changed allocated memory"
        )


_CHECKS: dict[str, Callable[[Device], None]] = {
    "memory keeps what is written": _check_transfers,
    "memory runs out and comes back": _check_memory_exhaustion,
    "products of every shape": _check_product_shapes,
    "large sums are exact": _check_large_sums,
    "commands run in batches": _check_command_batches,
    "a fault is reported and reset clears it": _check_fault_recovery,
}
