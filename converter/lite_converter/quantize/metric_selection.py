"""Selecting the accuracy metrics for each output from the float model's recorded outputs."""

from dataclasses import dataclass

import numpy as np

from lite.dtypes import Array
from lite.ir.extent import Dim
from lite.ir.graph import Graph
from lite.ir.value import Value
from lite_converter.quantize.groups import find_layer_ancestors, is_layer, list_nested_nodes
from lite_converter.quantize.metrics import (
    AgreementMetric,
    LabelMetric,
    SnrMetric,
    compute_logits,
    smooth_margins,
)
from lite_converter.quantize.output_parts import (
    Moments,
    build_snr_metric,
    build_uncentered_snr_metric,
)
from lite_converter.quantize.probes import Discontinuity
from lite_converter.quantize.records import CalibrationRecords

# In class scores, the median top-1 margin exceeds this many standard deviations.
_MIN_MEDIAN_MARGIN = 0.5
# An axis can be a multiple of a smaller spatial size by coincidence.
_MIN_SPATIAL_SIZE = 8


@dataclass(frozen=True)
class OutputMetrics:
    """The metrics of all outputs of one model."""

    snr_metrics: list[SnrMetric]
    agreements: list[AgreementMetric]
    labels: list[LabelMetric]
    class_snr_metrics: set[SnrMetric]
    """The SNR metrics of the tensors that also have an agreement metric."""
    is_constant: bool
    """Whether every probed tensor and every label is the same on all samples."""


def select_metrics(
    graph: Graph, records: CalibrationRecords, has_class_scores: bool
) -> OutputMetrics:
    """Return the metrics for `graph`, based on its float outputs in `records`.

    If `has_class_scores`, every vector output is treated as class scores, whatever its values.
    """
    probe_set, layout = records.probe_set, _HeadLayout(graph)
    values, discontinuities = probe_set.values, probe_set.discontinuities
    moments = {probe: Moments(probe) for probe in probe_set.probes}
    # A selection's operand can be a vector of class scores. A slice of an output cannot.
    vector_names = {value: value.name for value in graph.outputs if value not in discontinuities}
    vector_names |= {p.value: p.name for p in moments if p.output in discontinuities}
    vectors = {value: _ScoreVector() for value in vector_names if layout.is_vector(value)}
    for record in records:
        arrays = dict(zip(values, record.outputs, strict=True))
        for probe, statistics in moments.items():
            statistics.observe_array(arrays[probe.value])
        for value, vector in vectors.items():
            vector.observe_array(arrays[value])
    snr_metrics = {
        probe: build_snr_metric(
            probe, values.index(probe.value), statistics, layout.get_channel_axes(probe.value)
        )
        for probe, statistics in moments.items()
    }
    agreements = []
    class_snr_metrics: set[SnrMetric] = set()
    for value, vector in vectors.items():
        covering_probes = [probe for probe in snr_metrics if value in (probe.value, probe.output)]
        is_one_quantity = sum(snr_metrics[probe].group_count for probe in covering_probes) == 1
        is_logits = (
            is_one_quantity
            and bool(layout.get_channel_axes(value))
            and vector.has_distinct_top_class
        )
        if vector.margins and (has_class_scores or vector.is_probability or is_logits):
            margins = smooth_margins([pair[vector.is_probability] for pair in vector.margins])
            name, index = vector_names[value], values.index(value)
            agreements.append(AgreementMetric(name, index, vector.is_probability, margins))
            if is_one_quantity and vector.has_varying_top_class:
                # Agreement already rejects scores that ignore the input, and ignores an offset.
                [probe] = covering_probes
                snr_metrics[probe] = build_uncentered_snr_metric(probe, snr_metrics[probe].output)
            class_snr_metrics.update(snr_metrics[probe] for probe in covering_probes)
    labels = [
        LabelMetric(value.name, index)
        for index, value in enumerate(graph.outputs)
        if discontinuities.get(value) is Discontinuity.LABEL
    ]
    is_constant = all(statistics.is_constant for statistics in moments.values()) and all(
        np.array_equal(record.outputs[metric.output], records[0].outputs[metric.output])
        for metric in labels
        for record in records
    )
    return OutputMetrics(
        [*snr_metrics.values()], agreements, labels, class_snr_metrics, is_constant
    )


class _HeadLayout:
    """Distinguishes an output's channel axes from spatial ones by the last layers' shapes."""

    def __init__(self, graph: Graph) -> None:
        ancestors = find_layer_ancestors(graph)
        outputs = [node.output for node in list_nested_nodes(graph) if is_layer(node)]
        shapes = [output.shape for output in outputs if output not in ancestors]
        self._batch_sizes = {1, *(value.shape[0] for value in graph.inputs if value.rank > 1)}
        self._channel_counts = {shape[-1] for shape in shapes}
        dims = {dim for shape in shapes for dim in shape[:-1]}
        self._spatial_sizes = {d for d in dims if isinstance(d, int) and d >= _MIN_SPATIAL_SIZE}

    def get_channel_axes(self, value: Value) -> list[int]:
        return [axis for axis, dim in enumerate(value.shape) if self._can_be_channel_count(dim)]

    def is_vector(self, value: Value) -> bool:
        """Whether `value` contains one float vector of a fixed length per item of the batch."""
        is_batch = value.rank < 2 or value.shape[0] in self._batch_sizes
        sizes = [dim for dim in value.shape[value.rank > 1 :] if dim != 1]
        is_float = value.real_dtype.kind == "f"
        return is_batch and is_float and len(sizes) == 1 and isinstance(sizes[0], int)

    def _can_be_channel_count(self, dim: Dim) -> bool:
        if not isinstance(dim, int) or dim < 2:
            return False
        return dim in self._channel_counts or all(dim % size for size in self._spatial_sizes)


class _ScoreVector:
    """Statistics of a vector output that indicate whether it contains class scores."""

    def __init__(self) -> None:
        self.is_probability = True
        self.margins: list[tuple[float, float]] = []
        self._normalized_margins: list[float] = []
        self._top_classes: set[int] = set()

    @property
    def has_varying_top_class(self) -> bool:
        return len(self._top_classes) > 1

    @property
    def has_distinct_top_class(self) -> bool:
        """An element that is the largest on every sample is an offset, not a top-1 class."""
        return self.has_varying_top_class and bool(
            np.median(self._normalized_margins) > _MIN_MEDIAN_MARGIN
        )

    def observe_array(self, array: Array) -> None:
        if not array.size:
            return
        scores = compute_logits(array, False)
        self._top_classes.update(scores.argmax(1).tolist())
        rows = np.sort(scores, 1)
        self.is_probability &= bool(rows.min() >= 0) and np.allclose(rows.sum(1), 1, atol=1e-3)
        linear_margins, log_margins = (
            np.diff(x[:, -2:]).ravel() for x in (rows, compute_logits(rows, True))
        )
        self.margins += zip(linear_margins.tolist(), log_margins.tolist(), strict=True)
        self._normalized_margins += (linear_margins / np.maximum(rows.std(1), 1e-30)).tolist()
