"""The transports, protocol and reports that the desktop and the agent share.

The protocol is specified in `docs/reference/protocol.md`.
"""

DEFAULT_BAUD = 115_200
