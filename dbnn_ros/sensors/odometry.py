"""Follows the robot's pose: how fast it goes, how sharply it turns, and whether odometry has jumped."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

_SLACK = np.array([0.3, 0.2, 0.3, 0.25])
"""How far a pose may lie from where the last motion leads: ahead, left and up in metres, and in radians."""
_ACCELERATION = np.array([10.0, 10.0, 10.0, 10.0])
_FASTEST = np.array([60.0, 10.0, 10.0, 6.0])
_TIGHTEST = 3.0
"""Radians a metre. A robot that turns more sharply is spinning, and may then set off any way."""
_SUSTAINED = 1.5
"""Seconds over which the lasting part of the robot's curvature, and of its pitch, is averaged."""
_DEEPEST_DIVE = math.radians(3)
"""A larger change of pitch is one of the ground itself."""
_STANDING = 0.02
"""Metres, or radians, a second."""
_RECENT = 10.0
"""Seconds for which a speed counts as recent."""


def level(pose: np.ndarray) -> np.ndarray:
    """The pose with no height, pitch or roll."""
    yaw = math.atan2(pose[1, 0], pose[0, 0])
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.array([[cos, -sin, 0, pose[0, 3]], [sin, cos, 0, pose[1, 3]], [0, 0, 1, 0], [0, 0, 0, 1]])


class Jump(NamedTuple):
    """``expected`` is where the robot should be. A jump ``may_be_real`` if hard driving explains it."""

    expected: np.ndarray
    may_be_real: bool


class OdometryTracker:
    """``curvature`` is that of the path just driven, in radians a metre to the left. ``speed`` is
    forwards."""

    def __init__(self) -> None:
        self.recent_speed = self._peak_age = 0.0
        self.restart(np.eye(4))

    def restart(self, pose: np.ndarray) -> None:
        self.pose = pose
        self.curvature = self._trend = self.speed = 0.0
        self._velocity: np.ndarray | None = None
        self._last_jump: np.ndarray | None = None
        self._ground_pitch, self._lasting_curvature = self._pitch, 0.0

    @property
    def level_pose(self) -> np.ndarray:
        return level(self.pose)

    @property
    def _pitch(self) -> float:
        return math.asin(min(max(-self.pose[2, 0], -1), 1))

    @property
    def dive(self) -> float:
        """Radians by which the nose dips towards the ground, as it does under braking."""
        return min(max(self._pitch - self._ground_pitch, 0), _DEEPEST_DIVE)

    @property
    def is_moving(self) -> bool:
        return self._velocity is not None and bool(abs(self._velocity).max() > _STANDING)

    @property
    def likely_curvature(self) -> float:
        return round(self.curvature if self.speed > _STANDING else self._lasting_curvature, 4)

    @property
    def curvatures(self) -> tuple[float, float]:
        """The least and the most of how the robot steers now, and has on the whole.

        It may go straight after a stop, and as it unwinds a turn.
        """
        known = self.curvature, self.curvature + 2 * self._trend, self._lasting_curvature
        return min(known), max(known)

    def advance(self, pose: np.ndarray, seconds: float) -> Jump | None:
        before, self.pose = self.pose, pose
        relative = np.linalg.solve(before, pose)
        step = np.array([*relative[:3, 3], math.atan2(relative[1, 0], relative[0, 0])])
        slack = _SLACK + _ACCELERATION * seconds**2
        possible = abs(step) < _SLACK + _FASTEST * seconds
        # Two jumps alike are motion, however it began.
        known = [v for v in (self._velocity, self._last_jump) if v is not None]
        fits = [abs(step - velocity * seconds) < slack for velocity in known] or [possible]
        if possible.all() and any(fit.all() for fit in fits):
            self._velocity, self._last_jump = step / seconds, None
            self._turn(step[0], step[3], seconds)
            self._average(step[0] / seconds, seconds)
            return None
        self._last_jump = step / seconds
        x, y, z, turn = np.zeros(4) if self._velocity is None else self._velocity * min(seconds, 0.5)
        cos, sin = math.cos(turn), math.sin(turn)
        usual = np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, z], [0, 0, 0, 1]])
        return Jump(before @ usual, bool(possible.all() and fits[0][1:3].all()))

    def _average(self, speed: float, seconds: float) -> None:
        share = -math.expm1(-seconds / _SUSTAINED)
        self._ground_pitch += share * (self._pitch - self._ground_pitch)
        self._lasting_curvature += share * (self.curvature * (speed > _STANDING) - self._lasting_curvature)
        self.speed, self._peak_age = speed, self._peak_age + seconds
        if abs(speed) >= self.recent_speed or self._peak_age > _RECENT:
            self.recent_speed, self._peak_age = abs(speed), 0.0

    def _turn(self, ahead: float, turn: float, seconds: float) -> None:
        """The curvature is averaged over distance, so that it outlasts a stop in a bend."""
        if ahead < -0.002 or abs(turn) > _TIGHTEST * abs(ahead) + 0.003:
            self.curvature = self._trend = 0.0
        elif ahead > 0:
            share = -math.expm1(-ahead / max(0.3, 0.25 * ahead / seconds))
            change = min(max(turn / ahead, -_TIGHTEST), _TIGHTEST) - self.curvature
            # The average lags behind a bend that tightens or unwinds by the mean of these changes.
            self._trend += share * (change - self._trend)
            self.curvature += share * change
