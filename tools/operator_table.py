"""Generate the operator reference from the registries of the frontends and the targets."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from lite.ir.control_flow import ControlFlow
from lite.ir.registry import OPERATORS
from lite_converter.frontends.onnx import context as onnx
from lite_converter.frontends.paddle import context as paddle
from lite_converter.frontends.tflite import context as tflite
from lite_targets.cpu.compiler.lowering import rules as cpu
from lite_targets.opencl.kernels import rules as opencl

PAGE_PATH = Path(__file__).parents[1] / "docs" / "reference" / "operators.md"

_TEMPLATE = """\
# Supported operators

`python tools/operator_table.py` generates this page. Any other operator, and any attribute value
that is not implemented, is an error at conversion that names it.

## ONNX

{onnx}

An operator that ONNX defines as a function of these, such as `RotaryEmbedding`, `Selu`
or `Mish`, converts too. [Converting](../guide/converting.md#onnx) has the limits.

## TFLite

{tflite}

## Paddle

In a ProgramDesc:

{program}

In PIR, after `pd_op.`:

{pir}

## Core operators on each target

The frontends lower onto these, and the NumPy target runs them all. A target that has a kernel may
still leave a node to NumPy for its types or shapes: `lite inspect` and `predictor.placement` give
the reason. The [FPGA target](../guide/fpga.md) takes int8 `conv` and `dense`.

| Operator | cpu | opencl |
|---|---|---|
{rows}
"""


def _format_names(names: Iterable[str]) -> str:
    """Return `names` as a sorted and wrapped Markdown list of code spans."""
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names, key=str.lower)), 100)


def _format_row(name: str) -> str:
    """Return the table row that shows which targets support the core operator `name`."""
    op = OPERATORS[name]
    fallback_text = "its subgraphs" if issubclass(op, ControlFlow) else "no"
    cells = [
        "yes" if issubclass(op, tuple(table)) else fallback_text
        for table in (cpu.RULES, opencl.RULES)
    ]
    return f"| `{name}` | {' | '.join(cells)} |"


def render_page() -> str:
    """Return the Markdown text of the page."""
    pir_names = {name for name in paddle.LOWERINGS if name.startswith("pd_op.")}
    core_names = [name for name, op in OPERATORS.items() if op.__module__.startswith("lite.ops.")]
    return _TEMPLATE.format(
        onnx=_format_names(onnx.LOWERINGS),
        tflite=_format_names({*tflite.LOWERINGS, *tflite.COMPLEX_LOWERINGS}),
        program=_format_names(set(paddle.LOWERINGS) - pir_names),
        pir=_format_names(name.removeprefix("pd_op.") for name in pir_names),
        rows="\n".join(map(_format_row, sorted(core_names))),
    )


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page())
