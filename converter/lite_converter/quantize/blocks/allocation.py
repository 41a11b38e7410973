"""Choosing the format of each matrix of a 4-bit model.

Most get 4 bits. These get more, because their errors change the output the most:

- the output layer, whose errors no later layer attenuates;
- the last layers before it, and the first ones;
- layers whose input is far larger at one position than at the others. They write the massive
  activations that a transformer keeps at its first token, through a few very large weights.

The total stays below that of GGUF's Q4_0: 4.5 bits a weight, and 6.5 or more in the output layer.
"""

import numpy as np

from lite.dtypes import Array
from lite.ir.graph import Graph
from lite_converter.frontends.common.deferred_weights import DeferredDense, Matrix
from lite_converter.quantize.blocks.rewriting import get_matrix, group_layers
from lite_converter.quantize.blocks.rounding import BlockFormat

DEFAULT_FORMAT = BlockFormat(4)

_OUTPUT_FORMAT, _SENSITIVE_FORMAT = BlockFormat(5, 64), BlockFormat(6)
_MAX_OUTPUT_BITS = 6.25
# The fractions of the weights, at each end of the model, that count as its last and first layers.
_LAST_FRACTION, _FIRST_FRACTION = 0.06, 0.035
_MASSIVE_NORM_RATIO = 20


class FormatAllocator:
    """Assigns formats to the matrices of the deferred layers of `graph`."""

    def __init__(self, graph: Graph) -> None:
        *groups, (*_, output) = dict.fromkeys(
            tuple(map(get_matrix, group))
            for node, group in group_layers(graph).items()
            if isinstance(node.op, DeferredDense)
        )
        can_fill_blocks = output.shape[1] % _OUTPUT_FORMAT.block_size == 0
        self._formats = {output: _OUTPUT_FORMAT if can_fill_blocks else BlockFormat(5)}
        self._spare_bits = (_MAX_OUTPUT_BITS - self._formats[output].bits_per_weight) * output.size
        sizes = np.array([sum(matrix.size for matrix in group) for group in groups])
        for step, fraction in ((-1, _LAST_FRACTION), (1, _FIRST_FRACTION)):
            count = np.count_nonzero(sizes[::step].cumsum() <= fraction * sizes.sum())
            for group in groups[::step][:count]:
                self._promote(group)

    def _promote(self, group: tuple[Matrix, ...]) -> None:
        """Give more bits to the matrices of `group`, if the spare bits suffice."""
        matrices = [matrix for matrix in group if matrix not in self._formats]
        extra_bits = _SENSITIVE_FORMAT.bits_per_weight - DEFAULT_FORMAT.bits_per_weight
        if (cost := extra_bits * sum(matrix.size for matrix in matrices)) <= self._spare_bits:
            self._spare_bits -= cost
            self._formats |= dict.fromkeys(matrices, _SENSITIVE_FORMAT)

    def observe_inputs(self, group: tuple[Matrix, ...], inputs: Array) -> None:
        """Adapt the format of `group` to its `inputs`, which have a row for each token."""
        norms = np.linalg.norm(inputs, axis=1)
        if norms.max() > _MASSIVE_NORM_RATIO * np.median(norms):
            self._promote(group)

    def get_format(self, matrix: Matrix) -> BlockFormat:
        return self._formats.get(matrix, DEFAULT_FORMAT)
