"""`TensorLite`: a typed view of memory that is allocated lazily."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from lite.dtypes import FLOAT32, UINT8, Array, DType
from lite.errors import InputError, MemoryLimitError, OutOfRangeError, StateError
from lite.ir.quantization import Quantization
from lite.system.discovery import create_target
from lite.tensor.dims import DDimLite
from lite.tensor.lod import Lod, copy_lod, slice_lod
from lite.tensor.storage import HOST, Allocator, SharedBuffer, Storage

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class TensorVersion:
    """A `token` that is replaced whenever any tensor's shape, type, LoD or memory changes.

    A predictor compares it once per run to skip validating its tensors again.
    """

    __slots__ = ("token",)

    def __init__(self) -> None:
        self.token = object()


TENSOR_VERSION = TensorVersion()


class TensorLite:
    """A tensor with dimensions, an element type, a LoD, and memory on the host or a device."""

    __slots__ = ("_buffer", "_dims", "_dtype", "_lod", "_offset", "_size", "quantization")

    def __init__(
        self,
        dims: Iterable[int] = (),
        dtype: DTypeLike = FLOAT32,
        *,
        memory: Any = None,
        quantization: Quantization | None = None,
    ) -> None:
        """With `memory`, an array or a buffer, the tensor uses it in place and cannot grow."""
        self._dims, self._dtype, self.quantization = (
            DDimLite(dims),
            _check_dtype(dtype),
            quantization,
        )
        self._buffer = SharedBuffer(None if memory is None else Storage.from_buffer(memory))
        self._lod: Lod = []
        self._offset = self._size = 0
        if memory is not None:
            self._reserve_storage(HOST, self)

    @staticmethod
    def from_array(array: Any) -> TensorLite:
        """Return a tensor over the memory of `array`, a contiguous array or DLPack producer."""
        array = array if isinstance(array, np.ndarray) else np.from_dlpack(array)
        return TensorLite(array.shape, array.dtype, memory=array)

    def __repr__(self) -> str:
        return f"TensorLite({self._dims}, {self._dtype}, target={self.target!r})"

    @property
    def dims(self) -> DDimLite:
        return self._dims

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def target(self) -> str:
        """The location of the memory: `host`, or the name of a device target."""
        return self._buffer.storage.target if self._buffer.storage else HOST

    @property
    def offset(self) -> int:
        """The byte offset of the first element in the buffer."""
        return self._offset

    @property
    def memory_size(self) -> int:
        """The last requested size in bytes; 0 before the first `mutable_data`."""
        return self._size

    @property
    def lod(self) -> Lod:
        return copy_lod(self._lod)

    @lod.setter
    def lod(self, levels: Iterable[Iterable[int]]) -> None:
        self._lod = copy_lod(levels)
        TENSOR_VERSION.token = object()

    def resize(self, dims: Iterable[int]) -> None:
        """Set the dimensions to `dims`. Memory is allocated by the next `mutable_data`."""
        if (new := DDimLite(dims)) != self._dims:
            self._dims = new
            TENSOR_VERSION.token = object()

    def mutable_data(
        self, dtype: DTypeLike | None = None, target: str | Allocator | None = None
    ) -> Any:
        """Return the elements as a NumPy view, or the `Storage` if they are on a device.

        `dtype` and `target` change the element type and the location. Memory is allocated only on
        growth or a change of target, and the contents are then unspecified.
        """
        if dtype is not None and _check_dtype(dtype) != self._dtype:
            self._dtype = _check_dtype(dtype)
            TENSOR_VERSION.token = object()
        storage = self._reserve_storage(target, self)
        return storage if storage.array is None else self.data

    @property
    def data(self) -> Array:
        """The elements as a NumPy view."""
        if self._get_storage().array is None:
            raise StateError(f"the tensor is on {self.target}: use copy_data_from to read it")
        return self._read_bytes().view(self._dtype).reshape(self._dims)

    def share_data_with(self, other: TensorLite) -> None:
        """Use the buffer of `other`, and copy its metadata."""
        self._copy_metadata(other)
        self._buffer, self._offset, self._size = other._buffer, other._offset, other._size

    def copy_data_from(self, other: TensorLite) -> None:
        """Copy the elements and metadata of `other` into this tensor, on this tensor's target."""
        contents = other._read_bytes()
        storage = self._reserve_storage(None, other)
        storage.write(self._offset, contents)
        self._copy_metadata(other)

    def slice(self, begin: int, end: int) -> TensorLite:
        """Return a view of the rows `[begin, end)` of axis 0."""
        if not self._dims or not 0 <= begin <= end <= self._dims[0]:
            raise OutOfRangeError(f"rows {begin} to {end} are outside {self._dims}")
        self._get_storage()
        row_bytes = self._dims.count(1, len(self._dims)) * self._dtype.itemsize
        view = TensorLite()
        view.share_data_with(self)
        view._dims = DDimLite((end - begin, *self._dims[1:]))
        view._lod = slice_lod(self._lod, begin, end)
        view._offset, view._size = self._offset + begin * row_bytes, (end - begin) * row_bytes
        return view

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        data = self.data
        if copy is False and dtype is not None and np.dtype(dtype) != self._dtype:
            raise InputError(f"{self._dtype} elements cannot be seen as {dtype} without a copy")
        return data.astype(self._dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.data.__dlpack_device__()

    def _count_bytes(self) -> int:
        return self._dims.production() * self._dtype.itemsize

    def _get_storage(self) -> Storage:
        storage = self._buffer.storage
        has_capacity = storage is not None and self._offset + self._count_bytes() <= storage.size
        if not (storage and has_capacity and storage.can_hold(self._dims, self._dtype)):
            raise StateError(f"the tensor has no memory for {self._dims}: call mutable_data first")
        return storage

    def _read_bytes(self) -> Array:
        return self._get_storage().read(self._offset, self._count_bytes())

    def _copy_metadata(self, other: TensorLite) -> None:
        self._dims, self._dtype, self.quantization = other._dims, other._dtype, other.quantization
        self.lod = other._lod

    def _reserve_storage(self, target: str | Allocator | None, template: TensorLite) -> Storage:
        """Return storage for the elements of `template`, on `target` or else the current one."""
        storage, size = self._buffer.storage, template._count_bytes()
        if (
            storage is None
            or storage.size < self._offset + size
            or target not in (None, storage.target, storage.allocator)
            or not storage.can_hold(template._dims, template._dtype)
        ):
            storage = self._reallocate_storage(target, template)
        self._size = size
        return storage

    def _reallocate_storage(self, target: str | Allocator | None, template: TensorLite) -> Storage:
        old, size = self._buffer.storage, self._offset + template._count_bytes()
        if old and old.is_borrowed and old.size < size:
            raise MemoryLimitError(
                f"the tensor needs {size:,} bytes, but the memory that it borrows has {old.size:,}"
            )
        if target in (None, self.target):
            target = old.allocator if old else None
        elif isinstance(target, str):
            target = None if target == HOST else create_target(target)
        request = ((size,), UINT8) if self._offset else (template._dims, template._dtype)
        new = (
            target.allocate(*request) if isinstance(target, Allocator) else Storage.from_size(size)
        )
        if old and old.target == new.target == HOST and old.size >= size:
            return old  # The target uses host memory, and the existing block is large enough.
        if old and old.is_borrowed:
            raise InputError(f"a tensor over borrowed memory cannot move to {new.target}")
        self._buffer.storage = new
        TENSOR_VERSION.token = object()
        return new


def _check_dtype(dtype: DTypeLike) -> DType:
    checked = np.dtype(dtype)
    if checked.kind not in "biuf" or not checked.isnative:
        raise InputError(f"a tensor cannot hold elements of type {checked}")
    return checked
