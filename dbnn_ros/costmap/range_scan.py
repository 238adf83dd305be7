"""What one depth image or cloud shows: what stands, where the ground drops, and what is seen through."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from dbnn_ros.costmap import marks
from dbnn_ros.costmap.costs import HIDDEN, LETHAL, UNSEEN
from dbnn_ros.costmap.fan import Fan
from dbnn_ros.costmap.ground import GroundSurface
from dbnn_ros.costmap.polar import polar
from dbnn_ros.sensors.buffer import Readings
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.errors import GeometryError

_COMPANY = 3
"""Readings that must lie together to be an obstacle at once. Fewer may be strays, and need more scans."""
_LAYER = 0.4
"""Metres. A reading with none in the layer beneath it may belong to an overhang."""
_AZIMUTHS, _ELEVATIONS = 720, 360
_BESIDE = np.array([(down, across) for down in range(-4, 5) for across in range(-2, 3) if down or across]).T
_CLOSE = 2.0
"""Metres within which a missing return may mean that something is too near to measure."""
_NO_DROP = 300
"""Camera heights."""
_FEW = 20
"""Readings in the camera's view. A depth image with fewer is dead."""


class RangeScan:
    """Places are in the ground frame. With a ``problem`` the readings are not to be used.

    ``pixels`` are flat indices into ``costs``, the camera's picture, or -1 outside it.
    """

    def __init__(self, readings: Readings, fan: Fan, costs: np.ndarray, settings: GeometrySettings) -> None:
        self.readings, self._settings, self._costs = readings, settings, costs.ravel()
        self.sensor, self.origin = marks.SENSORS.index(readings.role), readings.origin
        pixels = fan.pixel_indices(readings.points)
        shown = np.where(pixels < 0, UNSEEN, self._costs[pixels])
        self.problem = self._problem(int(np.count_nonzero((pixels >= 0) & readings.returned)))
        self._fan, self._on_floor = fan, (shown < LETHAL) & readings.returned
        x, y, _ = readings.points
        # The bottom of a drop may lie far out of range, so far rays are cut short and not left out.
        excess = np.maximum(polar(x, y, self.origin)[0] / np.float32(1.5 * settings.max_range), 1)
        origin = self.origin[:, None].astype(np.float32)
        points, keep = origin + (readings.points - origin) / excess, np.ones(len(x), bool)
        if readings.role == "depth":
            keep &= (pixels < 0) | (shown != UNSEEN)
        self.points, self.pixels = points.compress(keep, axis=1), pixels[keep]
        self.returned = (readings.returned & (excess == 1))[keep]
        near = fan.pixel_indices(readings.too_near)
        self._too_near = readings.too_near[:, (near < 0) | (self._costs[near] != UNSEEN)]
        self.ground = None
        if not (self.problem or readings.planar):
            self.ground = GroundSurface(self.points, self.returned, self.origin, settings)

    def _problem(self, in_view: int) -> str:
        readings = self.readings
        if in_view >= (_FEW if readings.role == "depth" else 1):
            return ""
        if readings.role == "depth" or not readings.points.size:
            return f"the {readings.role} input has no usable readings, so the camera works alone"
        return (
            "none of the cloud's points lies in the camera's view; check its TF, and that its axes are "
            "those of its frame (an optical frame has z ahead)"
        )

    @property
    def usable(self) -> bool:
        """A level ring may rightly have nothing ahead."""
        return not self.problem or self.readings.planar

    def check_floor(self, found_before: bool = False) -> bool:
        """Whether the floor is measured where the camera's height puts it. Raises if it is clearly elsewhere.

        A wrong unit raises no error by itself, but it moves the whole floor. Once the floor has been found,
        one that is too low is a drop, unless it is as far off as millimetres read as metres put it.
        """
        if self.ground is None:
            return False
        x, y, z = self.readings.points[:, self._on_floor][:, ::8]
        height, role = self._fan.camera[2, 3], self.readings.role
        below = (height - z)[
            (height - z) * self._settings.max_range > height * polar(x, y, self._fan.origin)[0]
        ]
        if len(below) < _FEW:
            return False
        low, middle, high = np.sort(below)[[len(below) // 10, len(below) // 2, -len(below) // 10]] / height
        misplaced = low > 1.5 or (high < 0.3 and high < 1.2 * low) or high < 0.01
        if low > _NO_DROP or (misplaced and not found_before):
            cure = "depth_scale, if its unit is not the usual one" if role == "depth" else "its unit and TF"
            raise GeometryError(
                f"the {role} input puts the floor {middle * height:.4g} m below the camera, which is "
                f"{height:.2f} m above the ground; check the camera's height, and {cure}"
            )
        return bool(abs(middle - 1) < 0.2)

    def detections(self) -> np.ndarray:
        found = [marks.detections(self._too_near, evidence=1, cause=marks.TOO_NEAR)]
        if self.ground:
            height = self.ground.height
            up = self.ground.raised & (height < self._settings.robot_height)
            layers = ((height[up] - self._settings.obstacle_height) / _LAYER).astype(np.int32)
            found.append(self._clustered(self.points[:, up], layers, marks.RAISED, self.pixels[up]))
            edges = self.ground.drop_edges()
            found.append(self._clustered(edges, np.zeros(edges.shape[1], np.int32), marks.DROP))
        elif self.usable:
            up = self.points[2] < self._settings.robot_height
            layers = np.zeros(np.count_nonzero(up), np.int32)
            found.append(self._clustered(self.points[:, up], layers, marks.RAISED, self.pixels[up]))
        result = np.concatenate(found)
        result["sensor"] = self.sensor
        return result

    def _clustered(
        self, points: np.ndarray, layers: np.ndarray, cause: int, pixels: np.ndarray | None = None
    ) -> np.ndarray:
        """A mark for the lowest layer of each stack of readings, as strong as the readings around it."""
        if not points.size:
            return np.empty(0, marks.MARK)
        size, side = max(self._settings.resolution, 0.05), 1 << 14
        column, row = (points[:2] / np.float32(size) + side // 2).astype(np.int64)
        voxels, first, members, counts = np.unique(
            (column * side + row) * 64 + layers + 1,
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        # Each voxel's eight neighbours and itself, then the voxels over and under it.
        offsets = [64 * (a * side + b) for a in (-1, 0, 1) for b in (-1, 0, 1)] + [1, -1]
        wanted = voxels + np.array(offsets)[:, None]
        at = np.minimum(np.searchsorted(voxels, wanted), len(voxels) - 1)
        there = voxels[at] == wanted
        around = counts[at] * there
        company, floats = around[:-1].sum(axis=0), layers[first] > 0
        sure, keep = company >= _COMPANY, around[-1] < np.minimum(counts, _COMPANY)
        if self.ground and cause == marks.RAISED:
            few = sure & (company < 4 * _COMPANY)
            sure[few] = self._is_on_a_surface(points[:, first[few]])
        if floats.any():
            # A speck in the air may be an insect, or a part of the robot that moves along with it.
            moments = [
                np.bincount(members, v)[at[:-1]] * there[:-1]
                for v in (*points, (points**2).sum(axis=0, dtype=float))
            ]
            *means, squares = np.sum(moments, axis=1) / company
            sure &= ~floats | (
                12 * (squares - np.square(means).sum(axis=0)) > (1.5 * self._settings.speck_size) ** 2
            )
            keep[floats] &= ~self._is_propped(points[:, first[floats]])
        first, strength = first[keep], np.where(sure[keep], 1, 0.4)
        found = marks.detections(points[:, first], evidence=strength, cause=cause, layer=layers[first])
        if pixels is not None:
            shown = self._costs[pixels[first]]
            found["labelled"] = (pixels[first] >= 0) & (shown >= LETHAL) & (shown < HIDDEN)
        return found

    def _is_on_a_surface(self, points: np.ndarray) -> np.ndarray:
        """Whether a ray beside each point ends at the same range. Strays have no such neighbour."""
        ranges, rows, columns = self._directions(points)
        down, across = _BESIDE[:, :, None]
        beside = self._range_image[(rows + down).clip(0, _ELEVATIONS - 1), (columns + across) % _AZIMUTHS]
        return np.asarray((abs(beside - ranges) < 0.03 + 0.03 * ranges).any(axis=0))

    def _is_propped(self, points: np.ndarray) -> np.ndarray:
        """Whether the rays under each point end no further off, as under a car's roof. That is marked."""
        ranges, rows, columns = self._directions(points - np.array([[0], [0], [_LAYER]], np.float32))
        return np.asarray(self._range_image[rows, columns] < ranges + self._settings.resolution / 2)

    def _directions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each point's range over the ground, and its bins of elevation and azimuth."""
        ranges, bearings = polar(points[0], points[1], self.origin)
        rise = np.arctan2(points[2] - np.float32(self.origin[2]), ranges)
        rows = (rise * np.float32((_ELEVATIONS - 1) / np.pi) + _ELEVATIONS / 2).astype(np.int32)
        return ranges, rows, (bearings * _AZIMUTHS).astype(np.int32)

    @cached_property
    def _range_image(self) -> np.ndarray:
        """The nearest reading in each direction; infinite with none."""
        ranges, rows, columns = self._directions(self.points)
        image = np.full((1 if self.readings.planar else _ELEVATIONS, _AZIMUTHS), np.inf, np.float32)
        np.minimum.at(image.ravel(), columns if self.readings.planar else rows * _AZIMUTHS + columns, ranges)
        return image

    def sees_empty(self, old: np.ndarray, places: np.ndarray, bare_ground: np.ndarray) -> np.ndarray:
        """For each mark, whether a ray passed through its place (3×N), or ground is back at a drop.

        ``bare_ground`` is whether the camera sees nothing standing there.
        """
        ranges, rows, columns = self._directions(places)
        beyond, image = 1.03 * ranges + self._settings.resolution, self._range_image
        if self.readings.planar:
            nearest = cv2.erode(image, np.ones((1, 3), np.uint8))[0, columns]
            in_plane = (abs(places[2] - self.origin[2]) < 0.1 + 0.03 * ranges) & (
                old["sensor"] == self.sensor
            )
            # A cloud leaves out the rays that hit nothing, and also those that failed.
            return np.asarray(in_plane & (nearest > beyond) & (np.isfinite(nearest) | bare_ground))
        nearest = image[rows, columns]
        # What stands on the ground also fills the place just under its mark, where a lidar's ring may pass.
        for lower in (0.06, 0.12):
            below = image[self._directions(places - np.array([[0], [0], [lower]], np.float32))[1], columns]
            nearest = np.where(np.isinf(nearest) & (old["layer"] == 0), below, nearest)
        empty, drops = np.isfinite(nearest) & (nearest > beyond), old["cause"] == marks.DROP
        if self.readings.role == "points":
            # A cloud leaves out the rays that hit nothing. One was cast here if its ring has returns nearby.
            silent = np.flatnonzero(np.isinf(nearest) & bare_ground & (ranges > _CLOSE) & (old["layer"] > 0))
            ring = image[rows[silent, None], (columns[silent, None] + np.arange(-30, 31)) % _AZIMUTHS]
            empty[silent] = np.isfinite(ring).any(axis=1) & (ring[:, 29:32].min(axis=1) > beyond[silent])
        assert self.ground is not None
        empty[drops] = self.ground.goes_on(places[:, drops], self._settings.obstacle_height)
        return np.asarray(empty)
