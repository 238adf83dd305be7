"""Plays frames to a running node as a camera would, and collects its answers."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image
from std_msgs.msg import String

from dbnn_ros.errors import DbnnError
from dbnn_ros.images.codec import read_output
from dbnn_ros.recordings.frames import Frame
from dbnn_ros.ros import messages
from dbnn_ros.ros.environment import large_image_profile
from dbnn_ros.ros.messages import ROS


class Answer(NamedTuple):
    images: dict[str, np.ndarray]
    status: dict[str, str]
    seconds: float


class StandIn:
    """``check`` is called while waiting, and may raise."""

    def __init__(self, topic: str, node: str, outputs: Sequence[str], check: Callable[[], None]) -> None:
        self.node = rclpy.create_node("dbnn_player")
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._name, self._check = node, check
        self._outputs: list[str] = []
        self._camera = self.node.create_publisher(Image, topic, 5)
        self._images: dict[str, Image] = {}
        self._status: dict[str, str] = {}
        self.model_info: dict[str, Any] = {}
        self.listen(outputs)
        self.node.create_subscription(DiagnosticArray, f"{node}/status", self._on_status, 50)
        self.node.create_subscription(String, f"{node}/model_info", self._on_info, messages.LATCHED)

    def listen(self, outputs: Sequence[str]) -> None:
        """From now on, an answer includes these images."""
        self._outputs += outputs
        for name in outputs:
            self.node.create_subscription(
                Image, f"{self._name}/{name}", partial(self._images.__setitem__, name), 5
            )

    def _on_info(self, message: String) -> None:
        self.model_info = json.loads(message.data)

    def _on_status(self, message: DiagnosticArray) -> None:
        self._status = {pair.key: pair.value for pair in message.status[0].values}

    def wait(self, done: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            self._check()
            self._executor.spin_once(timeout_sec=min(left, 0.1))
        return True

    def wait_for_node(self, seconds: float = 180) -> None:
        if not self.wait(
            lambda: self._camera.get_subscription_count() and self._status and self.model_info, seconds
        ):
            raise DbnnError(f"no active node took up {self._camera.topic_name} within {seconds:g} s")

    def wait_for_subscriber(self) -> None:
        self.wait(self._camera.get_subscription_count, float("inf"))
        self.wait(lambda: False, 0.3)  # The other side may match a moment later.

    def send(self, frame: Frame, rgb: np.ndarray) -> Image:
        message = ROS.image(ROS.header(frame.stamp_ns, frame.frame_id), rgb, "rgb8")
        self._camera.publish(message)
        return message

    def exchange(self, frame: Frame, rgb: np.ndarray) -> Answer:
        """Send a frame and wait for its results. One that discovery lost is sent again."""
        for _ in range(3):
            self._images.clear()
            before, start = int(self._status.get("published", 0)), time.perf_counter()
            header = self.send(frame, rgb).header
            published = self.wait(lambda: int(self._status.get("published", 0)) > before, 60)  # noqa: B023
            if published and self.wait(lambda: self._has_all(header), 5):  # noqa: B023
                seconds = time.perf_counter() - start
                images = {name: read_output(image) for name, image in self._images.items()}
                return Answer(images, self._status, seconds)
        raise DbnnError(f"the node gave no result for frame {frame.index}")

    def _has_all(self, header: Any) -> bool:
        return all(name in self._images and self._images[name].header == header for name in self._outputs)


@contextmanager
def open_stand_in(
    topic: str = "/image",
    node: str = "/dbnn",
    outputs: Sequence[str] = (),
    check: Callable[[], None] | None = None,
) -> Iterator[StandIn]:
    os.environ.update(large_image_profile(os.environ))
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        stand_in = StandIn(topic, node, outputs, check or (lambda: None))
        try:
            yield stand_in
        finally:
            stand_in.node.destroy_node()
    finally:
        rclpy.try_shutdown()
