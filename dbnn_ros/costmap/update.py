"""The state of the costmap after one frame, and the outputs that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dbnn_ros.costmap.corridor import CREEP_SPEED, stop_zone_depth, stopping_speed, sweep, zone_speeds
from dbnn_ros.costmap.costs import HIDDEN, LETHAL, UNSEEN
from dbnn_ros.costmap.evidence import FrameScans
from dbnn_ros.costmap.limit import Limit
from dbnn_ros.costmap.occupancy import NO_CELLS
from dbnn_ros.prediction import Prediction
from dbnn_ros.sensors.polar_view import unit
from dbnn_ros.sensors.transforms import moved
from dbnn_ros.settings.geometry import GeometrySettings

MARK_HEIGHT = 0.25
"""Metres above the ground at which marks are put: within the heights that Nav2 takes by default."""
POINT = np.dtype(
    {
        "names": ["x", "y", "z", "label", "confidence", "hazard", "novelty"],
        "formats": ["f4", "f4", "f4", "u1", "f4", "f4", "f4"],
    },
    align=True,
)

_STACK = np.linspace(-0.05, 0.05, 7, dtype=np.float32)
"""A near mark is this many points, since Nav2's collision monitor ignores fewer than six."""
_NEAR = 4.0
_STRIDE = 2
"""One of so many of the camera's bearings is followed along the ground."""
_RAY_SPACING = 0.025
"""Metres between the ends of clearing rays: half of Nav2's usual cell, so that no mark escapes them."""
_AROUND = np.array([[-1, 0, 1] * 3, [-1] * 3 + [0] * 3 + [1] * 3], np.float32)[:, :, None]


class Costmap(NamedTuple):
    """``costs`` is int8, with -1 where nothing was seen. ``origin`` is the corner of its first cell."""

    frame: str
    origin: tuple[float, float]
    resolution: float
    costs: np.ndarray
    seen_by: np.ndarray
    """The number of the camera that last saw each cell."""


class Track(NamedTuple):
    """Something that moves. The rest are x and y in ``base_frame``, of the box round what is seen of it."""

    id: int
    centre: np.ndarray
    size: np.ndarray
    velocity: np.ndarray


@dataclass(frozen=True)
class CostmapUpdate:
    """With a ``problem`` there is no ``frame``. ``pose`` is the robot's in the costmap's frame.

    ``marked`` and ``unmarked`` (2×N) are the lethal places, and those that have just ceased to be. They are
    in the frame's ground frame, and the ``corridor`` and the ``moving`` cells are in the robot's newest.
    """

    settings: GeometrySettings
    costmap: Costmap
    pose: np.ndarray
    limit: Limit
    age: float = 0.0
    problem: str = ""
    warnings: tuple[str, ...] = ()
    curvature: float = 0.0
    frame: FrameScans | None = None
    prediction: Prediction | None = None
    marked: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.float32))
    unmarked: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.float32))
    moving: np.ndarray = field(default_factory=lambda: NO_CELLS)
    recent_speed: float = 0.0
    other_limit: float = 0.0

    def without(self, camera: int, problem: str) -> CostmapUpdate:
        """The same after a fault of this camera: what it had freed is unseen, and nothing is free."""
        costs, seen_by = self.costmap.costs, self.costmap.seen_by
        costs = np.where((seen_by == camera) & (costs != LETHAL), np.int8(-1), costs)
        costmap = self.costmap._replace(costs=costs)
        return CostmapUpdate(self.settings, costmap, self.pose, Limit(0.0, "a fault"), problem=problem)

    @property
    def corridor(self) -> np.ndarray | None:
        return None if self.frame is None else sweep(self.settings, self.curvature)

    @property
    def free_distance(self) -> float:
        return self.limit.distance

    @property
    def speed_limit(self) -> float:
        settings = self.settings
        speed = stopping_speed(self.free_distance, self.age, settings)
        speed = max(speed, min(settings.escape_speed, settings.max_speed or np.inf) * self.limit.marked)
        if not settings.escape_speed:
            return speed
        # The monitor's stop cancels a turn too, so a robot that asks for a speed whose zone holds a mark is
        # trapped.
        x, y = self.marked
        room = x[(x > 0) & (abs(y) < settings.robot_width / 2)].min(initial=np.inf) - settings.robot_front
        clear = [
            v for v in zone_speeds(settings) if stop_zone_depth(settings, v) + settings.resolution < room
        ]
        return min(speed, max([0.99 * CREEP_SPEED, *clear[1:]]))

    @property
    def nav2_limit(self) -> float:
        """Nav2's controllers take a limit for their new top speed, and 0 for none. So where the top speed is
        not known, a limit is given only while it is under a speed that the robot has just driven at."""
        known = self.settings.max_speed or max(
            self.recent_speed, self.settings.crawl_speed, self.settings.escape_speed
        )
        return min(
            filter(None, (self.speed_limit * (self.speed_limit <= known), max(self.other_limit, 0))),
            default=0.0,
        )

    def tracks(self) -> list[Track]:
        found = []
        for number in np.unique(self.moving["track"]).tolist():
            cells = self.moving[self.moving["track"] == number]
            low, high = cells["place"].min(axis=0), cells["place"].max(axis=0)
            found.append(
                Track(
                    number,
                    (low + high) / 2,
                    high - low + self.settings.resolution,
                    cells["velocity"].mean(axis=0),
                )
            )
        return found

    def obstacles(self) -> np.ndarray | None:
        """3×N in ``base_frame``. None after a fault, since an empty cloud would say that the way is clear."""
        if self.frame is None:
            return None
        near = np.hypot(*self.marked) < abs(self.settings.robot_front) + self.settings.stop_margin + _NEAR
        places = np.hstack([self.marked[:, ~near], np.repeat(self.marked[:, near], len(_STACK), axis=1)])
        heights = np.r_[np.zeros(np.count_nonzero(~near)), np.tile(_STACK, np.count_nonzero(near))]
        return np.vstack([places, heights + MARK_HEIGHT - self.settings.base_height])

    def clearing(self) -> np.ndarray | None:
        """3×N. Nav2 traces rays from a cloud's origin, so these are in the camera's frame, if TF has it.

        A ray ends a cell before its bearing's first ground that is lethal or hidden. More rays pass through
        each place that has ceased to be lethal. Nav2 marks after it clears, so they erase no current mark.
        """
        if self.frame is None:
            return None
        view, cell = self.frame.scan.view, self.settings.resolution
        origin, (ranges, _, costs) = view.origin[:2, None], self._along_bearings()
        begun = np.logical_or.accumulate(costs != UNSEEN, axis=0)
        reach = _first_true(begun & (costs >= LETHAL)) - 2
        some = np.flatnonzero(reach >= _first_true(begun))
        split = np.linspace(
            -0.5, 0.5, int(_STRIDE * view.turn * ranges[-1] / _RAY_SPACING) + 1, endpoint=False
        )
        bearings = (view.bearings[_STRIDE * some, None] + _STRIDE * view.turn * split).ravel()
        ends = origin + np.repeat(ranges[reach[some]], len(split)) * unit(bearings)
        reached = np.zeros(len(reach) + 1)
        reached[some] = ranges[reach[some]]
        _, columns, distances = view.locate(self.unmarked[0], self.unmarked[1], 0.0)
        unmarked = self.unmarked[:, distances > reached.take(columns // _STRIDE, mode="clip") - cell]
        through = (unmarked[:, None] + _AROUND * cell / 3).reshape(2, -1)
        through = through + (through - origin) * cell / np.maximum(np.hypot(*(through - origin)), 1e-3)
        points = np.hstack([ends, through])
        points = np.vstack([points, np.full(points.shape[1], MARK_HEIGHT)]).astype(np.float32)
        if self.settings.camera_height:
            return points - np.array([[0], [0], [self.settings.base_height]])
        return moved(np.linalg.inv(view.camera @ np.linalg.inv(view.model.offset)), points)

    def _along_bearings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Ranges a cell apart, their places on each of the camera's bearings, and the ground's cost there."""
        assert self.frame is not None
        scan, settings = self.frame.scan, self.settings
        ranges = np.arange(0, settings.max_range + 1e-6, settings.resolution, dtype=np.float32)
        places = (
            scan.view.origin[:2, None, None] + unit(scan.view.bearings[::_STRIDE])[:, None] * ranges[:, None]
        )
        return ranges, places, scan.ground_costs(places[0], places[1])

    def points(self) -> np.ndarray | None:
        """Of the type POINT, in ``base_frame``: the readings, or with none, the ground that is seen."""
        if self.frame is None or self.prediction is None:
            return None
        scan = self.frame.scan
        if self.frame.ranging:
            points = np.hstack([s.readings.points[:, s.readings.returned] for s in self.frame.ranging])
        else:
            _, places, costs = self._along_bearings()
            shown = costs < HIDDEN
            shown[1:] |= shown[:-1] & (costs[1:] == HIDDEN)  # With the feet that stand on it.
            points = np.pad(places[:, shown], ((0, 1), (0, 0)))
        pixels = scan.view.pixel_indices(points)
        points, pixels = points[:, pixels >= 0], pixels[pixels >= 0]
        p, cloud = self.prediction, np.zeros(len(pixels), POINT)
        cloud["x"], cloud["y"], cloud["z"] = points[0], points[1], points[2] - self.settings.base_height
        maps = {"label": p.labels, "confidence": p.confidence, "hazard": p.hazard, "novelty": p.novelty}
        for name, values in maps.items():
            cloud[name] = np.nan if values is None else values.ravel()[pixels]
        return cloud


def _first_true(flags: np.ndarray) -> np.ndarray:
    """For each bearing, the index of the nearest true sample, or the count of ranges if it has none."""
    return np.where(flags.any(axis=0), flags.argmax(axis=0), len(flags))
