"""Notices a picture that has stopped changing, even under sensor noise or from a few buffers in turn."""

from __future__ import annotations

from collections import deque

import cv2
import numpy as np

FROZEN = "the picture does not change; is the camera frozen, or the robot standing?"

_IDENTICAL, _ALIKE = 5, 8
"""Frames in a row. A camera that repeats a frame now and then to keep its rate is not frozen."""
_BUFFERS = 4
_BLOCKS = (24, 18)
_LEAST_CHANGE, _MOST_NOISE, _NOISE_REACH = 1.5, 1.5, 7
"""Grey levels of a block: the least that is a change, and the most that noise typically leaves. Among all
blocks, noise reaches about five times its median; anything that moves stands out further."""


class Stillness:
    """Frames are held against the first of their kind, so that a slow drift adds up and counts as change."""

    def __init__(self) -> None:
        self.repeats = 0
        """How many frames before the newest were identical to it."""
        self._last = np.empty(0, np.uint8)
        self._seen: deque[np.ndarray] = deque(maxlen=_BUFFERS)
        self._alike = 0

    @property
    def frozen(self) -> bool:
        return self.repeats >= _IDENTICAL or self._alike >= _ALIKE

    def update(self, frame: np.ndarray, small: np.ndarray) -> None:
        """``small`` is the frame's working picture."""
        blocks = cv2.resize(small.astype(np.float32), _BLOCKS, interpolation=cv2.INTER_AREA)
        alike = any(_differ_by_noise(blocks, seen) for seen in self._seen)
        self.repeats = self.repeats + 1 if alike and np.array_equal(frame, self._last) else 0
        self._alike, self._last = self._alike + 1 if alike else 0, frame
        if not alike:
            self._seen.append(blocks)


def _differ_by_noise(first: np.ndarray, second: np.ndarray) -> bool:
    change = cv2.absdiff(first, second)
    most = float(change.max())
    if most > _LEAST_CHANGE + _NOISE_REACH * _MOST_NOISE:
        return False
    typical = float(np.median(change))
    return typical < _MOST_NOISE and most < _LEAST_CHANGE + _NOISE_REACH * typical
