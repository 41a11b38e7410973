"""A fuzzer for both endpoints of the serial protocol.

An input is one byte that selects a command and an endpoint, followed by all the bytes that this
endpoint receives.
"""

import functools
import io
from contextlib import redirect_stderr, redirect_stdout
from random import Random

from fuzzing.parsers.protocol.endpoints import (
    COMMANDS,
    record_traffic,
    replay_to_agent,
    replay_to_desktop,
)
from fuzzing.parsers.protocol.traffic import mutate_traffic

SAMPLE_RUN_COUNT = 400


@functools.cache
def generate_seeds() -> list[bytes]:
    """Return the traffic that each endpoint receives during each of `COMMANDS`."""
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
        recordings = [
            traffic for command_line in COMMANDS for traffic in record_traffic(command_line)
        ]
    return [bytes([index]) + traffic for index, traffic in enumerate(recordings)]


def mutate_input(data: bytes, random: Random) -> bytes:
    return data[:1] + mutate_traffic(data[1:], random)


def run_input(data: bytes) -> str:
    """Replay the traffic in `data` to the endpoint that its first byte selects."""
    command_index, is_desktop = divmod(sum(data[:1]) % (2 * len(COMMANDS)), 2)
    return (
        replay_to_desktop(COMMANDS[command_index], data[1:])
        if is_desktop
        else replay_to_agent(data[1:])
    )
