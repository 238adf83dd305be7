"""Counts the obstacles near the path one by one, and those of them that the camera alone calls free."""

from __future__ import annotations

from collections import Counter

import cv2
import numpy as np

_GAP = 0.3
"""Metres. Cells that are nearer each other are one obstacle."""
_LEAST_FRAMES, _FORGOTTEN = 3, 10
"""Frames that must show an obstacle for it to count, and without which it has gone."""


class Obstacles:
    """Follows each one from frame to frame, so that a person counts as much as a long stretch of wall.

    One is missed if, in most of its frames, most of it was called free.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], tuple[int, int]] = {}
        """For each place, the obstacle that was last there, and in which frame."""
        self._frames: Counter[int] = Counter()
        self._missed: Counter[int] = Counter()
        self._now = 0

    def add(self, places: np.ndarray, is_missed: np.ndarray) -> None:
        """One frame's cells near the path (N×2), in the map's frame."""
        self._now += 1
        self._known = {
            place: seen for place, seen in self._known.items() if self._now - seen[1] <= _FORGOTTEN
        }
        if not len(places):
            return
        cells = np.floor(places / _GAP).astype(int)
        columns, rows = (cells - cells.min(axis=0)).T
        image = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
        image[rows, columns] = 1
        parts = cv2.connectedComponents(image)[1][rows, columns]
        for part in np.unique(parts):
            own = {(x, y) for x, y in cells[parts == part].tolist()}
            around = ((x + dx, y + dy) for x, y in own for dx in (-1, 0, 1) for dy in (-1, 0, 1))
            number = min(
                (self._known[at][0] for at in around if at in self._known), default=len(self._frames)
            )
            self._known |= dict.fromkeys(own, (number, self._now))
            self._frames[number] += 1
            self._missed[number] += bool(is_missed[parts == part].mean() > 0.5)

    def counts(self) -> dict[str, int]:
        counted = [number for number, frames in self._frames.items() if frames >= _LEAST_FRAMES]
        return {
            "obstacles": len(counted),
            "missed_whole": sum(2 * self._missed[n] > self._frames[n] for n in counted),
        }
