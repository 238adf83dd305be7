"""Sums over stretches of a recording. Neighbouring frames are nearly copies, so a stretch is one sample."""

from __future__ import annotations

import numpy as np

from dbnn_ros.data.recordings.frames import Frame

SECONDS = 2.0
STILLS_HINT = "if the frames are unrelated stills, say so with --rate 0.5"


class Stretches:
    """A new one starts every two seconds, and with each new camera or sequence.

    At ``most`` of them, neighbours are joined and the later ones are twice as long, so memory stays flat.
    """

    def __init__(self, most: int) -> None:
        self.sums: list[np.ndarray] = []
        self._most, self._joined, self._room = most, 1, 0
        self._start: tuple[str, float] | None = None

    def add(self, frame: Frame, values: np.ndarray) -> None:
        camera, start = self._start or (None, 0.0)
        if camera != frame.frame_id or not 0 <= frame.stamp - start < SECONDS - 1e-6:
            self._start = frame.frame_id, frame.stamp
            self._begin(np.zeros(len(values)))
        self.sums[-1] += values

    def cut(self) -> None:
        """The next frame is from another recording."""
        self._start = None

    def _begin(self, zeros: np.ndarray) -> None:
        if not self._room:
            if len(self.sums) >= self._most:
                self.sums, self._joined = list(halved(np.array(self.sums))), 2 * self._joined
            self.sums.append(zeros)
            self._room = self._joined
        self._room -= 1


def halved(sums: np.ndarray) -> np.ndarray:
    """With each row added to its neighbour."""
    return np.add.reduceat(sums, np.arange(0, len(sums), 2))
