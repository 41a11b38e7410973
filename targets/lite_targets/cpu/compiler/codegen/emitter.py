"""Emitting one function: its loops, branches, literals and calls.

The loop methods are generators. The body of a `for` statement over one runs once for each copy of
the loop body that is emitted, not once per iteration.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lite.dtypes import FLOAT16, Array
from lite.ir.extent import Dim, Extent, get_bounds, round_up
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.constant_pool import ConstantPool
from lite_targets.cpu.compiler.codegen.ir_builder import IrBuilder
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.values import (
    Index,
    Pointer,
    Reg,
    get_ir_type,
    list_constants,
)

_ATTRIBUTES = ("nounwind", "noinline", '"no-builtins"')


class Emitter:
    """Emits a function of `pointer_count` addresses and `index_count` pointer-sized integers.

    `pointers` and `indices` are its arguments. `constant_pool` collects its constants.
    """

    frame: Pointer
    constants_address: Pointer
    is_exact = True
    """If false, LLVM may fuse multiply-adds, and replace divisions by reciprocals."""

    def __init__(
        self,
        module_builder: ModuleBuilder,
        name: str,
        pointer_count: int,
        index_count: int = 0,
        signature: ir.Signature | None = None,
    ) -> None:
        """A `signature` replaces the function type that the two counts describe."""
        self.module_builder, self.isa = module_builder, module_builder.isa
        self.index_dtype = self.isa.cpu.index_dtype
        signature = signature or ir.Signature(
            ir.VOID, [ir.POINTER] * pointer_count + [get_ir_type(self.index_dtype)] * index_count
        )
        module = module_builder.module
        self.function = ir.Function(module, module.make_unique_name(name), signature)
        self.function.attributes += [*_ATTRIBUTES, *self.isa.get_function_attributes()]
        self._entry_block = self.function.append_basic_block()
        self.builder = IrBuilder(self.function)
        self._loaded_dims: dict[Extent, Reg] = {}
        self._table_addresses: dict[int, Pointer] = {}
        self.constant_pool = ConstantPool()
        self.pointers = [
            Pointer(self, argument) for argument in self.function.arguments[:pointer_count]
        ]
        self.indices = [
            Reg(self, argument, self.index_dtype)
            for argument in self.function.arguments[pointer_count:]
        ]

    def finish_function(self, exported: bool = False) -> Any:
        """Return the finished function. Unless `exported`, it may be an identical earlier one."""
        self._table_addresses.clear()  # This object is in a cycle, and the keys are large.
        self._emit_final_return()
        self.builder.position_at_end(self._entry_block)
        self.builder.branch(self.function.blocks[1])
        self.function.is_exported = exported
        return self.module_builder.add_definition(self.function)

    def _emit_final_return(self) -> None:
        self.builder.ret_void()

    def make_literal(self, value: Any, dtype: Any, lanes: int = 0) -> Reg:
        """Return the constant `value` of `dtype`, as a scalar or in each of `lanes`."""
        dtype = np.dtype(dtype)
        if dtype == FLOAT16:
            with np.errstate(over="ignore"):
                value = np.float16(value).view(np.int16)
        return Reg(self, ir.make_constant(get_ir_type(dtype, lanes), value), dtype, lanes)

    def make_index(self, value: Index) -> Reg:
        """Return `value` as a `Reg`. A Python integer becomes a literal of `index_dtype`."""
        return value if isinstance(value, Reg) else self.make_literal(value, self.index_dtype)

    def get_slot_address(self, slot: int) -> Pointer:
        """Return the address of the frame's slot with the index `slot`."""
        return self.frame + slot * self.index_dtype.itemsize

    def load_dim(self, dim: Dim) -> Any:
        """Return `dim` if it is static, or else its value, loaded once from the frame."""
        if not isinstance(dim, Extent):
            return dim
        if dim not in self._loaded_dims:
            with self.builder.goto_block(self._entry_block):
                slot = self.get_slot_address(self.module_builder.get_dim_slot(dim))
                self._loaded_dims[dim] = slot.load(self.index_dtype)
        return self._loaded_dims[dim]

    def add_constant_table(self, array: Array) -> Pointer:
        """Add `array` to this function's constant pool, and return its address.

        Layers whose parameters are here rather than in literals can share one function.
        """
        offset = self.constant_pool.add(array)
        if offset not in self._table_addresses:
            self._table_addresses[offset] = self.constants_address + offset
            if self.isa.can_pair_loads and array.size > 1:
                with self.builder.goto_block(self._entry_block):
                    self._table_addresses[offset] = self._table_addresses[offset].make_opaque()
        return self._table_addresses[offset]

    def add_global_table(self, array: Array) -> Pointer:
        """Return the address of `array` in the module's code, for a function without a pool."""
        module, name = self.module_builder.module, f"table.{hashlib.sha1(array).hexdigest()}"
        if name not in module.globals:
            module.add_constant(name, ir.make_array(list_constants(array)))
        return Pointer(self, module.globals[name], is_constant=True)

    def call_outlined(self, name: str, emit_body: Callable[[Reg], Reg], x: Reg) -> Reg:
        """Return `emit_body(x)` from a function that the module has once for each `name` and type.

        It replaces the elements of an array on the stack, one register at a time.
        """
        name, width = f"{name}.{x.dtype}", self.isa.lanes
        function = self.module_builder.module.globals.get(name)
        if function is None:
            callee = Emitter(self.module_builder, name, 1, 1)
            for index in callee.emit_loop(0, callee.indices[0], width):
                address = callee.pointers[0].add_offset(index, x.dtype.itemsize)
                address.store(emit_body(address.load(x.dtype, width)))
            function = callee.finish_function()
        count = round_up(max(x.lanes, 1), width)
        padded = x.shuffle(np.arange(count) % x.lanes) if x.lanes else x.splat(count)
        array = self._emit_alloca(get_ir_type(x.dtype), count)
        array.store(padded)
        self.call_function(function, array, count)
        return array.load(x.dtype, x.lanes)

    def allocate_stack(self, byte_count: int) -> Pointer:
        """Return the address of `byte_count` bytes of the function's stack frame."""
        return self._emit_alloca("i64", -(-byte_count // 8))

    def _emit_alloca(self, element_type: ir.Type, count: int) -> Pointer:
        with self.builder.goto_block(self._entry_block):
            address = self.builder.append(ir.POINTER, f"alloca [{count} x {element_type}]")
        return Pointer(self, address)

    def invalidate_loads(self) -> None:
        """Emit a compiler barrier, so that later loads do not reuse values in registers."""
        self.builder.asm("~{memory}", has_effect=True)

    def call_intrinsic(self, name: str, dtype: Any, lanes: int, *operands: Reg | Pointer) -> Reg:
        """Call the intrinsic `name`, which returns `lanes` of `dtype`, or void if it is None."""
        result_type = ir.VOID if dtype is None else get_ir_type(np.dtype(dtype), lanes)
        result = self.builder.call_intrinsic(name, result_type, [x.ir for x in operands])
        return Reg(self, result, np.dtype(dtype), lanes)

    def call_function(self, function: Any, *operands: Index | Pointer) -> None:
        """Call `function`, which returns void, with `operands`."""
        values = [x.ir if isinstance(x, Pointer) else self.make_index(x).ir for x in operands]
        self.builder.call(function, values)

    @contextmanager
    def emit_if(
        self, condition: Reg, carry: list[Reg] | None = None, is_rare: bool = False
    ) -> Iterator[None]:
        """Emit the `with` block under `condition`. It may replace the elements of `carry`."""
        builder, carried_values = self.builder, carry if carry is not None else []
        predecessor, initial_values = builder.block, list(carried_values)
        body, exit_block = builder.append_basic_block(), builder.append_basic_block()
        # LLVM moves the code and the spills of a rare block off the hot path.
        builder.cbranch(condition.ir, body, exit_block, ir.RARE if is_rare else "")
        builder.position_at_end(body)
        yield
        last_block = builder.block
        builder.branch(exit_block)
        builder.position_at_end(exit_block)
        carried_values[:] = [
            self._emit_phi((old, predecessor), (new, last_block))
            for old, new in zip(initial_values, carried_values, strict=True)
        ]

    def branch_on_size(
        self, dim: Dim, limit: int, emit_branch: Callable[[bool], Reg | None]
    ) -> Any:
        """Return `emit_branch(dim > limit)`, emitting only the branches that `dim` can reach."""
        low, high = get_bounds(dim)
        if high <= limit or low > limit:
            return emit_branch(low > limit)
        builder, results = self.builder, []
        above_block, below_block, exit_block = (builder.append_basic_block() for _ in range(3))
        builder.cbranch((self.load_dim(dim) > limit).ir, above_block, below_block, ir.UNLIKELY)
        for block in (above_block, below_block):
            builder.position_at_end(block)
            if (result := emit_branch(block is above_block)) is not None:
                results.append((result, builder.block))
            builder.branch(exit_block)
        builder.position_at_end(exit_block)
        return self._emit_phi(*results) if results else None

    def emit_loop(
        self, begin: Index, end: Index, step: int = 1, carry: list[Reg] | None = None
    ) -> Iterator[Any]:
        """Emit a loop over `range(begin, end, step)`, and yield its induction variable.

        `carry` contains the loop-carried values, which the body may replace.
        """
        carried_values = carry if carry is not None else []
        if isinstance(begin, Reg) or isinstance(end, Reg):
            with self.emit_if(self.make_index(begin) < end, carried_values):
                yield from self._emit_do_while(begin, end, step, carried_values)
        elif end - begin > step:
            yield from self._emit_do_while(begin, end, step, carried_values)
        elif end > begin:
            yield begin

    def emit_counted_loop(
        self, count: Index, unroll: bool, carry: list[Reg] | None = None
    ) -> Iterator[Any]:
        """Emit a loop over `range(count)`, fully unrolled if `unroll` and `count` is static."""
        if unroll and not isinstance(count, Reg):
            return iter(range(count))
        return self.emit_loop(0, count, 1, carry)

    def emit_tile_loop(self, count: Index, tile_size: int) -> Iterator[tuple[Any, int]]:
        """Yield the start and the static length, up to `tile_size`, of tiles covering `count`."""
        for start in self.emit_loop(0, count - count % tile_size, tile_size):
            yield start, tile_size
        yield from self.emit_remainder_tiles(count, tile_size)

    def emit_remainder_tiles(
        self, count: Index, tile_size: int, carry: list[Reg] | None = None
    ) -> Iterator[tuple[Any, int]]:
        """Yield the start and the static length of tiles that cover `count % tile_size`.

        A static remainder is one tile. A dynamic one has a conditional tile for each of its bits.
        """
        remainder = count % tile_size
        if not isinstance(remainder, Reg):
            if remainder:
                yield count - remainder, remainder
            return
        for bit in reversed(range((tile_size - 1).bit_length())):
            with self.emit_if((remainder & (1 << bit)) > 0, carry):
                yield count - (remainder & ((2 << bit) - 1)), 1 << bit

    def _emit_do_while(
        self, begin: Index, end: Index, step: int, carried_values: list[Reg]
    ) -> Iterator[Reg]:
        """Emit the loop of `emit_loop` for a range that is known not to be empty."""
        builder = self.builder
        predecessor, header = builder.block, builder.append_basic_block()
        builder.branch(header)
        builder.position_at_end(header)
        counter, *phis = (
            self._emit_phi((x, predecessor)) for x in (self.make_index(begin), *carried_values)
        )
        carried_values[:] = phis
        with builder.mark_loop(predecessor):
            yield counter
        next_counter = counter + step
        for phi, value in zip((counter, *phis), (next_counter, *carried_values), strict=True):
            phi.ir.add_incoming(value.ir, builder.block)
        exit_block = builder.append_basic_block()
        builder.cbranch((next_counter < end).ir, header, exit_block)
        builder.position_at_end(exit_block)

    def _emit_phi(self, *incoming: tuple[Reg, Any]) -> Reg:
        """Emit a phi node from the (value, predecessor block) pairs `incoming`."""
        phi = self.builder.phi(incoming[0][0].ir.type)
        for value, block in incoming:
            phi.add_incoming(value.ir, block)
        return incoming[0][0].coerce_operand(phi)

    def set_context(self, frame: Pointer, constants_address: Pointer | None = None) -> None:
        """Declare the arguments that point to the frame and to this function's constants."""
        self.frame = Pointer(self, frame.base, is_constant=True)
        if constants_address is not None:
            self.constants_address = Pointer(self, constants_address.base, is_constant=True)
