"""The time in which frames age: simulated if a simulation drives the node's clock, and else steady."""

from __future__ import annotations

import time

from rclpy.node import Node

from dbnn_ros.util.conventions import NANOSECONDS

_OTHER_CLOCK = 24 * 3600.0
"""Seconds. A stamp this far from the node's time is from another clock, such as one that counts from boot."""
_AHEAD = 2.0
"""Seconds by which a frame may be ahead of a simulated clock that it belongs to."""


class FrameClock:
    """Simulated time may stand still, as in a paused bag. It is believed only while it is the camera's own
    time, or a real robot that was told to use it would never notice that its camera has died.
    """

    def __init__(self, node: Node) -> None:
        self._clock = node.get_clock()
        self.is_simulated = False
        self._ticked = self._ros_time(), time.monotonic()

    def _ros_time(self) -> float:
        return self._clock.now().nanoseconds / NANOSECONDS

    def now(self) -> float:
        return self._ros_time() if self.is_simulated else time.monotonic()

    def take(self, stamp: int, is_replay: bool) -> tuple[float | None, str]:
        """A frame's age, and what is wrong with the clock. It has no age if its stamp is another clock's."""
        now, is_simulated = self._ros_time(), self._clock.ros_time_is_active
        age = now - stamp / NANOSECONDS
        self.is_simulated = bool(is_simulated and now and age > -_AHEAD)
        if is_simulated and not now:
            return None, "use_sim_time is set, but nothing has come on /clock; on a real robot, turn it off"
        is_ours = stamp and abs(age) < _OTHER_CLOCK and (is_simulated or not is_replay)
        return age if is_ours else None, ""

    def tick(self, longest: float) -> float:
        """Seconds since the last tick, and ``longest`` at most, so that a jump of the clock is no silence."""
        before, self._ticked = self._ticked, (self._ros_time(), time.monotonic())
        simulated, steady = (now - then for now, then in zip(self._ticked, before, strict=True))
        return min(max(simulated if self.is_simulated else steady, 0.0), longest)
