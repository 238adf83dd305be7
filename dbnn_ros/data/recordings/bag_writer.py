"""Writes a ROS 2 bag as one MCAP file, with no ROS installed."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import yaml
from mcap.writer import Writer
from rosbags.interfaces import Nodetype
from rosbags.typesys import get_types_from_msg

from dbnn_ros.data.recordings.bags import typestore
from dbnn_ros.outputs.messages import Messages

_OTHER_TYPES = {
    "nav2_msgs/msg/SpeedLimit": "std_msgs/Header header\nbool percentage\nfloat64 speed_limit",
    "vision_msgs/msg/VisionClass": "uint16 class_id\nstring class_name",
    "vision_msgs/msg/LabelInfo": (
        "std_msgs/Header header\nvision_msgs/VisionClass[] class_map\nfloat32 threshold"
    ),
}

# Reliable and transient local, in the numeric form that every rosbag2 release reads.
_FOREVER = {"sec": 9223372036, "nsec": 854775807}
_LATCHED = {"history": 1, "depth": 1, "reliability": 1, "durability": 1, "liveliness": 1}
_LATCHED_QOS = yaml.safe_dump(
    [
        _LATCHED
        | {key: dict(_FOREVER) for key in ("deadline", "lifespan", "liveliness_lease_duration")}
        | {"avoid_ros_namespace_conventions": False}
    ]
)


class BagMessages(Messages):
    def make(self, kind: str, **fields: Any) -> Any:
        store = typestore()
        if kind in _OTHER_TYPES and kind not in store.types:
            for name, definition in _OTHER_TYPES.items():
                store.register(get_types_from_msg(definition, name))
        omitted = {name: self._empty(*form) for name, form in store.fielddefs[kind][1] if name not in fields}
        return store.types[kind](**fields, **omitted)

    def _empty(self, node: Nodetype, details: Any) -> Any:
        """The value of a field that is left out, as in rclpy."""
        if node == Nodetype.NAME:
            return self.make(details)
        if node == Nodetype.BASE:
            return "" if details[0] == "string" else 0
        return [] if details[0][0] == Nodetype.NAME else np.zeros(details[1], details[0][1][0])

    def as_ros2(self, value: Any) -> Any:
        """A message of either ROS as one of ROS 2, with no ``seq`` in its headers and no capitals."""
        if isinstance(value, list):
            return [self.as_ros2(item) for item in value]
        if not hasattr(value, "__msgtype__"):
            return value
        names = [name for name, _ in typestore().fielddefs[value.__msgtype__][1]]
        found = {name: getattr(value, name if hasattr(value, name) else name.upper()) for name in names}
        return self.make(value.__msgtype__, **{name: self.as_ros2(part) for name, part in found.items()})

    def sequence(self, values: np.ndarray) -> np.ndarray:
        return values

    def byte(self, value: int) -> int:
        return value


BAG = BagMessages()


class BagWriter:
    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._writer = Writer(self._file)
        self._writer.start(profile="ros2", library="dbnn_ros")
        self._schemas: dict[str, int] = {}
        self._channels: dict[str, int] = {}

    def write(self, topic: str, content: Any, recorded_ns: int, latched: bool = False) -> None:
        kind, store = content.__msgtype__, typestore()
        if kind not in self._schemas:
            definition = store.generate_msgdef(kind, ros_version=2)[0]
            self._schemas[kind] = self._writer.register_schema(kind, "ros2msg", definition.encode())
        if topic not in self._channels:
            qos = {"offered_qos_profiles": _LATCHED_QOS if latched else ""}
            self._channels[topic] = self._writer.register_channel(topic, "cdr", self._schemas[kind], qos)
        data = bytes(store.serialize_cdr(content, kind))
        self._writer.add_message(self._channels[topic], recorded_ns, data, recorded_ns)

    def close(self) -> None:
        with self._file:
            self._writer.finish()
