"""Byte dot products with 16-bit sums are exact for adversarial weights and inputs."""

import numpy as np
import pytest

from lite import Predictor
from lite.dtypes import FLOAT32, INT8, INT16, UINT8
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.linear import Conv
from lite_converter.building.builder import Builder
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.compiler.isa import select_isa
from lite_targets.cpu.compiler.kernels.contraction import direct
from lite_targets.cpu.compiler.kernels.contraction.chain_loop import ChainLoop
from lite_targets.cpu.compiler.kernels.contraction.chain_weights import (
    clip_to_safe,
    find_permutations,
    find_unsafe_sums,
)
from lite_targets.cpu.cpus import CPUS
from lite_targets.cpu.cross import compile_for_cpus
from support.cases.kernels import Case
from support.harness.arm import EmulatedBoard
from support.harness.avx512 import emulate_cpu
from support.harness.cpus import list_native_cpus
from support.harness.guard_pages import run_guarded
from support.harness.requirements import require_long_suite
from support.harness.stages import list_stages
from support.models.onnx_models import assert_identical

AVX2 = select_isa(CPUS["x86-64-v3"])
DOTS = {f"{x.chain_length}-{x.is_permuting}": x for x in AVX2.list_chain_dots()}


def make_normal_weights(rng, shape, deviation):
    return np.rint(rng.normal(0, deviation, shape)).clip(-127, 127).astype(INT8)


def make_adversarial_weights(rng, shape):
    """Return filters that are constant at the limits, random among them, or normal."""
    weights = make_normal_weights(rng, shape, 40)
    weights[::3] = rng.choice([-128, -127, -65, -64, 0, 1, 64, 65, 127], weights[::3].shape)
    weights[:4] = np.reshape([127, -128, 65, -33], (4, 1, 1, 1))
    return weights


def make_layer_graph(weights, zero_point=0, groups=1, size=5):
    """Return a padded convolution whose float output exposes each int32 sum."""
    builder, (_, height, width, depth) = Builder(), weights.shape
    x = Value("x", UINT8, (4, size, size, depth * groups))
    x.quantization = Quantization.from_scale(1.0, 3)
    filters = Value.from_array("w", weights, Quantization.from_scale(1.0, zero_point))
    bias = Value.from_array("b", np.zeros(len(weights), FLOAT32))
    op = Conv(pads=(height // 2, width // 2) * 2, groups=groups)
    return builder.build_graph([x], [("y", builder.add_op(op, x, filters, bias))])


def generate_adversarial_cases(cpu, form_index, monkeypatch):
    """Yield layers that use chain dot product `form_index` of `cpu`, whatever their weights."""
    monkeypatch.setattr(
        direct,
        "select_chain_loop",
        lambda isa, segments, _: ChainLoop(isa.list_chain_dots()[form_index], segments.shape[-1]),
    )
    rng = np.random.default_rng(form_index)
    for shape, zero_point, groups in (
        ((70, 1, 1, 53), 0, 1),
        ((22, 2, 3, 15), -128, 2),
        ((17, 3, 2, 32), 127, 1),
    ):
        graph = make_layer_graph(make_adversarial_weights(rng, shape), zero_point, groups)
        assert isinstance(list_stages(graph, select_isa(CPUS[cpu]))[-1].reduction, ChainLoop)
        image_shape = graph.inputs[0].shape[1:]
        images = [rng.choice(x, image_shape) for x in ([0], [255], [0, 255], range(256))]
        yield Case(graph, [np.stack(images).astype(UINT8)], True)


@pytest.mark.parametrize("form_index", range(len(DOTS)), ids=list(DOTS))
@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3", "x86-64-v4"])
def test_chain_loop_matches_numpy_for_adversarial_weights(cpu, form_index, monkeypatch):
    if cpu != "x86-64-v3":
        require_long_suite()
    is_native = cpu in list_native_cpus()
    compile_graph = CpuTarget(cpu).compile if is_native else emulate_cpu(monkeypatch, cpu)
    for case in generate_adversarial_cases(cpu, form_index, monkeypatch):
        predictor = Predictor(compile_graph(case.graph))
        assert_identical(run_guarded(predictor, case.inputs), case.compute_expected())


@pytest.mark.parametrize("cpu", ["cortex-a7", "cortex-a53", "cortex-a72"])
def test_arm_chain_loop_matches_numpy_for_adversarial_weights(cpu, monkeypatch, tmp_path):
    require_long_suite()
    board = EmulatedBoard(tmp_path, cpu)
    for form_index in range(len(select_isa(CPUS[cpu]).list_chain_dots())):
        for index, case in enumerate(generate_adversarial_cases(cpu, form_index, monkeypatch)):
            contents, expected = compile_for_cpus(case.graph, [cpu]), case.compute_expected()
            board.add_case(f"{form_index}_{index}.litex", contents, case.inputs, expected, True)
    board.run_and_compare()


@pytest.mark.parametrize("dot", DOTS.values(), ids=list(DOTS))
def test_clip_to_safe_bounds_every_sum_by_int16(dot):
    weights = np.random.default_rng(0).integers(-255, 256, (500, dot.depth), INT16)
    weights //= np.arange(500, dtype=INT16)[:, None] // 25 + 1
    safe = clip_to_safe(dot, weights)
    terms = 255 * safe[:, dot.get_sum_indices()].astype(int)
    assert terms.clip(min=0).sum(-1).max() <= 2**15 - 1
    assert terms.clip(max=0).sum(-1).min() >= -(2**15)
    assert np.array_equal(safe.any(1), weights.any(1))


def test_find_permutations_leaves_few_unsafe_sums():
    dot = DOTS["1-True"]
    blocks = make_normal_weights(np.random.default_rng(0), (300, 4, 16), 45).astype(INT16)
    orders = find_permutations(dot, blocks)
    assert (np.sort(orders) == np.arange(16)).all()
    permuted = np.take_along_axis(blocks, orders[:, None], -1)
    assert find_unsafe_sums(dot, blocks.reshape(-1, 4)).mean() > 0.04
    assert find_unsafe_sums(dot, permuted.reshape(-1, 4)).mean() < 0.001


@pytest.mark.parametrize(
    ("deviation", "expected"), [(8, (4, False)), (25, (2, True)), (45, (1, True)), (5000, None)]
)
def test_contraction_selects_chain_from_weight_magnitudes(deviation, expected):
    weights = make_normal_weights(np.random.default_rng(0), (64, 1, 1, 64), deviation)
    stage = list_stages(make_layer_graph(weights), AVX2)[-1]
    is_chained = isinstance(stage.reduction, ChainLoop)
    assert ((stage.dot.chain_length, stage.dot.is_permuting) if is_chained else None) == expected
