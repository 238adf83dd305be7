"""All that an evaluation gathers about one method, in a form that merges and stores as JSON."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dbnn_ros.evaluation.metrics import Scores, ratio
from dbnn_ros.evaluation.records import MethodSummary, TallyState
from dbnn_ros.evaluation.safety import Safety
from dbnn_ros.evaluation.truth import Truth
from dbnn_ros.prediction import Prediction

FORMS = ("calibrated", "raw")
OBSTACLE = "obstacle of no class"


class Tally:
    """``scores`` holds both the calibrated form and the raw one, at temperature 1."""

    def __init__(self, classes: int) -> None:
        self.scores = {form: Scores(classes) for form in FORMS}
        self.safety = Safety(classes)
        self.sums: Counter[str] = Counter()
        self._last_labels: np.ndarray | None = None

    def follow(self, labels: np.ndarray | None) -> None:
        """Flicker: the share of pixels whose label differs from the frame before. None breaks the run."""
        last, self._last_labels = self._last_labels, labels
        if labels is not None and last is not None and last.shape == labels.shape:
            self.add(flicker=np.count_nonzero(labels != last) / labels.size)

    def add(self, **values: float) -> None:
        """Add one frame's term to some means."""
        for name, value in values.items():
            self.sums.update({name: float(value), f"{name}/count": 1})  # type: ignore[dict-item]

    def score(self, truth: Truth, p: Prediction) -> tuple[int, int]:
        """An untrusted frame is scored as it is published. Returns its missed pixels and its false alarms."""
        if truth.has_classes:
            for form, result in zip(FORMS, (p, p.with_temperature(1.0)), strict=True):
                ours = truth.regrouped(result.labels, result.confidence, result.probabilities)
                self.scores[form].add(truth.of_classes, *ours)
        if truth.grouping.has_obstacles(truth.classes):
            most = np.float32(math.log(truth.classes))
            signals = {"hazard": p.hazard, "entropy": p.entropy / most, "epistemic": p.epistemic / most}
            self.safety.rank(truth, signals if p.novelty is None else {"novelty": p.novelty} | signals)
        return self.safety.add(truth, p.hazard)

    def state(self) -> TallyState:
        scores = {form: scores.state() for form, scores in self.scores.items()}
        return {"sums": dict(self.sums), "safety": self.safety.state(), **scores}

    def merge(self, state: TallyState) -> None:
        self.sums.update(state["sums"])
        self.safety.merge(state["safety"])
        for form, scores in self.scores.items():
            scores.merge(state[form])

    def _mean(self, name: str, scale: float = 1.0) -> float | None:
        return ratio(self.sums[name], self.sums[f"{name}/count"], scale)

    def summary(self, names: Sequence[str]) -> MethodSummary:
        result: MethodSummary = {
            "frames": int(self.sums["confidence/count"]),
            "labelled_frames": int(self.sums["labelled"]),
            "untrusted_frames": int(self.sums["untrusted"]),
            "passes": self._mean("passes"),
            "throughput": ratio(self.sums["seconds/count"], self.sums["seconds"]),
            "mean_confidence": self._mean("confidence"),
            "mean_entropy": self._mean("entropy"),
            "mean_epistemic": self._mean("epistemic"),
            "unknown": self._mean("unknown", 100),
            "flicker": self._mean("flicker", 100),
        }
        calibrated, raw = (self.scores[form].summary(names) for form in FORMS)
        if calibrated["pixels"]:
            result = {**result, **calibrated, "curves": self.scores["calibrated"].curves()}
            result["confusion"] = self.scores["calibrated"].confusion().astype(int).tolist()
        if raw["pixels"]:
            result["raw"] = raw
        return {**result, **self.safety.summary([*names, OBSTACLE])}
