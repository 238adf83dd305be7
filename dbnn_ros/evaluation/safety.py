"""Scores what a planner consumes, as sums that can be streamed, merged and stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dbnn_ros.evaluation.metrics import ratio
from dbnn_ros.evaluation.records import ClassSafety, SafetySummary, SignalSummary
from dbnn_ros.evaluation.truth import LEAST_OBJECT, SAFE, UNSAFE, Truth
from dbnn_ros.util.classes import VOID

ALARM = 0.5
"""A pixel with at least this hazard is flagged."""
CAUGHT = 0.25
"""An object is caught when more than this share of it is flagged."""
_LEVELS = 100
_RANKS, _WIDEST_LOGIT = 4096, 17.0
"""Signals crowd at both ends of their range, so they are binned by their logit, as far as float32 reaches."""


class Safety:
    """The id after the last class is that of obstacles."""

    def __init__(self, classes: int) -> None:
        self._sums = {
            "frames": np.zeros(1),
            "levels": np.zeros((2, _LEVELS)),  # Hazard, on safe and on unsafe pixels.
            "pixels": np.zeros((2, classes + 1, 2)),  # By role, by class, and unflagged or flagged.
            "objects": np.zeros((classes + 1, 2)),  # Missed, then caught.
        }
        self._ranks: dict[str, np.ndarray] = {}

    def add(self, truth: Truth, hazard: np.ndarray) -> tuple[int, int]:
        """Score one frame. Returns its missed pixels and its false alarms."""
        levels = np.minimum(hazard * _LEVELS, _LEVELS - 1).astype(np.uint16)
        cells = truth.ids.astype(np.uint16) * _LEVELS + levels
        counts = np.bincount(cells.ravel(), minlength=256 * _LEVELS).reshape(256, _LEVELS)
        rows, middle = len(self._sums["objects"]), round(ALARM * _LEVELS)
        by_role = np.stack([counts[:rows] * (truth.role_of[:rows, None] == role) for role in (SAFE, UNSAFE)])
        pixels = np.stack([by_role[..., :middle].sum(axis=2), by_role[..., middle:].sum(axis=2)], axis=2)
        numbers, kinds, areas = truth.objects
        caught = areas - np.bincount(numbers[levels < middle], minlength=len(areas)) > CAUGHT * areas
        large = areas >= LEAST_OBJECT
        np.add.at(self._sums["objects"], (kinds[large], caught[large].astype(np.intp)), 1)
        self._sums["frames"] += 1
        self._sums["levels"] += by_role.sum(axis=1)
        self._sums["pixels"] += pixels
        return int(pixels[UNSAFE, :, 0].sum()), int(pixels[SAFE, :, 1].sum())

    def rank(self, truth: Truth, signals: Mapping[str, np.ndarray]) -> None:
        """Score signals from 0 to 1 on telling obstacles from every other labelled pixel."""
        scored = truth.ids != VOID
        rows = (truth.ids[scored] == truth.classes) * _RANKS
        for name, signal in signals.items():
            values = signal[scored].clip(1e-8, 1)
            logits = np.log(values / np.maximum(1 - values, 1e-8))
            bins = ((logits / _WIDEST_LOGIT + 1) * (_RANKS / 2)).clip(0, _RANKS - 1).astype(np.intp)
            self._add_ranks(name, np.bincount(rows + bins, minlength=2 * _RANKS).reshape(2, _RANKS))

    def _add_ranks(self, name: str, counts: np.ndarray) -> None:
        self._ranks[name] = self._ranks.get(name, 0) + counts

    def state(self) -> dict[str, Any]:
        ranks = {name: counts.tolist() for name, counts in self._ranks.items()}
        return {name: values.tolist() for name, values in self._sums.items()} | {"ranks": ranks}

    def merge(self, state: dict[str, Any]) -> None:
        for name, values in self._sums.items():
            values += np.array(state[name])
        for name, counts in state["ranks"].items():
            self._add_ranks(name, np.array(counts))

    def shares(self) -> dict[str, tuple[float, float]]:
        """The part and the whole of each headline figure."""
        safe, unsafe = self._sums["pixels"].sum(axis=1)
        return {"missed_hazard": (unsafe[0], unsafe.sum()), "false_alarm": (safe[1], safe.sum())}

    def summary(self, names: Sequence[str]) -> SafetySummary:
        """``names`` has one for the obstacles too. With no frame scored, it is empty."""
        signals = {name: _ranking(counts) for name, counts in self._ranks.items()}
        if not self._sums["frames"]:
            return {"signals": signals} if signals else {}
        (safe, unsafe), objects = self._sums["pixels"], self._sums["objects"]
        return {
            "safety_frames": int(self._sums["frames"][0]),
            **_rates(safe.sum(axis=0), unsafe.sum(axis=0), objects.sum(axis=0)),
            "class_safety": {
                name: _rates(*rows)
                for name, *rows in zip(names, safe, unsafe, objects, strict=True)
                if np.any(rows)
            },
            "hazard_curve": self._curve(),
            "signals": signals,
        }

    def _curve(self) -> list[tuple[float, float, float]]:
        totals = self._sums["levels"].sum(axis=1, keepdims=True)
        if not totals.all():
            return []
        safe, unsafe = 100 * self._sums["levels"].cumsum(axis=1)[:, :-1] / totals
        return [((i + 1) / _LEVELS, float(100 - safe[i]), float(unsafe[i])) for i in range(_LEVELS - 1)]


def _rates(safe: np.ndarray, unsafe: np.ndarray, objects: np.ndarray) -> ClassSafety:
    return {
        "missed_hazard": ratio(unsafe[0], unsafe.sum(), 100),
        "false_alarm": ratio(safe[1], safe.sum(), 100),
        "objects": int(objects.sum()),
        "missed_objects": ratio(objects[0], objects.sum(), 100),
    }


def _ranking(counts: np.ndarray) -> SignalSummary:
    """Average precision is Σ (Rₙ − Rₙ₋₁) Pₙ over falling thresholds, with no interpolation."""
    false, true = counts[:, ::-1].cumsum(axis=1)
    if not (false[-1] and true[-1]):
        return {"ap": None, "fpr95": None}
    precision = true / np.maximum(true + false, 1)
    return {
        "ap": ratio(counts[1, ::-1] @ precision, true[-1], 100),
        "fpr95": ratio(false[np.searchsorted(true, 0.95 * true[-1])], false[-1], 100),
    }
