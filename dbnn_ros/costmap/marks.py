"""Evidence of obstacles, kept at their places in the world until those are seen empty.

Evidence is in units of one large, sure detection, much as an occupancy grid counts log-odds.
"""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from dbnn_ros.costmap.polar import polar, ring_of

SENSORS = ("camera", "depth", "points")
CAMERA = 0
NOVEL, RAISED, DROP, TOO_NEAR = -1, -2, -3, -4
"""Causes of a mark other than a class's id."""
CONFIRMED, CLEARED, MOST = 1.0, 0.5, 2.0
"""An obstacle counts from the first level on, until it falls under the second. The third bounds the wait."""
_KEPT = 0.8
"""The share of earlier evidence that a new detection builds on, so that faint ones never add up."""
FRAME = 0.1
"""Seconds. Frames that are closer together than this repeat each other's errors, and count for less."""

MARK = np.dtype(
    [
        ("place", "f8", 3),
        ("stamp", "i8"),  # Of the last frame that detected it.
        ("evidence", "f4"),
        ("cause", "i2"),
        ("layer", "i2"),  # 0 stands on the ground; higher ones hang over it.
        ("sensor", "u1"),
        ("camera", "u1"),
        ("confirmed", "?"),
        ("live", "?"),  # Its camera's last frame detected it.
        ("cut_off", "?"),  # Its foot was out of view, so it may be nearer.
        ("labelled", "?"),  # It was measured, and the camera saw it too.
    ],
    align=True,
)


def detections(places: np.ndarray, **fields: Any) -> np.ndarray:
    """Marks at the places (3×N)."""
    marks = np.zeros(places.shape[1], MARK)
    marks["place"], marks["live"] = places.T, True
    for name, values in fields.items():
        marks[name] = values
    return marks


def supported(earlier: np.ndarray, found: np.ndarray, seconds: float) -> np.ndarray:
    """The evidence after a detection of strength ``found``."""
    share = min(seconds / FRAME, 1)
    return np.asarray(np.minimum(np.maximum(earlier * _KEPT**share + found * share, found), MOST))


def weakened(evidence: np.ndarray, emptiness: np.ndarray, seconds: float) -> np.ndarray:
    """The evidence after its place was seen empty, by ``emptiness`` sure frames."""
    frames = emptiness * np.float32(min(seconds / FRAME, 4))
    return np.asarray(np.maximum(evidence * np.exp(np.float32(-0.36) * frames) - np.float32(0.1) * frames, 0))


def evidence_near(
    places: np.ndarray, evidence: np.ndarray, asked: np.ndarray, origin: np.ndarray, rings: int
) -> np.ndarray:
    """The most evidence within a degree and some ``rings`` of each asked place, as seen from ``origin``.

    A camera's bearings are good, and its ranges worsen with distance. Places are 3×N.
    """
    if not (len(evidence) and asked.shape[1]):
        return np.zeros(asked.shape[1], np.float32)
    x, y, _ = np.hstack([places, asked])
    ranges, bearings = polar(x, y, origin)
    rows, columns, count = ring_of(ranges, 0.2).astype(int), (bearings * 360).astype(int), len(evidence)
    most = np.zeros((rows.max() + 1, 360), np.float32)
    np.maximum.at(most, (rows[:count], columns[:count]), evidence)
    most = cv2.dilate(most, np.ones((2 * rings + 1, 3), np.uint8))
    for reach, degrees in ((6.0, 1), (3.0, 2), (1.5, 4)):  # Close by, a degree is less than odometry's error.
        near = int(ring_of(np.array(reach), 0.2))
        most[:near] = cv2.dilate(most[:near], np.ones((1, 2 * degrees + 1), np.uint8))
    return np.asarray(most[rows[count:], columns[count:]])


def keys(marks: np.ndarray, resolution: float) -> np.ndarray:
    """Marks of one cell, layer and sensor have one key. Keys repeat only far beyond any grid."""
    column, row = np.floor(marks["place"][:, :2] / resolution).astype(np.int64).T & 0xFFFFF
    return np.asarray(((column << 20 | row) << 10 | marks["layer"] & 0x3FF) << 2 | marks["sensor"])


def evidence_at(old: np.ndarray, new: np.ndarray, resolution: float) -> np.ndarray:
    """For each new mark, the evidence of the old one with its key."""
    known, asked = keys(old, resolution), keys(new, resolution)
    if not len(known):
        return np.zeros(len(asked), np.float32)
    order = known.argsort()
    at = order[np.minimum(np.searchsorted(known, asked, sorter=order), len(known) - 1)]
    return np.asarray(old["evidence"][at] * (known[at] == asked))


def merged(old: np.ndarray, new: np.ndarray, resolution: float) -> np.ndarray:
    """One mark for each key. The first new one stands for it, with the most evidence that any has."""
    both = np.concatenate([new, old])
    if not len(both):
        return both
    key = keys(both, resolution)
    order = key.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(key[order], prepend=-1))
    marks = both.take(order[starts])
    for name, combine in (
        ("evidence", np.maximum),
        ("stamp", np.maximum),
        ("confirmed", np.logical_or),
        ("cut_off", np.logical_and),
    ):
        marks[name] = combine.reduceat(both[name][order], starts)
    return marks
