"""`lite board` against the generated test server, in the example's firmware on an emulated M4."""

import json
import random

import numpy as np
import pytest

import lite
from emulation.serial_link import FaultInjector
from lite.dtypes import FLOAT32
from lite.format import serialize_model
from lite.ir.extent import make_dynamic_dim
from lite.ir.graph import Graph
from lite.ir.operator import Node, make_node
from lite.ir.value import Value
from lite.ops.elementwise import Add, Convert, Negate
from lite_targets.cpu.board_protocol import CHUNK_BYTES, Command
from lite_targets.cpu.compiler.library import server
from lite_tools.board import Board, BoardError
from lite_tools.board.testing import BoardUnderTest
from lite_tools.cli import main
from lite_tools.wire.frames import Frame, FrameDecoder, FrameKind, Side
from lite_tools.wire.server_link import encode_request
from support.harness.boards import make_chain_model, run_lite_command
from support.harness.firmware import build_example, link_example, run_firmware
from support.models.onnx_models import assert_identical, make_random_array

LENGTH = 150
FPGA_COUNTER_ADDRESS = 0x40028018  # It counts the MPS2's 25 MHz clock.


def make_total_model(initial_value=100):
    """Return a model with state, whose tensors take several frames."""
    x = Value("x", FLOAT32, (LENGTH,))
    data = np.full(LENGTH, initial_value, FLOAT32)
    state = Value("state", FLOAT32, (LENGTH,), data=data, persistent=True)
    total = make_node("total", Add(), [x, state])
    nodes = [total, Node("store", Convert(), total.outputs, [state])]
    return bytes(serialize_model(Graph([x], total.outputs, nodes)))


def compile_firmware(model, directory):
    (directory / "model.lite").write_bytes(model)
    argv = ["compile", directory / "model.lite", "--for", "cortex-m4", "--test-server"]
    assert main([*map(str, argv), "-o", str(directory / "model.o")]) == 0
    return link_example(directory)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "total.lite"
    path.write_bytes(make_total_model())
    return path


@pytest.fixture(scope="module")
def firmware(model_path, tmp_path_factory):
    return build_example(model_path, tmp_path_factory.mktemp("build"))


@pytest.fixture
def port(firmware, serial_link):
    with run_firmware(firmware, serial_link.board):
        yield serial_link.desktop


def test_commands_detect_firmware(port, model_path, capsys):
    def run_board_command(*argv):
        status, output, errors = run_lite_command(capsys, "board", *argv, "--port", port)
        assert status == 0, errors
        return output

    assert "cortex-m4" in run_board_command("info")
    output = run_board_command("verify", model_path)
    assert "the board (cortex-m4 target) agrees with the desktop, over 8 steps" in output
    assert "counts no cycles" in run_board_command("bench", model_path, "--seconds", 0)
    report = json.loads(run_board_command("bench", model_path, "--seconds", 0, "--json"))
    assert (report["target"], report["runs"], report["median_cycles"]) == ("cortex-m4", 3, None)


def test_verify_reports_difference_from_reference(port, model_path):
    with Board(port) as board:
        result = board.verify(model_path, reference=make_total_model(101))
    assert not result
    assert result.outputs[0].differing == LENGTH
    assert "firmware returns only the outputs" in str(result)


def test_fixture_assertions_accept_firmware(port, model_path):
    properties = []
    with Board(port) as board:
        fixture = BoardUnderTest(board, properties)
        fixture.assert_same_outputs(model_path, steps=2)
        fixture.assert_memory(model_path, megabytes=0.01)
        with pytest.raises(AssertionError, match="the peak memory is"):
            fixture.assert_memory(model_path, megabytes=0.001)
    assert dict(properties)["lite_cpu"] == "cortex-m4"


def test_load_refuses_what_firmware_does_not_hold(port, model_path):
    with Board(port) as board:
        with pytest.raises(BoardError, match="the firmware holds another model"):
            board.verify(make_total_model(101))
        with pytest.raises(lite.InputError, match="fixed when it is compiled"):
            board.load(model_path, threads=2)
        with pytest.raises(lite.UnsupportedError, match=r"no \.litex file"):
            board.load_compiled(model_path)


def test_verify_passes_through_noisy_line(port, serial_link, model_path):
    injectors = FaultInjector(1e-4, seed=1), FaultInjector(1e-4, seed=2)
    serial_link.to_board, serial_link.to_desktop = injectors
    with Board(port, 921_600) as board:
        assert board.verify(model_path, steps=24)
    assert all(injector.faults for injector in injectors)


def test_repeated_request_runs_model_once(port, serial_link, model_path):
    decoder, x = FrameDecoder(), np.ones(LENGTH, FLOAT32)
    serial_link.to_board = lambda data: b"".join(2 * x.encode() for x in decoder.feed(data))
    with Board(port) as board:
        predictor = board.load(model_path)
        assert [predictor.run(x)[0][-1] for _ in range(3)] == [101, 102, 103]


def test_lost_state_raises_until_reset(firmware, serial_link, model_path):
    x = np.ones(LENGTH, FLOAT32)
    with run_firmware(firmware, serial_link.board):
        board = Board(serial_link.desktop)
        predictor = board.load(model_path)
        predictor.run(x)
    with board, run_firmware(firmware, serial_link.board):
        for _ in range(2):  # The firmware restarts, and then another predictor takes it over.
            with pytest.raises(BoardError, match="lost the model's state"):
                predictor.run(x)
            predictor.reset_state()
            assert predictor.run(x)[0][0] == 101
            assert board.load(model_path).run(2 * x)[0][0] == 102


def test_server_survives_invalid_frames_and_requests(port, serial_link, model_path):
    oversized = Frame(Side.DESKTOP, FrameKind.HELLO, 1, 1, bytes(241)).encode()
    invalid_requests = [
        b"",
        encode_request(max(Command) + 1),
        encode_request(Command.WRITE_INPUT, index=1),
        encode_request(Command.WRITE_INPUT, offset=4 * LENGTH, data=b"x"),
        encode_request(Command.WRITE_INPUT, offset=2**32 - 1, data=b"x"),
        encode_request(Command.READ_OUTPUT, count=CHUNK_BYTES + 1),
        encode_request(Command.READ_OUTPUT, offset=2**31 - 1, count=1),
    ]
    with Board(port) as board:
        predictor, connection = board.load(model_path), board._connection
        connection._transport.write(random.Random(0).randbytes(600) + b"\xff" * 600 + oversized)
        for request in invalid_requests:
            with pytest.raises(lite.OutOfRangeError, match=r"on the board: \w"):
                connection.call_server(request)
        assert predictor.run(np.ones(LENGTH, FLOAT32))[0][0] == 101
        assert connection.session_count == 1


def test_bench_reports_cycles_and_run_resizes_inputs(serial_link, tmp_path, monkeypatch):
    """QEMU has no DWT, so the server reads another counter."""
    monkeypatch.setattr(server, "_DWT_CYCCNT", FPGA_COUNTER_ADDRESS)
    model = make_chain_model(Negate(), shape=(make_dynamic_dim("rows"), 1))
    with (
        run_firmware(compile_firmware(model, tmp_path), serial_link.board),
        Board(serial_link.desktop) as board,
    ):
        predictor = board.load(model)
        for x in (make_random_array((rows, 1)) for rows in (3, 0, 1)):
            assert_identical(predictor.run(x)[0], -x)
        with pytest.raises(lite.MemoryLimitError, match=r"on the board: .* needs at least"):
            predictor.run(make_random_array((1000, 1)))
        benchmark = predictor.bench(seconds=0)
    assert benchmark.median_cycles > 0
    assert benchmark.median_seconds == pytest.approx(benchmark.median_cycles / 25e6)


@pytest.mark.parametrize("name", ["tiny_kws_int8", "tiny_ad_int8"])
def test_verify_passes_for_real_model(name, converted, serial_link, tmp_path):
    model = converted(f"tflite/{name}.tflite").read_bytes()
    serial_link.to_board, serial_link.to_desktop = FaultInjector(2e-4, 1), FaultInjector(2e-4, 2)
    with (
        run_firmware(compile_firmware(model, tmp_path), serial_link.board),
        Board(serial_link.desktop) as board,
    ):
        assert board.verify(model, steps=2)
