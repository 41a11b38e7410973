"""Sizes at which an operator changes its behavior, compared with ONNX Runtime."""

import numpy as np
import onnx
import pytest

import lite
from support.models.onnx_models import (
    assert_close,
    convert_to_bytes,
    load_onnx,
    make_random_array,
    run_onnx_runtime,
)
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

CONSTANTS = {
    "zero": [0], "one": [1], "two": [2], "last": [-1], "second_last": [-2], "end": [2**63 - 1],
    "no_axes": np.zeros(0, np.int64), "w": make_random_array((4, 3)), "bias": make_random_array(3),
}  # fmt: skip
POOLS = ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1,", "LpPool<"]


def make_model(shape: str, body: str, opset: int = 18, **constants: object) -> onnx.ModelProto:
    used = {name: array for name, array in CONSTANTS.items() if name in body}
    return parse_onnx_text(f"g (float[{shape}] x) => (y) {{ {body} }}", opset, **used, **constants)


@pytest.mark.parametrize("opset", [14, 19])
@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((1, 2, 2, 8), "kernel_shape = [3, 2], strides = [3, 2]"),
        ((1, 2, 2, 1), "kernel_shape = [5, 2], strides = [3, 2], pads = [1, 0, 1, 0]"),
        ((1, 2, 3), "kernel_shape = [4], strides = [2]"),
        ((1, 2, 1, 3, 1), "kernel_shape = [2, 2, 2], strides = [2, 1, 2]"),
    ],
)
def test_pool_window_exceeds_static_input(shape, attributes, pool, opset) -> None:
    model = make_model(",".join(map(str, shape)), f"y = {pool} {attributes}>(x)", opset)
    assert_matches_onnx_runtime(model, "numpy", {"x": make_random_array(shape)})


@pytest.mark.parametrize("pool", POOLS[:3])
def test_pool_window_exceeds_dynamic_input(pool, target) -> None:
    model = make_model("1, 2, h, w", f"y = {pool} kernel_shape = [4, 2], strides = [2, 2]>(x)")
    samples = [{"x": make_random_array((1, 2, *size))} for size in [(3, 1), (9, 8), (3, 5), (4, 1)]]
    predictor = assert_matches_onnx_runtime(model, target, *samples)
    for size in [(2, 4), (4, 0)]:
        with pytest.raises(lite.InputError):
            predictor.run(make_random_array((1, 2, *size)))


@pytest.mark.parametrize(
    "slicing",
    [
        "s = Slice(x, last, end, one)",
        "s = Slice(x, zero, one, one)",
        "s = Slice(x, one, two, one)",
        "s = Slice(x, second_last, last, one)",
        "s = Slice(x, last, second_last, one, last)",
        "t = Shape<start = 1, end = 2>(x) i = Sub(t, one) s = Slice(x, i, t, one)",
        "t = Shape<start = 1, end = 2>(x) i = Sub(t, one) s = Slice(x, i, end, one)",
    ],
)
def test_unit_slice_of_dynamic_axis_broadcasts(slicing, target) -> None:
    model = make_model("n, length, 4", f"{slicing} y = Sub(x, s)")
    assert_matches_onnx_runtime(
        model, target, {"x": make_random_array((2, 5, 4))}, {"x": make_random_array((1, 2, 4))}
    )


@pytest.mark.parametrize(
    "consumer",
    [
        "c = Less(s, x) y = Where(c, s, x)",
        "d = Shape(x) y = Expand(s, d)",
        "d = Shape(s) y = Expand(x, d)",
        "t = Transpose<perm = [0, 2, 1]>(s) y = MatMul(x, t)",
        'y = Einsum<equation = "abc,adc->abd">(x, s)',
        "y = Squeeze(s)",
    ],
)
def test_unit_slice_broadcasts_in_other_operators(consumer) -> None:
    model = make_model("n, 2, 4", f"s = Slice(x, last, end, zero) {consumer}")
    assert_matches_onnx_runtime(
        model, "numpy", {"x": make_random_array((3, 2, 4))}, {"x": make_random_array((1, 2, 4))}
    )


def test_unit_slice_may_be_empty_unless_broadcast() -> None:
    model = make_model("n, 4", "s = Slice(x, last, end, zero) y = Concat<axis = 0>(s, x)")
    assert_matches_onnx_runtime(
        model, "numpy", {"x": make_random_array((0, 4))}, {"x": make_random_array((3, 4))}
    )


@pytest.mark.parametrize(
    "body",
    [
        "y = Squeeze(x)",
        "y = Squeeze(x, no_axes)",
        "s = Squeeze(x) t = Sigmoid(s) u = Add(s, t) y = Squeeze(u)",
        "s = Squeeze(x) m = MatMul(s, w) a = Add(m, bias) y = Softmax(a)",
        "s = Squeeze(x) y = Gemm(s, w, bias)",
        "s = Squeeze(x) y = Reshape(s, last)",
        "s = Squeeze(x) u = Unsqueeze(s, zero) y = Unsqueeze(u, last)",
        "s = Squeeze(x) y = ReduceMax<keepdims = 0>(s)",
    ],
)
def test_squeeze_without_axes_follows_batch_size(body, target) -> None:
    samples = [{"x": make_random_array((batch, 1, 4))} for batch in (1, 3, 1)]
    assert_matches_onnx_runtime(make_model("n, 1, 4", body), target, *samples)


def test_squeeze_without_axes_follows_count_from_data(target) -> None:
    model = make_model("4", "n = NonZero(x) s = Squeeze(n) y = Gather(w, s)")
    masks = ([0, 1, 0, 0], [1, 0, 1, 1], [0, 0, 0, 0])
    assert_matches_onnx_runtime(model, target, *({"x": np.float32(mask)} for mask in masks))


def test_gemm_reads_squeezed_static_batch_as_row() -> None:
    model = make_model("n, 4", "s = Squeeze(x) y = Gemm(s, w, bias)")
    feeds = {"x": make_random_array((1, 4))}
    predictor = lite.load(convert_to_bytes(model, x="1,4"), "numpy")
    assert_close(predictor.run(feeds), run_onnx_runtime(model, feeds))


def test_squeeze_without_axes_resizes_zero_copy_output(target) -> None:
    predictor = load_onnx(make_model("2, n, 3", "y = Squeeze(x)"), target)
    for x in (make_random_array((2, 1, 3)), make_random_array((2, 4, 3))):
        predictor.input_tensor(0).resize(x.shape)
        predictor.input_tensor(0).mutable_data()[...] = x
        predictor.zero_copy_run()
        np.testing.assert_array_equal(predictor.output_tensor(0).data, x.squeeze(), strict=True)


def test_squeeze_fixes_batch_if_consumers_need_size_one() -> None:
    model = make_model(
        "n, 1, 4", "s = Squeeze(x) u = Unsqueeze(s, zero) y = Transpose<perm=[1,0]>(u)"
    )
    predictor = assert_matches_onnx_runtime(model, "numpy", {"x": make_random_array((1, 1, 4))})
    assert predictor.inputs[0].shape == (1, 1, 4)


def test_squeeze_rejects_size_one_if_consumer_depends_on_rank() -> None:
    model = make_model("n, 1, 4", "s = Squeeze(x) y = Softmax<axis = 0>(s)")
    predictor = assert_matches_onnx_runtime(
        model, "numpy", *({"x": make_random_array((n, 1, 4))} for n in (3, 0))
    )
    with pytest.raises(lite.InputError, match="--input-shape"):
        predictor.run(make_random_array((1, 1, 4)))


@pytest.mark.parametrize("scales", [(1, 0.6), (0.75, 0.3), (1.5, 0.6), (1.5, 1.7)])
@pytest.mark.parametrize("shape", ["1, 2, 6, 7", "1, 2, h, w"])
def test_resize_opset_10_nearest_rounds_up_when_shrinking(shape, scales, target) -> None:
    model = make_model(shape, "y = Resize(x, s)", 10, s=np.float32([1, 1, *scales]))
    assert_matches_onnx_runtime(model, target, {"x": make_random_array((1, 2, 6, 7))})
