"""The thread on which inference runs."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from dbnn_ros.ros.camera import Camera

_PATIENCE = 4.0


class Worker:
    """Gives the cameras turns in a circle, each with the newest frame that it has by then."""

    def __init__(self, cameras: Sequence[Camera], lock: threading.Condition) -> None:
        self._cameras, self._lock = cameras, lock
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="dbnn-inference", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while not self._stopping:
            with self._lock:
                self._lock.wait_for(lambda: self._stopping or any(c.has_frame for c in self._cameras))
            for camera in self._cameras:
                if not self._stopping:
                    camera.process()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """Waits a while for the frame in hand; ``alive`` says whether that was enough."""
        with self._lock:
            self._stopping = True
            self._lock.notify()
        self._thread.join(_PATIENCE)
