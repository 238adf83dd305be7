"""Finds what hides a part of the scene: mud, a finger, or the robot's own bonnet.

Whatever is fixed to the camera stays as it is while the scene streams past. So does everything when the
robot stands, so a verdict is reached only while the camera moves, and is held while it does not. A region
that changes is cleared at any time. The numbers were set on real drives, with and without painted covers.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import cv2
import numpy as np

from dbnn_ros.health.lens import local_variance
from dbnn_ros.images.resize import resize_mask, size_of

_DARK_OFFSET = 16.0
"""Grey levels added before the logarithm, so that noise in the dark is no large change."""
_DETAIL = 0.03
"""Log contrast, about 3%, from which a neighbourhood has detail that would change if the camera moved."""
_CHANGED = 0.15
"""A neighbourhood has changed if it differs by this share of its detail: a shift of about a pixel at 480."""
_MOVING = 0.7
"""The camera has moved if this share of the detail changed. Passing traffic leaves more of it standing."""
_LEAST_DETAIL = 0.05
"""With a smaller share of detailed pixels, nothing can be said."""
_STILL, _MOST_NOISE = 0.15, 0.6
"""Grey levels. A still pixel changes by less than the first, or than the noise there, up to the second."""
_NOISE_MARGIN = 0.6
"""Times the mean of what is finer than the blur. White noise itself leaves a change of about 0.4 times."""
_OF_CONTRAST = 0.045
"""But never more than this share of the scene's contrast: at dusk, a road can change by less than noise."""
_MOVES = 6
"""Moves of the camera through which a region must be still."""
_CORE = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
"""A still region must hold this, a thirteenth of the height. Gaps between marks on a road are smaller."""
_RIM = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (17, 17))
"""Blur carries the scene's change this far into a cover, whose own edge is out of focus too."""
_LEAST_AREA = 0.02
_LOW = 0.62
"""Clear sky is still too. So a region counts only if it reaches down to this share of the height, or if the
network calls _SOME_SAFE of it safe."""
_SOME_SAFE = 0.1


class Obstruction:
    """The state of one camera's lens. It takes working pictures, of about 120×90.

    An anchor is a picture kept each time that the camera has moved. So a slow robot or a fast camera
    takes more frames to a verdict, and reaches the same one.
    """

    def __init__(self) -> None:
        self._anchors: deque[np.ndarray] = deque(maxlen=_MOVES)
        self._still_for = np.empty(0, np.uint8)
        self._fixed = np.zeros((1, 1), np.uint8)

    def update(self, small: np.ndarray, body: np.ndarray | None) -> None:
        level = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) + np.float32(_DARK_OFFSET)
        log = np.log(level)  # In which a change of exposure is the same everywhere.
        if not self._anchors:
            self._anchors.append(log)
            self._still_for = self._fixed = np.zeros(log.shape, np.uint8)
            return
        scene = np.ones(log.shape, bool) if body is None else ~resize_mask(body, size_of(log))
        detail = _local_deviation(log)
        detailed = (detail > _DETAIL) & scene
        if detailed.mean() < _LEAST_DETAIL:
            return
        step = log - self._anchors[-1]
        noise = _NOISE_MARGIN * cv2.blur(np.abs(step - cv2.blur(step, (3, 3))), (7, 7)) * level
        limit = np.minimum(noise.clip(_STILL, _MOST_NOISE), _OF_CONTRAST * (detail * level)[detailed].mean())

        def within_limit(change: np.ndarray) -> np.ndarray:
            return cv2.medianBlur(((change * level <= limit) & scene).view(np.uint8), 5)

        change = _local_deviation(step)
        still = within_limit(change)
        moved = _has_moved(change > _CHANGED * detail, detailed, still)
        self._still_for = np.minimum(self._still_for + np.uint8(moved), _MOVES) * still
        # Plain road changes little from one move to the next, but its changes add up.
        self._fixed = (self._still_for == _MOVES) * within_limit(_local_deviation(log - self._anchors[0]))
        if moved:
            self._anchors.append(log)

    def hidden(self, soiled: np.ndarray | None, safe: Callable[[], np.ndarray]) -> np.ndarray | None:
        """Where the scene is hidden, if anywhere, with what looks ``soiled`` in this picture alone.

        ``safe`` gives where the network sees a safe class.
        """
        core = cv2.morphologyEx(self._fixed, cv2.MORPH_OPEN, _CORE)
        if soiled is not None:
            core = np.maximum(core, resize_mask(soiled, size_of(core)))
        if not core.any():
            return None
        count, parts, boxes, _ = cv2.connectedComponentsWithStats(core)
        areas, bottoms = boxes[:, cv2.CC_STAT_AREA], boxes[:, cv2.CC_STAT_TOP] + boxes[:, cv2.CC_STAT_HEIGHT]
        called_safe = np.bincount(parts[resize_mask(safe(), size_of(core))], minlength=count) / np.maximum(
            areas, 1
        )
        covers = (areas > _LEAST_AREA * core.size) & (
            (bottoms > _LOW * len(core)) | (called_safe > _SOME_SAFE)
        )
        covers[0] = False
        return (
            cv2.dilate(covers.take(parts.astype(np.intp)).view(np.uint8), _RIM).view(bool)
            if covers.any()
            else None
        )


def _has_moved(changed: np.ndarray, detailed: np.ndarray, still: np.ndarray) -> bool:
    """The edge of a cover is detail too, and stays. So what borders on a still, plain area has no say."""
    witnesses = detailed & (cv2.dilate(cv2.erode(still * ~detailed, _CORE), _RIM) == 0)
    return bool(witnesses.mean() > _LEAST_DETAIL and changed[witnesses].mean() > _MOVING)


def _local_deviation(values: np.ndarray) -> np.ndarray:
    """The deviation among each pixel's neighbours, once a blur has taken most of the noise away."""
    return np.sqrt(np.maximum(local_variance(cv2.blur(values, (3, 3)), (5, 5)), 0))
