"""Per-node timing of a model's runs."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from lite.ir.extent import SymbolValues, evaluate_dim
from lite.placement import Placement
from lite.steps import ProfileUnit


@dataclass
class PerformanceCounter:
    """The accumulated time of one node, or of the nodes that a target fused."""

    nodes: tuple[Placement, ...]
    total_seconds: float = 0.0
    call_count: int = 0
    total_macs: int = 0

    @property
    def name(self) -> str:
        return " + ".join(node.name for node in self.nodes)

    @property
    def mean_seconds(self) -> float:
        return self.total_seconds / max(self.call_count, 1)


class Profile:
    """The counters of one executable, by the index of the profile unit."""

    def __init__(self, placement: Sequence[Placement]) -> None:
        self._placement = {node.name: node for node in placement}
        self.counters: dict[int, PerformanceCounter] = {}

    def copy_counters(self) -> list[PerformanceCounter]:
        """Return copies of the counters, which later runs do not change."""
        return [replace(counter) for counter in self.counters.values()]

    def run_units(
        self, units: Iterable[ProfileUnit], get_symbol_values: Callable[[], SymbolValues]
    ) -> None:
        """Run `units` in order, and accumulate their times and their work.

        A unit with a more accurate clock than the host's returns its own seconds, as a float.
        """
        timings = []
        for unit in units:
            start = time.perf_counter()
            seconds = unit.run()
            timings.append(
                (unit.nodes, seconds if isinstance(seconds, float) else time.perf_counter() - start)
            )
        sizes = get_symbol_values()
        for index, (names, seconds) in enumerate(timings):
            if index not in self.counters:
                self.counters[index] = PerformanceCounter(
                    tuple(map(self._placement.__getitem__, names))
                )
            counter = self.counters[index]
            counter.total_seconds += seconds
            counter.call_count += 1
            counter.total_macs += sum(evaluate_dim(node.macs, sizes) for node in counter.nodes)
