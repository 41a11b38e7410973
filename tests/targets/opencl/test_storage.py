"""`TensorLite` storage in OpenCL buffers and images."""

import numpy as np
import pyopencl as cl
import pytest

from lite import StateError, TensorLite
from lite_targets.opencl import OpenClTarget
from support.harness.opencl import override_properties
from support.models.onnx_models import make_random_array

IMAGES = OpenClTarget(storage="images")
each_storage = pytest.mark.parametrize("target", [OpenClTarget(storage="buffers"), IMAGES])


def copy_to_device(array, target):
    tensor = TensorLite()
    tensor.mutable_data(target=target)
    tensor.copy_data_from(TensorLite.from_array(array))
    return tensor


def copy_to_host(tensor):
    copy = TensorLite()
    copy.copy_data_from(tensor)
    return copy.data


@each_storage
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8", "int64"])
@pytest.mark.parametrize("shape", [(2, 3, 5, 7), (4, 1), (9,), (), (0, 3)])
def test_copy_preserves_data_across_targets_and_storage_kinds(target, dtype, shape):
    array = np.array(abs(make_random_array(shape)) * 30).astype(dtype)
    tensor, other = copy_to_device(array, target), TensorLite()
    other.mutable_data(target="opencl")
    other.copy_data_from(tensor)
    assert tensor.target == other.target == "opencl"
    np.testing.assert_array_equal(copy_to_host(other), array, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_image_stores_four_channels_per_texel(opencl, dtype):
    batch, height, width, channels = shape = (2, 3, 5, 6)
    array = make_random_array(shape).astype(dtype)
    image = copy_to_device(array, IMAGES).mutable_data().memory
    assert image.shape == (width * 2, batch * height)
    texels = np.empty((*image.shape[::-1], 4), dtype)
    cl.enqueue_copy(opencl.queue, texels, image, origin=(0, 0), region=image.shape)
    for n, y, x, c in np.ndindex(batch, height, width, channels):
        assert texels[n * height + y, c // 4 * width + x, c % 4] == array[n, y, x, c]


def test_allocate_uses_buffer_beyond_image_limits():
    with override_properties(max_image_size=(4, 4)):
        assert isinstance(
            copy_to_device(make_random_array((1, 4, 4, 4)), IMAGES).mutable_data().memory, cl.Image
        )
        assert isinstance(
            copy_to_device(make_random_array((1, 4, 4, 5)), IMAGES).mutable_data().memory, cl.Buffer
        )


@each_storage
def test_slice_reads_and_writes_only_its_rows(target):
    array = make_random_array((4, 2, 3, 5))
    tensor = copy_to_device(array, target)
    np.testing.assert_array_equal(copy_to_host(tensor.slice(1, 3)), array[1:3])
    array[2:3] = 7
    tensor.slice(2, 3).copy_data_from(TensorLite.from_array(array[2:3]))
    np.testing.assert_array_equal(copy_to_host(tensor), array)


@each_storage
def test_storage_is_reused_until_too_small(target):
    tensor = copy_to_device(make_random_array((4, 2, 3, 5)), target)
    storage = tensor.mutable_data()
    tensor.resize((2, 2, 3, 5))
    assert tensor.mutable_data() is tensor.mutable_data(target="opencl") is storage
    with pytest.raises(StateError, match="copy_data_from"):
        np.asarray(tensor)
    tensor.resize((5, 2, 3, 5))
    assert tensor.mutable_data() is not storage and type(tensor.mutable_data()) is type(storage)
    assert isinstance(tensor.mutable_data(target="host"), np.ndarray)
