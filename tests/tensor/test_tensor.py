import numpy as np
import pytest

import lite
from lite import Quantization, TensorLite
from lite.tensor.storage import Storage


def get_address(array):
    return array.ctypes.data


def make_iota_tensor(dims, dtype=np.int32):
    tensor = TensorLite(dims, dtype)
    tensor.mutable_data().flat = range(tensor.dims.production())
    return tensor


@pytest.fixture
def device(monkeypatch):
    """A target whose memory the host cannot see."""

    class Remote(Storage):
        target = "remote"

        def read(self, offset, size):
            return self.contents[offset : offset + size].copy()

        def write(self, offset, contents):
            self.contents[offset : offset + contents.size] = contents

    class RemoteTarget(lite.Target):
        def allocate(self, dims, dtype):
            size = dims.production() * dtype.itemsize
            storage = Remote(None, size)
            storage.allocator, storage.contents = self, np.zeros(size, np.uint8)
            return storage

    monkeypatch.setattr("lite.tensor.tensor.create_target", lambda name: RemoteTarget())


def test_tensor_has_slots_and_allocates_lazily():
    tensor = TensorLite([2, 3])
    assert not hasattr(tensor, "__dict__")
    assert (tensor.memory_size, tensor.offset, tensor.target, tensor.lod) == (0, 0, "host", [])
    with pytest.raises(lite.StateError, match="mutable_data"):
        np.asarray(tensor)


def test_resize_changes_only_dims():
    tensor = make_iota_tensor([2, 3])
    before = get_address(tensor.data)
    tensor.resize([3, 2])
    assert (tensor.memory_size, get_address(tensor.data)) == (24, before)
    assert tensor.data.tolist() == [[0, 1], [2, 3], [4, 5]]


def test_mutable_data_reallocates_only_on_growth():
    tensor = TensorLite([100])
    first = tensor.mutable_data()
    tensor.resize([10])
    assert get_address(tensor.mutable_data(np.int64)) == get_address(first)
    assert (tensor.dtype, tensor.memory_size) == (np.int64, 80)
    tensor.resize([51])
    assert get_address(tensor.mutable_data()) != get_address(first)


def test_mutable_data_reallocates_on_target_change(device):
    tensor = make_iota_tensor([4])
    storage = tensor.mutable_data(target="remote")
    assert tensor.target == "remote"
    assert tensor.mutable_data() is storage
    assert tensor.mutable_data(target="host").shape == (4,)


def test_borrowed_memory_is_used_in_place_and_cannot_grow():
    memory = bytearray(16)
    tensor = TensorLite([4], np.uint32, memory=memory)
    tensor.mutable_data()[1] = 7
    assert memory[4] == 7
    tensor.resize([5])
    with pytest.raises(lite.MemoryLimitError, match=r"20 bytes.*has 16"):
        tensor.mutable_data()


def test_share_data_with_preserves_offset_and_dtype():
    source = make_iota_tensor([4, 2], np.int16)
    source.lod = [[0, 1, 4]]
    view, alias = source.slice(1, 4), TensorLite()
    alias.share_data_with(view)
    assert (alias.dtype, alias.offset, alias.dims, alias.lod) == (np.int16, 4, (3, 2), [[0, 3]])
    assert get_address(alias.data) == get_address(source.data[1:])


def test_shared_tensors_observe_reallocation():
    source, alias = make_iota_tensor([2]), TensorLite()
    alias.share_data_with(source)
    source.resize([1000])
    source.mutable_data()[:] = 9
    assert alias.data.tolist() == [9, 9]


def test_copy_data_from_is_deep_and_applies_both_offsets():
    source, destination = make_iota_tensor([4, 2]), make_iota_tensor([3, 2])
    source.quantization = Quantization.from_scale(0.5)
    view = destination.slice(1, 3)
    view.copy_data_from(source.slice(2, 4))
    source.mutable_data()[...] = 0
    assert destination.data.tolist() == [[0, 1], [4, 5], [6, 7]]
    assert view.quantization == source.quantization


def test_copy_data_from_crosses_targets(device):
    source, remote, host_copy = make_iota_tensor([3, 2]), TensorLite([1]), TensorLite()
    source.lod = [[0, 1, 3]]
    remote.mutable_data(target="remote")
    remote.copy_data_from(source)
    host_copy.copy_data_from(remote.slice(1, 3))
    assert (remote.target, host_copy.target, host_copy.lod) == ("remote", "host", [[0, 2]])
    assert host_copy.data.tolist() == [[2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("rows", "lod"),
    [
        ((0, 7), [[0, 2, 3], [0, 2, 5, 7]]),
        ((2, 7), [[0, 1, 2], [0, 3, 5]]),
        ((5, 7), [[0, 1], [0, 2]]),
        ((1, 3), [[0, 2], [0, 1, 2]]),
    ],
)
def test_slice_rebases_every_lod_level(rows, lod):
    tensor = make_iota_tensor([7, 1])
    tensor.lod = [[0, 2, 3], [0, 2, 5, 7]]
    view = tensor.slice(*rows)
    assert (view.lod, view.data.ravel().tolist()) == (lod, list(range(*rows)))
    assert np.shares_memory(view.data, tensor.data)


@pytest.mark.parametrize("rows", [(-1, 2), (2, 1), (0, 4)])
def test_slice_rejects_out_of_range_rows(rows):
    with pytest.raises(lite.OutOfRangeError):
        make_iota_tensor([3]).slice(*rows)


def test_numpy_and_dlpack_views_share_memory():
    tensor = make_iota_tensor([2, 3])
    assert (
        get_address(np.asarray(tensor))
        == get_address(np.from_dlpack(tensor))
        == get_address(tensor.data)
    )
    assert get_address(TensorLite.from_array(tensor).data) == get_address(tensor.data)
    assert not np.shares_memory(np.array(tensor), tensor.data)
    assert np.asarray(tensor, np.float64).dtype == np.float64
