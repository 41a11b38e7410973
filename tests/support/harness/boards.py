"""Agents and models for tests of the board tools."""

import os
import sys

import numpy as np

from lite.format import read_model, serialize_model
from lite.ir.graph import Graph
from lite.ir.operator import make_node
from lite.ir.value import Value
from lite.ops.elementwise import Add, Convert
from lite.ops.linear import Linear
from lite_tools.cli import main
from support.models.onnx_models import ROOT

IMPORT_OPERATORS_OPTION = ("--import", "support.models.board_operators")
_SOURCE_DIRECTORIES = ("", "targets", "converter", "tools", "tests")
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join(str(ROOT / x) for x in _SOURCE_DIRECTORIES),
}


def get_stdio_agent_command(cache, *options):
    """Return the argument list of an agent on standard streams, with `cache` and `options`."""
    agent_argv = [sys.executable, "-m", "lite_tools", "agent", "--stdio", "--cache", str(cache)]
    return ["env", f"PYTHONPATH={ENVIRONMENT['PYTHONPATH']}", *agent_argv, *options]


def run_lite_command(capsys, *argv):
    """Run `lite` with `argv`, and return its exit status, standard output and standard error."""
    return main([*map(str, argv)]), *capsys.readouterr()


def make_chain_model(*ops, shape=(4,)):
    """Return a model that applies `ops` in sequence, in nodes named layer0, layer1 and so on."""
    x = Value("x", np.dtype(np.float32), shape)
    nodes = []
    for index, op in enumerate(ops):
        nodes.append(make_node(f"layer{index}", op, [nodes[-1].output if nodes else x]))
    return bytes(serialize_model(Graph([x], nodes[-1].outputs, nodes)))


def make_running_total_model(*ops):
    """Return a stateful model that applies `ops` to the sum of all its inputs so far."""
    zeros = np.zeros(4, np.float32)
    x = Value("x", zeros.dtype, zeros.shape)
    state = Value("state", zeros.dtype, zeros.shape, data=zeros, persistent=True)
    nodes = [make_node("total", Add(), [x, state])]
    store = make_node("store", Convert(), [nodes[0].output])
    store.outputs = [state]
    for index, op in enumerate(ops):
        nodes.append(make_node(f"layer{index}", op, [nodes[-1].output]))
    return bytes(serialize_model(Graph([x], nodes[-1].outputs, [*nodes, store])))


def negate_layer_channel(model, layer_index):
    """Negate one channel's weights in the layer `layer_index` of `model`.

    Returns the modified model and the name of that layer.
    """
    graph = read_model(model)
    node = [node for node in graph.nodes if isinstance(node.op, Linear)][layer_index]
    weights = node.inputs[1]
    weights.data = weights.data.copy()
    weights.data[1] = -weights.data[1]
    return bytes(serialize_model(graph)), node.name


def write_vcgencmd(directory, throttled_flags, clock_hertz):
    """Write a stub of the Raspberry Pi's `vcgencmd` to `directory`, with the given readings."""
    path = directory / "vcgencmd"
    path.write_text(
        '#!/bin/sh\ncase "$*" in\n'
        f"get_throttled) echo throttled={throttled_flags:#x};;\n"
        f"'measure_clock arm') echo 'frequency(48)={clock_hertz}';;\n"
        "esac\n"
    )
    path.chmod(0o755)
