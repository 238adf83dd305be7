"""The height of the ground round the robot: its own plane, or what a range sensor has measured."""

from __future__ import annotations

import cv2
import numpy as np

from dbnn_ros.sensors.polar_view import polar, unit
from dbnn_ros.sensors.range_image import APART

_SECTORS, _RINGS, _POOLED, _FEW = 180, 80, 5, 3
_FIRST, _GROWTH = 0.5, 0.08
"""Ring n begins at _FIRST · (exp(_GROWTH · n) - 1) metres, so rings widen as the gaps between rays do."""
_RANGES = _FIRST * np.expm1(_GROWTH * (np.arange(_RINGS, dtype=np.float32) + 0.5))


class Ground:
    """Level ground, on which the robot stands. Places are in the ground frame."""

    def height_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.zeros(x.shape, np.float32)

    def intersect(self, origin: np.ndarray, bearings: np.ndarray, elevations: np.ndarray) -> np.ndarray:
        """The range at which rays from ``origin`` meet it, which is very far if they do not.

        ``elevations`` has a column for each bearing, and any number of rows.
        """
        return np.asarray(origin[2] / np.maximum(-np.tan(elevations.clip(-1.57, 0)), 1e-4))


class MeasuredGround(Ground):
    """Through the readings (3×N) of a sensor at ``origin``.

    Each patch of ten degrees and one ring has the median height of its readings, if it has a few, so that fog
    and reflections move nothing. Along each bearing the ground starts at the robot's wheels, joins those
    heights by straight lines, and stays level after the last.
    """

    def __init__(self, points: np.ndarray, origin: np.ndarray) -> None:
        self._origin, wide = origin, _SECTORS // _POOLED
        sectors, rings = (index.astype(np.int32) for index in self._indices(points[0], points[1]))
        bins = sectors // _POOLED % wide * _RINGS + rings.clip(1, _RINGS - 2)
        counts = np.bincount(bins, minlength=wide * _RINGS).reshape(wide, _RINGS)
        known, heights = counts >= _FEW, np.zeros(counts.shape)
        middles = (np.cumsum(counts).reshape(counts.shape) - (counts + 1) // 2)[known]
        heights[known] = np.sort(APART * bins.astype(float) + points[2])[middles] - APART * np.flatnonzero(
            known
        )
        heights[:, -1] = heights[np.arange(wide), (known * np.arange(_RINGS)).max(axis=1)]
        known[:, [0, -1]] = True
        places = 2 * _RANGES[-1] * np.arange(wide)[:, None] + _RANGES
        joined = np.interp(places, places[known], heights[known]).astype(np.float32)
        self._heights = cv2.resize(joined, (_RINGS, _SECTORS))

    def _indices(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ranges, bearings = polar(x, y, self._origin)
        sectors = (bearings + np.float32(np.pi)) * np.float32(_SECTORS / (2 * np.pi))
        return sectors, np.log1p(ranges / np.float32(_FIRST)) / np.float32(_GROWTH)

    def height_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        sectors, rings = self._indices(x, y)
        rings = (rings - np.float32(0.5)).clip(0, _RINGS - 1.001)
        whole = rings.astype(np.int32)
        at = np.minimum(sectors.astype(np.int32), _SECTORS - 1) * _RINGS + whole
        before = self._heights.take(at)
        return np.asarray(before + (self._heights.take(at + 1) - before) * np.float32(rings - whole))

    def intersect(self, origin: np.ndarray, bearings: np.ndarray, elevations: np.ndarray) -> np.ndarray:
        """A ray's slope is linear in 1 / range over any plane, so that is what is interpolated."""
        ranges = _RANGES[1::2]
        x, y = origin[:2, None, None] + unit(bearings)[..., None] * ranges
        slopes = np.maximum.accumulate((self.height_at(x, y) - origin[2]) / ranges, axis=1)
        rays, each = np.tan(elevations.clip(-1.57, 1.57)), np.arange(len(bearings))
        after = (slopes < rays[..., None]).sum(axis=-1).clip(1, len(ranges) - 1)
        low, high = slopes[each, after - 1], slopes[each, after]
        share = ((rays - low) / np.maximum(high - low, 1e-6)).clip(0, 1)
        return np.asarray(1 / ((1 - share) / ranges[after - 1] + share / ranges[after]))
