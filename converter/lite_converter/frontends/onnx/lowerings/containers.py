"""ONNX's operators on sequences and optional values, which are resolved during conversion."""

import numpy as np

from lite.dtypes import INT64
from lite.errors import MalformedModelError
from lite.ir.value import Value
from lite.ops.elementwise import Minimum
from lite.ops.indexing import Iota
from lite_converter.building.builder import Builder, check_length
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.sequences import PackedTensors, TensorSequence, get_position
from lite_converter.frontends.onnx.tensors import (
    EmptyOptional,
    Item,
    describe_item,
    materialize_tensor,
)


def _get_sequence(node: OnnxNode) -> TensorSequence:
    if not isinstance(sequence := node.containers.get(0), TensorSequence):
        actual = describe_item(node.get_item(0))
        raise MalformedModelError(f"input 0 must be a sequence, got {actual}")
    return sequence


@register_lowering("SequenceEmpty")
def _lower_sequence_empty(b: Builder, node: OnnxNode) -> TensorSequence:
    node.get_attribute("dtype", 0)
    return TensorSequence()


@register_lowering("SequenceConstruct")
def _lower_sequence_construct(b: Builder, node: OnnxNode) -> TensorSequence:
    return TensorSequence(tuple(node.list_inputs()))


@register_lowering("SequenceLength")
def _lower_sequence_length(b: Builder, node: OnnxNode) -> Value:
    return b.reshape(b.add_dim_vector([_get_sequence(node).get_length()]), ())


@register_lowering("SequenceAt")
def _lower_sequence_at(b: Builder, node: OnnxNode) -> Value:
    return _get_sequence(node).select_tensor(b, b.reshape(node[1], ()))


@register_lowering("SequenceInsert")
def _lower_sequence_insert(b: Builder, node: OnnxNode) -> TensorSequence:
    sequence, position = _get_sequence(node), node.get_optional(2)
    charge_budget(len(sequence.parts) // 64)
    if position is None:
        return TensorSequence((*sequence.parts, node[1]))
    tensors = sequence.list_tensors()
    tensors.insert(get_position(b.reshape(position, ()), len(tensors), len(tensors)), node[1])
    return TensorSequence(tuple(tensors))


@register_lowering("SequenceErase")
def _lower_sequence_erase(b: Builder, node: OnnxNode) -> TensorSequence:
    tensors = _get_sequence(node).list_tensors()
    charge_budget(len(tensors) // 64)
    position = b.reshape(node.get_optional(1) or b.add_constant(-1, INT64), ())
    del tensors[get_position(position, len(tensors), len(tensors) - 1)]
    return TensorSequence(tuple(tensors))


@register_lowering("ConcatFromSequence")
def _lower_concat_from_sequence(b: Builder, node: OnnxNode) -> Value:
    sequence, is_new_axis = _get_sequence(node), bool(node.get_choice("new_axis", 0, 1))
    charge_budget(len(sequence.parts))
    return sequence.concatenate_tensors(b, node.get_attribute("axis"), is_new_axis)


@register_lowering("SplitToSequence")
def _lower_split_to_sequence(b: Builder, node: OnnxNode) -> TensorSequence:
    x, split, axis = node[0], node.get_optional(1), node.get_axis(0)
    keeps_axis, dim = node.get_attribute("keepdims", 1) or split is not None, x.shape[axis]
    if split is not None and split.rank > 0:
        if not split.is_static:
            return TensorSequence((PackedTensors(x, axis, b.cast(b.reshape(split, (-1,)), INT64)),))
        return TensorSequence(
            tuple(tensor_ops.build_split(b, x, axis, b.read_dims(split, "split")))
        )
    (size,) = (1,) if split is None else b.read_dims(split, "split", low=1)
    if isinstance(size, int) and size < 1:
        raise MalformedModelError(f"split must be positive, got {size}")
    if isinstance(dim, int) and isinstance(size, int):
        charge_budget(dim // size)
        ends = [*range(0, dim, size), dim]
        parts = tensor_ops.build_split(b, x, axis, np.diff(ends).tolist())
        return TensorSequence(
            tuple(
                part if keeps_axis else tensor_ops.build_squeeze(b, part, [axis]) for part in parts
            )
        )
    if size == 1:
        rows = tensor_ops.build_unsqueeze(b, x, [axis + 1]) if keeps_axis else x
        return TensorSequence((PackedTensors(tensor_ops.move_axis(b, rows, axis, 0)),))
    starts = Expression(b, b.add_op(Iota((dim + size - 1) // size))) * b.add_dim_vector([size])
    sizes = (b.add_dim_vector([dim]) - starts).apply_op(Minimum(), b.add_dim_vector([size]))
    return TensorSequence((PackedTensors(x, axis, sizes.value),))


@register_lowering("SequenceMap")
def _lower_sequence_map(b: Builder, node: OnnxNode) -> list[TensorSequence]:
    """Inline the body for each tensor of the first input. Other inputs may be single tensors."""
    body, length = node.get_attribute("body"), len(_get_sequence(node).list_tensors())
    columns = []
    for index in range(len(node.tensors)):
        item = node.get_item(index)
        columns.append(
            item.list_tensors() if isinstance(item, TensorSequence) else [node[index]] * length
        )
        check_length(f"the sequence in input {index}", columns[-1], length)
    rows = [node.scope.lower_subgraph(body, b, inputs) for inputs in zip(*columns, strict=True)]
    return [
        TensorSequence(tuple(materialize_tensor(b, row[index]) for row in rows))
        for index in range(len(body.output))
    ]


@register_lowering("Optional")
def _lower_optional(b: Builder, node: OnnxNode) -> Item:
    """Lower `Optional`. An optional value that has an element is represented by that element."""
    node.get_attribute("type", None)
    return node.get_item(0) or EmptyOptional()


@register_lowering("OptionalHasElement")
def _lower_optional_has_element(b: Builder, node: OnnxNode) -> Value:
    return b.add_constant(not isinstance(node.get_item(0), EmptyOptional | None))


@register_lowering("OptionalGetElement")
def _lower_optional_get_element(b: Builder, node: OnnxNode) -> Item:
    if (item := node.get_item(0)) is None or isinstance(item, EmptyOptional):
        raise MalformedModelError("the optional input must have an element")
    return item
