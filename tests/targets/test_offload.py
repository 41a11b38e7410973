"""Partitioning between an accelerator and the CPU."""

import subprocess
import sys

import pytest

from lite.format import parse_model
from lite.format.container import read_source
from lite.runtime.executable import Executable
from lite.runtime.predictor import Predictor
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.compiler import compile_partition
from lite_targets.offload import offload
from support.harness.boards import ENVIRONMENT
from support.models.onnx_models import (
    assert_close,
    convert_to_bytes,
    make_random_array,
    make_small_cnn,
)


@pytest.mark.parametrize(
    ("obstacle", "fallback"),
    [(None, ("cpu", "it has groups")), ("no compiler", ("numpy", "it has groups; no compiler"))],
)
def test_offload_reports_each_reason_for_rejected_node(monkeypatch, obstacle, fallback):
    graph = parse_model(read_source(convert_to_bytes(make_small_cnn())))
    cpu = CpuTarget().find_cpu()
    monkeypatch.setattr(CpuTarget, "obstacle", lambda self: obstacle)
    executable = offload(
        graph,
        "device",
        lambda node: "it has groups" if getattr(node.op, "groups", 1) > 1 else None,
        lambda subgraph: compile_partition(subgraph, cpu),
    )
    layers = [(node.target, node.reason) for node in executable.placement if node.op == "conv"]
    assert layers == [("device", ""), fallback]
    assert [node.name for node in executable.placement] == [node.name for node in graph.nodes]
    x = make_random_array((1, 3, 8, 8))
    assert_close(Predictor(executable).run(x), Predictor(Executable.from_graph(graph)).run(x))


@pytest.mark.parametrize(
    ("setup", "reason", "targets"),
    [("", None, "device"), ("sys.modules['llvmlite'] = None", "not this", "numpy")],
)
def test_offload_imports_llvmlite_only_if_needed_and_installed(setup, reason, targets):
    script = f"""
import sys
{setup}
from lite.format import read_model
from lite.steps import Delegate
from lite_targets.offload import offload
graph = read_model(sys.stdin.buffer.read())
executable = offload(graph, "device", lambda node: {reason!r}, lambda subgraph: Delegate())
print(*{{node.target for node in executable.placement}}, sys.modules.get("llvmlite"))
"""
    argv, model = [sys.executable, "-c", script], convert_to_bytes(make_small_cnn())
    assert subprocess.check_output(argv, input=model, env=ENVIRONMENT).decode().split() == [
        targets,
        "None",
    ]
