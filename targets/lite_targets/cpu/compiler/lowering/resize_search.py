"""Fusing a resize with an arg-max or arg-min over its channels, as segmentation models end."""

import dataclasses

from lite.dtypes import INT64
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.indexing import ArgExtreme
from lite.ops.resize import Resize
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.kernels import arg_extreme, resize
from lite_targets.cpu.compiler.kernels.resize_arg_extreme import ResizeArgExtreme
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.dense import assign_dense_view
from lite_targets.cpu.compiler.lowering.selection import has_one_scale
from lite_targets.cpu.compiler.planning.views import Buffer, View


def try_lower_resize_search(lowering: Lowering, group: list[Node], source: View) -> bool:
    """Lower the resize `group` together with its only consumer, if that searches its channels.

    `source` is the input, with contiguous channels. The consumer's rule then finds its output done.
    """
    node, search = group[0], lowering.sole_consumers.get(group[-1].output)
    assert isinstance(node.op, Resize)
    if len(group) > 1 or search is None or not isinstance(search.op, ArgExtreme):
        return False
    values = (node.inputs[0], node.output)
    if search.op.axis % 4 != 3 or any(x.quantization and not has_one_scale(x) for x in values):
        return False
    lowering.pending_node_names.append(search.name)
    result, largest = assign_dense_view(lowering, search.output), search.op.largest
    if node.op.is_linear:
        lowering.add_stage(ResizeArgExtreme(node, source, result, largest, lowering.isa.lanes))
    else:
        _lower_nearest_search(lowering, node, source, result, largest)
    return True


def _lower_nearest_search(
    lowering: Lowering, node: Node, source: View, result: View, largest: bool
) -> None:
    """Search the source pixels, in the encoding of the resize's output, and resize the results."""
    x = node.inputs[0]
    if x.is_constant or not x.has_same_encoding(node.output) or not source.is_contiguous:
        dense = Buffer(lowering.buffers.get_storage_dtype(node.output), x.shape).make_view()
        lowering.add_copy(x, source, node.output, dense, is_named=False)
        source = dense
    indices = Value("", INT64, (*x.shape[:3], 1))
    index_view = Buffer(INT64, indices.shape).make_view()
    pixels = lowering.reshape_view(x, source, (indices.size, x.shape[3], 1))
    pixel_indices = lowering.reshape_view(indices, index_view, (indices.size, 1, 1))
    lowering.add_stage(arg_extreme.ArgExtreme(pixels, pixel_indices, largest), is_named=False)
    resized = Value("", INT64, result.shape)
    index_resize = dataclasses.replace(node, inputs=[indices], outputs=[resized])
    epilogue = Epilogue(resized, [], {}, resized, result)
    lowering.add_stage(resize.Resize(index_resize, index_view, epilogue))
