"""The numbers of `docs/reference/protocol.md` that the tools and a generated test server share."""

import enum
import hashlib

from lite import errors
from lite.dtypes import Array

VERSION = 1
SERVER_PAYLOAD_BYTES = 240
"""The test server's limit, with which a frame is a single COBS block that is coded in place."""
REQUEST_HEADER_BYTES, REPLY_HEADER_BYTES = 16, 4
"""A request starts with a `Command`, an index, an offset and a count, and a reply with a status."""
CHUNK_BYTES = SERVER_PAYLOAD_BYTES - REQUEST_HEADER_BYTES
STATUS_ERRORS = (
    errors.MissingArgumentError,
    errors.OutOfRangeError,
    errors.InputError,
    errors.MalformedModelError,
    errors.UnsupportedError,
    errors.MemoryLimitError,
    errors.FileError,
    errors.StateError,
)
"""The error class of each `lite_status` from 1."""


class FrameKind(enum.IntEnum):
    """The frame types. An agent uses DATA, POLL and ACK, and a test server REQUEST and REPLY."""

    HELLO = 1
    WELCOME = 2
    RESET = 3
    DATA = 4
    POLL = 5
    ACK = 6
    REQUEST = 7
    REPLY = 8


class Side(enum.IntEnum):
    """The sender of a frame, which distinguishes a reply from an echo."""

    DESKTOP = 0x00
    AGENT = 0x80


class Command(enum.IntEnum):
    """The requests of a test server."""

    PING = 0
    RESIZE_INPUT = 1
    WRITE_INPUT = 2
    RUN = 3
    GET_OUTPUT_SHAPE = 4
    READ_OUTPUT = 5
    RESET_STATE = 6
    SET_SEED = 7


def compute_model_hash(contents: Array) -> str:
    """Return the text that identifies the `.lite` file with `contents`: half of its SHA-256."""
    return hashlib.sha256(contents.data).hexdigest()[:32]
