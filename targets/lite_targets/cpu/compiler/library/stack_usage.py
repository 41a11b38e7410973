"""An upper bound of a Cortex-M library's stack use, from the frames and calls in its assembly.

Generated code has no recursion and no frame of variable size. A frame's bound is the sum of all
of its function's decrements of the stack pointer, whichever path they are on.
"""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

HELPER_STACK_BYTES = 160
"""The allowance for a call of `memcpy` or of one of the compiler's arithmetic helpers."""

_FUNCTION = re.compile(r'^\t\.type\t"?(.+?)"?,%function$(.*?)^\t\.fnend$', re.MULTILINE | re.DOTALL)
_CONDITION = r"(?:eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?(?:\.w)?"
_PUSH = re.compile(rf"v?push{_CONDITION}\t\{{(.*)\}}")
_DECREMENT = re.compile(rf"subw?{_CONDITION}\tsp, (?:sp, )?#(\d+)|.*\[sp, #-(\d+)\]!")
_PAD_DIRECTIVE = re.compile(r"\.pad\t#(\d+)")
# Thumb-1 adds a negative register for a large frame, and both realign the stack through r4.
_REGISTER_ADDITION = re.compile(r"add\tsp, r\d+")
_REALIGNMENT = re.compile(r"(?:bfc\tr4, #0|lsls\tr4, r4), #(\d+)")
_DIRECT_CALL = re.compile(rf'bl?{_CONDITION}\t(?!\.L)"?([^"\s]+)')
_INDIRECT_CALL = re.compile(rf"(?:blx|bx){_CONDITION}\t(?!lr)|blx{_CONDITION}\tlr")
_ADDRESS = re.compile(r'(?:\.long\t|:lower16:)"?([^"\s]+)')


@dataclass
class _Function:
    frame_bytes: int = 0
    callees: set[str] = field(default_factory=set)
    has_indirect_call: bool = False


def compute_stack_bound(
    library_assembly: str, program_assembly: str, exported_names: Sequence[str]
) -> int:
    """Return the most stack that a call of one of the library's `exported_names` can use.

    The library calls the program and `memcpy` through pointers. The frames of interrupt handlers
    and of the caller's own callbacks are not included.
    """
    program = _parse_functions(program_assembly)
    # A function that the program calls through a pointer calls no other one in that way.
    targets = program.keys() & set(_ADDRESS.findall(program_assembly))
    indirect_bytes = _find_max_depth(program, targets, 0)
    program_bytes = _find_max_depth(program, program, indirect_bytes)
    library = _parse_functions(library_assembly)
    return _find_max_depth(library, exported_names, max(program_bytes, HELPER_STACK_BYTES))


def declare_stack_bound(library_name: str, byte_count: int) -> str:
    """Return the header's constant for `byte_count`, a result of `compute_stack_bound`."""
    return (
        "\n/* No call uses more stack, apart from that of interrupts and callbacks. */\n"
        f"#define {library_name.upper()}_STACK_BYTES {byte_count}"
    )


def _find_max_depth(
    functions: dict[str, _Function], roots: Collection[str], indirect_call_bytes: int
) -> int:
    """Return the size of the deepest chain of frames that starts at one of `roots`."""

    def compute_depth(name: str) -> int:
        if (function := functions.get(name)) is None:
            return HELPER_STACK_BYTES
        depths = [*map(get_depth, function.callees)]
        return function.frame_bytes + max(
            indirect_call_bytes * function.has_indirect_call, *depths, 0
        )

    get_depth: Callable[[str], int] = functools.cache(compute_depth)
    return max(map(get_depth, roots), default=0)


def _parse_functions(assembly: str) -> dict[str, _Function]:
    return {name: _parse_function(body) for name, body in _FUNCTION.findall(assembly)}


def _parse_function(body: str) -> _Function:
    function, lines = _Function(), [line.strip() for line in body.splitlines()]
    pad_bytes = 0
    for line, next_line in zip(lines, [*lines[1:], ""], strict=True):
        if match := _PUSH.match(line):
            function.frame_bytes += sum(8 if x[0] == "d" else 4 for x in match[1].split(", "))
        elif match := _DECREMENT.match(line):
            function.frame_bytes += int(match[1] or match[2])
        elif _REGISTER_ADDITION.match(line):
            function.frame_bytes += pad_bytes
        elif (match := _REALIGNMENT.match(line)) and next_line == "mov\tsp, r4":
            function.frame_bytes += 1 << int(match[1])
        elif match := _DIRECT_CALL.match(line):
            function.callees.add(match[1])
        elif _INDIRECT_CALL.match(line):
            function.has_indirect_call = True
        pad_bytes = int(match[1]) if (match := _PAD_DIRECTIVE.match(line)) else 0
    return function
