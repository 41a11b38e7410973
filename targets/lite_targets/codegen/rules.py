"""The registry that maps operator classes to a target's lowering rules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from lite.ir.operator import Node, Operator

LowerFunction = TypeVar("LowerFunction", bound=Callable[..., None])

SupportCheck: TypeAlias = Callable[[Node], str | None]
"""Returns the reason why a rule does not support a node, or None if it does."""


@dataclass(frozen=True)
class Rule(Generic[LowerFunction]):
    """A function that generates code for an operator, and the conditions under which it applies."""

    lower: LowerFunction
    checks: tuple[SupportCheck, ...]
    takes_epilogue: bool
    """Whether elementwise consumers can be fused into the operator's kernel."""

    def get_unsupported_reason(self, node: Node) -> str | None:
        """Return the reason from the first check that rejects `node`, or None."""
        return next(filter(None, (check(node) for check in self.checks)), None)


class RuleRegistry(dict[type[Operator], Rule[LowerFunction]]):
    """The rules of one target. An operator uses the rule of its nearest registered base class."""

    def register(
        self, *ops: type[Operator], unless: tuple[SupportCheck, ...], takes_epilogue: bool = True
    ) -> Callable[[LowerFunction], LowerFunction]:
        """Return a decorator that registers a rule for `ops`, with the checks in `unless`."""

        def add_rule(lower: LowerFunction) -> LowerFunction:
            self.update(dict.fromkeys(ops, Rule(lower, unless, takes_epilogue)))
            return lower

        return add_rule

    def has_rule(self, node: Node) -> bool:
        return isinstance(node.op, tuple(self))

    def get_rule(self, node: Node) -> Rule[LowerFunction]:
        """Return the rule for `node`, which must have one."""
        return next(self[cls] for cls in type(node.op).__mro__ if cls in self)
