"""Bins of range that widen with distance, as the error of a range does."""

from __future__ import annotations

import numpy as np

_GROWTH = 0.04


def ring_of(ranges: np.ndarray, width: float) -> np.ndarray:
    """The fractional ring of each range. The first ring is ``width`` metres wide."""
    return np.asarray(np.log1p(ranges * np.float32(_GROWTH / width)) / np.float32(_GROWTH))


def polar(x: np.ndarray, y: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The range from ``origin``, and the bearing as a share of a whole turn that starts behind the robot."""
    x, y = x - np.float32(origin[0]), y - np.float32(origin[1])
    return np.sqrt(x * x + y * y), np.arctan2(y, x) * np.float32(0.49999 / np.pi) + np.float32(0.5)
