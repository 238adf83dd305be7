"""rclpy's side of ``outputs/messages.py``, and the QoS profiles."""

from __future__ import annotations

import array
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from dbnn_ros.outputs.messages import Messages

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def qos(reliability: str, depth: int) -> QoSProfile:
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy[reliability.upper()])


@cache
def message_class(kind: str) -> Any:
    package, _, name = kind.rpartition("/")
    return getattr(import_module(package.replace("/", ".")), name)


def is_installed(kind: str) -> bool:
    try:
        message_class(kind)
    except (ImportError, AttributeError):
        return False
    return True


class RosMessages(Messages):
    def make(self, kind: str, **fields: Any) -> Any:
        return message_class(kind)(**fields)

    def sequence(self, values: np.ndarray) -> Any:
        if values.itemsize > 1:
            return values.tolist()
        # Any other container is checked byte by byte, which is 500 times slower.
        data = array.array(values.dtype.char)
        data.frombytes(values.data)
        return data

    def byte(self, value: int) -> bytes:
        return bytes([value])

    def now(self, node: Node, frame_id: str = "") -> Any:
        """A header with the node's time."""
        return self.header(node.get_clock().now().nanoseconds, frame_id)


ROS = RosMessages()
