"""Running models on a board from a desktop: `Board(port).load(path).run(x)`."""

from lite_tools.board.client import Board
from lite_tools.board.remote import RemotePredictor
from lite_tools.board.verification_result import Difference, Verification
from lite_tools.wire.errors import BoardError, CrashError
from lite_tools.wire.reports import Benchmark, BoardInfo

__all__ = [
    "Benchmark",
    "Board",
    "BoardError",
    "BoardInfo",
    "CrashError",
    "Difference",
    "RemotePredictor",
    "Verification",
]
