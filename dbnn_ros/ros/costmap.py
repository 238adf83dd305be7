"""The node's side of the geometry: what all cameras share, and what is said when one of them fails."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from typing import Any

from rclpy.node import Node
from std_msgs.msg import Header

from dbnn_ros.costmap.costs import CostTable
from dbnn_ros.costmap.surroundings import SensorBuffer
from dbnn_ros.costmap.survey import CostmapBuilder, CostmapUpdate
from dbnn_ros.prediction import Prediction
from dbnn_ros.ros.messages import LATCHED, ROS, is_installed, message_class, qos
from dbnn_ros.ros.outputs.registry import metrics
from dbnn_ros.ros.parameters import Parameters
from dbnn_ros.ros.ranging import TfListener
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.util.conventions import TF_MESSAGE, stamp_ns

_PAUSE = 0.15
"""Seconds with no frame after which the speed limit is lowered for its age."""

Place = tuple[str, SensorBuffer]
"""A camera's name, and what other topics say about it."""


class CostmapPublisher:
    """The worker's thread surveys frames, and the executor's reports silence. One lock covers each with its
    publication, so that an older limit never follows a newer one.
    """

    def __init__(self, node: Node, parameters: Parameters, cameras: int) -> None:
        self._node, self._parameters = node, parameters
        self._surveyor, self._lock = CostmapBuilder(parameters.geometry, cameras), threading.RLock()
        self.tf = TfListener(node)
        self._outputs = {name: output for name, output in metrics().items() if output.shared}
        self._publishers = {}
        for name, output in self._outputs.items():
            if is_installed(output.kind):
                profile = LATCHED if output.latched else qos("reliable", 10)
                self._publishers[name] = node.create_publisher(
                    message_class(output.kind), f"~/{name}", profile
                )
            else:
                node.get_logger().info(
                    f"{output.kind.partition('/')[0]} is not installed, so ~/{name} is off"
                )
        self._last: tuple[CostmapUpdate, Header, float] | None = None

    @property
    def wanted(self) -> bool:
        return any(publisher.get_subscription_count() for publisher in self._publishers.values())

    def survey(
        self,
        camera: int,
        prediction: Prediction,
        header: Header,
        taken: float,
        place: Place,
        segmenter: Segmenter,
    ) -> CostmapUpdate:
        """``taken`` is when the picture was, on the steady clock. The shared outputs are published here."""
        name, surroundings = place
        settings = self._parameters.geometry_for(name)
        table = CostTable.of(segmenter.classes, segmenter.policy.safe, settings)
        with self._lock:
            survey = self._surveyor.update(
                camera, prediction, stamp_ns(header), header.frame_id, surroundings, table, settings
            )
            survey = replace(survey, age=survey.age + time.monotonic() - taken)
            if "TF has no way" in survey.problem and not is_installed(TF_MESSAGE):
                survey = replace(
                    survey, problem="TF needs tf2_msgs, which is not installed; or set camera_height"
                )
            self._publish(survey, header)
        return survey

    def fault(self, camera: int, problem: str, header: Header, place: Place) -> None:
        """A camera has gone silent or wrong, with no frame to say so."""
        name, surroundings = place
        with self._lock:
            self._publish(
                self._surveyor.fault(
                    camera, problem, None, surroundings, self._parameters.geometry_for(name)
                ),
                header,
            )

    def tick(self, seconds: float) -> None:
        """Between frames the robot drives on, and the last limit would never expire."""
        with self._lock:
            if self._last:
                survey, header, waited = self._last
                self._last = survey, header, waited + seconds
                if waited + seconds > _PAUSE:
                    self._send("speed_limit", replace(survey, age=survey.age + waited + seconds), header)

    def reset(self) -> None:
        with self._lock:
            self._surveyor.reset()

    def _publish(self, survey: CostmapUpdate, header: Header) -> None:
        self._last = survey, header, 0.0
        for name in self._publishers:
            self._send(name, survey, header)

    def _send(self, name: str, survey: CostmapUpdate, header: Header) -> None:
        publisher: Any = self._publishers.get(name)
        if publisher and publisher.get_subscription_count():
            publisher.publish(self._outputs[name].build(ROS, header, survey))

    def close(self) -> None:
        self.tf.listen(False)
        while self._publishers:
            self._node.destroy_publisher(self._publishers.popitem()[1])
