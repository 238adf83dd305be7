"""Writes a ROS 2 bag as one MCAP file, with no ROS installed."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from mcap.writer import Writer
from rosbags.typesys import get_types_from_msg

from dbnn_ros.io.bags import typestore
from dbnn_ros.io.frames import NANOSECONDS

_LABEL_TYPES = {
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


def message(kind: str, **fields: Any) -> Any:
    """A message of a type such as ``std_msgs/msg/String``."""
    store = typestore()
    if kind in _LABEL_TYPES and kind not in store.types:
        for name, definition in _LABEL_TYPES.items():
            store.register(get_types_from_msg(definition, name))
    return store.types[kind](**fields)


def header(stamp_ns: int, frame_id: str) -> Any:
    sec, nanosec = divmod(stamp_ns, NANOSECONDS)
    stamp = message("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)
    return message("std_msgs/msg/Header", stamp=stamp, frame_id=frame_id)


def image(head: Any, pixels: np.ndarray, encoding: str) -> Any:
    data = np.ascontiguousarray(pixels).reshape(-1).view(np.uint8)
    height, width = pixels.shape[:2]
    shape = {"height": height, "width": width, "step": len(data) // height}
    return message(
        "sensor_msgs/msg/Image", header=head, encoding=encoding, is_bigendian=0, data=data, **shape
    )


def status(head: Any, name: str, level: int, text: str, values: Mapping[str, str]) -> Any:
    pairs = [message("diagnostic_msgs/msg/KeyValue", key=key, value=value) for key, value in values.items()]
    entry = message(
        "diagnostic_msgs/msg/DiagnosticStatus",
        level=level,
        name=name,
        message=text,
        hardware_id=head.frame_id,
        values=pairs,
    )
    return message("diagnostic_msgs/msg/DiagnosticArray", header=head, status=[entry])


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
