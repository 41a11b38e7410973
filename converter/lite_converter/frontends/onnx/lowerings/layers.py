"""ONNX's convolutions, pools and matrix products. Images are transposed to NHWC and back."""

from collections.abc import Callable

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Shape, maximum, minimum, product
from lite.ir.value import Value
from lite.ir.window import Window
from lite.ops.linear import Conv
from lite.ops.reduction import AveragePool, MaxPool
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import expressions, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.tensors import DeferredWeights

BATCHED_GEMM_OPSET = 29


def transpose_to_nhwc(b: Builder, x: Value) -> Value:
    """Return the channels-first `x` as NHWC. A 1-D signal becomes an image of one row."""
    if x.rank not in (3, 4):
        raise UnsupportedError(f"inputs with {x.rank} axes, such as {x}, are not supported")
    transposed = b.transpose(x, (0, *range(2, x.rank), 1))
    return transposed if x.rank == 4 else tensor_ops.build_unsqueeze(b, transposed, [1])


def transpose_from_nhwc(b: Builder, image: Value, rank: int) -> Value:
    """Return the NHWC `image` as a channels-first tensor of `rank` axes."""
    transposed = image if rank == 4 else tensor_ops.build_squeeze(b, image, [1])
    return b.transpose(transposed, (0, rank - 1, *range(1, rank - 1)))


def pad_to_2d(values: Shape, default: int) -> tuple[int, ...]:
    """Return the per-axis `values` as (height, width), left-padded with `default`."""
    return ((default, default) + values)[-2:]  # type: ignore[return-value]  # noqa: RUF005


def read_window(node: OnnxNode, image: Value, kernel: Shape) -> Window:
    """Return the window of `kernel` over the NHWC `image`, from the attributes of `node`."""
    pads = node.get_attribute("pads", ())
    half = len(pads) // 2
    window = Window(
        kernel,
        pad_to_2d(node.get_attribute("strides", ()), 1),
        pad_to_2d(node.get_attribute("dilations", ()), 1),
        pad_to_2d(pads[:half], 0) + pad_to_2d(pads[half:], 0),
    )
    mode = node.get_choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode.startswith("SAME"):
        return window._replace(
            pads=tensor_ops.compute_same_pads(image.shape, window, mode == "SAME_UPPER")
        )
    return window


def read_kernel(node: OnnxNode, weights: Value) -> tuple[int, ...]:
    """Return the kernel height and width of `weights`, which `kernel_shape` must match."""
    if not all(isinstance(dim, int) for dim in weights.shape[2:]):
        raise UnsupportedError(f"the kernel of the weights {weights} must have a static size")
    kernel = weights.shape[2:]
    if (declared := node.get_attribute("kernel_shape", kernel)) != kernel:
        raise MalformedModelError(f"kernel_shape must match the weights' {kernel}, got {declared}")
    return pad_to_2d(weights.shape[2:], 1)


def build_conv(b: Builder, node: OnnxNode, x: Value, weights: Value, bias: Value | None) -> Value:
    """Return the 1-D or 2-D convolution of `x` with the attributes of `node`."""
    image, filters = transpose_to_nhwc(b, x), transpose_to_nhwc(b, weights)
    window = read_window(node, image, read_kernel(node, weights))
    conv = Conv(window.strides, window.dilations, window.pads, node.get_attribute("group", 1))
    result = b.add_op(conv, image, filters, bias or tensor_ops.build_zero_bias(b, filters))
    return transpose_from_nhwc(b, result, x.rank)


def build_pool(b: Builder, node: OnnxNode, x: Value) -> Value:
    """Return the 1-D or 2-D pool of `x` with the type and attributes of `node`."""
    image = transpose_to_nhwc(b, x)
    declared = read_window(node, image, pad_to_2d(node.get_attribute("kernel_shape"), 1))
    if is_ceil_mode := node.get_attribute("ceil_mode", 0):
        window = _pad_for_ceil_mode(declared, image.shape)
    else:
        window = tensor_ops.pad_to_first_window(declared, image.shape)
        # ONNX Runtime's older kernel divides by the whole window, even beyond the padding.
        declared = window if node.opset < 19 else declared
    if node.op_type == "MaxPool":
        node.get_attribute("storage_order", 0)  # Applies only to the indices output.
        pooled = b.add_op(MaxPool(*window), image)
    elif node.op_type == "LpPool":
        mean = AveragePool(*window, window.pads)
        window_size = b.cast(b.add_dim_vector([product(window.kernel)]), image.real_dtype)
        pooled = _build_lp_norm(
            node, Expression(b, image), lambda x: x.apply_op(mean) * window_size
        )
    else:
        counts_pads = node.get_attribute("count_include_pad", 0)
        counted_pads = declared.pads if counts_pads else (0, 0, 0, 0)
        if counts_pads and is_ceil_mode and window.dilations != (1, 1) and window != declared:
            raise UnsupportedError(
                "ONNX and ONNX Runtime disagree on count_include_pad with ceil_mode and dilations"
            )
        pooled = b.add_op(AveragePool(*window, counted_pads), image)
    return transpose_from_nhwc(b, pooled, x.rank)


def _build_lp_norm(
    node: OnnxNode, x: Expression, build_sum: Callable[[Expression], Expression]
) -> Value:
    """Return the `p`-norm of `x` over the elements that `build_sum` adds up."""
    p = node.get_attribute("p", 2)
    powers = Expression(x.b, expressions.build_power(x.b, abs(x).value, x.make_operand(p)))
    return expressions.build_power(x.b, build_sum(powers).value, x.make_operand(1 / p))


@register_lowering("GlobalLpPool")
def _lower_global_lp_pool(b: Builder, node: OnnxNode) -> Value:
    return _build_lp_norm(
        node, node.get_expression(0), lambda x: x.reduce_axes("sum", range(2, x.value.rank))
    )


def _pad_for_ceil_mode(window: Window, image_shape: Shape) -> Window:
    """Return `window` with end pads for one more output, unless that would start in the padding."""
    end_pads = []
    for axis, stride in enumerate(window.strides):
        input_end = image_shape[axis + 1] + window.pads[axis]
        last_index = (
            input_end + window.pads[axis + 2] - window.get_span(axis) + stride - 1
        ) // stride
        last_start = minimum(last_index, (input_end - 1) // stride) * stride
        end_pads.append(
            maximum(last_start + window.get_span(axis) - input_end, window.pads[axis + 2])
        )
    return window._replace(pads=(*window.pads[:2], *end_pads))


@register_lowering("GlobalAveragePool", "GlobalMaxPool")
def _lower_global_pool(b: Builder, node: OnnxNode) -> Value:
    kind = "max" if node.op_type == "GlobalMaxPool" else "mean"
    return tensor_ops.build_reduce(b, kind, node[0], range(2, node[0].rank), keep=True)


@register_lowering("MatMul")
def _lower_matmul(b: Builder, node: OnnxNode) -> Value:
    if isinstance(weights := node.tensors[1], DeferredWeights):
        return weights.build_matmul(node[0])
    return tensor_ops.build_matmul(b, node[0], node[1])


@register_lowering("Gemm")
def _lower_gemm(b: Builder, node: OnnxNode) -> Value:
    left, right = (
        tensor_ops.transpose_matrices(b, x, node.get_attribute(name, 0))
        for x, name in ((node[0], "transA"), (node[1], "transB"))
    )
    if node.opset < BATCHED_GEMM_OPSET:  # ONNX Runtime reads a vector as a matrix of one row.
        left = b.expand_to_rank(left, 2)
    alpha = node.get_attribute("alpha", 1.0)
    beta = node.get_attribute("beta", 1.0)
    bias = node.get_optional(2)
    if left.real_dtype.kind != "f" and (alpha % 1 or beta % 1):
        raise UnsupportedError(
            f"alpha and beta must be integral for {left.real_dtype} inputs, got {alpha} and {beta}"
        )
    result = Expression(b, tensor_ops.build_matmul(b, left, right)) * alpha
    return (result if bias is None or beta == 0 else result + Expression(b, bias) * beta).value
