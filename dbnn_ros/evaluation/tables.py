"""An evaluation's tables."""

from __future__ import annotations

from collections.abc import Mapping

from dbnn_ros.evaluation.records import (
    MethodSummary,
    Metrics,
)
from dbnn_ros.table import Table, tabulate

_SCORES = {
    "acc": ("Acc", 1),
    "acc_90": ("Acc-90", 1),
    "unc_90": ("Unc-90", 1),
    "iou": ("IoU", 1),
    "iou_90": ("IoU-90", 1),
    "nll": ("NLL", 4),
    "cov_90": ("Cov-90", 1),
    "ece": ("ECE", 2),
    "brier": ("Brier", 4),
    "auroc": ("AUROC", 3),
}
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


def tables(metrics: Metrics) -> dict[str, Table]:
    """By title. Those that need labels are left out where there were none."""
    methods = metrics["methods"]
    scored = {name: row for name, row in methods.items() if "acc" in row}
    raw = {name: row["raw"] for name, row in scored.items() if "raw" in row}
    found = {}
    if scored:
        found["Accuracy and calibration"] = tabulate("Method", scored, _SCORES)
    if raw and any(temperature != 1 for temperature in metrics["temperatures"].values()):
        found["The same before calibration"] = tabulate("Method", raw, _SCORES)
    found["Uncertainty, flicker and timing"] = tabulate("Method", methods, _STREAM)
    if len(metrics["sources"]) > 1:
        sources = {entry["source"]: entry for entry in metrics["sources"]}
        found["Sources, most uncertain first"] = tabulate("Source", sources, _SOURCES)
    return found


def class_table(methods: Mapping[str, MethodSummary]) -> Table | None:
    scored = {name: row["class_iou"] for name, row in methods.items() if "class_iou" in row}
    if not scored:
        return None
    rows = {
        name: {method: ious[name] for method, ious in scored.items()} for name in next(iter(scored.values()))
    }
    return tabulate("Class", rows, {method: (method, 1) for method in scored})
