"""Runs several methods side by side over one source."""

from __future__ import annotations

import base64
import time
from collections.abc import Mapping

import numpy as np

from dbnn_ros.classes import VOID
from dbnn_ros.errors import SourceError
from dbnn_ros.evaluation.records import (
    Moment,
    SourceResult,
)
from dbnn_ros.evaluation.tally import Tally
from dbnn_ros.images.pictures import encode, panel
from dbnn_ros.images.resize import size_of
from dbnn_ros.prediction import Prediction
from dbnn_ros.recordings.feed import Feed
from dbnn_ros.recordings.frames import Frame, Source
from dbnn_ros.segmenter import Segmenter

MOMENTS, PICTURED, SPACING = 100, 12, 10


class Moments:
    """The frames of highest mean epistemic uncertainty, spaced apart. The first few have pictures."""

    def __init__(self) -> None:
        self.kept: list[Moment] = []

    def offer(self, frame: Frame, rgb: np.ndarray, p: Prediction, segmenter: Segmenter) -> None:
        level = p.mean(p.epistemic)
        near = [kept for kept in self.kept if frame.index - kept["frame"] < SPACING]
        rivals = near or self.kept[MOMENTS - 1 :]
        if p.state != "ok" or any(kept["epistemic"] >= level for kept in rivals):
            return
        moment: Moment = {"frame": frame.index, "name": frame.name, "stamp": frame.stamp, "epistemic": level}
        self.kept = [kept for kept in self.kept if kept not in rivals]
        self.kept.append(moment)
        self.kept.sort(key=lambda kept: -kept["epistemic"])
        if moment in self.kept[:PICTURED]:
            picture = encode(
                panel(
                    rgb,
                    p.labels,
                    p.confidence,
                    p.epistemic,
                    segmenter.classes,
                    novelty=p.novelty,
                    hazard=p.hazard,
                ),
                ".jpg",
            )
            moment["picture"] = base64.b64encode(picture).decode()
        for kept in self.kept[PICTURED:]:
            kept.pop("picture", None)


def check_label_size(name: str, truth: np.ndarray, picture: np.ndarray) -> None:
    if size_of(truth) != size_of(picture):
        raise SourceError(
            "frame {} is {}x{}, but its labels are {}x{}".format(name, *size_of(picture), *size_of(truth))
        )


def evaluate_source(segmenters: Mapping[str, Segmenter], source: Source) -> SourceResult:
    """Tallies by name, a timeline, and the first Segmenter's most uncertain moments.

    Frames before the selected ones warm the state and are not scored.
    """
    lead = next(iter(segmenters))
    tallies = {name: Tally(len(segmenter.classes)) for name, segmenter in segmenters.items()}
    timeline: dict[str, list[float | None]] = {name: [] for name in segmenters}
    indices: list[int] = []
    moments = Moments()
    stateful = {name for name, s in segmenters.items() if s.settings.traits.stateful}
    feed = Feed(source, "evaluate", warm=bool(stateful))
    last_stamp, last_selected = 0.0, False
    for frame, rgb, restart, selected in feed:
        truth = frame.labels() if selected and frame.labels else None
        if truth is not None:
            check_label_size(frame.name, truth, rgb)
        for name, segmenter in segmenters.items():
            if restart:
                segmenter.reset()
            if not selected and name not in stateful:
                continue
            start = time.perf_counter()
            p = feed.step(segmenter, frame, rgb)
            if not selected:
                continue
            _ = (p.labels, p.confidence, (p.epistemic if segmenter.settings.traits.has_spread else None))
            tally = tallies[name]
            tally.add(seconds=time.perf_counter() - start)
            if (
                restart
                or not last_selected
                or not 0 <= frame.stamp - last_stamp <= segmenter.settings.max_gap
            ):
                tally.follow(None)
            _score(tally, p, truth)
            timeline[name].append(round(p.mean(p.epistemic), 5) if p.state == "ok" else None)
            if name == lead:
                indices.append(frame.index)
                moments.offer(frame, rgb, p, segmenter)
        last_stamp, last_selected = frame.stamp, selected
    return {
        "source": source.name,
        "refused_frames": feed.refused,
        "failed_passes": feed.faults["failed"],
        "tallies": {name: tally.state() for name, tally in tallies.items()},
        "timeline": {"frames": indices, "epistemic": timeline},
        "moments": moments.kept,
    }


def _score(tally: Tally, p: Prediction, truth: np.ndarray | None) -> None:
    """An untrusted frame is scored as it is published, but is kept out of the means of uncertainty."""
    trusted = p.state == "ok"
    tally.add(passes=p.passes, untrusted=not trusted, labelled=truth is not None)
    tally.add(confidence=p.mean(p.confidence), unknown=p.mean(p.mask == p.unknown_id))
    tally.follow((p.labels if p.outside is None else p.labels[~p.outside]) if trusted else None)
    if trusted:
        tally.add(entropy=p.mean(p.entropy), epistemic=p.mean(p.epistemic))
    if truth is not None:
        truth = truth if p.outside is None else np.where(p.outside, np.uint8(VOID), truth)
        for form, result in (("calibrated", p), ("raw", p.with_temperature(1.0))):
            tally.scores[form].add(truth, result.labels, result.confidence, result.probabilities)
