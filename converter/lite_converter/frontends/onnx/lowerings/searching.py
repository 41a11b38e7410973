"""ONNX's searches whose results have a size that depends on data."""

from lite.ir.value import Value
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import searching
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering


@register_lowering("NonZero")
def _lower_nonzero(b: Builder, node: OnnxNode) -> Value:
    """Lower `NonZero`. As in ONNX Runtime, the result for a scalar has one row."""
    return searching.build_nonzero(b, node[0])


@register_lowering("Compress")
def _lower_compress(b: Builder, node: OnnxNode) -> Value:
    x, axis = node[0], node.get_attribute("axis", None)
    source = b.reshape(x, (x.size,)) if axis is None else x
    return searching.build_compress(b, source, node[1], axis or 0)


@register_lowering("Unique")
def _lower_unique(b: Builder, node: OnnxNode) -> list[Value]:
    axis, is_sorted = node.get_attribute("axis", None), bool(node.get_attribute("sorted", 1))
    return list(searching.build_unique(b, node[0], axis, is_sorted))
