"""Runs several methods side by side over one source."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import partial

import numpy as np

from dbnn_ros.costmap.builder import CostmapBuilder
from dbnn_ros.data.recordings.feed import Decoded, Feed
from dbnn_ros.data.recordings.frames import Source
from dbnn_ros.data.recordings.label_map import Grouping
from dbnn_ros.evaluation.bootstrap import MOST_STRETCHES, essentials
from dbnn_ros.evaluation.driving import DrivingJudge
from dbnn_ros.evaluation.moments import MOMENTS, SPACING, WORST, Highest
from dbnn_ros.evaluation.records import SourceResult
from dbnn_ros.evaluation.safety import ALARM
from dbnn_ros.evaluation.stretches import Stretches
from dbnn_ros.evaluation.tally import Tally
from dbnn_ros.evaluation.truth import SAFE, UNSAFE, Truth, check_label_size
from dbnn_ros.images.pictures import beside_truth, panel
from dbnn_ros.pipeline import Pipeline, Result
from dbnn_ros.prediction import Prediction
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.classes import VOID


class Contender:
    """One method's figures and timeline."""

    def __init__(self, segmenter: Segmenter, geometry: GeometrySettings | None) -> None:
        self.segmenter, self.tally = segmenter, Tally(len(segmenter.classes))
        costmap = CostmapBuilder(geometry) if geometry else None
        self._pipeline = Pipeline(segmenter, costmap, geometry or GeometrySettings())
        self.epistemic: list[float | None] = []
        self.scene_uncertainty: list[float | None] = []
        self._last_stamp: float | None = None

    def step(self, feed: Feed, decoded: Decoded) -> Result | None:
        """A frame that is not selected is run only to warm the state. An untrusted one stays out of the
        means of uncertainty.
        """
        (frame, _, restart, selected), tally, settings = decoded, self.tally, self.segmenter.settings
        last, self._last_stamp = self._last_stamp, frame.stamp if selected else None
        if not selected:
            has_state = self._pipeline.costmap or settings.method_spec.stateful
            return feed.step(self._pipeline, decoded) if has_state else None
        start = time.perf_counter()
        result = feed.step(self._pipeline, decoded)
        p = result.prediction
        # The maps are computed on first use, which the timing must include.
        _ = p.labels, p.confidence, p.epistemic if settings.method_spec.has_spread else None
        tally.add(seconds=time.perf_counter() - start)
        if restart or last is None or not 0 <= frame.stamp - last <= settings.max_gap:
            tally.follow(None)
        trusted, level = p.state == "ok", p.mean(p.epistemic)
        tally.add(passes=p.passes, untrusted=not trusted, labelled=frame.labels is not None)
        tally.add(confidence=p.mean(p.confidence), unknown=p.mean(p.mask == p.unknown_id))
        tally.follow((p.labels if p.outside is None else p.labels[~p.outside]) if trusted else None)
        if trusted:
            tally.add(entropy=p.mean(p.entropy), epistemic=level)
        self.epistemic.append(round(level, 5) if trusted else None)
        if familiar := self.segmenter.policy.familiar:
            self.scene_uncertainty.append(round((p.unfamiliarity or 0) * familiar, 5) if trusted else None)
        return result


class Lead(Contender):
    """The first method, for which notable frames and sums by stretch are kept too."""

    def __init__(self, segmenter: Segmenter, geometry: GeometrySettings | None, rate: float) -> None:
        super().__init__(segmenter, geometry)
        self.frames: list[int] = []
        self.errors: list[tuple[int, int]] = []
        self.moments = Highest("epistemic", MOMENTS)
        spacing = min(round(rate), SPACING)
        self.worst = {name: Highest("pixels", WORST, spacing) for name in ("missed_hazard", "false_alarm")}
        self.stretches = Stretches(MOST_STRETCHES)

    def record(self, decoded: Decoded, p: Prediction, truth: Truth | None) -> None:
        """A selected frame, which is scored if it has labels."""
        frame, rgb, classes = decoded.frame, decoded.rgb, self.segmenter.classes

        def uncertainty() -> np.ndarray:
            return panel(rgb, p.labels, p.confidence, p.epistemic, classes, "", p.novelty, p.hazard)

        self.frames.append(frame.index)
        if p.state == "ok":
            self.moments.offer(frame, p.mean(p.epistemic), uncertainty)
        if not truth:
            return
        scores, safety = self.tally.scores["calibrated"], self.tally.safety
        before = essentials(scores, safety)
        counts = self.tally.score(truth, p)
        self.stretches.add(frame, essentials(scores, safety) - before)
        self.errors.append((frame.index, sum(counts)))
        errors = partial(beside_truth, rgb, truth.roles == SAFE, truth.roles == UNSAFE, p.hazard >= ALARM)
        for highest, count in zip(self.worst.values(), counts, strict=True):
            if count:
                highest.offer(frame, count, errors)


def read_truth(decoded: Decoded, p: Prediction, source: Source, segmenter: Segmenter) -> Truth | None:
    """The frame's labels, if it has any, less what is cropped away or shows the robot."""
    if not decoded.frame.labels:
        return None
    ids, classes = decoded.frame.labels(), len(segmenter.classes)
    check_label_size(decoded.frame.name, ids, decoded.rgb)
    ids = ids if p.outside is None else np.where(p.outside, np.uint8(VOID), ids)
    grouping = source.grouping or Grouping.plain(classes)
    return Truth(ids, classes, grouping, segmenter.policy.safe, segmenter.classes.find("sky"))


def evaluate_source(
    segmenters: Mapping[str, Segmenter], source: Source, geometry: GeometrySettings | None = None
) -> SourceResult:
    """Frames before the selected ones warm the state and are not scored. With ``geometry``, driving is."""
    first, *rest = segmenters.values()
    lead = Lead(first, geometry, source.rate)
    others = [Contender(segmenter, geometry if segmenter.online else None) for segmenter in rest]
    has_state = bool(geometry) or any(s.settings.method_spec.stateful for s in segmenters.values())
    feed = Feed(source, "evaluate", warm=has_state)
    judge = DrivingJudge(source, feed.sensors, first, geometry) if geometry else None
    for decoded in feed:
        stepped, truth = lead.step(feed, decoded), None
        if stepped and judge:
            judge.add(decoded, stepped)
        if stepped and decoded.selected:
            truth = read_truth(decoded, stepped.prediction, source, first)
            lead.record(decoded, stepped.prediction, truth)
        for other in others:
            stepped = other.step(feed, decoded)
            if stepped and truth:
                other.tally.score(truth, stepped.prediction)
    feed.check_not_all_failed()
    contenders = dict(zip(segmenters, (lead, *others), strict=True))
    result: SourceResult = {
        "source": source.name,
        "unscored_labels": source.unmatched_labels() + feed.refused_labels,
        "refused_frames": feed.refused,
        "failed_passes": feed.faults["failed"],
        "tallies": {name: contender.tally.state() for name, contender in contenders.items()},
        "timeline": {
            "frames": lead.frames,
            "epistemic": {name: contender.epistemic for name, contender in contenders.items()},
            "scene_doubt": {
                name: c.scene_uncertainty for name, c in contenders.items() if c.scene_uncertainty
            },
        },
        "errors": lead.errors,
        "moments": lead.moments.kept,
        "worst": {name: highest.kept for name, highest in lead.worst.items()},
        "stretches": [sums.tolist() for sums in lead.stretches.sums],
    }
    if judge:
        result["driving"] = judge.result()
    return result
