"""Merges the sources' evaluations into the content of ``metrics.json``."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Literal

import numpy as np

from dbnn_ros.evaluation.bootstrap import differences, driving_figures
from dbnn_ros.evaluation.caveats import of_result
from dbnn_ros.evaluation.moments import SPACING, WORST
from dbnn_ros.evaluation.records import (
    BundleSummary,
    Comparison,
    DrivingSummary,
    MethodSummary,
    Metrics,
    Moment,
    SourceResult,
    SourceSummary,
)
from dbnn_ros.evaluation.stretches import SECONDS
from dbnn_ros.evaluation.tally import Tally
from dbnn_ros.io.store import Bundle
from dbnn_ros.settings import Settings
from dbnn_ros.util.errors import SourceError
from dbnn_ros.util.version import versions


def _summaries(parts: Sequence[SourceResult], names: Sequence[str]) -> dict[str, MethodSummary]:
    """The bundle's methods come before a node's recorded results, whatever the order of the sources."""
    tallies: dict[str, Tally] = {}
    for part in sorted(parts, key=lambda part: "engine" not in part):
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


def _ranked(
    by_source: Mapping[str, list[Moment]], key: Literal["epistemic", "pixels", "shortfall"]
) -> list[Moment]:
    """Each with its source, the highest first."""
    moments: list[Moment] = [{"source": name, **m} for name, own in by_source.items() for m in own]
    return sorted(moments, key=lambda moment: -moment[key])


def _worst(parts: Sequence[SourceResult], name: str) -> list[Moment]:
    return _ranked({p["source"]: p["worst"][name] for p in parts if "worst" in p}, "pixels")[:WORST]


def _driving(parts: Sequence[SourceResult]) -> DrivingSummary | None:
    sources = {part["source"]: part["driving"] for part in parts if "driving" in part}
    if not sources:
        return None

    def total(figure: str, count: str) -> int:
        return sum(s["counts"].get(count, 0) for s in sources.values() if figure not in s["lacks"])

    clear, standing = total("needless_braking", "clear"), total("missed_obstacles", "standing")
    cells = 100 * total("missed_obstacles", "missed") / standing if standing else None
    near, missed = (total("missed_obstacles", count) for count in ("obstacles", "missed_whole"))
    return {
        "needless_braking": 100 * total("needless_braking", "needless") / clear if clear else None,
        "missed_obstacles": None if cells is None else max(cells, 100 * missed / max(near, 1)),
        "missed_cells": cells,
        "obstacles_near_path": near,
        "missed_near_path": missed,
        "clear_frames": clear,
        "standing_marks": standing,
        "stops": _ranked({name: s["stops"] for name, s in sources.items()}, "shortfall"),
        "misses": _ranked({name: s["misses"] for name, s in sources.items()}, "pixels")[:WORST],
        "sources": {name: {**result, "stops": [], "misses": []} for name, result in sources.items()},
    }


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
    driven = [[row for part in parts for row in _driven_stretches(part)] for parts in (ours, theirs)]
    figures = differences(rows[0], rows[1]) if rows[0] and len(rows[0]) == len(rows[1]) else {}
    if driven[0] and len(driven[0]) == len(driven[1]):
        figures |= differences(driven[0], driven[1], driving_figures)
    if not figures:
        raise SourceError(
            "--against needs labels that both bundles can read, or a bag with odometry or range sensors"
        )
    worse = {new["source"]: list(_worse_frames(new, old)) for new, old in zip(ours, theirs, strict=True)}
    return {
        "bundle": _bundle_summary(other),
        "method": method,
        "frames": sum(len(part.get("errors") or _verdicts(part)) for part in ours),
        "stretches": max(len(rows[0]), len(driven[0])),
        "figures": figures,
        "worse": _ranked(worse, "pixels")[: 2 * WORST],
    }


def _verdicts(part: SourceResult) -> np.ndarray:
    """Without the figures that the source is no evidence for."""
    if "driving" not in part:
        return np.empty((0, 6))
    lacks = part["driving"]["lacks"]
    kept = np.repeat([True, "needless_braking" not in lacks, "missed_obstacles" not in lacks], 2)
    return np.reshape(part["driving"]["verdicts"], (-1, 6)) * kept


def _driven_stretches(part: SourceResult) -> list[list[float]]:
    rows = _verdicts(part)
    starts = np.flatnonzero(np.diff((rows[:, 1] - rows[:1, 1]) // SECONDS, prepend=-1))
    return list(np.add.reduceat(rows[:, 2:], starts).tolist()) if len(rows) else []


def _worse_frames(ours: SourceResult, theirs: SourceResult) -> Iterator[Moment]:
    """Each kind's few worst, a second or so apart."""

    def by_kind(part: SourceResult) -> dict[str, dict[int, int]]:
        frames, _, needless, _, missed, _ = _verdicts(part).astype(int).T.tolist()
        return {
            "more wrong pixels": dict(part.get("errors", ())),
            "more missed cells": dict(zip(frames, missed, strict=True)),
            "more needless stop": dict(zip(frames, needless, strict=True)),
        }

    before = by_kind(theirs)
    for kind, counts in by_kind(ours).items():
        more = Counter({frame: count - before[kind].get(frame, count) for frame, count in counts.items()})
        kept: list[int] = []
        for frame, excess in more.most_common(100):
            if excess > 0 and len(kept) < WORST and all(abs(frame - other) >= SPACING for other in kept):
                kept.append(frame)
                yield {"frame": frame, "pixels": excess, "cause": f"{excess} {kind}"}


def merge(
    parts: Sequence[SourceResult],
    failed: Mapping[str, str],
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
        "driving": _driving(parts),
        "sources": sorted(sources, key=lambda entry: -(entry["mean_epistemic"] or 0)),
        "failed": [{"source": source, "error": error} for source, error in failed.items()],
        "moments": _ranked({part["source"]: part["moments"] for part in parts}, "epistemic"),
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
