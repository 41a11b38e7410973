"""Block quantization of the dense layers of a graph whose weights are already in memory."""

import functools
import math

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.block_dense import BlockDense
from lite.ops.elementwise import Clip
from lite.ops.linear import Dense
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.block_weights import BlockWeights
from lite_converter.frontends.common.deferred_weights import Matrix
from lite_converter.quantize.blocks.rounding import BlockFormat, encode_chunks, round_blocks

# With its largest weight in this range, a matrix loses nothing noticeable to float16 scales.
_FLOAT16_MAGNITUDES = (2.0**-6, 2.0**15)


def has_float_block_input(node: Node) -> bool:
    """Return whether `node` multiplies block-quantized weights by an unrounded input."""
    return isinstance(node.op, BlockDense) and not node.op.quantizes_input


class BlockLayerRewriter:
    """Emits integer layers to `builder`. Matrices below `min_int4_size` get 8 bits, others 4."""

    def __init__(self, builder: Builder, min_int4_size: int) -> None:
        self._builder, self._min_int4_size = builder, min_int4_size
        self._get_weights = functools.cache(self._round_weights)

    def _round_weights(self, value: Value) -> BlockWeights:
        weights, (low, high) = value.get_real_data(), _FLOAT16_MAGNITUDES
        block_format = BlockFormat(
            8 if weights.size < self._min_int4_size else 4,
            scale_dtype=FLOAT16 if low <= np.abs(weights).max() <= high else FLOAT32,
        )
        matrix = Matrix.from_array(value.name, weights)
        return encode_chunks(matrix, lambda rows: round_blocks(rows, block_format))

    def emit_layer(self, node: Node) -> Value:
        """Emit the replacement of the dense layer `node`."""
        b, op, (x, weights, bias) = self._builder, node.op, node.inputs
        assert isinstance(op, Dense)
        real_bias = b.add_constant(bias.get_real_data())
        result = self._get_weights(weights).build_matmul(b, x, real_bias, quantizes_input=True)
        is_unclipped = (op.low, op.high) == (-math.inf, math.inf)
        return result if is_unclipped else b.add_op(Clip(op.low, op.high), result)
