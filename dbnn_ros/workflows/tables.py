"""Tables of results, as rows of text for a terminal or a page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

Table = list[list[str]]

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


def tabulate(
    corner: str, rows: Mapping[str, Mapping[str, Any]], columns: Mapping[str, tuple[str, int]]
) -> Table:
    """``columns`` gives each key's heading and decimal places."""
    table = [[corner, *(heading for heading, _ in columns.values())]]
    for name, row in rows.items():
        cells = (
            "-" if row.get(key) is None else f"{row[key]:.{places}f}" for key, (_, places) in columns.items()
        )
        table.append([name, *cells])
    return table


def tables(metrics: Mapping[str, Any]) -> dict[str, Table]:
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
        found["Sources, most novel first"] = tabulate("Source", sources, _SOURCES)
    return found


def class_table(methods: Mapping[str, Any]) -> Table | None:
    scored = {name: row["class_iou"] for name, row in methods.items() if "class_iou" in row}
    if not scored:
        return None
    rows = {
        name: {method: ious[name] for method, ious in scored.items()} for name in next(iter(scored.values()))
    }
    return tabulate("Class", rows, {method: (method, 1) for method in scored})


def as_text(table: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table
    )
