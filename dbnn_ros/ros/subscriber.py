"""A subscription that takes its type and reliability from whoever publishes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from rclpy.subscription import Subscription
from rclpy.utilities import get_rmw_implementation_identifier

from dbnn_ros.ros.environment import transport_advice
from dbnn_ros.ros.messages import message_class, qos
from dbnn_ros.util.conventions import CAMERA_INFO, IMAGE_TYPES

try:
    from rclpy.event_handler import SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import SubscriptionEventCallbacks

_PLAYERS = ("rosbag2_player", "dbnn_player")
_MOST_LOST = 0.08
_PASSES_INFO = hasattr(Subscription, "CallbackType")
"""Humble gives a callback only the message."""


class Subscriber:
    """A reliable subscriber gets nothing from a best-effort camera, and a best-effort one loses
    large images that a reliable camera would send again. So it follows the camera.

    Of a CameraInfo, it also gets one that a latching publisher sent before it was there.
    """

    def __init__(
        self, node: Node, topic: str, callback: Callable[[Any], None], kinds: tuple[str, ...] = IMAGE_TYPES
    ) -> None:
        self._node, self._name, self._callback, self._kinds = node, topic, callback, kinds
        self.topic: str = node.resolve_topic_name(topic)
        self.is_remapped: bool = self.topic != node.resolve_topic_name(topic, only_expand=True)
        self._form = (kinds[-1 if self.topic.endswith("/compressed") else 0], "reliable", False)
        self._subscription: Any = None
        self._publishers: list[Any] = []
        self._number = 0
        self._gaps: deque[int] = deque(maxlen=30)

    def follow(self, reliability: str = "auto") -> None:
        """Subscribe, or subscribe anew if the publishers have changed."""
        self._publishers = self._node.get_publishers_info_by_topic(self.topic)
        kind, matched, latched = self._form
        if cameras := self._sources:
            if kind not in [camera.topic_type for camera in cameras]:
                kind = cameras[0].topic_type
            matched = "best_effort" if any(map(_is_best_effort, cameras)) else "reliable"
            latched = kind == CAMERA_INFO and all(
                camera.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for camera in cameras
            )
        form = (kind, matched if reliability == "auto" else reliability, latched)
        if self._subscription is None or form != self._form:
            self.close()
            self._form = form
            callback = self._receive if _PASSES_INFO else self._callback
            events = SubscriptionEventCallbacks(use_default_callbacks=False)
            profile = qos(form[1], 5)
            if latched:
                profile.durability = DurabilityPolicy.TRANSIENT_LOCAL
            self._subscription = self._node.create_subscription(
                message_class(kind), self._name, callback, profile, event_callbacks=events
            )

    def _receive(self, message: Any, info: Any) -> None:
        """Gaps in the publisher's own numbering are messages that DDS lost."""
        number = info.get("publication_sequence_number")
        follows = number and self._number and number > self._number and len(self._sources) == 1
        self._gaps.append(number - self._number - 1 if follows else 0)
        self._number = number or 0
        self._callback(message)

    @property
    def _sources(self) -> list[Any]:
        return [publisher for publisher in self._publishers if publisher.topic_type in self._kinds]

    @property
    def is_replay(self) -> bool:
        return any(source.node_name.startswith(_PLAYERS) for source in self._sources)

    def warnings(self) -> Iterator[str]:
        if len(sources := self._sources) > 1:
            names = ", ".join(sorted(source.node_name for source in sources))
            yield f"{self.topic} has {len(sources)} publishers ({names}), whose frames are mixed"
        gaps = self._gaps.copy()
        if sum(map(bool, gaps)) > 1 and (share := sum(gaps) / (sum(gaps) + len(gaps))) > _MOST_LOST:
            advice = transport_advice(get_rmw_implementation_identifier())
            yield f"DDS loses {share:.0%} of the frames; {advice}"

    @property
    def has_publisher(self) -> bool:
        return bool(self._sources)

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription, self._number = None, 0

    def why_silent(self) -> str:
        """The likely cause of getting no frames, and its cure."""
        kinds = {publisher.topic_type for publisher in self._publishers}
        if not kinds:
            others = [
                name
                for name, types in self._node.get_topic_names_and_types()
                if set(types) & set(self._kinds)
                and not name.startswith(f"{self._node.get_fully_qualified_name()}/")
                and self._node.count_publishers(name)
            ]
            offer = f", perhaps to {', '.join(others[:4])}" if others else ""
            return f"nothing publishes {self.topic}; start the camera, or remap '{self._name}'{offer}"
        if not kinds & set(self._kinds):
            wanted = "an image topic" if self._kinds == IMAGE_TYPES else f"a topic of {self._kinds[0]}"
            return f"{self.topic} carries {', '.join(kinds)}; remap '{self._name}' to {wanted}"
        if self._form[1] == "reliable" and all(map(_is_best_effort, self._publishers)):
            return f"{self.topic} is best effort, and we ask for reliable; set input_reliability to auto"
        return (
            f"{self.topic} has a publisher, but no frames arrive. The camera has stopped, or DDS loses "
            f"large images: {transport_advice(get_rmw_implementation_identifier())}"
        )


def _is_best_effort(publisher: Any) -> bool:
    return bool(publisher.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT)
