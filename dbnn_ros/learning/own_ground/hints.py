"""What geometry says about a frame's pixels, with no model and no annotator."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from dbnn_ros.costmap.range_scan import RangeScan
from dbnn_ros.images.resize import Size
from dbnn_ros.sensors.buffer import Observation
from dbnn_ros.sensors.camera_model import CameraModel
from dbnn_ros.sensors.checks import RangeChecks
from dbnn_ros.sensors.polar_view import view_of
from dbnn_ros.sensors.transforms import moved
from dbnn_ros.settings.geometry import GeometrySettings

NOTHING, LEVEL, OFF_GROUND, DRIVEN, OVERHEAD = range(5)
"""A pixel lies on the robot's ground; stands or drops; was driven over later; or is above the horizon."""

_STEEPEST, _HORIZON = 0.15, 0.03
_RANGE = 20.0
"""Metres. What lies beyond a small costmap is in the picture too, so the model must learn it."""
_TRACK = 0.7
"""The share of the robot's width that counts as driven, which allows for errors in odometry."""
_HEADWAY = 1.5
"""Seconds of path, beyond where the view begins. Further on, it may lie under a vehicle ahead."""


def sensor_hints(observation: Observation, size: Size, settings: GeometrySettings) -> np.ndarray:
    """A picture of ``size``. Raises GeometryError if a sensor puts the floor where it cannot be."""
    view = view_of(observation.model.at(size), observation.camera)
    settings = settings.changed(
        max_range=max(settings.max_range, _RANGE), resolution=max(settings.resolution, 0.1)
    )
    hints = np.zeros(size[::-1], np.uint8)
    level, off = np.zeros((2, *hints.shape), np.uint8)
    for readings in observation.readings:
        in_view = view.pixel_indices(readings.points) >= 0
        if not readings.points.size:
            continue
        scan = RangeScan(readings, settings)
        pixels = view.pixel_indices(scan.points)
        seen = (pixels >= 0) & scan.returned & (np.hypot(*scan.points[:2]) < 1.5 * settings.max_range)
        flat, standing = scan.level & seen, (scan.raised | scan.sunken) & seen
        # With no labels, the floor's height is checked only where none of it is found.
        if RangeChecks().problem(0, readings, in_view, in_view & ~flat.any(), view.origin, settings):
            continue
        # Each reading speaks for the pixels up to its neighbours.
        reach = int(np.clip(np.sqrt(hints.size / max(int(seen.sum()), 1)), 3, 9)) | 1
        for picture, chosen in ((level, flat), (off, standing)):
            dots = np.zeros_like(hints)
            dots.ravel()[pixels[chosen]] = 1
            picture |= cv2.dilate(dots, np.ones((reach, reach), np.uint8))
    # Where the ground is measured, a hill within range shows as level. Otherwise it may be anything low.
    hints[_overhead(view.model, view.camera, _HORIZON if level.any() else _STEEPEST)] = OVERHEAD
    hints[level > off], hints[off > level] = LEVEL, OFF_GROUND
    return hints


def _overhead(model: CameraModel, camera: np.ndarray, slope: float) -> np.ndarray:
    rays = model.rays(*np.meshgrid(*map(np.arange, model.size)))
    x, y, z = camera[:3, :3].astype(np.float32) @ rays
    return np.asarray(z > slope * np.hypot(x, y)).reshape(model.size[::-1])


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
