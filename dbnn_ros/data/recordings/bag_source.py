"""A bag's camera topic as a source, with labels from another topic."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice, pairwise

import cv2
import numpy as np

from dbnn_ros.data.recordings.bags import Bag, ByStamp
from dbnn_ros.data.recordings.companions import accompanied, find_companions, holds_depth
from dbnn_ros.data.recordings.folders import DEFAULT_RATE
from dbnn_ros.data.recordings.frames import Frame, Listener, Source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.images.codec import read_pixels
from dbnn_ros.images.compressed import decode_message, decode_pixels
from dbnn_ros.outputs.registry import OUTPUTS
from dbnn_ros.util.conventions import NANOSECONDS, stamp_ns
from dbnn_ros.util.errors import FrameError, SourceError

_RATE_FRAMES = 10
"""The first frames, from which a camera's rate is taken."""
_ID_TYPES = {"mono8": "u1", "8uc1": "u1", "mono16": "u2", "16uc1": "u2", "32sc1": "i4"}
_LABEL_LIKE = re.compile(
    r"(?i)[/_](labels?|masks?|(ground)?truth|gt|annot\w*|seg|segmentation|semantics?)(?![a-z])"
)

_log = logging.getLogger(__name__)
_say_once = cache(_log.info)


def node_outputs(bag: Bag) -> list[str]:
    """The prefixes, such as ``/dbnn``, under which a node's results were recorded."""
    found = [name.removesuffix("/confidence") for name in bag.image_topics if name.endswith("/confidence")]
    return [prefix for prefix in found if f"{prefix}/labels" in bag.image_topics]


def other_image_topics(bag: Bag, options: SourceOptions) -> list[str]:
    """Image topics that are neither the labels nor a node's results."""
    labels = bag.image_topic(options.label_topic) if options.label_topic else None
    outputs = {f"{prefix}/{name}" for prefix in node_outputs(bag) for name in OUTPUTS}
    return [topic for topic in bag.image_topics if topic != labels and topic not in outputs]


def camera_topics(bag: Bag, options: SourceOptions) -> list[str]:
    if not any(bag.counts.values()):
        raise SourceError(f"{bag.path} is empty: it holds no messages")
    topics = [bag.image_topic(options.topic)] if options.topic else other_image_topics(bag, options)
    if not topics:
        kind = "camera" if bag.image_topics else "image"
        raise SourceError(f"{bag.path} has no {kind} topic. {bag.describe()}")
    cameras = [topic for topic in topics if not holds_depth(bag, topic)]
    if not cameras:
        raise SourceError(
            f"{', '.join(topics)}: a depth image cannot be segmented; use a colour or mono camera"
        )
    masks = [topic for topic in cameras if _LABEL_LIKE.search(topic)]
    plain = [topic for topic in cameras if topic not in masks]
    if plain and masks:
        _say_once(f"{masks[0]} is taken for labels, which --label-topic reads, and no camera")
    return plain or cameras


def camera_topic(bag: Bag, options: SourceOptions) -> str:
    cameras = camera_topics(bag, options)
    if len(cameras) > 1:
        raise SourceError(
            f"{bag.path} has several camera topics; choose one with --topic: {', '.join(cameras)}"
        )
    return cameras[0]


class BagLabels:
    """The label topic, as class ids by stamp."""

    def __init__(self, bag: Bag, options: SourceOptions) -> None:
        assert options.label_topic is not None
        self.topic = bag.image_topic(options.label_topic)
        self.messages = ByStamp(bag, self.topic)
        self._reader = options.label_reader()
        self.grouping, self.unmatched = self._reader.grouping, 0
        some = sorted(self.messages.stamps)[:: len(self.messages.stamps) // 12 + 1]
        self._reader.settle([self.read(stamp) for stamp in some], self.topic)

    def read(self, stamp: int) -> np.ndarray:
        message, name = self.messages[stamp], f"{self.topic} at {stamp / NANOSECONDS:.3f} s"
        try:
            if not hasattr(message, "encoding"):
                if bytes(message.data[:2]) == b"\xff\xd8":
                    raise FrameError("JPEG changes pixel values; record labels raw or as PNG")
                picture = decode_pixels(bytes(message.data))
                picture = picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)
            elif message.encoding.lower() in _ID_TYPES:
                picture = read_pixels(message, _ID_TYPES[message.encoding.lower()])[..., 0]
            else:
                picture = decode_message(message)
        except FrameError as error:
            raise SourceError(f"cannot read the labels on {name}: {error}") from error
        return self._reader.convert(picture, name)


def open_bag(bag: Bag, options: SourceOptions) -> Source:
    if options.labels:
        raise SourceError(f"{bag.path} is a bag, whose labels come from --label-topic, not --labels")
    topic = camera_topic(bag, options)
    labels = BagLabels(bag, options) if options.label_topic and options.classes else None
    times = [raw.recorded_ns for raw in islice(bag.read(topic), _RATE_FRAMES)]
    steps = [later - earlier for earlier, later in pairwise(times) if later > earlier]
    rate = NANOSECONDS / float(np.median(steps)) if steps else DEFAULT_RATE
    roles = find_companions(bag, topic, options, other_image_topics(bag, options))
    read = partial(_frames, bag, topic, roles, labels, options.bit_depth)
    return Source(
        str(bag.path),
        read,
        bag.counts[topic],
        options.rate or rate,
        topic=topic,
        roles=tuple(roles.values()),
        grouping=labels.grouping if labels else None,
        unmatched_labels=lambda: labels.unmatched if labels else 0,
    )


def _refuse(error: FrameError) -> np.ndarray:
    raise error


def _frames(
    bag: Bag, topic: str, roles: dict[str, str], labels: BagLabels | None, bit_depth: int, listener: Listener
) -> Iterator[Frame]:
    unmatched = set(labels.messages.stamps if labels else ())
    last = None
    for index, raw in enumerate(accompanied(bag, topic, roles, listener)):
        name = f"{index:06d}"
        try:
            message = bag.parse(topic, raw)
        except FrameError as error:
            yield Frame(index, name, raw.recorded_ns, "", partial(_refuse, error), None, raw.recorded_ns)
            continue
        stamp = stamp_ns(message)
        truth = None
        if labels and stamp in labels.messages:
            if stamp == last:
                raise SourceError(f"frames on {topic} share a stamp, so labels cannot be matched to them")
            truth = partial(labels.read, stamp)
        unmatched.discard(last := stamp)
        rgb = partial(decode_message, message, bit_depth)
        yield Frame(index, name, stamp, message.header.frame_id, rgb, truth, raw.recorded_ns)
    if labels and unmatched:
        if len(unmatched) == len(labels.messages.stamps):
            raise SourceError(f"no label on {labels.topic} has the header stamp of a frame on {topic}")
        labels.unmatched = len(unmatched)
        _log.warning(f"{len(unmatched)} labels on {labels.topic} have no frame with their stamp")
