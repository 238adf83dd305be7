"""Chooses ``min_safety`` from a budget of missed hazard, by conformal risk control.

With n exchangeable stretches whose losses are at most B, the least cautious threshold with
(Σ losses + B) / (n + 1) ≤ α keeps the expected loss of a new stretch within α (Angelopoulos et al., 2024).
A stretch's loss is the share of its unsafe pixels that are missed. Caution only ever adds false alarms, so
that threshold also has the fewest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dbnn_ros.data.recordings.feed import Feed
from dbnn_ros.data.recordings.frames import Source
from dbnn_ros.evaluation.compare import read_truth
from dbnn_ros.evaluation.metrics import ratio
from dbnn_ros.evaluation.stretches import SECONDS, STILLS_HINT, Stretches
from dbnn_ros.evaluation.truth import SAFE, UNSAFE
from dbnn_ros.pipeline import Pipeline
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.util.errors import SettingError, SourceError

THRESHOLDS = np.unique((1 / (1 + np.exp(-np.linspace(0, 11, 221)))).round(5))
"""Probabilities of safe ground, from one half, where ``min_safety`` does nothing, to 0.99998."""
_MOST_STRETCHES = 4096


@dataclass(frozen=True)
class Budget:
    """In per cent of unsafe pixels: the share that may be missed, and the most that a stretch could miss."""

    missed: float
    worst: float = 100.0

    def check_enough(self, stretches: int) -> None:
        """The margin B / (n + 1) must leave something of the budget."""
        if self.worst / (stretches + 1) >= self.missed:
            needed = math.floor(self.worst / self.missed)
            raise SourceError(
                f"the data is too little for a budget of {self.missed:g}%: it takes at least {needed} "
                f"labelled stretches of {SECONDS:g} s, and there are {stretches}, which can only support a "
                f"budget over {self.worst / (stretches + 1):.3g}%. Label more of the recording, or state "
                f"with --worst-stretch how much one stretch could miss at most; {STILLS_HINT}"
            )

    def check_sources(self, sources: Sequence[Source], safe: Sequence[int]) -> None:
        """Before the long work, from the labels' classes and the frames' stamps alone."""
        if not safe:
            raise SettingError("a budget needs safe ground; pass --set safe_classes=A,B")
        if not any(s.grouping and s.grouping.safe_and_unsafe(safe)[UNSAFE] for s in sources):
            raise SourceError("a budget needs labels that mark unsafe pixels; see --labels and --label-topic")
        stretches = Stretches(_MOST_STRETCHES)
        for source in sources:
            stretches.cut()
            for frame in source:
                if frame.labels:
                    stretches.add(frame, np.zeros(0))
        self.check_enough(len(stretches.sums))

    def choose(self, losses: np.ndarray) -> int:
        """The threshold's index, from losses in per cent: stretches × thresholds, falling in each row."""
        self.check_enough(len(losses))
        bounds = (losses.sum(axis=0) + self.worst) / (len(losses) + 1)
        if bounds[-1] > self.missed:
            raise SourceError(
                f"no threshold meets a budget of {self.missed:g}%, since the model is sure of ground that is "
                f"unsafe. The least that these frames support is {bounds[-1]:.3g}%"
            )
        chosen = int(np.argmax(bounds <= self.missed))
        if (worst := losses[:, chosen].max()) > self.worst:
            raise SourceError(f"a stretch misses {worst:.3g}%, so --worst-stretch {self.worst:g} is untrue")
        return chosen


def spend(budget: Budget, segmenter: Segmenter, sources: Sequence[Source]) -> tuple[float, dict[str, Any]]:
    """``min_safety``, and a record of what it gives and costs on these frames."""
    sums = _passed_by_stretch(segmenter.fork(min_safety=0), sources)
    unsafe = sums[sums[:, UNSAFE, -1] > 0, UNSAFE]
    chosen = budget.choose(100 * unsafe[:, :-1] / unsafe[:, -1:])
    (*kept, safe_pixels), (*missed, unsafe_pixels) = sums.sum(axis=0)
    return float(THRESHOLDS[chosen]) if chosen else 0.0, {
        "budget": budget.missed,
        "worst_stretch": budget.worst,
        "stretches": len(unsafe),
        "safe_classes": [segmenter.classes.names[index] for index in segmenter.policy.safe],
        "method": segmenter.settings.method,
        "missed_hazard": [ratio(missed[index], unsafe_pixels, 100) for index in (0, chosen)],
        "false_alarm": [ratio(safe_pixels - kept[index], safe_pixels, 100) for index in (0, chosen)],
    }


def _passed_by_stretch(segmenter: Segmenter, sources: Sequence[Source]) -> np.ndarray:
    """Stretches × (safe, unsafe) × counts: the pixels that pass as safe at each threshold, and then all."""
    stretches = Stretches(_MOST_STRETCHES)
    for source in sources:
        stretches.cut()
        pipeline = Pipeline(segmenter.fork())
        for decoded in (feed := Feed(source, "budget")):
            p = feed.step(pipeline, decoded).prediction
            if decoded.selected and (truth := read_truth(decoded, p, source, segmenter)):
                counts = []
                for role in (SAFE, UNSAFE):
                    safety = 1 - p.hazard[truth.roles == role]
                    passing = np.sort(safety[safety > 0.5])
                    counts += [*(len(passing) - np.searchsorted(passing, THRESHOLDS)), len(safety)]
                stretches.add(decoded.frame, np.array(counts))
    return np.array(stretches.sums).reshape(-1, 2, len(THRESHOLDS) + 1)
