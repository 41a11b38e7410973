"""Launches on a GPU are split so that none reaches the driver's job timeout."""

import dataclasses
import math

import numpy as np
import pyopencl as cl
import pytest

from lite import Predictor
from lite_targets.opencl import OpenClTarget, watchdog
from lite_targets.opencl.source import SourceBuilder
from support.cases.kernels import make_case
from support.harness.opencl import FAMILIES, MALI, override_properties
from support.models.onnx_models import (
    assert_close,
    assert_identical,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
)


@pytest.fixture
def launch_sizes(monkeypatch):
    sizes, enqueue = [], cl.enqueue_nd_range_kernel

    def record_launch(queue, kernel, size, *arguments, **options):
        sizes.append(size)
        return enqueue(queue, kernel, size, *arguments, **options)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", record_launch)
    return sizes


def test_statement_count_multiplies_nested_trip_counts():
    builder = SourceBuilder()
    with builder.emit_loop(10), builder.emit_loop(7, 2):
        before = builder.statement_count
        builder.emit_line("inner;")
        assert builder.statement_count - before == 40
    before = builder.statement_count
    builder.emit_line("outer;")
    assert builder.statement_count - before == 1


@pytest.mark.parametrize(("compute_unit_count", "budget_factor"), [(1, 1), (3, 3), (9999, 1)])
def test_split_grid_covers_each_item_once_within_budget(opencl, compute_unit_count, budget_factor):
    device = dataclasses.replace(
        opencl.properties, is_cpu=False, compute_unit_count=compute_unit_count
    )
    budget, rng = watchdog.MAX_STATEMENTS_PER_UNIT * budget_factor, np.random.default_rng(0)
    for _ in range(100):
        group = tuple(rng.integers(1, 5, rng.integers(1, 4)).tolist())
        grid = tuple(size * int(rng.integers(1, 9)) for size in group)
        statement_count = 1 << int(rng.integers(8, 26))
        ranges, coverage = watchdog.split_grid(device, grid, group, statement_count), np.zeros(grid)
        for offset, size in ranges:
            coverage[tuple(map(slice, offset, np.add(offset, size), strict=True))] += 1
            assert not np.mod([offset, size], group).any()
            assert size == group or math.prod(size) * statement_count <= budget
        assert (coverage == 1).all()
        assert len(ranges) == 1 or math.prod(grid) * statement_count > budget


@pytest.mark.parametrize("family", ["conv", "depthwise", "matmul", "pool", "blocks"])
def test_split_launches_produce_identical_results(family, monkeypatch, launch_sizes):
    case = make_case(family, 1, FAMILIES)
    with override_properties(**MALI, max_group_size=2):
        executable = OpenClTarget().compile(case.graph)
        expected = Predictor(executable).run(case.inputs)
        unsplit_count = len(launch_sizes)
        monkeypatch.setattr(watchdog, "MAX_STATEMENTS_PER_UNIT", 1)
        assert_identical(Predictor(executable).run(case.inputs), expected)
    assert len(launch_sizes) > 2 * unsplit_count


def test_large_layer_is_split_only_on_gpu(launch_sizes):
    weights, x = make_random_array((512, 512)), make_random_array((512, 512), 1)
    model = make_onnx_model(
        [make_onnx_node("MatMul", "x w")], {"x": x.shape}, weights={"w": weights}
    )
    with override_properties(is_cpu=True):
        assert_close(load_onnx(model, "opencl").run(x), [x @ weights])
    assert len(launch_sizes) == 1
    with override_properties(**MALI):
        assert_close(load_onnx(model, "opencl").run(x), [x @ weights])
    assert len(launch_sizes) - 1 >= 512**3 / 4 / watchdog.MAX_STATEMENTS_PER_UNIT


@pytest.mark.parametrize("op", ["ReduceMax", "Softmax"])
def test_long_serial_reduction_falls_back_to_cpu(op):
    x = make_random_array((1, watchdog.MAX_SERIAL_ELEMENTS + 1))
    model = make_onnx_model(
        [make_onnx_node("Tanh", "x", "t"), make_onnx_node(op, "t")], {"x": x.shape}
    )
    with override_properties(**MALI):
        predictor = load_onnx(model, "opencl")
        assert_close(predictor.run(x), load_onnx(model, "numpy").run(x))
    assert [placement.target for placement in predictor.placement] == ["opencl", "cpu"]
    assert "262,145 elements" in predictor.placement[1].reason
