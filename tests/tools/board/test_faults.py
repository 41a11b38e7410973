"""Recovery from corruption, disconnects, and crashes of the agent or a worker."""

import os
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lite
from benchmarks.protocol import FAULT_RATE, count_mismatched_runs, make_random_model
from emulation.serial_link import FaultInjector
from lite.ops.elementwise import Negate
from lite.ops.movement import Broadcast
from lite.ops.reduction import Softmax
from lite_tools.board import Board, BoardError, CrashError, connection
from support.harness.boards import (
    IMPORT_OPERATORS_OPTION,
    get_stdio_agent_command,
    make_chain_model,
    make_running_total_model,
)
from support.harness.waiting import HANG_TIMEOUT_SECONDS, wait_until
from support.models.board_operators import InjectFault

ONES = np.ones(4, np.float32)
TIMEOUT_MESSAGE = f"not responded for {HANG_TIMEOUT_SECONDS} s"


class UploadInterrupter:
    """A progress callback that calls `action` once, when a third of the model is stored."""

    def __init__(self, action):
        self.action, self.stored_byte_counts = action, []

    def __call__(self, stored_bytes, size):
        self.stored_byte_counts.append(stored_bytes)
        if self.action and stored_bytes > size / 3:
            action, self.action = self.action, None
            action()


@pytest.fixture
def fault_actions(serial_link, start_agent, request):
    """A function that causes the fault `request.param`, and one that repairs it or None."""
    agents = [start_agent(*IMPORT_OPERATORS_OPTION)]

    def kill_agent():
        agents[-1].kill()
        agents[-1].wait()

    def restart_agent():
        kill_agent()
        agents.append(start_agent(*IMPORT_OPERATORS_OPTION))

    def reconnect_link():
        serial_link.disconnect()
        serial_link.connect()

    actions = {
        "restart": (restart_agent, None),
        "replug": (reconnect_link, None),
        "kill": (kill_agent, restart_agent),
        "unplug": (serial_link.disconnect, serial_link.connect),
        "freeze": tuple(
            lambda x=x: agents[-1].send_signal(x) for x in (signal.SIGSTOP, signal.SIGCONT)
        ),
    }
    return actions[request.param]


def interrupt_run(action, predictor, flag_path):
    """Run `predictor`, call `action` once it has written `flag_path`, and return the outputs."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(predictor.run, ONES)
        wait_until(lambda: flag_path.exists() and flag_path.read_text())
        action()
        return future.result()


def test_run_is_correct_despite_corruption_and_console_text(serial_link, start_agent):
    start_agent()
    to_board_faults, to_desktop_faults = serial_link.to_board, serial_link.to_desktop = (
        FaultInjector(FAULT_RATE, 1),
        FaultInjector(FAULT_RATE, 2),
    )
    with Board(serial_link.desktop) as board:
        assert count_mismatched_runs(board, 100)[0] == 0
    assert (
        to_board_faults.faults.keys()
        == to_desktop_faults.faults.keys()
        == {"flip", "drop", "repeat", "text"}
    )


@pytest.mark.parametrize("fault_actions", ["restart", "replug"], indirect=True)
def test_upload_and_run_recover_from_restart_or_reconnect(serial_link, fault_actions, tmp_path):
    progress, flag_path = UploadInterrupter(fault_actions[0]), tmp_path / "flag"
    with Board(serial_link.desktop, progress=progress) as board:
        board.load(make_random_model(1_000_000), "numpy")
        assert progress.action is None
        assert progress.stored_byte_counts == sorted(progress.stored_byte_counts)
        predictor = board.load(
            make_chain_model(InjectFault("hang once", str(flag_path)), Negate()), "numpy"
        )
        assert interrupt_run(fault_actions[0], predictor, flag_path)[0].tolist() == [-1] * 4
    cmdline_path = Path(f"/proc/{flag_path.read_text()}/cmdline")
    wait_until(lambda: not cmdline_path.exists() or not cmdline_path.read_bytes())


@pytest.mark.parametrize(
    ("fault_actions", "message"),
    [("kill", TIMEOUT_MESSAGE), ("freeze", TIMEOUT_MESSAGE), ("unplug", "cannot reconnect")],
    indirect=["fault_actions"],
)
def test_lost_board_raises_and_next_call_reconnects(
    serial_link, fault_actions, message, clock, tmp_path
):
    def disconnect_board():
        fault_actions[0]()
        is_lost.set()

    def restore_board():
        is_lost.clear()
        fault_actions[1]()

    is_lost, flag_path = threading.Event(), tmp_path / "flag"
    clock.expires_after_read = lambda: is_lost.is_set() and message == TIMEOUT_MESSAGE
    clock.expires_after_sleep = is_lost.is_set
    progress, model = UploadInterrupter(disconnect_board), make_random_model(1_000_000)
    with Board(serial_link.desktop, progress=progress) as board:
        with pytest.raises(BoardError, match=message):
            board.load(model, "numpy")
        restore_board()
        progress.stored_byte_counts.clear()
        board.load(model, "numpy")
        assert progress.stored_byte_counts[0] > len(model) / 3
        predictor = board.load(make_chain_model(InjectFault("hang once", str(flag_path))), "numpy")
        with pytest.raises(BoardError, match=message):
            interrupt_run(disconnect_board, predictor, flag_path)
        restore_board()
        assert predictor.run(ONES)[0].tolist() == [1] * 4


def test_board_restarts_killed_subprocess(tmp_path):
    wrapper = ["sh", "-c", 'echo $$ >"$0"; exec "$@"', tmp_path / "pid"]
    progress = UploadInterrupter(lambda: os.kill(int(wrapper[-1].read_text()), signal.SIGKILL))
    with Board(
        [*wrapper, *get_stdio_agent_command(tmp_path / "cache")], progress=progress
    ) as board:
        board.load(model := make_random_model(1_000_000), "numpy")
    assert (progress.action, progress.stored_byte_counts[-1]) == (None, len(model))
    assert progress.stored_byte_counts == sorted(progress.stored_byte_counts)


def test_upload_resends_corrupt_partial_file(tmp_path):
    def raise_interrupt():
        raise KeyboardInterrupt

    model = make_random_model(1_000_000)
    with Board(
        get_stdio_agent_command(tmp_path), progress=UploadInterrupter(raise_interrupt)
    ) as board:
        with pytest.raises(KeyboardInterrupt):
            board.load(model, "numpy")
        board.info()
        (part,) = tmp_path.glob("*.part")
        with part.open("r+b") as stream:
            stream.write(bytes(4096))
        board.load(model, "numpy")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [model]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("SIGSEGV", "Segmentation fault"), ("SIGKILL", "ran out of memory")],
)
def test_worker_crash_does_not_affect_other_models(connected_board, fault, message):
    other, crashing = (
        connected_board.load(x, "numpy")
        for x in (make_running_total_model(), make_chain_model(InjectFault(fault)))
    )
    other.run(ONES)
    with pytest.raises(CrashError, match=f"{message}.*\n  final output"):
        crashing.run(ONES)
    assert crashing.run(-ONES)[0][0] == -1
    assert other.run(ONES)[0][0] == 2


def test_failed_upload_keeps_other_models_and_state(serial_link, start_agent):
    resource.prlimit(start_agent().pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    with Board(serial_link.desktop) as board:
        predictor = board.load(make_running_total_model(), "numpy")
        predictor.run(ONES)
        with pytest.raises(lite.FileError, match="on the board: cannot use the cache"):
            board.load(make_random_model(1_000_000), "numpy")
        assert predictor.run(ONES)[0][0] == 2


def test_load_raises_when_board_memory_is_exhausted(serial_link, start_agent):
    resource.prlimit(start_agent().pid, resource.RLIMIT_AS, (2 << 30, 2 << 30))
    with Board(serial_link.desktop) as board:
        with pytest.raises(lite.MemoryLimitError, match="on the board"):
            board.load(make_chain_model(Broadcast((200_000_000, 4)), Softmax()), "numpy")
        assert board.load(make_chain_model(Negate()), "numpy").run(ONES)[0][0] == -1


def test_run_raises_after_state_loss_until_reset(connected_board):
    predictor = connected_board.load(make_running_total_model(InjectFault("SIGABRT")), "numpy")
    predictor.run(-ONES)
    with pytest.raises(CrashError):
        predictor.run(5 * ONES)
    with pytest.raises(BoardError, match="reset_state"):
        predictor.run(-ONES)
    predictor.reset_state()
    assert predictor.run(-ONES)[0][0] == -1


def test_run_does_not_time_out_on_slow_model(clock, connected_board, tmp_path, monkeypatch):
    """Each frame from the agent advances the clock, and the run lasts three timeouts."""
    flag_path, handle_frame = tmp_path / "flag", connection.Connection._handle_frame
    predictor = connected_board.load(
        make_chain_model(InjectFault("wait for flag", str(flag_path))), "numpy"
    )

    def handle_frame_and_advance(*arguments):
        handle_frame(*arguments)
        clock.offset_seconds += HANG_TIMEOUT_SECONDS / 4
        if clock.offset_seconds > 3 * HANG_TIMEOUT_SECONDS:
            flag_path.touch()

    monkeypatch.setattr(connection.Connection, "_handle_frame", handle_frame_and_advance)
    assert predictor.run(ONES)[0][0] == 1
    assert flag_path.exists()


def test_request_raises_when_every_reply_is_corrupt(serial_link, start_agent):
    start_agent()
    serial_link.to_desktop = lambda data: data.replace(b"numpy", b"")
    with (
        Board(serial_link.desktop) as board,
        pytest.raises(BoardError, match="same frame was lost or corrupted"),
    ):
        board.info()
