"""The state of the costmap after one frame, and the outputs that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dbnn_ros.costmap.corridor import stopping_distance, stopping_speed, sweep
from dbnn_ros.costmap.costs import HIDDEN, LETHAL, UNSEEN
from dbnn_ros.costmap.evidence import FrameScans
from dbnn_ros.costmap.limit import Limit
from dbnn_ros.prediction import Prediction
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


@dataclass(frozen=True)
class CostmapUpdate:
    """With a ``problem`` there is no ``frame``. ``pose`` is the robot's in the costmap's frame.

    ``marked`` and ``unmarked`` (2×N) are the lethal places, and those that have just ceased to be. They are
    in the frame's ground frame, and the ``corridor`` is in the robot's newest.
    """

    settings: GeometrySettings
    costmap: Costmap
    pose: np.ndarray
    limit: Limit
    age: float = 0.0
    problem: str = ""
    warnings: tuple[str, ...] = ()
    corridor: np.ndarray | None = None
    frame: FrameScans | None = None
    prediction: Prediction | None = None
    marked: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.float32))
    unmarked: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.float32))

    def without(self, camera: int, problem: str) -> CostmapUpdate:
        """The same after a fault of this camera: what it had freed is unseen, and nothing is free."""
        costs, seen_by = self.costmap.costs, self.costmap.seen_by
        costs = np.where((seen_by == camera) & (costs != LETHAL), np.int8(-1), costs)
        costmap = self.costmap._replace(costs=costs)
        return CostmapUpdate(self.settings, costmap, self.pose, Limit(0.0, "a fault"), problem=problem)

    @property
    def free_distance(self) -> float:
        return self.limit.distance

    @property
    def speed_limit(self) -> float:
        settings = self.settings
        speed = stopping_speed(self.free_distance, self.age, settings)
        escape = min(settings.escape_speed, settings.max_speed or np.inf)
        return escape if speed < escape and (self.limit.marked or self._only_bends_out_of_view()) else speed

    def _only_bends_out_of_view(self) -> bool:
        """Whether unseen ground ends the corridor, while straight ahead is free or has a mark to stop for.

        A robot that is stopped in a tight bend keeps its corridor and its view, and would never move again.
        """
        settings, (_, origin, resolution, costs, _) = self.settings, self.costmap
        if self.limit.place is None or not self.free_distance:
            return False
        step = settings.resolution / 2
        needed = stopping_distance(settings.escape_speed, settings) + settings.escape_speed * self.age
        straight = sweep(settings)[:, : int(needed / step) + 2].transpose(1, 2, 0)
        places = straight @ self.pose[:2, :2].T + self.pose[:2, 3]
        cells = np.floor((places - origin) / resolution).astype(int)
        if cells.min() < 0 or cells.max() >= len(costs):
            return False
        ahead = costs.view(np.uint8)[cells[..., 1], cells[..., 0]]
        lethal, unseen = (ahead == LETHAL).any(axis=1), (ahead == UNSEEN).any(axis=1)
        passed = round(self.free_distance / step) + 1  # Ground this near is seen, or assumed to be free.
        blocked = lethal | (unseen & (np.arange(len(ahead)) >= passed))
        first = int(blocked.argmax())
        return not blocked.any() or bool(lethal[first] and first >= passed)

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
        fan, costs = self.frame.scan.fan, self.frame.scan.costs
        begun = np.logical_or.accumulate(costs != UNSEEN, axis=0)
        reach = _first_true(begun & (costs >= LETHAL)) - 3
        reached = np.arange(len(costs))[:, None] < reach * (reach >= _first_true(begun))
        some = np.flatnonzero(reach >= _first_true(begun))
        split = np.linspace(-0.5, 0.5, int(fan.turn * fan.ranges[-1] / _RAY_SPACING) + 1, endpoint=False)
        bearings = (fan.bearings[some, None] + fan.turn * split).ravel()
        ranges = np.repeat(fan.ranges[reach[some]], len(split))
        ends = fan.origin[:, None] + ranges * np.stack([np.cos(bearings), np.sin(bearings)])
        unmarked = self.unmarked[
            :, fan.at(reached.view(np.uint8), self.unmarked[0], self.unmarked[1], 0) == 0
        ]
        through = (unmarked[:, None] + _AROUND * self.settings.resolution / 3).reshape(2, -1)
        outwards = through - fan.origin[:, None]
        through = through + outwards * self.settings.resolution / np.maximum(np.hypot(*outwards), 1e-3)
        points = np.hstack([ends, through])
        points = np.vstack([points, np.full(points.shape[1], MARK_HEIGHT)]).astype(np.float32)
        if self.settings.camera_height:
            return points - np.array([[0], [0], [self.settings.base_height]])
        return moved(np.linalg.inv(fan.camera @ np.linalg.inv(fan.model.offset)), points)

    def points(self) -> np.ndarray | None:
        """Of the type POINT, in ``base_frame``: the readings, or with none, the ground that is seen."""
        if self.frame is None or self.prediction is None:
            return None
        fan, scans = self.frame.scan.fan, [scan for scan in self.frame.ranging if scan.usable]
        if scans:
            keep = [(scan.pixels >= 0) & scan.returned for scan in scans]
            points = np.hstack([scan.points[:, chosen] for scan, chosen in zip(scans, keep, strict=True)])
            pixels = np.concatenate([scan.pixels[chosen] for scan, chosen in zip(scans, keep, strict=True)])
        else:
            shown = self.frame.scan.costs < HIDDEN
            shown[2:] |= shown[:-2] & (self.frame.scan.costs[2:] == HIDDEN)  # With the feet that stand on it.
            seen = shown[::2, ::2]
            points, pixels = fan.places[:, ::2, ::2][:, seen], fan.pixels[::2, ::2][seen]
        p, cloud = self.prediction, np.zeros(len(pixels), POINT)
        cloud["x"], cloud["y"], cloud["z"] = points[0], points[1], points[2] - self.settings.base_height
        maps = {"label": p.labels, "confidence": p.confidence, "hazard": p.hazard, "novelty": p.novelty}
        for name, values in maps.items():
            cloud[name] = np.nan if values is None else values.ravel()[pixels]
        return cloud


def _first_true(flags: np.ndarray) -> np.ndarray:
    """For each bearing, the index of the nearest true sample, or the count of ranges if it has none."""
    return np.where(flags.any(axis=0), flags.argmax(axis=0), len(flags))
