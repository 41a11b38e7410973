"""Mutations of one endpoint's traffic at the byte, frame or message layer."""

import contextlib
import copy
import zlib
from random import Random
from typing import Any

from fuzzing.mutation import mutate_bytes, mutate_float, mutate_integer
from lite_tools.wire.errors import BoardError
from lite_tools.wire.frames import Frame, FrameDecoder, FrameKind, Side
from lite_tools.wire.link import Link
from lite_tools.wire.messages import Message, MessageParser

_STRINGS = [
    *("info", "offer", "write", "load", "run", "reset", "bench", "probe", "fetch", "close"),
    *("<f4", "<f8", "<f2", ">f4", "|u1", "|b1", "<i8", "O", "numpy", "x", "0" * 64),
    *("CrashError", "MemoryLimitError", "UnsupportedError", "StateError"),
    *("", "\x1b[2J\x9b\r\n\0", "\ud800\u202e", "../x", "__init__"),
]
_MISTYPED_VALUES: list[Any] = [None, True, False, 0, 1.5, 10**400, [], {}, [[]], [0, 1], {"x": [4]}]
_OPTIONAL_FIELDS: list[dict[str, Any]] = [
    {"error": "InputError", "lines": ["x", "\x1b[2J"]},
    {"lods": [[[0, 1, 4]]]},
    {"switches": [[0, 3]]},
    {"base_offset": 0},
    {"memory_limit": 64},
]


def mutate_traffic(traffic: bytes, random: Random) -> bytes:
    """Mutate `traffic` at one layer, and re-encode the lower layers so that they stay valid."""
    frames, selector = FrameDecoder().feed(traffic), random.random()
    if selector < 0.04 or not frames:
        return mutate_bytes(traffic, random)
    side, session = frames[0].side, frames[0].session
    link, parser, messages = Link(side, session), MessageParser(), []
    with contextlib.suppress(BoardError):
        for frame in frames:
            messages += parser.feed(link.receive(frame))
    if selector < 0.2 or not messages:
        index = random.randrange(len(frames))
        frames[index] = _mutate_frame(frames[index], random)
        return b"".join(frame.encode() for frame in _mutate_sequence(frames, random))
    index = random.randrange(len(messages))
    if selector < 0.9:
        messages[index] = _mutate_message(messages[index], random)
    streams = [message.encode() for message in messages]
    if selector >= 0.9:
        streams[index] = mutate_bytes(streams[index], random)
    handshake_kind = FrameKind.HELLO if side == Side.DESKTOP else FrameKind.WELCOME
    link = Link(side, session)
    chunks = [frames[0]._replace(kind=handshake_kind).encode()]
    for stream in _mutate_sequence(streams, random):
        link.send(stream)
        chunks.append(link.transmit(0, poll=False))
    return b"".join(chunks)


def _mutate_sequence(items: list[Any], random: Random) -> list[Any]:
    """Return `items`, occasionally with an item dropped, repeated or replaced."""
    if random.random() < 0.85:
        return items
    start = random.randrange(len(items))
    replacement = random.choices(items, k=random.randint(0, 2))
    return [*items[:start], *replacement, *items[start + random.randint(0, 1) :]]


def _mutate_frame(frame: Frame, random: Random) -> Frame:
    """Return `frame` with one header field or its payload mutated."""
    changes: list[dict[str, Any]] = [
        {"side": random.choice([*Side])},
        {"kind": random.randrange(8)},
        {"session": mutate_integer(frame.session, random) % 2**32},
        {"sequence_number": mutate_integer(frame.sequence_number, random) % 2**32},
        {"payload": mutate_bytes(frame.payload, random)},
        {"payload": mutate_bytes(frame.payload[:4], random) + frame.payload[4:]},
    ]
    return frame._replace(**random.choice(changes))


def _mutate_message(message: Message, random: Random) -> Message:
    """Return `message` with a field added, removed or mutated, or with its body mutated."""
    fields, selector = copy.deepcopy(message.fields), random.random()
    if selector < 0.08:
        return Message(fields | random.choice(_OPTIONAL_FIELDS), message.body)
    if selector < 0.3 and message.body:
        with contextlib.suppress(zlib.error):
            contents = mutate_bytes(zlib.decompress(message.body), random)
            return Message(fields, zlib.compress(contents))
    container, key = random.choice(_list_locations(fields) or [({"": 0}, "")])
    if random.random() < 0.1:
        del container[key]
    else:
        container[key] = _mutate_value(container[key], random)
    return Message(fields, message.body)


def _list_locations(tree: Any) -> list[tuple[Any, Any]]:
    """Return the container and key of each value in `tree`, up to 4 per list."""
    if not isinstance(tree, dict | list):
        return []
    keys = list(tree if isinstance(tree, dict) else range(len(tree))[:4])
    return [location for key in keys for location in [(tree, key), *_list_locations(tree[key])]]


def _mutate_value(item: Any, random: Random) -> Any:
    """Return a mutant of the JSON value `item`, usually of the same type."""
    match item if random.random() < 0.8 else None:
        case bool():
            return not item
        case int():
            return mutate_integer(item % 2**63, random)
        case float():
            return mutate_float(item, random)
        case str():
            return random.choice(_STRINGS)
        case list():
            return random.choice([item[1:], item[::-1], item * 2, [*item, 1], [*item, 0]])
    return random.choice(random.choice([_MISTYPED_VALUES, _MISTYPED_VALUES, _STRINGS]))
