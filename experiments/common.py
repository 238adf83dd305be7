"""What the experiments share: options, a backend that remembers, scoring and output."""

from __future__ import annotations

import argparse
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from dbnn_ros import Segmenter
from dbnn_ros.backends.base import Backend
from dbnn_ros.backends.shared import SharedFrame
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.evaluation.metrics import Scores
from dbnn_ros.model.networks.graph import Maps
from dbnn_ros.util.classes import CAMVID
from dbnn_ros.util.table import as_text, tabulate
from dbnn_ros.util.version import versions

Clip = list[tuple[np.ndarray, np.ndarray]]
COLUMNS = {
    "passes": ("Passes", 2),
    "acc": ("Acc", 1),
    "iou": ("mIoU", 2),
    "nll": ("NLL", 4),
    "ece": ("ECE", 2),
    "epistemic": ("Epistemic", 4),
}


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument(
        "data", type=Path, help="the folder that holds camvid/, clips/ and the other data sets"
    )
    options.add_argument("--bundle", type=Path, help="by default, the one in the package")
    options.add_argument("--out", type=Path, help="also write the results as JSON")
    return options


def read(path: Path) -> np.ndarray:
    stored = np.asarray(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
    return cv2.cvtColor(stored, cv2.COLOR_BGR2RGB) if stored.ndim == 3 else stored


def load_clip(spec: Path | str) -> Clip:
    """Frames and labels in the CamVid classes; a frame with no labels gets void ones."""
    clip = []
    for frame in open_source(str(spec), SourceOptions(classes=CAMVID)):
        rgb = frame.rgb()
        clip.append((rgb, frame.labels() if frame.labels else np.full(rgb.shape[:2], 255, np.uint8)))
    return clip


class Remembering:
    """Runs each (frame, sample) once, so that many settings cost little more than one. Not for timing."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.name, self.device = SharedFrame(backend), backend.name, backend.device
        self._maps: dict[tuple[int, int | None], Maps] = {}

    def prepare(self, rgb: np.ndarray) -> Any:
        return zlib.crc32(rgb.tobytes()), rgb

    def forward(self, prepared: Any, sample: int | None) -> Maps:
        key = prepared[0], sample
        if key not in self._maps:
            self._maps[key] = self._backend.forward(self._backend.prepare(prepared[1]), sample)
        return self._maps[key]


def remembering(segmenter: Segmenter) -> Segmenter:
    return Segmenter(
        replace(segmenter.engine, backend=Remembering(segmenter.engine.backend)), segmenter.settings
    )


def score(segmenter: Segmenter, clip: Clip, start: int, raw: bool = False) -> dict[str, Any]:
    """Frames before ``start`` only warm the state. With ``raw``, temperature 1 is scored too."""
    segmenter.reset()
    scores, uncalibrated, frames = Scores(len(CAMVID)), Scores(len(CAMVID)), []
    first = 0 if segmenter.settings.method_spec.stateful else start
    for index, (rgb, truth) in enumerate(clip[first:], first):
        p = segmenter.step(rgb)
        if index >= start:
            scores.add(truth, p.labels, p.confidence, p.probabilities)
            means = {"passes": p.passes, "epistemic": p.epistemic.mean(), "entropy": p.entropy.mean()}
            frames.append({key: float(value) for key, value in means.items()})
            if raw:
                p = p.with_temperature(1.0)
                uncalibrated.add(truth, p.labels, p.confidence, p.probabilities)
    before = uncalibrated.summary(CAMVID.names)
    return {
        **scores.summary(CAMVID.names),
        **mean_of(frames),
        "raw_nll": before["nll"],
        "raw_ece": before["ece"],
    }


def mean_of(rows: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    rows = list(rows)
    return {
        key: float(np.mean([row[key] for row in rows])) for key in rows[0] if isinstance(rows[0][key], float)
    }


class Results:
    """Prints each table as it comes, and keeps all of them in the JSON file."""

    def __init__(self, out: Path | None) -> None:
        self._out = out
        self._tables: dict[str, Any] = {"versions": versions()}

    def add(
        self,
        title: str,
        rows: Mapping[str, Mapping[str, Any]],
        columns: Mapping[str, tuple[str, int]] = COLUMNS,
        places: Mapping[str, int] | None = None,
    ) -> None:
        """With ``places``, every key of the first row is a column, with that many decimals or else one."""
        if places is not None:
            columns = {key: (key, places.get(key, 1)) for key in next(iter(rows.values()))}
        print(f"\n{as_text(tabulate(title, rows, columns))}", flush=True)
        self._tables[title] = rows
        if self._out:
            self._out.write_text(json.dumps(self._tables, indent=1))
