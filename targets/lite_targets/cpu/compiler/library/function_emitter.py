"""Emitting a function with a C signature, which accesses structures by the names of members."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, get_ir_type
from lite_targets.cpu.compiler.library.structs import Struct, get_scalar_dtype, is_pointer_type

Operand = Index | Pointer | None
"""An argument or a stored value, which is converted to its destination's type. None is NULL."""


class Record:
    """The `struct` at `address`. Reading an attribute emits a load, and assigning one a store.

    A narrow integer is loaded as an index, and an array as its address.
    """

    address: Pointer
    _struct: Struct

    def __init__(self, struct: Struct, address: Pointer) -> None:
        vars(self).update(address=address, _struct=struct)

    def __getitem__(self, index: Index) -> Record:
        """Return the element `index` of the array that starts with this record."""
        return Record(self._struct, self.address.add_offset(index, self._get_layout().itemsize))

    def __getattr__(self, name: str) -> Any:
        field, address = (
            self._struct.fields[name],
            self.address + self._get_layout().fields[name][1],
        )
        return address if field.length else self._get_emitter().load(field.c_type, address)

    def __setattr__(self, name: str, value: Operand) -> None:
        address = self.address + self._get_layout().fields[name][1]
        self._get_emitter().store(self._struct.fields[name].c_type, address, value)

    def _get_layout(self) -> Any:
        return self._struct.get_dtype(self.address.emit.index_dtype.itemsize)

    def _get_emitter(self) -> FunctionEmitter:
        assert isinstance(self.address.emit, FunctionEmitter)
        return self.address.emit


class FunctionEmitter(Emitter):
    """Emits `result_type name(parameter_types...)`. `arguments` has a value for each parameter."""

    def __init__(
        self,
        module_builder: ModuleBuilder,
        name: str,
        parameter_types: Sequence[str],
        result_type: str,
    ) -> None:
        self._pointer_bytes = module_builder.isa.cpu.pointer_bytes
        signature = self._make_signature(result_type, parameter_types)
        super().__init__(module_builder, name, 0, signature=signature)
        self.function.attributes.append("optsize")
        self.arguments: list[Any] = [*map(self._wrap, parameter_types, self.function.arguments)]

    def _emit_final_return(self) -> None:
        """Return 0, which is `LITE_OK` or NULL."""
        self.builder.ret(self.convert(None, self.function.signature.result_type))

    def convert(self, value: Operand, ir_type: Any) -> Any:
        """Return the LLVM value of `value` as `ir_type`."""
        if isinstance(value, Pointer):
            return value.ir
        if not isinstance(value, Reg):
            return (
                ir.make_constant(ir_type, value) if value else ir.Value(ir_type, "zeroinitializer")
            )
        if value.ir.type == ir_type:
            return value.ir
        return value.astype(f"i{int(ir_type[1:]) // 8}").ir

    def load(self, c_type: str, address: Pointer) -> Any:
        """Load a `c_type`. An integer that is narrower than an index is widened to one."""
        if is_pointer_type(c_type):
            return address.load_pointer()
        value = address.load(get_scalar_dtype(c_type, self._pointer_bytes))
        is_narrow = not value.is_float and value.dtype.itemsize < self._pointer_bytes
        return value.astype(self.index_dtype) if is_narrow else value

    def store(self, c_type: str, address: Pointer, value: Operand) -> None:
        self.builder.store(self.convert(value, self._get_ir_type(c_type)), address.ir)

    def call(self, function: Any, *operands: Operand) -> Any:
        """Call a function of this module, and return its result."""
        result = self.builder.call(
            function, [*map(self.convert, operands, function.signature.parameter_types)]
        )
        return self._wrap("void *" if result.type == ir.POINTER else "int32_t", result)

    def call_indirect(
        self, address: Pointer, result_type: str, parameter_types: Sequence[str], *operands: Operand
    ) -> Any:
        """Call the C function at `address`, and return its result unless that is `void`."""
        signature = self._make_signature(result_type, parameter_types)
        arguments = [*map(self.convert, operands, signature.parameter_types)]
        result = self.builder.call_indirect(signature.result_type, address.ir.text, arguments)
        return None if result_type == "void" else self._wrap(result_type, result)

    def emit_return(self, value: Operand) -> None:
        """Return `value`. Code that follows it in the same block is unreachable."""
        self.builder.ret(self.convert(value, self.function.signature.result_type))
        self.builder.position_at_end(self.builder.append_basic_block())

    def return_if(self, condition: Reg, value: Operand = None) -> None:
        with self.emit_if(condition):
            self.emit_return(value)

    def emit_range(self, begin: Index, end: Index, carry: list[Reg] | None = None) -> Iterator[Reg]:
        """Like `emit_loop`, but the induction variable is always a `Reg`."""
        return map(self.make_index, self.emit_loop(begin, end, carry=carry))

    def to_integer(self, address: Pointer) -> Reg:
        """Return `address` as an unsigned integer."""
        return self._wrap("size_t", self.builder.ptrtoint(address.ir, self._get_ir_type("size_t")))

    def is_null(self, address: Pointer) -> Reg:
        return self.to_integer(address).compare("==", 0)

    def is_nonnull(self, address: Pointer) -> Reg:
        return self.to_integer(address).compare("!=", 0)

    def select_address(self, condition: Reg, if_true: Pointer, if_false: Pointer) -> Pointer:
        return Pointer(self, self.builder.select(condition.ir, if_true.ir, if_false.ir))

    def _wrap(self, c_type: str, value: Any) -> Any:
        if is_pointer_type(c_type):
            return Pointer(self, value)
        return Reg(self, value, get_scalar_dtype(c_type, self._pointer_bytes))

    def _get_ir_type(self, c_type: str) -> Any:
        if is_pointer_type(c_type):
            return ir.POINTER
        if c_type == "void":
            return ir.VOID
        return get_ir_type(get_scalar_dtype(c_type, self._pointer_bytes))

    def _make_signature(self, result_type: str, parameter_types: Sequence[str]) -> Any:
        parameters = [*map(self._get_ir_type, parameter_types)]
        return ir.Signature(self._get_ir_type(result_type), parameters)
