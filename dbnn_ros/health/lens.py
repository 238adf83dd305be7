"""Tells a covered, dazzled or broken camera from image statistics.

The network cannot: it can be confident on a flat grey frame, and its samples can agree there.
"""

from __future__ import annotations

import cv2
import numpy as np

from dbnn_ros.images.resize import resize_mask, resize_picture, size_of

LENS_FAULTS = {
    "covered": "the picture has no detail; is the lens covered?",
    "saturated": "the picture is almost all white; is the camera dazzled?",
    "noise": "the picture is only noise; is the sensor or its cable failing?",
}

_STRIDE = 8
"""Every eighth pixel is enough to count bright and black ones."""
_CLIPPED, _MOST_CLIPPED = 250, 0.85
"""A grey level, and the share of the picture that may reach it: more than any bright sky takes."""
_BLACK = 3
"""Grey levels up to which a pixel belongs to a black bar, allowing for compression."""
_LEAST_LIT, _LEAST_SPAN = 0.03, 0.2
"""The shares of the picture that must be above black, and that the box around those pixels must fill."""
_BLOCK = 16
"""Pixels a side. Averaging a block leaves a sixteenth of the sensor's noise."""
_DETAIL_QUANTILE = 0.92
"""The sharpest blocks are left out, since a burnt-in clock stays sharp under any cover."""
_MOST_NOISE = 3.0
"""Grey levels: more than noise can leave in a block, so that it need not be measured."""
_NOISE_MARGIN = 3
"""Detail must stand this many times above what the measured noise leaves in a block."""
_WHITE = 235
"""A picture with no detail is dazzled above this mean grey level, and covered below it."""
_LOUD = 18.0
"""Grey levels of deviation. Fainter noise is what a sensor gives behind a cover."""
_LEAST_STRUCTURE = 0.06
"""The share of a picture's variance that lies between its blocks. Scenes have over a half, as their
power falls with frequency; noise has a 256th, or more if its grain is coarse."""
_WINDOW = np.ones((9, 9), np.uint8)
_LEAST_KEPT, _LEAST_NOISY = 0.15, 0.1
"""The share of a window's variance that a scene keeps when averaged down by four, where white noise keeps a
sixteenth, and the share of the picture that must fall short of it. Bare twigs and gravel do so in patches."""


def lens_fault(rgb: np.ndarray, min_contrast: float, body: np.ndarray | None = None) -> str | None:
    """A key of LENS_FAULTS, or None. The robot's ``body`` is no detail of the scene."""
    if min_contrast == 0:
        return None
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    if body is not None:
        grey = _painted_over(grey, resize_mask(body, size_of(grey)))
    sparse = grey[::_STRIDE, ::_STRIDE].copy()
    if np.count_nonzero(sparse >= _CLIPPED) > _MOST_CLIPPED * sparse.size:
        return "saturated"
    # The edges of black bars, or of a cover over most of the lens, are no detail of the scene.
    lit = sparse > _BLACK
    rows, columns = (_STRIDE * np.flatnonzero(lit.any(axis=axis)) for axis in (1, 0))
    if np.count_nonzero(lit) < _LEAST_LIT * lit.size or len(rows) * len(columns) < _LEAST_SPAN * lit.size:
        return "covered"
    grey = grey[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    if min(grey.shape) < 3:
        return "covered"
    block = max(1, min(_BLOCK, min(grey.shape) // 8))  # At least eight blocks a side.
    height, width = grey.shape[0] // block, grey.shape[1] // block
    fine = grey[: height * block, : width * block].astype(np.float32)
    coarse = cv2.resize(fine, (width, height), interpolation=cv2.INTER_AREA)
    variance = fine[::3, ::3].var()
    if variance > _LOUD**2 and coarse.var() < _LEAST_STRUCTURE * variance:
        return "noise"
    if _has_detail(fine, coarse, min_contrast):
        return None
    return "saturated" if grey.mean() > _WHITE else "covered"


def noisy_part(rgb: np.ndarray, small: np.ndarray, body: np.ndarray | None = None) -> np.ndarray | None:
    """Where a part of the camera's picture is only noise, as when a frame is torn, at the size of ``small``.

    A picture that is averaged down keeps most of a scene's variance and little of noise's. It must not have
    been enlarged before, as a network's input may be, since that smooths the noise.
    """
    size = max(min(rgb.shape[1], 480) // 4, 1), max(min(len(rgb), 360) // 4, 1)
    rgb = resize_picture(rgb, (4 * size[0], 4 * size[1]))
    pair = cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST), resize_picture(rgb, size)
    greys = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY).astype(np.float32) for each in pair)
    fine, coarse = (local_variance(grey, _WINDOW.shape) for grey in greys)
    noisy = (fine > _LOUD**2) & (coarse < _LEAST_KEPT * fine)
    if body is not None:
        noisy &= ~resize_mask(body, size)
    if noisy.mean() < _LEAST_NOISY:
        return None
    core = cv2.morphologyEx(cv2.medianBlur(noisy.view(np.uint8), 5), cv2.MORPH_OPEN, _WINDOW)
    return resize_mask(cv2.dilate(core, _WINDOW, iterations=2) > 0, size_of(small)) if core.any() else None


def local_variance(values: np.ndarray, window: tuple[int, ...]) -> np.ndarray:
    """Among each pixel's neighbours. Rounding can leave it just under 0."""
    return cv2.blur(values * values, window) - cv2.blur(values, window) ** 2


def _painted_over(grey: np.ndarray, body: np.ndarray) -> np.ndarray:
    """With the scene's mean grey in place of the body."""
    mean = cv2.mean(grey, (~body).view(np.uint8))[0]
    return np.where(body, np.uint8(round(mean)), grey)


def _has_detail(fine: np.ndarray, coarse: np.ndarray, min_contrast: float) -> bool:
    """A covered lens shows noise and smooth shading. Averaging blocks removes the first and
    subtracting the neighbours' mean the second; dusk and fog keep their outlines.
    """
    outlines = np.sort(np.abs(coarse - cv2.blur(coarse, (3, 3)))[1:-1, 1:-1], axis=None)
    excess = outlines[int(_DETAIL_QUANTILE * len(outlines))] - min_contrast
    if excess >= _MOST_NOISE:
        return True
    # In the dark, a camera's gain raises its noise until some survives the averaging.
    half = _STRIDE // 2
    noise = np.median(np.abs(fine[::_STRIDE, half::_STRIDE] - fine[::_STRIDE, :-half:_STRIDE]))
    return bool(excess >= _NOISE_MARGIN * noise * len(coarse) / len(fine))
