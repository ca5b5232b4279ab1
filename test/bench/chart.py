"""The chart in docs/performance.md."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure as Canvas

from .tools import Figure


def draw(figures: list[Figure], path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fixed"})
    canvas = Canvas(figsize=(7.5, 2.4), layout="tight")
    axes = canvas.subplots()
    bars = axes.barh([figure.name for figure in figures], [figure.value for figure in figures],
                     color="#336791")
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linestyle="--", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("speed, where the faster hand-written baseline is 1")
    axes.spines[["top", "right"]].set_visible(False)
    canvas.savefig(path, metadata={"Date": None, "Creator": None})
