"""A cost model in int8 multiply-accumulates, so that output files do not depend on timings."""

from collections import Counter
from collections.abc import Sequence

from lite.dtypes import Array
from lite.ir.control_flow import ControlFlow
from lite.ir.extent import SymbolValues, evaluate_dim
from lite.ir.operator import Node
from lite.ir.value import Value
from lite_converter.quantize.candidates import QuantizationCandidate

_FLOAT_MAC_COST = 4
_BYTE_TRANSFER_COST = 8


class Workload:
    """The work of a float graph, summed over `sample_count` samples and over loop iterations.

    The counters are by the tensor that the work produces.
    """

    def __init__(self) -> None:
        self.sample_count = 0
        self._run_counts: Counter[Value] = Counter()
        self._mac_counts: Counter[Value] = Counter()
        self._element_counts: Counter[Value] = Counter()

    def observe_node(self, node: Node, results: Sequence[Array], sizes: SymbolValues) -> None:
        """Add one execution of `node`, which had the dimensions `sizes` and returned `results`."""
        self._run_counts[node.output] += 1
        if not isinstance(node.op, ControlFlow):
            self._mac_counts[node.output] += evaluate_dim(node.op.count_macs(node), sizes)
        for value, array in zip(node.outputs, results, strict=True):
            self._element_counts[value] += array.size

    def estimate_saving(self, candidate: QuantizationCandidate) -> float:
        """Return the cost that `candidate` saves: float arithmetic, and 3 bytes per element."""
        mac_count = sum(self._mac_counts[layer.output] for layer in candidate.replacements)
        element_count = sum(self._element_counts[value] for value in candidate.quantizations)
        element_count += sum(
            value.data.size * self._run_counts[layer.output]
            for layer in candidate.replacements
            for value in layer.inputs
            if value.data is not None
        )
        saving = (_FLOAT_MAC_COST - 1) * mac_count + 3 * _BYTE_TRANSFER_COST * element_count
        return saving / self.sample_count + 1

    def estimate_float_cost(self) -> float:
        """Return the mean cost of one float32 run."""
        transfer_cost = 4 * _BYTE_TRANSFER_COST * self._element_counts.total()
        return (_FLOAT_MAC_COST * self._mac_counts.total() + transfer_cost) / self.sample_count + 1
