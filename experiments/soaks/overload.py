"""Overloads the real node on loopback, with every output and the geometry on.

Among the frames are malformed ones, damaged JPEGs and late ones. Stamps rewind, the camera restarts in other
forms, and a viewer of all outputs freezes now and then.
"""

from __future__ import annotations

import random
import signal
import subprocess
import time
from collections import Counter
from itertools import cycle
from typing import Any

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from dbnn_ros.bench.benchmark import there_and_back
from dbnn_ros.images.pictures import encode
from dbnn_ros.images.street.scene import Street
from dbnn_ros.outputs.registry import OUTPUTS, metrics
from dbnn_ros.ros import messages
from dbnn_ros.ros.client.process import NodeProcess, running_node
from dbnn_ros.ros.client.stand_in import StandIn, open_stand_in
from dbnn_ros.ros.messages import ROS, is_installed, message_class
from dbnn_ros.util.conventions import NANOSECONDS, stamp_ns
from dbnn_ros.util.memory import resident_mb
from soaks.viewer import viewer

REWIND_EVERY, RESTART_EVERY, FREEZE_EVERY, WARM_UP = 40.0, 50.0, 70.0, 210.0  # seconds
FORMS = [
    (kind, reliability) for reliability in ("reliable", "best_effort") for kind in (Image, CompressedImage)
]
MALFORMED = [("height", 9000), ("width", 0), ("step", 7), ("encoding", "32FC1")]


class Soak:
    def __init__(self, stand_in: StandIn, node: NodeProcess) -> None:
        self._player, self._node, self._street = stand_in, node, Street()
        frames = [self._street.render(index)[0] for index in range(40)]
        self._frames = cycle([(frames[i], encode(frames[i], ".jpg")) for i in there_and_back(78, 40)])
        self._rng = random.Random(0)
        self._faulty: set[int] = set()
        self._latencies: list[float] = []
        self._processing: list[float] = []
        self._status: dict[str, str] = {}
        self._events: Counter[str] = Counter()
        self._states: Counter[str] = Counter()
        subscribe = stand_in.node.create_subscription
        subscribe(Image, "/dbnn/hazard", self._on_hazard, 5)
        subscribe(DiagnosticArray, "/dbnn/status", self._on_status, 50)
        for name in (name for name in metrics() if is_installed(OUTPUTS[name].kind)):
            subscribe(message_class(OUTPUTS[name].kind), f"/dbnn/{name}", lambda _: None, 5, raw=True)

    def _on_hazard(self, message: Image) -> None:
        self._events["hazard maps"] += 1
        self._events["faulty as good"] += stamp_ns(message) in self._faulty and min(message.data) < 255

    def _on_status(self, message: DiagnosticArray) -> None:
        before, self._status = self._status, {pair.key: pair.value for pair in message.status[0].values}
        self._events["faulty as good"] += stamp_ns(message) in self._faulty and self._status["state"] == "ok"
        if self._status["published"] != before.get("published") and "processing_ms" in self._status:
            self._states[self._status["state"]] += 1
            if self._status["state"] == "ok":
                self._processing.append(float(self._status["processing_ms"]) / 1000)
                self._latencies.append(float(self._status["latency_ms"]) / 1000)

    def _frame(self, kind: type, now: float) -> Any:
        """Every other stretch has its stamps 0.6 s back, so they rewind and then jump."""
        (rgb, jpeg), luck = next(self._frames), self._rng.random()
        late, broken = luck < 0.01, luck > 0.95
        stamp = time.time_ns() - round((10 * late + 0.6 * (now // REWIND_EVERY % 2)) * NANOSECONDS)
        if late or broken:
            self._faulty.add(stamp)
            self._events["late" if late else "malformed" if kind is Image else "damaged JPEGs"] += 1
        if kind is CompressedImage:
            start = self._rng.randrange(1000, len(jpeg) // 2)
            data = jpeg[:start] + jpeg[start + len(jpeg) // 4 :] if broken else jpeg
            return CompressedImage(header=ROS.header(stamp, "camera"), format="jpeg", data=data)
        message = ROS.image(ROS.header(stamp, "camera"), rgb, "rgb8")
        if broken:
            setattr(message, *self._rng.choice(MALFORMED))
        return message

    def run(self, seconds: float, watcher: subprocess.Popen[bytes]) -> dict[str, Any]:
        stand_in, camera, forms = self._player, None, cycle(FORMS)
        driver = rclpy.create_node("camera")  # The node does not judge the age of a player's frames.
        info = driver.create_publisher(CameraInfo, "/camera_info", 5)
        start = due = time.monotonic()
        memory: list[float] = []
        while (now := time.monotonic() - start) < seconds:
            if camera is None or now > RESTART_EVERY * self._events["camera starts"]:
                if camera:
                    driver.destroy_publisher(camera)
                    stand_in.wait(lambda: False, 2)
                self._events["camera starts"] += 1
                kind, reliability = next(forms)
                camera = driver.create_publisher(kind, "/image", messages.qos(reliability, 5))
                stand_in.wait(camera.get_subscription_count, 10)
                due = time.monotonic()
            watcher.send_signal(signal.SIGSTOP if now % FREEZE_EVERY > FREEZE_EVERY - 25 else signal.SIGCONT)
            message = self._frame(kind, now)
            info.publish(ROS.camera_info(message.header, self._street.intrinsics))
            camera.publish(message)
            self._events["sent"] += 1
            if now > WARM_UP + len(memory):
                memory.append(resident_mb(self._node.process.pid))
            # Twice the rate that the node has lately served.
            due += float(np.median(self._processing[-51:] or [0.1])) / 2
            stand_in.wait(lambda: False, max(due - time.monotonic(), 1e-3))
        stand_in.wait(lambda: False, 3)
        return self._summary(seconds, memory)

    def _summary(self, seconds: float, memory: list[float]) -> dict[str, Any]:
        counts = {key: int(self._status[key]) for key in ("received", "published", "dropped", "refused")}
        checks = {
            "frames add up": 2 * counts["received"] == sum(counts.values()),
            "memory within 5%": max(abs(level / memory[0] - 1) for level in memory) <= 0.05,
            "no faulty frame passed": not self._events["faulty as good"],
            "faults were met": bool(counts["refused"] and self._states["late"] and self._states["ok"]),
            "no traceback": "Traceback" not in self._node.log,
        }
        return {
            "seconds": seconds,
            **self._events,
            **counts,
            "states": self._states,
            "mean_processing_ms": 1000 * float(np.mean(self._processing)),
            "p99_latency_ms": 1000 * float(np.quantile(self._latencies, 0.99)),
            "memory_mb": {
                "after warm-up": memory[0],
                "least": min(memory),
                "most": max(memory),
                "end": memory[-1],
            },
            "log_lines": len(self._node.log.splitlines()),
            "checks": checks,
        }


def overload(bundle: str, minutes: float) -> dict[str, Any]:
    """The first 3.5 minutes are the warm-up."""
    parameters = {"bundle": bundle, "camera_height": Street.camera_height}
    with running_node(parameters) as node, open_stand_in(check=node.check) as stand_in, viewer() as watcher:
        stand_in.wait_for_node()
        stand_in.stop_publishing()
        return Soak(stand_in, node).run(60 * minutes, watcher)
