"""Machine code that adapts calls between the Microsoft x64 and System V calling conventions.

It is written as bytes because a compiled model loads without LLVM. A Microsoft caller passes
RCX, RDX, R8 and R9, reserves 32 bytes of stack, and expects RDI, RSI and XMM6 to XMM15 to be
preserved. A System V caller passes RDI, RSI, RDX and RCX, and expects none of those preserved.
"""

import struct

_PRESERVED_VECTOR_REGISTERS = range(6, 16)


def _encode_vector_moves(opcode: int) -> bytes:
    """Return a MOVAPS with `opcode` between each preserved register and its slot above RSP."""
    return b"".join(
        b"\x44" * (register >= 8)
        + struct.pack("<4Bi", 0x0F, opcode, 0x84 | register % 8 << 3, 0x24, 16 * index)
        for index, register in enumerate(_PRESERVED_VECTOR_REGISTERS)
    )


CALL_SYSTEM_V = (
    bytes.fromhex(
        "57"  # push rdi
        "56"  # push rsi
        "48 81 ec a8 00 00 00"  # sub rsp, 168
    )
    + _encode_vector_moves(0x29)
    + bytes.fromhex(
        "48 89 c8"  # mov rax, rcx
        "48 89 d7"  # mov rdi, rdx
        "4c 89 c6"  # mov rsi, r8
        "4c 89 ca"  # mov rdx, r9
        "48 8b 8c 24 e0 00 00 00"  # mov rcx, [rsp + 224]
        "ff d0"  # call rax
    )
    + _encode_vector_moves(0x28)
    + bytes.fromhex(
        "48 81 c4 a8 00 00 00"  # add rsp, 168
        "5e"  # pop rsi
        "5f"  # pop rdi
        "c3"  # ret
    )
)
"""A Microsoft `f(function, a, b, c, d)` that returns the System V `function(a, b, c, d)`."""

START_SYSTEM_V = (
    bytes.fromhex(
        "48 8b 51 08"  # mov rdx, [rcx + 8]
        "48 8b 09"  # mov rcx, [rcx]
    )
    + CALL_SYSTEM_V
)
"""A Microsoft `f(pair)` that returns the System V `pair[0](pair[1])`."""


def encode_windows_call(function: int, value: int | None = None) -> bytes:
    """Return a System V function that calls the Microsoft function at the address `function`.

    With a 32-bit `value`, `f(pointer)` calls `function(*pointer, value, 0)`.
    """
    arguments = b""
    if value is not None:
        arguments += bytes.fromhex("48 8b 0f")  # mov rcx, [rdi]
        arguments += b"\xba" + struct.pack("<I", value)  # mov edx, value
        arguments += bytes.fromhex("45 31 c0")  # xor r8d, r8d
    load_function = b"\x48\xb8" + struct.pack("<Q", function)  # mov rax, function
    call = bytes.fromhex(
        "48 83 ec 28"  # sub rsp, 40
        "ff d0"  # call rax
        "48 83 c4 28"  # add rsp, 40
        "c3"  # ret
    )
    return arguments + load_function + call
