"""`--report`: a self-contained HTML page on the result of quantizing a model."""

from collections.abc import Iterable, Sequence
from html import escape

from lite_converter.quantize.result import LayerResult, QuantizationResult

_STYLE = """
:root { color-scheme: light dark; --quantized: #2f7ed8; --fallback: #e07b1a; --line: #8884 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1, td, p { overflow-wrap: anywhere } h2 { margin-top: 2rem; font-size: 1.2rem }
table { border-collapse: collapse } #layers { width: 100% }
th, td { text-align: left; padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid var(--line) }
td + td { white-space: nowrap; font-variant-numeric: tabular-nums }
#layers td:is(:nth-child(3), :last-child) { white-space: normal }
tr:target { background: var(--line) }
svg { width: 100% } svg text { fill: currentColor; font-size: 13px } line { stroke: var(--line) }
.quantized { fill: var(--quantized); color: var(--quantized) }
.fallback { fill: var(--fallback); color: var(--fallback) }
"""
_LAYER_HEADINGS = ("Layer", "Error alone", "Worst part", "Input range", "Precision")
_WIDTH, _HEIGHT, _LEFT, _TOP = 900, 220, 56, 10
# The plot shows errors from this many decibels below the signal up to 0 dB.
_PLOT_RANGE_DB = 70


def render_report(
    source_name: str, result: QuantizationResult, source_bytes: int, output_bytes: int
) -> str:
    """Return the HTML page for `result`, the quantization of the model `source_name`."""
    title = escape(f"{source_name}, quantized to {result.mode}")
    summary_rows = [_format_comparison("Size", source_bytes / 1e6, output_bytes / 1e6, "MB")]
    if result.seconds:
        before, after = result.seconds
        summary_rows.append(
            _format_comparison("Time, one thread of this machine", before * 1e3, after * 1e3, "ms")
        )
    layers = [_format_layer(layer, result.mode) for layer in result.layers]
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1>
{_render_table("summary", ("", "Before", "After", "Ratio"), summary_rows)}
<h2>Accuracy</h2>
<p>{"<br>".join(map(escape, result.format_accuracy()))}</p>
<h2>Error per layer</h2>
<p>The noise in the worst part of the outputs, relative to that part's signal, when only that layer
is quantized.
<span class="quantized">&#9632;</span> quantized
<span class="fallback">&#9632;</span> kept at higher precision</p>
{_render_plot(result.layers)}
<h2>Layers</h2>
{_render_table("layers", _LAYER_HEADINGS, layers)}
</html>
"""


def _format_comparison(label: str, before: float, after: float, unit: str) -> list[str]:
    return [label, f"{before:.3g} {unit}", f"{after:.3g} {unit}", f"{before / after:.2f}x"]


def _format_layer(layer: LayerResult, mode: str) -> list[str]:
    return [
        layer.name,
        "" if layer.snr is None else f"{-layer.snr:.1f} dB",
        layer.worst_part or "",
        "" if layer.input_range is None else "{:.3g} to {:.3g}".format(*layer.input_range),
        f"{layer.fallback_precision}: {layer.fallback_reason}" if layer.fallback_reason else mode,
    ]


def _render_table(table_id: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    header = "".join(f"<th>{text}</th>" for text in headings)
    body = "\n".join(
        f'<tr id="{table_id}-{index}">{"".join(f"<td>{escape(cell)}</td>" for cell in row)}</tr>'
        for index, row in enumerate(rows)
    )
    return f'<table id="{table_id}"><tr>{header}</tr>\n{body}</table>'


def _render_plot(layers: Sequence[LayerResult]) -> str:
    """Return an SVG bar chart of the errors of `layers`. Each bar links to its table row."""
    elements, pitch = [], min((_WIDTH - _LEFT) / max(len(layers), 1), 60)
    for decibels in range(0, _PLOT_RANGE_DB + 1, 10):
        y = _TOP + _HEIGHT * decibels / _PLOT_RANGE_DB
        elements.append(f'<line x1="{_LEFT}" x2="{_WIDTH}" y1="{y:.1f}" y2="{y:.1f}"/>')
        elements.append(
            f'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{-decibels} dB</text>'
        )
    for index, layer in enumerate(layers):
        if layer.snr is not None:
            height = max(_HEIGHT * (1 - max(layer.snr, 0) / _PLOT_RANGE_DB), 1)
            css_class = "fallback" if layer.fallback_reason else "quantized"
            elements.append(
                f'<a href="#layers-{index}"><rect class="{css_class}" '
                f'x="{_LEFT + index * pitch:.1f}" y="{_TOP + _HEIGHT - height:.1f}" '
                f'width="{pitch * 0.8:.2f}" height="{height:.1f}">'
                f"<title>{escape(layer.name)}: {-layer.snr:.1f} dB</title></rect></a>"
            )
    bottom = _TOP + _HEIGHT + 20
    elements.append(f'<text x="{_LEFT}" y="{bottom}">layers, in execution order</text>')
    body = "\n".join(elements)
    return f'<svg viewBox="0 0 {_WIDTH} {bottom + 6}" aria-label="Error per layer">{body}</svg>'
