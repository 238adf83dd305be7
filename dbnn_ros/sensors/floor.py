"""Where a range sensor finds the floor, and what that says of the camera's mounting."""

from __future__ import annotations

import math

import numpy as np

_LEAST_POINTS, _NEAREST = 100, 0.6
"""The nearest share of the readings is used, since the floor further off may be a ramp."""
_TRIES, _FLAT, _STEEPEST = 200, 0.02, 0.6
"""RANSAC's planes, the metres within which a reading lies on one, and the rise over run of a floor."""


def fit_floor(points: np.ndarray) -> np.ndarray | None:
    """From readings 3×N that are mostly floor: a, b and c of z = a·x + b·y + c, or None if there is no
    plane.
    """
    ranges = np.hypot(points[0], points[1])
    if len(ranges) < _LEAST_POINTS:
        return None
    x, y, z = points[:, ranges <= np.quantile(ranges, _NEAREST)].astype(float)
    rows = np.c_[x, y, np.ones_like(x)]
    triples = np.random.default_rng(0).integers(len(z), size=(_TRIES, 3))
    planes = (np.linalg.pinv(rows[triples]) @ z[triples, None])[..., 0]
    fits = (abs(planes @ rows.T - z) < _FLAT) & (np.hypot(*planes.T[:2]) < _STEEPEST)[:, None]
    kept = fits[fits.sum(axis=1).argmax()]
    if kept.mean() < 0.3 or np.linalg.eigvalsh(np.cov(rows[kept, :2].T))[0] < (2 * _FLAT) ** 2:
        return None
    return np.linalg.lstsq(rows[kept], z[kept], rcond=None)[0]


def height_and_pitch(camera: np.ndarray, plane: np.ndarray) -> tuple[float, float]:
    """Of an optical frame with this pose: metres over the plane, and degrees that it looks down at it."""
    normal = np.array([-plane[0], -plane[1], 1]) / math.hypot(plane[0], plane[1], 1)
    return float(normal @ (camera[:3, 3] - [0, 0, plane[2]])), -math.degrees(
        math.asin(normal @ camera[:3, 2])
    )
