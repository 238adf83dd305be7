"""The evaluation as one self-contained page. Every name from the user's files is escaped."""

from __future__ import annotations

import json
from collections.abc import Iterator
from html import escape
from itertools import cycle

from dbnn_ros.evaluation.charts import Points, line_chart
from dbnn_ros.evaluation.moments import PICTURED
from dbnn_ros.evaluation.records import (
    DrivingSummary,
    Metrics,
    Moment,
)
from dbnn_ros.evaluation.requirements import verdict_line
from dbnn_ros.evaluation.tables import (
    DRIVING,
    SAFETY,
    class_safety_table,
    class_table,
    comparison_note,
    comparison_table,
    confusion_table,
    tables,
)
from dbnn_ros.outputs.status import UNFAMILIAR
from dbnn_ros.util.table import Table

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#666666", "#56b4e9")
_MOST_TIMELINES, _MOST_POINTS = 12, 1000
_MARKED = (0.5, 0.01, 0.99, 0.1, 0.9, 0.05, 0.25, 0.75, 0.02)
"""Thresholds on the curve. Where they crowd, the earlier ones are written."""
_SET_UP = ("bundle", "temperatures", "engine", "settings", "versions")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2026; background: #fff;
       max-width: 1100px; margin: 2em auto; padding: 0 1em; }
h1 { margin-bottom: 0; } h2 { margin-top: 1.8em; font-size: 1.15em; }
p, figcaption { color: #4a525c; overflow-wrap: anywhere; }
.scroll { overflow-x: auto; } .problem { color: #b3261e; } .good { color: #17692f; }
.answer { border-left: 5px solid; padding: .4em 1em; background: #f6f7f9; } .answer b { font-size: 1.25em; }
.answer ul { margin: .3em 0; padding: 0; list-style: none; } .half { flex: 1 1 420px; min-width: 0; }
svg .note { paint-order: stroke; stroke: #fff; stroke-width: 3; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25em .8em; text-align: right; border-bottom: 1px solid #e2e5e9; }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
.figures { display: flex; flex-wrap: wrap; gap: 1em; }
figure { margin: 0; flex: 1 1 300px; } figure.wide { flex-basis: 100%; margin-bottom: .8em; }
figure.moment { flex: 0 1 540px; } img, svg { width: 100%; }
svg text { font-size: 12px; fill: #4a525c; } svg text:not([text-anchor]) { text-anchor: middle; }
svg path { fill: none; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round; }
svg .grid { stroke: #e2e5e9; stroke-width: 1; }
svg .ideal { stroke: #999; stroke-width: 1; stroke-dasharray: 4; }
.key { margin-right: 1.2em; white-space: nowrap; }
.key i { display: inline-block; width: 1.4em; height: .3em; margin: 0 .4em .2em 0; }
"""
_SAFETY_GLOSSARY = (
    "Missed hazard is the share of truly unsafe pixels with a hazard under 0.5, and false alarms the share "
    "of truly safe ones at 0.5 or more. An object is a connected region of one unsafe class, of 50 pixels or "
    "more, in one frame. It is missed unless over a quarter of it is flagged."
)
_DRIVING_GLOSSARY = (
    "A frame is clear if the vehicle then drove on through its stopping distance, and no range sensor saw "
    "anything there. Needless braking is the share of clear frames whose limit is under the speed driven. "
    "Missed obstacles is the share of the cells in view in which depth or lidar finds something standing, "
    "and which the camera alone calls free."
)
_GLOSSARY = (
    "Shares are in per cent, and NLL, entropy and epistemic in nats a pixel. Acc-90 and mIoU-90 count "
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
    """The answer first, then what a planner would meet, and then the detail."""
    colours, found = dict(zip(metrics["methods"], cycle(_COLOURS))), tables(metrics)
    yield from _answer(metrics)
    if comparison := metrics["against"]:
        yield f"<h2>Against {escape(comparison['bundle']['path'])}</h2>{_table(comparison_table(comparison))}"
        yield f"<p>{escape(comparison_note(comparison))}</p>"
    if metrics["driving"]:
        yield from _driving(metrics["driving"], found.pop(DRIVING))
    if SAFETY in found:
        yield from _safety(metrics, found.pop(SAFETY), colours)
    for title, table in found.items():
        yield f"<h2>{title}</h2>{_table(table)}"
    yield f"<p>{_GLOSSARY}</p>"
    yield from _by_class(metrics)
    yield from _calibration(metrics, colours)
    yield from _timelines(metrics, colours)
    if metrics["moments"]:
        yield f'<h2>Most uncertain frames, by {escape(next(iter(colours)))}</h2><div class="figures">'
        yield from (_picture(m, "{epistemic:.3f} nats", "moment") for m in metrics["moments"][:PICTURED])
        yield "</div>"
    setup = {key: value for key, value in metrics.items() if key in _SET_UP}
    yield "<h2>Set-up</h2><details><summary>Settings and versions</summary>"
    yield f"<pre>{escape(json.dumps(setup, indent=1))}</pre></details>"


def _answer(metrics: Metrics) -> Iterator[str]:
    sources, verdicts, bundle = metrics["sources"], metrics["requirements"], metrics["bundle"]
    subject = sources[0]["source"] if len(sources) == 1 else f"{len(sources)} sources"
    state = "calibrated" if bundle["calibrated"] else "not calibrated"
    yield "<h1>DBNN evaluation</h1>"
    yield f"<p>{escape(subject)}; bundle {escape(bundle['path'])} ({bundle['hash'][:12]}), {state}.</p>"
    if verdicts:
        met = sum(verdict["met"] for verdict in verdicts)
        passed = met == len(verdicts) and not metrics["failed"]
        word = "Passed" if passed else "Not passed"
        rest = ", but some sources were not evaluated" if metrics["failed"] else ""
        yield f'<div class="answer {"good" if passed else "problem"}">'
        yield f"<b>{word}: {met} of {len(verdicts)} requirements met{rest}.</b><ul>"
        for verdict in verdicts:
            style = "good" if verdict["met"] else "problem"
            yield f'<li class="{style}">{escape(verdict_line(verdict))}</li>'
        yield "</ul></div>"
    for failure in metrics["failed"]:
        yield f'<p class="problem">Not evaluated: {escape(failure["source"])}: {escape(failure["error"])}</p>'
    yield from (f'<p class="problem">{escape(warning)}</p>' for warning in metrics["warnings"])


def _driving(driving: DrivingSummary, table: Table) -> Iterator[str]:
    yield f"<h2>{DRIVING}</h2>{_table(table)}<p>{_DRIVING_GLOSSARY}</p>"
    colours = {"speed limit, before max_speed": _COLOURS[0], "speed driven": _COLOURS[1]}
    yield _keys(colours)
    for source, result in list(driving["sources"].items())[:_MOST_TIMELINES]:
        for figure, why in result["lacks"].items():
            yield f'<p class="problem">{escape(f"{source} gives no {figure}: {why}.")}</p>'
        stride = len(result["timeline"]) // _MOST_POINTS + 1
        stretches = (result["timeline"][n : n + stride] for n in range(0, len(result["timeline"]), stride))
        rows = [min(stretch, key=lambda row: row[1]) for stretch in stretches]
        series: dict[str, Points] = {
            "speed limit, before max_speed": [(frame, limit) for frame, limit, _ in rows],
            "speed driven": [(frame, speed and max(speed, 0)) for frame, _, speed in rows],
        }
        yield line_chart(source, ("Frame", "Metres a second"), series, colours, wide=True)
    if driving["stops"]:
        yield "<h2>Needless braking, the hardest first</h2>"
        words = "a limit of {limit:.1f} m/s at {speed:.1f} m/s, for {cause}"
        for rank, stop in enumerate(driving["stops"]):
            if "picture" in stop and rank < PICTURED:
                yield _picture(stop, words, "wide")
            else:
                yield f"<p>{escape(('{source}, frame {frame}: ' + words).format(**stop))}</p>"
    if driving["misses"]:
        yield "<h2>Missed obstacles, the most first</h2>"
        yield "<p>At the pink dots, something is measured and the camera alone frees the ground.</p>"
        yield from (_picture(miss, "{pixels} cells", "wide") for miss in driving["misses"])


def _safety(metrics: Metrics, table: Table, colours: dict[str, str]) -> Iterator[str]:
    yield f"<h2>Safety</h2>{_table(table)}"
    yield (
        f"<p>Safe ground is {escape(', '.join(metrics['safe_classes']) or 'nothing')}. {_SAFETY_GLOSSARY}</p>"
    )
    rows = {name: row for name, row in metrics["methods"].items() if "safety_frames" in row}
    (lead, first), curves = next(iter(rows.items())), {n: r["hazard_curve"] for n, r in rows.items()}
    yield '<div class="figures">'
    if curves[lead]:
        points = {threshold: (alarms, missed) for threshold, alarms, missed in curves[lead]}
        yield '<div class="half">' + line_chart(
            f"Missed hazard against false alarms, with thresholds on hazard for {lead}",
            ("False alarms, %", "Missed hazard, %"),
            {name: [point[1:] for point in curve] for name, curve in curves.items()},
            colours,
            corner=(0, 0),
            marks={f"{threshold:g}": points[threshold] for threshold in _MARKED},
        )
        yield f"{_keys({name: colours[name] for name in curves})}</div>"
    yield f'<div class="half"><p>By class, for {escape(lead)} on {first["safety_frames"]} frames</p>'
    yield f"{_table(class_safety_table(first))}</div></div>"
    for key, title in (("missed_hazard", "Worst misses"), ("false_alarm", "Worst false alarms")):
        if metrics["worst"][key]:
            yield f"<h2>{title}, by {escape(lead)}</h2>"
            yield from (_picture(moment, "{pixels} pixels", "wide") for moment in metrics["worst"][key])


def _by_class(metrics: Metrics) -> Iterator[str]:
    if table := class_table(metrics["methods"]):
        lead, row = next((name, row) for name, row in metrics["methods"].items() if "confusion" in row)
        yield f"<h2>IoU by class, on {row['labelled_frames']} frames</h2>{_table(table)}"
        yield f"<h2>Confusion of {escape(lead)}, on {row['labelled_frames']} frames</h2>"
        yield "<p>Each row shows how the pixels of one true class were labelled, in per cent.</p>"
        yield _table(confusion_table(row, metrics["classes"]))


def _calibration(metrics: Metrics, colours: dict[str, str]) -> Iterator[str]:
    curves = {name: row["curves"] for name, row in metrics["methods"].items() if "curves" in row}
    if not curves:
        return
    yield f'<h2>Is a confidence of 0.9 right nine times in ten?</h2>{_keys(colours)}<div class="figures">'
    for key, title, axes in (
        ("reliability", "Reliability (dashed is ideal)", ("Confidence", "Accuracy")),
        ("histogram", "Confidence histogram", ("Confidence, in bins of 0.1", "Share of pixels")),
        ("risk_coverage", "Risk against coverage", ("Share kept, most confident first", "Error rate")),
    ):
        series = {name: found[key] for name, found in curves.items()}
        yield line_chart(title, axes, series, colours, diagonal=key == "reliability")
    yield "</div>"


def _timelines(metrics: Metrics, colours: dict[str, str]) -> Iterator[str]:
    """All on one scale. They show the scene's doubt where there is a familiar level to hold it against."""
    timelines = [(s["source"], s["timeline"]) for s in metrics["sources"] if s["timeline"]][:_MOST_TIMELINES]
    if not timelines:
        return
    familiar = metrics["bundle"]["familiar"] if all(t.get("scene_doubt") for _, t in timelines) else None
    levels = {"familiar": familiar, "the node warns": UNFAMILIAR * familiar} if familiar else {}
    charts = {
        source: {
            name: _peaks(list(zip(timeline["frames"], values, strict=True)))
            for name, values in timeline["scene_doubt" if familiar else "epistemic"].items()
        }
        for source, timeline in timelines
    }
    heights = [y or 0 for lines in charts.values() for line in lines.values() for _, y in line]
    corner = (0, max(heights + [1.15 * level for level in levels.values()]))
    yield f"<h2>Timeline</h2>{_keys({name: colours[name] for name in next(iter(charts.values()))})}"
    axes = ("Frame", "Scene doubt, nats" if familiar else "Mean epistemic, nats")
    for source, lines in charts.items():
        yield line_chart(source, axes, lines, colours, wide=True, corner=corner, levels=levels)


def _keys(colours: dict[str, str]) -> str:
    keys = (
        f'<span class="key"><i style="background:{c}"></i>{escape(name)}</span> '
        for name, c in colours.items()
    )
    return f"<p>{''.join(keys)}</p>"


def _picture(moment: Moment, figure: str, style: str) -> str:
    caption = escape(("{source}, frame {frame} ({name}): " + figure).format(**moment))
    return (
        f'<figure class="{style}"><img alt="{caption}" src="data:image/jpeg;base64,'
        f'{escape(moment["picture"])}"><figcaption>{caption}</figcaption></figure>'
    )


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
