"""The rule for convolutions and fully connected layers."""

import math

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32
from lite.ir.extent import Extent, product
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import Add, Clip
from lite.ops.linear import Conv, Linear, MatMul
from lite.ops.movement import Reshape
from lite_targets.cpu.compiler.isa.cortex_m import Thumb1
from lite_targets.cpu.compiler.kernels.contraction import winograd, winograd_1d
from lite_targets.cpu.compiler.kernels.contraction.direct import Contraction
from lite_targets.cpu.compiler.kernels.contraction.patch import PatchContraction
from lite_targets.cpu.compiler.kernels.depthwise import Depthwise
from lite_targets.cpu.compiler.kernels.layer import Layer
from lite_targets.cpu.compiler.kernels.sliding_depthwise import SlidingDepthwise
from lite_targets.cpu.compiler.kernels.streaming_depthwise import StreamingDepthwise
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.patches import extract_patches
from lite_targets.cpu.compiler.lowering.rewriting import (
    Rewriter,
    is_kernel_operand,
    lower_dequantized,
    make_constant,
)
from lite_targets.cpu.compiler.lowering.rules import get_rule, register_native_rule
from lite_targets.cpu.compiler.planning.buffer_assignment import LayoutRequirement, make_halo


@register_native_rule(Linear, unless=())
def _lower_linear(lowering: Lowering, group: list[Node]) -> None:
    node, (x, weights, bias) = group[0], group[0].inputs
    if x.dtype == FLOAT16 or not (is_kernel_operand(x) and is_kernel_operand(node.output)):
        lower_dequantized(lowering, group)
    elif x.real_dtype != FLOAT32 or not (weights.is_constant and bias.is_constant and weights.size):
        _rewrite_linear(lowering, group)
    elif isinstance(x.shape[-1], Extent):
        groups = node.op.groups if isinstance(node.op, Conv) else 1
        lower_with_static_channels(lowering, group, weights.shape[-1] * groups)
    elif _is_tied_embedding(lowering, node):
        _multiply_vector(lowering, group)
    else:
        _add_layer_stage(lowering, group)


def _is_tied_embedding(lowering: Lowering, node: Node) -> bool:
    """Return whether `node` multiplies one float row by a table that is already stored unpacked."""
    x, weights = node.inputs[:2]
    is_float = all(value.dtype == FLOAT32 for value in (*node.inputs, node.output))
    is_vector = weights.rank == 2 and product(x.shape[:-1]) == 1
    return is_float and is_vector and weights in lowering.buffers.views


def _multiply_vector(lowering: Lowering, group: list[Node]) -> None:
    """Lower a dense layer on one row, without a packed copy of its weights."""
    x, weights, bias = group[0].inputs
    rewriter = Rewriter(lowering)
    products = rewriter.add_op(MatMul(), weights, rewriter.reshape(x, (x.shape[-1], 1)))
    _finish_layer(rewriter, group, products, bias)


def lower_with_static_channels(lowering: Lowering, group: list[Node], channels: object) -> None:
    """Lower a layer whose input has a dynamic last axis, which a guard equates to `channels`."""
    assert isinstance(channels, int)
    node, x, rewriter = group[0], group[0].inputs[0], Rewriter(lowering)
    static_input = rewriter.add_encoded_op(Reshape((*x.shape[:-1], channels)), x, like=x)
    rewriter.lower_nodes([static_input])
    static_node = Node(node.name, node.op, [static_input, *node.inputs[1:]], node.outputs)
    get_rule(node).lower(lowering, [static_node, *group[1:]])


def _add_layer_stage(lowering: Lowering, group: list[Node]) -> None:
    """Select the depthwise, direct or Winograd kernel for a layer with constant parameters."""
    node, isa = group[0], lowering.isa
    layer = Layer.from_node(node, isa)
    dtype = layer.fill.dtype
    depth = layer.weights.shape[-1]
    dot = layer.select_dot(isa)
    is_overreading = dtype != FLOAT32 or (not layer.is_depthwise and depth % dot.depth > 0)
    if isa.is_bare_metal and layer.is_integer and depth % (4 * isa.lanes) == 0:
        is_overreading = False  # The widest load is one register, so an input needs no copy.
    requirement = LayoutRequirement(
        dtype,
        make_halo(node, layer.window, dtype),
        is_overreading or layer.is_depthwise or dot.is_software_pipelined,
    )
    source = lowering.require_layout(node.inputs[0], requirement).expand_to_image()
    epilogue = lowering.build_kernel_epilogue(group)
    if isinstance(isa, Thumb1) and layer.is_integer:
        if SlidingDepthwise.is_applicable(layer):
            lowering.add_stage(SlidingDepthwise(isa, layer, source, epilogue))
            return
        if (
            not layer.is_depthwise
            and (stage := PatchContraction(isa, layer, source, epilogue)).plan
        ):
            lowering.add_stage(stage)
            return
    if layer.is_depthwise:
        kernel = StreamingDepthwise if StreamingDepthwise.is_applicable(isa, layer) else Depthwise
        lowering.add_stage(kernel(isa, layer, source, epilogue))
        return
    direct = Contraction(isa, layer, source, epilogue)
    if isinstance(isa, Thumb1):  # Winograd's transforms multiply the size of the weights.
        lowering.add_stage(direct)
    # The input transform reads past the last channel, which only workspace buffers permit.
    elif winograd.is_applicable(layer) and source.buffer.is_in_workspace:
        lowering.add_stage(winograd.select_fastest_stage(direct, lowering.weight_budget))
    elif winograd_1d.is_applicable(layer):
        lowering.add_stage(winograd_1d.select_fastest_stage(direct))
    else:
        lowering.add_stage(direct)


def _rewrite_linear(lowering: Lowering, group: list[Node]) -> None:
    """Lower a layer as a product, followed by the addition of its bias and by its clip."""
    op, rewriter = group[0].op, Rewriter(lowering)
    assert isinstance(op, Linear)
    x, weights, bias = map(rewriter.dequantize, group[0].inputs)
    if weights.is_constant and weights.dtype == FLOAT32 and weights.size:
        zeros = make_constant(np.zeros(weights.evaluate_shape({})[0]), FLOAT32)
        products = rewriter.add_op(op.replace(low=-math.inf, high=math.inf), x, weights, zeros)
    elif isinstance(op, Conv):
        products = _multiply_patches(rewriter, op, x, weights)
    else:
        rows = rewriter.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
        products = rewriter.add_op(MatMul(), rows, rewriter.transpose(weights, 1, 0))
    _finish_layer(rewriter, group, products, bias)


def _finish_layer(rewriter: Rewriter, group: list[Node], products: Value, bias: Value) -> None:
    """Lower `group`, whose layer adds `bias` to `products` and clips the sum."""
    op = group[0].op
    assert isinstance(op, Linear)
    total = rewriter.add_op(Add(), rewriter.reshape(products, group[0].output.shape), bias)
    rewriter.replace_anchor(group, rewriter.add_op(Clip(op.low, op.high), total))


def _multiply_patches(rewriter: Rewriter, op: Conv, x: Value, weights: Value) -> Value:
    """Return the products of `op` by im2col, as `[pixels, groups, channels / groups]`."""
    channels, *_, depth = weights.shape
    image = rewriter.reshape(x, (*x.shape[:3], op.groups, depth))
    patches = extract_patches(rewriter, image, op.get_window(weights.shape))
    length = product(weights.shape[1:])
    rows = rewriter.reshape(
        rewriter.transpose(patches, 5, 0, 1, 2, 3, 4, 6),
        (op.groups, product(patches.shape[:3]), length),
    )
    filters = rewriter.reshape(weights, (op.groups, channels // op.groups, length))
    products = rewriter.add_op(MatMul(), rows, rewriter.transpose(filters, 0, 2, 1))
    return rewriter.transpose(products, 1, 0, 2)
