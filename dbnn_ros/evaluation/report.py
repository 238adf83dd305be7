"""The evaluation as one self-contained page. Every name from the user's files is escaped."""

from __future__ import annotations

import json
from collections.abc import Iterator
from html import escape
from itertools import cycle

from dbnn_ros.evaluation.charts import Points, line_chart
from dbnn_ros.evaluation.compare import PICTURED
from dbnn_ros.evaluation.records import (
    Metrics,
)
from dbnn_ros.evaluation.tables import class_table, tables
from dbnn_ros.table import Table

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#666666", "#56b4e9")
_MOST_TIMELINES, _MOST_POINTS = 12, 1000
_SET_UP = ("bundle", "temperatures", "engine", "settings", "versions")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2026; background: #fff;
       max-width: 1100px; margin: 2em auto; padding: 0 1em; }
h1 { margin-bottom: 0; } h2 { margin-top: 1.8em; font-size: 1.15em; }
p, figcaption { color: #4a525c; overflow-wrap: anywhere; }
.scroll { overflow-x: auto; } .problem { color: #b3261e; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25em .8em; text-align: right; border-bottom: 1px solid #e2e5e9; }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
.figures { display: flex; flex-wrap: wrap; gap: 1em; }
figure { margin: 0; flex: 1 1 300px; } figure.wide { flex-basis: 100%; }
figure.moment { flex: 0 1 540px; } img, svg { width: 100%; }
svg text { font-size: 12px; fill: #4a525c; } svg text:not([text-anchor]) { text-anchor: middle; }
svg path { fill: none; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round; }
svg .grid { stroke: #e2e5e9; stroke-width: 1; }
svg .ideal { stroke: #999; stroke-width: 1; stroke-dasharray: 4; }
.key { margin-right: 1.2em; white-space: nowrap; }
.key i { display: inline-block; width: 1.4em; height: .3em; margin: 0 .4em .2em 0; }
"""
_GLOSSARY = (
    "Shares are in per cent, and NLL, entropy and epistemic in nats a pixel. Acc-90 and IoU-90 count "
    "only pixels of at least 90% confidence, and Cov-90 is their share. Unc-90 is the share of wrong "
    "pixels under 90%. ECE is the mean gap between confidence and accuracy. AUROC is how well low "
    "confidence finds errors. Flicker is the share of labels that change from frame to frame."
)


def render_report(metrics: Metrics) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>DBNN evaluation</title><style>{_STYLE}</style>{''.join(_sections(metrics))}</html>"
    )


def _sections(metrics: Metrics) -> Iterator[str]:
    methods, sources = metrics["methods"], metrics["sources"]
    colours = dict(zip(methods, cycle(_COLOURS)))
    keys = "".join(
        f'<span class="key"><i style="background:{colour}"></i>{escape(name)}</span> '
        for name, colour in colours.items()
    )
    subject = sources[0]["source"] if len(sources) == 1 else f"{len(sources)} sources"
    state = "calibrated" if metrics["bundle"]["calibrated"] else "not calibrated"
    yield "<h1>DBNN evaluation</h1>"
    yield f"<p>{escape(subject)}; bundle {metrics['bundle']['hash'][:12]}, {state}.</p>"
    for failure in metrics["failed"]:
        yield f'<p class="problem">Not evaluated: {escape(failure["source"])}: {escape(failure["error"])}</p>'
    for title, table in tables(metrics).items():
        yield f"<h2>{title}</h2>{_table(table)}"
    yield f"<p>{_GLOSSARY}</p>"

    curves = {name: row["curves"] for name, row in methods.items() if "curves" in row}
    if curves:
        yield f'<h2>Is a confidence of 0.9 right nine times in ten?</h2><p>{keys}</p><div class="figures">'
        for key, title, axes in (
            ("reliability", "Reliability (dashed is ideal)", ("Confidence", "Accuracy")),
            ("histogram", "Confidence histogram", ("Confidence, in bins of 0.1", "Share of pixels")),
            ("risk_coverage", "Risk against coverage", ("Share kept, most confident first", "Error rate")),
        ):
            series = {name: found[key] for name, found in curves.items()}
            yield line_chart(title, axes, series, colours, diagonal=key == "reliability")
        yield "</div>"

    timelines = [(entry["source"], entry["timeline"]) for entry in sources if entry["timeline"]][
        :_MOST_TIMELINES
    ]
    if timelines:
        yield f'<h2>Timeline</h2><p>{keys}</p><div class="figures">'
        for source, timeline in timelines:
            frames, levels = timeline["frames"], timeline["epistemic"]
            lines = {name: _peaks(list(zip(frames, values, strict=True))) for name, values in levels.items()}
            yield line_chart(source, ("Frame", "Mean epistemic, nats"), lines, colours, wide=True)
        yield "</div>"
    if metrics["moments"]:
        yield f'<h2>Most uncertain frames, by {escape(next(iter(methods)))}</h2><div class="figures">'
        for moment in metrics["moments"][:PICTURED]:
            caption = escape("{source}, frame {frame} ({name}): {epistemic:.3f} nats".format(**moment))
            yield (
                f'<figure class="moment"><img alt="{caption}" src="data:image/jpeg;base64,'
                f'{escape(moment["picture"])}"><figcaption>{caption}</figcaption></figure>'
            )
        yield "</div>"
    if by_class := class_table(methods):
        yield f"<h2>IoU by class</h2>{_table(by_class)}"
    setup = {key: value for key, value in metrics.items() if key in _SET_UP}
    yield "<h2>Set-up</h2><details><summary>Settings and versions</summary>"
    yield f"<pre>{escape(json.dumps(setup, indent=1))}</pre></details>"


def _peaks(points: Points) -> Points:
    """Thin a long line by keeping the highest point of each stretch."""
    stride = -(-len(points) // _MOST_POINTS) or 1
    stretches = (points[start : start + stride] for start in range(0, len(points), stride))
    return [max(stretch, key=lambda point: point[1] or 0) for stretch in stretches]


def _table(table: Table) -> str:
    rows = [
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for row, tag in zip(table, ["th"] + ["td"] * (len(table) - 1), strict=True)
    ]
    return f'<div class="scroll"><table><tr>{"</tr><tr>".join(rows)}</tr></table></div>'
