"""The `board` fixture and its options.

pytest loads this into every run wherever edgelite is installed, so it imports the rest lazily.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from lite_tools.board import Board
    from lite_tools.board.testing import BoardUnderTest

_ASSIGNED_BOARDS = pytest.StashKey[dict[str, int]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("edgelite", "testing models on boards")
    group.addoption(
        "--lite-port", action="append", default=[], metavar="PORT",
        help="a board's port, URL or 'exec:COMMAND'; repeat it for a rack of boards",
    )  # fmt: skip
    group.addoption("--lite-baud", type=int, metavar="RATE", help="the agents' baud rate")
    group.addoption(
        "--lite-timeout", type=float, metavar="SECONDS", help="how long to wait for a frame"
    )


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    """Make `-n auto` start one worker per board."""
    return len(config.option.lite_port) or None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config, specs: list[Any]) -> None:
    """Raise unless the number of workers in `specs` equals the number of boards."""
    if (board_count := len(config.option.lite_port)) and board_count != len(specs):
        raise pytest.UsageError(
            f"each worker needs its own board, but there are {len(specs)} workers for "
            f"{board_count} --lite-port: pass -n auto"
        )


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Assign a board to the worker `node`. The replacement of a crashed worker gets its board."""
    assigned = node.config.stash.setdefault(_ASSIGNED_BOARDS, {})
    if unassigned := set(range(len(node.config.option.lite_port))) - set(assigned.values()):
        assigned[node.gateway.id] = node.workerinput["lite_board"] = min(unassigned)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """Release the board of the worker `node`."""
    node.config.stash[_ASSIGNED_BOARDS].pop(node.gateway.id, None)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Without pytest-xdist, parametrize each test over all boards."""
    ports = _get_ports(metafunc.config)
    if "lite_port" in metafunc.fixturenames and len(ports) > 1:
        metafunc.parametrize("lite_port", ports, indirect=True, scope="session")


def _get_ports(config: pytest.Config) -> list[str]:
    """Return the ports that this process uses: one in an xdist worker, otherwise all."""
    ports, worker = config.option.lite_port, getattr(config, "workerinput", {})
    return [ports[worker["lite_board"]]] if "lite_board" in worker else ports


@pytest.fixture(scope="session")
def lite_port(request: pytest.FixtureRequest) -> str:
    """The port of the board that this test runs on."""
    if not (ports := _get_ports(request.config)):
        pytest.skip("no board is given: pass --lite-port PORT")
    return getattr(request, "param", ports[0])


@pytest.fixture(scope="session")
def lite_board(lite_port: str, pytestconfig: pytest.Config) -> Iterator[Board]:
    """The `Board` itself, open for the whole session, for fixtures of a wider scope."""
    from lite import LiteError

    options = {"baud": pytestconfig.option.lite_baud, "timeout": pytestconfig.option.lite_timeout}
    try:
        from lite_tools.board import Board

        connected_board = Board(
            lite_port, **{key: x for key, x in options.items() if x is not None}
        )
    except LiteError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    with connected_board:
        yield connected_board


@pytest.fixture
def board(lite_board: Board, request: pytest.FixtureRequest) -> Iterator[BoardUnderTest]:
    """A board, with assertions on outputs, latency and memory that record their measurements."""
    from lite_tools.board.testing import BoardUnderTest

    with contextlib.closing(
        BoardUnderTest(lite_board, request.node.user_properties)
    ) as board_under_test:
        yield board_under_test
