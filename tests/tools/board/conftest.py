"""Agents, serial links and models for the board tests."""

import contextlib

import numpy as np
import pytest

from emulation.serial_link import SimulatedSerialLink, run_agent
from lite.format import read_model, serialize_model
from lite_converter import convert
from lite_tools.board import Board
from support.harness.board_timeouts import ConnectionClock, extend_timeouts
from support.harness.boards import ENVIRONMENT, IMPORT_OPERATORS_OPTION
from support.models.onnx_models import SHAPES_ONNX


@pytest.fixture(autouse=True)
def extended_timeouts(monkeypatch):
    extend_timeouts(monkeypatch)


@pytest.fixture
def clock(monkeypatch):
    return ConnectionClock(monkeypatch)


@pytest.fixture
def serial_link(tmp_path):
    serial_link = SimulatedSerialLink(tmp_path)
    yield serial_link
    serial_link.disconnect()


@pytest.fixture
def start_agent(serial_link):
    with contextlib.ExitStack() as agents:
        yield lambda *options, **keywords: agents.enter_context(
            run_agent(serial_link.board, *options, **{"environment": ENVIRONMENT, **keywords})
        )


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    """A pseudo-terminal with an agent that accepts compiled code."""
    serial_link = SimulatedSerialLink(tmp_path_factory.mktemp("cable"))
    with run_agent(
        serial_link.board, "--allow-compiled", *IMPORT_OPERATORS_OPTION, environment=ENVIRONMENT
    ):
        yield serial_link.desktop
    serial_link.disconnect()


@pytest.fixture
def connected_board(port):
    with Board(port) as board:
        yield board


@pytest.fixture(scope="session")
def float_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "float.lite"
    convert(SHAPES_ONNX, path)
    return path


@pytest.fixture(scope="session")
def int8_model(tmp_path_factory):
    """The shape classifier without its softmax, so that all its arithmetic is integer."""
    path = tmp_path_factory.mktemp("models") / "int8.lite"
    samples = np.random.default_rng(0).uniform(-1, 1, (8, 1, 3, 48, 48)).astype(np.float32)
    convert(SHAPES_ONNX, path, quantize="int8", calibration=samples)
    graph = read_model(path)
    graph.outputs = graph.nodes.pop().inputs
    graph.outputs[0].name = "scores"
    path.write_bytes(serialize_model(graph))
    return path
