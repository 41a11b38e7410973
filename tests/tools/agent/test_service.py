"""The agent's handling of invalid requests."""

import hashlib

import pytest

import lite
from fuzzing.parsers.protocol.endpoints import InlineService
from lite.ops.elementwise import Negate
from lite_tools.agent.service import MAX_MODELS, Settings
from lite_tools.agent.store import Store
from lite_tools.board import BoardError
from lite_tools.wire.messages import Message
from support.harness.boards import make_chain_model

MODEL = make_chain_model(Negate())
LOAD = {"do": "load", "sha256": hashlib.sha256(MODEL).hexdigest(), "compiled": False}
LOAD |= {"target": "numpy", "threads": 1}
BENCH = {"do": "bench", "arrays": [], "seconds": 0, "shapes": {}, "switches": []}


@pytest.fixture
def send_request(tmp_path):
    """A function that sends a request to a service with one loaded model, and returns the reply."""
    service = InlineService(Settings(Store(tmp_path, 10_000)), int)

    def send(fields, contents=b""):
        return service.handle_request(
            Message.from_bytes(contents, **{"model": 0, **fields})
        ).check_error()

    send({**LOAD, "do": "offer", "size": len(MODEL)})
    send({"do": "write", "offset": 0}, MODEL)
    send(LOAD)
    return send


@pytest.mark.parametrize(
    ("fields", "error_type", "message"),
    [
        ({"do": "__init__"}, lite.UnsupportedError, "does not support the request"),
        ({"do": "write", "offset": -1}, BoardError, "'offset' of a message"),
        ({"do": "fetch", "index": 0}, lite.OutOfRangeError, "outputs of the last probe"),
        ({**LOAD, "model": 1, "memory_limit": "x"}, BoardError, "'memory_limit' of a message"),
        ({**BENCH, "seconds": float("inf")}, BoardError, "'seconds' of a message"),
        ({**BENCH, "shapes": {"x": [0, 2**62]}}, BoardError, "exceeds the limit"),
        ({**BENCH, "switches": [[1, 1]]}, lite.OutOfRangeError, "input"),
    ],
)
def test_service_rejects_invalid_field_and_keeps_model(send_request, fields, error_type, message):
    with pytest.raises(error_type, match=message):
        send_request(fields)
    assert send_request(BENCH).fields["benchmark"]["runs"]


def test_service_limits_loaded_model_count(send_request):
    for model in range(MAX_MODELS):
        send_request({**LOAD, "model": model})
    with pytest.raises(lite.MemoryLimitError, match="at most 64 models"):
        send_request({**LOAD, "model": MAX_MODELS})
