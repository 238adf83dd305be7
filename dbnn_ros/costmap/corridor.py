"""The ground that the robot may sweep, and the speed from which it can stop there."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from dbnn_ros.costmap.camera_scan import CameraScan
from dbnn_ros.costmap.costs import UNSEEN
from dbnn_ros.settings.geometry import GeometrySettings

CREEP_SPEED = 0.1
"""Metres a second up to which Nav2's collision monitor lets the robot come close to an obstacle point."""
_TELEOPERATION = 2.0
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


def on_arcs(
    places: np.ndarray, curvatures: tuple[ArrayLike, ArrayLike], settings: GeometrySettings
) -> tuple[np.ndarray, np.ndarray]:
    """For places …×2: the metres until the bumper draws level with each, and by how many it then misses.

    That is on the arc which passes nearest to it, of those between the two curvatures.
    """
    x, y = places[..., 0], places[..., 1]
    curvature = (2 * y / np.maximum(x * x + y * y, 1e-6)).clip(*curvatures)
    curvature[abs(curvature) < 1e-6] = 1e-6
    outside = (np.hypot(curvature * x, 1 - curvature * y) - 1) / abs(curvature)
    swing = abs(curvature) * settings.robot_front**2 / 2  # The outer corner swings out.
    turn = np.arctan2(curvature * x, 1 - curvature * y)
    miss = np.where(
        abs(turn) < np.pi / 2, np.maximum(outside - swing, -outside) - settings.robot_width / 2, np.inf
    )
    return turn / curvature - settings.robot_front, miss


def blind_stretch(scan: CameraScan, settings: GeometrySettings) -> tuple[float, float]:
    """Metres from the bumper: to where this camera's view begins, and to where it has the whole corridor.

    They differ where something like a mast hides a strip of ground further on.
    """
    x, y = sweep(settings)
    pixels = scan.view.pixel_indices(np.stack([x, y, scan.ground.height_at(x, y)]))
    framed = pixels >= 0
    shown = framed & (scan.pixels.costs.take(pixels) != UNSEEN)

    def first(rows: np.ndarray | np.bool_) -> float:
        """With a cell more, since cells do not end where the view does."""
        return (int(rows.argmax()) / 2 + 1.5) * settings.resolution if rows.any() else math.inf

    whole = first(shown.all(axis=1))
    return min(whole, max(first(framed.all(axis=1)), first(shown.any(axis=1))) + _BONNET), whole


def stopping_speed(distance: float, age: float, settings: GeometrySettings) -> float:
    """The v at which v·t + v² / 2a is the distance less the margin, where t is the age and the reaction."""
    lag = settings.deceleration * (age + settings.reaction_time)
    room = max(distance - settings.stop_margin, 0)
    speed = max(math.sqrt(lag**2 + 2 * settings.deceleration * room) - lag, settings.crawl_speed)
    return min(speed, settings.max_speed or math.inf)


def stop_zone_depth(settings: GeometrySettings, speed: float) -> float:
    """Metres ahead in which the collision monitor stops a robot of this speed. One that creeps may come
    nearer.
    """
    gap = 0.1 if speed <= CREEP_SPEED else 0.25
    return round(stopping_distance(speed, settings) - settings.stop_margin + gap, 3)


def zone_speeds(settings: GeometrySettings) -> list[float]:
    """The monitor has a zone for each of these speeds. The last is twice the top speed, for teleoperation."""
    speeds, fastest = [CREEP_SPEED], max(2 * settings.max_speed, _TELEOPERATION)
    while speeds[-1] < fastest:
        speeds.append(round(max(1.5 * speeds[-1], settings.escape_speed), 3))
    return speeds


def stopping_distance(speed: float, settings: GeometrySettings) -> float:
    """The free distance that this speed needs, on a fresh frame."""
    return speed * settings.reaction_time + speed**2 / (2 * settings.deceleration) + settings.stop_margin
