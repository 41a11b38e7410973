"""Rejection of operands whose quantization LiteRT's kernels cannot apply.

A kernel reads a missing scale, and per-channel scales where it expects one, as a scale of 0. It
then aborts, or returns a result that does not depend on the values.
"""

from lite.dtypes import INT8, INT16
from lite.errors import UnsupportedError
from lite_converter.frontends.tflite.context import TfliteNode
from lite_converter.frontends.tflite.declarations import Declaration

# By operator, the number of leading inputs that the kernel rescales to the output's scale.
_RESCALED_INPUT_COUNTS = {
    **dict.fromkeys(["MEAN", "SUM", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"], 1),
    **dict.fromkeys(["ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE"], 2),
    **dict.fromkeys(["BATCH_MATMUL", "PRELU"], 2),
}
# These operators also have a kernel for int16 tensors that have no scale.
_PLAIN_INT16_KINDS = {"ADD", "MUL"}
_POOL_KINDS = {"AVERAGE_POOL_2D", "MAX_POOL_2D"}


def check_operand_quantization(node: TfliteNode) -> None:
    """Raise `UnsupportedError` if LiteRT's result for the operands of `node` is meaningless."""
    if node.kind == "PRELU":
        _check_slope_type(node)
    if node.kind == "BATCH_MATMUL" and node.results[0].dtype.kind == "f":
        _check_hybrid_scale_axis(node)
    elif node.kind in _POOL_KINDS and (activation := node.get_activation_name()) != "NONE":
        _check_scales(f"the fused {activation}", node.declared_outputs)
    elif input_count := _RESCALED_INPUT_COUNTS.get(node.kind):
        tensors = [*map(node.get_declaration, range(input_count)), *node.declared_outputs]
        is_plain_int16 = all(x.value.dtype == INT16 and not x.quantization for x in tensors)
        if not (is_plain_int16 and node.kind in _PLAIN_INT16_KINDS):
            _check_scales(node.kind, tensors)


def _check_scales(operation: str, tensors: list[Declaration]) -> None:
    """Require exactly one scale of each 8-bit or 16-bit integer tensor in `tensors`."""
    for value, quantization in tensors:
        scale_count = quantization.scale.size if quantization else 0
        if value.dtype.kind in "iu" and value.dtype.itemsize <= 2 and scale_count != 1:
            raise UnsupportedError(
                f"{operation} requires one scale for the {value.dtype} tensor {value.name!r}, "
                f"which has {scale_count or 'no'} scales"
            )


def _check_slope_type(node: TfliteNode) -> None:
    """Require the slope type that the PRELU kernel reads, which it does not verify."""
    input_dtype, slope_dtype = (node.get_declaration(index).value.dtype for index in (0, 1))
    expected_dtype = INT8 if input_dtype == INT16 else input_dtype
    if slope_dtype != expected_dtype:
        raise UnsupportedError(
            f"the slope of a {input_dtype} input must be {expected_dtype}, got {slope_dtype}"
        )


def _check_hybrid_scale_axis(node: TfliteNode) -> None:
    """Require that per-channel scales of BATCH_MATMUL's weights follow the output's columns."""
    weights, quantization = node.get_declaration(1)
    column_axis = weights.rank - (2 if node.get_option("AdjY") else 1)
    if quantization and quantization.axis not in (None, column_axis):
        raise UnsupportedError(
            f"the scales of {weights.name!r} must be along axis {column_axis}, which has the "
            f"output's columns, got axis {quantization.axis}"
        )
