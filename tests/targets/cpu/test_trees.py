"""A tree ensemble with invalid tables raises an error, and never reaches the native kernel."""

import numpy as np
import pytest

import lite
from lite.dtypes import INT32
from lite.format import serialize_model
from lite.ir.value import Value
from lite.ops.trees import TreeEnsemble
from lite_converter.building.builder import Builder


@pytest.mark.parametrize(
    ("last_branch", "root", "message"),
    [
        ([2, -1, -2, 0], 0, "feature index"),
        ([-1, -1, -2, 0], 0, "feature index"),
        ([0, 1, -2, 0], 0, "later branch"),
        ([0, -1, 0, 0], 0, "later branch"),
        ([0, 2, -2, 0], 0, "root and child"),
        ([0, -1, -3, 0], 0, "root and child"),
        ([0, -1, -2, 0], 2, "root and child"),
    ],
)
def test_tree_ensemble_rejects_cycle_or_invalid_index(last_branch, root, message):
    b, keys = Builder(), Value("keys", INT32, (3, 2))
    tables = [b.add_constant(x, INT32) for x in ([[0, 1, 1, 0], last_branch], [[root]])]
    totals = b.add_op(TreeEnsemble(), keys, *tables, b.add_constant([[1], [2]], np.float32))
    contents = serialize_model(b.build_graph([keys], [("totals", totals)]))
    with pytest.raises(lite.LiteError, match=message):
        lite.load(contents, "cpu").run([np.zeros((3, 2), INT32)])
