"""Takes each camera's results onto one grid. The node and ``dbnn segment`` share this step."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dbnn_ros.costmap.costs import CostTable
from dbnn_ros.costmap.grid import Grid
from dbnn_ros.costmap.scan import Scan
from dbnn_ros.costmap.settings import GeometrySettings
from dbnn_ros.costmap.speed import free_distance, stopping_speed
from dbnn_ros.costmap.surroundings import SensorBuffer
from dbnn_ros.costmap.transforms import moved
from dbnn_ros.prediction import Prediction
from dbnn_ros.util.conventions import NANOSECONDS
from dbnn_ros.util.errors import GeometryError

MARK_HEIGHT = 0.25
"""Metres above the ground at which marks are put: within the heights that Nav2 takes by default."""

_REWOUND = 1.0
"""Seconds. Cameras' stamps interleave, but one this far back means that time started again."""


class Costmap(NamedTuple):
    """``costs`` is int8, with -1 where nothing was seen. ``origin`` is the corner of its first cell."""

    frame: str
    origin: tuple[float, float]
    resolution: float
    costs: np.ndarray


@dataclass(frozen=True)
class CostmapUpdate:
    """The state of things after one frame, or after a silence. With a ``problem``, there is no ``scan``.

    ``remembered`` (2×N) is the obstacles that the grid holds and this frame did not see.
    """

    settings: GeometrySettings
    costmap: Costmap
    free_distance: float
    age: float
    problem: str = ""
    scan: Scan | None = None
    remembered: np.ndarray | None = None

    @property
    def speed_limit(self) -> float:
        return stopping_speed(self.free_distance, self.age, self.settings)

    def obstacles(self) -> np.ndarray | None:
        """3×N in ``base_frame``. None after a fault, since an empty cloud would say that the way is clear."""
        if self.scan is None or self.remembered is None:
            return None
        places = np.hstack([self.scan.edges, self.remembered])
        return np.vstack([places, np.full(places.shape[1], MARK_HEIGHT - self.settings.base_height)])

    def clearing(self) -> np.ndarray | None:
        """3×N. Nav2 traces rays from a cloud's origin, so these are in the camera's frame, if TF has it."""
        if self.scan is None:
            return None
        ends = self.scan.clear_ends + np.array([[0], [0], [MARK_HEIGHT]], np.float32)
        if self.settings.camera_height:
            return ends - np.array([[0], [0], [self.settings.base_height]])
        pose = self.scan.fan.camera.copy()
        pose[:3, 3] -= self.scan.fan.model.baseline * pose[:3, 0]
        return moved(np.linalg.inv(pose), ends)

    def points(self) -> np.ndarray | None:
        """Of the type ``scan.POINT``, in ``base_frame``."""
        if self.scan is None:
            return None
        cloud = self.scan.labelled_points()
        cloud["z"] -= self.settings.base_height
        return cloud


class CostmapBuilder:
    """Cameras are numbered from 0. Use it from one thread at a time."""

    def __init__(self, settings: GeometrySettings, cameras: int = 1) -> None:
        self._grid = Grid(settings)
        self._scans: list[tuple[Scan, int] | None] = [None] * cameras
        self._stamp: int | None = None
        self._has_odometry = False

    def reset(self) -> None:
        self._grid.clear()
        self._scans, self._stamp = [None] * len(self._scans), None

    def update(
        self,
        camera: int,
        prediction: Prediction,
        stamp: int,
        frame_id: str,
        surroundings: SensorBuffer,
        table: CostTable,
        settings: GeometrySettings,
    ) -> CostmapUpdate:
        """``prediction`` has the camera's own size. The result's age counts from its stamp."""
        try:
            if prediction.state != "ok":
                raise GeometryError(prediction.detail)
            turns = prediction.framing.mounting.turns if prediction.framing else 0
            sighting = surroundings.sighting(stamp, frame_id, prediction.size, turns, settings)
        except GeometryError as error:
            return self.fault(camera, str(error), stamp, surroundings, settings)
        self._advance(stamp, sighting.odometry, settings)
        scan = Scan.of(prediction, sighting, table, settings)
        seen = self._grid.add(camera, scan, remember=self._has_odometry)
        self._scans[camera] = scan, stamp
        scans = [entry for entry in self._scans if entry]
        distance = age = 0.0
        if len(scans) == len(self._scans):  # A fault of any camera leaves only a crawl.
            distance = free_distance(self._grid, [scan for scan, _ in scans], settings)
            age = max(stamp - min(taken for _, taken in scans), 0) / NANOSECONDS
        remembered = self._grid.lethal_places(~seen) if self._has_odometry else np.empty((2, 0))
        return CostmapUpdate(settings, self._costmap(settings), distance, age, "", scan, remembered)

    def fault(
        self,
        camera: int,
        problem: str,
        stamp: int | None,
        surroundings: SensorBuffer,
        settings: GeometrySettings,
    ) -> CostmapUpdate:
        """A camera that cannot be trusted frees nothing, and what it had freed is unknown again."""
        self._scans[camera] = None
        if stamp is not None:
            with suppress(GeometryError):  # With no pose, the grid stays where it is.
                self._advance(stamp, surroundings.odometry(stamp, settings), settings)
        self._grid.withdraw(camera, obstacles_too=not self._has_odometry)
        return CostmapUpdate(settings, self._costmap(settings), 0.0, 0.0, problem)

    def _advance(self, stamp: int, odometry: np.ndarray | None, settings: GeometrySettings) -> None:
        seconds = 0.0 if self._stamp is None else (stamp - self._stamp) / NANOSECONDS
        if seconds < -_REWOUND or (odometry is not None) != self._has_odometry:
            self.reset()
        self._has_odometry, self._stamp = odometry is not None, max(stamp, self._stamp or 0)
        self._grid.follow(odometry)
        self._grid.grow_older(max(seconds, 0), settings.grid_memory)

    def _costmap(self, settings: GeometrySettings) -> Costmap:
        frame = settings.odom_frame if self._has_odometry else settings.base_frame
        return Costmap(frame, self._grid.origin, self._grid.resolution, self._grid.costs.view(np.int8).copy())
