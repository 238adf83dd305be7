"""Subscriptions that only geometry needs. They exist only while an output in metres has a subscriber."""

from __future__ import annotations

from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from dbnn_ros.ros.messages import is_installed, message_class
from dbnn_ros.ros.subscriber import Subscriber
from dbnn_ros.sensors.buffer import SensorBuffer
from dbnn_ros.sensors.transforms import Transforms
from dbnn_ros.util.conventions import CAMERA_INFO, ODOMETRY, RANGING, TF_MESSAGE, info_topic_beside

_ALL_LATCHED = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class TfListener:
    """Reads the TF topics of the node's namespace, as Nav2 does, or the global ones if those are silent.

    While TF has no odometry, it reads the topic ``odom`` too.
    """

    def __init__(self, node: Node) -> None:
        why_empty = f"nothing has come on {' or '.join(map(node.resolve_topic_name, ('/tf', '/tf_static')))}"
        if not is_installed(TF_MESSAGE):
            why_empty = "TF needs tf2_msgs, which is not installed"
        self._node, self.transforms = node, Transforms(why_empty)
        self._subscriptions: list[Any] = []
        self._prefix = "/"
        self._odometry = Subscriber(node, "odom", self.transforms.add_odometry, (ODOMETRY,))

    def listen(self, wanted: bool, odom_frame: str = "odom") -> None:
        is_needed = self.transforms.stand_in_frame() or not self.transforms.knows(odom_frame)
        if wanted and is_needed and is_installed(ODOMETRY):
            self._odometry.follow()
        else:
            self._odometry.close()
        remapped = self._node.resolve_topic_name("/tf") != "/tf"
        own = wanted and not remapped and any(map(self._node.count_publishers, ("tf", "tf_static")))
        if own and self._node.get_namespace() != "/" and self._prefix:
            self._prefix = ""  # For good: the global tree may be another robot's.
            self.listen(False)
            self.transforms.clear()
        if wanted and not self._subscriptions and is_installed(TF_MESSAGE):
            self._subscribe("tf", QoSProfile(depth=100), static=False)
            self._subscribe("tf_static", _ALL_LATCHED, static=True)
        while not wanted and self._subscriptions:
            self._node.destroy_subscription(self._subscriptions.pop())

    def _subscribe(self, topic: str, profile: QoSProfile, static: bool) -> None:
        kind, add = message_class(TF_MESSAGE), partial(self.transforms.add_message, static=static)
        self._subscriptions.append(self._node.create_subscription(kind, self._prefix + topic, add, profile))


class RangingInputs:
    """One camera's range sensors. ``warnings`` names those that were remapped, and have no publisher."""

    def __init__(self, node: Node, prefix: str, sensors: SensorBuffer) -> None:
        self._sensors = sensors
        self.warnings: list[str] = []
        self._subscribers = {
            role: Subscriber(node, f"{prefix}{role}", partial(sensors.add, role), kinds)
            for role, kinds in RANGING.items()
        }
        depth = self._subscribers["depth"]
        info = info_topic_beside(depth.topic) if depth.is_remapped else f"{prefix}depth_info"
        self._depth_info = Subscriber(node, info, partial(sensors.add, "depth_info"), (CAMERA_INFO,))

    def listen(self, wanted: bool) -> None:
        if not wanted:
            self._sensors.forget_readings()
            for subscriber in (*self._subscribers.values(), self._depth_info):
                subscriber.close()
            self.warnings = []
            return
        if "depth" in self._sensors.expected:
            self._depth_info.follow()
        missing = []
        for role, subscriber in self._subscribers.items():
            subscriber.follow()
            if subscriber.has_publisher:
                self._sensors.expected.add(role)
            elif subscriber.is_remapped and role not in self._sensors.expected:
                missing.append(f"the camera works without the {role} input: {subscriber.why_silent()}")
        self.warnings = missing
