"""The depthwise kernel that carries partial sums along a row."""

import numpy as np
import pytest

from lite import Predictor
from lite.dtypes import FLOAT32, INT8, UINT8
from lite.ir.extent import make_dynamic_dim
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.linear import Conv
from lite_converter.building.builder import Builder
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.compiler.isa import select_isa
from support.cases.kernels import Case
from support.harness.cpus import list_native_cpus
from support.harness.guard_pages import run_guarded
from support.harness.stages import list_stages
from support.models.onnx_models import assert_identical


@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3"])
@pytest.mark.parametrize(
    ("height", "width", "stride"),
    [(3, 3, 1), (3, 3, 2), (1, 2, 1), (2, 4, 1), (5, 5, 2), (2, 7, 1), (3, 6, 2)],
)
def test_streaming_depthwise_matches_numpy_at_any_width(cpu, height, width, stride):
    if cpu not in list_native_cpus():
        pytest.skip(f"this machine cannot run {cpu}")
    rng, builder, channel_count = np.random.default_rng(width), Builder(), 21
    x = Value("x", UINT8, (1, 5, make_dynamic_dim("width"), channel_count))
    x.quantization = Quantization.from_scale(1.0, 9)
    weights = rng.integers(-128, 128, (channel_count, height, width, 1), INT8)
    filters = Value.from_array("w", weights, Quantization.from_scale(1.0, -100))
    bias = Value.from_array("b", rng.integers(-99, 99, channel_count).astype(FLOAT32))
    pads = (1, width // 2, 1, (width - 1) // 2)
    op = Conv(strides=(2, stride), dilations=(2, 1), pads=(*pads[:2], 3, pads[3]))
    y = builder.add_op(op.replace(groups=channel_count), x, filters, bias)
    graph, target = builder.build_graph([x], [("y", y)]), CpuTarget(cpu)
    assert list_stages(graph, select_isa(target.find_cpu()))[-1].name == "streaming_depthwise"
    predictor = Predictor(target.compile(graph))
    for pixel_count in (1, 2, 3, 6, 13):
        image = rng.integers(0, 256, (1, 5, pixel_count, channel_count), UINT8)
        expected = Case(graph, [image], True).compute_expected()
        assert_identical(run_guarded(predictor, [image]), expected)
