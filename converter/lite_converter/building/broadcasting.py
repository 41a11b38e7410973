"""Choosing the size of an axis along which dynamic dimensions broadcast.

Either of two unrelated dimensions may be 1 in a run, so the result is an expression of both. That
expression absorbs its operands when it meets them again, so it does not grow through a network.
The choice affects only which inputs are accepted: `Broadcast` guards every operand against it.
"""

from collections import ChainMap, Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lite.ir.extent import (
    Dim,
    Extent,
    Symbol,
    broadcast_dims,
    evaluate_dim,
    get_bounds,
    get_symbols,
)

# Every remainder of the usual total strides, and the usual fixed sizes.
_SAMPLE_SIZES = (*range(33, 97), 128, 224, 256, 384, 512, 1024, 4096)
# The result has each operand twice, and their product.
_MAX_OPERAND_TEXT_LENGTH = 300

type BroadcastSite = tuple[tuple[str, int], int]
"""A source node's name with an axis from the end, and the index among the broadcasts there."""


class BroadcastPair(NamedTuple):
    """Two dynamic dimensions that first broadcast against each other at `site`."""

    site: BroadcastSite
    operands: tuple[Dim, Dim]


@dataclass(frozen=True)
class DimBroadcaster:
    """The broadcast dimensions of one graph."""

    dominant_operands: Mapping[BroadcastSite, int] = field(default_factory=dict)
    """The index of the operand that a later node requires the result to equal."""
    pairs: dict[Dim, BroadcastPair] = field(default_factory=dict)
    """The operands of each result."""
    _members: dict[Dim, frozenset[Dim]] = field(default_factory=dict)
    _results: ChainMap[frozenset[Dim], Dim] = field(default_factory=ChainMap)
    _site_counts: Counter[tuple[str, int]] = field(default_factory=Counter)
    _representatives: dict[frozenset[Symbol], list[Dim]] = field(default_factory=dict)

    def create_nested(self) -> DimBroadcaster:
        """Return the broadcaster of a subgraph, whose results may use symbols local to it."""
        return replace(self, _results=self._results.new_child())

    def broadcast_dims(
        self, dims: Sequence[Dim], node_axis: tuple[str, int], bind_dim: Callable[[Dim], Dim]
    ) -> list[Dim]:
        """Return the size to which each of `dims`, the operands' sizes on one axis, is repeated.

        A size that needs no repetition at run time is unchanged. `bind_dim` returns a symbol that
        equals its argument.
        """
        candidates = list(dict.fromkeys(dim for dim in dims if dim != 1))
        if len(candidates) < 2:
            return list(dims)
        if fixed_dims := [dim for dim in candidates if not can_be_one(dim)]:
            result = min(fixed_dims, key=lambda dim: isinstance(dim, Extent))
        else:
            result = candidates[0]
            for dim in candidates[1:]:
                self._site_counts[node_axis] += 1
                site = (node_axis, self._site_counts[node_axis])
                result = self._broadcast_pair(BroadcastPair(site, (result, dim)), bind_dim)
        members = self._get_members(result)
        return [
            result if dim != 1 and can_be_one(dim) and self._get_members(dim) != members else dim
            for dim in dims
        ]

    def _broadcast_pair(self, pair: BroadcastPair, bind_dim: Callable[[Dim], Dim]) -> Dim:
        members = self._get_members(pair.operands[0]) | self._get_members(pair.operands[1])
        for operand in pair.operands:
            if self._get_members(operand) == members:
                return operand
        if members not in self._results:
            if pair.site in self.dominant_operands:
                result = pair.operands[self.dominant_operands[pair.site]]
            else:
                a, b = (
                    bind_dim(dim) if len(str(dim)) > _MAX_OPERAND_TEXT_LENGTH else dim
                    for dim in pair.operands
                )
                result = broadcast_dims(a, b)
                self._members.setdefault(result, members)
                self.pairs.setdefault(result, pair)
            self._results[members] = result
        return self._results[members]

    def _get_members(self, dim: Dim) -> frozenset[Dim]:
        """Return the dimensions that `dim` is the broadcast of, which may be only itself.

        Expressions of the same symbols that agree at ordinary sizes, such as the two sides of a
        skip connection, count as one. They must be equal, so that the layers around them fuse.
        """
        if dim not in self._members:
            known_dims = self._representatives.setdefault(frozenset(get_symbols(dim)), [])
            representative = next((x for x in known_dims if _can_be_equal(x, dim)), dim)
            if representative is dim:
                known_dims.append(dim)
            self._members[dim] = frozenset([representative])
        return self._members[dim]


def can_be_one(dim: Dim) -> bool:
    """Return whether the bounds of `dim` include 1."""
    low, high = get_bounds(dim)
    return low <= 1 <= high


def _can_be_equal(a: Dim, b: Dim) -> bool:
    """Return whether `a` equals `b`, which has the same symbols, at any of `_SAMPLE_SIZES`."""
    symbols = get_symbols(a)
    samples = ({x.name: min(max(size, x.low), x.high) for x in symbols} for size in _SAMPLE_SIZES)
    return any(evaluate_dim(a, sizes) == evaluate_dim(b, sizes) for sizes in samples)
