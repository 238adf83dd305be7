"""Merges the sources' evaluations into the content of ``metrics.json``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from dbnn_ros.data.images.pictures import encode
from dbnn_ros.data.recordings.frames import Selection
from dbnn_ros.data.recordings.opening import open_source, split_spec
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.evaluation.bootstrap import differences
from dbnn_ros.evaluation.caveats import of_result
from dbnn_ros.evaluation.moments import WORST
from dbnn_ros.evaluation.records import (
    BundleSummary,
    Comparison,
    FailedSource,
    MethodSummary,
    Metrics,
    Moment,
    SourceResult,
    SourceSummary,
)
from dbnn_ros.evaluation.tally import Tally
from dbnn_ros.model.bundle.store import Bundle
from dbnn_ros.settings import Settings
from dbnn_ros.util.errors import SourceError
from dbnn_ros.util.version import versions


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
        "missed_hazard": lead.get("missed_hazard"),
        "false_alarm": lead.get("false_alarm"),
    }


def _gathered(parts: Sequence[SourceResult], of: Callable[[SourceResult], list[Moment]]) -> list[Moment]:
    return [{"source": part["source"], **moment} for part in parts for moment in of(part)]


def _worst(parts: Sequence[SourceResult], name: str) -> list[Moment]:
    moments = _gathered(parts, lambda part: part.get("worst", {}).get(name, []))
    return sorted(moments, key=lambda moment: -moment["pixels"])[:WORST]


def _bundle_summary(bundle: Bundle) -> BundleSummary:
    calibration = bundle.manifest.calibration
    return {
        "path": str(bundle.path),
        "hash": bundle.digest,
        "calibrated": calibration.labelled,
        "familiar": calibration.familiar,
    }


def compare(
    ours: Sequence[SourceResult], theirs: Sequence[SourceResult], other: Bundle, method: str
) -> Comparison:
    """From both bundles' results on the same sources, in the same order."""
    rows = [[row for part in parts for row in part.get("stretches", ())] for parts in (ours, theirs)]
    if not rows[0] or len(rows[0]) != len(rows[1]):
        raise SourceError("--against needs camera frames with labels that both bundles can read")
    frames = sum(int(part["tallies"][method]["sums"]["labelled"]) for part in ours if part.get("stretches"))
    return {
        "bundle": _bundle_summary(other),
        "method": method,
        "frames": frames,
        "stretches": len(rows[0]),
        "figures": differences(*rows),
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
    titles = {int(index): title for part in parts for index, title in part.get("titles", {}).items()}
    names = [titles.get(index, name) for index, name in enumerate(manifest.classes.names)]
    sources, summaries = [_source_summary(part, names) for part in parts], _summaries(parts, names)
    warnings = [text for part in parts for text in part.get("warnings", ())]
    warnings += of_result(next(iter(summaries.values())))
    if len({str(part.get("titles", {})) for part in parts if part.get("stretches")}) > 1:
        warnings.append(
            "The sources group the model's classes differently, so the figures by class mix them."
        )
    return {
        "requirements": [],
        "warnings": list(dict.fromkeys(warnings)),
        "methods": summaries,
        "against": None,
        "sources": sorted(sources, key=lambda entry: -(entry["mean_epistemic"] or 0)),
        "failed": failed,
        "moments": sorted(_gathered(parts, lambda part: part["moments"]), key=lambda m: -m["epistemic"]),
        "worst": {name: _worst(parts, name) for name in ("missed_hazard", "false_alarm")},
        "classes": names,
        "safe_classes": [manifest.classes.names[index] for index in manifest.policy(settings).safe],
        "bundle": _bundle_summary(bundle),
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
