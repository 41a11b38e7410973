"""Errors in the communication between a desktop and a board."""

from lite.errors import LiteError


class BoardError(LiteError):
    """The board is unreachable, or a request to it failed."""


class TransportError(BoardError):
    """The port or subprocess cannot be opened, or has disconnected."""


class RestartError(BoardError):
    """The agent has reset this desktop's session."""


class CrashError(BoardError):
    """A model's worker process on the board has terminated. The agent is still running."""
