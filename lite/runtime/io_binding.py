"""Binding callers' tensors to a model's inputs and outputs, for local and remote predictors."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from lite.dtypes import Array
from lite.errors import InputError, MissingArgumentError, StateError, UnsupportedError
from lite.ir.spec import TensorSpec, get_tensor_index
from lite.runtime.input_checks import make_mismatch_error
from lite.tensor.lod import check_lod
from lite.tensor.tensor import TENSOR_VERSION, TensorLite

Tensors: TypeAlias = Sequence[TensorLite | Array]


class IoTensors:
    """The tensors that a predictor's `zero_copy_run` reads and writes."""

    version = TENSOR_VERSION

    def __init__(self, input_specs: Sequence[TensorSpec], output_specs: Sequence[TensorSpec]):
        self._input_specs, self._output_specs = input_specs, output_specs
        self.inputs = [create_tensor(spec) for spec in input_specs]
        self.outputs = [create_tensor(spec) for spec in output_specs]

    def get_input(self, key: int | str) -> TensorLite:
        """Return the input tensor with the index, name or alias `key`."""
        return self.inputs[get_tensor_index(self._input_specs, key, "input")]

    def get_output(self, key: int | str) -> TensorLite:
        """Return the output tensor with the index, name or alias `key`."""
        return self.outputs[get_tensor_index(self._output_specs, key, "output")]

    def check_inputs(self) -> None:
        """Raise unless every input tensor has host memory and a valid LoD."""
        for index, (spec, tensor) in enumerate(zip(self._input_specs, self.inputs, strict=True)):
            try:
                tensor.data  # noqa: B018
            except StateError as error:
                raise MissingArgumentError(f"input {index} ({spec.name!r}): {error}") from None
            check_tensor_lod(index, spec, tensor)


def check_tensor_lod(index: int, spec: TensorSpec, tensor: TensorLite | Array) -> None:
    """Raise if `tensor`, the input `index`, has a LoD that does not match its rows."""
    if isinstance(tensor, TensorLite) and (lod := tensor.lod):
        if not tensor.dims:
            raise InputError(f"input {index} ({spec.name!r}) has a LoD but no rows")
        check_lod(lod, tensor.dims[0])


def create_tensor(spec: TensorSpec, memory: Any = None) -> TensorLite:
    """Return a tensor for `spec` over `memory`, with each dynamic dimension set to 0."""
    dims = [dim if isinstance(dim, int) else 0 for dim in spec.shape]
    return TensorLite(dims, spec.dtype, memory=memory, quantization=spec.quantization)


def allocate_tensors(spec: TensorSpec, memory: Any, pipeline_depth: int | None) -> Any:
    """Return an allocated tensor for `spec`, or a list of `pipeline_depth` of them.

    `memory` is None, a block of the caller's memory, or a list of `pipeline_depth` blocks.
    """
    if pipeline_depth is None:
        tensor = create_tensor(spec, memory)
        tensor.mutable_data()
        return tensor
    blocks = [None] * pipeline_depth if memory is None else list(memory)
    if pipeline_depth < 1 or len(blocks) != pipeline_depth:
        raise InputError(
            f"a pipeline of depth {pipeline_depth} cannot use {len(blocks)} blocks of memory"
        )
    return [allocate_tensors(spec, block, None) for block in blocks]


def get_host_array(role: str, index: int, tensor: TensorLite | Array) -> Array:
    """Return the elements of `tensor` without a copy, after checking that kernels can use them."""
    array = tensor.data if isinstance(tensor, TensorLite) else tensor
    if not isinstance(array, np.ndarray):
        raise UnsupportedError(
            f"{role} {index} must be a TensorLite or a NumPy array, got {type(array).__name__}"
        )
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise InputError(f"{role} {index} is used in place, so it must be contiguous and aligned")
    return array


def prepare_output_array(
    index: int, spec: TensorSpec, shape: tuple[int, ...], tensor: TensorLite | Array
) -> Array:
    """Return the array of `tensor`, the output `index`, after resizing a dynamic one to `shape`.

    It must match `spec` and be writable.
    """
    if isinstance(tensor, TensorLite):
        if not spec.is_static:
            tensor.resize(shape)
        tensor.mutable_data()
    array = get_host_array("output", index, tensor)
    if (array.dtype, array.shape) != (spec.dtype, shape):
        raise make_mismatch_error("output", index, spec.replace(shape=shape), array)
    if not array.flags.writeable:
        raise InputError(f"output {index} ({spec.name!r}) is read-only")
    return array


def prepare_output_arrays(
    specs: Sequence[TensorSpec],
    shapes: Sequence[tuple[int, ...] | None],
    outputs: Tensors,
    input_arrays: Sequence[Array],
) -> list[Array | None]:
    """Apply `prepare_output_array` to those of `outputs` whose entry in `shapes` is not None.

    Each must overlap neither `input_arrays` nor another output.
    """
    arrays: list[Array | None] = []
    for index, (spec, shape, tensor) in enumerate(zip(specs, shapes, outputs, strict=True)):
        array = None if shape is None else prepare_output_array(index, spec, shape, tensor)
        for other in () if array is None else (*input_arrays, *arrays):
            if other is not None and np.may_share_memory(array, other):
                raise InputError(f"output {index} ({spec.name!r}) overlaps another tensor")
        arrays.append(array)
    return arrays
