"""Publishes a source as a camera topic."""

from __future__ import annotations

import logging
import time

from dbnn_ros.conventions import NANOSECONDS
from dbnn_ros.recordings.feed import Feed
from dbnn_ros.recordings.frames import Source
from dbnn_ros.ros.client.stand_in import open_stand_in

_LONGEST_PAUSE = 2.0

_log = logging.getLogger(__name__)


def play(source: Source, topic: str, node: str, speed: float, loop: bool) -> None:
    """At ``speed`` times real time, or with 0, each frame when ``node`` has finished the last."""
    with open_stand_in(topic, node) as stand_in:
        _log.info(f"waiting for a subscriber on {topic}")
        stand_in.wait_for_subscriber()
        if not speed:
            stand_in.wait_for_node()
        while True:
            due, last = time.monotonic(), None
            for frame, rgb, _, _ in Feed(source, "play", warm=False):
                if not speed:
                    stand_in.exchange(frame, rgb)
                    continue
                now = (frame.stamp_ns if frame.recorded_ns is None else frame.recorded_ns) / NANOSECONDS
                due += min(max(now - last, 0), _LONGEST_PAUSE) / speed if last is not None else 0
                stand_in.wait(lambda: False, due - time.monotonic())
                stand_in.send(frame, rgb)
                last = now
            if not loop:
                break
        stand_in.wait(lambda: False, 1.0)  # Lets the last frame be delivered and worked on.
