"""Loops that are not over a simple range: `while` loops, and ranges of a flattened index space."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lite_targets.cpu.compiler.codegen.division import emit_truncating_divide
from lite_targets.cpu.compiler.codegen.values import EmitterProtocol, Index, Pointer, Reg


@contextmanager
def emit_while(
    emitter: EmitterProtocol, emit_condition: Callable[[], Reg], carry: list[Reg]
) -> Iterator[None]:
    """Repeat the `with` block while `emit_condition()` is true.

    `carry` contains the loop-carried values, which the condition reads and the block replaces.
    """
    builder = emitter.builder
    predecessor, header = builder.block, builder.append_basic_block()
    builder.branch(header)
    builder.position_at_end(header)
    phis = [value.coerce_operand(builder.phi(value.ir.type)) for value in carry]
    for phi, value in zip(phis, carry, strict=True):
        phi.ir.add_incoming(value.ir, predecessor)
    carry[:] = phis
    condition = emit_condition()
    body, exit_block = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(condition.ir, body, exit_block)
    builder.position_at_end(body)
    yield
    for phi, value in zip(phis, carry, strict=True):
        phi.ir.add_incoming(value.ir, builder.block)
    builder.branch(header)
    builder.position_at_end(exit_block)
    carry[:] = phis


def emit_divmod(dividend: Reg, divisor: Index) -> tuple[Reg, Reg]:
    """Return the quotient and remainder of nonnegative indices. A `divisor` of 0 is safe."""
    if isinstance(divisor, Reg):
        unsigned = f"u{dividend.dtype.itemsize}"
        quotient = emit_truncating_divide(dividend.view(unsigned), divisor.view(unsigned))
        quotient = quotient.view(dividend.dtype)
    else:
        quotient = dividend // max(divisor, 1)
    return quotient, dividend - quotient * divisor


def emit_flat_loop(
    emitter: EmitterProtocol,
    begin: Reg,
    end: Reg,
    sizes: Sequence[Index],
    carry: list[Reg] | None = None,
) -> Iterator[list[Index]]:
    """Loop over the row-major positions `[begin, end)` of `sizes`; yield the index on each axis."""
    axes = [axis for axis, size in enumerate(sizes) if isinstance(size, Reg) or size != 1]
    indices: list[Index] = [0] * len(sizes)
    if len(axes) <= 1:
        for position in emitter.emit_loop(begin, end, 1, carry):
            yield [position if axis in axes else 0 for axis in range(len(sizes))]
        return
    counters, quotient = list[Reg](), begin
    for axis in axes[:0:-1]:
        quotient, remainder = emit_divmod(quotient, sizes[axis])
        counters.insert(0, remainder)
    counters.insert(0, quotient)
    carry = [] if carry is None else carry
    state = [*counters, *carry]
    for _ in emitter.emit_loop(begin, end, 1, state):
        counters, carry[:] = state[: len(axes)], state[len(axes) :]
        for axis, counter in zip(axes, counters, strict=True):
            indices[axis] = counter
        yield list(indices)
        increment: Index = 1
        for position in reversed(range(1, len(axes))):
            advanced = counters[position] + increment
            is_wrapping = advanced >= sizes[axes[position]]
            counters[position] = is_wrapping.select(0, advanced)
            increment = is_wrapping.astype(emitter.index_dtype)
        counters[0] += increment
        state[:] = [*counters, *carry]
    carry[:] = state[len(axes) :]


def emit_vector_loop(
    emitter: EmitterProtocol, count: Index, lanes: int, carry: list[Reg] | None = None
) -> Iterator[tuple[Index, int]]:
    """Yield the start and lane count of vectors that cover `count` elements and no more.

    Every lane count is a power of two up to `lanes`, or 0 for a scalar.
    """
    for start in emitter.emit_loop(0, count - count % lanes, lanes, carry):
        yield start, lanes
    for start, length in emitter.emit_remainder_tiles(count, lanes, carry):
        for bit in reversed(range(length.bit_length())):
            if length >> bit & 1:
                yield start + (length & -(2 << bit)), 1 << bit if bit else 0


@contextmanager
def emit_address_loop(
    addresses: list[Pointer], strides: Sequence[int], count: int, carry: list[Reg]
) -> Iterator[None]:
    """Repeat the `with` block `count >= 1` times, advancing `addresses` in place by `strides`.

    The loop has no counter, and LLVM cannot rewrite its addresses, so it needs no other registers.
    """
    emitter, builder = addresses[0].emit, addresses[0].emit.builder
    end = (addresses[0] + count * strides[0]).make_opaque().ir
    initial_values = [x.ir for x in addresses] + [x.ir for x in carry]
    predecessor, header = builder.block, builder.append_basic_block()
    builder.branch(header)
    builder.position_at_end(header)
    phis = [builder.phi(value.type) for value in initial_values]
    carry[:] = map(Reg.coerce_operand, carry, phis[len(addresses) :])
    addresses[:] = [Pointer(emitter, phi) for phi in phis[: len(addresses)]]
    yield
    addresses[:] = [
        (x + stride).make_opaque() for x, stride in zip(addresses, strides, strict=True)
    ]
    next_values = [x.ir for x in addresses] + [x.ir for x in carry]
    for phi, initial, value in zip(phis, initial_values, next_values, strict=True):
        phi.add_incoming(initial, predecessor)
        phi.add_incoming(value, builder.block)
    exit_block = builder.append_basic_block()
    builder.cbranch(builder.compare("icmp ne", addresses[0].ir, end), header, exit_block)
    builder.position_at_end(exit_block)
