"""Calibration samples and the float model's outputs, stored on disk for the accuracy check."""

import copy
import os
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, NamedTuple

import numpy as np

from lite.dtypes import Array
from lite.errors import FileError, InputError
from lite.ir.extent import SymbolValues
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite_converter.quantize.cost import Workload
from lite_converter.quantize.decisions import encode_decisions
from lite_converter.quantize.probes import ProbeSet
from lite_converter.quantize.samples import Sample
from lite_converter.quantize.tracing import NestedTracer

_HOLD_OUT_PERIOD = 4
_MAX_FITTED_RECORDS, _MAX_HELD_OUT_RECORDS = 96, 256


class Record(NamedTuple):
    """The inputs of one sample with its pinned decisions, and the float model's results."""

    inputs: list[Array]
    outputs: list[Array]


class Reservoir:
    """A seeded, uniform random sample of at most `capacity` records, stored in `file`."""

    def __init__(self, file: IO[bytes], capacity: int) -> None:
        self._file, self._capacity, self._random = file, capacity, random.Random(0)
        self._locations: list[tuple[int, int, int]] = []
        """Each record's offset in the file, its input count and its output count."""
        self._offered_count = 0

    def __len__(self) -> int:
        return len(self._locations)

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Record:
        offset, *array_counts = self._locations[index]
        self._file.seek(offset)
        return Record(*([np.load(self._file) for _ in range(count)] for count in array_counts))

    def select_evenly(self, count: int) -> Iterator[Record]:
        """Return at most `count` records at evenly spaced indices."""
        count = min(count, len(self))
        return (self[index * len(self) // count] for index in range(count))

    def offer_record(self, record: Record) -> None:
        """Store `record` with the probability that keeps the sample uniform (Algorithm R)."""
        self._offered_count += 1
        slot = (
            len(self) if len(self) < self._capacity else self._random.randrange(self._offered_count)
        )
        if slot >= self._capacity:
            return
        offset = self._file.seek(0, os.SEEK_END)
        self._locations[slot : slot + 1] = [(offset, len(record.inputs), len(record.outputs))]
        for array in (*record.inputs, *record.outputs):
            np.save(self._file, array)


@dataclass(frozen=True)
class CalibrationRecords:
    """The records of one calibration. No range or weight is fitted to those in `held_out`."""

    fitted: Reservoir
    held_out: Reservoir
    probe_set: ProbeSet
    """A record's `outputs` are the contents of `probe_set.values`."""
    workload: Workload

    def __iter__(self) -> Iterator[Record]:
        return chain(self.held_out, self.fitted)

    def __getitem__(self, index: int) -> Record:
        count = len(self.held_out)
        return self.held_out[index] if index < count else self.fitted[index - count]

    def record_samples(
        self,
        graph: Graph,
        samples: Iterable[Sample],
        observe_array: Callable[[Value, Array], None] | None = None,
    ) -> None:
        """Run the float `graph` on each of `samples` and store the records.

        `observe_array` is called with every computed tensor of each sample that is not held out.
        """
        probe_set, is_held_out = self.probe_set, False
        decided_values = [value for node in probe_set.decisions for value in node.outputs]
        recorded_values = {*probe_set.values, *decided_values}

        def observe_node(node: Node, arrays: Sequence[Array], sizes: SymbolValues) -> None:
            self.workload.observe_node(node, arrays, sizes)
            if observe_array and not is_held_out:
                for value, array in zip(node.outputs, arrays, strict=True):
                    observe_array(value, array)

        tracer = NestedTracer(graph, observe_node)
        for (label, inputs), is_held_out in _split_samples(samples):
            results: dict[Value, Array] = {}
            for value, array in tracer.trace_values(inputs):
                if value in recorded_values:
                    results[value] = value.dequantize(array)
                if value in graph.outputs and np.isnan(array).any():
                    raise InputError(f"calibration {label} produces NaN in output {value.name!r}")
            self.workload.sample_count += 1
            reservoir = self.held_out if is_held_out else self.fitted
            reservoir.offer_record(
                Record(
                    [*inputs, *encode_decisions(probe_set.decisions, results)],
                    [results[value] for value in probe_set.values],
                )
            )


def _split_samples(samples: Iterable[Sample]) -> Iterator[tuple[Sample, bool]]:
    """Yield each of `samples` and whether it is held out. At least one is."""
    remaining, generator, held_out_index = iter(samples), random.Random(0), 0
    # These are copied because a generator may refill the same arrays.
    first_samples = [copy.deepcopy(sample) for sample in islice(remaining, _HOLD_OUT_PERIOD)]
    if len(first_samples) < 2:
        raise InputError(
            "the accuracy check requires at least 2 calibration samples (about 100 are "
            f"recommended), got {len(first_samples)}"
        )
    for index, sample in enumerate(chain(first_samples, remaining)):
        # The offset is random per period, so that periodic data has every class in both sets.
        if index % _HOLD_OUT_PERIOD == 0:
            offset = generator.randrange(_HOLD_OUT_PERIOD)
            held_out_index = index + min(offset, len(first_samples) - 1)
        yield sample, index == held_out_index


def dequantize_outputs(graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    return [value.dequantize(array) for value, array in zip(graph.outputs, arrays, strict=True)]


@contextmanager
def open_temporary_records(graph: Graph) -> Iterator[CalibrationRecords]:
    """Provide empty records for `graph`, backed by a temporary file."""
    try:
        with tempfile.TemporaryFile() as file:
            yield CalibrationRecords(
                Reservoir(file, _MAX_FITTED_RECORDS),
                Reservoir(file, _MAX_HELD_OUT_RECORDS),
                ProbeSet(graph),
                Workload(),
            )
    except OSError as error:
        raise FileError(
            f"cannot store calibration samples in {tempfile.gettempdir()}: {error}"
        ) from error
