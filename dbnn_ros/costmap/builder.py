"""Takes each camera's frames into one map of evidence, and reads the costmap and the limit from it."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from dbnn_ros.costmap import marks
from dbnn_ros.costmap.camera_scan import CameraScan
from dbnn_ros.costmap.corridor import blind_stretch, stopping_speed, sweep
from dbnn_ros.costmap.costs import UNSEEN, CostTable
from dbnn_ros.costmap.evidence import EvidenceMap, FrameScans, on_ground
from dbnn_ros.costmap.fan import fan_for
from dbnn_ros.costmap.flat import measured_flat
from dbnn_ros.costmap.grid import shifted
from dbnn_ros.costmap.limit import Limit, find_limit
from dbnn_ros.costmap.range_scan import RangeScan
from dbnn_ros.costmap.update import Costmap, CostmapUpdate
from dbnn_ros.prediction import Prediction
from dbnn_ros.sensors.buffer import Observation, SensorBuffer
from dbnn_ros.sensors.odometry import Jump, OdometryTracker
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.conventions import NANOSECONDS
from dbnn_ros.util.errors import GeometryError

_OVERSPEED = 1.5
"""With no odometry, the robot is taken to drive this much faster than the limit, as it does while braking."""
_REPEATS = 30
"""Frames for which a place that has ceased to be lethal is cleared, since a global costmap reads few clouds.
"""
_ORIGIN_STEPS = 20
"""The published grid moves in steps of this part of its side, since Nav2 logs every move."""


@dataclass
class _Camera:
    """``blind`` is the last frame's ``blind_stretch``; None before the first frame and after a fault."""

    stamp: int | None = None
    was_late: bool = False
    blind: tuple[float, float] | None = None


class CostmapBuilder:
    """Cameras are numbered from 0. Use it from one thread at a time."""

    def __init__(self, settings: GeometrySettings, cameras: int = 1) -> None:
        self._settings, self._cameras = settings, [_Camera() for _ in range(cameras)]
        self._map, self._odometry = EvidenceMap(settings), OdometryTracker()
        self._has_odometry = False
        self._newest: int | None = None
        self._jumped: int | None = None
        self._limit = 0.0
        self._found_floor: set[tuple[int, int, float]] = set()
        self._marked = np.empty((0, 3))
        self._unmarked: deque[np.ndarray] = deque(maxlen=_REPEATS)

    def reset(self) -> None:
        """Forget every obstacle. This releases a robot that is held by a remembered one."""
        self._map = EvidenceMap(self._settings)
        self._map.ground.follow(self._odometry.pose)
        self._cameras, self._newest = [_Camera() for _ in self._cameras], None

    def update(
        self,
        camera: int,
        prediction: Prediction,
        stamp: int,
        frame_id: str,
        sensors: SensorBuffer,
        table: CostTable,
        settings: GeometrySettings,
    ) -> CostmapUpdate:
        """``prediction`` has the camera's own size. The result's age counts from its stamp."""
        if prediction.state != "ok":
            return self.fault(camera, prediction.detail, settings)
        state = self._cameras[camera]
        if state.stamp is not None and stamp < state.stamp:
            if not state.was_late:
                state.was_late = True
                return self._result(
                    stamp, table, settings, ["the frame is older than the last, and is ignored"]
                )
            self._restart_clock(stamp)  # Two in a row mean that time has started again.
            state = self._cameras[camera]
        try:
            turns = prediction.framing.mounting.turns if prediction.framing else 0
            observation = sensors.observe(stamp, frame_id, prediction.size, turns, settings)
            prediction = prediction.at_full_detail()
            scan, ranging = _scans(prediction, observation, table, settings)
            for sensor in ranging:
                key = camera, sensor.sensor, settings.depth_scale
                if sensor.check_floor(key in self._found_floor):
                    self._found_floor.add(key)
        except GeometryError as error:
            return self.fault(camera, str(error), settings)
        seconds = (0 if state.stamp is None else stamp - state.stamp) / NANOSECONDS or marks.FRAME
        warnings = [*observation.warnings, *(scan.problem for scan in ranging if scan.problem)]
        pose = np.eye(4) if observation.odometry is None else observation.odometry
        if self._advance(stamp, pose, observation.odometry is not None, settings):
            warnings.append("odometry has jumped; obstacles are kept where they were beside the robot")
        if self._jumped is not None and stamp < self._jumped:  # Its pose is from before the jump.
            return self._result(stamp, table, settings, warnings)
        lag = ((self._newest or 0) - stamp) / NANOSECONDS
        frame = FrameScans(camera, stamp, seconds, lag, pose, scan, ranging)
        self._map.add(
            frame, settings, None if self._has_odometry else _OVERSPEED * self._limit * min(seconds, 1)
        )
        self._cameras[camera] = _Camera(stamp, False, blind_stretch(scan, settings))
        return self._result(stamp, table, settings, warnings, frame, prediction)

    def fault(self, camera: int, problem: str, settings: GeometrySettings) -> CostmapUpdate:
        """A camera that cannot be trusted frees nothing, and what it had freed is unseen again."""
        self._cameras[camera].blind = None
        self._map.ground.withdraw(camera)
        costmap = self._costmap(self._map.ground.costs(self._map.obstacles), settings)
        return CostmapUpdate(settings, costmap, self._odometry.pose, Limit(0.0, "a fault"), problem=problem)

    def _restart_clock(self, stamp: int) -> None:
        self._cameras, self._newest, self._jumped = [_Camera() for _ in self._cameras], None, None
        self._map.obstacles["stamp"] = stamp

    def _advance(self, stamp: int, pose: np.ndarray, has_odometry: bool, settings: GeometrySettings) -> bool:
        """Move the map on to this frame, unless another camera has a newer one. True after a jump."""
        jump = None
        if self._newest is None or has_odometry != self._has_odometry:
            self._map.jump(Jump(self._odometry.pose, False), pose)
            self._odometry.restart(pose)
            self._newest, self._has_odometry = stamp, has_odometry
        elif stamp >= self._newest:
            seconds, self._newest = (stamp - self._newest) / NANOSECONDS, stamp
            moved = seconds or not np.array_equal(pose, self._odometry.pose)
            if moved and (jump := self._odometry.advance(pose, seconds or marks.FRAME)):
                self._map.jump(jump, pose)
                self._jumped = stamp
            self._map.ground.grow_older(seconds, settings.grid_memory / 5)
            self._map.ground.follow(pose)
        return jump is not None

    def _result(
        self,
        stamp: int,
        table: CostTable,
        settings: GeometrySettings,
        warnings: list[str],
        frame: FrameScans | None = None,
        prediction: Prediction | None = None,
    ) -> CostmapUpdate:
        pose, costs = self._odometry.pose, self._map.ground.costs(self._map.obstacles)
        corridor = sweep(settings, round(self._odometry.curvature, 4))
        blind = [camera.blind for camera in self._cameras if camera.blind]
        if len(blind) < len(self._cameras):
            limit = Limit(0.0, "a camera that has no good frame")
        else:
            begins, whole = (min(distances) for distances in zip(*blind, strict=True))
            assumed = 0.0 if begins == math.inf else min(begins, settings.max_blind_distance)
            limit = find_limit(self._map, costs, corridor, pose, assumed, table, settings)
            if whole > assumed:
                warnings.append(_blind_warning(whole, assumed))
        self._limit = stopping_speed(limit.distance, 0, settings)
        if limit.remembered and limit.distance < settings.stop_margin + settings.resolution:
            warnings.append(
                f"the robot is held by {limit}; if that has gone, back up to look or call ~/reset"
            )
        oldest = min((camera.stamp for camera in self._cameras if camera.stamp is not None), default=stamp)
        # A frame that is out of order may be the camera's newest word, so the map is no newer than it.
        age = abs(stamp - oldest) / NANOSECONDS
        places = (
            [] if frame is None else [on_ground(p, frame.pose)[:2] for p in self._lethal_places(frame.pose)]
        )
        costmap = self._costmap(costs, settings)
        return CostmapUpdate(
            settings, costmap, pose, limit, age, "", tuple(warnings), corridor, frame, prediction, *places
        )

    def _lethal_places(self, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """N×3 in the map's frame: the obstacles and the rim of unsafe ground, and what lately was either."""
        grid, obstacles = self._map.ground, self._map.obstacles
        lethal = grid["lethal"].view(np.uint8)
        flat = grid.centres(np.flatnonzero(lethal > cv2.erode(lethal, np.ones((3, 3), np.uint8))))
        heights = pose[2, 3] - (flat - pose[:2, 3]) @ pose[:2, 2] / max(pose[2, 2], 0.1)
        marked = np.vstack([obstacles["place"][obstacles["confirmed"]], np.c_[flat, heights]])
        still = lethal.copy().ravel()
        still[grid.cells_of(marked)[0]] = 1
        cells, inside = grid.cells_of(self._marked)
        self._unmarked.append(self._marked[inside & (still[cells] == 0)])
        self._marked = marked
        return marked, np.vstack(self._unmarked)

    def _costmap(self, costs: np.ndarray, settings: GeometrySettings) -> Costmap:
        grid = self._map.ground
        step, half = max(grid.side // _ORIGIN_STEPS, 1), grid.side // 2
        corner = np.rint((grid.corner + half) / step).astype(int) * step - half
        x, y = (corner * grid.resolution).tolist()
        frame = settings.odom_frame if self._has_odometry else settings.base_frame
        costs, seen_by = (shifted(layer, corner - grid.corner, UNSEEN) for layer in (costs, grid["camera"]))
        return Costmap(frame, (x, y), grid.resolution, costs.view(np.int8), seen_by)


def _scans(
    prediction: Prediction, observation: Observation, table: CostTable, settings: GeometrySettings
) -> tuple[CameraScan, list[RangeScan]]:
    model = observation.model.at(prediction.size)
    fan = fan_for(model, observation.camera, settings.max_range, settings.resolution)
    pixels = table.evidence(prediction)
    ranging = [RangeScan(readings, fan, pixels.costs, settings) for readings in observation.readings]
    flat = measured_flat(ranging, fan, settings.obstacle_height) if ranging else None
    if ground := next((scan.ground for scan in reversed(ranging) if scan.ground), None):
        fan = fan.draped(ground.height_at(*fan.places[:2, ::4, ::4]))
    return CameraScan(pixels, flat, fan, table, settings), ranging


def _blind_warning(whole: float, assumed: float) -> str:
    where = "nowhere" if whole == math.inf else f"only from {whole:.1f} m before the bumper"
    return (
        f"the corridor is wholly in view {where}, and only {assumed:.1f} m are assumed to be free; tilt the "
        "camera down, or check self_mask, the crop and max_blind_distance"
    )
