"""Merges the sources' evaluations into the content of ``metrics.json``."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from dbnn_ros import __version__
from dbnn_ros.io.frames import Selection
from dbnn_ros.io.options import SourceOptions
from dbnn_ros.io.pictures import encode
from dbnn_ros.io.sources import open_source, split_spec
from dbnn_ros.segmenter import make_policy
from dbnn_ros.workflows.jobs import EvaluateJob
from dbnn_ros.workflows.tally import Tally


def versions() -> dict[str, str]:
    libraries = {"torch": torch.__version__, "numpy": np.__version__, "opencv": cv2.__version__}
    return {"dbnn_ros": __version__, "python": platform.python_version(), **libraries}


def _summaries(parts: Sequence[dict[str, Any]], names: Sequence[str]) -> dict[str, dict[str, Any]]:
    tallies: dict[str, Tally] = {}
    for part in parts:
        for method, state in part["tallies"].items():
            tallies.setdefault(method, Tally(len(names))).merge(state)
    return {method: tally.summary(names) for method, tally in tallies.items()}


def merge(jobs: Sequence[EvaluateJob], results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Sums are added in the jobs' order, so where and when each ran makes no difference.

    Sources and moments are ranked by novelty: the first method's mean epistemic uncertainty.
    """
    first = jobs[0]
    manifest = first.bundle.manifest
    names = manifest.classes.names
    parts = [result for result in results if "error" not in result]
    sources = []
    for part in parts:
        lead = next(iter(_summaries([part], names).values()))
        entry = {
            key: lead.get(key) for key in ("frames", "untrusted_frames", "mean_epistemic", "unknown", "iou")
        }
        sources.append({key: part.get(key) for key in ("source", "refused_frames", "timeline")} | entry)
    moments = [{"source": part["source"], **moment} for part in parts for moment in part["moments"]]
    return {
        "methods": _summaries(parts, names),
        "sources": sorted(sources, key=lambda entry: -(entry["mean_epistemic"] or 0)),
        "failed": [
            {"source": job.source, "error": result["error"]}
            for job, result in zip(jobs, results, strict=True)
            if "error" in result
        ],
        "moments": sorted(moments, key=lambda moment: -moment["epistemic"]),
        "bundle": {
            "path": str(first.bundle.path),
            "hash": first.bundle.digest,
            "calibrated": manifest.calibration.labelled,
        },
        "temperatures": {
            method: make_policy(manifest, first.settings.changed(method=method)).temperature
            for method in first.methods
        },
        "engine": next((part["engine"] for part in parts if "engine" in part), None),
        "settings": asdict(first.settings),
        "versions": versions(),
    }


def export_moments(moments: Sequence[dict[str, Any]], options: SourceOptions, folder: Path) -> None:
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
