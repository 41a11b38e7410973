"""Frontend errors name the node that caused them, and do not hide bugs in the frontend."""

import struct

import pytest

from lite.errors import MalformedModelError, UnsupportedError
from lite_converter.frontends.common.error_context import add_node_context, translate_decode_errors


def test_add_node_context_prefixes_lite_error() -> None:
    with pytest.raises(UnsupportedError, match=r"^node 'a': cause$"), add_node_context("node 'a'"):
        raise UnsupportedError("cause")


@pytest.mark.parametrize("error_type", [KeyError, IndexError, TypeError, ValueError, struct.error])
def test_add_node_context_propagates_other_errors(error_type: type[Exception]) -> None:
    with pytest.raises(error_type), add_node_context("node 'a'"):
        raise error_type


def test_translate_decode_errors_reports_truncated_bytes() -> None:
    expected = pytest.raises(MalformedModelError, match="the header is malformed or truncated")
    with expected, translate_decode_errors("the header"):
        struct.unpack("<I", b"ab")


def test_translate_decode_errors_catches_only_listed_types() -> None:
    with pytest.raises(MalformedModelError), translate_decode_errors("the header", ValueError):
        int("a")
    with pytest.raises(ValueError, match="invalid literal"), translate_decode_errors("the header"):
        int("a")
