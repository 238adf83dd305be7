"""Publishes a source as a camera topic."""

from __future__ import annotations

import logging
import time

from dbnn_ros.io.frames import NANOSECONDS, Source
from dbnn_ros.ros.player import open_player
from dbnn_ros.workflows.playback import Playback

_LONGEST_PAUSE = 2.0

_log = logging.getLogger(__name__)


def play(source: Source, topic: str, node: str, speed: float, loop: bool) -> None:
    """At ``speed`` times real time, or with 0, each frame when ``node`` has finished the last."""
    with open_player(topic, node) as player:
        _log.info(f"waiting for a subscriber on {topic}")
        player.wait_for_subscriber()
        if not speed:
            player.wait_for_node()
        while True:
            due, last = time.monotonic(), None
            for frame, rgb, _, _ in Playback(source, "play", warm=False):
                if not speed:
                    player.exchange(frame, rgb)
                    continue
                now = (frame.stamp_ns if frame.recorded_ns is None else frame.recorded_ns) / NANOSECONDS
                due += min(max(now - last, 0), _LONGEST_PAUSE) / speed if last is not None else 0
                player.wait(lambda: False, due - time.monotonic())
                player.send(frame, rgb)
                last = now
            if not loop:
                break
        player.wait(lambda: False, 1.0)  # Lets the last frame be delivered and worked on.
