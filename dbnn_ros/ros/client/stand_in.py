"""Plays frames to a running node as a camera would, and collects its answers."""

from __future__ import annotations

import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image
from std_msgs.msg import String

from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.data.recordings.bags import typestore
from dbnn_ros.data.recordings.frames import Frame
from dbnn_ros.images.codec import read_output
from dbnn_ros.ros.environment import large_image_profile
from dbnn_ros.ros.messages import LATCHED, ROS, is_installed, message_class
from dbnn_ros.util.conventions import TF_MESSAGE, is_rectified
from dbnn_ros.util.errors import DbnnError

_log = logging.getLogger(__name__)


class Answer(NamedTuple):
    images: dict[str, np.ndarray]
    status: dict[str, str]
    seconds: float


class StandIn:
    """``check`` is called while waiting, and may raise. ``camera`` is its name in the node, if it has one."""

    def __init__(
        self, topic: str, node: str, outputs: Sequence[str], check: Callable[[], None], camera: str = ""
    ) -> None:
        self.node = rclpy.create_node(f"dbnn_player_{camera}".rstrip("_"))
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._name, self._check = f"{node}/{camera}".rstrip("/"), check
        self._namespace = node.rpartition("/")[0]
        self._companions: dict[str, Any] = {}
        self._static: dict[str, Any] = {}
        self._outputs: list[str] = []
        self._camera = self.node.create_publisher(Image, topic, 5)
        self._images: dict[str, Image] = {}
        self._status: dict[str, str] = {}
        self.model_info: dict[str, Any] = {}
        self.listen(outputs)
        self.node.create_subscription(DiagnosticArray, f"{self._name}/status", self._on_status, 50)
        self.node.create_subscription(String, f"{node}/model_info", self._on_info, LATCHED)

    def listen(self, outputs: Sequence[str]) -> None:
        """From now on, an answer includes these images."""
        self._outputs += outputs
        for name in outputs:
            keep = partial(self._images.__setitem__, name)
            self.node.create_subscription(Image, f"{self._name}/{name}", keep, 5)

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

    def stop_publishing(self) -> None:
        """Leave the topic to a camera of the caller's own."""
        self.node.destroy_publisher(self._camera)

    def relay(self, role: str, message: Any, topic: str = "") -> None:
        """Publish a source's CameraInfo, depth, cloud or TF, beside the camera's topic or on TF's own.

        If the source's own ``topic`` is rectified, the calibration says so, since our topic's name does not.
        """
        if role == "camera_info" and is_rectified(topic) and (info := BAG.as_ros2(message)).p[0]:
            k = info.p.reshape(3, 4)[:, :3].ravel()
            message = replace(info, k=k, d=np.zeros(5), r=np.eye(3).ravel(), distortion_model="plumb_bob")
        kind = message.__msgtype__
        if role not in self._companions:
            self._companions[role] = self._open_companion(role, kind)
        if self._companions[role] is None:
            return
        if role == "tf_static":  # Only the last message is latched, so it must hold them all.
            self._static |= {item.child_frame_id: item for item in message.transforms}
            message = replace(message, transforms=list(self._static.values()))
        self._companions[role].publish(bytes(typestore().serialize_cdr(BAG.as_ros2(message), kind)))

    def _open_companion(self, role: str, kind: str) -> Any:
        if not is_installed(kind):
            _log.warning(f"{kind.partition('/')[0]} is not installed, so the source's {role} is not played")
            return None
        topic = f"/{role}" if kind == TF_MESSAGE else f"{self._camera.topic_name.rpartition('/')[0]}/{role}"
        if role == "odom":  # All of a node's cameras share it.
            topic = f"{self._namespace}/odom"
        profile = LATCHED if role == "tf_static" else 100
        publisher = self.node.create_publisher(message_class(kind), topic, profile)
        self.wait(publisher.get_subscription_count, 1.0)  # The node may not want it.
        self.wait(lambda: False, 0.1)
        return publisher

    def send(self, frame: Frame, rgb: np.ndarray) -> Image:
        message = ROS.image(ROS.header(frame.stamp_ns, frame.frame_id), rgb, "rgb8")
        self._camera.publish(message)
        return message

    def exchange(self, frame: Frame, rgb: np.ndarray) -> Answer:
        """Send a frame and wait for its results. One that discovery lost is sent again."""
        for _ in range(5):  # On a busy machine, discovery alone can outlast several tries.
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
        return all(
            name in self._images and self._images[name].header.stamp == header.stamp for name in self._outputs
        )


@contextmanager
def open_stand_in(
    topic: str = "/image",
    node: str = "/dbnn",
    outputs: Sequence[str] = (),
    check: Callable[[], None] | None = None,
    camera: str = "",
) -> Iterator[StandIn]:
    os.environ.update(large_image_profile(os.environ))
    with ExitStack() as stack:
        if not rclpy.ok():  # Or another camera's stand-in has done so.
            rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
            stack.callback(rclpy.try_shutdown)
        stand_in = StandIn(topic, node, outputs, check or (lambda: None), camera)
        stack.callback(stand_in.node.destroy_node)
        yield stand_in
