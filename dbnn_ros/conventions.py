"""What ROS does by convention: stamps, and where a camera publishes its calibration."""

from __future__ import annotations

from typing import Any

NANOSECONDS = 1_000_000_000


def stamp_ns(message: Any) -> int:
    """The stamp in a message's header."""
    return int(message.header.stamp.sec) * NANOSECONDS + int(message.header.stamp.nanosec)


def info_topic_beside(image_topic: str) -> str:
    return "/".join([*image_topic.removesuffix("/compressed").split("/")[:-1], "camera_info"])
