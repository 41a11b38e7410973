"""A size that violates a guard is described by the sizes that would be valid."""

import pickle

import numpy as np
import onnx
import pytest

import lite
from lite_converter import convert
from support.harness.requirements import require_corpus
from support.models.onnx_models import load_onnx, make_random_array
from support.models.onnx_text import parse_onnx_text

PYRAMID = """g (float[1, 3, h, w] x) => (y) {
    small = MaxPool<kernel_shape = [1, 1], strides = [32, 32]>(x)
    large = Resize(small, , scales)
    y = Add(x, large)
}"""
PYRAMID_MESSAGE = (
    "the model cannot run with x=[1, 3, 100, 64]: height must be a multiple of 32, "
    "but axis 2 of input 'x' is 100 (the nearest valid sizes are 96 and 128)"
)


def make_pyramid() -> onnx.ModelProto:
    return parse_onnx_text(PYRAMID, scales=np.float32([1, 1, 32, 32]))


def get_error(model: onnx.ModelProto, *shapes: tuple[int, ...], target: str = "numpy") -> str:
    with pytest.raises(lite.InputError) as caught:
        load_onnx(model, target).run([make_random_array(shape) for shape in shapes])
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    return str(caught.value)


def test_guard_error_names_multiple(target) -> None:
    assert get_error(make_pyramid(), (1, 3, 100, 64), target=target) == PYRAMID_MESSAGE


def test_guard_error_names_multiple_for_fixed_input_shape(tmp_path) -> None:
    onnx.save(make_pyramid(), tmp_path / "m.onnx")
    with pytest.raises(lite.InputError) as caught:
        convert(tmp_path / "m.onnx", tmp_path / "m.lite", input_shape={"x": "1,3,100,64"})
    assert str(caught.value) == f"--input-shape: {PYRAMID_MESSAGE}"


def test_guard_error_names_channel_count_for_fixed_input_shape(tmp_path) -> None:
    model = parse_onnx_text(
        "g (float[1, c, t] x) => (y) { y = Conv(x, w) }", w=make_random_array((2, 5, 3))
    )
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(lite.InputError, match="must be 5, but axis 1 of input 'x' is 7"):
        convert(tmp_path / "m.onnx", tmp_path / "m.lite", input_shape={"": "1,7,9"})


@pytest.mark.parametrize("kernel_size", [5, 16000])
def test_guard_error_names_minimum(kernel_size: int) -> None:
    text = "g (float[1, 1, samples] x) => (y) { y = Conv<strides = [4]>(x, w) }"
    message = get_error(parse_onnx_text(text, w=make_random_array((1, 1, kernel_size))), (1, 1, 3))
    assert f"samples must be at least {kernel_size}, but axis 2 of input 'x' is 3" in message


def test_guard_error_names_remainder() -> None:
    text = "g (float[n] x) => (y) { s = Slice(x, one, end) y = Reshape(s, shape) }"
    message = get_error(parse_onnx_text(text, one=[1], end=[2**62], shape=[-1, 8]), (20,))
    assert "n must be 1 more than a multiple of 8" in message
    assert "17 and 25" in message


def test_guard_error_names_related_dimensions() -> None:
    text = """g (float[past] a, float[tokens] b, float[total] mask) => (y) {
        c = Concat<axis = 0>(a, b) y = MatMul(c, mask)
    }"""
    assert get_error(parse_onnx_text(text), (4,), (3,), (5,)).endswith(
        "total must equal tokens + past, which is 7, but axis 0 of input 'mask' is 5 "
        "(axis 0 of input 'a' is 4, axis 0 of input 'b' is 3)"
    )


def test_guard_error_solves_nonlinear_relation() -> None:
    text = "g (float[h, w] x) => (y) { y = Reshape(x, shape) }"
    message = get_error(parse_onnx_text(text, shape=[12]), (3, 5))
    assert "given the other sizes, w must be 4, but axis 1 of input 'x' is 5" in message


def test_guard_error_of_branch_names_model_input() -> None:
    text = """g (float[n] x) => (y) {
        s = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(s)
        y = If<then_branch = t() => (a) { r = Reshape(x, shape) a = ReduceSum<keepdims = 0>(r) },
               else_branch = e() => (b) { b = Neg(s) }>(c)
    }"""
    message = get_error(parse_onnx_text(text, shape=[-1, 4]), (6,))
    assert "n must be a multiple of 4, but axis 0 of input 'x' is 6" in message


def test_guard_error_for_ppocr_detector() -> None:
    message = get_error(onnx.load(require_corpus("onnx/ppocrv4_det.onnx")), (1, 3, 100, 100))
    for name in ("height", "width"):
        assert f"{name} must be a multiple of 32" in message
    assert message.count("96 and 128") == 2
