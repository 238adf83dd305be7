"""An evaluation's tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from dbnn_ros.evaluation.bootstrap import LEAST_STRETCHES
from dbnn_ros.evaluation.records import Comparison, MethodSummary, Metrics
from dbnn_ros.evaluation.stretches import SECONDS, STILLS_HINT
from dbnn_ros.util.table import Table, tabulate

DRIVING, SAFETY = "Driving", "Safety"
_OF_DRIVING = {
    "needless_braking": ("Needless braking %", 1),
    "clear_frames": ("Clear frames", 0),
    "missed_obstacles": ("Missed obstacles %", 1),
    "missed_cells": ("Missed cells %", 1),
    "standing_marks": ("Standing cells", 0),
    "missed_near_path": ("Missed near the path", 0),
    "obstacles_near_path": ("Obstacles near the path", 0),
}
_SCORES = {
    "acc": ("Acc", 1),
    "acc_90": ("Acc-90", 1),
    "unc_90": ("Unc-90", 1),
    "iou": ("mIoU", 1),
    "iou_90": ("mIoU-90", 1),
    "nll": ("NLL", 4),
    "cov_90": ("Cov-90", 1),
    "ece": ("ECE", 2),
    "brier": ("Brier", 4),
    "auroc": ("AUROC", 3),
    "labelled_frames": ("Frames", 0),
}
_RATES = {
    "missed_hazard": ("Missed hazard %", 2),
    "false_alarm": ("False alarms %", 2),
    "objects": ("Objects", 0),
    "missed_objects": ("Missed objects %", 1),
}
_SIGNALS = {"ap": ("AP %", 1), "fpr95": ("False positives at 95% recall %", 1), "frames": ("Frames", 0)}
_STREAM = {
    "frames": ("Frames", 0),
    "untrusted_frames": ("Untrusted", 0),
    "passes": ("Passes", 2),
    "throughput": ("Frames/s", 1),
    "mean_confidence": ("Confidence", 3),
    "mean_entropy": ("Entropy", 3),
    "mean_epistemic": ("Epistemic", 4),
    "unknown": ("Unknown %", 1),
    "flicker": ("Flicker %", 2),
}
_SOURCES = {key: _STREAM[key] for key in ("frames", "untrusted_frames", "mean_epistemic", "unknown")}
_SOURCES |= {"refused_frames": ("Refused", 0), "iou": _SCORES["iou"]}
_SOURCES |= {key: _RATES[key] for key in ("missed_hazard", "false_alarm")}


def tables(metrics: Metrics) -> dict[str, Table]:
    """By title. Those that need labels are left out where there were none."""
    methods = metrics["methods"]
    scored = {name: row for name, row in methods.items() if "acc" in row}
    raw = {name: {**row, **row["raw"]} for name, row in scored.items() if "raw" in row}
    found = {}
    if driving := metrics["driving"]:
        found[DRIVING] = tabulate("Method", {next(iter(methods)): driving}, _OF_DRIVING)
    if scored:
        found["Accuracy and calibration"] = tabulate("Method", scored, _SCORES)
    if safety := {name: row for name, row in methods.items() if "safety_frames" in row}:
        found[SAFETY] = tabulate("Method", safety, _RATES | {"safety_frames": ("Frames", 0)})
    signals = {
        f"{name}: {signal}": {**figures, "frames": row["labelled_frames"]}
        for name, row in methods.items()
        for signal, figures in row.get("signals", {}).items()
    }
    if signals:
        found["Finding obstacles"] = tabulate("Signal", signals, _SIGNALS)
    if raw and any(temperature != 1 for temperature in metrics["temperatures"].values()):
        found["The same before calibration"] = tabulate("Method", raw, _SCORES)
    found["Uncertainty, flicker and timing"] = tabulate("Method", methods, _STREAM)
    if len(metrics["sources"]) > 1:
        sources = {entry["source"]: entry for entry in metrics["sources"]}
        found["Sources, most uncertain first"] = tabulate("Source", sources, _SOURCES)
    return found


def class_table(methods: Mapping[str, MethodSummary]) -> Table:
    """The IoU of each class that is in the truth."""
    scored = {name: row["class_iou"] for name, row in methods.items() if "class_iou" in row}
    present = [name for name, iou in next(iter(scored.values())).items() if iou is not None]
    rows = {name: {method: ious[name] for method, ious in scored.items()} for name in present}
    return tabulate("Class", rows, {method: (method, 1) for method in scored})


def class_safety_table(row: MethodSummary) -> Table:
    return tabulate("True class", row["class_safety"], _RATES)


def confusion_table(row: MethodSummary, names: Sequence[str]) -> Table:
    """Each true class's pixels by their label, in per cent. What never occurs is left out."""
    counts = np.array(row["confusion"])
    columns = {str(i): (name, 1) for i, name in enumerate([*names, "(none)"]) if counts[:, i].any()}
    rows = {
        name: {str(i): 100 * count / line.sum() if count else None for i, count in enumerate(line)}
        for name, line in zip(names, counts, strict=True)
        if line.any()
    }
    return tabulate("True class", rows, columns)


def comparison_table(comparison: Comparison) -> Table:
    table = [["Figure", "This bundle", "The other", "Difference", "95% interval", "This bundle is"]]
    for key, figure in comparison["figures"].items():
        (heading, places), interval = (_SCORES | _RATES | _OF_DRIVING)[key], figure["interval"]
        numbers = [f"{figure['ours']:.{places}f}", f"{figure['theirs']:.{places}f}"]
        numbers.append(f"{figure['ours'] - figure['theirs']:+.{places}f}")
        span = "{0:+.{2}f} to {1:+.{2}f}".format(*interval, places) if interval else "-"
        table.append([heading, *numbers, span, figure["verdict"]])
    return table


def comparison_note(comparison: Comparison) -> str:
    note = "Both bundles ran {method} on {frames} scored frames, in {stretches} stretches of the recording."
    note = note.format(**comparison)
    if comparison["stretches"] < LEAST_STRETCHES:
        note += (
            " That is too little for an interval, so any difference may be chance. It takes "
            f"{LEAST_STRETCHES} stretches of {SECONDS:g} s; {STILLS_HINT}."
        )
    if "iou" not in comparison["figures"] and "false_alarm" in comparison["figures"]:
        note += " Accuracy is left out, as the labels do not score both on the same classes."
    return note
