"""Merges the sources' evaluations into the content of ``metrics.json``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from dbnn_ros.bundle.store import Bundle
from dbnn_ros.evaluation.records import (
    FailedSource,
    MethodSummary,
    Metrics,
    Moment,
    SourceResult,
    SourceSummary,
)
from dbnn_ros.evaluation.tally import Tally
from dbnn_ros.images.pictures import encode
from dbnn_ros.recordings.frames import Selection
from dbnn_ros.recordings.opening import open_source, split_spec
from dbnn_ros.recordings.options import SourceOptions
from dbnn_ros.settings import Settings
from dbnn_ros.version import versions


def _summaries(parts: Sequence[SourceResult], names: Sequence[str]) -> dict[str, MethodSummary]:
    tallies: dict[str, Tally] = {}
    for part in parts:
        for method, state in part["tallies"].items():
            tallies.setdefault(method, Tally(len(names))).merge(state)
    return {method: tally.summary(names) for method, tally in tallies.items()}


def _source_summary(part: SourceResult, names: Sequence[str]) -> SourceSummary:
    lead = next(iter(_summaries([part], names).values()))
    return {
        "source": part["source"],
        "refused_frames": part["refused_frames"],
        "timeline": part.get("timeline"),
        "frames": lead["frames"],
        "untrusted_frames": lead["untrusted_frames"],
        "mean_epistemic": lead["mean_epistemic"],
        "unknown": lead["unknown"],
        "iou": lead.get("iou"),
    }


def merge(
    parts: Sequence[SourceResult],
    failed: list[FailedSource],
    bundle: Bundle,
    settings: Settings,
    methods: Sequence[str],
) -> Metrics:
    """Sums are added in the sources' order, so where and when each ran makes no difference.

    Sources and moments are ranked by the first method's mean epistemic uncertainty.
    """
    manifest = bundle.manifest
    names = manifest.classes.names
    sources = [_source_summary(part, names) for part in parts]
    moments: list[Moment] = [
        {"source": part["source"], **moment} for part in parts for moment in part["moments"]
    ]
    return {
        "methods": _summaries(parts, names),
        "sources": sorted(sources, key=lambda entry: -(entry["mean_epistemic"] or 0)),
        "failed": failed,
        "moments": sorted(moments, key=lambda moment: -moment["epistemic"]),
        "bundle": {
            "path": str(bundle.path),
            "hash": bundle.digest,
            "calibrated": manifest.calibration.labelled,
        },
        "temperatures": {
            name: manifest.policy(settings.changed(method=name)).temperature for name in methods
        },
        "engine": next((part["engine"] for part in parts if "engine" in part), None),
        "settings": asdict(settings),
        "versions": versions(),
    }


def export_moments(moments: Sequence[Moment], options: SourceOptions, folder: Path) -> None:
    """Save the moments' original frames for labelling, named by rank, source and frame."""
    folder.mkdir(parents=True, exist_ok=True)
    for spec in {moment["source"] for moment in moments}:
        ranks = {moment["frame"]: rank for rank, moment in enumerate(moments, 1) if moment["source"] == spec}
        selection = Selection(tuple(range(index, index + 1) for index in ranks))
        stem = Path(split_spec(spec)[0]).stem
        for frame in replace(open_source(spec, options), selection=selection):
            (folder / f"{ranks[frame.index]:03d}_{stem}_{frame.name}.png").write_bytes(
                encode(frame.rgb(), ".png")
            )
