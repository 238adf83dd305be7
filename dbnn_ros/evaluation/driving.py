"""Judges the speed limit and the costmap on a recording, by the path that was driven and by range sensors."""

from __future__ import annotations

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from dbnn_ros.costmap import occupancy
from dbnn_ros.costmap.builder import CostmapBuilder
from dbnn_ros.costmap.corridor import on_arcs, stopping_distance, stopping_speed
from dbnn_ros.costmap.costs import SUSPECT, UNSEEN
from dbnn_ros.costmap.evidence import FrameScans
from dbnn_ros.costmap.range_scan import RangeScan
from dbnn_ros.costmap.update import CostmapUpdate
from dbnn_ros.data.recordings.feed import Decoded
from dbnn_ros.data.recordings.frames import Frame, Source
from dbnn_ros.evaluation.moments import MOMENTS, WORST, Highest
from dbnn_ros.evaluation.obstacles import Obstacles
from dbnn_ros.evaluation.records import DrivingResult
from dbnn_ros.outputs.top_down import camera_and_costmap
from dbnn_ros.pipeline import CameraFrame, Pipeline, Result
from dbnn_ros.prediction import Prediction
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.sensors.buffer import SensorBuffer
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.conventions import RANGING
from dbnn_ros.util.errors import GeometryError

_MOVING = 0.05
"""Metres a second. A vehicle that is slower than this says nothing about the way ahead."""
_FASTEST = 70.0
_HELD = 0.5
"""A robot that obeys a limit under this share of its speed until then is held by it."""
_MOST_WAITING, _CRUISE = 600, 10.0
"""Frames that may wait for their verdict; and seconds for which a speed counts as the robot's own."""
_LEAST_MEASURED = 0.8
"""The share of the frames in which the range sensors must work, to be evidence of what was missed."""
_LOW = 0.4
"""Metres over obstacle_height. What begins higher up may be an overhang, under which ground is seen."""


@dataclass
class _Waiting:
    """A frame whose verdict depends on where the vehicle goes next. ``path`` grows until it is there.

    If the vehicle ``is_held``, then ``speed`` is that at which it drove before.
    """

    frame: Frame
    speed: float
    limit: float
    cause: str
    obstacles: np.ndarray
    picture: np.ndarray | None
    is_held: bool = False
    path: list[np.ndarray] = field(default_factory=list)
    driven: float = 0.0


class DrivingJudge:
    """Only the frames of one stopping distance are held at a time."""

    def __init__(
        self, source: Source, sensors: SensorBuffer, segmenter: Segmenter, settings: GeometrySettings
    ) -> None:
        self._settings, self._classes = settings.changed(max_speed=0.0, escape_speed=0.0), segmenter.classes
        self._sensors, self._unaided = sensors, SensorBuffer(source.topic, sensors.transforms)
        has_ranging = set(source.roles) & set(RANGING)
        self._camera_alone = Pipeline(segmenter, CostmapBuilder(settings), settings) if has_ranging else None
        self._waiting: deque[_Waiting] = deque(maxlen=_MOST_WAITING)
        self._obstacles, self._cruise = Obstacles(), (0.0, 0.0)
        self._verdicts: dict[int, list[float]] = {}
        self._last: tuple[float, np.ndarray] | None = None
        self._counts: Counter[str] = Counter()
        self._problems: Counter[str] = Counter()
        self._stops = Highest("shortfall", MOMENTS)
        self._misses = Highest("pixels", WORST)
        self._timeline: list[tuple[int, float, float | None]] = []

    def add(self, decoded: Decoded, result: Result) -> None:
        frame, settings = decoded.frame, self._settings
        p, update, alone = result.prediction, result.costmap, None
        assert update is not None
        if self._camera_alone:
            self._unaided.intrinsics = self._sensors.intrinsics
            unaided = CameraFrame(decoded.rgb, frame.stamp_ns, frame.frame_id, self._unaided)
            alone = self._camera_alone.locate(unaided, p).costmap
        speed, place = self._follow(frame)
        if not decoded.selected:
            return
        self._counts["frames"] += 1
        if update.problem and p.state == "ok":
            self._problems[update.problem] += 1
        limit = stopping_speed(update.free_distance, 0, settings)
        self._timeline.append((frame.index, round(limit, 2), speed if speed is None else round(speed, 2)))
        self._verdicts[frame.index] = [frame.stamp, 0, 0, 0, 0]
        measured = _measured(update.frame, settings) if update.frame else occupancy.NO_CELLS
        if alone and update.frame and alone.frame and update.frame.ranging:
            self._counts["measured"] += 1
            self._count_misses(decoded, p, update, alone, measured)
        if speed is None:
            return
        cruise, since = self._cruise
        is_held = limit < _HELD * cruise and speed < limit + _MOVING
        if is_held or speed >= cruise or frame.stamp - since > _CRUISE:
            self._cruise = cruise if is_held else speed, frame.stamp
        if len(update.moving):  # Whatever held the robot may have been there, and left.
            self._waiting = deque((w for w in self._waiting if not w.is_held), _MOST_WAITING)
        if (wanted := cruise if is_held else speed) <= _MOVING:
            return
        picture = None
        if limit < wanted and self._stops.would_picture(wanted - limit):
            picture = camera_and_costmap(decoded.rgb, p.mask, self._classes, update)
        cause = update.problem or str(update.limit)
        waiting = _Waiting(frame, wanted, limit, cause, measured["place"], picture, is_held, [place])
        if is_held and update.frame and (way := self._measured_way(update, wanted)) is not None:
            waiting.path = list(way)
            self._judge(waiting)
        else:
            self._waiting.append(waiting)

    def _needed(self, speed: float) -> float:
        return stopping_distance(speed, self._settings) + max(self._settings.robot_front, 0)

    def _measured_way(self, update: CostmapUpdate, speed: float) -> np.ndarray | None:
        """The middle of the corridor for a stop from this speed, in the map's frame, if a range sensor finds
        level ground beyond the place where the limit ends it.
        """
        assert update.frame is not None and update.corridor is not None
        settings, pose = self._settings, update.frame.pose
        for scan in update.frame.ranging:
            travel, miss = on_arcs(scan.points[:2, scan.level].T, (update.curvature,) * 2, settings)
            if ((miss < 0) & (travel > update.free_distance)).any():
                steps = max(round(2 * stopping_distance(speed, settings) / settings.resolution), 2)
                return np.asarray(update.corridor[:, :steps].mean(axis=2).T @ pose[:2, :2].T + pose[:2, 3])
        return None

    def _follow(self, frame: Frame) -> tuple[float | None, np.ndarray]:
        """The forward speed, if it is known, and the place. Frames whose way is now known are judged."""
        last, self._last = self._last, None
        try:
            pose = self._sensors.odometry(frame.stamp_ns, self._settings)
        except GeometryError:
            pose = None
        if pose is None:
            self._waiting.clear()
            return None, np.zeros(2)
        self._last, place = (frame.stamp, pose), pose[:2, 3]
        self._counts["posed"] += 1
        seconds = frame.stamp - last[0] if last else 0.0
        step = float(np.linalg.solve(last[1], pose)[0, 3]) if last else 0.0
        if last is None or not 0 < seconds < 2 or math.dist(last[1][:2, 3], place) > _FASTEST * seconds:
            self._waiting.clear()
            return None, place
        still: deque[_Waiting] = deque(maxlen=_MOST_WAITING)
        for waiting in self._waiting:
            if abs(step) > 1e-4:
                waiting.path.append(place)
            waiting.driven += step
            needed = self._needed(waiting.speed)
            if waiting.driven >= needed:
                self._judge(waiting)
            # A vehicle that took far longer had to wait, perhaps for just what the node saw.
            elif waiting.is_held or frame.stamp - waiting.frame.stamp < 2 * needed / waiting.speed + 1:
                still.append(waiting)
        self._waiting = still
        return step / seconds, place

    def _judge(self, waiting: _Waiting) -> None:
        if _lies_on(np.array(waiting.path), waiting.obstacles, self._settings.robot_width / 2):
            return
        self._counts["clear"] += 1
        self._verdicts[waiting.frame.index][1:3] = waiting.limit < waiting.speed, 1
        if waiting.limit < waiting.speed:
            self._counts["needless"] += 1
            draw = None if waiting.picture is None else waiting.picture.copy
            if moment := self._stops.offer(waiting.frame, waiting.speed - waiting.limit, draw):
                moment.update({"cause": waiting.cause, "speed": waiting.speed, "limit": waiting.limit})

    def _count_misses(
        self,
        decoded: Decoded,
        p: Prediction,
        update: CostmapUpdate,
        alone: CostmapUpdate,
        measured: np.ndarray,
    ) -> None:
        assert update.frame is not None
        pose, costmap = update.frame.pose, alone.costmap
        scan, stands = update.frame.scan, measured["bottom"] < self._settings.obstacle_height + _LOW
        measured = measured[stands & (measured["cause"] == occupancy.RAISED)]
        places = measured["place"]
        x, y = ((places - pose[:2, 3]) @ pose[:2, :2]).T
        local = np.stack([x, y, scan.ground.height_at(x, y) + measured["bottom"]])
        pixels = scan.view.pixel_indices(local)
        in_view = (pixels >= 0) & (scan.pixels.costs.take(pixels) != UNSEEN)
        judged = in_view & (np.hypot(x, y) < self._settings.max_range)
        columns, rows = ((places[judged, :2] - costmap.origin) / costmap.resolution).astype(int).T
        costs = costmap.costs[rows.clip(0, len(costmap.costs) - 1), columns.clip(0, len(costmap.costs) - 1)]
        self._counts["standing"] += len(costs)
        is_missed = (costs >= 0) & (costs < SUSPECT)
        missed = local[:, judged][:, is_missed]
        self._counts["missed"] += missed.shape[1]
        self._verdicts[decoded.frame.index][3:] = missed.shape[1], len(costs)
        _, off_path = on_arcs(local[:2, judged].T, (update.curvature,) * 2, self._settings)
        beside = off_path < self._settings.robot_width
        self._obstacles.add(places[judged][beside], is_missed[beside])
        if missed.size:
            draw = partial(camera_and_costmap, decoded.rgb, p.mask, self._classes, alone, missed)
            self._misses.offer(decoded.frame, missed.shape[1], draw)

    def result(self) -> DrivingResult:
        counts, lacks = self._counts, {}
        if self._problems.total() > counts["frames"] / 2:
            why = f"most frames have no geometry: {self._problems.most_common(1)[0][0]}"
            lacks = dict.fromkeys(("needless_braking", "missed_obstacles"), why)
        else:
            if not counts["posed"]:
                lacks["needless_braking"] = (
                    f"it has no odometry: neither TF nor a topic has '{self._settings.odom_frame}'"
                )
            elif not counts["clear"]:
                lacks["needless_braking"] = "the vehicle never drives on through a clear stopping distance"
            if not self._camera_alone:
                lacks["missed_obstacles"] = (
                    "it has no depth image and no point cloud, and no scan; see --ranging-topic"
                )
            elif counts["measured"] < _LEAST_MEASURED * counts["frames"]:
                lacks["missed_obstacles"] = (
                    "its range sensors work in only {measured} of {frames} frames".format_map(counts)
                )
            elif not counts["standing"]:
                lacks["missed_obstacles"] = "its range sensors find nothing standing in the camera's view"
        return {
            "counts": dict(counts) | self._obstacles.counts(),
            "verdicts": [[frame, *map(float, row)] for frame, row in self._verdicts.items()],
            "lacks": lacks,
            "stops": self._stops.kept,
            "misses": self._misses.kept,
            "timeline": self._timeline,
        }


def _measured(frame: FrameScans, settings: GeometrySettings) -> np.ndarray:
    """What its range sensors surely detect with no help from the model on trial, in the map's frame."""
    scans = (RangeScan(scan.readings, None, settings) for scan in frame.ranging)
    cells = occupancy.transformed(occupancy.joined(*(s.detections(frame.pose) for s in scans)), frame.pose)
    return cells.compress(cells["log_odds"] >= occupancy.OCCUPIED)


def _lies_on(path: np.ndarray, places: np.ndarray, half_width: float) -> bool:
    """Whether any of the places (N×2) is within ``half_width`` of the path."""
    near = ((places > path.min(axis=0) - half_width) & (places < path.max(axis=0) + half_width)).all(axis=1)
    path = path[np.unique(np.linspace(0, len(path) - 1, 30).astype(int))]
    offsets, steps = places[near, None] - path[:-1], np.diff(path, axis=0)
    along = ((offsets * steps).sum(axis=2) / np.maximum((steps**2).sum(axis=1), 1e-9)).clip(0, 1)
    return bool((np.linalg.norm(offsets - along[..., None] * steps, axis=2) < half_width).any())
