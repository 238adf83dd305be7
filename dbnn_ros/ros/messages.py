"""Builds ROS messages. Every field is cast, because rclpy serialises NumPy scalars as garbage."""

from __future__ import annotations

import array
import copy
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from dbnn_ros.io.frames import NANOSECONDS
from dbnn_ros.io.resize import Size
from dbnn_ros.status import Status

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def qos(reliability: str, depth: int) -> QoSProfile:
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy[reliability.upper()])


def header(stamp_ns: int, frame_id: str) -> Header:
    result = Header(frame_id=frame_id)
    result.stamp.sec, result.stamp.nanosec = divmod(int(stamp_ns), NANOSECONDS)
    return result


def image(head: Header, pixels: np.ndarray, encoding: str) -> Image:
    data = array.array("B")  # Any other container is checked byte by byte, 500 times slower.
    data.frombytes(np.ascontiguousarray(pixels).reshape(-1).view(np.uint8).data)
    height, width = pixels.shape[:2]
    return Image(
        header=head, height=height, width=width, encoding=encoding, step=len(data) // height, data=data
    )


def diagnostic(name: str, hardware_id: str, status: Status) -> DiagnosticStatus:
    return DiagnosticStatus(
        level=bytes([status.level]),
        name=name,
        message=status.message,
        hardware_id=hardware_id,
        values=[KeyValue(key=key, value=value) for key, value in status.pairs().items()],
    )


def label_info(head: Header, names: list[str], threshold: float) -> Any:
    from vision_msgs.msg import LabelInfo, VisionClass

    classes = [VisionClass(class_id=index, class_name=name) for index, name in enumerate(names)]
    return LabelInfo(header=head, class_map=classes, threshold=float(threshold))


def scaled_camera_info(info: CameraInfo, head: Header, size: Size) -> CameraInfo:
    """The calibration of the camera's picture at another size, with binning and ROI folded in."""
    roi = info.roi
    x_scale, y_scale = size[0] / (roi.width or info.width), size[1] / (roi.height or info.height)
    # Whole coordinates are pixel centres, so the picture's edge, at -0.5, is what stays put.
    x_shift, y_shift = (0.5 - roi.x_offset) * x_scale - 0.5, (0.5 - roi.y_offset) * y_scale - 0.5
    resize = np.array([[x_scale, 0, x_shift], [0, y_scale, y_shift], [0, 0, 1]])
    scaled = copy.deepcopy(info)
    scaled.header, (scaled.width, scaled.height) = head, size
    scaled.binning_x, scaled.binning_y, scaled.roi = 0, 0, type(roi)()
    scaled.k = (resize @ np.reshape(info.k, (3, 3))).ravel().tolist()
    scaled.p = (resize @ np.reshape(info.p, (3, 4))).ravel().tolist()
    return scaled
