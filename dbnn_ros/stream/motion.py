"""How a frame moved since the last one, and where that motion fails to explain it."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

_WORKING_PIXELS = 120 * 90
_LOST, _ALIEN = 0.1, 0.001
_PATCH = np.ones((4, 4), np.uint8)


@dataclass(frozen=True)
class Motion:
    """``flow`` (H×W×2) leads from each pixel to its place in the last frame, as a share of the
    picture's width and height. ``trust`` (H×W) is 1 where that place looks the same.
    """

    flow: np.ndarray
    trust: np.ndarray
    inside: np.ndarray

    @property
    def lost_share(self) -> float:
        """The share of the picture whose history is worthless."""
        return np.count_nonzero(self.trust < _LOST) / self.trust.size

    @property
    def something_appeared(self) -> bool:
        """Whether a solid patch, of about 16 pixels a side at 480×360, looks nothing like its past.

        Badly tracked edges are thinner, and what enters at the border does not count.
        """
        lost = (self.trust < _ALIEN) & self.inside
        return bool(cv2.erode(lost.view(np.uint8), _PATCH, borderValue=(0,)).any())


class MotionEstimator:
    """Backward optical flow (OpenCV's DIS) between consecutive frames, at about 120×90.

    Trust is exp(-(e / scale)²), where e is the blurred residual after warping, in the colour
    channel where it is largest: grey levels alone would miss a red box on a grey road.
    """

    def __init__(self, trust_scale: float) -> None:
        self._trust = np.exp(-((np.arange(256, dtype=np.float32) / trust_scale) ** 2))
        self._trust[self._trust < 1e-4] = 0
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._dis.setFinestScale(0)  # The preset stops at a quarter of this, and loses poles.
        self._dis.setGradientDescentIterations(8)
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._grid = np.empty(0, np.float32)

    def update(self, rgb: np.ndarray) -> Motion | None:
        """None for the first frame."""
        shrink = (_WORKING_PIXELS / rgb[..., 0].size) ** 0.5
        width, height = (max(48, round(side * shrink)) for side in rgb.shape[1::-1])
        small = cv2.resize(cv2.resize(rgb, (2 * width, 2 * height)), (width, height))
        grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
        last, self._last = self._last, (small, grey)
        if last is None:
            self._grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
            return None

        flow = self._dis.calc(grey, last[1], None)  # type: ignore[call-overload]
        places = flow + self._grid
        warped = cv2.remap(last[0], places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        # A step of the camera's auto-exposure changes every pixel, and nothing in the scene.
        gains = np.sort((small[::6, ::6, 1] + 8.0) / (warped[::6, ::6, 1] + 8.0), axis=None)
        warped = cv2.convertScaleAbs(warped, alpha=min(max(gains[len(gains) // 2], 0.8), 1.25))
        # Blurring before the difference averages sensor noise away instead of rectifying it.
        difference = cv2.GaussianBlur(cv2.subtract(small, warped, dtype=cv2.CV_16S), (3, 3), 0)
        red, green, blue = cv2.split(cv2.convertScaleAbs(difference))
        residual = cv2.GaussianBlur(cv2.max(cv2.max(red, green), blue), (3, 3), 0)
        inside = cv2.inRange(places, np.array([-1.0, -1.0]), np.array([width, height], float)) > 0
        trust = cv2.LUT(residual, self._trust) * inside
        return Motion(cv2.multiply(flow, (1 / width, 1 / height, 0, 0)), trust, inside)  # type: ignore[call-overload]
