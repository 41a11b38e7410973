"""The kernel family of tree ensembles."""

import numpy as np

from lite.ir.value import Value
from lite.ops.trees import TreeEnsemble
from support.cases.case_builder import CaseBuilder


def build_tree_ensemble(case: CaseBuilder):
    """Build random trees that share branches and leaves, on keys that often equal a threshold."""
    case.is_quantized = False
    random, dtype = case.random, np.dtype(case.draw_option(np.int32, np.int32, np.int64))
    feature_count, branch_count, leaf_count = (case.draw_integer(1, high) for high in (9, 60, 20))
    step = np.iinfo(dtype).max // 4
    keys = case.add_input((case.make_extent(1, 40), feature_count))
    keys.dtype = dtype
    case.arrays[keys] = random.integers(-3, 4, keys.evaluate_shape(case.sizes), dtype) * step
    children = np.arange(branch_count)[:, None] + random.integers(1, 12, (branch_count, 2))
    is_leaf = (children >= branch_count) | (random.random(children.shape) < 0.2)
    columns = [
        random.integers(0, feature_count, branch_count),
        np.where(is_leaf, random.integers(-leaf_count, 0, children.shape), children),
        random.integers(-3, 4, branch_count) * step,
    ]
    root_shape = (case.draw_option(1, 3), case.draw_option(1, 2, 3, 8, 19))
    roots = random.integers(-leaf_count, branch_count, root_shape, dtype)
    leaves = case.make_constant((leaf_count, case.draw_option(1, 1, 3, 21)))
    tables = (Value.from_array("table", x) for x in (np.column_stack(columns).astype(dtype), roots))
    return case.add_epilogue(case.add_operator(TreeEnsemble(), keys, *tables, leaves))


FAMILIES = {"tree_ensemble": build_tree_ensemble}
