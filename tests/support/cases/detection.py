"""The kernel families of grid sampling, region pooling and suppression by class."""

import numpy as np

from lite.dtypes import FLOAT32
from lite.ir.extent import evaluate_dim, minimum
from lite.ops.box_selection import SelectBoxes
from lite.ops.sampling import GridSample, RoiAlign
from support.cases.case_builder import CHANNELS, CaseBuilder


def add_scaled_input(case: CaseBuilder, shape, scale, offset):
    """Add a float32 input of `shape`, whose random values get `scale` and `offset`."""
    value = case.add_input(shape)
    case.arrays[value] = case.arrays[value] * np.float32(scale) + np.float32(offset)
    return value


def build_grid_sample(case: CaseBuilder):
    """Sample a quantized image in the nearest mode, since the other modes sum floats."""
    batch, is_quantized = case.make_extent(1, 2), case.is_quantized
    sizes = [case.make_extent(1, 9) for _ in range(case.draw_option(1, 2, 2, 3))]
    channels = case.draw_option(*CHANNELS[:11], case.make_extent(1, 40))
    is_per_channel = isinstance(channels, int) and case.draw_option(0, 1)
    image = case.add_input((batch, *sizes, channels), is_per_channel)
    case.is_quantized = False
    point_shape = (batch, case.make_extent(1, 5), case.make_extent(1, 21), len(sizes))
    points = add_scaled_input(case, point_shape, 3, 2)
    case.is_quantized = is_quantized
    mode = "nearest" if is_quantized else case.draw_option("linear", "linear", "cubic")
    padding = case.draw_option("zeros", "border", "reflect_centers", "reflect_edges")
    return case.add_operator(GridSample(mode, padding), image, points)


def build_roi_align(case: CaseBuilder):
    image, count = case.add_image_input(), case.make_extent(1, 6)
    case.is_quantized = False
    regions, indices = add_scaled_input(case, (count, 4), 2, 5), case.add_input((count,))
    indices.dtype = np.dtype(case.draw_option(np.int32, np.int64))
    batch_size = evaluate_dim(image.shape[0], case.sizes)
    case.arrays[indices] = case.random.integers(
        0, batch_size, len(case.arrays[regions]), indices.dtype
    )
    sizes = (case.draw_integer(1, 4), case.draw_integer(1, 4))
    op = RoiAlign(sizes, case.draw_option(1, 2, 3), case.draw_option(False, False, True))
    return case.add_epilogue(case.add_operator(op, image, regions, indices))


def build_box_selection(case: CaseBuilder):
    batch, count = case.make_extent(1, 2), case.make_extent(1, 400)
    boxes = case.add_input((batch, count, 4))
    scores = case.add_input((batch, case.make_extent(1, 3), count))
    op = SelectBoxes(
        minimum(count, case.draw_option(3, 1000)),
        case.draw_option(20, 1000),
        is_inclusive=case.draw_option(False, True),
        overlap_decay=case.draw_option(1.0, 0.9),
    )
    thresholds = [case.builder.add_constant(x, FLOAT32) for x in (0.55, -1)]
    return case.builder.add_op(op, boxes, scores, *thresholds[: case.draw_integer(1, 2)])


FAMILIES = {
    "grid_sample": build_grid_sample,
    "roi_align": build_roi_align,
    "box_selection": build_box_selection,
}
