"""The ground as a camera sees it: a fan of samples by range and bearing, around the point below the camera.

Projecting every hazardous pixel onto the ground would smear an upright object far behind itself. So the
ground is followed outwards along each bearing. The first upright thing marks its foot and hides the rest.
"""

from __future__ import annotations

from copy import copy
from functools import cached_property, lru_cache

import cv2
import numpy as np

from dbnn_ros.costmap.costs import UNSEEN
from dbnn_ros.costmap.polar import polar
from dbnn_ros.sensors.camera_model import CameraModel
from dbnn_ros.sensors.transforms import moved

_SAMPLES_A_CELL = 2
"""In range, and across at the greatest range, so that no cell falls between samples."""
_MOST_BEARINGS = 1440
_COARSE = 48
"""Samples a side at which the scale of the ground is computed, since it changes smoothly."""
_LEVEL = 0.02
"""Ground within this share of the camera's height moves ranges by as little, and counts as level."""


class Fan:
    """Arrays over it are ranges × bearings. ``camera`` is the optical frame's pose in the ground frame."""

    def __init__(self, model: CameraModel, camera: np.ndarray, max_range: float, resolution: float) -> None:
        self.model, self.camera, self._to_camera = model, camera, np.linalg.inv(camera)
        self.origin = camera[:2, 3]
        self.step = resolution / _SAMPLES_A_CELL
        self.ranges = self.step * np.arange(round(max_range / self.step) + 1, dtype=np.float32)
        self.turn = max(self.step / max_range, 2 * np.pi / _MOST_BEARINGS)
        self._heading = float(np.arctan2(camera[1, 2], camera[0, 2]))
        # A coarse look all round finds the bearings that are in view.
        around = np.radians(np.arange(-180, 180, 2))
        seen = around[self.project(self._ground(self.ranges[::4], self._heading + around))[2].any(axis=0)]
        first, last = (seen[0], seen[-1]) if len(seen) else (0, 0)
        self._first = max(first - np.radians(2), -np.pi)
        self.bearings = self._heading + np.arange(self._first, min(last + np.radians(2), np.pi), self.turn)

    def _ground(self, ranges: np.ndarray, bearings: np.ndarray) -> np.ndarray:
        x, y = (
            start + np.outer(ranges, wave(bearings))
            for start, wave in zip(self.origin, (np.cos, np.sin), strict=True)
        )
        return np.stack([x, y, np.zeros_like(x)]).astype(np.float32)

    @cached_property
    def places(self) -> np.ndarray:
        """The samples in the ground frame, 3 × ranges × bearings."""
        return self._ground(self.ranges, self.bearings)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As ``CameraModel.project``, for points 3×… in the ground frame."""
        return self.model.project(moved(self._to_camera, points.reshape(3, -1)).reshape(points.shape))

    @cached_property
    def pixels(self) -> np.ndarray:
        """Each sample's flat index into the picture, or -1 outside it."""
        return self.pixel_indices(self.places)

    def draped(self, heights: np.ndarray) -> Fan:
        """The same samples on measured ground, so that a slope does not move what the camera sees.

        ``heights`` may be coarser than the fan.
        """
        if abs(heights).max() < _LEVEL * self.camera[2, 3]:
            return self
        fan = copy(self)
        vars(fan).pop("pixels", None)
        fan.places = np.stack([*self.places[:2], cv2.resize(heights, self.places.shape[:0:-1])])
        return fan

    def pixel_indices(self, points: np.ndarray) -> np.ndarray:
        """For points 3×…: flat indices into the picture, or -1 outside it."""
        columns, rows, valid = self.project(points)
        return np.where(valid, rows * self.model.size[0] + columns, -1).astype(np.int32)

    def has_in_view(self, points: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """``costs`` is the picture, which tells where the robot's body or a crop hides the scene."""
        at = self.pixel_indices(points)
        return np.asarray((at >= 0) & (costs.ravel()[at] != UNSEEN))

    def pixels_a_metre(self, points: np.ndarray) -> np.ndarray:
        """The scale of the picture at points 3×N."""
        local = moved(self._to_camera, points)
        distance = np.linalg.norm(local, axis=0) if self.model.fisheye else local[2]
        return np.asarray(np.sqrt(self.model.k[0] * self.model.k[1]) / np.maximum(distance, 0.01))

    @cached_property
    def ground_scale(self) -> np.ndarray:
        """For each pixel, the picture's pixels a metre where its ray meets the ground; 0 if it does not."""
        places = ((np.arange(_COARSE) + 0.5) * side / _COARSE - 0.5 for side in self.model.size)
        rays = self.model.rays(*np.meshgrid(*places))
        depths = self.camera[2, 3] / np.maximum(np.nan_to_num(-self.camera[2, :3] @ rays), 1e-6)
        scale = self.pixels_a_metre(moved(self.camera, np.nan_to_num(rays) * depths))
        coarse = np.where(depths < 1e4, scale, 0).astype(np.float32).reshape(_COARSE, _COARSE)
        return cv2.resize(coarse, self.model.size)

    def sample(self, picture: np.ndarray, outside: int) -> np.ndarray:
        return np.append(picture.ravel(), np.uint8(outside)).take(self.pixels)

    def locate(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Places in the ground frame as fractional indices of range and bearing, which may lie outside."""
        ranges, turns = polar(x, y, self.origin)
        turns -= np.float32((0.5 + (self._heading + self._first) / (2 * np.pi)) % 1)
        turns += turns < 0
        return ranges / np.float32(self.step), turns * np.float32(2 * np.pi / self.turn)

    def at(self, values: np.ndarray, x: np.ndarray, y: np.ndarray, outside: int) -> np.ndarray:
        """Values over the fan, read at these places."""
        rows, columns = (np.rint(index).astype(np.int32) for index in self.locate(x, y))
        inside = (rows < values.shape[0]) & (columns >= 0) & (columns < values.shape[1])
        return np.where(inside, values[rows * inside, columns * inside], outside)


def fan_for(model: CameraModel, camera: np.ndarray, max_range: float, resolution: float) -> Fan:
    """A camera that stays where it is on the robot keeps its fan."""
    return _fan(model, (camera.round(5) + 0.0).tobytes(), max_range, resolution)


@lru_cache(maxsize=8)
def _fan(model: CameraModel, camera: bytes, max_range: float, resolution: float) -> Fan:
    return Fan(model, np.frombuffer(camera).reshape(4, 4), max_range, resolution)
