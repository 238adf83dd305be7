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


def line_chart(
    title: str,
    axes: tuple[str, str],
    series: Mapping[str, Points],
    colours: Mapping[str, str],
    diagonal: bool = False,
    wide: bool = False,
) -> str:
    """A figure whose y axis starts at 0. A point with no y breaks its line."""
    width = 3 * _WIDTH if wide else _WIDTH
    known = [(x, y) for points in series.values() for x, y in points if y is not None] or [(0, 0)]
    xs = _ticks(min(x for x, _ in known), max(x for x, _ in known)) if wide else _ticks(0, 1)
    ys = _ticks(0, 1 if diagonal else max(y for _, y in known))

    def place(x: float, y: float) -> tuple[float, float]:
        across = (x - xs[0]) / (xs[-1] - xs[0]) * (width - _LEFT - _RIGHT)
        return round(_LEFT + across, 1), round(_HEIGHT - _BOTTOM - y / ys[-1] * (_HEIGHT - _BOTTOM - _TOP), 1)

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
    parts += [f'<text x="{place(x, 0)[0]}" y="{_HEIGHT - _BOTTOM + 16}">{x:g}</text>' for x in xs]
    parts.append(f'<text x="{(width + _LEFT) / 2}" y="{_HEIGHT - 6}">{escape(axes[0])}</text>')
    parts.append(
        f'<text transform="translate(12 {(_HEIGHT - _BOTTOM) / 2}) rotate(-90)">{escape(axes[1])}</text>'
    )
    if diagonal:
        parts.append(path([(0, 0), (1, 1)], 'class="ideal"'))
    parts += [path(points, f'stroke="{colours[name]}"') for name, points in reversed(list(series.items()))]
    return (
        f'<figure class="{"wide" if wide else ""}"><figcaption>{escape(title)}</figcaption>'
        f'<svg viewBox="0 0 {width} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg></figure>"
    )
