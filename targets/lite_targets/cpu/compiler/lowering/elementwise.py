"""Rules for elementwise nodes of every element type, and for the vectors that dimensions define."""

from lite.dtypes import DType
from lite.ir.extent import Extent
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import Cast, ElementwiseExpression, Reinterpret
from lite.ops.indexing import Iota
from lite.ops.movement import DimVector
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.legalization import make_integer_alias
from lite_targets.cpu.compiler.kernels.generators import DimVectorStage, IotaStage
from lite_targets.cpu.compiler.kernels.pointwise import make_elementwise_stage
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.planning.views import Buffer, View


@register_native_rule(ElementwiseExpression, unless=())
def lower_elementwise(lowering: Lowering, group: list[Node]) -> None:
    """Add one stage that evaluates all nodes of the fusion `group`."""
    lowering.add_stage(make_elementwise_stage(lowering.build_epilogue(None, group)))


@register_native_rule(Iota, unless=())
def _lower_iota(lowering: Lowering, group: list[Node]) -> None:
    lowering.add_stage(IotaStage(lowering.build_kernel_epilogue(group)))


def _check_dim_range(node: Node) -> str | None:
    """Reject a constant for which the NumPy definition raises an error."""
    assert isinstance(node.op, DimVector)
    for dim in node.op.values:
        if not isinstance(dim, Extent) and not -(2**63) <= dim < 2**63:
            return f"the dimension {dim} does not fit 64 bits"
    return None


@register_native_rule(DimVector, unless=(_check_dim_range,), takes_epilogue=False)
def _lower_dim_vector(lowering: Lowering, group: list[Node]) -> None:
    op = group[0].op
    assert isinstance(op, DimVector)
    lowering.add_stage(DimVectorStage(lowering.build_kernel_epilogue(group), op.values))


@register_native_rule(Reinterpret, unless=(), takes_epilogue=False)
def _lower_reinterpret(lowering: Lowering, group: list[Node]) -> None:
    """Alias the stored elements, after converting them to the output's declared type."""
    (input_value,), result = group[0].inputs, group[0].output
    view = _require_declared_dtype(lowering, input_value)
    if view.dtype != result.dtype:
        view = _add_cast(lowering, view, result.dtype)
    lowering.bind_view(result, result, view)


def _require_declared_dtype(lowering: Lowering, value: Value) -> View:
    """Return a view of the stored elements of `value`, with the signedness of the graph."""
    if value.is_constant:
        assert value.data is not None
        return View.from_constant(value.data)
    view = lowering.buffers.get_source_view(value)
    if view.dtype == value.dtype:
        return view
    declared, integers = Buffer(value.dtype, value.shape).make_view(), make_integer_alias(value)
    lowering.add_copy(integers, view, integers, declared)
    return declared


def _add_cast(lowering: Lowering, source: View, dtype: DType) -> View:
    """Add a stage that casts the elements of `source` to `dtype`, and return their view."""
    operand, result = Value("", source.dtype, source.shape), Value("", dtype, source.shape)
    destination = Buffer(dtype, source.shape).make_view()
    nodes = [Node("", Cast(dtype), [operand], [result])]
    epilogue = Epilogue(None, nodes, {operand: source}, result, destination)
    lowering.add_stage(make_elementwise_stage(epilogue))
    return destination
