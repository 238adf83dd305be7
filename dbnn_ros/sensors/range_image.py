"""A depth image or a cloud as a range image: the nearest reading for each bearing and elevation."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from dbnn_ros.sensors.polar_view import polar

BIN = np.float32(np.radians(0.5))
_BEARINGS = 720
_NOISE = 0.03
"""A range's error, in metres and in metres for each metre."""
APART = 1e4
"""More than any height or range. Multiples of it keep the bearings apart in one running minimum."""


def tolerance(ranges: np.ndarray) -> np.ndarray:
    """Metres within which two ranges are the same."""
    return _NOISE * (1 + ranges)


class RangeImage:
    """Of points (3×N) as seen from ``origin``. Ranges are over the ground.

    ``chosen`` has the indices of the readings that it keeps, by bearing and then by elevation. All other
    arrays are in that order. A reading is the ``first`` of its bearing, or may lie ``over_the_last``.
    """

    def __init__(self, points: np.ndarray, origin: np.ndarray) -> None:
        self.origin = origin.astype(np.float32)
        ranges, columns, rows = self.directions(*points)
        self._lowest = int(rows.min())
        self._rows = int(rows.max()) - self._lowest + 1
        bins = columns * self._rows + (rows - self._lowest)
        self._image = np.full((_BEARINGS, self._rows), np.inf, np.float32)
        np.minimum.at(self._image.ravel(), bins, ranges)
        nearest = np.flatnonzero(self._image.take(bins) == ranges)
        index = np.full(self._image.size, -1, np.int32)
        index[bins[nearest]] = nearest
        self._bins = np.flatnonzero(index >= 0)
        self.chosen = index[self._bins]
        self.ranges, self.columns = ranges[self.chosen], columns[self.chosen]
        self.first, self._apart = np.diff(self.columns, prepend=-1) > 0, APART * self.columns
        self.over_the_last = ~self.first & (
            abs(self.ranges - self.before(self.ranges)) < tolerance(self.ranges)
        )

    def directions(self, x: np.ndarray, y: np.ndarray, z: np.ndarray | float) -> tuple[np.ndarray, ...]:
        """Each place's range, and its bins of bearing and of elevation."""
        ranges, bearings = polar(x, y, self.origin)
        columns = np.minimum(((bearings + np.float32(np.pi)) / BIN).astype(np.int32), _BEARINGS - 1)
        return ranges, columns, self.rows_of(ranges, z)

    def rows_of(self, ranges: np.ndarray, z: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.rint(np.arctan2(z - self.origin[2], ranges) / BIN), np.int32)

    def has_bearings(self, places: np.ndarray) -> np.ndarray:
        """Whether there is a reading on the bearing of each place (N×2), and on both of its sides."""
        columns, has = (
            self.directions(places[:, 0], places[:, 1], 0.0)[1],
            np.bincount(self.columns, minlength=_BEARINGS) > 0,
        )
        return np.asarray(has.take(columns + np.array([[-2], [2]]), mode="wrap").all(axis=0))

    def before(self, values: np.ndarray) -> np.ndarray:
        """For each reading, the value of the one under it. The first of a bearing gets 0."""
        return np.asarray(np.concatenate([values[:1], values[:-1]]) * ~self.first)

    def least_before(self, values: np.ndarray, among: np.ndarray, start: float = 0.0) -> np.ndarray:
        """For each reading, the least of ``start`` and of the values ``among`` it and those under it."""
        values = np.minimum(np.where(among, values, start), start)
        return np.asarray(np.minimum.accumulate(values - self._apart) + self._apart)

    def farthest_before(self, among: np.ndarray) -> np.ndarray:
        """For each reading, the greatest range ``among`` it and those under it, or 0 if there is none."""
        return -self.least_before(-self.ranges, among)

    def nearest_after(self, among: np.ndarray) -> np.ndarray:
        """For each reading, the least range ``among`` it and those over it."""
        keys = np.where(among, self.ranges, APART / 2) + self._apart
        return np.asarray(np.minimum.accumulate(keys[::-1])[::-1] - self._apart)

    def first_beyond(self, columns: np.ndarray, ranges: np.ndarray) -> np.ndarray:
        """The index of the lowest reading that ends beyond each place. It may be of a later bearing."""
        keys = np.maximum.accumulate(self._apart + self.ranges)
        return np.minimum(np.searchsorted(keys, APART * columns + ranges, "right"), len(keys) - 1)

    def borne_out(self, among: np.ndarray) -> np.ndarray:
        """Which of these readings have another of them beside, over or under them, at the same range."""
        found = among & self.over_the_last & self.before(among)
        found[:-1] |= found[1:].copy()
        alone, image = np.flatnonzero(among & ~found), np.full(self._image.size, np.inf, np.float32)
        image[self._bins[among]] = self.ranges[among]
        beside = (np.array([-2, -1, 1, 2])[:, None] * self._rows + [-1, 0, 1]).reshape(-1, 1) + self._bins[
            alone
        ]
        ranges = self.ranges[alone]
        found[alone] = (abs(image.take(beside, mode="wrap") - ranges) < tolerance(ranges)).any(axis=0)
        return np.asarray(found)

    @cached_property
    def lowest_slopes(self) -> np.ndarray:
        """Rise over run of the lowest ray on each bearing."""
        return np.asarray(np.tan((self._lowest + np.isfinite(self._image).argmax(axis=1)) * BIN))

    @cached_property
    def _windows(self) -> tuple[np.ndarray, np.ndarray]:
        """The least of each three bearings, and how many elevations under each have rays."""
        least = np.append(cv2.erode(self._image, np.ones((3, 1), np.uint8)), np.float32(np.inf))
        return least, np.r_[0, np.cumsum(np.isfinite(self._image).any(axis=0))]

    def nearest_in(
        self, columns: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For windows of three bearings, from the elevation ``low`` to ``high``: the least range in each, and
        whether the sensor has any ray of those elevations."""
        first, last = (low - self._lowest).clip(0, self._rows), (high - self._lowest + 1).clip(0, self._rows)
        image, rays = self._windows
        runs, nearest = columns[:, None] * self._rows + np.c_[first, last], np.full(len(columns), np.inf)
        order = runs[:, 0].argsort()  # In this order the gaps between the runs add up to one image at most.
        if len(order):
            nearest[order] = np.minimum.reduceat(image, runs[order].ravel())[::2]
        return np.where((last > first) & (nearest < APART), nearest, np.inf), rays[last] > rays[first]
