"""The reports that a board sends. A reading that is unavailable is None."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FirmwareInfo:
    """The model that a microcontroller's firmware holds."""

    name: str
    hash: str
    """The start of the SHA-256 of the `.lite` file that was compiled."""
    cpu: str
    release: str
    arena_bytes: int


@dataclass(frozen=True)
class BoardInfo:
    """A board's hardware, software versions and sensor readings."""

    host_name: str
    board: str | None
    processor: str
    architecture: str
    features: list[str]
    cpu: str | None
    """The name to pass to `lite compile --for`, if native code runs on the board."""
    cores: int
    memory_bytes: int | None
    available_bytes: int | None
    temperature_celsius: float | None
    clock_hertz: int | None
    release: str
    python: str
    numpy: str
    allows_compiled: bool
    cache_bytes: int
    throttling: list[str] | None = None
    """The conditions under which the firmware limits the clock: empty if none, None if unknown."""
    firmware: FirmwareInfo | None = None
    """It is None for an agent."""

    @staticmethod
    def from_firmware(firmware: FirmwareInfo) -> "BoardInfo":
        """Return the report of a microcontroller, which has no host name, Python or sensors."""
        return BoardInfo(
            host_name="", board=None, processor=firmware.cpu, architecture="", features=[],
            cpu=firmware.cpu, cores=1, memory_bytes=None, available_bytes=None,
            temperature_celsius=None, clock_hertz=None, release=firmware.release, python="",
            numpy="", allows_compiled=False, cache_bytes=0, firmware=firmware,
        )  # fmt: skip


@dataclass(frozen=True)
class Benchmark:
    """A model's latency and memory use. Times exclude the transfers."""

    target: str
    threads: int
    runs: int
    median_seconds: float
    min_seconds: float
    p90_seconds: float
    arena_bytes: int
    peak_memory_bytes: int | None
    """The peak resident memory of the model's process, including Python and NumPy."""
    model_memory_bytes: int | None
    """How much of the peak came from loading and running the model."""
    temperature_celsius: float | None
    clock_hertz: int | None
    throttling: list[str] | None = None
    """As in `BoardInfo`, after the last run."""
    median_cycles: int | None = None
    """It is None unless the board is a microcontroller that counts cycles."""


def describe_throttling(conditions: list[str] | None) -> str:
    """Return the throttling `conditions` as text: `unknown` for None, `none` if empty."""
    return "unknown" if conditions is None else ", ".join(conditions) or "none"
