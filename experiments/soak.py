"""Overloads the real node on loopback, with malformed frames, clock rewinds and camera restarts."""

from __future__ import annotations

import json
import random
import sys
import time
from collections import Counter
from typing import Any

import numpy as np
from common import load_clip, parser
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image

from dbnn_ros.bench.race import there_and_back
from dbnn_ros.conventions import NANOSECONDS, stamp_ns
from dbnn_ros.memory import resident_mb
from dbnn_ros.ros import messages
from dbnn_ros.ros.client.process import NodeProcess, go_private, running_node
from dbnn_ros.ros.client.stand_in import StandIn, open_stand_in
from dbnn_ros.ros.messages import ROS

REWIND_EVERY, RESTART_EVERY, WARM_UP = 40.0, 100.0, 60.0  # seconds
OUTPUTS = ("mask", "hazard", "epistemic")


class Soak:
    def __init__(self, stand_in: StandIn, node: NodeProcess, frames: list[np.ndarray]) -> None:
        self._player, self._node = stand_in, node
        order = there_and_back(2 * len(frames) - 2, len(frames))
        self._frames = [frames[index] for index in order]
        self._sent_at: dict[int, float] = {}
        self._latencies: list[float] = []
        self._processing: list[float] = []
        self._passes: Counter[str] = Counter()
        self._status: dict[str, str] = {}
        self._events: Counter[str] = Counter()
        stand_in.node.create_subscription(Image, "/dbnn/epistemic", self._on_result, 5)
        stand_in.node.create_subscription(DiagnosticArray, "/dbnn/status", self._on_status, 50)

    def _on_result(self, message: Image) -> None:
        if (sent := self._sent_at.pop(stamp_ns(message), None)) is not None:
            self._latencies.append(time.monotonic() - sent)

    def _on_status(self, message: DiagnosticArray) -> None:
        before, self._status = self._status, {pair.key: pair.value for pair in message.status[0].values}
        if self._status["published"] != before.get("published") and "processing_ms" in self._status:
            self._processing.append(float(self._status["processing_ms"]) / 1000)
            self._passes[self._status["passes"]] += 1

    def run(self, seconds: float) -> dict[str, Any]:
        rng, stand_in = random.Random(0), self._player
        camera = stand_in.node.create_publisher(Image, "/image", 5)
        start = due = time.monotonic()
        memory: list[float] = []
        while (now := time.monotonic() - start) < seconds:
            if now > RESTART_EVERY * (self._events["restarts"] + 1):
                stand_in.node.destroy_publisher(camera)
                stand_in.wait(lambda: False, 2)
                self._events["restarts"] += 1
                reliability = ("reliable", "best_effort")[self._events["restarts"] % 2]
                camera = stand_in.node.create_publisher(Image, "/image", messages.qos(reliability, 5))
                due = time.monotonic()
            self._events["rewinds"] = int(now // REWIND_EVERY)
            stamp = round((1000 + now % REWIND_EVERY) * NANOSECONDS)
            rgb = self._frames[self._events["sent"] % len(self._frames)]
            message = ROS.image(ROS.header(stamp, "camera"), rgb, "rgb8")
            if rng.random() < 0.05:
                self._events["malformed"] += 1
                setattr(
                    message, *rng.choice([("height", 9000), ("width", 0), ("step", 7), ("encoding", "32FC1")])
                )
            self._sent_at[stamp] = time.monotonic()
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
        step, tail = float(np.mean(self._processing)), float(np.quantile(self._latencies, 0.99))
        checks = {
            "frames add up": counts["received"]
            == counts["published"] + counts["dropped"] + counts["refused"],
            "memory within 5%": max(abs(level / memory[0] - 1) for level in memory) <= 0.05,
            "latency under three steps": tail < 3 * step,
            "no traceback": "Traceback" not in self._node.log,
        }
        return {
            "seconds": seconds,
            "input_hz": self._events["sent"] / seconds,
            **self._events,
            **counts,
            "frames_by_passes": self._passes,
            "mean_processing_ms": 1000 * step,
            "median_latency_ms": 1000 * float(np.median(self._latencies)),
            "p99_latency_ms": 1000 * tail,
            "memory_mb": {
                "after warm-up": memory[0],
                "least": min(memory),
                "most": max(memory),
                "end": memory[-1],
            },
            "log_lines": len(self._node.log.splitlines()),
            "checks": checks,
        }


def main() -> int:
    options = parser(__doc__)
    options.add_argument("--minutes", type=float, default=15, help="more than 1, which is the warm-up")
    arguments = options.parse_args()
    frames = [rgb for rgb, _ in load_clip(arguments.data / "camvid/val")]
    go_private()
    with (
        running_node({"bundle": str(arguments.bundle or "")}) as node,
        open_stand_in(outputs=OUTPUTS, check=node.check) as stand_in,
    ):
        stand_in.wait_for_node()
        summary = Soak(stand_in, node, frames).run(60 * arguments.minutes)
    print(text := json.dumps(summary, indent=1))
    if arguments.out:
        arguments.out.write_text(text)
    return 0 if all(summary["checks"].values()) else 1


if __name__ == "__main__":
    sys.exit(main())
