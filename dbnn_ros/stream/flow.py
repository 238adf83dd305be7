"""How a frame moved since the last one, and where that motion fails to explain it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from dbnn_ros.backends.cuda_graph import upload
from dbnn_ros.images.resize import resize_mask, size_of
from dbnn_ros.settings import Settings

_WORKING_PIXELS = 120 * 90
"""The area at which flow is found: the default network's output, which is what it moves."""
_LEAST_SIDE = 48
"""DIS fails on a smaller picture."""
LOST = 0.1
"""History with less trust adds next to nothing to a mixture."""
ALIEN = 0.001
"""History with less trust misfits by over 2.6 times the scale, which an error in the flow seldom does."""
PATCH = 4
LEAST_TRUST = 1e-4
"""Less is none. Products of such values would become subnormal, which is very slow."""
_NEIGHBOURS = np.ones((3, 3), np.uint8)
EXPOSURE_STEP = 1.25
"""The most that auto-exposure is taken to change between frames. More is a change of scene."""
DARK_OFFSET = 8.0
"""Grey levels added before pixels are divided, so that the noise of black ones gives no wild ratios."""
_PREDICTION_BLUR = 4.0
"""Working pixels. The next frame shares the broad motion of this one, and not its errors."""


class Motion(NamedTuple):
    """``lost_share`` is the share of the picture, less the robot's body, whose history is worthless.

    ``something_appeared`` if a solid patch, of about 16 pixels a side at 480×360, looks nothing like its
    past. Badly tracked edges are thinner, and what enters at the border does not count.
    """

    lost_share: float
    something_appeared: bool


DenseFlow = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From two grey pictures, the flow in pixels (H×W×2) that leads from each pixel of the first to the
second."""


def dis_flow() -> DenseFlow:
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    dis.setFinestScale(0)  # The preset stops at a quarter of this, and loses poles.
    dis.setGradientDescentIterations(8)
    return lambda now, last: dis.calc(now, last, None)  # type: ignore[call-overload]


class _Picture(NamedTuple):
    """``contrast`` is the span of grey levels among each pixel's neighbours."""

    rgb: np.ndarray
    grey: np.ndarray
    contrast: np.ndarray


def working_picture(rgb: np.ndarray) -> np.ndarray:
    """The frame at about 120×90, in its own shape."""
    shrink = (_WORKING_PIXELS / rgb[..., 0].size) ** 0.5
    width, height = (max(_LEAST_SIDE, round(side * shrink)) for side in size_of(rgb))
    return cv2.resize(cv2.resize(rgb, (2 * width, 2 * height)), (width, height))


class MotionEstimator:
    """Backward optical flow (by default OpenCV's DIS) between consecutive working pictures.

    Trust is exp(-(e / s)²). The residual e is what is left after warping, blurred, in the colour channel
    where it is largest: grey levels alone would miss a red box on a grey road. The scale s grows with
    the local contrast, because in foliage a flow that is a fraction of a pixel out leaves a large
    residual. The lesser contrast of the two frames counts, so a textured object that appears on a plain
    road still loses the trust.
    """

    def __init__(self, settings: Settings, flow: DenseFlow | None = None) -> None:
        self._settings, self._dense_flow = settings, flow or dis_flow()
        # No flow yet. OpenCV 4.5 cannot resize a single pixel of two channels.
        self._found = np.zeros((2, 2, 2), np.float32), np.zeros((2, 2), np.float32)
        self._last: _Picture | None = None
        self._last_flow: np.ndarray | None = None
        self._grid = np.empty(0, np.float32)

    def forget_flow(self) -> None:
        """After a cut, the flow that was found predicts nothing."""
        self._last_flow = None

    def update(self, small: np.ndarray, body: np.ndarray | None = None) -> Motion | None:
        """None for the first frame."""
        grey, (width, height) = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), size_of(small)
        now = _Picture(small, grey, cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _NEIGHBOURS))
        last, self._last = self._last, now
        if last is None:
            self._grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
            return None
        flow = self._last_flow = self._flow(now.grey, last.grey)
        places = flow + self._grid
        inside = cv2.inRange(places, np.array([-1.0, -1.0]), np.array([width, height], float)) > 0
        trust = self._trust(now, last, places) * inside
        self._found = flow * np.array([2 / width, 2 / height], np.float32), trust
        scene = trust if body is None else trust[~resize_mask(body, (width, height))]
        alien = ((trust < ALIEN) & inside).view(np.uint8)
        appeared = cv2.erode(alien, np.ones((PATCH, PATCH), np.uint8), borderValue=(0,)).any()
        return Motion(np.count_nonzero(scene < LOST) / max(scene.size, 1), bool(appeared))

    def flow_like(self, maps: Tensor) -> Tensor:
        """The last frame's flow and trust as fusion takes them, for maps of this size and device."""
        (flow, trust), size = self._found, (maps.size(2), maps.size(1))
        planes = np.empty((3, *maps.shape[1:]), np.float32)
        planes[:2] = cv2.resize(flow, size).transpose(2, 0, 1)
        planes[2] = cv2.resize(trust, size, interpolation=cv2.INTER_AREA)
        return upload(torch.from_numpy(planes), maps.device)

    def _flow(self, grey: np.ndarray, last: np.ndarray) -> np.ndarray:
        """DIS matches patches that only shift, and at speed the near road also grows. So the last frame is
        first moved on by its own flow, and DIS finds what that leaves.
        """
        if self._last_flow is None:
            return self._dense_flow(grey, last)
        predicted = cv2.GaussianBlur(self._last_flow, (0, 0), _PREDICTION_BLUR)
        rest = self._dense_flow(grey, _sampled(last, predicted + self._grid))
        return rest + _sampled(predicted, rest + self._grid)

    def _trust(self, now: _Picture, last: _Picture, places: np.ndarray) -> np.ndarray:
        warped = _sampled(last.rgb, places)
        # A step of the camera's auto-exposure changes every pixel, and nothing in the scene.
        gains = np.sort((now.rgb[::6, ::6, 1] + DARK_OFFSET) / (warped[::6, ::6, 1] + DARK_OFFSET), axis=None)
        warped = cv2.convertScaleAbs(
            warped, alpha=min(max(gains[len(gains) // 2], 1 / EXPOSURE_STEP), EXPOSURE_STEP)
        )
        # Blurring before the difference averages sensor noise away instead of rectifying it.
        difference = cv2.GaussianBlur(cv2.subtract(now.rgb, warped, dtype=cv2.CV_16S), (3, 3), 0)
        red, green, blue = cv2.split(cv2.convertScaleAbs(difference))
        residual = cv2.GaussianBlur(cv2.max(cv2.max(red, green), blue), (3, 3), 0)
        contrast = cv2.min(now.contrast, _sampled(last.contrast, places)).astype(np.float32)
        misfit = np.square(residual / (self._settings.trust_scale + self._settings.trust_contrast * contrast))
        trust = np.exp(-np.minimum(misfit, 20))
        trust[trust < LEAST_TRUST] = 0
        return trust


def _sampled(picture: np.ndarray, places: np.ndarray) -> np.ndarray:
    return cv2.remap(picture, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
