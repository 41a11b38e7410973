"""The patches of a sliding window as a strided view, for nodes that are rewritten."""

from dataclasses import dataclass

from lite.ir.meta import InferMetaContext
from lite.ir.operator import Node, Operator
from lite.ir.value import Value
from lite.ir.window import Window
from lite.ops.movement import Pad
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.rewriting import Rewriter
from lite_targets.cpu.compiler.lowering.rules import register_native_rule


@dataclass(frozen=True)
class _Patches(Operator):
    """The patches of `window`, which has no padding. It exists only during lowering."""

    op_name, arity = "patches", (1, 1)
    window: Window

    def infer_meta(self, ctx: InferMetaContext) -> None:
        batch, height, width, *channels = ctx.input(0).shape
        positions = map(self.window.compute_output_size, (height, width), (0, 1))
        ctx.output(0).share_meta(ctx.input(0), (batch, *positions, *self.window.kernel, *channels))


@register_native_rule(_Patches, unless=(), takes_epilogue=False)
def _lower_patches(lowering: Lowering, group: list[Node]) -> None:
    node = group[0]
    assert isinstance(node.op, _Patches)
    image = lowering.buffers.get_source_view(node.inputs[0])
    image_stride, pitch, pixel_stride, *channel_strides = image.strides
    window = node.op.window
    spatial_strides = [
        stride
        for row_step, column_step in (window.strides, window.dilations)
        for stride in (pitch * row_step, pixel_stride * column_step)
    ]
    lowering.buffers.views[node.output] = image.replace_layout(
        node.output.shape, (image_stride, *spatial_strides, *channel_strides)
    )


def pad_image(rewriter: Rewriter, image: Value, window: Window) -> Value:
    """Return `image` with the padding of `window`, as zeros. It may have several channel axes."""
    if not any(window.pads):
        return image
    top, left, bottom, right = window.pads
    channels = (0,) * (image.rank - 3)
    return rewriter.add_op(Pad((0, top, left, *channels), (0, bottom, right, *channels)), image)


def extract_patches(rewriter: Rewriter, image: Value, window: Window) -> Value:
    """Return what `window.extract_patches` does. `image` may have several channel axes."""
    unpadded_window = window._replace(pads=(0, 0, 0, 0))
    return rewriter.add_op(_Patches(unpadded_window), pad_image(rewriter, image, window))
