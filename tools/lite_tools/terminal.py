"""Terminal output. Names and labels come from untrusted files, so control codes are escaped."""

import re
import sys
from collections.abc import Iterable, Sequence

# The C0 and C1 controls other than tab and newline, and the overrides of the writing direction.
_UNSAFE_IN_PROSE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_codes(text: str) -> str:
    """Return `text` with each unprintable character replaced by its escape sequence."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def escape_prose(text: str) -> str:
    """Return `text` with its control codes escaped, but not its newlines, spaces and joiners."""
    return _UNSAFE_IN_PROSE.sub(lambda match: escape_control_codes(match[0]), text)


def print_line(text: str) -> None:
    """Print `text` to standard output, with its control codes escaped."""
    print(escape_control_codes(text))


def print_note(text: str) -> None:
    """Print `text` to standard error as a note, with its control codes escaped."""
    print(f"note: {escape_control_codes(text)}", file=sys.stderr)


def print_table(rows: Iterable[Sequence[object]], right_aligned: Sequence[int] = ()) -> None:
    """Print `rows` in aligned columns. `right_aligned` lists the right-aligned column indices."""
    cells = [[escape_control_codes(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = [
            cell.rjust(width) if index in right_aligned else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        print("  ".join(aligned).rstrip())


def format_byte_count(size: int) -> str:
    """Return `size` as text in bytes, kB or MB."""
    if size < 1000:
        return f"{size} bytes"
    return f"{size / 1e3:.1f} kB" if size < 1e6 else f"{size / 1e6:.2f} MB"


def format_duration(seconds: float) -> str:
    """Return `seconds` as text in microseconds, milliseconds or seconds."""
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
