#!/usr/bin/env python3
"""Lowers a speed limit as the road ahead grows hazardous or unknown, and stops without results.

    python3 speed_limit.py    # publishes /speed_limit/top_speed, a Float32 in m/s

This shows how to read the node's images; it is no safety function, and Nav2 cannot read its topic.
For Nav2, use the node's own ~/speed_limit.
"""

import time
from contextlib import suppress

import rclpy
from cv_bridge import CvBridge
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Float32

TOP_SPEED = 4.0  # m/s
CLEAR, BLOCKED = 0.03, 0.15  # Mean hazard ahead at which we start to slow, and at which we stop.
STALE_AFTER = 1.0  # seconds


class SpeedLimit(Node):
    def __init__(self) -> None:
        super().__init__("speed_limit")
        self._bridge = CvBridge()
        self._limit, self._seen_at = 0.0, 0.0
        self._publisher = self.create_publisher(
            Float32, "~/top_speed", 1
        )  # Not speed_limit, which is Nav2's.
        self.create_subscription(Image, "dbnn/hazard", self._on_hazard, 1)
        self.create_subscription(DiagnosticArray, "dbnn/status", self._on_status, 10)
        self.create_timer(0.1, self._publish)

    def _on_hazard(self, message: Image) -> None:
        hazard = self._bridge.imgmsg_to_cv2(message)  # mono8; unknown pixels are 255
        height, width = hazard.shape
        ahead = hazard[int(0.58 * height) : int(0.85 * height), int(0.42 * width) : int(0.58 * width)]
        free = (BLOCKED - float(ahead.mean()) / 255) / (BLOCKED - CLEAR)
        self._limit, self._seen_at = TOP_SPEED * min(max(free, 0.0), 1.0), time.monotonic()
        self._publish()

    def _on_status(self, message: DiagnosticArray) -> None:
        if message.status[0].level == DiagnosticStatus.ERROR:
            self._limit = 0.0

    def _publish(self) -> None:
        # A dead node sends no error, so the age of the last result is checked here too.
        fresh = time.monotonic() - self._seen_at < STALE_AFTER
        self._publisher.publish(Float32(data=self._limit if fresh else 0.0))


if __name__ == "__main__":
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(SpeedLimit())
