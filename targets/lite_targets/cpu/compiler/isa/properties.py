"""The capabilities and the cost model of an instruction set."""

import copy
import functools
from typing import Self

import numpy as np

from lite.dtypes import UINT8, Array, DType
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.architectures.base import FLOAT16_FEATURE
from lite_targets.cpu.cpus import Cpu


class IsaProperties:
    """The parameters from which kernels choose their tiles. The defaults suit any vector unit."""

    lanes = 4
    """The number of 32-bit lanes in a vector register."""
    register_count = 16
    byte_dtype: DType = UINT8
    """The type of quantized tensors between layers, which is the type the dot product accepts."""

    is_bare_metal = False
    """Whether one thread runs without caches, so that buffers are planned for the least RAM."""
    buffer_alignment = ALIGNMENT
    """That of the rows of a buffer with a halo. A load may end up to twice this past a buffer."""
    has_fpu = True
    """If false, each float32 operation is a call of one of the compiler's helper functions."""
    has_lookup = False
    """Whether a table lookup is faster than a transcendental function such as `exp`."""
    has_fast_lookup = False
    """Whether a table lookup is faster than any arithmetic."""
    has_widening_subtract = False
    """Whether one instruction subtracts two vectors of bytes and widens the result."""
    has_float16_conversion = False
    """Whether instructions convert between float16 and float32."""
    has_slow_int_conversion = False
    """Whether converting a vector of int32 to float32 costs more than loading a vector."""
    can_overlap_loads = True
    """Whether loads issue in parallel with arithmetic."""
    can_pair_loads = False
    """Whether one instruction loads two vectors at a small offset from a base register."""
    has_prefetch = False
    """Whether to prefetch the next weights while the current ones are reused."""
    has_load_clustering = False
    """Whether LLVM hoists a load next to loads of nearby addresses, even if that causes spills."""

    load_cycles = 1.0
    """The cost of one load, in the units of `Dot.cycles`."""
    stream_cycles = 4.0
    """The additional cost of loading a vector of weights that is not in the L1 cache."""
    min_accumulator_count = 8
    """The number of independent accumulators that saturate the multipliers."""
    min_loop_length = 24
    """A loop body with fewer multiply-accumulates is unrolled, to amortize the loop overhead."""
    max_unrolled_macs = 256
    """The maximum number of multiply-accumulates in a fully unrolled tile."""
    max_weight_growth = 0.1
    """The fraction of a large model's size that weights in faster layouts may add."""

    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu

    def get_unpacked_order(self) -> Array:
        """Return the byte to which `Isa.quantize` narrows each lane of four registers."""
        return np.arange(4 * self.lanes)

    @property
    def has_float16_arithmetic(self) -> bool:
        """Whether float16 instructions were requested. `cpu` has their feature only then."""
        return FLOAT16_FEATURE in self.cpu.features

    @functools.cached_property
    def float16_isa(self) -> Self:
        """A copy for kernels with float16 accumulators, whose `lanes` fill 128 bits."""
        isa = copy.copy(self)
        isa.lanes = 8
        return isa
