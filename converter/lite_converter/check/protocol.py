"""The request to the framework's subprocess, and the traces that it returns."""

from pathlib import Path
from typing import NamedTuple

from lite_converter.check.samples import Sample
from lite_converter.frontends.common.io_overrides import IoOverrides


class TraceRequest(NamedTuple):
    """The tensors to record. `inputs` and `outputs` are those of the converted graph."""

    kind: str
    source_path: Path
    io_overrides: IoOverrides
    inputs: list[str]
    outputs: list[str]
    layers: set[str]
    samples: list[list[Sample]]
    """Lists of alternatives. The first that the framework accepts from each list is traced."""
    run_count: int


class RecordedRun(NamedTuple):
    """The `.npy` files of one inference's tensors, by name. A layer may have several outputs."""

    inputs: dict[str, Path]
    outputs: dict[str, Path]
    layers: dict[str, list[Path]]


class Trace(NamedTuple):
    """Consecutive runs on one sample, starting from the initial state."""

    sample: Sample
    runs: list[RecordedRun]
    has_float16: bool
    has_hybrid_layers: bool
    """Whether the framework quantizes the float input of a layer whose weights are quantized."""
