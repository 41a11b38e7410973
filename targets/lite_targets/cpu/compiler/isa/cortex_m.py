"""Arm's microcontrollers: Thumb-1, Thumb-2, the DSP extension and Helium."""

import math

import numpy as np

from lite.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, Array, DType
from lite_targets.cpu.compiler.codegen.square_root import emit_integer_sqrt
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg, concat_vectors
from lite_targets.cpu.compiler.isa.base import ChannelBroadcast, Isa, register_isa
from lite_targets.cpu.compiler.isa.dot import Dot, WideningDot, is_in_int8_range
from lite_targets.cpu.compiler.isa.patch_dot import (
    DualDot,
    HeliumDot,
    InPlaceDualDot,
    PackedDualDot,
    PatchDot,
)
from lite_targets.cpu.cpus import Cpu

# Adding `ROUNDING_BIAS` rounds correctly up to this magnitude.
_MAX_ROUNDED_MAGNITUDE = 2.0**22 - 1024


@register_isa("thumb")
class Thumb1(Isa):
    """ARMv6-M, which has eight general registers and no unaligned accesses."""

    lanes, register_count, min_accumulator_count, max_unrolled_macs = 1, 8, 1, 16
    byte_dtype = INT8
    is_bare_metal, buffer_alignment = True, 16
    can_overlap_loads = False
    has_lookup = has_fast_lookup = True
    depthwise_tile = (3, 1)
    """The most pixels of a depthwise tile, and the number of its weights that are in registers."""

    def __init__(self, cpu: Cpu) -> None:
        super().__init__(cpu)
        self.has_fpu = "fpu" in cpu.features

    def get_function_attributes(self) -> list[str]:
        return []

    def select_integer_dot(self, weights: Array, depthwise: bool) -> Dot:
        """This serves the layers whose patches or windows are too large for the other kernels."""
        dot = WideningDot(self)
        dot.weight_dtype = INT8 if is_in_int8_range(weights) else INT16
        return dot

    def list_patch_dots(self, weights: Array) -> list[PatchDot]:
        """Return the dot products that are exact for `weights`, whose zero point is subtracted."""
        offset = -int(weights.min())
        fits_byte = int(weights.max()) + offset <= 255
        return [PatchDot(offset, self.register_count)] if fits_byte else []

    def clamp_to_int16_range(self, scaled: Reg, max_abs: float) -> Reg:
        """These cores saturate from 32 bits, so only the limit of rounding requires a clamp."""
        if max_abs < _MAX_ROUNDED_MAGNITUDE:
            return scaled
        return super().clamp_to_int16_range(scaled, math.inf)

    def sqrt(self, x: Reg) -> Reg:
        if self.has_fpu and x.dtype == FLOAT32:
            return super().sqrt(x)
        return x.emit.call_outlined("sqrt", emit_integer_sqrt, x)

    def emit_lookup(self, indices: Reg, table: Pointer) -> Reg:
        offsets = (indices.extract_lane(lane).astype(INT32) for lane in range(indices.lanes))
        return concat_vectors([(table + offset).load(UINT8, 1) for offset in offsets])


@register_isa("thumb2")
class Thumb2(Thumb1):
    """ARMv7-M."""

    register_count, depthwise_tile = 14, (6, 3)


@register_isa("dsp")
class ThumbDsp(Thumb2):
    """The DSP extension, which multiplies pairs of halfwords."""

    def list_patch_dots(self, weights: Array) -> list[PatchDot]:
        if not is_in_int8_range(weights):
            return super().list_patch_dots(weights)
        dots = [DualDot(), *([PackedDualDot()] if PackedDualDot.is_exact_for(weights) else [])]
        return [*dots, *map(InPlaceDualDot, dots)]


@register_isa("mve")
class Helium(Thumb2):
    """The M-profile vector extension, with floating point. It has eight vector registers."""

    lanes, register_count, min_accumulator_count, depthwise_tile = 4, 8, 2, (4, 3)

    def list_patch_dots(self, weights: Array) -> list[PatchDot]:
        return [HeliumDot()] if is_in_int8_range(weights) else []

    def quantize(
        self,
        scaled: Reg,
        max_abs: float,
        zero_points: Array,
        dtype: DType,
        broadcast_channels: ChannelBroadcast,
    ) -> tuple[Reg, Array]:
        """Saturate each 32-bit lane into its lowest byte, which a narrowing store writes."""
        emit, parts = scaled.emit, []
        zero, is_unsigned = (emit.make_literal(x, INT32) for x in (0, dtype == UINT8))
        clamped = self.clamp_to_int16_range(scaled, max_abs)
        for part, offset in zip(
            clamped.split(4), broadcast_channels(zero_points).split(4), strict=True
        ):
            part = emit.call_intrinsic("llvm.arm.mve.vcvtn.v4i32.v4f32", INT32, 4, zero, part)
            part += offset
            for narrow_dtype, flag in ((INT16, zero), (INT8, is_unsigned)):
                target = part.view(narrow_dtype)
                name = f"llvm.arm.mve.vqmovn.{target.type_suffix}.{part.type_suffix}"
                operands = (target, part, flag, zero, zero)
                part = emit.call_intrinsic(name, narrow_dtype, target.lanes, *operands)
            parts.append(part.view(INT32))
        quantized = concat_vectors(parts).astype(dtype).extract_lanes(0, scaled.lanes)
        return quantized, np.arange(scaled.lanes)
