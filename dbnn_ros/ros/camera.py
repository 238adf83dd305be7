"""One camera in the node: its newest frame, its stream state, and what is said about it."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from std_msgs.msg import Header

from dbnn_ros.backends.devices import fault_of
from dbnn_ros.images.compressed import decode_message
from dbnn_ros.images.resize import size_of
from dbnn_ros.outputs.registry import offered
from dbnn_ros.outputs.status import ERROR, OK, Status
from dbnn_ros.pipeline import CameraFrame, Pipeline, Result
from dbnn_ros.ros.clock import FrameClock
from dbnn_ros.ros.costmap import CostmapPublisher
from dbnn_ros.ros.messages import ROS
from dbnn_ros.ros.parameters import Parameters
from dbnn_ros.ros.publishers import Publishers
from dbnn_ros.ros.ranging import RangingInputs
from dbnn_ros.ros.subscriber import Subscriber
from dbnn_ros.ros.watchdog import Watchdog
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.sensors.buffer import SensorBuffer
from dbnn_ros.util.conventions import CAMERA_INFO, NANOSECONDS, stamp_ns
from dbnn_ros.util.errors import DbnnError, FrameError

HEARTBEAT = 0.2
_LOG_PAUSE = 10.0
_NO_RESULT = ("waiting", "refused", "stale", "stalled", "inactive")

_PLAYER_STARTS = 8.0
"""Seconds that a bag's player may take to send its first frame."""


class Camera:
    """``process`` runs on the worker's thread, which alone touches the Segmenter. The rest runs
    on the executor's, and ``lock`` guards what they share.
    """

    def __init__(
        self,
        node: Node,
        name: str,
        segmenter: Segmenter,
        parameters: Parameters,
        lock: threading.Condition,
        costmap: CostmapPublisher,
    ) -> None:
        self._node, self._segmenter, self._parameters, self._lock = node, segmenter, parameters, lock
        self._name = name
        prefix = f"{name}/" if name else ""
        self._subscriber = Subscriber(node, f"{prefix}image", self._receive)
        self._publishers = Publishers(node, prefix, offered(segmenter.engine.maps), parameters.node)
        self._costmap, self._number = costmap, (parameters.node.cameras or ("",)).index(name)
        self._sensors = SensorBuffer(self._subscriber.topic, costmap.tf.transforms)
        self.ranging = RangingInputs(node, prefix, self._sensors)
        self._pipeline = Pipeline(segmenter, number=self._number)
        calibrate = partial(self._sensors.add, "camera_info")
        self._calibration = Subscriber(node, f"{prefix}camera_info", calibrate, (CAMERA_INFO,))
        self._watchdog, self._clock = Watchdog(), FrameClock(node)
        self._newest: tuple[Any, float] | None = None
        self._dropped_stamps: deque[float] = deque(maxlen=1000)
        self._last_turn = (-math.inf, 1)
        self._frame_id = self.warning = ""
        self._next: Segmenter | None = None
        self._reset_wanted = self._active = False
        self._said, self._said_at = (OK, ""), 0.0
        self._logged: dict[tuple[int, str], float] = {}

    def start(self) -> None:
        self._watchdog.restart()
        self._active = True
        self.reset()
        self._subscriber.follow(self._parameters.node.input_reliability)
        self._calibration.follow()

    def stop(self) -> None:
        self._subscriber.close()
        self._calibration.close()
        with self._lock:
            self._active = False
            self._drop_newest()
            self._watchdog.status = Status(ERROR, "inactive", "the node was deactivated")
            self._report(ROS.now(self._node, self._frame_id))

    def reset(self) -> None:
        with self._lock:
            self._reset_wanted = True

    def swap(self, segmenter: Segmenter) -> None:
        """The next frame is this one's."""
        with self._lock:
            self._next = segmenter

    @property
    def wants_geometry(self) -> bool:
        return (
            self._segmenter.settings.learn_online or self._costmap.wanted or self._publishers.wants_geometry
        )

    def _receive(self, message: Any) -> None:
        with self._lock:
            self._watchdog.arrived()
            self._drop_newest()
            self._newest = (message, time.monotonic())
            self._lock.notify()

    def _drop_newest(self) -> None:
        if self._newest:
            self._dropped_stamps.append(stamp_ns(self._newest[0]) / NANOSECONDS)
            self._watchdog.dropped()
            self._newest = None

    @property
    def due(self) -> float:
        """When there will be work, on the steady clock: never with no frame, and later under a rate limit."""
        if self._newest is None:
            return math.inf
        rate, (started, turns) = self._parameters.node.max_rate, self._last_turn
        return started + turns / rate if rate else 0.0

    def process(self) -> None:
        """Segment and publish the newest frame."""
        with self._lock:
            if self._newest is None or self.due > time.monotonic():
                return
            self._last_turn = time.monotonic(), 1
            (message, arrived), self._newest = self._newest, None
            self._watchdog.started()
        try:
            with self._lock:
                self._catch_up()  # It can fail: a self mask may have gone since it was checked.
            outcome = partial(self._watchdog.published, *self._serve(message, arrived))
        except DbnnError as error:
            outcome = partial(self._watchdog.refused, str(error))
        except Exception as error:  # Beyond bad frames: a huge one can exhaust memory at any stage.
            self._segmenter.report(error)
            outcome = partial(self._watchdog.refused, repr(error)[:300])
        with self._lock:
            outcome()
            if self._active:
                self._report(message.header)
            state = self._watchdog.status.state
        if state == "failed" and (fault := fault_of(self._segmenter.engine.backend.device)):
            raise DbnnError(f"the GPU is lost, and only a new process can use it again: {fault}")

    def _serve(self, message: Any, arrived: float) -> tuple[Status, dict[str, float]]:
        started, settings = time.monotonic(), self._parameters.node
        rgb = decode_message(message, settings.bit_depth)
        self._frame_id, decoded = message.header.frame_id, time.monotonic()
        age, fault = self._clock.take(stamp_ns(message), self._subscriber.is_replay)
        # With no max_age the stamps are not trusted, and a frame ages from its arrival.
        trusted_age = age if age and settings.max_age else 0.0
        waited = 0.0 if self._clock.is_simulated else decoded - arrived
        begun = self._clock.now()
        taken = begun - max(waited, trusted_age)
        status, outputs = self._segment(message.header, rgb, taken, trusted_age, fault)
        step = time.monotonic() - decoded
        # A burst takes two turns. Otherwise a lower rate, which loses more history, could cost more.
        if status.values["passes"] > self._segmenter.settings.usual_passes:
            self._last_turn = self._last_turn[0], 2
        if not self._active:
            raise FrameError("the node was deactivated during this frame")
        self._publishers.publish(outputs)
        now = time.monotonic()
        seconds = {"latency": now - arrived, "processing": now - started, "messages": now - started - step}
        return status, seconds if age is None else seconds | {"age": age + self._clock.now() - begun}

    def _catch_up(self) -> None:
        """Tell the Pipeline what happened since its last frame."""
        if self._next:
            self._pipeline.segmenter = self._segmenter = self._next
            self._next = None
        settings = self._parameters.for_camera(self._name)
        if settings != self._segmenter.settings:
            self._segmenter.configure(**asdict(settings))
        while self._dropped_stamps:
            self._segmenter.skip(self._dropped_stamps.popleft())
        if self._reset_wanted:
            self._reset_wanted = False
            self._segmenter.reset()
        self._pipeline.geometry = self._parameters.geometry_for(self._name)

    def _segment(
        self, header: Header, rgb: np.ndarray, taken: float, age: float, late: str
    ) -> tuple[Status, dict[str, Any]]:
        """``taken`` is when the picture was, or at least when it came. ``late`` is a fault of the clock."""
        settings, (width, height) = self._parameters.node, size_of(rgb)
        size = settings.output_width or width, settings.output_height or height
        limit = settings.max_age or math.inf
        warnings = [self.warning, self._publishers.warning, *self._subscriber.warnings()]
        warnings += [*self.ranging.warnings, self._costmap.warning(self._pipeline.geometry)]
        if -age > limit:
            warnings.append(f"the stamp is {-age:.1f} s in the future; synchronise the camera's clock")
        if age > limit:
            late = (
                f"the frame is {age:.1f} s old, and max_age is {limit:g} s; the camera lags, or its clock is "
                "not the node's. For a replay, set use_sim_time. With max_age 0, age counts from arrival"
            )
        frame = CameraFrame(rgb, stamp_ns(header), header.frame_id, self._sensors, late)
        self._pipeline.costmap = self._costmap.caught_up() if self.wants_geometry and self._active else None

        def outputs(result: Result) -> tuple[Status, dict[str, Any]]:
            if update := result.costmap:
                update = self._costmap.publish(update, header, self._clock.now() - taken)
            result = replace(result, prediction=result.prediction.resized(size), costmap=update)
            status = replace(Status.of_result(result), execution=self._segmenter.execution)
            return status.with_warnings(*warnings), self._publishers.build(header, result)

        try:
            return outputs(self._pipeline.step(frame))
        except FrameError:  # The mounting does not fit this frame.
            raise
        except Exception as error:  # Outputs are computed on use, and can run out of memory too.
            return outputs(self._pipeline.locate(frame, self._segmenter.failure(error, size_of(rgb))))

    def tick(self) -> float:
        """Follow the publishers, notice silence, and keep the status going. Returns the seconds passed."""
        settings, seconds = self._parameters.node, self._clock.tick(2 * HEARTBEAT)
        self._subscriber.follow(settings.input_reliability)
        self._calibration.follow()
        starting = self._subscriber.is_replay and not self._watchdog.counts["received"]
        stale_after = max(settings.stale_after, _PLAYER_STARTS * starting)
        overdue = self._watchdog.silent_for + seconds > stale_after
        cause = self._subscriber.why_silent() if overdue else ""
        with self._lock:
            self._watchdog.tick(seconds, stale_after, cause)
            status = self._watchdog.status
            due = time.monotonic() - self._said_at > 0.9 * HEARTBEAT
            # While a good stream is being worked on, its next result is the next word.
            if (status.level, status.state) != self._said or (
                due and (status.level != OK or not self._watchdog.busy)
            ):
                self._report(ROS.now(self._node, self._frame_id))
        return seconds

    def health(self) -> DiagnosticStatus:
        with self._lock:
            status = self._watchdog.health(self._parameters.segmenter.usual_passes)
        return ROS.diagnostic(self._publishers.diagnostic_name, self._subscriber.topic, status)

    def _report(self, header: Header) -> None:
        """With no result the costmap hears first, so that the robot brakes before anyone is told why.

        An error reaches /diagnostics at once; the log is throttled.
        """
        status = self._watchdog.report()
        if status.state in _NO_RESULT:
            self._costmap.fault(self._number, status.message, header)
        now = time.monotonic()
        self._publishers.publish_status(header, status)
        kind, before = (status.level, status.state), self._said
        self._said, self._said_at = kind, now
        if kind != before and ERROR in (kind[0], before[0]):
            self._publishers.diagnose(ROS.now(self._node, self._frame_id), self.health())
        if kind == before or now - self._logged.get(kind, -_LOG_PAUSE) < _LOG_PAUSE:
            return
        self._logged[kind] = now
        text = f"{self._subscriber.topic}: {status.message}"
        if status.level == OK or status.state in ("waiting", "inactive"):
            self._node.get_logger().info(text)
        elif status.level == ERROR:
            self._node.get_logger().error(text)
        else:
            self._node.get_logger().warning(text)
