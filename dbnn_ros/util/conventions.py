"""What ROS does by convention: types, stamps, and where a camera publishes its calibration."""

from __future__ import annotations

import re
from typing import Any

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
TF_MESSAGE = "tf2_msgs/msg/TFMessage"
NANOSECONDS = 1_000_000_000


def stamp_ns(message: Any) -> int:
    """The stamp in a header, or in a message's header."""
    stamp = getattr(message, "header", message).stamp
    return int(stamp.sec) * NANOSECONDS + int(stamp.nanosec)


def info_topic_beside(image_topic: str) -> str:
    return "/".join([*image_topic.removesuffix("/compressed").split("/")[:-1], "camera_info"])


def is_rectified(image_topic: str) -> bool:
    """By ROS's own names, such as image_rect_color. color_corrected and unrectified are not."""
    return bool(re.search(r"(?<![a-z])rect(ified)?(?![a-z])", image_topic, re.IGNORECASE))
