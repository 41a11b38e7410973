"""The symbols that the nodes of a graph define from data, and what each one stands for."""

from collections import ChainMap
from collections.abc import Hashable

from lite.ir.extent import UNBOUNDED, Dim, Extent, Symbol, get_symbols, make_dynamic_dim


class SymbolTable:
    """The symbols that are visible in one graph, whose enclosing graph has the table `parent`."""

    def __init__(self, parent: SymbolTable | None = None) -> None:
        self._indices: dict[Symbol, int] = parent._indices if parent else {}
        self._first_local_index = len(self._indices)
        self.definitions: ChainMap[Hashable, Dim] = (
            parent.definitions.new_child() if parent else ChainMap()
        )
        """The symbol of each element or expression that already has one."""
        self.signed_parts: set[Symbol] = parent.signed_parts if parent else set()
        """The symbols that are the positive or the negative part of a signed element."""

    def create_symbol(self, low: int, high: int) -> Extent:
        """Return a new dimension in `[low, high]`."""
        index = len(self._indices)
        symbol = Symbol(f"dim#{index + 1}", low, max(min(high, UNBOUNDED), low))
        self._indices[symbol] = index
        return make_dynamic_dim(*symbol)

    def is_local(self, dim: Dim) -> bool:
        """Return whether `dim` uses a symbol that was created after this table."""
        return any(self._indices.get(x, -1) >= self._first_local_index for x in get_symbols(dim))

    def has_signed_part(self, dim: Dim) -> bool:
        """Return whether `dim` uses one of `signed_parts`."""
        return not self.signed_parts.isdisjoint(get_symbols(dim))
