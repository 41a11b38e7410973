"""Seeded random graphs for each kernel family, whose results targets compare with NumPy's."""

import zlib
from typing import NamedTuple, get_args

from lite.ir.extent import evaluate_dim
from lite.ir.graph import Graph
from lite.ir.quantization import Quantization
from lite.ops import elementwise as e
from lite.ops.linear import Conv, Dense
from lite.ops.movement import Concat, Pad, Slice
from lite.ops.nms import NonMaxSuppression
from lite.ops.reduction import AveragePool, MaxPool, Reduce, Softmax
from lite.runtime.executable import Executable
from lite.runtime.predictor import Predictor
from lite_converter.frontends.common import upsampling
from lite_converter.frontends.common.upsampling import Coordinates, Sampling
from lite_converter.passes import optimize_graph
from support.cases import attention, detection, quantized, reproducible, sequences, trees
from support.cases.case_builder import CHANNELS, UNARY, CaseBuilder


class Case(NamedTuple):
    """A graph and its inputs. If `is_exact`, every target must return the same bytes."""

    graph: Graph
    inputs: list
    is_exact: bool

    def compute_expected(self):
        """Return the outputs of the NumPy target."""
        return Predictor(Executable.from_graph(self.graph)).run(self.inputs)


def build_conv(case: CaseBuilder):
    kernel, strides, dilations, pads, spans = case.draw_window()
    groups = case.draw_option(1, 1, 1, 2, 3)
    depth = case.draw_option(*CHANNELS[:11])
    output_channels = case.draw_option(*CHANNELS[: 16 // groups])
    x = case.add_image_input(depth * groups, spans)
    op = Conv(strides, dilations, pads, groups)
    return case.add_epilogue(
        case.add_layer(
            op, x, (output_channels * groups, *kernel, depth), per_channel=case.draw_option(0, 1)
        )
    )


def build_winograd_conv(case: CaseBuilder):
    """Build a dense 3x3 layer with enough channels for a Winograd transform to be selected."""
    depth = case.draw_option(*CHANNELS[5:])
    pads = case.draw_option((1, 1, 1, 1), (0, 0, 0, 0), (2, 0, 1, 2))
    x = case.add_operator(
        case.draw_option(*UNARY),
        case.add_image_input(depth, (3, 3), case.draw_option((5, 5), (26, 34), (26, 34))),
    )
    shape = (case.draw_option(*CHANNELS[5:]), 3, 3, depth)
    return case.add_epilogue(
        case.add_layer(Conv(pads=pads), x, shape, per_channel=case.draw_option(0, 1))
    )


def build_depthwise(case: CaseBuilder):
    kernel, strides, dilations, pads, spans = case.draw_window()
    x = case.add_image_input(least=spans, per_channel=case.draw_option(0, 1))
    channels = x.shape[-1]
    shape = (channels * (case.draw_option(1, 1, 2) if channels < 9 else 1), *kernel, 1)
    op = Conv(strides, dilations, pads, channels)
    return case.add_epilogue(case.add_layer(op, x, shape, per_channel=case.draw_option(0, 1)))


def build_large_depthwise(case: CaseBuilder):
    """Build a depthwise layer whose window is usually too large to unroll."""
    kernel = (case.draw_integer(5, 14), case.draw_integer(7, 11))
    dilations = case.draw_option((1, 1), (1, 1), (2, 1))
    pads = tuple(size // 2 * dilation for size, dilation in zip(kernel, dilations, strict=True)) * 2
    x = case.add_image_input(least=(2, 2))
    op = Conv(case.draw_option((1, 1), (1, 1), (2, 2)), dilations, pads, x.shape[-1])
    return case.add_layer(op, x, (x.shape[-1], *kernel, 1))


def build_cache_aliasing_layers(case: CaseBuilder):
    """Build layers with 512-byte pixels, which the cpu target pads to avoid cache set conflicts."""
    channels = 512 if case.is_quantized else 128
    x = residual = case.add_layer(
        Conv(), case.add_image_input(3, (2, 2), (4, 6)), (channels, 1, 1, 3)
    )
    for _ in range(2):
        groups, size = case.draw_option((1, 1), (channels, 3), (1, 3), (4, 1))
        op = Conv(pads=(size // 2,) * 4, groups=groups)
        x = case.add_layer(op, x, (channels, size, size, channels // groups))
    x = case.add_operator(
        case.draw_option(MaxPool((2, 2)), case.draw_option(*UNARY)),
        case.add_operator(e.Add(), x, residual),
    )
    return case.add_layer(Conv(), x, (5, 1, 1, channels))


def build_narrow_conv(case: CaseBuilder):
    """Build a convolution with too few output channels to fill a vector."""
    kernel, strides, dilations, pads, spans = case.draw_window()
    groups, depth = case.draw_option(1, 1, 2), case.draw_option(*CHANNELS[4:], 301)
    shape = (groups * case.draw_option(1, 1, 2, 3, 4, 7), *kernel, depth)
    x = case.add_image_input(depth * groups, spans)
    return case.add_epilogue(case.add_layer(Conv(strides, dilations, pads, groups), x, shape))


def build_dequantized_output(case: CaseBuilder):
    """Build a dequantized output, in which a small negative sum must round to +0.0, not -0.0."""
    y = case.add_layer(Dense(), case.add_input((case.make_extent(20, 40), 24)), (40, 24))
    return case.add_operator(e.Convert(), y, rounded=False)


def build_gated_block(case: CaseBuilder):
    """Build a fusion group with an expensive unary function in the middle, as in a SiLU block."""
    x = case.add_image_input()
    y = (
        case.add_layer(Conv(), x, (x.shape[-1], 1, 1, x.shape[-1]))
        if case.draw_option(0, 1, 1)
        else x
    )
    y = case.add_operator(
        e.Multiply(),
        y,
        case.add_operator(
            case.draw_option(e.Sigmoid(), e.Tanh()), y, rounded=case.draw_option(0, 1)
        ),
    )
    return case.add_epilogue(case.add_operator(e.Add(), y, x))


def build_rounding_ties(case: CaseBuilder):
    """Build sums midway between two quantized values, which round to even for any zero point."""
    x = case.add_image_input()
    terms = [x, case.add_operand_input(x)]
    if not case.is_quantized:
        return case.add_operator(e.Add(), *terms)
    for term in terms:
        term.quantization = Quantization.from_scale(0.25, term.quantization.zero_point)
    quantization = Quantization.from_scale(0.5, case.draw_integer(0, 127))
    return case.builder.requantize(case.builder.add_op(e.Add(), *terms), x.dtype, quantization)


def build_dense(case: CaseBuilder):
    depth = case.draw_option(*CHANNELS, 301, 1100)
    x = case.add_input([*(case.make_extent(1, 15) for _ in range(case.draw_integer(0, 3))), depth])
    return case.add_epilogue(case.add_layer(Dense(), x, (case.draw_option(*CHANNELS, 500), depth)))


def build_pool(case: CaseBuilder):
    is_maximum = case.draw_option(True, False)
    kernel, strides, dilations, pads, spans = case.draw_window(dilated=is_maximum)
    x = case.add_image_input(least=spans, per_channel=case.draw_option(0, 0, 1))
    if is_maximum:
        return case.add_epilogue(
            case.add_operator(
                MaxPool(kernel, strides, dilations, pads), x, rounded=case.draw_option(0, 1)
            )
        )
    counted_pads = case.draw_option(pads, (0,) * 4, tuple(pad // 2 for pad in pads))
    return case.add_epilogue(
        case.add_operator(AveragePool(kernel, strides, dilations, pads, counted_pads), x)
    )


def build_reduce(case: CaseBuilder):
    axes = case.draw_option((1, 2), (1, 2), (1,), (2,), (0,), (0, 1, 2))
    return case.add_epilogue(
        case.add_operator(
            Reduce(case.draw_option("mean", "sum", "max"), axes), case.add_image_input()
        )
    )


def build_softmax(case: CaseBuilder):
    shape = [
        *(case.make_extent(1, 20) for _ in range(case.draw_integer(0, 2))),
        case.draw_option(*CHANNELS, 1001),
    ]
    x = case.add_input(shape)
    if case.is_quantized and case.draw_option(0, 1):
        return case.add_operator(
            Softmax(is_reproducible=True),
            case.add_operator(e.Negate(), x, rounded=False),
            rounded=False,
        )
    return case.add_epilogue(case.add_operator(Softmax(), x))


def build_resize(case: CaseBuilder):
    x = case.add_image_input(per_channel=case.draw_option(0, 0, 1))
    sizes = tuple(
        case.draw_option(dim * 2, dim + 3, case.draw_integer(1, 40)) for dim in x.shape[1:3]
    )
    coordinates = case.draw_option(*get_args(Coordinates.__value__))
    sampling = case.draw_option("linear", *get_args(Sampling))
    return case.add_epilogue(upsampling.build_resize(case.builder, x, sizes, coordinates, sampling))


def build_elementwise(case: CaseBuilder):
    shape = [
        *(case.make_extent(1, 7) for _ in range(case.draw_integer(0, 4))),
        case.draw_option(*CHANNELS),
    ]
    return case.add_epilogue(
        case.add_operator(
            case.draw_option(*UNARY), case.add_input(shape, per_channel=case.draw_option(0, 1))
        )
    )


def build_data_movement(case: CaseBuilder):
    x = case.add_image_input(case.draw_option(*CHANNELS[:10]), least=(2, 2), most=(6, 18))
    for _ in range(case.draw_integer(1, 4)):
        rounded, axes = case.draw_option(0, 0, 1), range(x.rank)
        kind = case.draw_option("transpose", "reshape", "slice", "concat", "pad")
        if kind == "transpose":
            x = case.builder.transpose(x, case.random.permutation(x.rank).tolist())
        elif kind == "reshape":
            x = case.builder.reshape(
                x, case.draw_option((-1, x.shape[-1]), (x.shape[0], -1), (*x.shape, 1))
            )
        elif kind == "slice":
            steps = [case.draw_option(1, 1, 2, -1) for _ in axes]
            starts = [dim - 1 if step < 0 else 0 for dim, step in zip(x.shape, steps, strict=True)]
            sizes = [
                (d + 1) // 2 if step == 2 else d for d, step in zip(x.shape, steps, strict=True)
            ]
            x = case.add_operator(
                Slice(tuple(starts), tuple(sizes), tuple(steps)), x, rounded=rounded
            )
        elif kind == "concat":
            parts = case.draw_option(
                [x, x],
                [
                    case.add_operator(case.draw_option(*UNARY), x),
                    x,
                    case.add_operator(e.Negate(), x),
                ],
            )
            x = case.add_operator(Concat(case.draw_option(*axes)), *parts, rounded=rounded)
        elif kind == "pad":
            before, after = (tuple(case.draw_option(0, 0, 1, 3) for _ in axes) for _ in "ba")
            x = case.add_operator(
                Pad(before, after, value=case.draw_option(0.0, 1.5)), x, rounded=rounded
            )
    return case.builder.copy(x)


def build_pipelined_layers(case: CaseBuilder):
    """Build layers on an image that exceeds the L1 cache, so that their rows are pipelined."""
    x = residual = case.add_image_input(case.draw_option(3, 8, 16), least=(50, 50), most=(30, 30))
    for _ in range(case.draw_integer(2, 5)):
        channels, size = x.shape[-1], case.draw_option(3, 3, 5, 2)
        strides = case.draw_option((1, 1), (1, 1), (1, 1), (2, 2), (3, 1))
        pads = case.draw_option(
            ((size - 1) // 2,) * 2 + (size // 2,) * 2, (0, 0, size - 1, size - 1)
        )
        kind = case.draw_option("widen", "widen", "depthwise", "depthwise", "conv", "pool")
        if kind == "widen":
            x = case.add_layer(Conv(), x, (case.draw_option(16, 48, 72), 1, 1, channels))
        elif kind == "depthwise":
            x = case.add_layer(
                Conv(strides, pads=pads, groups=channels), x, (channels, size, size, 1)
            )
        elif kind == "conv":
            x = case.add_layer(
                Conv(strides, pads=pads), x, (case.draw_option(16, 40), size, size, channels)
            )
        elif kind == "pool":
            x = case.add_operator(MaxPool((size, size), strides, pads=pads), x, rounded=False)
        if x.shape == residual.shape:
            x = case.add_operator(e.Add(), x, residual)
        residual = case.draw_option(residual, x)
    return case.add_epilogue(x)


def build_nms(case: CaseBuilder):
    rows = case.make_extent(1, 150)
    boxes = case.add_input((rows, 4))
    scores = case.add_input((rows, case.draw_option(*CHANNELS[:10])))
    op = NonMaxSuppression(
        case.draw_integer(1, 30), case.draw_option(2, 100), 0.5, 0.3, case.draw_option(True, False)
    )
    selected_boxes, selected_scores, *_ = case.builder.add_node(op, boxes, scores).outputs
    return case.builder.add_op(
        Concat(1), selected_boxes, case.builder.reshape(selected_scores, (-1, 1))
    )


# A family's name is part of the seed of its cases.
FAMILIES = {
    "conv": build_conv,
    "winograd": build_winograd_conv,
    "depthwise": build_depthwise,
    "large_depthwise": build_large_depthwise,
    "crowded": build_cache_aliasing_layers,
    "few_outputs": build_narrow_conv,
    "dequantized": build_dequantized_output,
    "gated": build_gated_block,
    "ties": build_rounding_ties,
    "dense": build_dense,
    "pool": build_pool,
    "reduce": build_reduce,
    "softmax": build_softmax,
    "resize": build_resize,
    "elementwise": build_elementwise,
    "movement": build_data_movement,
    "blocks": build_pipelined_layers,
    **quantized.FAMILIES,
    **trees.FAMILIES,
    **detection.FAMILIES,
    **sequences.FAMILIES,
    **attention.FAMILIES,
    **reproducible.FAMILIES,
    "suppression": build_nms,
}


def make_case(family, seed, families=FAMILIES):
    """Build `family` for `seed`. Two seeds in three are quantized, and one in four is dynamic."""
    case = CaseBuilder([zlib.crc32(family.encode()), seed], seed % 3 > 0, seed % 4 == 3)
    result = families[family](case)
    graph = optimize_graph(case.builder.build_graph(case.inputs, [("y", result)]))
    assert all(evaluate_dim(dim, case.sizes) for dim in result.shape)
    return Case(graph, [case.arrays[value] for value in case.inputs], case.is_quantized)
