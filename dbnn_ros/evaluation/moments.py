"""The frames of a source that are worth a look."""

from __future__ import annotations

import base64
from collections.abc import Callable
from typing import Literal

import numpy as np

from dbnn_ros.data.recordings.frames import Frame
from dbnn_ros.evaluation.records import Moment
from dbnn_ros.images.pictures import encode

MOMENTS, PICTURED, SPACING = 100, 12, 10
WORST = 3


class Highest:
    """The ``count`` frames that are highest in ``key``, spaced apart. The first few have pictures."""

    def __init__(
        self, key: Literal["epistemic", "pixels", "shortfall"], count: int, spacing: int = SPACING
    ) -> None:
        self.kept: list[Moment] = []
        self._key, self._count, self._spacing = key, count, spacing

    def would_picture(self, level: float) -> bool:
        return len(self.kept) < PICTURED or level > self.kept[PICTURED - 1][self._key]

    def offer(self, frame: Frame, level: float, draw: Callable[[], np.ndarray] | None) -> Moment | None:
        """The new moment, if it is kept."""
        near = [kept for kept in self.kept if frame.index - kept["frame"] < self._spacing]
        rivals = near or self.kept[self._count - 1 :]
        if any(kept[self._key] >= level for kept in rivals):
            return None
        moment: Moment = {"frame": frame.index, "name": frame.name, "stamp": frame.stamp}
        moment[self._key] = level  # type: ignore[typeddict-item]
        self.kept = [kept for kept in self.kept if kept not in rivals] + [moment]
        self.kept.sort(key=lambda kept: -kept[self._key])
        if draw and moment in self.kept[:PICTURED]:
            moment["picture"] = base64.b64encode(encode(draw(), ".jpg")).decode()
        for kept in self.kept[PICTURED:]:
            kept.pop("picture", None)
        return moment
