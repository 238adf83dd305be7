"""Bins of range that widen with distance, as the error of a range does."""

from __future__ import annotations

import cv2
import numpy as np

_GROWTH = 0.04


def ring_of(ranges: np.ndarray, width: float) -> np.ndarray:
    """The fractional ring of each range. The first ring is ``width`` metres wide."""
    return np.asarray(np.log1p(ranges * np.float32(_GROWTH / width)) / np.float32(_GROWTH))


def polar(x: np.ndarray, y: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The range from ``origin``, and the bearing as a share of a whole turn that starts behind the robot."""
    if not x.size:
        return np.zeros(x.shape, np.float32), np.zeros(x.shape, np.float32)
    back, right = (
        np.asarray(start - axis, np.float32) for start, axis in zip(origin.tolist(), (x, y), strict=False)
    )
    ranges, angles = cv2.cartToPolar(back.reshape(1, -1), right.reshape(1, -1))
    return ranges.reshape(x.shape), angles.reshape(x.shape) * np.float32(0.49999 / np.pi)
