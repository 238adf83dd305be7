"""The stopping rule: how far the robot may go, and what says so.

The robot must be able to stand before anything that is in its corridor, or that will be by the time that it
stands. Behind a leader it must be able to stand before the place where the leader could, as in
Responsibility-Sensitive Safety (Shalev-Shwartz et al., arXiv:1708.06374).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dbnn_ros.costmap import occupancy
from dbnn_ros.costmap.corridor import on_arcs, sweep
from dbnn_ros.costmap.costs import LETHAL, UNSEEN, CostTable
from dbnn_ros.costmap.grid import GroundGrid
from dbnn_ros.costmap.tracks import MEMORY
from dbnn_ros.sensors.odometry import OdometryTracker
from dbnn_ros.settings.geometry import GeometrySettings

_HARDEST_BRAKING = 8.0
"""Metres a second squared at which a leader may stop."""
_FORESIGHT = 0.7
"""Seconds for which others are predicted beyond the robot's own stop, for the lag of frames and tracks."""
_SIDESTEP = 0.3
"""Metres a second at which someone may be coming into the way, before a track can show it."""
_SHARES = np.linspace(0, 1, 5)
"""Of the way from a cell's near end to its place. In a bend, only a part of that way is in the corridor."""
_CAUSES = {
    occupancy.NOVEL: "an unknown object (max_novelty)",
    occupancy.RAISED: "something over obstacle_height",
    occupancy.DROP: "a drop",
    occupancy.TOO_NEAR: "something too near to measure",
}
_SENSORS = ("the camera", "depth", "the point cloud", "the laser scan")


@dataclass(frozen=True)
class Limit:
    """``distance`` is the free one from the bumper. ``place`` is x and y in ``base_frame``.

    It is ``marked`` if Nav2 can stop the robot by itself: an obstacle point lies where the free distance
    ends.
    """

    distance: float
    cause: str
    place: tuple[float, float] | None = None
    sensor: str = ""
    remembered: bool = False
    marked: bool = False
    speed: float = 0.0

    def __str__(self) -> str:
        if self.place is None:
            return self.cause
        x, y = self.place
        along, across = "ahead" if x >= 0 else "behind", "left" if y >= 0 else "right"
        text = f"{self.cause} at {abs(x):.1f} m {along} and {abs(y):.1f} m {across}"
        if self.speed:
            text += f", moving at {self.speed:.1f} m/s"
        if self.sensor:
            text += f", {'remembered from' if self.remembered else 'seen by'} {self.sensor}"
        return text


def find_limit(
    cells: np.ndarray,
    grid: GroundGrid,
    odometry: OdometryTracker,
    assumed: float,
    table: CostTable,
    settings: GeometrySettings,
) -> Limit:
    """``cells`` are occupied, and in the ground frame. The first ``assumed`` metres need not have been
    seen."""
    braking = max(odometry.speed, 0) / settings.deceleration
    usable = _distances(cells, odometry, braking, table, settings)
    usable = np.maximum(usable - braking * cells["closing"], 0)
    unseen = _unseen(grid, odometry.level_pose, odometry.likely_curvature, assumed, settings)
    if unseen.place and unseen.distance and odometry.likely_curvature:
        # In a tight bend the corridor always leaves the view, and the robot would stop at every step.
        straight = _unseen(grid, odometry.level_pose, 0.0, assumed, settings).distance
        unseen = replace(unseen, marked=straight > unseen.distance + 2 * settings.resolution)
    limit = unseen
    if usable.min(initial=math.inf) < unseen.distance + 2 * settings.resolution:  # It hides that ground.
        first = np.lexsort((~cells["live"], np.floor(usable / settings.resolution)))[0]
        limit = _described(cells[first], float(min(usable.min(), unseen.distance)), table, settings)
    if odometry.speed < -0.05:  # Reversing, the robot must also stop for what is known to be behind it.
        behind, miss = on_arcs(
            cells["place"] * [-1, 1], (0, 0), settings.changed(robot_front=settings.robot_rear)
        )
        behind[(behind < -settings.resolution) | (miss > 0)] = math.inf
        if behind.min(initial=math.inf) < limit.distance:
            return _described(cells[behind.argmin()], max(float(behind.min()), 0), table, settings)
    return limit


def _distances(
    cells: np.ndarray,
    odometry: OdometryTracker,
    braking: float,
    table: CostTable,
    settings: GeometrySettings,
) -> np.ndarray:
    """For each cell, the metres that a robot which needs ``braking`` seconds to stand may still drive."""

    def distance(cells: np.ndarray, shift: np.ndarray | float = 0.0) -> np.ndarray:
        near, place = cells["near"] + shift, cells["place"] + shift
        # Whoever steers follows the edge of the road, so far off that counts only on the likeliest arc.
        is_verge = cells["flat"] & ~cells["placed"]
        least, most = (np.where(is_verge, odometry.likely_curvature, end) for end in odometry.curvatures)
        ways, misses = on_arcs(near + np.multiply.outer(_SHARES, place - near), (least, most), settings)
        travel, miss = ways[-1].copy(), misses[-1]
        # An error of the mounting moves a thing towards its near end, or else sideways.
        enters = (misses <= 1e-3) & ((miss <= 0) | ((ways > -settings.resolution) & ~cells["flat"]))
        # The corridor begins between the first sample in it and the one before.
        inside = (misses[1:] / np.minimum(misses[1:] - misses[:-1].clip(0, 1e3), -1e-6)).clip(0, 1)
        ways[1:] -= inside * np.diff(ways, axis=0)
        turned = math.radians(settings.mounting_error) * (travel + settings.robot_front)
        berth = _SIDESTEP * braking * (table.may_be_person[cells["label"]] & (cells["track"] > 0))
        is_aside = miss < np.maximum(turned - settings.robot_width / 4, 0) + berth
        found = np.minimum(np.where(enters, ways, math.inf).min(axis=0), np.where(is_aside, travel, math.inf))
        return np.where(
            travel > -settings.resolution, np.maximum(found - settings.resolution / 2, 0), math.inf
        )

    here = distance(cells)
    # What is not yet ahead of the bumper answers for its own cutting in.
    is_ahead = cells["place"][:, 0] > settings.robot_front
    # People and the camera's vehicles are predicted on the best guess. The rest must surely move.
    is_guessed = table.may_be_person[cells["label"]] | cells["vehicle"]
    velocity = cells["velocity"] + np.outer(cells["drift"] * is_guessed, [0, 1])
    usable, moving = here.copy(), np.flatnonzero(velocity.any(axis=1) & is_ahead)
    if len(moving):
        velocity = velocity[moving]
        horizon = settings.reaction_time + braking + _FORESIGHT
        times = np.linspace(0, horizon, 16)[:, None]
        later = distance(cells[moving], times[..., None] * velocity)
        # Braking is of no use against someone who gets there only after the bumper has passed.
        passed = (
            settings.deceleration / 2 * (braking**2 - (braking + _FORESIGHT - times).clip(0, braking) ** 2)
        )
        later = np.where(later + 2 * cells["error"][moving] < passed, math.inf, later).min(axis=0)
        arrives = np.isfinite(here[moving]) & (here[moving] + velocity[:, 0] * horizon < 0)
        hardest = max(_HARDEST_BRAKING, settings.deceleration)
        leading = np.maximum(velocity[:, 0] - hardest * MEMORY, 0)  # It may be braking already.
        usable[moving] = np.where(arrives, 0, later + leading**2 / (2 * hardest))
    return usable


def _unseen(
    grid: GroundGrid, pose: np.ndarray, curvature: float, assumed: float, settings: GeometrySettings
) -> Limit:
    corridor, step = sweep(settings, curvature), settings.resolution / 2
    at, inside = grid.cells_of(corridor.reshape(2, -1).T @ pose[:2, :2].T + pose[:2, 3])
    blocked = (~inside | (grid.cost.take(at) == UNSEEN)).reshape(corridor.shape[1:])
    blocked[: math.ceil(assumed / step)] = False
    row = int(blocked.any(axis=1).argmax()) if blocked.any() else len(blocked)
    distance = step * max(row - 1, 0)
    if row == len(blocked) or distance + settings.robot_front > 0.9 * settings.max_range:
        return Limit(distance, "max_range")
    columns = np.flatnonzero(blocked[row])
    x, y = corridor[:, row, columns[abs(columns - corridor.shape[-1] / 2).argmin()]].tolist()
    return Limit(distance, "ground that is not seen", (x, y))


def _described(cell: np.ndarray, distance: float, table: CostTable, settings: GeometrySettings) -> Limit:
    cause, label = int(cell["cause"]), int(cell["label"])
    if cause == occupancy.RAISED and label < len(table.names) and table.by_class[label] > LETHAL:
        cause = label
    words = _CAUSES.get(cause) or _named(cause, table)
    if cell["in_view"] != occupancy.WHOLE:
        words += ", whose foot is out of view,"
    elif not cell["placed"]:
        words += f", which may be as near as {np.hypot(*cell['near']):.1f} m,"
    speed = float(np.hypot(*cell["velocity"]))
    marked = bool(cell["placed"] and cell["in_view"] == occupancy.WHOLE and not speed)
    x, y = cell["place"].tolist()
    return Limit(distance, words, (x, y), _SENSORS[cell["sensor"]], not cell["live"], marked, speed)


def _named(label: int, table: CostTable) -> str:
    if label >= len(table.names):
        return "unsafe ground"
    name = f"the class '{table.names[label]}'"
    return name if table.by_class[label] >= LETHAL else f"too low a probability of {name}"
