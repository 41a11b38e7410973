"""The rule for tree ensembles."""

import dataclasses

from lite.ir.operator import Node
from lite.ops.trees import TreeEnsemble, find_invalid_reference
from lite_targets.cpu.compiler.kernels.trees import TreeWalk
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.dense import add_dense_stage
from lite_targets.cpu.compiler.lowering.rules import register_native_rule


def _check_tables(node: Node) -> str | None:
    """Reject tables that are not constant or not valid, since the kernel checks no index."""
    keys, *tables = node.inputs
    if not all(value.is_constant for value in tables):
        return "the branches, roots and leaves must be constant"
    branches, roots, leaves = (value.get_real_data() for value in tables)
    feature_count = keys.shape[1]
    assert isinstance(feature_count, int)
    return find_invalid_reference(feature_count, branches, roots, len(leaves))


@register_native_rule(TreeEnsemble, unless=(_check_tables,), takes_epilogue=False)
def _lower_tree_ensemble(lowering: Lowering, group: list[Node]) -> None:
    node = group[0]
    tables = [value.get_real_data() for value in node.inputs[1:]]
    add_dense_stage(
        lowering,
        dataclasses.replace(node, inputs=node.inputs[:1]),
        lambda inputs, outputs: TreeWalk(inputs[0], outputs[0], *tables),
    )
