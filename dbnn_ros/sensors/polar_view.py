"""Directions from a sensor, and a camera's picture resampled by them.

A *bearing* is an angle round the vertical, and an *elevation* one above the horizon. Whatever stands upright
keeps its bearing from foot to top, however the sensor is mounted.
"""

from __future__ import annotations

from functools import lru_cache

import cv2
import numpy as np

from dbnn_ros.sensors.camera_model import CameraModel
from dbnn_ros.sensors.transforms import moved

_FINEST = np.radians([0.2, 0.25])
"""The least steps of elevation and bearing. A camera with larger pixels gets a step of one pixel."""
_HIGHEST = 15
"""Degrees. No ground lies higher in the view than the steepest ramp."""


def polar(x: np.ndarray, y: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The range over the ground from ``origin``, and the bearing from -π to π."""
    x, y = np.asarray(x - float(origin[0]), np.float32), np.asarray(y - float(origin[1]), np.float32)
    return np.sqrt(x * x + y * y), np.arctan2(y, x)


def unit(bearings: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(bearings), np.sin(bearings)])


class PolarView:
    """Its rows are ``elevations``, the lowest first, and its columns are ``bearings``.

    ``camera`` is the optical frame's pose in the ground frame. ``pixels`` has each sample's flat index into
    the picture, or -1 outside it.
    """

    def __init__(self, model: CameraModel, camera: np.ndarray) -> None:
        self.model, self.camera, self._to_camera = model, camera, np.linalg.inv(camera)
        self.origin = camera[:3, 3].astype(np.float32)
        self.rise, self.turn = np.maximum(_FINEST, 1 / max(model.k[:2])).tolist()
        # A coarse look all round finds the directions that are in view.
        heading = np.arctan2(camera[1, 2], camera[0, 2])
        up, around = np.radians(np.arange(-88, _HIGHEST)), heading + np.radians(np.arange(-179, 180))
        seen = self._pixels(up, around) >= 0
        (low, high), (first, last) = (
            angles[found][[0, -1]] + np.radians([-1, 1]) if found.any() else (0.0, 0.01)
            for angles, found in ((up, seen.any(axis=1)), (around, seen.any(axis=0)))
        )
        self.elevations = np.arange(low, high, self.rise, dtype=np.float32)
        self.bearings = np.arange(first, last, self.turn, dtype=np.float32)
        self.pixels = self._pixels(self.elevations, self.bearings)
        self._map = np.dstack(np.divmod(self.pixels, model.size[0])[::-1]).astype(np.int16)

    def _pixels(self, elevations: np.ndarray, bearings: np.ndarray) -> np.ndarray:
        up, around = np.meshgrid(elevations, bearings, indexing="ij")
        rays = np.stack([*(np.cos(up) * unit(around)), np.sin(up)]).astype(np.float32)
        return self.pixel_indices(rays + self.origin[:, None, None])

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As ``CameraModel.project``, for points 3×… in the ground frame."""
        return self.model.project(moved(self._to_camera, points.reshape(3, -1)).reshape(points.shape))

    def pixel_indices(self, points: np.ndarray) -> np.ndarray:
        """For points 3×…: flat indices into the picture, or -1 outside it."""
        columns, rows, valid = self.project(points)
        return np.where(valid, rows * self.model.size[0] + columns, -1).astype(np.int32)

    def sample(self, picture: np.ndarray, outside: int) -> np.ndarray:
        return cv2.remap(picture, self._map, None, cv2.INTER_NEAREST, borderValue=(outside,))  # type: ignore[call-overload]

    def locate(
        self, x: np.ndarray, y: np.ndarray, z: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For places in the ground frame: the nearest row and column, which may lie outside, and the
        range."""
        ranges, bearings = polar(x, y, self.origin)
        rows = (np.arctan2(np.float32(z - self.origin[2]), ranges) - self.elevations[0]) / np.float32(
            self.rise
        )
        turned = bearings - self.bearings[0] + np.float32(self.turn / 2)
        turned -= np.float32(2 * np.pi) * np.floor(turned / np.float32(2 * np.pi))
        return np.rint(rows).astype(np.int32), (turned / np.float32(self.turn)).astype(np.int32), ranges

    def contains(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.asarray((rows >= 0) & (rows < len(self.elevations)) & (columns < len(self.bearings)))

    def at(self, values: np.ndarray, rows: np.ndarray, columns: np.ndarray, outside: float) -> np.ndarray:
        inside = self.contains(rows, columns)
        found = values.ravel().take((rows * len(self.bearings) + columns) * inside)
        return np.where(inside, found, values.dtype.type(outside))

    def spread(
        self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, reach: tuple[float, float]
    ) -> np.ndarray:
        """An image with the most of the ``values`` (bytes) that lie within ``reach`` radians, up and
        across."""
        image, inside = np.zeros(self.pixels.shape, np.uint8), self.contains(rows, columns)
        np.maximum.at(image, (rows[inside], columns[inside]), values[inside].astype(np.uint8))
        sides = 2 * round(reach[0] / self.rise) + 1, 2 * round(reach[1] / self.turn) + 1
        return cv2.dilate(image, np.ones(sides, np.uint8))


def view_of(model: CameraModel, camera: np.ndarray) -> PolarView:
    """A camera that stays where it is on the robot keeps its view."""
    return _view(model, (camera.round(5) + 0.0).tobytes())


@lru_cache(maxsize=8)
def _view(model: CameraModel, camera: bytes) -> PolarView:
    return PolarView(model, np.frombuffer(camera).reshape(4, 4))
