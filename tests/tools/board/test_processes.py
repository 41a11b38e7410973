"""A board in a forked child, and calls from a signal handler that interrupts a request."""

import os
import signal

import numpy as np
import pytest

import lite
from lite_tools.board import Board, connection
from support.harness.boards import get_stdio_agent_command, make_running_total_model
from support.harness.child_process import ChildProcess, get_error_in_child

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
ONES = np.ones(4, np.float32)


@pytest.fixture
def interrupt_next_request(monkeypatch):
    """Sets a signal handler, which runs once when a request has been sent and awaits its reply."""
    actions, read = [], connection.Connection._read_transport

    def signal_and_read(instance):
        signal.raise_signal(signal.SIGUSR1)
        return read(instance)

    previous = signal.signal(signal.SIGUSR1, lambda *_: actions and actions.pop()())
    with monkeypatch.context() as patch:
        patch.setattr(connection.Connection, "_read_transport", signal_and_read)
        yield actions.append
    signal.signal(signal.SIGUSR1, previous)


@pytest.fixture
def predictor(connected_board):
    predictor = connected_board.load(make_running_total_model(), "numpy")
    predictor.run(ONES)
    return predictor


@pytest.mark.parametrize("closes_board", [False, True])
def test_close_in_handler_takes_effect_after_run(
    connected_board, predictor, interrupt_next_request, closes_board
):
    interrupt_next_request(connected_board.close if closes_board else predictor.close)
    assert predictor.run(ONES)[0][0] == 2
    with pytest.raises(lite.StateError, match="closed"):
        predictor.run(ONES)


def test_close_in_handler_unloads_model(connected_board, predictor, interrupt_next_request):
    interrupt_next_request(predictor.close)
    connected_board.info()
    predictor._is_closed = False
    predictor._loaded_session = connected_board._connection.session_count
    with pytest.raises(lite.StateError, match="on the board: the model is not loaded"):
        predictor.run(ONES)


def test_reset_state_in_handler_takes_effect_after_run(predictor, interrupt_next_request):
    interrupt_next_request(predictor.reset_state)
    assert [predictor.run(ONES)[0][0] for _ in range(2)] == [2, 1]


def test_request_in_handler_raises_and_keeps_session(
    connected_board, predictor, interrupt_next_request
):
    def handle_signal():
        for request in (
            connected_board.info,
            predictor.clone,
            predictor.bench,
            lambda: predictor.run(ONES),
        ):
            with pytest.raises(lite.StateError) as caught:
                request()
            errors.append(str(caught.value))

    errors = []
    interrupt_next_request(handle_signal)
    assert [predictor.run(ONES)[0][0] for _ in range(2)] == [2, 3]
    assert ["re-entrant call: the board" in error for error in errors] == [True] * 4


@pytest.mark.parametrize("is_command", [False, True], ids=["serial", "command"])
def test_forked_child_raises_and_keeps_parent_session(port, tmp_path, is_command):
    with Board(get_stdio_agent_command(tmp_path) if is_command else port) as board:
        predictor = board.load(make_running_total_model(), "numpy")
        predictor.run(ONES)
        assert "in its forked child" in get_error_in_child(lite.StateError, predictor.run, ONES)
        assert "in its forked child" in get_error_in_child(lite.StateError, board.info)
        assert ChildProcess(predictor.close, board.close, lambda: "closed").get_result() == "closed"
        assert predictor.run(ONES)[0][0] == 2


def test_forked_child_does_not_keep_port_locked(port):
    (ready_source, ready_sink), (exit_source, exit_sink) = os.pipe(), os.pipe()
    with Board(port):
        child = ChildProcess(lambda: os.write(ready_sink, b"1"), lambda: os.read(exit_source, 1))
        os.read(ready_source, 1)
    try:
        with Board(port) as board:
            assert board.info().allows_compiled
    finally:
        os.write(exit_sink, b"1")
        child.get_result()
        for descriptor in (ready_source, ready_sink, exit_source, exit_sink):
            os.close(descriptor)
