"""Encoding and parsing messages."""

import numpy as np
import pytest

import lite
from lite_tools.board import BoardError
from lite_tools.wire.messages import Message, MessageParser
from support.models.onnx_models import assert_identical


def test_message_round_trips_arrays():
    arrays = [
        np.array(np.nan, np.float32),
        np.zeros((2, 0, 3), np.int64),
        np.arange(6, dtype=np.int8).reshape(2, 3).T,
        np.array([True, False]),
        np.arange(3, dtype=np.float16),
    ]
    parser, encoded = MessageParser(), Message.from_arrays(arrays, do="run").encode() * 2
    messages = [x for byte in encoded for x in parser.feed(bytes([byte]))]
    assert len(messages) == 2
    assert_identical(messages[1].decode_arrays(), arrays)


@pytest.mark.parametrize(
    ("layout", "message"),
    [(["O", [1]], "numeric"), (["<f4", [-1]], "invalid"), (["<f4", [1]], "expected 4"),
     (["<f4", [1 << 40]], "exceeds the limit")],
)  # fmt: skip
def test_decode_arrays_rejects_invalid_layout(layout, message):
    with pytest.raises(BoardError, match=message):
        Message.from_bytes(bytes(8), arrays=[layout]).decode_arrays()


@pytest.mark.parametrize("stream", [b"\xff" * 8, b"\2\0\0\0\0\0\0\0[]", b"\1\0\0\0\0\0\0\0\xff"])
def test_parser_rejects_invalid_stream(stream):
    with pytest.raises(BoardError):
        MessageParser().feed(stream)


@pytest.mark.parametrize(
    ("error", "error_type"),
    [(lite.OutOfRangeError("x"), lite.OutOfRangeError), (MemoryError(), lite.MemoryLimitError),
     (KeyError("x"), BoardError)],
)  # fmt: skip
def test_error_reply_preserves_error_type(error, error_type):
    with pytest.raises(error_type, match="on the board"):
        Message.from_error(error).check_error()
