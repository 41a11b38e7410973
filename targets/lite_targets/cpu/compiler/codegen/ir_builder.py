"""Appending LLVM instructions to the blocks of a function. Methods are named after instructions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.ir import Block, Type, Value


class Phi(Value):
    """A phi node, whose operands are added once they exist."""

    def __init__(self, ir_type: Type, name: str) -> None:
        super().__init__(ir_type, name)
        self.incoming: list[str] = []

    def add_incoming(self, value: Value, predecessor: Block) -> None:
        _check_types(self, value)
        self.incoming.append(f"[{value.text}, %{predecessor.label}]")


class _PhiLine:
    def __init__(self, phi: Phi) -> None:
        self._phi = phi

    def __str__(self) -> str:
        return f"{self._phi.text} = phi {self._phi.type} {', '.join(self._phi.incoming)}"


class Switch:
    """A `switch` terminator, whose cases are added later."""

    def __init__(self, selector: Value, default: Block) -> None:
        self._selector, self._default = selector, default
        self.cases: list[str] = []

    def add_case(self, number: int, target: Block) -> None:
        self.cases.append(f"{self._selector.type} {number}, label %{target.label}")

    def __str__(self) -> str:
        return f"switch {self._selector}, label %{self._default.label} [{' '.join(self.cases)}]"


def _check_types(a: Value, b: Value) -> None:
    # The text has the type of only one operand, so LLVM would accept a constant of another type.
    if a.type != b.type:
        raise TypeError(f"expected operands of one type, got {a.type} and {b.type}")


def _define_cast(opcode: str) -> Callable[[IrBuilder, Value, Type], Value]:
    def emit_cast(self: IrBuilder, x: Value, ir_type: Type) -> Value:
        if x.type == ir_type:
            return x
        return self.append_pure(ir_type, f"{opcode} {x.type} {x.text} to {ir_type}")

    return emit_cast


class IrBuilder:
    """Appends to `block`, before its terminator."""

    def __init__(self, function: ir.Function) -> None:
        self.append_basic_block = function.append_basic_block
        self.block = function.append_basic_block()
        self._value_count = 0
        self._address_numbers: dict[Value, int] = {}
        self._loop: tuple[Block, int] | None = None
        """The preheader of the innermost loop, and the number of the last value before it."""

    def position_at_end(self, block: Block) -> None:
        self.block = block

    @contextmanager
    def goto_block(self, block: Block) -> Iterator[None]:
        """Append to `block` within the `with` block."""
        previous = self.block, self._loop
        self.block, self._loop = block, None
        yield
        self.block, self._loop = previous

    @contextmanager
    def mark_loop(self, preheader: Block) -> Iterator[None]:
        """Declare that the `with` block emits a loop that is entered from `preheader`."""
        outer_loop, self._loop = self._loop, (preheader, self._value_count)
        yield
        self._loop = outer_loop

    def append(self, ir_type: Type, instruction: str) -> Value:
        """Append the text `instruction`, and return its result of `ir_type`."""
        self._value_count += 1
        name = f"%v{self._value_count}"
        self.block.lines.append(instruction if ir_type == ir.VOID else f"{name} = {instruction}")
        return Value(ir_type, name)

    def append_pure(self, ir_type: Type, instruction: str) -> Value:
        """Like `append`, but reuse the result of an identical instruction in this block."""
        pure_values = self.block.pure_values
        if (value := pure_values.get(instruction)) is None:
            value = pure_values[instruction] = self.append(ir_type, instruction)
        return value

    trunc, zext, sext = _define_cast("trunc"), _define_cast("zext"), _define_cast("sext")
    fptrunc, fpext = _define_cast("fptrunc"), _define_cast("fpext")
    fptosi, fptoui = _define_cast("fptosi"), _define_cast("fptoui")
    sitofp, uitofp = _define_cast("sitofp"), _define_cast("uitofp")
    ptrtoint, inttoptr = _define_cast("ptrtoint"), _define_cast("inttoptr")
    bitcast = _define_cast("bitcast")

    def binary(self, opcode: str, a: Value, b: Value) -> Value:
        """`opcode` may be followed by flags, as in `fadd contract`."""
        _check_types(a, b)
        return self.append_pure(a.type, f"{opcode} {a.type} {a.text}, {b.text}")

    def compare(self, opcode: str, a: Value, b: Value) -> Value:
        """`opcode` includes the predicate, as in `icmp slt`."""
        _check_types(a, b)
        result_type = ir.make_vector_type("i1", ir.split_vector_type(a.type)[1])
        return self.append_pure(result_type, f"{opcode} {a.type} {a.text}, {b.text}")

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.append_pure(if_true.type, f"select {condition}, {if_true}, {if_false}")

    def extract_element(self, vector: Value, index: Value) -> Value:
        element_type = ir.split_vector_type(vector.type)[0]
        return self.append_pure(element_type, f"extractelement {vector}, {index}")

    def insert_element(self, vector: Value, element: Value, index: Value) -> Value:
        return self.append_pure(vector.type, f"insertelement {vector}, {element}, {index}")

    def shuffle_vector(self, a: Value, b: Value, mask: Value) -> Value:
        element_type, lanes = ir.split_vector_type(a.type)[0], ir.split_vector_type(mask.type)[1]
        return self.append_pure(
            ir.make_vector_type(element_type, lanes),
            f"shufflevector {a.type} {a.text}, {b.type} {b.text}, {mask.type} {mask.text}",
        )

    def extract_value(self, structure: Value, index: int) -> Value:
        member_type = structure.type[1:-1].split(",")[index].strip()
        return self.append_pure(member_type, f"extractvalue {structure}, {index}")

    def gep(self, address: Value, byte_offset: Value) -> Value:
        operands = f"ptr {address.text}, {byte_offset.type} {byte_offset.text}"
        return self.append_pure(ir.POINTER, f"getelementptr i8, {operands}")

    def index_address(self, address: Value, byte_offset: Value) -> Value:
        """Like `gep`, for a variable `byte_offset`.

        If `address` was computed before the current loop, a `freeze` hides its terms from LLVM's
        loop strength reduction. That pass would try their combinations for every access, which
        takes up to half of the compilation and gives no better loop.
        """
        if self._loop and self._address_numbers.get(address, math.inf) <= self._loop[1]:
            with self.goto_block(self._loop[0]):
                address = self.append_pure(ir.POINTER, f"freeze {address}")
        result = self.gep(address, byte_offset)
        self._address_numbers.setdefault(result, self._value_count)
        return result

    def store(self, value: Value, address: Value, alignment: int = 0) -> None:
        suffix = f", align {alignment}" if alignment else ""
        self.block.lines.append(f"store {value.type} {value.text}, ptr {address.text}{suffix}")

    def call(self, function: ir.Function, arguments: Sequence[Value]) -> Value:
        result_type, parameter_types = function.signature
        if (types := [x.type for x in arguments]) != parameter_types:
            raise TypeError(f"{function.name} takes {parameter_types}, got {types}")
        return self.call_indirect(result_type, function.text, arguments)

    def call_intrinsic(self, name: str, result_type: Type, arguments: Sequence[Value]) -> Value:
        """Call the intrinsic `name`. LLVM's parser declares it."""
        return self.call_indirect(result_type, f"@{name}", arguments)

    def call_indirect(self, result_type: Type, callee: str, arguments: Sequence[Value]) -> Value:
        """Call `callee`, which is the text of an address or of inline assembly."""
        operands = ", ".join([f"{x.type} {x.text}" for x in arguments])
        return self.append(result_type, f"call {result_type} {callee}({operands})")

    def asm(self, constraints: str, x: Value | None = None, has_effect: bool = False) -> Value:
        """Call empty inline assembly with `constraints`, which returns the type of `x`, if any."""
        callee = f'asm {"sideeffect " * has_effect}"", "{constraints}"'
        return self.call_indirect(x.type if x else ir.VOID, callee, [x] if x else [])

    def phi(self, ir_type: Type) -> Phi:
        self._value_count += 1
        phi = Phi(ir_type, f"%v{self._value_count}")
        self.block.lines.append(_PhiLine(phi))
        return phi

    def branch(self, target: Block) -> None:
        self._terminate(f"br label %{target.label}")

    def cbranch(self, condition: Value, if_true: Block, if_false: Block, weights: str = "") -> None:
        """`weights` may be `ir.UNLIKELY` or `ir.RARE`, for the probability of `if_true`."""
        instruction = f"br {condition}, label %{if_true.label}, label %{if_false.label}"
        self._terminate(f"{instruction}, {weights}" if weights else instruction)

    def switch(self, selector: Value, default: Block) -> Switch:
        self._terminate(switch := Switch(selector, default))
        return switch

    def ret(self, value: Value) -> None:
        self._terminate(f"ret {value}")

    def ret_void(self) -> None:
        self._terminate("ret void")

    @contextmanager
    def if_then(self, condition: Value, weights: str = "") -> Iterator[None]:
        """Emit the `with` block, which may end with a return, under `condition`."""
        body, exit_block = self.append_basic_block(), self.append_basic_block()
        self.cbranch(condition, body, exit_block, weights)
        self.block = body
        yield
        if self.block.terminator is None:
            self.branch(exit_block)
        self.block = exit_block

    def _terminate(self, terminator: object) -> None:
        assert self.block.terminator is None
        self.block.terminator = terminator
