"""What geometry says about a frame's pixels, with no model and no annotator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from dbnn_ros.costmap.range_scan import RangeScan
from dbnn_ros.images.resize import Size
from dbnn_ros.sensors.buffer import Observation
from dbnn_ros.sensors.checks import RangeChecks
from dbnn_ros.sensors.polar_view import PolarView, view_of
from dbnn_ros.sensors.transforms import moved
from dbnn_ros.settings.geometry import GeometrySettings

NOTHING, LEVEL, OFF_GROUND, DRIVEN, OVERHEAD = range(5)
"""A pixel lies on the robot's ground; stands or drops; was driven over later; or is above the horizon."""

_STEEPEST, _HORIZON = 0.15, 0.03
_RANGE = 20.0
"""Metres. What lies beyond a small costmap is in the picture too, so the model must learn it."""
_LOW = 0.6
"""Metres over the ground, as high as a bumper."""
_TRACK = 0.7
"""The share of the robot's width that counts as driven, which allows for errors in odometry."""
_HEADWAY = 1.5
"""Seconds of path, beyond where the view begins. Further on, it may lie under a vehicle ahead."""


def sensor_hints(observation: Observation, size: Size, settings: GeometrySettings) -> np.ndarray:
    """A picture of ``size``. Raises GeometryError if a sensor puts the floor where it cannot be."""
    view, scans = view_of(observation.model.at(size), observation.camera), []
    for readings in (readings for readings in observation.readings if readings.points.size):
        scan, in_view = RangeScan(readings, None, settings), view.pixel_indices(readings.points) >= 0
        # With no labels, the floor's height is checked only where none of it is found.
        on_floor = in_view & ~(scan.level & (view.pixel_indices(scan.points) >= 0)).any()
        if not RangeChecks().problem(0, readings, in_view, on_floor, view.origin, settings):
            scans.append(scan)
    return hints_of(scans, view, settings)


def hints_of(scans: Sequence[RangeScan], view: PolarView, settings: GeometrySettings) -> np.ndarray:
    """A picture of the size of the view's camera."""
    hints = np.zeros(view.model.size[::-1], np.uint8)
    level, off, beneath = np.zeros((3, *hints.shape), np.uint8)
    for scan in scans:
        pixels = view.pixel_indices(scan.points)
        is_near = np.hypot(*scan.points[:2]) < 1.5 * max(settings.max_range, _RANGE)
        seen = (pixels >= 0) & scan.returned & is_near
        # The ground that shows beneath a car is no way to go, so a low overhang reaches down to it.
        x, y, z = scan.points[:, seen & scan.raised]
        ground = scan.ground.height_at(x, y)
        is_low = z - ground < min(_LOW, settings.robot_height)
        under = [
            view.pixel_indices(np.stack([x, y, ground + share * (z - ground)])[:, is_low])
            for share in (0.2, 0.45, 0.7)
        ]
        # Each reading speaks for the pixels up to its neighbours.
        reach = int(np.clip(np.sqrt(hints.size / max(int(seen.sum()), 1)), 3, 9)) | 1
        found = pixels[seen & scan.level], pixels[seen & (scan.raised | scan.sunken)], np.concatenate(under)
        for picture, at, rows in zip((level, off, beneath), found, (reach, reach, 1), strict=True):
            dots = np.zeros_like(hints)
            dots.ravel()[at[at >= 0]] = 1
            picture |= cv2.dilate(dots, np.ones((rows, reach), np.uint8))
    # Where the ground is measured, a hill within range shows as level. Otherwise it may be anything low.
    hints[_overhead(view, _HORIZON if level.any() else _STEEPEST)] = OVERHEAD
    hints[level > off], hints[(off > level) | (beneath > 0)] = LEVEL, OFF_GROUND
    return hints


@lru_cache(maxsize=4)
def _overhead(view: PolarView, slope: float) -> np.ndarray:
    rays = view.model.rays(*np.meshgrid(*map(np.arange, view.model.size)))
    x, y, z = view.camera[:3, :3].astype(np.float32) @ rays
    return np.asarray(z > slope * np.hypot(x, y)).reshape(view.model.size[::-1])


def add_path(
    hints: np.ndarray,
    observation: Observation,
    later: Sequence[tuple[float, np.ndarray]],
    settings: GeometrySettings,
) -> None:
    """Mark the track of the ``later`` stamps and poses, which begin with the frame's own."""
    model = observation.model.at(hints.shape[::-1])  # type: ignore[arg-type]
    view = view_of(model, observation.camera)
    half, track = _TRACK * settings.robot_width / 2, np.zeros_like(hints)
    across = np.stack([np.zeros(9), np.linspace(-half, half, 9), np.zeros(9)]).astype(np.float32)
    before, first_seen, to_frame = None, None, np.linalg.inv(later[0][1])
    for stamp, pose in later:
        local = to_frame @ pose
        if np.hypot(*local[:2, 3]) > settings.max_range:
            break
        columns, rows, shown = view.project(moved(local, across))
        now = np.stack([columns, rows], axis=1)[shown].astype(np.int32)
        if len(now) and first_seen is None:
            first_seen = stamp, local[:2, 3]
        if first_seen and stamp - first_seen[0] > _HEADWAY and np.hypot(*(local[:2, 3] - first_seen[1])) > 2:
            break
        if before is not None and len(before) and len(now):
            cv2.fillConvexPoly(track, cv2.convexHull(np.vstack([before, now])), (1,))
        before = now
    hints[(track > 0) & (hints <= LEVEL)] = DRIVEN
