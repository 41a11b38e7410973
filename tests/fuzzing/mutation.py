"""Format-independent mutations of numbers and bytes."""

from random import Random

_BOUNDARY_INTEGERS = [
    sign * (2**bits + offset)
    for bits in (7, 8, 15, 16, 20, 24, 30, 31, 32, 62, 63)
    for offset in (-1, 0)
    for sign in (1, -1)
]
_SPECIAL_FLOATS = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    1e-45,
    1e-30,
    1e30,
    3e38,
    float("inf"),
    -float("inf"),
    float("nan"),
]


def mutate_integer(value: int, random: Random) -> int:
    """Return a neighbor of `value`, a small integer or a type's limit, clamped to int64."""
    neighbors = [value + 1, value - 1, 2 * value, value // 2, -value, random.randint(-2, 9)]
    mutant = random.choice(neighbors if random.random() < 0.75 else _BOUNDARY_INTEGERS)
    return max(-(2**63), min(mutant, 2**63 - 1))


def mutate_float(value: float, random: Random) -> float:
    """Return a special floating-point value, or `value` scaled by a random factor."""
    return (
        random.choice(_SPECIAL_FLOATS)
        if random.random() < 0.5
        else value * 2 ** random.uniform(-12, 12)
    )


def mutate_bytes(data: bytes, random: Random) -> bytes:
    """Flip a bit of `data`, mutate an integer in it, or delete, repeat or overwrite a chunk."""
    if not data:
        return random.randbytes(random.randint(1, 16))
    start, selector = random.randrange(len(data)), random.random()
    if selector < 0.25:
        replacement = bytes([data[start] ^ 1 << random.randrange(8)])
        return data[:start] + replacement + data[start + 1 :]
    if selector < 0.8:
        width = random.choice([1, 2, 4, 4, 8])
        start -= start % width
        value = int.from_bytes(data[start : start + width], "little", signed=True)
        replacement = (mutate_integer(value, random) % 256**width).to_bytes(width, "little")
        return data[:start] + replacement + data[start + width :]
    chunk = data[start : start + random.choice([1, 4, 16, 64, len(data)])]
    replacement = random.choice([b"", 2 * chunk, random.randbytes(len(chunk))])
    return data[:start] + replacement + data[start + len(chunk) :]
