"""Rearranging weights so that no 16-bit sum of a `ChainDot` can overflow, whatever the input.

A local search permutes the input channels of each source block, separately for each lane. A weight
whose sum could still overflow becomes a residual, which the kernel multiplies in an extra part.
The permutation affects only the speed: `clip_to_safe` alone establishes exactness.
"""

import numpy as np

from lite.dtypes import INT16, Array
from lite_targets.cpu.compiler.isa.chain_dot import ChainDot

_MAX_SWAP_ROUNDS = 20


def find_unsafe_sums(dot: ChainDot, steps: Array) -> Array:
    """Return whether each sum of `steps`, `[count, depth]`, can overflow, as `[2, count]`."""
    magnitudes = dot.compute_magnitudes(steps.T[dot.get_sum_indices()])
    return (magnitudes.sum(2, INT16) > dot.max_magnitude).any(0)


def clip_to_safe(dot: ChainDot, weights: Array) -> Array:
    """Return the int16 `weights` clipped to int8, with zeros for those that could overflow a sum.

    The last axis has whole steps of `dot`. A sum loses its largest weights first, and never all.
    """
    steps = weights.clip(-128, 127).reshape(-1, dot.depth)
    sum_indices, step_indices = np.nonzero(find_unsafe_sums(dot, steps))
    positions = step_indices[:, None] * dot.depth + dot.get_sum_indices()[sum_indices]
    flat = steps.reshape(-1)
    while len(positions):
        magnitudes = dot.compute_magnitudes(flat[positions])
        is_excessive = magnitudes.sum(-1, keepdims=True) > dot.max_magnitude
        is_unsafe = is_excessive.any((0, 2))
        largest = (magnitudes * is_excessive).max(0).argmax(-1)[is_unsafe]
        positions = positions[is_unsafe]
        flat[positions[np.arange(len(positions)), largest]] = 0
    return flat.reshape(weights.shape)


def find_permutations(dot: ChainDot, blocks: Array) -> Array:
    """Return an order of the elements of each of `blocks`, `[count, vector, element]`.

    Each round exchanges a random element of an unsafe sum with the element of another sum that
    leaves the least excess over the limit, for all vectors together.
    """
    block_count, _, size = blocks.shape
    slots = (np.arange(0, size, dot.depth)[:, None, None] + dot.get_sum_indices()).ravel()
    sum_length, rng = dot.depth // 2, np.random.default_rng(0)
    # The blocks are on the last axis, so that NumPy's inner loops are long.
    magnitudes = dot.compute_magnitudes(blocks.transpose(1, 2, 0)[:, slots])
    magnitudes = np.ascontiguousarray(magnitudes.reshape(-1, size, block_count))
    orders, active = np.repeat(slots[:, None], block_count, 1), np.arange(block_count)

    def sum_excess(margins: Array) -> Array:
        return np.maximum(margins, 0).sum(0, INT16)

    for _ in range(_MAX_SWAP_ROUNDS):
        by_sum = magnitudes.reshape(len(magnitudes), -1, sum_length, len(active))
        margins = by_sum.sum(2, INT16) - dot.max_magnitude
        is_unsafe = (margins > 0).any(0)
        is_active = is_unsafe.any(0)
        if not is_active.any():
            break
        active, magnitudes, margins, is_unsafe = (
            x.compress(is_active, -1) for x in (active, magnitudes, margins, is_unsafe)
        )
        columns = np.arange(len(active))
        sum_index = (is_unsafe * rng.integers(1, 256, is_unsafe.shape, np.uint8)).argmax(0)
        first = sum_index * sum_length + rng.integers(0, sum_length, len(active))
        changes = magnitudes - magnitudes[:, first, columns][:, None]
        costs = (
            sum_excess(margins[:, sum_index, columns][:, None] + changes)
            + sum_excess(margins.repeat(sum_length, 1) - changes)
            - sum_excess(margins).repeat(sum_length, 0)
        )
        costs[np.arange(size)[:, None] // sum_length == sum_index] = np.iinfo(INT16).max
        second = costs.argmin(0)
        orders[[first, second], active] = orders[[second, first], active]
        magnitudes[:, [first, second], columns] = magnitudes[:, [second, first], columns]
    return orders[np.argsort(slots)].T
