"""Feeds the real node two cameras, depth, a lidar and TF on loopback, and breaks one of them at a time.

The robot drives to and fro before the rendered street's crate, so ground past the crate is never free.
"""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from functools import partial
from typing import Any

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from nav_msgs.msg import OccupancyGrid
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from tf2_msgs.msg import TFMessage

from dbnn_ros.images.street.scene import Street
from dbnn_ros.ros.client.process import running_node
from dbnn_ros.ros.client.stand_in import StandIn, open_stand_in
from dbnn_ros.ros.messages import LATCHED, ROS
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.conventions import NANOSECONDS, stamp_ns
from dbnn_ros.util.memory import resident_mb

CAMERAS = {"left": 0.2, "right": -0.2}  # Metres to the left.
CRATE, PLACES, RATE, PHASE = 35.0, np.arange(25, 30, 0.125), 4, 20  # PHASE is in frames.
FAULTS = (
    *("TF stops", "TF is late", "a wild pose", "depth is zeros", "depth stops", "depth is in millimetres"),
    *("the cloud is empty", "the cloud stops", "a camera stops", "a camera lags", "a lens is covered"),
)
OPTICAL = Quaternion(x=-0.5, y=0.5, z=-0.5, w=0.5)


def link(stamp: int, parent: str, child: str, place: Vector3, turn: Quaternion) -> TransformStamped:
    pose = Transform(translation=place, rotation=turn)
    return TransformStamped(header=ROS.header(stamp, parent), child_frame_id=child, transform=pose)


class SensorSoak:
    def __init__(self, stand_in: StandIn) -> None:
        self._stand_in, self._street, node = stand_in, Street(), stand_in.node
        self._views = {
            name: [self._street.view((-left, place), 110) for place in PLACES]
            for name, left in CAMERAS.items()
        }
        kinds = {"image": Image, "camera_info": CameraInfo, "depth": Image, "points": PointCloud2}
        driver = rclpy.create_node("sensors")  # The node does not judge the age of a player's frames.
        self._out = {
            (name, topic): driver.create_publisher(kind, f"/{name}/{topic}", 5)
            for name in CAMERAS
            for topic, kind in kinds.items()
        }
        self._tf = driver.create_publisher(TFMessage, "/tf", 100)
        self._static = driver.create_publisher(TFMessage, "/tf_static", LATCHED)
        mounts = [
            link(0, "base_link", name, Vector3(y=left, z=Street.camera_height), OPTICAL)
            for name, left in CAMERAS.items()
        ]
        self._static.publish(TFMessage(transforms=mounts))
        for name in CAMERAS:
            node.create_subscription(
                DiagnosticArray, f"/dbnn/{name}/status", partial(self._on_status, name), 50
            )
        node.create_subscription(OccupancyGrid, "/dbnn/costmap", self._on_costmap, LATCHED)
        self._fault, self._gaps = "", dict[int, float]()
        self.status: dict[str, dict[str, str]] = {}
        self.events: Counter[str] = Counter()
        self.said: dict[str, Counter[str]] = defaultdict(Counter)

    def _on_status(self, name: str, message: DiagnosticArray) -> None:
        status = self.status[name] = {pair.key: pair.value for pair in message.status[0].values}
        level = "WARN" if message.status[0].level == b"\1" else ""
        self.said[self._fault or "no fault"][
            level if status["state"] == "ok" and level else status["state"]
        ] += 1
        if (gap := self._gaps.get(stamp_ns(message))) and "free_distance" in status:
            free = float(status["free_distance"])
            self.events["free past the crate"] += free > gap + 0.4  # A cell, and another camera's newer pose.
            if not self._fault:
                self.events["good results"] += 1
                self.events["good results free up to the crate"] += free > gap - 1

    def _on_costmap(self, message: OccupancyGrid) -> None:
        info = message.info
        column = int((CRATE + 0.3 - info.origin.position.x) / info.resolution)
        row = int((-0.3 - info.origin.position.y) / info.resolution)
        if message.header.frame_id == "odom" and 0 <= column < info.width:
            self.events["costmaps"] += 1
            self.events["free under the crate"] += int(message.data[row * info.width + column] == 0)

    def send(self, frame: int, fault: str) -> None:
        at = abs((frame + len(PLACES) - 1) % (2 * len(PLACES) - 2) - len(PLACES) + 1)
        self._fault, stamp = fault, time.time_ns()
        self._gaps[stamp] = CRATE - float(PLACES[at]) - GeometrySettings.robot_front
        if fault != "TF stops":
            x = PLACES[at] + 300 * (fault == "a wild pose" and frame % 5 == 0)
            when = stamp - NANOSECONDS * (fault == "TF is late")
            pose = link(when, "odom", "base_link", Vector3(x=float(x)), Quaternion(w=1.0))
            self._tf.publish(TFMessage(transforms=[pose]))
        for name in CAMERAS:
            (rgb, _, depth), own = self._views[name][at], fault * (name == "right")
            header = ROS.header(stamp - 3 * NANOSECONDS * (own == "a camera lags"), name)
            self._out[name, "camera_info"].publish(ROS.camera_info(header, self._street.intrinsics))
            if own != "the cloud stops":
                rows, columns = np.nonzero((depth < 60) & (np.arange(len(depth)) % 6 == 0)[:, None])
                rays = np.linalg.solve(self._street.intrinsics.k, [columns, rows, np.ones(len(rows))])
                points = (rays * depth[rows, columns])[:, : 0 if own == "the cloud is empty" else None : 2]
                self._out[name, "points"].publish(ROS.cloud(header, points))
            if own != "depth stops":
                scale = {"depth is zeros": 0, "depth is in millimetres": 1000}.get(own, 1)
                measured = (np.where(depth < 60, depth, 0) * scale).astype(np.float32)
                self._out[name, "depth"].publish(ROS.image(header, measured, "32FC1"))
            if own != "a camera stops":
                picture = rgb * 0 + 12 if own == "a lens is covered" else rgb
                self._out[name, "image"].publish(ROS.image(header, picture, "rgb8"))
                self.events[f"sent by {name}"] += 1


def sensors(bundle: str, minutes: float) -> dict[str, Any]:
    parameters = {"bundle": bundle, "cameras": list(CAMERAS)}
    with (
        running_node(parameters) as node,
        open_stand_in("/left/image", check=node.check, camera="left") as stand_in,
    ):
        stand_in.wait_for_node()
        stand_in.stop_publishing()
        soak, memory = SensorSoak(stand_in), []
        stand_in.wait(lambda: False, 3)
        start = time.monotonic()
        for frame in range(round(60 * minutes * RATE)):
            phase = frame // PHASE
            soak.send(frame, FAULTS[phase // 2 % len(FAULTS)] * (phase % 2))
            stand_in.wait(lambda: False, max(start + (frame + 1) / RATE - time.monotonic(), 1e-3))
            if phase > 2 * len(FAULTS):
                memory.append(resident_mb(node.process.pid))
        stand_in.wait(lambda: False, 3)
        events, keys = soak.events, ("received", "published", "dropped", "refused")
        counts = {name: {key: int(status[key]) for key in keys} for name, status in soak.status.items()}
        checks = {
            "every frame is counted": all(
                sum(count.values()) == 2 * count["received"] == 2 * events[f"sent by {name}"]
                for name, count in counts.items()
            ),
            "no fault frees the crate": not (events["free past the crate"] or events["free under the crate"]),
            "it recovers": events["good results free up to the crate"] > 0.7 * events["good results"] > 0,
            "every fault is reported": all(soak.said[fault].keys() - {"ok"} for fault in FAULTS),
            "memory within 5%": max(memory) < 1.05 * memory[0],
            "no traceback": "Traceback" not in node.log,
        }
    return {
        **events,
        **counts,
        "states": soak.said,
        "memory_mb": [memory[0], max(memory)],
        "checks": checks,
    }
