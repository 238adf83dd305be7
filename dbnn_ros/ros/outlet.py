"""One camera's publishers."""

from __future__ import annotations

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from dbnn_ros.io.classes import Classes
from dbnn_ros.io.outputs import OUTPUTS
from dbnn_ros.io.resize import Size
from dbnn_ros.prediction import Prediction
from dbnn_ros.ros import messages
from dbnn_ros.settings import NodeSettings
from dbnn_ros.status import Status


class Outlet:
    def __init__(self, node: Node, prefix: str, classes: Classes, settings: NodeSettings) -> None:
        self._node, self._classes = node, classes
        self.name = f"{node.get_name()}/{prefix}".rstrip("/")
        qos = messages.qos(settings.output_reliability, settings.output_depth)
        self._images = {name: node.create_publisher(Image, f"~/{prefix}{name}", qos) for name in OUTPUTS}
        self._camera_info = node.create_publisher(CameraInfo, f"~/{prefix}camera_info", qos)
        self._status = node.create_publisher(DiagnosticArray, f"~/{prefix}status", 50)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def compute(self, rgb: np.ndarray, prediction: Prediction) -> dict[str, np.ndarray]:
        """The outputs that have a subscriber, and no others."""
        return {
            name: output.make(prediction, rgb, self._classes)
            for name, output in OUTPUTS.items()
            if self._images[name].get_subscription_count()
        }

    def publish(
        self, header: Header, outputs: dict[str, np.ndarray], info: CameraInfo | None, size: Size
    ) -> None:
        for name, pixels in outputs.items():
            self._images[name].publish(messages.image(header, pixels, OUTPUTS[name].encoding))
        if info and info.width and info.height and self._camera_info.get_subscription_count():
            self._camera_info.publish(messages.scaled_camera_info(info, header, size))

    def publish_status(self, header: Header, status: Status) -> None:
        entry = messages.diagnostic(self.name, header.frame_id, status)
        self._status.publish(DiagnosticArray(header=header, status=[entry]))

    def diagnose(self, header: Header, entry: DiagnosticStatus) -> None:
        self._diagnostics.publish(DiagnosticArray(header=header, status=[entry]))

    def close(self) -> None:
        for publisher in (*self._images.values(), self._camera_info, self._status, self._diagnostics):
            self._node.destroy_publisher(publisher)
