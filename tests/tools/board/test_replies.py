"""The desktop's handling of invalid replies, over the protocol fuzzer's in-memory transport."""

import json
import sys

import numpy as np
import pytest

from fuzzing.parsers.protocol import endpoints
from lite_tools.board import Board, BoardError
from lite_tools.wire.frames import Frame, FrameKind, Side
from lite_tools.wire.messages import Message

INFO, RUN, _, BENCH, VERIFY = endpoints.COMMANDS
CONTROL_CODES = "name\x1b[2J\x9b\r\u202e"
ESCAPED = r"name\x1b[2J\x9b\r\u202e"


@pytest.fixture
def patch_replies(monkeypatch):
    """A function that applies a transform to the agent's replies to one kind of request."""
    handle_request = endpoints.InlineService.handle_request

    def install_patch(action, transform):
        def handle_and_transform(service, request):
            reply = handle_request(service, request)
            return transform(reply) if request.fields["do"] == action else reply

        monkeypatch.setattr(endpoints.InlineService, "handle_request", handle_and_transform)

    return install_patch


def make_field_replacer(old, new):
    return lambda reply: Message(json.loads(json.dumps(reply.fields).replace(old, new)), reply.body)


@pytest.mark.parametrize(("argv", "action"), [(INFO, "info"), (BENCH, "bench"), (VERIFY, "load")])
def test_report_escapes_control_codes(patch_replies, capsys, argv, action):
    field = '"host_name": "' if action == "info" else '"target": "'
    patch_replies(action, make_field_replacer(field, field + json.dumps(CONTROL_CODES)[1:-1]))
    endpoints.record_traffic(argv)
    assert ESCAPED in capsys.readouterr().out


def test_error_reply_escapes_control_codes(patch_replies):
    patch_replies("info", lambda _: Message.from_error(BoardError(f"{CONTROL_CODES}\nmore")))
    with pytest.raises(BoardError) as caught:
        endpoints.record_traffic(INFO)
    assert str(caught.value) == f"on the board: {ESCAPED}\nmore"


def test_reset_reason_escapes_control_codes():
    frames = [
        (FrameKind.WELCOME, endpoints.SESSION_ID, 1),
        (FrameKind.RESET, endpoints.SESSION_ID, 0, CONTROL_CODES.encode()),
    ]
    with pytest.raises(BoardError) as caught:
        endpoints.replay_to_desktop(INFO, b"".join(Frame(Side.AGENT, *x).encode() for x in frames))
    assert str(caught.value) == f"the agent aborted the session: {ESCAPED}"


def test_subprocess_stderr_escapes_control_codes():
    with pytest.raises(BoardError) as caught:
        Board([sys.executable, "-c", r"raise SystemExit('name\x1b[2J')"])
    assert str(caught.value).endswith("\n  name\\x1b[2J")


@pytest.mark.parametrize(
    ("action", "transform", "message"),
    [
        ("info", make_field_replacer('"cores"', '"other"'), "'cores' .* missing or invalid"),
        ("offer", make_field_replacer('"held": 0', '"held": -1'), "'held' .* missing or invalid"),
        ("load", make_field_replacer('"placement": [', '"placement": [[], '), "'placement'"),
        ("run", make_field_replacer("<f4", "<i4"), r"returned int32\[4\]"),
        ("run", make_field_replacer("[4]", "[2, 2]"), r"returned float32\[2,2\]"),
        ("run", make_field_replacer("[4]", "[5]"), "need 20 bytes, but its body has 16"),
        ("run", lambda _: Message.from_arrays([np.ones(4)] * 2, arena_bytes=0), "1 arrays, got 2"),
    ],
)
def test_run_rejects_invalid_reply(patch_replies, action, transform, message):
    patch_replies(action, transform)
    with pytest.raises(BoardError, match=message):
        endpoints.record_traffic(RUN)
