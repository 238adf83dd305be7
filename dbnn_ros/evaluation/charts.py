"""Line charts as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from html import escape

Points = Sequence[tuple[float, float | None]]

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _TOP, _RIGHT = 360, 270, 52, 42, 10, 16


def _ticks(low: float, high: float) -> list[float]:
    """Round values that cover the range."""
    span = (high - low) or 1
    power = 10 ** math.floor(math.log10(span / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 5.01)
    first = math.floor(low / step + 1e-9)
    return [index * step for index in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]


def _note(text: str, x: float, y: float, anchor: str) -> str:
    return f'<text class="note" x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def line_chart(
    title: str,
    axes: tuple[str, str],
    series: Mapping[str, Points],
    colours: Mapping[str, str],
    diagonal: bool = False,
    wide: bool = False,
    corner: tuple[float, float] | None = None,
    marks: Mapping[str, tuple[float, float]] | None = None,
    levels: Mapping[str, float] | None = None,
) -> str:
    """A figure whose y axis starts at 0. A point with no y breaks its line.

    The axes reach at least to ``corner``. ``marks`` are labelled points, and ``levels`` labelled lines
    across.
    """
    width = 3 * _WIDTH if wide else _WIDTH
    known = [(x, y) for points in series.values() for x, y in points if y is not None] or [(0, 0)]
    right, top = corner or (0 if wide else 1, 1 if diagonal else 0)
    xs = _ticks(min(x for x, _ in known) if wide else 0, max(right, *(x for x, _ in known)))
    ys = _ticks(0, max(top, *(y for _, y in known)))
    height = 2 * _HEIGHT // 3 if wide else _HEIGHT

    def place(x: float, y: float) -> tuple[float, float]:
        across = (x - xs[0]) / (xs[-1] - xs[0]) * (width - _LEFT - _RIGHT)
        return round(_LEFT + across, 1), round(height - _BOTTOM - y / ys[-1] * (height - _BOTTOM - _TOP), 1)

    def path(points: Points, style: str) -> str:
        steps, pen = [], "M"
        for x, y in points:
            if y is not None:
                steps.append("{}{} {}".format(pen, *place(x, y)) + ("h0" if pen == "M" else ""))
            pen = "M" if y is None else "L"
        return f'<path d="{"".join(steps)}" {style}/>'

    parts = []
    for y in ys:
        parts.append(path([(xs[0], y), (xs[-1], y)], 'class="grid"'))
        parts.append(f'<text x="{_LEFT - 6}" y="{place(0, y)[1] + 4}" text-anchor="end">{y:g}</text>')
    parts += [f'<text x="{place(x, 0)[0]}" y="{height - _BOTTOM + 16}">{x:g}</text>' for x in xs]
    parts.append(f'<text x="{(width + _LEFT) / 2}" y="{height - 6}">{escape(axes[0])}</text>')
    parts.append(
        f'<text transform="translate(12 {(height - _BOTTOM) / 2}) rotate(-90)">{escape(axes[1])}</text>'
    )
    if diagonal:
        parts.append(path([(0, 0), (1, 1)], 'class="ideal"'))
    parts += [path(points, f'stroke="{colours[name]}"') for name, points in reversed(list(series.items()))]
    for label, level in (levels or {}).items():
        parts.append(path([(xs[0], level), (xs[-1], level)], 'class="ideal"'))
        parts.append(_note(label, width - _RIGHT - 4, place(0, level)[1] - 4, "end"))
    written: list[tuple[float, float]] = []
    for label, point in (marks or {}).items():
        x, y = place(*point)
        if all(abs(x - other[0]) > 30 or abs(y - other[1]) > 13 for other in written):
            written.append((x, y))
            parts.append(f'<circle cx="{x}" cy="{y}" r="3"/>')
            parts.append(_note(label, min(x + 5, width - 28), max(y - 5, _TOP), "start"))
    return (
        f'<figure class="{"wide" if wide else ""}"><figcaption>{escape(title)}</figcaption>'
        f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg></figure>"
    )
