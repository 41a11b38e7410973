"""Suppression whose result has one row per selected box, for every frontend."""

from lite.ir.extent import UNBOUNDED, get_bounds
from lite.ir.value import Value
from lite.ops.box_selection import SelectBoxes
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops


def build_box_selection(b: Builder, op: SelectBoxes, *inputs: Value) -> Value:
    """Return the indices that `op` selects from `inputs`, without their padding."""
    indices, count = b.add_node(op, *inputs).outputs
    capacity = min(get_bounds(indices.shape[0])[1], UNBOUNDED)
    [row_count] = b.read_dims(count, "the number of selected boxes", high=capacity)
    return tensor_ops.slice_axis(b, indices, 0, 0, row_count)
