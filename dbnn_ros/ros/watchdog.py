"""One camera's counts and state. It knows no ROS: time is what ``tick`` says has passed."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean, median

from dbnn_ros.outputs.status import ERROR, OK, WARN, Status

_LEAST_STALL = 5.0


class Watchdog:
    """Every frame received ends as published, dropped (a newer one came first) or refused."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(("received", "published", "dropped", "refused"), 0)
        self.restart()

    def restart(self) -> None:
        self.status = Status(WARN, "waiting", "no frame yet")
        self.silent_for = 0.0
        self._refusing_for: float | None = None
        self._unserved_for: float | None = None
        self.busy = False
        self._recent: deque[tuple[float, float]] = deque(maxlen=30)

    def arrived(self) -> None:
        self.counts["received"] += 1
        self.silent_for, self._unserved_for = 0.0, self._unserved_for or 0.0

    def dropped(self) -> None:
        self.counts["dropped"] += 1

    def started(self) -> None:
        self.busy, self._unserved_for = True, self._unserved_for or 0.0

    def refused(self, cause: str) -> None:
        """One bad frame is a warning; nothing but bad frames becomes an error in ``tick``."""
        self.counts["refused"] += 1
        self.busy, self._unserved_for, self._refusing_for = False, None, self._refusing_for or 0.0
        self.status = Status(max(WARN, self.status.level), "refused", cause)

    def published(self, status: Status, seconds: Mapping[str, float]) -> None:
        """``seconds`` has the frame's ``processing`` time, and any others to report."""
        self.counts["published"] += 1
        self.busy, self._unserved_for, self._refusing_for = False, None, None
        self._recent.append((status.values["passes"], seconds["processing"]))
        times = {f"{name}_ms": 1000 * value for name, value in seconds.items()}
        self.status = replace(status, values=status.values | times)

    def tick(self, seconds: float, stale_after: float, silence_cause: str) -> None:
        if self._refusing_for is not None:
            self._refusing_for += seconds
        if self._unserved_for is not None:  # Also while the worker is stuck on another camera.
            self._unserved_for += seconds
        if not self.busy:
            self.silent_for += seconds
        usual = median(time for _, time in self._recent) if self._recent else _LEAST_STALL
        if self.silent_for > stale_after:
            self.status = Status(ERROR, "stale", silence_cause)
        elif (self._unserved_for or 0) > max(stale_after, _LEAST_STALL, 6 * usual):
            self.status = Status(ERROR, "stalled", "inference has not returned")
        elif (self._refusing_for or 0) > stale_after and self.status.state == "refused":
            self.status = replace(self.status, level=ERROR)

    def report(self) -> Status:
        return replace(self.status, values=self.status.values | self.counts)

    def health(self, expected_passes: int) -> Status:
        """The report, with a warning when the stream keeps starting over."""
        report = self.report()
        if len(self._recent) == self._recent.maxlen and report.level == OK:
            passes = fmean(count for count, _ in self._recent)
            if passes > 2 * expected_passes:
                detail = (
                    f"{passes:.1f} passes a frame: history is lost again and again. Fusion needs about "
                    "10 Hz and steady stamps; try the fast preset, or a larger max_gap"
                )
                return replace(report, level=WARN, detail=detail)
        return report
