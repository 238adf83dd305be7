"""Publishes a source as a camera topic, with its CameraInfo, TF, and depth or cloud."""

from __future__ import annotations

import heapq
import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from operator import itemgetter

from dbnn_ros.data.recordings.feed import Decoded, Feed
from dbnn_ros.data.recordings.frames import Source
from dbnn_ros.ros.client.stand_in import StandIn, open_stand_in
from dbnn_ros.util.conventions import NANOSECONDS

_LONGEST_PAUSE = 2.0

_log = logging.getLogger(__name__)


def play(sources: Mapping[str, Source], topic: str, node: str, speed: float, loop: bool) -> None:
    """At ``speed`` times real time, or with 0, each frame when ``node`` has finished the last.

    ``sources`` has one for each camera by name, or a single one under the name "".
    """
    with ExitStack() as stack:
        stand_ins = {}
        for name in sources:
            above, _, last = topic.rpartition("/")
            own = f"{above}/{name}/{last}" if name else topic
            stand_ins[name] = stand_in = stack.enter_context(open_stand_in(own, node, camera=name))
            _log.info(f"waiting for a subscriber on {own}")
            stand_in.wait_for_subscriber()
            if not speed:
                stand_in.wait_for_node()
        while True:
            feeds = [_frames(source, stand_ins[name]) for name, source in sources.items()]
            _play_once(heapq.merge(*feeds, key=itemgetter(0)), speed)
            if not loop:
                break
        if speed:  # Lets the last frame be delivered. After a longer wait, the node would blame the camera.
            stand_in.wait(lambda: False, 0.3)


def _frames(source: Source, stand_in: StandIn) -> Iterator[tuple[float, StandIn, Decoded]]:
    for decoded in Feed(source, "play", False, partial(stand_in.relay, topic=source.topic)):
        frame = decoded.frame
        moment = frame.stamp_ns if frame.recorded_ns is None else frame.recorded_ns
        yield moment / NANOSECONDS, stand_in, decoded


def _play_once(frames: Iterable[tuple[float, StandIn, Decoded]], speed: float) -> None:
    due, last = time.monotonic(), None
    for now, stand_in, (frame, rgb, _, _) in frames:
        if not speed:
            stand_in.exchange(frame, rgb)
            continue
        due = time.monotonic() if last is None else due + min(max(now - last, 0), _LONGEST_PAUSE) / speed
        stand_in.wait(lambda: False, due - time.monotonic())
        stand_in.send(frame, rgb)
        last = now
