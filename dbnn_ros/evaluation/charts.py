"""Line charts for the report."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

Points = Sequence[tuple[float, float | None]]

_LABEL_PIXELS = (30, 16)
_GUIDE: dict[str, Any] = {"color": "grey", "linewidth": 1, "linestyle": "--"}


def line_chart(
    labels: tuple[str, str],
    series: Mapping[str, Points],
    colours: Mapping[str, str],
    wide: bool = False,
    diagonal: bool = False,
    top: float | None = None,
    marks: Mapping[str, tuple[float, float]] | None = None,
    levels: Mapping[str, float] | None = None,
) -> str:
    """An SVG in base 64, whose y axis runs from 0 to ``top``. A point with no y breaks its line.

    ``marks`` are labelled points; where they crowd, the earlier ones are drawn. ``levels`` are labelled
    horizontal lines.
    """
    figure = Figure((11, 2.2) if wide else (4.2, 3.2), constrained_layout=True)
    axes = figure.subplots()
    for rank, (name, points) in enumerate(series.items()):
        x, y = np.array(points, float).reshape(-1, 2).T
        label = name.replace("$", r"\$")  # A pair of them would start a formula.
        axes.plot(x, y, ".-", markersize=3, color=colours[name], label=label, zorder=3 - rank / len(series))
    if diagonal:
        axes.plot((0, 1), (0, 1), **_GUIDE)
    for label, level in (levels or {}).items():
        axes.axhline(level, **_GUIDE)
        axes.text(0.995, level, label, ha="right", va="bottom", transform=axes.get_yaxis_transform())
    axes.set(xlabel=labels[0], ylabel=labels[1], xlim=(None if wide else 0, None), ylim=(0, top or None))
    drawn: list[np.ndarray] = []
    for label, point in (marks or {}).items():
        place = axes.transData.transform(point)
        if all((abs(place - other) > _LABEL_PIXELS).any() for other in drawn):
            drawn.append(place)
            axes.plot(*point, "ko", markersize=4, zorder=4)
            axes.annotate(label, point, (4, 4), textcoords="offset points", fontsize="small")
    axes.grid(alpha=0.3)
    axes.legend(
        fontsize="small", loc="upper left" if wide else "best", bbox_to_anchor=(1, 1) if wide else None
    )
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return base64.b64encode(svg.getvalue()).decode()
