"""What ROS does by convention: types, stamps, and where a camera publishes its calibration."""

from __future__ import annotations

import re
from typing import Any

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
TF_MESSAGE = "tf2_msgs/msg/TFMessage"
CAMERA_INFO, ODOMETRY = "sensor_msgs/msg/CameraInfo", "nav_msgs/msg/Odometry"
RANGING = {
    "depth": IMAGE_TYPES,
    "points": ("sensor_msgs/msg/PointCloud2",),
    "scan": ("sensor_msgs/msg/LaserScan",),
}
"""The inputs that measure distance, and their types."""
NANOSECONDS = 1_000_000_000


def stamp_ns(message: Any) -> int:
    """The stamp in a header, or in a message's header."""
    stamp = getattr(message, "header", message).stamp
    return int(stamp.sec) * NANOSECONDS + int(stamp.nanosec)


def info_topic_beside(image_topic: str) -> str:
    return "/".join([*image_topic.removesuffix("/compressed").split("/")[:-1], "camera_info"])


def measures_range(kind: str) -> bool:
    """Whether this is a range sensor's type, as its name suggests. A lidar's own type is among them."""
    return bool(re.search(r"(?i)PointCloud|LaserScan|/Range$|livox|velodyne|ouster|lidar", kind))


def is_rectified(image_topic: str) -> bool:
    """By ROS's own names, such as image_rect_color. color_corrected and unrectified are not."""
    return bool(re.search(r"(?<![a-z])rect(ified)?(?![a-z])", image_topic, re.IGNORECASE))
