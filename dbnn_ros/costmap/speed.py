"""The speed from which the robot can stop within the corridor that is seen to be free."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dbnn_ros.costmap.costs import LETHAL, UNSEEN
from dbnn_ros.costmap.grid import Grid
from dbnn_ros.costmap.scan import Scan
from dbnn_ros.costmap.settings import GeometrySettings


def corridor(settings: GeometrySettings) -> tuple[np.ndarray, np.ndarray]:
    """Places straight ahead of the robot's front, half a cell apart: ahead and left, as rows × columns."""
    step = settings.resolution / 2
    ahead = settings.robot_front + np.arange(0, settings.max_range, step)
    left = np.linspace(-0.5, 0.5, math.ceil(settings.robot_width / step) + 1) * settings.robot_width
    rows, columns = np.meshgrid(ahead.astype(np.float32), left.astype(np.float32), indexing="ij")
    return rows, columns


def _blind_until(scan: Scan, settings: GeometrySettings) -> float:
    """How far from the robot's front this camera first has the corridor's whole width in view."""
    whole = (scan.fan.at(scan.costs, *corridor(settings)) != UNSEEN).all(axis=1)
    # A cell more, since the grid's cells do not end where the view does.
    return (whole.argmax() / 2 + 1.5) * settings.resolution if whole.any() else math.inf


def free_distance(grid: Grid, scans: Sequence[Scan], settings: GeometrySettings) -> float:
    """From the robot's front to the first ground that is lethal or not seen.

    No camera sees the ground just under its bumper. That stretch counts as free unless the grid
    remembers an obstacle there, since most things that stand in it reach up into the picture.
    """
    blind = min((_blind_until(scan, settings) for scan in scans), default=math.inf)
    if blind == math.inf:
        return 0.0
    ahead, left = corridor(settings)
    costs, distances = grid.at(ahead, left), ahead[:, 0] - settings.robot_front
    blocked = (costs == LETHAL).any(axis=1) | ((costs == UNSEEN).any(axis=1) & (distances > blind))
    for scan in scans:  # The grid waits for a second frame before it marks; the brakes do not.
        now = scan.fan.at(scan.costs, ahead, left)
        blocked |= ((now >= LETHAL) & (now != UNSEEN)).any(axis=1)
    return float(distances[blocked.argmax()] if blocked.any() else distances[-1])


def stopping_speed(distance: float, age: float, settings: GeometrySettings) -> float:
    """The v at which v·t + v² / 2a is the distance less the margin, where t is the age and the reaction."""
    lag = settings.deceleration * (age + settings.reaction_time)
    room = max(distance - settings.stop_margin, 0)
    return max(math.sqrt(lag**2 + 2 * settings.deceleration * room) - lag, settings.crawl_speed)
