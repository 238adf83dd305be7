"""From a frame to all that is known of it. The node, the commands, the benchmark and the simulator call this.

frame ─► camera health ─► flow ∥ one pass ─► fusion ─► Prediction ─► grid and tracks ─► Result
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from dbnn_ros.costmap.builder import CostmapBuilder
from dbnn_ros.costmap.costs import UNSEEN, CostTable
from dbnn_ros.costmap.update import CostmapUpdate
from dbnn_ros.images.intrinsics import Intrinsics
from dbnn_ros.images.resize import size_of
from dbnn_ros.linear_head.hints import hints_of
from dbnn_ros.prediction import Prediction
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.sensors.buffer import SensorBuffer
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.classes import Classes
from dbnn_ros.util.conventions import NANOSECONDS
from dbnn_ros.util.errors import GeometryError

_MOVED = 0.15
"""Metres or radians. No real picture stays the same through so much motion."""
_LEARN_EVERY = 0.95 * NANOSECONDS
_FROZEN = "the picture does not change, though odometry says that the robot has moved"


@dataclass(frozen=True)
class CameraFrame:
    """A picture with its header, whose ``stamp`` is in nanoseconds, and what the other sensors have read.

    ``late`` says why the picture is too old to act on, if it is.
    """

    rgb: np.ndarray
    stamp: int = 0
    frame_id: str = ""
    sensors: SensorBuffer = field(default_factory=SensorBuffer)
    late: str = ""


@dataclass(frozen=True)
class Result:
    """``camera`` is the frame's calibration, if one has come. ``costmap`` is there if metres are wanted."""

    rgb: np.ndarray
    classes: Classes
    prediction: Prediction
    camera: Intrinsics | None = None
    costmap: CostmapUpdate | None = None
    warnings: tuple[str, ...] = ()


@dataclass
class Pipeline:
    """One camera's. With no ``costmap``, nothing is computed in metres.

    Several cameras may feed one costmap, each under its own ``number``, from one thread at a time.
    """

    segmenter: Segmenter
    costmap: CostmapBuilder | None = None
    geometry: GeometrySettings = GeometrySettings()
    number: int = 0
    _frame_id: str | None = field(default=None, init=False)
    _last_change: np.ndarray | None = field(default=None, init=False)
    """The robot's pose when the picture last changed."""
    _learnt: float = field(default=-np.inf, init=False)

    def step(self, frame: CameraFrame) -> Result:
        prediction = self._segment(frame)
        prediction = self._check_motion(frame, prediction)
        result = self.locate(frame, prediction)
        self._learn(frame, result)
        return result

    def _learn(self, frame: CameraFrame, result: Result) -> None:
        """Under ``learn_online``, from a healthy frame. Only its stamp says when, so a replay learns the
        same.
        """
        online, p, scans = self.segmenter.online, result.prediction, result.costmap and result.costmap.frame
        if not (online and scans and p.passes and p.framing) or p.repeats or p.obstructed is not None:
            return
        if scans.ranging and not 0 <= frame.stamp - self._learnt < _LEARN_EVERY:
            self._learnt = frame.stamp
            hints = hints_of(scans.ranging, scans.scan.view, self.geometry) * (
                scans.scan.pixels.costs != UNSEEN
            )
            online.learn(p.framing.view(hints))

    def _segment(self, frame: CameraFrame) -> Prediction:
        if self._frame_id not in (None, frame.frame_id):  # It is another camera, or another sequence.
            self.segmenter.reset()
        self._frame_id = frame.frame_id
        if frame.late:
            return self.segmenter.distrust("late", frame.late, size_of(frame.rgb))
        return self.segmenter.step(frame.rgb, frame.stamp / NANOSECONDS)

    def _check_motion(self, frame: CameraFrame, prediction: Prediction) -> Prediction:
        """A picture that does not change is a fault if the robot moves, and nothing at all if it stands."""
        try:
            pose = frame.sensors.odometry(frame.stamp, self.geometry)
        except GeometryError:
            pose = None
        if pose is None or prediction.state != "ok":
            return prediction
        if not prediction.frozen or self._last_change is None:
            self._last_change = pose
        if abs(np.linalg.solve(self._last_change, pose) - np.eye(4)).max() < _MOVED:
            return replace(prediction, frozen=False)
        return self.segmenter.distrust("frozen", _FROZEN, size_of(frame.rgb))

    def locate(self, frame: CameraFrame, prediction: Prediction) -> Result:
        """The step's second half, which puts a Prediction on the ground."""
        classes, update = self.segmenter.classes, None
        camera, mismatch = frame.sensors.calibration(size_of(frame.rgb), frame.frame_id)
        if self.costmap:
            geometry = frame.sensors.grounded(self.geometry)
            table = CostTable.of(classes, self.segmenter.policy.safe, geometry)
            update = self.costmap.update(
                self.number,
                frame.rgb,
                prediction,
                frame.stamp,
                frame.frame_id,
                frame.sensors,
                table,
                geometry,
            )
        return Result(frame.rgb, classes, prediction, camera, update, (mismatch,) if mismatch else ())
