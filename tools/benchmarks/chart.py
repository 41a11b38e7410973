"""Plot the `--json` output of `compare_runtimes`: `python -m benchmarks.chart FILE CHART.svg`."""

import json
import math
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

_MAX_BAR_LENGTH = 5


def draw_chart(suites: dict[str, list[dict[str, float]]]) -> Figure:
    """Return a bar chart of the speedup on each model in `suites`."""
    figure = Figure(figsize=(7, 1 + 0.2 * sum(map(len, suites.values()))), layout="constrained")
    axes = figure.add_subplot()
    for title, results in suites.items():
        ratios = {
            result["name"]: result["ratio"] for result in results if math.isfinite(result["ratio"])
        }
        bars = axes.barh([*ratios], [min(x, _MAX_BAR_LENGTH) for x in ratios.values()], label=title)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, _MAX_BAR_LENGTH + 0.6), xlabel="Speedup over the fastest baseline")
    axes.margins(y=0.01)
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=len(suites), frameon=False)
    return figure


if __name__ == "__main__":
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 8})
    chart = draw_chart(json.loads(Path(sys.argv[1]).read_text()))
    chart.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})
