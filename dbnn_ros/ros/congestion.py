"""Keeps a frozen or killed viewer from slowing the planner. It knows no ROS.

Until DDS gives such a subscriber up, about 20 s later, every large message to it takes many times as long
to send, and on the thread that runs inference. Those topics are rested, and tried again now and then.
"""

from __future__ import annotations

from collections import Counter

_NEVER_RESTED = ("hazard",)
_FOR_PLANNERS = ("mask", "mask_confidence")
_LEAST_BYTES = 100_000
_SLOW, _LEAST_WORK, _BLOCKED = 5, 0.002, 0.09
"""A send is slow if it takes this many times the least processor time for its size, and at least these
seconds of it, or if it waits this long, as a middleware that blocks does. A busy machine causes neither."""
_STREAK, _REST = 2, 5.0


class Congestion:
    def __init__(self) -> None:
        self._best = float("inf")
        self._streaks: Counter[str] = Counter()
        self._next_try: dict[str, float] = {}

    @property
    def resting(self) -> list[str]:
        return [name for name in self._next_try if name not in _NEVER_RESTED]

    def sent(self, name: str, size: int, work: float, wait: float, now: float) -> None:
        """``work`` is the processor's time for ``size`` bytes, and ``wait`` the time on the clock."""
        if size < _LEAST_BYTES:
            return
        self._best = min(self._best, work / size)
        slow = work > max(_SLOW * self._best * size, _LEAST_WORK) or wait > _BLOCKED
        self._streaks[name] = self._streaks[name] + 1 if slow else 0
        if self._streaks[name] >= _STREAK:
            self._next_try[name] = now + _REST
        else:
            self._next_try.pop(name, None)

    def choose(self, subscribers: dict[str, int], now: float) -> list[str]:
        """The topics to send now, of those that have subscribers. Of the rested ones, one may be tried."""
        self._next_try = {name: when for name, when in self._next_try.items() if subscribers.get(name)}
        resting = self.resting
        viewer_is_stuck = any(name not in _FOR_PLANNERS for name in resting)
        # With one subscriber, a planner's topic is slow only if that one is the stuck viewer.
        held = [n for n in resting if n not in _FOR_PLANNERS or (viewer_is_stuck and subscribers[n] == 1)]
        trial = next((name for name in held if self._next_try[name] <= now), None)
        return [name for name, count in subscribers.items() if count and (name not in held or name == trial)]
