"""The thread on which inference runs."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from dbnn_ros.ros.camera import Camera
from dbnn_ros.util.errors import DbnnError

_PATIENCE = 4.0
_LONGEST_SLEEP = 0.2
"""Seconds. The rate limit may change meanwhile."""


class Worker:
    """Gives the cameras turns in a circle, each with the newest frame that it has by then."""

    def __init__(self, cameras: Sequence[Camera], lock: threading.Condition) -> None:
        self._cameras, self._lock = cameras, lock
        self._stopping = False
        self.last_words = "the inference thread died"
        self._thread = threading.Thread(target=self._run, name="dbnn-inference", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            while not self._stopping:
                with self._lock:
                    wait = min(camera.due for camera in self._cameras) - time.monotonic()
                    if wait > 0 and not self._stopping:
                        self._lock.wait(min(wait, _LONGEST_SLEEP))
                for camera in self._cameras:
                    if not self._stopping:
                        camera.process()
        except DbnnError as error:
            self.last_words = str(error)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """Waits a while for the frame in hand; ``alive`` says whether that was enough."""
        with self._lock:
            self._stopping = True
            self._lock.notify()
        self._thread.join(_PATIENCE)
