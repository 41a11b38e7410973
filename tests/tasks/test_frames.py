"""Camera frames of each format, stride and resize mode, against OpenCV and torchvision's rules."""

import cv2
import numpy as np
import pytest

import lite
from lite.inputs.frames import PIXEL_FORMATS, compute_yuv_matrix
from lite.inputs.preprocessing import Normalization
from lite.tasks import Frame
from lite.tasks.image_input import ImageInput

SPEC = lite.TensorSpec("x", np.dtype(np.float32), (1, 16, 16, 3))
UNSCALED = Normalization(std=(1 / 255,)).to_metadata()
OPENCV_DECODINGS = {
    "bgr": cv2.COLOR_BGR2RGB,
    "rgba": cv2.COLOR_RGBA2RGB,
    "bgra": cv2.COLOR_BGRA2RGB,
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "yuv420": cv2.COLOR_YUV2RGB_I420,
    "yuyv": cv2.COLOR_YUV2RGB_YUYV,
}


def make_image(height, width):
    """Return smooth colors, for which the interpolation of chroma makes little difference."""
    corners = np.random.default_rng(height).integers(60, 200, (2, 2, 3), np.uint8)
    return cv2.resize(corners, (width, height))


def prepare_pixels(frame, target="numpy", resize="stretch"):
    return ImageInput([SPEC], UNSCALED | {"resize": resize}, target).load_inputs(frame)["x"][0]


def pad_rows(frame, padding):
    """Return `frame` as rows of bytes, each followed by `padding` bytes of 255."""
    data, (height, width) = frame.data.reshape(len(frame.data), -1), frame.size
    rows = np.pad(data, ((0, 0), (0, padding)), constant_values=255)
    if frame.pixel_format == "yuv420":
        rows[height:].reshape(height, -1)[:] = 255
        rows[height:].reshape(height, -1)[:, : width // 2] = data[height:].reshape(height, -1)
    return Frame(rows, frame.pixel_format, width)


@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
def test_frame_graph_matches_opencv_with_any_stride(pixel_format):
    image = make_image(70, 90)
    frame = Frame(image).convert_format(pixel_format, "bt601")
    code = OPENCV_DECODINGS.get(pixel_format)
    decoded = frame.data if code is None else cv2.cvtColor(frame.data, code)
    assert np.abs(decoded - np.float32(image)).max() <= 4
    actual = prepare_pixels(frame)
    assert np.abs(actual - cv2.resize(decoded, (16, 16))).max() <= 3
    padded = pad_rows(frame, 22)
    np.testing.assert_array_equal(padded.get_pixels(), frame.data)
    target = "cpu" if pixel_format in ("bgr", "yuv420") else "numpy"
    np.testing.assert_array_equal(prepare_pixels(padded, target), actual)


@pytest.mark.parametrize(
    ("height", "width"), [(36, 64), (64, 25), (64, 50), (7, 9), (1, 90), (16, 16)]
)
def test_resize_modes_match_opencv(height, width):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    scale = 16 / max(height, width)
    size = [max(round(side * scale), 1) for side in (height, width)]
    pads = [((16 - side) // 2, (17 - side) // 2) for side in size]
    expected = np.pad(
        cv2.resize(np.float32(image), size[::-1]), [*pads, (0, 0)], constant_values=114
    )
    np.testing.assert_allclose(prepare_pixels(image, resize="letterbox"), expected, atol=0.01)
    size = [side * 16 // min(height, width) for side in (height, width)]
    top, left = (round((side - 16) / 2) for side in size)
    expected = cv2.resize(np.float32(image), size[::-1])[top : top + 16, left : left + 16]
    np.testing.assert_allclose(prepare_pixels(image, resize="crop"), expected, atol=0.01)


@pytest.mark.parametrize(
    ("color_space", "red"),
    [("bt601", (81, 90, 240)), ("bt709", (63, 102, 240)), ("jpeg", (76, 85, 255))],
)
def test_color_space_decodes_standard_red(color_space, red):
    frame = Frame(np.uint8([[red[:2], red[::2]]]), "yuyv", color_space=color_space)
    assert np.abs(prepare_pixels(frame) - (255, 0, 0)).max() < 1.5
    assert np.allclose(compute_yuv_matrix(color_space)[1:].sum(1), 0)


def test_frame_rows_share_memory_unless_they_pass_the_buffer_end():
    image = make_image(20, 30)
    for crop, is_shared in ((image[2:9, 3:20], True), (image[2:, 3:], False), (image[::-1], False)):
        rows = Frame(crop).get_rows()
        assert np.shares_memory(rows, image) == is_shared and rows.flags.c_contiguous
        np.testing.assert_array_equal(rows[:, : crop[0].size].reshape(crop.shape), crop)
        np.testing.assert_array_equal(prepare_pixels(crop), prepare_pixels(crop.copy()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((4, 4, 3)),), r"must be uint8\[height, width, 3\], got float64"),
        ((np.zeros((4, 4, 4), "u1"),), r"got uint8\[4, 4, 4\]"),
        ((np.zeros((0, 4, 3), "u1"),), "sides must be in"),
        ((np.zeros((4, 4), "u1"), "nv12"), "even sides"),
        ((np.zeros((6, 4), "u1"), "nv12", 6), "width=6 takes 6 bytes"),
        ((np.zeros((6, 4), "u1"), "nv21"), "pixel_format must be one of"),
        ((None,), "must be an array or a path, got NoneType"),
    ],
)
def test_frame_rejects_invalid_array(arguments, message):
    with pytest.raises(lite.InputError, match=message):
        Frame(*arguments)
