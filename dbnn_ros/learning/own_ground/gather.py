"""Chooses the frames to learn from, in one pass over each source."""

from __future__ import annotations

import logging
import math
from collections import Counter
from dataclasses import dataclass, replace

import cv2
import numpy as np

from dbnn_ros.data.recordings.frames import Frame, Source
from dbnn_ros.evaluation.truth import check_label_size
from dbnn_ros.health.lens import lens_fault
from dbnn_ros.images.mounting import Mounting
from dbnn_ros.images.resize import Size, resize_labels, resize_mask, resize_picture, size_of
from dbnn_ros.linear_head.hints import DRIVEN, LEVEL, NOTHING, add_path, sensor_hints
from dbnn_ros.sensors.buffer import Observation, SensorBuffer
from dbnn_ros.settings import Settings
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.classes import VOID
from dbnn_ros.util.errors import FrameError, GeometryError, SourceError
from dbnn_ros.util.progress import progress

_SAME = 3.0
"""Grey levels. A small picture that differs less from the last one kept is a near-duplicate."""
_PATH_POSES = 1000
_FASTEST = 70.0

_log = logging.getLogger(__name__)


@dataclass
class Lesson:
    """A frame as the network sees it, with the user's ``labels`` or with geometry's ``hints``."""

    name: str
    rgb: np.ndarray
    labels: np.ndarray | None
    hints: np.ndarray | None


@dataclass(frozen=True)
class Gatherer:
    """It keeps up to ``most`` frames of a source, at ``size``."""

    size: Size
    most: int
    mounting: Mounting
    geometry: GeometrySettings
    use_path: bool

    def lessons(self, source: Source) -> list[Lesson]:
        """Raises SourceError if the source teaches nothing."""
        if not source.count:
            raise SourceError(f"{source.name} has no known length; record it to a bag first")
        sensors = SensorBuffer(source.topic)
        geometry = self.geometry.changed(**source.settings)
        placed = "camera_info" in source.roles and not source.grouping
        if not (placed or source.grouping):
            raise SourceError(
                f"{source.name} teaches nothing: it has no labels, and no CameraInfo to place depth, "
                "lidar or a path in its pictures"
            )
        chosen: list[tuple[Frame, Lesson, Observation | None, int, Size]] = []
        poses: list[tuple[float, np.ndarray]] = []
        skipped: Counter[str] = Counter()
        total = source.selected if placed else sum(bool(frame.labels) for frame in source)
        stride, last, number = max((total or 1) / self.most, 1), None, -1
        for frame in progress(replace(source, listener=sensors.add), "read", source.selected):
            if placed and self.use_path:
                _note_pose(poses, sensors, frame, geometry)
            number += placed or bool(frame.labels)
            if not (placed or frame.labels) or number // stride == (number - 1) // stride:
                continue
            try:
                rgb = frame.rgb()
                framing = self.mounting.framing(size_of(rgb))
                view = resize_picture(framing.view(rgb), self.size)
                if lens_fault(view, Settings.min_contrast, framing.body):
                    raise FrameError("the picture is covered or saturated")
                small = cv2.resize(view, (32, 24), interpolation=cv2.INTER_AREA).astype(np.float32)
                if placed and last is not None and abs(small - last).mean() < _SAME:
                    raise FrameError("it is a near-duplicate")
                lesson, observation = Lesson(frame.name, view, None, None), None
                if frame.labels:
                    check_label_size(frame.name, labels := frame.labels(), rgb)
                    lesson.labels = self._viewed(labels, size_of(rgb), VOID)
                else:
                    observation = sensors.observe(
                        frame.stamp_ns, frame.frame_id, size_of(rgb), self.mounting.turns, geometry
                    )
                    scale = min(math.sqrt(self.size[0] * self.size[1] / rgb[..., 0].size), 1)
                    hint_size = round(scale * rgb.shape[1]), round(scale * rgb.shape[0])
                    lesson.hints = sensor_hints(observation, hint_size, geometry)
                    observation = replace(observation, readings=[])
            except (FrameError, GeometryError) as error:
                skipped[str(error)] += 1
                continue
            last = small
            chosen.append((replace(frame, rgb=view.copy), lesson, observation, len(poses) - 1, size_of(rgb)))
        for frame, lesson, observation, at, camera in chosen:
            if observation and lesson.hints is not None:
                if at >= 0 and poses[at][0] == frame.stamp:
                    add_path(lesson.hints, observation, _unbroken(poses[at : at + _PATH_POSES]), geometry)
                lesson.hints = self._viewed(lesson.hints, camera, NOTHING)
        for cause, count in skipped.most_common(3):
            _log.info(f"{source.name}: skipped {count} frames: {cause}")
        lessons = [lesson for _, lesson, *_ in chosen]
        if not any(
            lesson.hints is None or np.isin(lesson.hints, (LEVEL, DRIVEN)).any() for lesson in lessons
        ):
            cause = "neither depth, lidar nor a driven path shows any ground in its pictures"
            raise SourceError(
                f"{source.name} teaches nothing: "
                f"{cause if lessons or not skipped else skipped.most_common(1)[0][0]}"
            )
        return lessons

    def _viewed(self, ids: np.ndarray, camera: Size, on_body: int) -> np.ndarray:
        framing = self.mounting.framing(camera)
        view = resize_labels(framing.view(resize_labels(ids, camera)), self.size).copy()
        if framing.body is not None:
            view[resize_mask(framing.body, self.size)] = on_body
        return view


def _note_pose(
    poses: list[tuple[float, np.ndarray]], sensors: SensorBuffer, frame: Frame, geometry: GeometrySettings
) -> None:
    try:
        pose = sensors.odometry(frame.stamp_ns, geometry)
    except GeometryError:
        return
    if pose is not None:
        poses.append((frame.stamp, pose))


def _unbroken(poses: list[tuple[float, np.ndarray]]) -> list[tuple[float, np.ndarray]]:
    """Up to the first gap in time or jump in odometry."""
    seconds = np.diff([stamp for stamp, _ in poses])
    steps = np.linalg.norm(np.diff([pose[:3, 3] for _, pose in poses], axis=0), axis=1)
    broken = np.flatnonzero((seconds <= 0) | (seconds > 2) | (steps > _FASTEST * seconds))
    return poses[: broken[0] + 1] if len(broken) else poses
