"""One camera's publishers."""

from __future__ import annotations

import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node
from std_msgs.msg import Header

from dbnn_ros.outputs.registry import Output, Picture, metrics
from dbnn_ros.outputs.status import Status
from dbnn_ros.pipeline import Result
from dbnn_ros.ros.congestion import Congestion
from dbnn_ros.ros.messages import ROS, message_class, qos
from dbnn_ros.settings import NodeSettings


def diagnostic_name(node: Node) -> str:
    """With its namespace, since every node shares /diagnostics and entries of one name replace each other."""
    return str(node.get_fully_qualified_name()).lstrip("/")


class Publishers:
    def __init__(self, node: Node, prefix: str, outputs: dict[str, Output], settings: NodeSettings) -> None:
        self._outputs = {name: output for name, output in outputs.items() if not output.shared}
        self._name = f"{node.get_name()}/{prefix}".rstrip("/")
        self.diagnostic_name = f"{diagnostic_name(node)}/{prefix}".rstrip("/")
        profile = qos(settings.output_reliability, settings.output_depth)
        self._publishers = {
            name: node.create_publisher(message_class(output.kind), f"~/{prefix}{name}", profile)
            for name, output in self._outputs.items()
        }
        self._congestion = Congestion()
        self._status = node.create_publisher(DiagnosticArray, f"~/{prefix}status", 50)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    @property
    def wants_geometry(self) -> bool:
        return any(self._publishers[name].get_subscription_count() for name in metrics(self._outputs))

    @property
    def warning(self) -> str:
        slow = ", ".join(self._congestion.resting)
        return slow and f"a subscriber of {slow} is frozen or gone, so what no planner needs is sent seldom"

    def build(self, header: Header, result: Result) -> dict[str, Any]:
        """The messages that have a subscriber, and no others."""
        counts = {name: publisher.get_subscription_count() for name, publisher in self._publishers.items()}
        chosen = self._congestion.choose(counts, time.monotonic())
        return {name: self._outputs[name].message(ROS, header, result) for name in chosen}

    def publish(self, built: dict[str, Any]) -> None:
        for name, message in built.items():
            if message is None:
                continue
            work, start = time.thread_time(), time.monotonic()
            self._publishers[name].publish(message)
            if isinstance(self._outputs[name], Picture):
                now = time.monotonic()
                self._congestion.sent(name, len(message.data), time.thread_time() - work, now - start, now)

    def publish_status(self, header: Header, status: Status) -> None:
        self._status.publish(ROS.status(header, self._name, status))

    def diagnose(self, header: Header, entry: DiagnosticStatus) -> None:
        self._diagnostics.publish(ROS.diagnostics(header, [entry]))
