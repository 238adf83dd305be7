"""The node's side of the geometry: what all cameras share, and what is said when one of them fails."""

from __future__ import annotations

import threading
from dataclasses import replace
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from dbnn_ros.costmap.builder import CostmapBuilder
from dbnn_ros.costmap.limit import Limit
from dbnn_ros.costmap.update import CostmapUpdate
from dbnn_ros.outputs.registry import metrics
from dbnn_ros.ros.graph import misaddressed
from dbnn_ros.ros.messages import LATCHED, ROS, is_installed, message_class
from dbnn_ros.ros.parameters import Parameters
from dbnn_ros.ros.ranging import TfListener
from dbnn_ros.settings.geometry import GeometrySettings

_PAUSE = 0.15
"""Seconds with no frame after which the speed limit is lowered for its age."""
_SILENCE = 2.0
"""Seconds with no frame after which the limit is a stop, however long ``stale_after`` lets the status wait.
"""


class CostmapPublisher:
    """The worker's thread alone touches the builder. The executor's reports silence from the last update,
    and leaves word for the worker. One lock covers every publication, so an older limit never follows a
    newer one.
    """

    def __init__(self, node: Node, parameters: Parameters, cameras: int) -> None:
        self._node, self._parameters = node, parameters
        self._builder, self._lock = CostmapBuilder(parameters.geometry, cameras), threading.RLock()
        self._blank = self._builder.fault(0, "no frame yet", parameters.geometry)
        self._faults: dict[int, str] = {}
        self._reset_wanted = False
        self.tf = TfListener(node)
        self._outputs = {name: output for name, output in metrics().items() if output.shared}
        self._publishers = {}
        for name, output in self._outputs.items():
            if is_installed(output.kind):
                kind, profile = message_class(output.kind), LATCHED if output.latched else 10
                self._publishers[name] = node.create_publisher(kind, f"~/{name}", profile)
            else:
                package = output.kind.partition("/")[0]
                node.get_logger().info(f"{package} is not installed, so ~/{name} is off")
        self._last: tuple[CostmapUpdate, Header, float] | None = None
        self._heartbeat = node.create_publisher(PointCloud2, "~/heartbeat", 1)
        self._other_limit, self._other_limits = 0.0, None
        if (topic := parameters.node.speed_limit_input) and "speed_limit" in self._publishers:
            kind = message_class(self._outputs["speed_limit"].kind)
            self._other_limits = node.create_subscription(kind, topic, self._hear_limit, 10)

    def _hear_limit(self, message: Any) -> None:
        """Another node's limit, such as a speed filter's. As in Nav2 it never expires, and 0 is none."""
        with self._lock:
            top = (self._last[0] if self._last else self._blank).settings.max_speed
            self._other_limit = message.speed_limit * (top / 100 if message.percentage else 1)

    def beat(self) -> None:
        """An empty cloud, whose absence tells Nav2's collision monitor that the node has died."""
        if self._heartbeat.get_subscription_count():
            header = ROS.now(self._node, self._parameters.geometry.base_frame)
            self._heartbeat.publish(ROS.cloud(header, np.empty((3, 0))))

    @property
    def wanted(self) -> bool:
        return any(publisher.get_subscription_count() for publisher in self._publishers.values())

    def warning(self, settings: GeometrySettings) -> str:
        publisher = self._publishers.get("speed_limit")
        if publisher and (problem := misaddressed(self._node, publisher.topic_name)):
            return problem
        if settings.max_speed or not (publisher and publisher.get_subscription_count()):
            return ""
        return "max_speed is not set, so ~/speed_limit says 'no limit' unless it is under a speed just driven"

    def caught_up(self) -> CostmapBuilder:
        """The builder, once it has heard of the faults and resets since the last frame."""
        with self._lock:
            if self._reset_wanted:
                self._builder.reset()
            for camera, problem in self._faults.items():
                self._builder.fault(camera, problem, self._blank.settings)
            self._faults, self._reset_wanted = {}, False
        return self._builder

    def publish(self, update: CostmapUpdate, header: Header, age: float) -> CostmapUpdate:
        """``age`` is the picture's. Returns the update with its age."""
        with self._lock:
            update = shared = replace(update, age=update.age + max(age, 0))
            for camera, problem in self._faults.items():  # They came while the frame was worked on.
                shared = shared.without(camera, problem)
            self._publish(shared, header)
        return replace(update, limit=shared.limit)

    def fault(self, camera: int, problem: str, header: Header) -> None:
        """A camera has gone silent or wrong, with no frame to say so."""
        with self._lock:
            self._faults[camera] = problem
            self._publish((self._last[0] if self._last else self._blank).without(camera, problem), header)

    def tick(self, seconds: float) -> None:
        """Between frames the robot drives on, and the last limit would never expire."""
        with self._lock:
            if self._last:
                update, header, waited = self._last
                self._last = update, header, waited + seconds
                if waited + seconds > _SILENCE:
                    update = replace(update, limit=Limit(0.0, "no frame"))
                if waited + seconds > _PAUSE:
                    self._send("speed_limit", replace(update, age=update.age + waited + seconds), header)

    def reset(self) -> None:
        with self._lock:
            self._reset_wanted = True

    def _publish(self, update: CostmapUpdate, header: Header) -> None:
        self._last = update, header, 0.0
        for name in self._publishers:
            self._send(name, update, header)

    def _send(self, name: str, update: CostmapUpdate, header: Header) -> None:
        publisher = self._publishers.get(name)
        if publisher and publisher.get_subscription_count():
            update = replace(update, other_limit=self._other_limit)
            publisher.publish(self._outputs[name].build(ROS, header, update))

    def close(self) -> None:
        if self._other_limits:
            self._node.destroy_subscription(self._other_limits)
