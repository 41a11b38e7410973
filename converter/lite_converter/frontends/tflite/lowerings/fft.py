"""Lowerings of the real FFT in audio models, and of the operators on its complex result."""

from lite.dtypes import FLOAT32
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.value import Value
from lite.ops.elementwise import Sqrt
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.frontends.common import expressions, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.tflite.context import COMPLEX_LOWERINGS, TfliteNode, register_lowering
from lite_converter.frontends.tflite.lowerings.shapes import get_new_shape

_MAX_FFT_LENGTH = 2048


def _check_dtypes(node: TfliteNode, input_dtype: str, output_dtype: str) -> None:
    """Raise `MalformedModelError` unless `node` maps `input_dtype` to `output_dtype`."""
    actual = str(node.get_declaration(0).value.dtype), str(node.results[0].dtype)
    if actual != (input_dtype, output_dtype):
        raise MalformedModelError(
            f"the input and output types must be {input_dtype} and {output_dtype}, "
            f"got {actual[0]} and {actual[1]}"
        )


@register_lowering("RFFT2D", table=COMPLEX_LOWERINGS)
def _lower_rfft(builder: Builder, node: TfliteNode) -> Value:
    """Lower a single-row RFFT2D, TensorFlow's 1-D FFT, to a product with the DFT basis."""
    _check_dtypes(node, "float32", "complex64")
    x, (row_count, length) = node[0], node.get_dims(1, 2)
    if row_count != 1 or not isinstance(length, int) or not 0 < length <= _MAX_FFT_LENGTH:
        raise UnsupportedError(
            f"fft_length must be [1, n] with n in [1, {_MAX_FFT_LENGTH}], "
            f"got [{row_count}, {length}]"
        )
    sample_count = min(x.shape[-1], length) if isinstance(x.shape[-1], int) else length
    if sample_count == 0:
        raise UnsupportedError(f"input 0 ({x}) must not be empty")
    first_row = tensor_ops.slice_axis(builder, x, x.rank - 2, 0, 1)
    samples = tensor_ops.slice_axis(builder, first_row, x.rank - 1, 0, sample_count)
    basis = expressions.compute_dft_basis(length, length // 2 + 1, sample_count)
    weights = builder.add_constant(basis.reshape(-1, sample_count).T, FLOAT32)
    spectrum = tensor_ops.build_matmul(builder, samples, weights)
    return builder.reshape(spectrum, (*samples.shape[:-1], -1, 2))


@register_lowering("RESHAPE", table=COMPLEX_LOWERINGS)
def _lower_complex_reshape(builder: Builder, node: TfliteNode) -> Value:
    _check_dtypes(node, "complex64", "complex64")
    return builder.reshape(node[0], (*get_new_shape(node), 2))


@register_lowering("SQUEEZE", table=COMPLEX_LOWERINGS)
def _lower_complex_squeeze(builder: Builder, node: TfliteNode) -> Value:
    _check_dtypes(node, "complex64", "complex64")
    axes = [normalize_axis(axis, node[0].rank - 1) for axis in node.get_option("SqueezeDims", [])]
    return tensor_ops.build_squeeze(builder, node[0], axes or None)


@register_lowering("REAL", "IMAG", "COMPLEX_ABS", table=COMPLEX_LOWERINGS)
def _lower_complex_to_real(builder: Builder, node: TfliteNode) -> Value:
    _check_dtypes(node, "complex64", "float32")
    last_axis = node[0].rank - 1
    real, imaginary = (
        Expression(builder, tensor_ops.select_index(builder, node[0], last_axis, component))
        for component in (0, 1)
    )
    if node.kind == "COMPLEX_ABS":
        return (real * real + imaginary * imaginary).apply_op(Sqrt()).value
    return (real if node.kind == "REAL" else imaginary).value
