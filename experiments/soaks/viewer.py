"""The rate of hazard at 720p and 10 Hz, while a viewer of every output runs, freezes, and is killed."""

from __future__ import annotations

import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import rclpy
from sensor_msgs.msg import Image

from dbnn_ros.bench.benchmark import rendered_drive, there_and_back
from dbnn_ros.images.resize import resize_picture
from dbnn_ros.outputs.registry import OUTPUTS
from dbnn_ros.ros.client.process import running_node
from dbnn_ros.ros.client.stand_in import open_stand_in
from dbnn_ros.ros.messages import ROS, is_installed, message_class

RATE, SECONDS = 10, 12


def view() -> None:
    rclpy.init()
    node = rclpy.create_node("viewer")
    for name, output in OUTPUTS.items():
        if is_installed(output.kind):
            node.create_subscription(message_class(output.kind), f"/dbnn/{name}", lambda _: None, 5, raw=True)
    with suppress(KeyboardInterrupt):
        rclpy.spin(node)


@contextmanager
def viewer() -> Iterator[subprocess.Popen[bytes]]:
    """A process that subscribes reliably to every output, as RViz does."""
    with subprocess.Popen([sys.executable, __file__]) as process:
        try:
            yield process
        finally:
            process.kill()


def viewer_rates(bundle: str, _: float) -> dict[str, Any]:
    clip = [resize_picture(rgb, (1280, 720)) for rgb in rendered_drive(20)]
    parameters = {"bundle": bundle, "camera_height": 1.5}
    with running_node(parameters) as node, open_stand_in(check=node.check) as stand_in, viewer() as process:
        heard: list[int] = []
        stand_in.node.create_subscription(Image, "/dbnn/hazard", lambda _: heard.append(1), 5, raw=True)
        camera = stand_in.node.create_publisher(Image, "/image", 5)
        stand_in.wait_for_node()
        stand_in.stop_publishing()
        rows = {}
        for state, number in (
            ("running", signal.SIGCONT),
            ("frozen", signal.SIGSTOP),
            ("killed", signal.SIGKILL),
        ):
            process.send_signal(number)
            heard.clear()
            start = time.monotonic()
            for count, index in enumerate(there_and_back(RATE * SECONDS, len(clip)), 1):
                camera.publish(ROS.image(ROS.header(time.time_ns(), "camera"), clip[index], "rgb8"))
                stand_in.wait(lambda: False, start + count / RATE - time.monotonic())
            rows[state] = {"hazard, Hz": len(heard) / (time.monotonic() - start)}
        return rows


if __name__ == "__main__":
    view()
