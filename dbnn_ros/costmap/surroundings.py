"""What other topics say about one camera's frames: its calibration, its place, and depth."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from dbnn_ros.costmap.camera_model import CameraModel
from dbnn_ros.costmap.ranging import read_cloud, read_depth
from dbnn_ros.costmap.settings import GeometrySettings
from dbnn_ros.costmap.transforms import Transforms, moved
from dbnn_ros.data.images.intrinsics import Intrinsics
from dbnn_ros.data.images.resize import Size, size_of
from dbnn_ros.util.conventions import NANOSECONDS, stamp_ns
from dbnn_ros.util.errors import FrameError, GeometryError

RANGING = ("depth", "points")
"""The inputs that measure distance, the preferred one first."""

_KEPT = 8
_DEPTH_POINTS, _CLOUD_POINTS = 20_000, 60_000
"""About how many readings are used. Most of a lidar's lie outside the picture."""
_OPTICAL = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
"""The optical axes of a level camera that looks along x."""
_LEAST_HEIGHT = 0.02


@dataclass(frozen=True)
class Observation:
    """One frame in space. The *ground frame* is ``base_frame``, lowered to the ground.

    ``camera`` is the optical frame's pose in it, and ``points`` (3×N) are in it. ``odometry`` is the pose of
    ``base_frame`` in ``odom_frame``.
    """

    model: CameraModel
    camera: np.ndarray
    odometry: np.ndarray | None = None
    points: np.ndarray | None = None


class SensorBuffer:
    """The node's subscriptions and a bag's reader both fill this. ``topic`` is the camera's."""

    def __init__(self, topic: str = "", transforms: Transforms | None = None) -> None:
        self.topic, self.transforms = topic, transforms or Transforms()
        self.intrinsics: Intrinsics | None = None
        self._readings: dict[str, deque[Any]] = {role: deque(maxlen=_KEPT) for role in RANGING}
        self.expected: set[str] = set()
        """Those of RANGING that have a publisher. Their silence is a fault."""

    def add(self, role: str, message: Any) -> None:
        """``role`` is camera_info, depth, points, tf or tf_static."""
        if role == "camera_info":
            self.intrinsics = Intrinsics.of(message)
        elif role in RANGING:
            self._readings[role].append(message)
        else:
            self.transforms.add_message(message, static=role == "tf_static")

    def calibration(self, size: Size, frame_id: str) -> tuple[Intrinsics | None, str]:
        """The calibration of such a frame. If what has come is another camera's, there is a reason
        instead."""
        camera = self.intrinsics
        problem = camera.mismatch(size, frame_id) if camera else ""
        return None if problem else camera, problem

    def forget_readings(self) -> None:
        self.expected.clear()
        for kept in self._readings.values():
            kept.clear()

    def sighting(
        self, stamp: int, frame_id: str, size: Size, turns: int, settings: GeometrySettings
    ) -> Observation:
        """``turns`` is the mounting's. Raises GeometryError, which names what is missing or wrong."""
        if self.intrinsics is None:
            raise GeometryError(
                "no CameraInfo that states a size has come; remap camera_info to the camera's"
            )
        if problem := self.intrinsics.mismatch(size, frame_id):
            raise GeometryError(problem)
        rectified = settings.image_model == "rectified" or (
            settings.image_model == "auto" and "rect" in self.topic
        )
        model = CameraModel.of(self.intrinsics, size, rectified)
        camera = self._camera_pose(stamp, frame_id, turns, settings)
        camera[:3, 3] += model.baseline * camera[:3, 0]
        odometry = self.odometry(stamp, settings)
        role = next((role for role in RANGING if role in self.expected or self._readings[role]), None)
        if role is None:
            return Observation(model, camera, odometry)

        message = self._nearest(role, stamp, settings)
        try:
            if role == "depth":
                points, pose = _depth_points(message, model, frame_id), camera
            else:
                points, source = read_cloud(message, _CLOUD_POINTS), message.header.frame_id
                pose = (
                    camera if source == frame_id else self._ground_pose(source, stamp_ns(message), settings)
                )
        except FrameError as error:
            raise GeometryError(f"cannot use the {role} input: {error}") from error
        if odometry is not None and stamp_ns(message) != stamp:  # The robot has moved on in between.
            lift = _lift(settings)
            pose = (
                lift
                @ np.linalg.solve(odometry, self.odometry(stamp_ns(message), settings))
                @ np.linalg.solve(lift, pose)
            )
        return Observation(model, camera, odometry, moved(pose, points))

    def odometry(self, stamp: int, settings: GeometrySettings) -> Any:
        """None if TF has no ``odom_frame``."""
        if not self.transforms.knows(settings.odom_frame):
            return None
        return self.transforms.pose(settings.base_frame, settings.odom_frame, stamp, settings.max_skew)

    def _ground_pose(self, frame: str, stamp: int, settings: GeometrySettings) -> np.ndarray:
        return _lift(settings) @ self.transforms.pose(frame, settings.base_frame, stamp, settings.max_skew)

    def _camera_pose(self, stamp: int, frame_id: str, turns: int, settings: GeometrySettings) -> np.ndarray:
        if settings.camera_height:
            return _stated_pose(settings, turns)
        try:
            pose = self._ground_pose(frame_id, stamp, settings)
        except GeometryError as error:
            raise GeometryError(f"{error}. Publish the camera's place in TF, or set camera_height") from error
        # In a body frame, z points up and y is level. A camera turned on its side has a level y too.
        rise_of_y, rise_of_z = pose[2, 1:3]
        if rise_of_z > 0.5 or (rise_of_z > 0.1 and abs(rise_of_y) < 0.1 and turns % 2 == 0):
            raise GeometryError(
                f"'{frame_id}' is no optical frame: its z axis points up, where it should point along the "
                "view. Give the images the camera's optical frame"
            )
        if pose[2, 3] < _LEAST_HEIGHT:
            raise GeometryError(
                f"TF puts the camera {pose[2, 3]:.2f} m above the ground; set base_height if "
                f"'{settings.base_frame}' is not on the ground"
            )
        return pose

    def _nearest(self, role: str, stamp: int, settings: GeometrySettings) -> Any:
        kept = list(self._readings[role].copy())
        if not kept:
            raise GeometryError(f"the {role} input has a publisher, but nothing has come")
        message = min(reversed(kept), key=lambda message: abs(stamp_ns(message) - stamp))
        late = (stamp - stamp_ns(message)) / NANOSECONDS
        if abs(late) > settings.max_skew:
            raise GeometryError(
                f"the {role} input is {abs(late):.2f} s {'late' if late > 0 else 'early'} for this frame, "
                f"and max_skew is {settings.max_skew} s"
            )
        return message


def _lift(settings: GeometrySettings) -> np.ndarray:
    """The pose of ``base_frame`` in the ground frame."""
    pose = np.eye(4)
    pose[2, 3] = settings.base_height
    return pose


def _stated_pose(settings: GeometrySettings, turns: int) -> np.ndarray:
    def about(axis: int, degrees: float) -> np.ndarray:
        return np.asarray(cv2.Rodrigues(np.radians(degrees) * np.eye(3)[axis])[0])

    pose = np.eye(4)
    pose[:3, :3] = (
        about(2, settings.camera_yaw) @ about(1, settings.camera_pitch) @ _OPTICAL @ about(2, 90 * turns)
    )
    pose[:3, 3] = settings.camera_x, settings.camera_y, settings.camera_height
    return pose


def _depth_points(message: Any, model: CameraModel, frame_id: str) -> np.ndarray:
    """In the optical frame."""
    stored, unit = read_depth(message)
    if size_of(stored) != model.size:
        raise FrameError(
            "it is {}x{} and the frame {}x{}; use depth registered to this camera".format(
                *size_of(stored), *model.size
            )
        )
    if message.header.frame_id.lstrip("/") not in ("", frame_id.lstrip("/")):
        raise FrameError(
            f"it is in '{message.header.frame_id}' and the frame in '{frame_id}'; use registered depth"
        )
    step = max(round((stored.size / _DEPTH_POINTS) ** 0.5), 1)
    with np.errstate(invalid="ignore"):
        points = _rays(model, step) * (stored[step // 2 :: step, step // 2 :: step].ravel() * unit)
    return points.compress((points[2] > 0) & np.isfinite(points[0]), axis=1)


@lru_cache(maxsize=8)
def _rays(model: CameraModel, step: int) -> np.ndarray:
    return model.rays(*np.meshgrid(*(np.arange(step // 2, side, step) for side in model.size)))
