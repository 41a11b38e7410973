"""Building one kernel: its arguments, its constants, its grid and its epilogue."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lite.dtypes import FLOAT32, INT32, Array, DType
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.system.memory import ALIGNMENT
from lite_targets.codegen.epilogue import EpilogueEmitter, ScaledValue
from lite_targets.opencl.math import DeviceMath
from lite_targets.opencl.source import Index, Var, get_c_type
from lite_targets.opencl.tensors import TEXEL_LANES, Layout, Position, Tensor
from lite_targets.opencl.tiling import DeviceProperties, Tuning, select_vector_width

_MAX_VECTOR_WIDTH = 16


@dataclass(frozen=True)
class KernelConfig:
    """The settings that all kernels of a partition share."""

    device: DeviceProperties
    layouts: Mapping[Value, Layout]
    is_exact: bool
    half: bool


class VectorCoordinate(NamedTuple):
    """`width` channels, from `channel` on, at the position `indices`."""

    indices: Sequence[Index]
    channel: Index
    width: int


class KernelBuilder(DeviceMath):
    """Builds the kernel for a fusion group: an anchor node and its fused elementwise nodes."""

    def __init__(self, config: KernelConfig, fusion_group: Sequence[Node], tuning: Tuning) -> None:
        super().__init__(config.is_exact and not config.device.has_correct_rounding)
        self.config, self.device, self.tuning = config, config.device, tuning
        self.fusion_group = fusion_group
        self.node = fusion_group[0]
        self.result = fusion_group[-1].output
        self.arguments = {
            value: Tensor(self, config.layouts[value], f"t{index}")
            for index, value in enumerate([self.result, *list_operands(fusion_group)])
        }
        self.shape = self.arguments[self.result].layout.shape
        has_images = any(tensor.layout.is_image for tensor in self.arguments.values())
        self.max_width = TEXEL_LANES if has_images else self.device.vector_width
        self.constants = bytearray()
        self.grid_shape: tuple[int, ...] = ()
        self.group_width = 0
        self._constant_tensors: dict[object, Tensor] = {}

    def format_source(self) -> str:
        """Return the kernel's parameter list and body."""
        parameters = [
            tensor.format_parameter(v is self.result) for v, tensor in self.arguments.items()
        ]
        parameter_list = ", ".join(["global const uchar* restrict constants", *parameters])
        return "\n".join([f"({parameter_list}) {{", *self.lines, "}"])

    def emit_grid(self, *grid_shape: int, group_width: int = 0) -> list[Index]:
        """Set the grid to `grid_shape`, and return the work-item's index on each axis.

        A work-group has at most `group_width` items along the first axis, unless the tuning
        overrides it.
        """
        self.grid_shape = grid_shape
        self.group_width = self.tuning.group_width or group_width or self.tuning.group_size
        item_ids = [self.emit_value(f"get_global_id({axis})") for axis in range(len(grid_shape))]
        range_checks = (
            f"{item_id} >= {count}" for item_id, count in zip(item_ids, grid_shape, strict=True)
        )
        self.emit_line(f"if ({' || '.join(range_checks)}) return;")
        return [
            item_id if count > 1 else 0 for item_id, count in zip(item_ids, grid_shape, strict=True)
        ]

    def emit_vector_grid(
        self, shape: Sequence[int], max_width: int = _MAX_VECTOR_WIDTH
    ) -> VectorCoordinate:
        """Emit a grid with one work-item per vector of `shape`, and return its coordinate."""
        width = select_vector_width(min(max_width, self.max_width), shape[-1])
        block, position = self.emit_grid(math.ceil(shape[-1] / width), math.prod(shape[:-1]))
        return VectorCoordinate(Position(position, shape[:-1]), block * width, width)

    def add_constant(self, array: Array, key: object = None) -> Tensor:
        """Return `array` as a constant tensor, deduplicated by `key` or else by its contents."""
        key = (array.dtype, array.shape, array.tobytes()) if key is None else key
        if key not in self._constant_tensors:
            self.constants += bytes(-len(self.constants) % ALIGNMENT)
            pointer = (
                f"(global const {get_c_type(array.dtype)}*)(constants + {len(self.constants)})"
            )
            self._constant_tensors[key] = Tensor(
                self, Layout(array.shape or (1,), array.dtype), pointer
            )
            self.constants += np.ascontiguousarray(array).data
        return self._constant_tensors[key]

    def load_per_channel(self, values: Array, coordinate: VectorCoordinate) -> Var:
        """Load `values`, which has one element per channel or one per tensor.

        Even a scalar is loaded from memory, so layers that differ only in it share a kernel.
        """
        if values.size == 1:
            scalar = self.add_constant(values.ravel()).get_buffer_pixel().load(0, 1)
            return scalar.splat(coordinate.width)
        padded = np.concatenate([values, np.zeros(-len(values) % _MAX_VECTOR_WIDTH, values.dtype)])
        pixel = self.add_constant(padded).get_buffer_pixel()
        return pixel.load(coordinate.channel, coordinate.width)

    def get_tensor(self, value: Value) -> Tensor:
        """Return the tensor for `value`. Constants are stored dequantized."""
        if not value.is_constant:
            return self.arguments[value]
        return self._constant_tensors.get(value) or self.add_constant(value.get_real_data(), value)

    def load_stored(self, value: Value, coordinate: VectorCoordinate) -> Var:
        """Load the stored elements of `value`, broadcast to `coordinate`."""
        tensor, indices = self.get_tensor(value), coordinate.indices
        *outer, channels = tensor.layout.shape
        if not isinstance(indices, Position) or indices.shape != tuple(outer):
            trailing = indices[len(indices) - len(outer) :]
            indices = [
                0 if size == 1 else index for index, size in zip(trailing, outer, strict=True)
            ]
        if channels == 1:
            return tensor.get_pixel(indices).load(0, 1).splat(coordinate.width)
        return tensor.get_pixel(indices).load(coordinate.channel, coordinate.width)

    def load_real(self, value: Value, coordinate: VectorCoordinate) -> Var:
        """Load and dequantize `value` at `coordinate`."""
        return self.emit_dequantize(value, self.load_stored(value, coordinate), coordinate)

    def emit_dequantize(self, value: Value, stored: Var, coordinate: VectorCoordinate) -> Var:
        """Convert the `stored` elements of `value` to real values."""
        if not is_quantized_tensor(value):
            return stored
        return self.emit_scale(
            value, self.emit_subtract_zero_point(value, stored, coordinate), coordinate
        )

    def emit_subtract_zero_point(
        self, value: Value, quantized: Var, coordinate: VectorCoordinate
    ) -> Var:
        assert value.quantization
        return quantized - self.load_per_channel(value.quantization.zero_point, coordinate)

    def emit_scale(self, value: Value, centered: Var, coordinate: VectorCoordinate) -> Var:
        """Multiply `centered`, whose zero point is subtracted, by the scale of `value`."""
        assert value.quantization
        return centered.astype(FLOAT32) * self.load_per_channel(
            value.quantization.scale, coordinate
        )

    def emit_epilogue(
        self, coordinate: VectorCoordinate, computed: Var | ScaledValue[Var] | None = None
    ) -> None:
        """Evaluate the fused nodes on the anchor's result `computed`, if any, and store."""
        emitter = _VectorEmitter(self, coordinate)
        if computed is not None:
            emitter.results[self.node.output] = computed
        for node in self.fusion_group[len(emitter.results) :]:
            emitter.emit_node(node)
        result = emitter.results[self.result]
        if quantization := self.result.quantization:
            centered = emitter.emit_rounded(self.result).astype(INT32)
            result = centered + self.load_per_channel(quantization.zero_point, coordinate)
        assert isinstance(result, Var)
        self.arguments[self.result].get_pixel(coordinate.indices).store(coordinate.channel, result)


class _VectorEmitter(EpilogueEmitter[Var]):
    """Emits the epilogue of `kernel` for one vector. Limits are in each value's own dtype."""

    def __init__(self, kernel: KernelBuilder, coordinate: VectorCoordinate) -> None:
        super().__init__(kernel)
        self._kernel, self._coordinate = kernel, coordinate

    def load_real(self, value: Value) -> Var:
        return self._kernel.load_real(value, self._coordinate)

    def load_per_channel(self, constants: Array) -> Var:
        return self._kernel.load_per_channel(constants, self._coordinate)

    def get_zero_points(self, value: Value) -> Array:
        assert value.quantization
        return value.quantization.zero_point

    def get_type_limits(self, value: Value) -> tuple[Array, Array]:
        limits = np.iinfo(value.dtype)
        return np.array(limits.min), np.array(limits.max)

    def emit_clamp(self, x: Var, low: Var, high: Var, is_finite: bool) -> Var:
        x = self._kernel.emit_select(x > low, x, low)
        return self._kernel.emit_select(x < high, x, high)

    def emit_node(self, node: Node) -> None:
        super().emit_node(node)
        result = self.results[node.output]
        assert isinstance(result, Var)
        self.results[node.output] = emit_wraparound(result, node.output.real_dtype)


def emit_wraparound(x: Var, dtype: DType) -> Var:
    """Truncate `x` to the range of `dtype`. A Boolean mask becomes 0 or 1."""
    if dtype.kind == "b":
        return x & 1
    return x if dtype == FLOAT32 else x.astype(dtype).astype(INT32)


def is_quantized_tensor(value: Value) -> bool:
    """Return whether kernels load `value` as quantized integers."""
    return value.quantization is not None and not value.is_constant


def list_operands(fusion_group: Sequence[Node]) -> list[Value]:
    """Return the nonconstant tensors that `fusion_group` reads from memory."""
    produced = {node.output for node in fusion_group}
    consumed = dict.fromkeys(value for node in fusion_group for value in node.inputs)
    return [value for value in consumed if value not in produced and not value.is_constant]
