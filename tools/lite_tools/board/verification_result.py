"""The result of `Board.verify`. Its field names are the keys of `lite board verify --json`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Difference:
    """The comparison of one tensor from the board with the desktop's, after dequantization."""

    name: str
    elements: int
    differing: int
    """The number of elements whose difference exceeds `allowed`."""
    largest: float | None
    """The maximum difference. None if the shapes, or the positions of non-finite values, differ."""
    allowed: float | None
    """The absolute tolerance, or None if the tensors must be bit-identical."""

    def __str__(self) -> str:
        amount = "in shape, NaN or infinity" if self.largest is None else f"by {self.largest:.3g}"
        limit = "bytes must match" if self.allowed is None else f"{self.allowed:.3g} is allowed"
        if self.differing:
            count = f"{self.differing:,} of {self.elements:,} elements"
            return f"{self.name}: {count} differ, at worst {amount} ({limit})"
        if self.allowed is None:
            return f"{self.name}: the same bytes"
        return f"{self.name}: close, off {amount} at most ({limit})"


@dataclass(frozen=True)
class DifferingLayer:
    """The first node whose result on the board differs from the desktop's."""

    name: str
    op: str
    difference: Difference


@dataclass(frozen=True)
class Verification:
    """The outcome of a verification, which is true if every comparison passed."""

    target: str
    outputs: tuple[Difference, ...]
    inner: tuple[str, ...] = ()
    """The inner tensors, such as the logits of a final softmax, that were compared and passed."""
    layer: DifferingLayer | None = None
    why_no_layer: str | None = None
    advice: str | None = None
    """How to enable compiled code, if the board fell back to the NumPy target."""
    steps: int = 1
    """The number of consecutive runs that were compared. `outputs` describes the last one."""
    near_ties: tuple[str, ...] = ()
    """The selections that rounding changed, and the desktop repeated on the board's operands."""

    def __bool__(self) -> bool:
        return not (self.layer or any(output.differing for output in self.outputs))

    def __str__(self) -> str:
        return "\n".join(self.format_lines())

    def format_lines(self) -> list[str]:
        """Return the lines of the report for a terminal."""
        verdict = "agrees with" if self else "DIFFERS from"
        report = [f"the board ({self.target} target) {verdict} the desktop"]
        if self.steps > 1:
            has_difference = any(output.differing for output in self.outputs)
            report[0] += (
                f" at step {self.steps}" if has_difference else f", over {self.steps} steps"
            )
        report += [f"  {output}" for output in self.outputs]
        if self.inner:
            report += [f"  inner tensors that agree too: {len(self.inner)}"]
        for name in self.near_ties:
            report += [f"  {name} has a near tie: the desktop repeated it on the board's operands"]
        if layer := self.layer:
            report += [f"first layer that differs: {layer.name} ({layer.op})"]
            report += [f"  {layer.difference}"]
        if self.why_no_layer:
            report += [f"no layer is named, since {self.why_no_layer}"]
        return report
