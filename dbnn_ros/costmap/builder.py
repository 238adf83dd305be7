"""Takes each camera's frames into one grid, and reads the costmap and the limit from it."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dbnn_ros.costmap import occupancy
from dbnn_ros.costmap.blind_zone import DeadReckoning
from dbnn_ros.costmap.camera_scan import CameraScan
from dbnn_ros.costmap.corridor import blind_stretch, stopping_speed
from dbnn_ros.costmap.costs import LETHAL, SUSPECT, UNSEEN, UPRIGHT, CostTable
from dbnn_ros.costmap.evidence import Evidence, FrameScans
from dbnn_ros.costmap.grid import GroundGrid, shifted
from dbnn_ros.costmap.limit import Limit, find_limit
from dbnn_ros.costmap.parallax import Parallax
from dbnn_ros.costmap.range_scan import RangeScan
from dbnn_ros.costmap.update import Costmap, CostmapUpdate
from dbnn_ros.prediction import Prediction
from dbnn_ros.sensors.buffer import Observation, SensorBuffer
from dbnn_ros.sensors.checks import RangeChecks
from dbnn_ros.sensors.odometry import OdometryTracker, level
from dbnn_ros.sensors.polar_view import view_of
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.conventions import NANOSECONDS
from dbnn_ros.util.errors import GeometryError

_OVERSPEED = 1.5
"""With no odometry, the robot is taken to drive this much faster than the limit, as it does while braking."""
_REPEATS = 30
"""Frames for which a place that has ceased to be lethal is cleared, since a global costmap reads few
clouds."""
_ORIGIN_STEPS = 20
"""The published grid moves in steps of this part of its side, since Nav2 logs every move."""


@dataclass
class _Camera:
    """``blind`` is the last frame's ``blind_stretch``; None before the first frame and after a fault.

    ``reach`` is how far from the bumper it can vouch for the ground.
    """

    stamp: int | None = None
    was_late: bool = False
    blind: tuple[float, float] | None = None
    reach: float = math.inf


class CostmapBuilder:
    """Cameras are numbered from 0. Use it from one thread at a time."""

    def __init__(self, settings: GeometrySettings, cameras: int = 1) -> None:
        self._settings, self._cameras = settings, [_Camera() for _ in range(cameras)]
        self._odometry, self._checks = OdometryTracker(), RangeChecks()
        self._has_odometry, self._limit = False, 0.0
        self._classes: tuple[str, ...] = ()
        self._marked = np.empty((0, 2))
        self._unmarked: deque[np.ndarray] = deque(maxlen=_REPEATS)
        self.reset()

    def reset(self) -> None:
        """Forget every obstacle. This releases a robot that is held by a remembered one."""
        self._grid, self._evidence = GroundGrid(self._settings), Evidence(self._settings.resolution)
        self._reckoning = DeadReckoning()
        self._grid.follow(self._odometry.pose)
        self._restart_clock(0)

    def _restart_clock(self, stamp: int) -> None:
        self._cameras = [_Camera() for _ in self._cameras]
        self._newest: int | None = None
        self._jumped = -math.inf
        self._parallax: dict[int, Parallax] = defaultdict(Parallax)
        self._evidence.forget_tracks()
        self._evidence.cells["stamp"] = self._evidence.cells["since"] = stamp

    def update(
        self,
        camera: int,
        rgb: np.ndarray,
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
        if table.names != self._classes:  # It is another model.
            self._evidence.rename([table.names.index(n) if n in table.names else 255 for n in self._classes])
            self._classes = table.names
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
            warnings = [*observation.warnings, *self._catch_up(stamp, sensors, settings)]
            warnings += self._advance(stamp, observation.odometry, settings)
            # A pose from before a jump is of no use, and a repeated picture was taken somewhere else.
            if stamp < self._jumped or (prediction.repeats and self._odometry.is_moving and state.blind):
                return self._result(stamp, table, settings, warnings)
            seconds = (0 if state.stamp is None else stamp - state.stamp) / NANOSECONDS or occupancy.FRAME
            prediction = prediction.at_full_detail()
            frame, problems = self._scan(
                camera, rgb, stamp, seconds, prediction, observation, table, settings
            )
        except GeometryError as error:
            return self.fault(camera, str(error), settings)
        self._evidence.add(frame, settings)
        if not self._has_odometry:
            self._grid.withdraw(camera)
            self._evidence.forget_tracks()
            metres = _OVERSPEED * self._limit * min(seconds, 1)
            self._evidence.cells = self._reckoning.advance(
                self._evidence.cells, camera, metres, frame.scan, settings
            )
        self._grid.add(camera, frame.scan, frame.pose, ((self._newest or 0) - stamp) / NANOSECONDS)
        reach = _camera_reach(frame.scan, settings) if problems else math.inf
        self._cameras[camera] = _Camera(stamp, False, blind_stretch(frame.scan, settings), reach)
        return self._result(stamp, table, settings, warnings + problems, frame, prediction)

    def _scan(
        self,
        camera: int,
        rgb: np.ndarray,
        stamp: int,
        seconds: float,
        prediction: Prediction,
        observation: Observation,
        table: CostTable,
        settings: GeometrySettings,
    ) -> tuple[FrameScans, list[str]]:
        """The frame's scans, and what is wrong with the range sensors that were left out."""
        view, pixels = (
            view_of(observation.model.at(prediction.size), observation.camera),
            table.evidence(prediction),
        )
        ranging, problems = [], []
        for readings in observation.readings:
            at = view.pixel_indices(readings.points)
            shown = np.where(at < 0, UNSEEN, pixels.costs.take(at))
            # Depth has the camera's view, so it shows the robot's body where the self mask is.
            kept = (shown != UNSEEN) | (at < 0) | (readings.role != "depth")
            readings, shown = readings.where(kept), shown[kept]
            if problem := self._checks.problem(
                camera, readings, at[kept] >= 0, shown < LETHAL, view.origin, settings
            ):
                problems.append(problem)
                # Something at the lens leaves no reading but that it is too near.
                shown = np.full(readings.too_near.shape[1], UNSEEN)
                readings = replace(readings, points=readings.too_near, returned=shown < UNSEEN)
            if readings.points.size:
                ranging.append(RangeScan(readings, shown == UPRIGHT, settings))
        slack = math.radians(settings.mounting_error) + view.rise + self._odometry.dive
        pose = np.eye(4) if observation.odometry is None else level(observation.odometry)
        parallax = partial(self._parallax[camera].measure, rgb, view, pose, settings.obstacle_height)
        scan = CameraScan(pixels, view, ranging, parallax, slack, table, settings)
        return FrameScans(camera, stamp, seconds, pose, scan, ranging), problems

    def fault(self, camera: int, problem: str, settings: GeometrySettings) -> CostmapUpdate:
        """A camera that cannot be trusted frees nothing, and what it had freed is unseen again."""
        self._cameras[camera].blind = None
        self._grid.withdraw(camera)
        limit = Limit(0.0, "a fault")
        return CostmapUpdate(
            settings, self._costmap(settings), self._odometry.level_pose, limit, problem=problem
        )

    def _catch_up(self, stamp: int, sensors: SensorBuffer, settings: GeometrySettings) -> list[str]:
        """Follow odometry through a gap between frames, over the whole of which a jump passes for motion."""
        step, warnings = round(2 * occupancy.FRAME * NANOSECONDS), []
        if self._newest is not None and self._has_odometry:
            for moment in range(max(self._newest + step, stamp - 50 * step), stamp - step // 2, step):
                with suppress(GeometryError):
                    warnings += self._advance(moment, sensors.odometry(moment, settings), settings)
        return warnings[:1]

    def _advance(self, stamp: int, pose: np.ndarray | None, settings: GeometrySettings) -> list[str]:
        """Move the grid on to this frame, unless another camera has a newer one. It returns any warning."""
        jump, has_odometry, pose = None, pose is not None, np.eye(4) if pose is None else pose
        if self._newest is None or has_odometry != self._has_odometry:
            self._carry(self._odometry.pose, pose, may_be_real=False)
            self._odometry.restart(pose)
            self._newest, self._has_odometry = stamp, has_odometry
        elif stamp >= self._newest:
            seconds, self._newest = (stamp - self._newest) / NANOSECONDS, stamp
            moved = seconds or not np.array_equal(pose, self._odometry.pose)
            if moved and (jump := self._odometry.advance(pose, seconds or occupancy.FRAME)):
                self._carry(jump.expected, pose, jump.may_be_real)
                self._jumped = stamp
            self._grid.grow_older(seconds, settings.grid_memory / 5)
        self._grid.follow(self._odometry.pose)
        return ["odometry has jumped; obstacles are kept where they were beside the robot"] if jump else []

    def _carry(self, before: np.ndarray, after: np.ndarray, may_be_real: bool) -> None:
        self._evidence.jump(level(after) @ np.linalg.inv(level(before)), may_be_real)
        self._grid.cost[:] = UNSEEN
        self._parallax.clear()

    def _result(
        self,
        stamp: int,
        table: CostTable,
        settings: GeometrySettings,
        warnings: list[str],
        frame: FrameScans | None = None,
        prediction: Prediction | None = None,
    ) -> CostmapUpdate:
        pose, cells = self._odometry.level_pose, self._evidence.cells
        cells = occupancy.joined(cells.compress(cells["occupied"]), self._evidence.coasting)
        cells = occupancy.transformed(cells, np.linalg.inv(pose))
        limit = self._find_limit(cells, table, settings, warnings)
        self._limit = stopping_speed(limit.distance, 0, settings)
        oldest = min((camera.stamp for camera in self._cameras if camera.stamp is not None), default=stamp)
        marked, unmarked = self._lethal_places(frame.pose) if frame else np.empty((2, 2, 0))
        return CostmapUpdate(
            settings,
            self._costmap(settings),
            pose,
            limit,
            age=abs(stamp - oldest) / NANOSECONDS,  # The map is no newer than a frame that is out of order.
            warnings=tuple(warnings),
            curvature=self._odometry.likely_curvature,
            frame=frame,
            prediction=prediction,
            marked=marked,
            unmarked=unmarked,
            moving=cells.compress(occupancy.are_moving(cells) & cells["live"]),
            recent_speed=self._odometry.recent_speed,
        )

    def _find_limit(
        self, cells: np.ndarray, table: CostTable, settings: GeometrySettings, warnings: list[str]
    ) -> Limit:
        blind = [camera.blind for camera in self._cameras if camera.blind]
        if len(blind) < len(self._cameras):
            return Limit(0.0, "a camera that has no good frame")
        begins, whole = (min(distances) for distances in zip(*blind, strict=True))
        assumed = begins if begins <= settings.blind_distance else 0.0
        limit = find_limit(cells, self._grid, self._odometry, assumed, table, settings)
        if whole > assumed:
            where = "nowhere" if whole == math.inf else f"only from {whole:.1f} m before the bumper"
            warnings.append(
                f"the corridor is wholly in view {where}, and at most {settings.blind_distance:.1f} m may "
                "be assumed to be free; tilt the camera down, or check self_mask, the crop and "
                "max_blind_distance"
            )
        if limit.remembered and limit.distance < settings.stop_margin + settings.resolution:
            warnings.append(
                f"the robot is held by {limit}; if that has gone, back up to look or call ~/reset"
            )
        reach = min(camera.reach for camera in self._cameras)
        return (
            limit
            if limit.distance <= reach
            else Limit(reach, "the range that the camera alone can vouch for")
        )

    @property
    def _lethal(self) -> np.ndarray:
        return np.asarray(self._evidence.cells["occupied"] & self._evidence.cells["placed"])

    def _lethal_places(self, pose: np.ndarray) -> tuple[np.ndarray, ...]:
        """2×N in this ground frame: the lethal cells, and those that lately were."""
        marked = self._evidence.cells["place"].compress(self._lethal, axis=0)
        now, before = (occupancy.keys(places, self._grid.resolution) for places in (marked, self._marked))
        self._unmarked.append(self._marked[occupancy.matches(now, before) < 0])
        self._marked = marked
        return tuple(
            ((places - pose[:2, 3]) @ pose[:2, :2]).T for places in (marked, np.vstack(self._unmarked))
        )

    def _costmap(self, settings: GeometrySettings) -> Costmap:
        grid, cells = self._grid, self._evidence.cells
        costs, (at, inside) = grid.cost.copy(), grid.cells_of(cells["place"])
        costs.ravel()[
            at[inside & (cells["occupied"] | (cells["live"] & (cells["sensor"] == occupancy.CAMERA)))]
        ] = SUSPECT
        costs.ravel()[at[inside & self._lethal]] = LETHAL
        step, half = max(grid.side // _ORIGIN_STEPS, 1), grid.side // 2
        corner = np.rint((grid.corner + half) / step).astype(int) * step - half
        x, y = (corner * grid.resolution).tolist()
        costs, seen_by = (shifted(layer, corner - grid.corner, UNSEEN) for layer in (costs, grid.camera))
        frame = settings.odom_frame if self._has_odometry else settings.base_frame
        return Costmap(frame, (x, y), grid.resolution, costs.view(np.int8), seen_by)


def _camera_reach(scan: CameraScan, settings: GeometrySettings) -> float:
    """Metres from the bumper within which a contact point is well placed."""
    x, _, height = scan.view.origin.tolist()
    reach = math.sqrt(max(2 * settings.resolution, settings.robot_width) * height / scan.slack)
    return max(x + reach - settings.robot_front, settings.stop_margin + settings.resolution)
