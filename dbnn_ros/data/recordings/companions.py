"""The topics of a bag that go with a camera: its CameraInfo, TF or odometry, and range sensors."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator

from dbnn_ros.data.recordings.bags import Bag
from dbnn_ros.data.recordings.frames import Listener
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.data.recordings.storage import Raw
from dbnn_ros.images.compressed import is_depth
from dbnn_ros.util.conventions import (
    CAMERA_INFO,
    NANOSECONDS,
    ODOMETRY,
    RANGING,
    TF_MESSAGE,
    info_topic_beside,
    measures_range,
)
from dbnn_ros.util.errors import FrameError, SourceError, did_you_mean

_LOOK_AHEAD = NANOSECONDS // 10
"""A frame waits for what was recorded this soon after it, as it would while the node worked on it."""
_MOST_WAITING = 16
"""Frames. This bounds the wait in a bag whose recording times stand still."""

_log = logging.getLogger(__name__)


def holds_depth(bag: Bag, topic: str) -> bool:
    message = bag.first(topic)
    return message is not None and is_depth(message)


def find_companions(bag: Bag, camera: str, options: SourceOptions, candidates: list[str]) -> dict[str, str]:
    """The role of each topic. ``candidates`` are the image topics that may hold depth."""
    infos = bag.of_kind(CAMERA_INFO)
    beside = info_topic_beside(camera)
    # A bag's only CameraInfo is taken wherever it lies, unless it lies beside another camera.
    taken = {info_topic_beside(topic) for topic in bag.image_topics}
    roles = {
        topic: "camera_info" for topic in infos if topic == beside or (len(infos) == 1 and topic not in taken)
    }
    if not options.geometry:
        return roles
    roles |= _tf_topics(bag, camera)
    odometry = bag.of_kind(ODOMETRY)
    if odometry:  # It is used only where TF has none.
        roles[min(odometry, key=lambda topic: (not topic.endswith("/odom"), len(topic)))] = "odom"
    named = options.ranging_topic
    ranging = _usual_ranging(bag, camera, candidates) if named is None else _named_ranging(bag, named)
    for role, topic in ranging.items():
        _log.info(f"distances come from {topic}")
        roles[topic] = role
        if role == "depth" and info_topic_beside(topic) in {*infos} - {beside}:
            roles[info_topic_beside(topic)] = "depth_info"
    return roles


def _usual_ranging(bag: Bag, camera: str, candidates: list[str]) -> dict[str, str]:
    """The one topic of each role. Of several depth images, that is the one in the camera's own frame."""
    found = {
        role: [t for t in bag.of_kind(*kinds) if f"{t.rpartition('/')[0]}/status" not in bag.topics]
        for role, kinds in RANGING.items()
    }
    depths = [topic for topic in candidates if topic != camera and holds_depth(bag, topic)]
    found["depth"] = [t for t in depths if _frame_of(bag, t) == _frame_of(bag, camera)] or depths
    for topics in found.values():
        if len(topics) > 1:
            _log.warning(
                f"{bag.path} has {' and '.join(topics)}; none is used unless --ranging-topic names it"
            )
    known = [kind for kinds in RANGING.values() for kind in kinds]
    for name, kind in bag.topics.items():
        if measures_range(kind) and kind not in known:
            _log.warning(f"{name} is not used, since it is a {kind}; record it as a PointCloud2")
    return {role: topics[0] for role, topics in found.items() if len(topics) == 1}


def _named_ranging(bag: Bag, names: str) -> dict[str, str]:
    if names.lower() == "none":
        return {}
    known = {_absolute(t): (role, t) for role, kinds in RANGING.items() for t in bag.of_kind(*kinds)}
    wanted = [_absolute(name.strip()) for name in names.split(",")]
    for name in set(wanted) - known.keys():
        raise SourceError(
            f"{bag.path} has no depth or cloud on '{name}', and no scan{did_you_mean(name, known)}"
        )
    if len(found := dict(known[name] for name in wanted)) < len(wanted):
        raise SourceError("--ranging-topic takes one depth image and one cloud at most, and one scan")
    return found


def _frame_of(bag: Bag, topic: str) -> str | None:
    message = bag.first(topic)
    return message.header.frame_id if message else None


def _absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")


def _tf_topics(bag: Bag, camera: str) -> dict[str, str]:
    """One tf and one tf_static. Where robots have their own, those in the camera's namespace."""
    roles = {}
    for role in ("tf", "tf_static"):
        topics = [t for t in bag.of_kind(TF_MESSAGE) if t.endswith("tf_static") == (role == "tf_static")]
        own = [t for t in topics if _absolute(camera).startswith(_absolute(t).rpartition("/")[0] + "/")]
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
