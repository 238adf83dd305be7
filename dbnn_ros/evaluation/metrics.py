"""Accuracy and calibration over pixels, as sums that can be streamed, merged and stored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dbnn_ros.evaluation.records import Curve, ScoreSummary
from dbnn_ros.util.classes import VOID

BINS = 100
ECE_BINS = 10
_FINE_BINS = 2048
_LEAST_GAP_TO_ONE = 2.0**-24
_SMALLEST_PROBABILITY = 1e-12


def _overlaps(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each class's right pixels, its true ones, and the union of its true and its labelled ones."""
    hits, truth = np.diagonal(confusion), confusion.sum(axis=1)
    return hits, truth, truth + confusion.sum(axis=0)[: len(truth)] - hits


def class_iou(confusion: np.ndarray) -> np.ndarray:
    """Rows are the truth. A class that is not in the truth gets NaN, and stays out of means.

    A last column beyond the classes holds pixels that were given none.
    """
    hits, truth, union = _overlaps(confusion)
    return np.where(truth > 0, hits / np.maximum(union, 1), np.nan)


def ratio(part: float, whole: float, scale: float = 1.0) -> float | None:
    return float(scale * part / whole) if whole else None


def _mean_iou(confusion: np.ndarray) -> float | None:
    values = class_iou(confusion)
    return ratio(np.nansum(values), int(np.isfinite(values).sum()), 100)


class Scores:
    """Confusion matrices, and histograms of confidence for wrong (row 0) and right (row 1) pixels."""

    def __init__(self, classes: int) -> None:
        self._sums = {
            "confusion": np.zeros((2, classes, classes + 1)),  # Under 90% confidence, then at or over.
            "histogram": np.zeros((2, BINS)),
            "confidence": np.zeros(BINS),
            "ranking": np.zeros((2, _FINE_BINS)),
            "proper": np.zeros(3),  # Pixels with probabilities, and their NLL and Brier score.
        }

    def add(
        self,
        truth: np.ndarray,
        labels: np.ndarray,
        confidence: np.ndarray,
        probabilities: np.ndarray | None = None,
    ) -> None:
        """Score one frame. A label past the classes (``unknown``) is wrong; void truth is left out."""
        where = np.flatnonzero(truth != VOID)
        classes = self._sums["confusion"].shape[1]
        truth = truth.ravel()[where].astype(np.intp)
        labels = np.minimum(labels.ravel()[where], classes)
        confidence = confidence.ravel()[where]
        right = (truth == labels).astype(np.intp)
        bins = np.minimum((confidence * BINS).astype(np.intp), BINS - 1)
        # Most pixels lie close to 1, so ranking them needs bins that narrow towards it.
        nearness = np.log(np.maximum(1 - confidence, _LEAST_GAP_TO_ONE)) / np.log(_LEAST_GAP_TO_ONE)
        fine = np.minimum((np.sqrt(np.abs(nearness)) * _FINE_BINS).astype(np.intp), _FINE_BINS - 1)
        self._count("confusion", ((bins >= 0.9 * BINS) * classes + truth) * (classes + 1) + labels)
        self._count("histogram", right * BINS + bins)
        self._count("confidence", bins, confidence)
        self._count("ranking", right * _FINE_BINS + fine)
        if probabilities is not None:
            planes = probabilities.reshape(classes, -1)
            of_truth = planes[truth, where].astype(np.float64)
            squares = np.einsum("cp,cp->p", planes, planes)[where]
            nll = -np.log(np.maximum(of_truth, _SMALLEST_PROBABILITY)).sum()
            self._sums["proper"] += (len(where), nll, (squares - 2 * of_truth + 1).sum())

    def _count(self, name: str, cells: np.ndarray, weights: np.ndarray | None = None) -> None:
        total = self._sums[name]
        total += np.bincount(cells, weights, total.size).reshape(total.shape)

    def state(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in self._sums.items()}

    def merge(self, state: dict[str, Any]) -> None:
        for name, values in self._sums.items():
            values += np.array(state[name])

    def shares(self) -> dict[str, tuple[float, float]]:
        """The part and the whole of accuracy and of NLL."""
        histogram, (scored, nll, _) = self._sums["histogram"], self._sums["proper"]
        return {"acc": (histogram[1].sum(), histogram.sum()), "nll": (nll, scored)}

    def gaps(self) -> np.ndarray:
        """Right pixels less stated confidence, in each bin of the ECE."""
        return (self._sums["histogram"][1] - self._sums["confidence"]).reshape(ECE_BINS, -1).sum(axis=1)

    def overlaps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _overlaps(self.confusion())

    def confusion(self) -> np.ndarray:
        """Pixels by true class and by label. The last column has those that were given none."""
        return self._sums["confusion"].sum(axis=0)

    def summary(self, names: Sequence[str]) -> ScoreSummary:
        confusion, (wrong, right) = self._sums["confusion"], self._sums["histogram"]
        confident = slice(round(0.9 * BINS), None)
        pixels, confident_pixels = confusion.sum(), confusion[1].sum()
        scored, nll, brier = self._sums["proper"]
        ious = class_iou(confusion.sum(axis=0))
        return {
            "pixels": int(pixels),
            "acc": ratio(right.sum(), pixels, 100),
            "acc_90": ratio(right[confident].sum(), confident_pixels, 100),
            "unc_90": ratio(wrong.sum() - wrong[confident].sum(), wrong.sum(), 100),
            "iou": _mean_iou(confusion.sum(axis=0)),
            "iou_90": _mean_iou(confusion[1]),
            "nll": ratio(nll, scored),
            "cov_90": ratio(confident_pixels, pixels, 100),
            "ece": ratio(np.abs(self.gaps()).sum(), pixels, 100),
            "brier": ratio(brier, scored),
            "auroc": self._auroc(),
            "class_iou": {
                name: None if np.isnan(iou) else 100 * float(iou)
                for name, iou in zip(names, ious, strict=True)
            },
        }

    def _auroc(self) -> float | None:
        """The chance that a wrong pixel is less confident than a right one; ties count half."""
        wrong, right = self._sums["ranking"]
        return ratio((right * (wrong.cumsum() - wrong / 2)).sum(), wrong.sum() * right.sum())

    def curves(self) -> dict[str, Curve]:
        """Points of the reliability diagram, confidence histogram and risk-coverage curve."""
        wrong, right = self._sums["histogram"]
        counts, hits, stated = (
            values.reshape(ECE_BINS, -1).sum(axis=1)
            for values in (wrong + right, right, self._sums["confidence"])
        )
        total = max(counts.sum(), 1)
        errors = self._sums["ranking"][0][::-1].cumsum()
        covered = self._sums["ranking"].sum(axis=0)[::-1].cumsum()
        steps = np.unique(np.searchsorted(covered, np.linspace(0.02, 1, 50) * covered[-1]))
        return {
            "reliability": [(s / n, h / n) for s, h, n in zip(stated, hits, counts, strict=True) if n],
            "histogram": [((index + 0.5) / ECE_BINS, n / total) for index, n in enumerate(counts)],
            "risk_coverage": [(covered[i] / total, errors[i] / covered[i]) for i in steps if covered[i]],
        }
