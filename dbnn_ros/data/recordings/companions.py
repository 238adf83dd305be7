"""The topics of a bag that go with a camera: its CameraInfo, TF, and depth or a cloud."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator
from itertools import islice

from dbnn_ros.data.recordings.bags import Bag
from dbnn_ros.data.recordings.frames import Listener
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.data.recordings.storage import Raw
from dbnn_ros.images.compressed import is_depth
from dbnn_ros.util.conventions import IMAGE_TYPES, NANOSECONDS, TF_MESSAGE, info_topic_beside
from dbnn_ros.util.errors import FrameError, SourceError, did_you_mean

_LOOK_AHEAD = NANOSECONDS // 10
"""A frame waits for what was recorded this soon after it, as it would while the node worked on it."""
_MOST_WAITING = 16
"""Frames. This bounds the wait in a bag whose recording times stand still."""

_log = logging.getLogger(__name__)


def holds_depth(bag: Bag, topic: str) -> bool:
    try:
        return any(is_depth(bag.parse(topic, raw)) for raw in islice(bag.read(topic), 1))
    except FrameError:
        return False


def find_companions(bag: Bag, camera: str, options: SourceOptions, candidates: list[str]) -> dict[str, str]:
    """The role of each topic. ``candidates`` are the image topics that may hold depth."""
    infos = bag.of_kind("sensor_msgs/msg/CameraInfo")
    beside = info_topic_beside(camera)
    # A bag's only CameraInfo is taken wherever it lies, unless it lies beside another camera.
    taken = {info_topic_beside(topic) for topic in bag.image_topics}
    roles = {
        topic: "camera_info" for topic in infos if topic == beside or (len(infos) == 1 and topic not in taken)
    }
    if not options.geometry:
        return roles
    roles |= _tf_topics(bag, camera)
    clouds = [
        t
        for t in bag.of_kind("sensor_msgs/msg/PointCloud2")
        if f"{t.rpartition('/')[0]}/status" not in bag.topics
    ]
    if options.ranging_topic is None:
        found = []
        for kind in ([topic for topic in candidates if topic != camera and holds_depth(bag, topic)], clouds):
            if len(kind) > 1:
                _log.warning(
                    f"{bag.path} has {' and '.join(kind)}; none is used unless --ranging-topic names it"
                )
            found += kind if len(kind) == 1 else []
    elif options.ranging_topic.lower() == "none":
        found = []
    else:
        known = bag.of_kind(*IMAGE_TYPES, "sensor_msgs/msg/PointCloud2")
        found = ["/" + name.strip().lstrip("/") for name in options.ranging_topic.split(",")]
        by_name = {"/" + topic.lstrip("/"): topic for topic in known}
        for name in set(found) - by_name.keys():
            raise SourceError(f"{bag.path} has no depth or cloud on '{name}'{did_you_mean(name, known)}")
        found = [by_name[name] for name in found]
        if len({topic in bag.image_topics for topic in found}) < len(found):
            raise SourceError("--ranging-topic takes one depth image and one cloud at most")
    for topic in found:
        _log.info(f"distances come from {topic}")
        roles[topic] = "depth" if topic in bag.image_topics else "points"
    return roles


def _tf_topics(bag: Bag, camera: str) -> dict[str, str]:
    """One tf and one tf_static. Where robots have their own, those in the camera's namespace."""
    roles = {}
    for role in ("tf", "tf_static"):
        topics = [t for t in bag.of_kind(TF_MESSAGE) if t.endswith("tf_static") == (role == "tf_static")]
        own = [
            t
            for t in topics
            if f"/{camera.lstrip('/')}".startswith(f"/{t.lstrip('/')}".rpartition("/")[0] + "/")
        ]
        if len(topics) > 1 and not own:
            raise SourceError(
                f"{bag.path} has TF on {' and '.join(topics)}, and {camera} is in no namespace of theirs"
            )
        if chosen := max(own or topics, key=lambda t: (t.count("/"), t.endswith(role)), default=None):
            roles[chosen] = role
    return roles


def accompanied(bag: Bag, camera: str, roles: dict[str, str], listener: Listener) -> Iterator[Raw]:
    """The camera's messages, from one pass over the bag. ``listener`` hears the others on the way."""
    waiting: deque[Raw] = deque()
    # Without TF and depth there is little to wait for, and a change of calibration should not come early.
    ahead = _LOOK_AHEAD if set(roles.values()) - {"camera_info"} else _LOOK_AHEAD // 10
    damaged: set[str] = set()
    for raw in bag.read(camera, *roles):
        while waiting and (raw.recorded_ns > waiting[0].recorded_ns + ahead or len(waiting) > _MOST_WAITING):
            yield waiting.popleft()
        if raw.topic == camera:
            waiting.append(raw)
            continue
        try:
            listener(roles[raw.topic], bag.parse(raw.topic, raw))
        except FrameError as error:
            if raw.topic not in damaged:
                _log.warning(str(error))
            damaged.add(raw.topic)
    yield from waiting
