"""The evaluation as one self-contained page. ``report.html`` has its layout, and escapes every name."""

from __future__ import annotations

from itertools import cycle

from jinja2 import Environment, PackageLoader, StrictUndefined

from dbnn_ros.evaluation import tables
from dbnn_ros.evaluation.charts import Points, line_chart
from dbnn_ros.evaluation.moments import PICTURED
from dbnn_ros.evaluation.records import DrivingResult, MethodSummary, Metrics
from dbnn_ros.evaluation.requirements import verdict_line
from dbnn_ros.outputs.status import UNFAMILIAR

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#666666", "#56b4e9")
_MOST_TIMELINES, _MOST_POINTS = 12, 1000
_MARKED = (0.5, 0.01, 0.99, 0.1, 0.9, 0.05, 0.25, 0.75, 0.02)
"""Thresholds that are labelled on the curve of missed hazard, the most important first."""
_SET_UP = ("bundle", "temperatures", "engine", "settings", "versions")
_CALIBRATION = {
    "reliability": ("Reliability (dashed is ideal)", ("Confidence", "Accuracy")),
    "histogram": ("Confidence histogram", ("Confidence, in bins of 0.1", "Share of pixels")),
    "risk_coverage": ("Risk against coverage", ("Share kept, most confident first", "Error rate")),
}


def render_report(metrics: Metrics) -> str:
    methods = metrics["methods"]
    colours = dict(zip(methods, cycle(_COLOURS)))
    drives = list(metrics["driving"]["sources"].items()) if metrics["driving"] else []
    pages = Environment(
        loader=PackageLoader("dbnn_ros.evaluation", ""), autoescape=True, undefined=StrictUndefined
    )
    return pages.get_template("report.html").render(
        metrics,
        tables=tables,
        summaries=tables.tables(metrics),
        verdict_line=verdict_line,
        pictured=PICTURED,
        set_up={key: value for key, value in metrics.items() if key in _SET_UP},
        speed_charts={source: _speed_chart(result) for source, result in drives[:_MOST_TIMELINES]},
        hazard_chart=_hazard_chart(methods, colours),
        calibration_charts=_calibration_charts(methods, colours),
        timelines=_timelines(metrics, colours),
    )


def _speed_chart(result: DrivingResult) -> str:
    """A long drive is thinned to the frame with the lowest limit in each stretch."""
    timeline, stride = result["timeline"], len(result["timeline"]) // _MOST_POINTS + 1
    rows = [min(timeline[n : n + stride], key=lambda row: row[1]) for n in range(0, len(timeline), stride)]
    series: dict[str, Points] = {
        "speed limit, before max_speed": [(frame, limit) for frame, limit, _ in rows],
        "speed driven": [(frame, speed and max(speed, 0)) for frame, _, speed in rows],
    }
    return line_chart(("Frame", "Metres a second"), series, dict(zip(series, cycle(_COLOURS))), wide=True)


def _hazard_chart(methods: dict[str, MethodSummary], colours: dict[str, str]) -> str | None:
    curves = {name: row["hazard_curve"] for name, row in methods.items() if "hazard_curve" in row}
    points = {threshold: (alarms, missed) for threshold, alarms, missed in next(iter(curves.values()), ())}
    if not points:
        return None
    series = {name: [point[1:] for point in curve] for name, curve in curves.items()}
    marks = {f"{threshold:g}": points[threshold] for threshold in _MARKED}
    return line_chart(("False alarms, %", "Missed hazard, %"), series, colours, marks=marks)


def _calibration_charts(methods: dict[str, MethodSummary], colours: dict[str, str]) -> dict[str, str]:
    charts = {}
    for key, (title, labels) in _CALIBRATION.items():
        if series := {name: row["curves"][key] for name, row in methods.items() if "curves" in row}:
            charts[title] = line_chart(labels, series, colours, diagonal=key == "reliability")
    return charts


def _timelines(metrics: Metrics, colours: dict[str, str]) -> dict[str, str]:
    """By source, all on one scale. They show scene uncertainty where the bundle has a baseline for it."""
    timelines = [(s["source"], s["timeline"]) for s in metrics["sources"] if s["timeline"]][:_MOST_TIMELINES]
    familiar = metrics["bundle"]["familiar"] if all(t["scene_doubt"] for _, t in timelines) else None
    levels = {"familiar": familiar, "the node warns": UNFAMILIAR * familiar} if familiar else {}
    charts = {
        source: {
            name: _peaks(list(zip(timeline["frames"], values, strict=True)))
            for name, values in timeline["scene_doubt" if familiar else "epistemic"].items()
        }
        for source, timeline in timelines
    }
    heights = [y or 0 for lines in charts.values() for line in lines.values() for _, y in line]
    top = 1.15 * max([*heights, *levels.values()], default=0)
    labels = ("Frame", "Scene uncertainty, nats" if familiar else "Mean epistemic, nats")
    return {
        source: line_chart(labels, lines, colours, wide=True, top=top, levels=levels)
        for source, lines in charts.items()
    }


def _peaks(points: Points) -> Points:
    """Thin a long line by keeping the highest point of each stretch."""
    stride = -(-len(points) // _MOST_POINTS) or 1
    stretches = (points[start : start + stride] for start in range(0, len(points), stride))
    return [max(stretch, key=lambda point: point[1] or 0) for stretch in stretches]
