"""Whether two bundles really differ on the same frames: a paired, circular block bootstrap."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dbnn_ros.evaluation.metrics import ECE_BINS, Scores
from dbnn_ros.evaluation.records import Difference
from dbnn_ros.evaluation.safety import Safety
from dbnn_ros.evaluation.stretches import halved

LEAST_STRETCHES, MOST_STRETCHES = 8, 512
_RESAMPLES = 2000
_SHARES = {"missed_hazard": 100, "false_alarm": 100, "acc": 100, "nll": 1}
"""Figures that are a part over a whole, with their scale."""
Figures = dict[str, tuple[np.ndarray, np.ndarray]]


def essentials(scores: Scores, safety: Safety) -> np.ndarray:
    """All that the compared figures need, as one row of sums."""
    shares = safety.shares() | scores.shares()
    return np.concatenate([np.ravel([shares[name] for name in _SHARES]), scores.gaps(), *scores.overlaps()])


def _figures(sums: np.ndarray) -> Figures:
    """For N rows of ``essentials``: each figure, and the counts of labelled pixels that it is taken over."""
    pairs, gaps, overlaps = np.split(sums, np.cumsum([2 * len(_SHARES), ECE_BINS]), axis=1)
    hits, truth, union = np.split(overlaps, 3, axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        found = {
            name: (scale * pairs[:, 2 * index] / pairs[:, 2 * index + 1], pairs[:, 2 * index + 1])
            for index, (name, scale) in enumerate(_SHARES.items())
        }
        found["iou"] = 100 * (hits / np.maximum(union, 1)).sum(axis=1) / (truth > 0).sum(axis=1), truth
        found["ece"] = 100 * np.abs(gaps).sum(axis=1) / truth.sum(axis=1), truth
    # Accuracy and NLL are easier where the classes are coarser, so they too need the same ones.
    return found | {name: (found[name][0], truth) for name in ("acc", "nll")}


def _weights(count: int, length: int) -> np.ndarray:
    """How often each stretch is drawn in each resample, in runs of ``length`` that wrap around the end."""
    starts = np.random.default_rng(0).integers(count, size=(_RESAMPLES, -(-count // length), 1))
    drawn = ((starts + np.arange(length)) % count).reshape(_RESAMPLES, -1)[:, :count]
    return np.stack([np.bincount(row, minlength=count) for row in drawn])


def driving_figures(sums: np.ndarray) -> Figures:
    """For N rows of needless and clear frames, and of missed and standing cells."""
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = 100 * sums[:, ::2] / sums[:, 1::2]
    return {name: (shares[:, n], np.ones(1)) for n, name in enumerate(("needless_braking", "missed_cells"))}


def differences(
    ours: Sequence[Sequence[float]],
    theirs: Sequence[Sequence[float]],
    figures: Callable[[np.ndarray], Figures] = _figures,
) -> dict[str, Difference]:
    """From each bundle's ``essentials`` over the same stretches. A figure that the two bundles take over
    other pixels or classes is left out.

    Blocks of ∛n stretches keep what neighbouring stretches share. With few blocks the bootstrap's spread is
    too small and uncertain, so it gets Bessel's correction and Student's quantile.
    """
    sides = [np.array(ours), np.array(theirs)]
    while len(sides[0]) > MOST_STRETCHES:
        sides = [halved(side) for side in sides]
    count = len(sides[0])
    length = int(np.ceil(count ** (1 / 3) - 1e-9))
    weights = np.vstack([np.ones(count), _weights(count, length)])
    first, second = (figures(weights @ side) for side in sides)
    found: dict[str, Difference] = {}
    for name in first:
        (a, a_pixels), (b, b_pixels) = first[name], second[name]
        alike = sorted(filter(None, a_pixels[0].flat)) == sorted(filter(None, b_pixels[0].flat))
        if not alike or not np.isfinite(a[0] - b[0]):
            continue
        interval = None
        if count >= LEAST_STRETCHES:
            freedom = count / length - 1
            student = 1.96 + 2.3 / freedom + 4 / freedom**2  # The 97.5% quantile, to within 1%.
            reach = student * np.nanstd((a - b)[1:]) * np.sqrt(1 + 1 / freedom)
            interval = (float(a[0] - b[0] - reach), float(a[0] - b[0] + reach))
        verdict = "not shown to differ"
        if interval and not interval[0] <= 0 <= interval[1]:
            verdict = "better" if (interval[0] > 0) == (name in ("acc", "iou")) else "worse"
        found[name] = {"ours": float(a[0]), "theirs": float(b[0]), "interval": interval, "verdict": verdict}
    return found
