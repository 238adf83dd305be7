"""What one camera frame shows of the ground: its cost, and the feet of what stands on it."""

from __future__ import annotations

import cv2
import numpy as np

from dbnn_ros.costmap import marks
from dbnn_ros.costmap.costs import HIDDEN, LETHAL, SURE, SUSPECT, UNSEEN, UPRIGHT, CostTable, PixelEvidence
from dbnn_ros.costmap.fan import Fan
from dbnn_ros.costmap.flat import excused
from dbnn_ros.settings.geometry import GeometrySettings

_LARGE = 0.25
"""Metres a side. A sure obstacle of this size needs no second frame."""
_LEAST_SIZE, _MOST_SIZE = 0.3, 1.3
"""Bounds on what size counts for, as shares of that."""
_LEAST_EMPTY = 100
"""The least sureness, of 255, that passable ground counts with, so that a mark on it clears in a second."""
_SPECK = 0.06
"""Evidence so faint that no number of frames adds it up to an obstacle."""


class CameraScan:
    """``costs`` and ``sureness`` lie over the ``fan``. ``feet`` are marks in the ground frame, nearest first:
    one wherever something upright begins along a bearing. ``flat`` is the picture of what is measured so.
    """

    def __init__(
        self,
        pixels: PixelEvidence,
        flat: np.ndarray | None,
        fan: Fan,
        table: CostTable,
        settings: GeometrySettings,
    ) -> None:
        pixels = pixels if flat is None else excused(pixels, flat, table)
        self.fan, self.pixels, self._flat = fan, pixels, flat
        self.costs, self.sureness = fan.sample(pixels.costs, UNSEEN), fan.sample(pixels.sureness, 0)
        self._upright = self.costs == UPRIGHT
        begins = self._upright.copy()
        begins[1:] &= ~self._upright[:-1]
        self._rows, self._columns = rows, columns = np.nonzero(begins)
        before = np.maximum(rows - 1, 0)
        cut_off = (self.costs[before, columns] == UNSEEN) | (rows == 0)
        # The true foot lies between two samples, so the nearer one is taken.
        places = fan.places[:, np.where(cut_off, rows, before), columns]
        self.feet = marks.detections(places, cut_off=cut_off)
        self._overhang = np.zeros(len(rows))
        if len(rows):
            self._weigh(places, table, settings)

    def _weigh(self, places: np.ndarray, table: CostTable, settings: GeometrySettings) -> None:
        """A foot is as strong as the patch over it is large, in metres, and sure."""
        fan, pixels = self.fan, self.pixels
        row, column = np.divmod(fan.pixels[self._rows, self._columns], fan.model.size[0])
        scale = fan.pixels_a_metre(places)
        top = max(int((row - 5 * _LARGE * scale).min()) - 2, 0)  # Nothing higher up changes a foot's weight.
        upright = (pixels.costs[top:] == UPRIGHT).view(np.uint8)
        windows = _Windows(fan, places, column, row, scale, top)
        area = np.maximum(windows.sums(upright), 1)
        sureness = windows.sums(pixels.sureness[top:] * upright) / (255 * area)
        _, patches, statistics, _ = cv2.connectedComponentsWithStats(upright)
        patch = statistics[patches[row - top, column]]
        # The window holds only the foot of a pole, so it stands for more of its patch.
        size = np.sqrt(np.minimum(2.5 * area, patch[:, cv2.CC_STAT_AREA])) / scale
        novel = windows.sums(pixels.novel[top:] * upright) > 0.9 * area
        evidence = sureness * np.clip(size / _LARGE, _LEAST_SIZE, _MOST_SIZE)
        across = patch[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1) / scale
        evidence[novel & (across < settings.speck_size)] = _SPECK
        labels = pixels.labels[row, column]
        self.feet["cause"] = np.where(table.by_class[labels] == UPRIGHT, labels.astype(np.int16), marks.NOVEL)
        self.feet["evidence"] = evidence
        # A ray that passes under a bumper meets the ground behind it.
        share = min(settings.ground_clearance / fan.camera[2, 3], 0.5)
        self._overhang = share * (table.overhangs[labels] & ~self.feet["cut_off"])

    def hide(self, confirmed: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """Hide the ground behind the ``confirmed`` feet, and behind the ``measured`` places (3×N).

        Whatever else is upright becomes suspect. Returns which feet are not themselves hidden.
        """
        count, width = self.costs.shape
        first, ends = np.full((2, width), count)
        np.minimum.at(first, self._columns[confirmed], self._rows[confirmed])
        starts = (self._rows * (1 - self._overhang)).astype(int)
        np.minimum.at(ends, self._columns[confirmed], starts[confirmed])
        if measured.size:
            rows, columns = self.fan.locate(measured[0], measured[1])
            spread = np.minimum(np.ceil(1 / (self.fan.turn * np.maximum(rows, 1))), 24)  # Half a cell.
            shadow = np.rint(columns[:, None] + spread[:, None] * np.linspace(-1, 1, 49)).astype(int)
            inside = (shadow >= 0) & (shadow < width)
            np.minimum.at(
                ends, shadow[inside], np.broadcast_to(rows[:, None], shadow.shape)[inside].astype(int)
            )
        self.sureness[self.costs == UPRIGHT] = 0
        self.costs[self.costs == UPRIGHT] = SUSPECT
        self.costs[(np.arange(count)[:, None] >= ends) & (self.costs != UNSEEN)] = HIDDEN
        return np.asarray(self._rows <= first[self._columns])

    def emptiness(self, places: np.ndarray) -> np.ndarray:
        """How surely, from 0 to 1, nothing stands at each place (3×N) nor within a cell of it."""
        bare = np.maximum(self.sureness, _LEAST_EMPTY) * (self.costs <= LETHAL)
        bare[self.costs == LETHAL] = 255  # Its sureness is of being unsafe, and it is flat all the same.
        around = cv2.erode(np.where(self.costs == UNSEEN, np.uint8(255), bare), np.ones((5, 3), np.uint8))
        around[self.costs == UNSEEN] = 0
        return self.fan.at(around, places[0], places[1], 0) / np.float32(255)

    def is_flat_at(self, places: np.ndarray) -> np.ndarray:
        """Whether the ground at each place (3×N) is measured to be flat."""
        if self._flat is None:
            return np.zeros(places.shape[1], bool)
        at = self.fan.pixel_indices(places)
        return np.asarray((at >= 0) & self._flat.ravel()[at])

    def shows_ground_at(self, places: np.ndarray) -> np.ndarray:
        """Whether the pixel of each place (3×N) surely shows passable ground."""
        at = self.fan.pixel_indices(places)
        costs, sureness = self.pixels.costs.ravel()[at], self.pixels.sureness.ravel()[at]
        return np.asarray((at >= 0) & (costs < LETHAL) & (sureness > SURE))


class _Windows:
    """A square of the picture over each foot, twice as wide as a large obstacle would be there.

    The pictures that it sums begin at the row ``top``.
    """

    def __init__(
        self, fan: Fan, places: np.ndarray, column: np.ndarray, row: np.ndarray, scale: np.ndarray, top: int
    ) -> None:
        *above, valid = fan.project(places + np.array([[0], [0], [_LARGE / 2]], np.float32))
        centre, half = np.where(valid, above, [column, row]), np.maximum(scale * _LARGE, 1)
        centre[1] -= top
        size = np.array(fan.model.size)[:, None] - [[0], [top]]
        self._left, self._top = np.clip(centre - half, 0, size).astype(int)
        self._right, self._bottom = np.clip(centre + half + 1, 0, size).astype(int)

    def sums(self, picture: np.ndarray) -> np.ndarray:
        total = cv2.integral(picture, sdepth=cv2.CV_32S if picture.size < 8e6 else cv2.CV_64F)
        left, top, right, bottom = self._left, self._top, self._right, self._bottom
        return np.asarray(total[bottom, right] - total[bottom, left] - total[top, right] + total[top, left])
