"""The ground that the robot's front will sweep, and the speed from which it can stop there."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from dbnn_ros.costmap.camera_scan import CameraScan
from dbnn_ros.costmap.costs import UNSEEN
from dbnn_ros.settings.geometry import GeometrySettings

_BONNET = 1.0
"""Metres by which a mask of the robot's body may hide one side of the corridor further than the other."""


@lru_cache(maxsize=8)
def sweep(settings: GeometrySettings, curvature: float = 0.0) -> np.ndarray:
    """x and y of the bumper's points after each half cell of travel: 2 × steps × points.

    The path bends by a right angle at most, and then goes straight.
    """
    step = settings.resolution / 2
    heading = np.clip(curvature * np.arange(0, settings.max_range, step), -np.pi / 2, np.pi / 2)[:, None]
    cos, sin = np.cos(heading), np.sin(heading)
    left = np.linspace(-0.5, 0.5, math.ceil(settings.robot_width / step) + 1) * settings.robot_width
    x = step * (np.cumsum(cos, axis=0) - 1) + settings.robot_front * cos - left * sin
    y = step * np.cumsum(sin, axis=0) + settings.robot_front * sin + left * cos
    return np.stack([x, y]).astype(np.float32)


def blind_stretch(scan: CameraScan, settings: GeometrySettings) -> tuple[float, float]:
    """Metres from the bumper: to where this camera's view begins, and to where it has the whole corridor.

    They differ where something like a mast hides a strip of ground further on.
    """
    x, y = sweep(settings)
    shown = scan.fan.at(scan.costs, x, y, UNSEEN) != UNSEEN
    framed = scan.fan.project(np.stack([x, y, np.zeros_like(x)]))[2]

    def first(
        rows: np.ndarray | np.bool_,
    ) -> float:  # With a cell more, since cells do not end where the view does.
        return (int(rows.argmax()) / 2 + 1.5) * settings.resolution if rows.any() else math.inf

    whole = first(shown.all(axis=1))
    return min(whole, max(first(framed.all(axis=1)), first(shown.any(axis=1))) + _BONNET), whole


def stopping_speed(distance: float, age: float, settings: GeometrySettings) -> float:
    """The v at which v·t + v² / 2a is the distance less the margin, where t is the age and the reaction."""
    lag = settings.deceleration * (age + settings.reaction_time)
    room = max(distance - settings.stop_margin, 0)
    speed = max(math.sqrt(lag**2 + 2 * settings.deceleration * room) - lag, settings.crawl_speed)
    return min(speed, settings.max_speed or math.inf)


def stopping_distance(speed: float, settings: GeometrySettings) -> float:
    """The free distance that this speed needs, on a fresh frame."""
    return speed * settings.reaction_time + speed**2 / (2 * settings.deceleration) + settings.stop_margin
