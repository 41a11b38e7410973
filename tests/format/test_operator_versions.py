"""A node is stored with the earliest version of its operator that can describe it."""

import pytest

import lite
from lite.dtypes import FLOAT32
from lite.format import serialize_model
from lite.ir.graph import Graph
from lite.ir.operator import make_node
from lite.ir.value import Value
from lite.ops.reduction import Normalize


def serialize_node(op):
    node = make_node("node", op, [Value("x", FLOAT32, (2, 3))])
    return bytes(serialize_model(Graph(node.inputs, node.outputs, [node])))


def test_earlier_release_reads_node_unless_it_uses_added_attribute(monkeypatch):
    default, changed = (serialize_node(Normalize(is_reproducible=x)) for x in (False, True))
    assert b"is_reproducible" not in default
    monkeypatch.setattr(Normalize, "version", 1)
    assert lite.load(default, "numpy").outputs[0].shape == (2, 3)
    with pytest.raises(lite.UnsupportedError, match="version 2"):
        lite.load(changed, "numpy")
