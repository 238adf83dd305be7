"""Tells a covered or dazzled camera from image statistics.

The network cannot: it can be confident on a flat grey frame, and its samples can agree there.
"""

from __future__ import annotations

import cv2
import numpy as np

_BLOCK = 16
_MOST_NOISE = 3.0


def lens_fault(rgb: np.ndarray, min_contrast: float) -> str | None:
    """``saturated``, ``covered`` or None.

    A covered lens shows noise and smooth shading. Averaging blocks removes the first and
    subtracting the neighbours' mean the second; dusk and fog keep their outlines. The
    sharpest 8% are left out, since a burnt-in clock stays sharp under any cover.
    """
    if min_contrast == 0:
        return None
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    sparse = grey[::8, ::8].copy()
    if np.count_nonzero(sparse >= 250) > 0.85 * sparse.size:
        return "saturated"
    # The edges of black bars, or of a cover over most of the lens, are no detail of the scene.
    lit = sparse > 3
    rows, columns = (8 * np.flatnonzero(lit.any(axis=axis)) for axis in (1, 0))
    if np.count_nonzero(lit) < 0.03 * lit.size or len(rows) * len(columns) < 0.2 * lit.size:
        return "covered"
    grey = grey[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    block = max(1, min(_BLOCK, min(grey.shape) // 8))
    height, width = grey.shape[0] // block, grey.shape[1] // block
    cropped = grey[: height * block, : width * block].astype(np.float32)
    coarse = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
    outlines = np.sort(np.abs(coarse - cv2.blur(coarse, (3, 3)))[1:-1, 1:-1], axis=None)
    excess = outlines[int(0.92 * len(outlines))] - min_contrast
    if excess >= _MOST_NOISE:
        return None
    # In the dark, a camera's gain raises its noise until some survives the averaging.
    if excess >= 3 * np.median(np.abs(cropped[::8, 4::8] - cropped[::8, :-4:8])) / block:
        return None
    return "saturated" if coarse.mean() > 235 else "covered"
