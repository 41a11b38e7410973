"""Contiguous operands and results for a `TensorStage`."""

from collections.abc import Callable

from lite.dtypes import FLOAT32
from lite.ir.operator import Node
from lite.ir.value import Value
from lite_targets.cpu.compiler.kernels.stage import Stage
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.planning.views import Buffer, View


def require_dense_view(lowering: Lowering, value: Value) -> View:
    """Return a contiguous view of the real elements of `value`, adding a copy if necessary."""
    view = lowering.buffers.get_source_view(value)
    if view.is_contiguous and view.dtype == value.real_dtype:
        return view
    dense = Buffer(value.real_dtype, value.shape).make_view()
    lowering.add_copy(value, view, Value("", value.real_dtype, ()), dense, is_named=False)
    return dense


def assign_dense_view(lowering: Lowering, value: Value) -> View:
    """Return a contiguous view without a halo, to which a stage must write the stored `value`."""
    view = lowering.buffers.get_destination_view(value)
    if view.buffer.halo or not view.is_contiguous:
        view = Buffer(view.dtype, view.shape).make_view()
    lowering.buffers.views[value] = view
    return view


def add_dense_stage(
    lowering: Lowering, node: Node, make_stage: Callable[[list[View], list[View]], Stage]
) -> None:
    """Add `make_stage(inputs, outputs)`, for contiguous views of the real values of `node`.

    Separate stages dequantize the inputs before it, and quantize the outputs after it.
    """
    inputs = [require_dense_view(lowering, value) for value in node.inputs]
    add_real_stage(lowering, node, lambda outputs: make_stage(inputs, outputs))


def add_real_stage(
    lowering: Lowering, node: Node, make_stage: Callable[[list[View]], Stage]
) -> None:
    """Add `make_stage(outputs)`, which writes the real outputs of `node` to contiguous views."""
    outputs = [
        Buffer(FLOAT32, value.shape).make_view()
        if value.quantization
        else assign_dense_view(lowering, value)
        for value in node.outputs
    ]
    lowering.add_stage(make_stage(outputs))
    for value, view in zip(node.outputs, outputs, strict=True):
        if value.quantization:
            lowering.bind_view(value, Value("", FLOAT32, value.shape), view)
