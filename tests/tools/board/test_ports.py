"""Each kind of port, and the diagnosis of each failure to reach an agent."""

import os
import select
import socket
import subprocess
import sys
import termios
import threading
from types import SimpleNamespace

import pytest
import serial
from serial import rfc2217

import lite
from benchmarks.protocol import count_mismatched_runs
from emulation.serial_link import CONSOLE_TEXT
from lite_tools.board import Board, BoardError, connection
from support.harness.boards import ENVIRONMENT, get_stdio_agent_command
from support.harness.requirements import require_program
from support.harness.waiting import wait_until

HELLO_BYTES = len(connection._make_hello_frame().encode())


def relay_serial_port(listener, port, is_rfc2217):
    """Forward bytes between `port` and one client of `listener`, as ser2net does."""
    with listener.accept()[0] as client, serial.Serial(str(port), timeout=0) as serial_port:
        settings, replies = serial.serial_for_url("loop://"), SimpleNamespace(write=client.sendall)
        telnet = is_rfc2217 and rfc2217.PortManager(settings, replies)
        while ready := select.select([client, serial_port], [], [])[0]:
            if serial_port in ready:
                data = serial_port.read(4096)
                client.sendall(b"".join(telnet.escape(data)) if telnet else data)
            if client in ready:
                if not (data := client.recv(4096)):
                    return
                serial_port.write(b"".join(telnet.filter(data)) if telnet else data)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:serial")
@pytest.mark.parametrize("scheme", ["socket", "rfc2217"])
def test_board_connects_through_serial_server(port, scheme):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = threading.Thread(
            target=relay_serial_port, args=(listener, port, scheme == "rfc2217")
        )
        server.start()
        with Board(f"{scheme}://127.0.0.1:{listener.getsockname()[1]}") as board:
            assert count_mismatched_runs(board, 3)[0] == 0
        server.join()


def test_agent_serves_on_terminal(tmp_path):
    in_terminal = "import pty, sys; print('Welcome!', flush=True); pty.spawn(sys.argv[1:])"
    with Board([sys.executable, "-c", in_terminal, *get_stdio_agent_command(tmp_path)]) as board:
        assert count_mismatched_runs(board, 3)[0] == 0


def test_agent_exits_on_ctrl_c_and_restores_terminal(tmp_path):
    controller, terminal = os.openpty()
    with subprocess.Popen(
        get_stdio_agent_command(tmp_path), stdin=terminal, stdout=terminal
    ) as agent:
        wait_until(lambda: not termios.tcgetattr(terminal)[3] & termios.ECHO)
        os.write(controller, b"\x03")
    assert (agent.returncode, termios.tcgetattr(terminal)[3] & termios.ECHO) == (0, termios.ECHO)
    os.close(controller)
    os.close(terminal)


def make_baud_mismatch_filter(rate_ratio):
    """Return a function that samples bytes like a UART when sent at `rate_ratio` times its rate."""

    def resample_bytes(data):
        levels = [bit for byte in data for bit in (0, *(byte >> n & 1 for n in range(8)), 1)]
        received, now = bytearray(), 0
        while 0 in levels[now:]:
            edge = levels.index(0, now)
            sample_times = [int(edge + (n + 1.5) * rate_ratio) for n in range(9)]
            bits = [
                levels[sample_time] if sample_time < len(levels) else 1
                for sample_time in sample_times
            ]
            received.append(sum(bit << n for n, bit in enumerate(bits[:8])))
            now = sample_times[-1] + 1
        return bytes(received)

    return resample_bytes


def get_connection_error(port, **options):
    with pytest.raises(BoardError) as caught:
        Board(port, **options)
    return str(caught.value)


@pytest.mark.parametrize("baud", [9600, 57_600, 921_600])
def test_handshake_diagnoses_wrong_baud_rate(serial_link, start_agent, clock, baud):
    def corrupt_reply(data):
        replies.append(make_baud_mismatch_filter(115_200 / baud)(data))
        return replies[-1]

    start_agent()
    replies = []
    serial_link.to_board = make_baud_mismatch_filter(baud / 115_200)
    serial_link.to_desktop = corrupt_reply
    clock.expires_after_read = lambda: clock.received == b"".join(replies) != b""
    assert f"the baud rate is probably not {baud}" in get_connection_error(
        serial_link.desktop, baud=baud
    )
    serial_link.to_board = serial_link.to_desktop = bytes
    clock.expires_after_read = lambda: False
    Board(serial_link.desktop).close()


def test_handshake_diagnoses_silent_port(serial_link):
    assert "the line is silent: start `lite agent" in get_connection_error(
        serial_link.desktop, timeout=0.1
    )


@pytest.mark.parametrize(
    ("text", "hint"), [(CONSOLE_TEXT[2], "serial-getty"), (CONSOLE_TEXT[1], "Undervoltage")]
)
def test_handshake_diagnoses_console_output(clock, text, hint):
    clock.expires_after_read = lambda: clock.received == text
    assert hint in get_connection_error(
        ["sh", "-c", 'printf %s "$0"; exec cat 3>&1 >/dev/null', text.decode()]
    )


def test_handshake_diagnoses_echo(clock):
    clock.expires_after_read = lambda: len(clock.received) >= HELLO_BYTES
    assert "the line echoes" in get_connection_error("loop://")


def test_handshake_diagnoses_echo_without_control_codes(clock):
    clock.expires_after_read = lambda: len(clock.received) >= HELLO_BYTES
    as_agetty = [require_program("stdbuf"), "-o0", require_program("tr"), "-d", "\\000"]
    assert "as a login or a shell does" in get_connection_error(as_agetty)


def test_hello_frame_contains_no_line_end(serial_link, clock):
    received = []
    serial_link.to_board = lambda data: received.append(data) or b""
    clock.expires_after_read = lambda: len(b"".join(received)) >= 2 * HELLO_BYTES
    get_connection_error(serial_link.desktop)
    assert received
    assert not {*b"\r\n"} & {*b"".join(received)}


def test_open_diagnoses_busy_port(connected_board):
    assert "is busy" in get_connection_error(connected_board.port)
    assert connected_board.info().allows_compiled


def test_open_diagnoses_missing_permission(serial_link):
    name = os.readlink(serial_link.desktop)  # noqa: PTH115
    serial_link.desktop.chmod(0)
    script = (
        "import grp, os, sys, lite_tools.commands.board, lite_tools.cli as cli\n"
        "if os.getuid() == 0: os.setuid(65534)\n"
        "sys.exit(cli.main(['board', 'info', '--port', sys.argv[1]]))"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, name], env=ENVIRONMENT, capture_output=True, text=True
    )
    assert process.returncode == 1
    assert process.stderr.startswith(
        f"error: you have no permission to open {name}: join its group"
    )


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("/dev/ttyNone0", "there is no port /dev/ttyNone0"),
        ("ssh pi lite agent", "write 'exec:ssh pi lite agent'"),
        ("unknown://", "cannot open"),
        ("exec:/no/such/program", "cannot start /no/such/program"),
        ("exec:sh -c 'echo lite: not found >&2; exit 127'", "status 127\n  lite: not found"),
    ],
)
def test_open_diagnoses_invalid_port(name, hint):
    assert hint in get_connection_error(name)


def test_handshake_rejects_other_protocol_version(port, monkeypatch):
    monkeypatch.setattr(connection, "VERSION", 2)
    with pytest.raises(lite.UnsupportedError, match="upgrade edgelite on the board"):
        Board(port)
