"""What other topics say about one camera's frames: its calibration, its place, and depth."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from dbnn_ros.images.intrinsics import Intrinsics
from dbnn_ros.images.resize import Size, size_of
from dbnn_ros.sensors.camera_model import CameraModel
from dbnn_ros.sensors.ranging import FARTHEST, read_cloud, read_depth, read_scan
from dbnn_ros.sensors.transforms import Transforms, moved
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.conventions import NANOSECONDS, RANGING, is_rectified, stamp_ns
from dbnn_ros.util.errors import FrameError, GeometryError

_KEPT = 8
_DEPTH_POINTS, _CLOUD_POINTS = 20_000, 60_000
"""About how many readings are used. Most of a lidar's lie outside the picture."""
_OPTICAL = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
"""The optical axes of a level camera that looks along x."""
_LEAST_HEIGHT = 0.02
_MOST_USES = 5
"""Frames that one reading may serve when their stamps stand still, and so cannot show that it is stale."""
_TOO_NEAR = 0.2
"""Metres from the sensor at which a reading that is too near to measure is put, if the body ends sooner."""
_NO_CALIBRATION = "no CameraInfo that states a size has come; remap camera_info to the camera's"
_NO_POINTS = np.empty((3, 0), np.float32)


@dataclass(frozen=True)
class Readings:
    """A depth image or a cloud, in the ground frame and less the robot's own body. Points are 3×N.

    Where ``returned`` is false, the ray met nothing up to that point. A ``planar`` cloud is one level ring,
    whose every return is an obstacle. It is ``fresh`` for the first frame that it serves.
    """

    role: str
    points: np.ndarray
    returned: np.ndarray
    too_near: np.ndarray
    origin: np.ndarray
    planar: bool
    fresh: bool
    stamp: int

    def where(self, chosen: np.ndarray) -> Readings:
        if chosen.all():
            return self
        return replace(self, points=self.points.compress(chosen, axis=1), returned=self.returned[chosen])


@dataclass(frozen=True)
class Observation:
    """One frame in space. The *ground frame* is ``base_frame``, lowered to the ground.

    ``camera`` is the camera's pose in it, and ``odometry`` is its own pose in ``odom_frame``.
    """

    model: CameraModel
    camera: np.ndarray
    odometry: np.ndarray | None
    readings: list[Readings]
    warnings: list[str]


class SensorBuffer:
    """The node's subscriptions and a bag's reader both fill this. ``topic`` is the camera's."""

    def __init__(self, topic: str = "", transforms: Transforms | None = None) -> None:
        self.topic, self.transforms = topic, transforms or Transforms()
        self.intrinsics: Intrinsics | None = None
        self._depth_intrinsics: Intrinsics | None = None
        self._readings: dict[str, deque[Any]] = {role: deque(maxlen=_KEPT) for role in RANGING}
        self._used: dict[str, tuple[Any, int, int]] = {}
        self.expected: set[str] = set()
        """Those of RANGING that have a publisher. Their silence is a fault."""

    def add(self, role: str, message: Any) -> None:
        """``role`` is camera_info, depth_info, odom, tf, tf_static or one of RANGING."""
        if role == "camera_info":
            self.intrinsics = Intrinsics.of(message)
        elif role == "depth_info":
            self._depth_intrinsics = Intrinsics.of(message)
        elif role == "odom":
            self.transforms.add_odometry(message)
        elif role in RANGING:
            self._readings[role].append(message)
        else:
            self.transforms.add_message(message, static=role == "tf_static")

    def calibration(self, size: Size, frame_id: str) -> tuple[Intrinsics | None, str]:
        """The calibration of such a frame, or None and the reason if what has come is another camera's."""
        camera = self.intrinsics
        problem = camera.mismatch(size, frame_id) if camera else ""
        return None if problem else camera, problem

    def grounded(self, settings: GeometrySettings) -> GeometrySettings:
        """With no ``base_height``, a ``base_footprint`` in TF says where the ground is (REP 120)."""
        footprint = "/".join([*settings.base_frame.split("/")[:-1], "base_footprint"])
        if not settings.base_height and self.transforms.knows(footprint):
            with suppress(GeometryError):
                height = round(float(self.transforms.pose(settings.base_frame, footprint, 0, 0)[2, 3]), 3)
                return _with_base_height(settings, height) if abs(height) < 5 else settings
        return settings

    def forget_readings(self) -> None:
        self.expected.clear()
        for kept in self._readings.values():
            kept.clear()

    def observe(
        self, stamp: int, frame_id: str, size: Size, turns: int, settings: GeometrySettings
    ) -> Observation:
        """``turns`` is the mounting's. Raises GeometryError, which names what is missing or wrong."""
        intrinsics, problem = self.calibration(size, frame_id)
        if intrinsics is None:
            raise GeometryError(problem or _NO_CALIBRATION)
        settings = self.grounded(settings)
        rectified = settings.image_model == "rectified" or (
            settings.image_model == "auto" and is_rectified(self.topic)
        )
        model = CameraModel.of(intrinsics, size, rectified)
        # A stereo pair's second camera may have a frame of its own, which has the baseline in it already.
        if model.baseline and (
            settings.camera_height
            or self.transforms.has_frame_at(frame_id, np.array([-model.baseline, 0, 0]))
        ):
            model = replace(model, baseline=0.0)
        frame, odometry = self.camera_pose(stamp, frame_id, turns, settings), self.odometry(stamp, settings)
        readings, warnings = [], []
        for role in RANGING:
            if role in self.expected or self._readings[role]:
                try:
                    readings.append(self._read(role, stamp, frame_id, model, frame, odometry, settings))
                except FrameError as error:
                    raise GeometryError(f"cannot use the {role} input: {error}") from error
        if odometry is None and (other := self.transforms.stand_in_frame()):
            warnings.append(f"the odom input is not used, since it is in '{other}'; set odom_frame to that")
        if size != intrinsics.size:
            warnings.append(
                "CameraInfo is for {}x{} and the frame is {}x{}; distances are wrong if it was cropped and "
                "not resized".format(*intrinsics.size, *size)
            )
        return Observation(model, frame @ model.offset, odometry, readings, warnings)

    def _read(
        self,
        role: str,
        stamp: int,
        frame_id: str,
        model: CameraModel,
        frame: np.ndarray,
        odometry: np.ndarray | None,
        settings: GeometrySettings,
    ) -> Readings:
        message, fresh = self._nearest(role, stamp, settings)
        source, taken = message.header.frame_id.lstrip("/"), stamp_ns(message)
        own_frame, planar, too_near = source in ("", frame_id.lstrip("/")), False, _NO_POINTS
        if role == "depth":
            info = self._depth_intrinsics
            # Two lenses may lie within millimetres of each other, and still differ.
            has_own_lens = info is not None and info.frame_id.lstrip("/") == source
            if own_frame or (not has_own_lens and self._coincide(source, frame_id, taken, settings)):
                assert self.intrinsics is not None
                lens = replace(CameraModel.of(self.intrinsics, model.size, True), baseline=model.baseline)
                pose = frame @ lens.offset
            else:
                lens, pose = self._depth_camera(source, frame_id, taken, frame, settings)
            points, returned, too_near = _depth_points(message, lens, settings.depth_scale)
        else:
            pose = frame if own_frame else self._ground_pose(source, taken, settings)
            points = read_scan(message) if role == "scan" else read_cloud(message, _CLOUD_POINTS)
            returned = np.ones(points.shape[1], bool)
            planar = bool(
                abs(pose[2, 2]) > 0.99 and (np.ptp(points[2]) < 0.05 if points.size else role == "scan")
            )
        points, origin = moved(pose, points), pose[:3, 3].copy()
        if role != "scan":
            planar = planar and bool(points[2].min() > 0.05)  # Lower, it is a cloud of bare ground.
            is_unplaced = source == settings.base_frame.lstrip("/") or self.transforms.moves_in(
                settings.base_frame, source
            )
            if role == "points" and (is_unplaced or (origin[2] < _LEAST_HEIGHT and not planar)):
                origin = frame[:3, 3].copy()  # Such a cloud does not say where its sensor is.
            if planar:
                origin[2] = np.median(points[2])
        # The body is taken out where the robot was when it was measured.
        outside = ~within_body(points, settings)
        points, returned = points.compress(outside, axis=1), returned[outside]
        too_near = _just_outside_body(pose, too_near, settings)
        if odometry is not None and taken != stamp:
            since = np.linalg.solve(odometry, self.odometry(taken, settings))
            if np.linalg.norm(since[:3, 3]) < 0.3 + 60 * abs(taken - stamp) / NANOSECONDS:  # Or it jumped.
                points, too_near = moved(since, points), moved(since, too_near)
                origin = since[:3, :3] @ origin + since[:3, 3]
        return Readings(role, points, returned, too_near, origin, planar, fresh, taken)

    def _depth_camera(
        self, source: str, frame_id: str, stamp: int, frame: np.ndarray, settings: GeometrySettings
    ) -> tuple[CameraModel, np.ndarray]:
        """The lens and the pose of a depth camera that has a frame of its own."""
        info = self._depth_intrinsics
        if info is None or info.frame_id.lstrip("/") not in ("", source):
            raise FrameError(
                f"it is in '{source}' and the frame in '{frame_id}', and no CameraInfo of its own has come "
                "beside it; publish that, or use registered depth"
            )
        lens = replace(CameraModel.of(info, info.size, True), baseline=0.0)
        return lens, frame @ self.transforms.pose(source, frame_id, stamp, settings.max_skew)

    def _coincide(self, frame: str, other: str, stamp: int, settings: GeometrySettings) -> bool:
        with suppress(GeometryError):
            pose = self.transforms.pose(frame, other, stamp, settings.max_skew)
            return bool(abs(pose - np.eye(4)).max() < 0.005)
        return False

    def odometry(self, stamp: int, settings: GeometrySettings) -> Any:
        """The ground frame's pose in ``odom_frame``; None if TF has no such frame."""
        if not self.transforms.knows(settings.odom_frame):
            return None
        base = self.transforms.pose(settings.base_frame, settings.odom_frame, stamp, settings.max_skew)
        return base @ np.linalg.inv(_lift(self.grounded(settings)))

    def _ground_pose(self, frame: str, stamp: int, settings: GeometrySettings) -> np.ndarray:
        return _lift(settings) @ self.transforms.pose(frame, settings.base_frame, stamp, settings.max_skew)

    def camera_pose(self, stamp: int, frame_id: str, turns: int, settings: GeometrySettings) -> np.ndarray:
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

    def _nearest(self, role: str, stamp: int, settings: GeometrySettings) -> tuple[Any, bool]:
        """The message, and whether no earlier frame has used it."""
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
        last, last_stamp, uses = self._used.get(role, (None, 0, 0))
        uses = uses + 1 if message is last and stamp == last_stamp else 1
        self._used[role] = message, stamp, uses
        if uses > _MOST_USES:
            raise GeometryError(f"the {role} input has stopped: nothing has come for {_MOST_USES} frames")
        return message, message is not last


@lru_cache(maxsize=8)
def _with_base_height(settings: GeometrySettings, height: float) -> GeometrySettings:
    return settings.changed(base_height=height)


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


def within_body(points: np.ndarray, settings: GeometrySettings) -> np.ndarray:
    x, y = points[:2]
    return np.asarray(
        (x < settings.robot_front) & (x > -settings.robot_rear) & (abs(y) < settings.robot_width / 2)
    )


def leaving_the_body(origin: np.ndarray, places: np.ndarray, settings: GeometrySettings) -> np.ndarray:
    """Where the line from a sensor to each place (N×2) leaves the robot's outline."""
    offsets, half = places - origin[:2], settings.robot_width / 2
    sides = np.where(offsets > 0, (settings.robot_front, half), (-settings.robot_rear, -half)) - origin[:2]
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.where(offsets == 0, np.inf, sides / offsets).min(axis=1, initial=1)
    return np.asarray(origin[:2] + offsets * share.clip(0, 1)[:, None])


def _just_outside_body(camera: np.ndarray, rays: np.ndarray, settings: GeometrySettings) -> np.ndarray:
    """For each of a camera's rays (3×N), the first point on it where something could be."""
    if not rays.size:
        return rays
    rays = rays[:, :: max(rays.shape[1] // 200, 1)]
    length = abs(settings.robot_front) + abs(settings.robot_rear) + settings.robot_width
    depths = np.arange(_TOO_NEAR, 2 * length + 1, 0.05, dtype=np.float32)
    points = moved(camera, (rays[:, None] * depths[:, None]).reshape(3, -1)).reshape(3, len(depths), -1)
    return points[:, (~within_body(points, settings)).argmax(axis=0), np.arange(rays.shape[1])]


def _depth_points(
    message: Any, model: CameraModel, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In the optical frame: points, whether each is a return, and the rays that are too near to measure."""
    stored, unit = read_depth(message)
    width, height = size_of(stored)
    if abs(width * model.size[1] / (height * model.size[0]) - 1) > 0.02:
        sizes = "it is {}x{} and the frame {}x{}".format(width, height, *model.size)
        raise FrameError(f"{sizes}; use depth registered to this camera")
    if stored.dtype.kind == "f":
        stored = cv2.patchNaNs(np.array(stored, np.float32), 0)
    step = max(round((stored.size / _DEPTH_POINTS) ** 0.5), 1)
    # The median takes out single wild pixels.
    smooth = cv2.medianBlur(np.ascontiguousarray(stored, stored.dtype.newbyteorder("=")), 3)
    raw = smooth[step // 2 :: step, step // 2 :: step].ravel()
    rays, returned = _rays(model.at((width, height)), step), (raw > 0) & (raw < FARTHEST)
    depth = np.where(returned, raw, 0).astype(np.float32) * np.float32(scale or unit)
    # A ray that met nothing went at least as far as the furthest that did.
    depth[raw == np.inf] = depth.max()
    keep = (depth > 0) & np.isfinite(rays[0])
    too_near = rays[:, (raw == -np.inf) & np.isfinite(rays[0])]
    return rays.compress(keep, axis=1) * depth[keep], returned[keep], too_near


@lru_cache(maxsize=8)
def _rays(model: CameraModel, step: int) -> np.ndarray:
    return model.rays(*np.meshgrid(*(np.arange(step // 2, side, step) for side in model.size)))
