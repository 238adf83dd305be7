"""The height of the ground, followed outwards from the robot through a range sensor's readings."""

from __future__ import annotations

import cv2
import numpy as np

from dbnn_ros.costmap.polar import polar, ring_of
from dbnn_ros.settings.geometry import GeometrySettings

_SECTORS = 180
_BEND = 0.06
"""Metres that the ground may leave its course by, for each metre in which no reading shows it."""
_STEEPEST = 0.25
_TREND = 2.0
"""Metres over which the slope is averaged, and for which it is carried on past the last ground."""


class GroundSurface:
    """In each sector, a ring's lowest reading is ground if the ground so far could have got there.

    So a ramp is followed and a step is not. ``height`` is each reading's above the ground, ``raised`` and
    ``sunken`` pick those that are surely off it, and ``level`` those that lie on it.
    """

    def __init__(
        self, points: np.ndarray, returned: np.ndarray, origin: np.ndarray, settings: GeometrySettings
    ) -> None:
        self._origin, self._width = origin, max(settings.resolution, 0.1)
        self._points, z = points, points[2]
        self._ranges, bearings = polar(points[0], points[1], origin)
        rings = ring_of(self._ranges, self._width).astype(np.int32)
        shape = (int(rings.max(initial=0)) + 1, _SECTORS)
        self._bins = bins = rings * _SECTORS + (bearings * _SECTORS).astype(np.int32)
        lowest, size = np.full(shape, np.inf, np.float32), shape[0] * _SECTORS
        np.minimum.at(lowest.ravel(), bins, np.where(returned, z, np.float32(np.inf)))
        counts = np.bincount(bins, minlength=size)
        ranges = (np.bincount(bins, self._ranges, size) / np.maximum(counts, 1)).reshape(shape)
        self._heights, self._measured, allowed = _follow(lowest, ranges, settings.obstacle_height / 2)
        self.height = z - self._heights.ravel()[bins]
        least = np.maximum(allowed * ~self._measured, settings.obstacle_height).ravel()[bins]
        self.raised, self.sunken = returned & (self.height > least), self.height < -least
        self.level = returned & self._measured.ravel()[bins] & (self.height < settings.obstacle_height / 3)

    def height_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For 2-D arrays of places."""
        ranges, bearings = polar(x, y, self._origin)
        return cv2.remap(
            self._heights,
            bearings * _SECTORS - 0.5,
            ring_of(ranges, self._width) - 0.5,
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REPLICATE,
        )

    def goes_on(self, places: np.ndarray, tolerance: float) -> np.ndarray:
        """Whether ground is measured just beyond each of the places (3×N), at that place's height."""
        ranges, bearings = polar(places[0], places[1], self._origin)
        sectors, found = (bearings * _SECTORS).astype(int), np.zeros(len(ranges), bool)
        for further in (1, 2):
            rings = ring_of(ranges, self._width).astype(int) + further
            at = np.minimum(rings, len(self._heights) - 1), sectors
            found |= (rings == at[0]) & self._measured[at] & (abs(self._heights[at] - places[2]) < tolerance)
        return found

    def drop_edges(self) -> np.ndarray:
        """3×N: for each sunken reading, the last ground before it."""
        if not self.sunken.any():
            return np.empty((3, 0), np.float32)
        reach = np.zeros_like(self._heights)
        np.maximum.at(reach.ravel(), self._bins[self.level], self._ranges[self.level])
        last = np.maximum.accumulate(reach, axis=0).ravel()[self._bins[self.sunken]]
        points, ranges = self._points[:, self.sunken], self._ranges[self.sunken]
        ground, above = points[2] - self.height[self.sunken], self._origin[2]
        crossing = ranges * ((above - ground) / np.maximum(above - points[2], 1e-3)).clip(0, 1)
        # A ray cannot have passed through ground that other rays hit: that is a stray or a reflection.
        real = last < 1.03 * crossing + self._width / 2
        share = np.where(last > 0, np.minimum(last, crossing), crossing) / np.maximum(ranges, 1e-3)
        origin = self._origin[:2, None].astype(np.float32)
        return np.vstack([origin + share * (points[:2] - origin), ground])[:, real].astype(np.float32)


def _follow(lowest: np.ndarray, ranges: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For rings × sectors: the ground's height, whether it was measured, and how far it could have moved."""
    heights, allowed = np.zeros((2, *lowest.shape), np.float32)
    measured = np.zeros(lowest.shape, bool)
    ground, slope, reached = np.zeros((3, _SECTORS))
    for ring, (low, at) in enumerate(zip(lowest, ranges, strict=True)):
        gap = np.maximum(at - reached, 0)
        expected = ground + slope * np.minimum(gap, _TREND)
        # The robot stands on its own plane, so that is better known than ground that was only seen.
        allowed[ring] = step + gap * np.where(reached > 0, _BEND, _BEND / 2)
        measured[ring] = found = np.minimum(abs(low - expected), abs(low - ground)) < allowed[ring]
        heights[ring] = now = np.where(found, low, expected)
        turned = np.minimum(
            np.maximum((slope * _TREND + now - ground) / (gap + _TREND), -_STEEPEST), _STEEPEST
        )
        np.copyto(slope, turned, where=found)
        np.copyto(ground, now, where=found)
        np.copyto(reached, at, where=found)
    return heights, measured, allowed
