"""Native non-maximum suppression against its NumPy definition, with ties and NaNs."""

import numpy as np
import pytest

from lite.dtypes import FLOAT32
from lite.ir.extent import make_dynamic_dim
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.nms import NonMaxSuppression
from lite.runtime.executable import Executable
from lite.runtime.predictor import Predictor
from lite_converter.building.builder import Builder
from lite_targets.cpu import CpuTarget
from support.harness.cpus import list_native_cpus
from support.models.onnx_models import assert_identical


def make_nms_case(seed):
    """Return a random graph for `seed`, and several sets of inputs for it.

    The values are multiples of 0.5, so that scores tie and overlaps equal the threshold.
    """
    rng = np.random.default_rng(seed)
    box_counts = [int(rng.choice([1, 3, 16, 70, 301]))] if seed % 3 else [40, 0, 1, 133]
    rows, classes = (
        box_counts[0] if seed % 3 else make_dynamic_dim("n"),
        int(rng.choice([1, 2, 7, 16, 37])),
    )
    boxes, scores = Value("boxes", FLOAT32, (rows, 4)), Value("scores", FLOAT32, (rows, classes))
    if seed % 4 < 2:
        scores.dtype, scores.quantization = (
            np.dtype("iu"[seed % 4] + "1"),
            Quantization.from_scale(0.1, 5),
        )
    op = NonMaxSuppression(
        limit=int(rng.choice([1, 5, 40])),
        class_limit=int(rng.choice([2, 100, 100])),
        threshold=float(rng.choice([-np.inf, 0.0, 1.5])),
        overlap=float(rng.choice([0.0, 0.25, 0.5, 1.0])),
        across_classes=bool(rng.integers(2)),
    )
    builder = Builder()
    results = builder.add_node(op, boxes, scores).outputs
    graph = builder.build_graph([boxes, scores], [(f"y{i}", y) for i, y in enumerate(results)])

    def generate_values(*shape):
        x = rng.integers(-4, 5, shape) / 2
        nonfinite = rng.choice([np.nan, np.inf, -np.inf], shape)
        return np.where(rng.random(shape) < 0.02, nonfinite, x).astype(FLOAT32)

    return graph, [
        [generate_values(n, 4), scores.quantize(generate_values(n, classes))] for n in box_counts
    ]


@pytest.mark.parametrize("cpu", list_native_cpus())
def test_nms_matches_numpy(cpu):
    first_seed = list_native_cpus().index(cpu) * 7
    for seed in range(first_seed, first_seed + 7):
        graph, input_sets = make_nms_case(seed)
        executable = CpuTarget(cpu).compile(graph)
        assert {node.reason for node in executable.placement} == {""}
        native, reference = Predictor(executable), Predictor(Executable.from_graph(graph))
        for inputs in input_sets:
            assert_identical(native.run(inputs), reference.run(inputs))
