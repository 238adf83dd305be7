"""``dbnn check``: what the running system says, since no file can be trusted to describe it."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import parameter_value_to_python
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import PointCloud2

from dbnn_ros.nav2.document import Section
from dbnn_ros.nav2.robot import top_speed, unkept_limits
from dbnn_ros.ros.environment import large_image_profile
from dbnn_ros.ros.graph import range_topics, subscribers, unused_sensors
from dbnn_ros.ros.ranging import TfListener
from dbnn_ros.sensors.buffer import SensorBuffer
from dbnn_ros.sensors.floor import fit_floor, height_and_pitch
from dbnn_ros.sensors.ranging import read_cloud
from dbnn_ros.settings.geometry import PLACEMENT_SETTINGS, GeometrySettings
from dbnn_ros.util.errors import DbnnError, GeometryError

OK, WARN, FAIL = "ok", "WARN", "FAIL"
Line = tuple[str, str, str]
"""A verdict, the part that it is about, and what was found, with the cure."""

_MERGE = "start Nav2 with the file that 'dbnn nav2' writes, and give that command any --namespace"
_LOOK = 1.0
"""Seconds to wait for an answer."""


def check_system(name: str, with_nav2: bool, timeout: float) -> list[Line]:
    """Returns once two looks in a row find no fault, or else what the last look found at the timeout."""
    os.environ.update(large_image_profile(os.environ))
    context = rclpy.Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    try:
        checker, deadline, passes = _Checker(name, context), time.monotonic() + timeout, 0
        while True:
            lines = list(checker.look(with_nav2))
            passes = (passes + 1) * all(verdict != FAIL for verdict, _, _ in lines)
            if passes > 1 or time.monotonic() > deadline:
                return lines
    finally:
        context.try_shutdown()


class _Checker:
    def __init__(self, name: str, context: Any) -> None:
        self._name, self._namespace = name, name.rpartition("/")[0]
        self._node = rclpy.create_node("dbnn_check", namespace=self._namespace or "/", context=context)
        self._executor, self._tf = SingleThreadedExecutor(context=context), TfListener(self._node)
        self._executor.add_node(self._node)
        self._heard: dict[str, Any] = {}
        self._clients: dict[str, Any] = {}
        self._listening: set[str] = set()

    def _call(self, kind: Any, service: str, **fields: Any) -> Any:
        if service not in self._clients:
            self._clients[service] = self._node.create_client(kind, service)
        if not self._clients[service].wait_for_service(_LOOK):
            return None
        future = self._clients[service].call_async(kind.Request(**fields))
        self._executor.spin_until_future_complete(future, 2 * _LOOK)
        return future.result()

    def _parameters(self, node: str) -> dict[str, Any]:
        """Those that are set. It is empty if the node does not answer."""
        listed = self._call(ListParameters, f"{node}/list_parameters")
        names = list(listed.result.names) if listed else []
        found = self._call(GetParameters, f"{node}/get_parameters", names=names) if names else None
        # One parameter that is declared and not set makes rclcpp answer with none at all.
        if found and not found.values:
            answers = (self._call(GetParameters, f"{node}/get_parameters", names=[name]) for name in names)
            values = [answer.values[0] if answer and answer.values else None for answer in answers]
        else:
            values = found.values if found else []
        return {name: parameter_value_to_python(v) for name, v in zip(names, values, strict=False) if v}

    def look(self, with_nav2: bool) -> Iterator[Line]:
        own = self._parameters(self._name)
        if "max_speed" not in own:
            yield FAIL, "node", f"{self._name} does not answer; start it, or name it with --node"
            return
        geometry = GeometrySettings(**GeometrySettings.pick(own))
        prefixes = [f"{camera}/" for camera in own["cameras"] if camera] or [""]
        for prefix in set(prefixes) - self._listening:
            self._listening.add(prefix)
            for topic, kind in ((f"{prefix}status", DiagnosticArray), (f"{prefix}points", PointCloud2)):
                self._node.create_subscription(
                    kind, f"{self._name}/{topic}", partial(self._heard.__setitem__, topic), 1
                )
        self._heard.clear()
        self._tf.listen(True, geometry.odom_frame)
        end = time.monotonic() + 2 * _LOOK
        while time.monotonic() < end:
            self._executor.spin_once(0.05)
        for prefix in prefixes:
            placement = {k: own.get(f"{prefix[:-1]}.{k}", own[k]) for k in PLACEMENT_SETTINGS}
            yield from self._camera(prefix, geometry.changed(**placement))
        if self._tf.transforms.knows(odom := geometry.odom_frame):
            yield OK, "odometry", f"it is in '{odom}'"
        else:
            yield WARN, "odometry", f"neither TF nor odom has '{odom}'; set odom_frame, or remap odom"
        yield from ((WARN, "range sensors", text) for text in unused_sensors(self._node, self._name))
        if with_nav2:
            yield from self._nav2(prefixes, geometry, own["use_sim_time"])

    def _camera(self, prefix: str, geometry: GeometrySettings) -> Iterator[Line]:
        """The node's status has its own checks, in the order in which a frame meets them."""
        message, camera = self._heard.get(f"{prefix}status"), f"{prefix[:-1]} camera".strip()
        if message is None:
            yield FAIL, camera, "the node gives no status; activate it"
            return
        status = message.status[0]
        values, detail = {pair.key: pair.value for pair in status.values}, status.message.partition(": ")[2]
        state = values["state"]
        if state not in ("ok", "late", "no_geometry"):
            yield FAIL, camera, status.message
            return
        yield OK, camera, f"frames come, and each takes {float(values.get('processing_ms', 0)):.0f} ms"
        if state == "late" or "in the future" in detail:
            yield FAIL, "clock", detail
            return
        if "age_ms" in values:
            yield OK, "clock", f"frames are {float(values['age_ms']):.0f} ms old"
        else:
            found = "the stamps are another clock's, so a camera that lags goes unnoticed"
            yield WARN, "clock", f"{found}; synchronise them"
        part = "calibration, TF and range sensors"
        if state == "no_geometry" or "limited_by" not in values:
            yield FAIL, part, detail or "no frame has been placed on the ground yet"
            return
        read = [topic for topic, _, is_read in range_topics(self._node, self._name) if is_read]
        yield OK, part, f"distances come from {' and '.join(read) or 'the camera alone'}"
        if detail:
            is_unsafe = any(words in detail for words in (" input", "cloud's points", "corridor is wholly"))
            yield FAIL if is_unsafe else WARN, "status", detail
        if read and (cloud := self._heard.get(f"{prefix}points")):
            yield from self._mounting(read_cloud(cloud, 20_000), message.header.frame_id, geometry)

    def _mounting(self, points: np.ndarray, frame: str, geometry: GeometrySettings) -> Iterator[Line]:
        sensors = SensorBuffer(transforms=self._tf.transforms)
        geometry = sensors.grounded(geometry)
        try:
            camera = sensors.camera_pose(0, frame, 0, geometry)
        except GeometryError:
            return
        if (floor := fit_floor(points + np.array([[0], [0], [geometry.base_height]]))) is not None:
            true, stated = (height_and_pitch(camera, plane) for plane in (floor, np.zeros(3)))
            found = "the floor shows the camera {:.2f} m high and {:.1f}° down".format(*true)
            found += ", and it is said to be {:.2f} m and {:.1f}°".format(*stated)
            is_right = abs(true[0] - stated[0]) < geometry.obstacle_height and abs(true[1] - stated[1]) < max(
                geometry.mounting_error, 0.5
            )
            cure = "; correct the mounting of the camera or of the range sensor, or base_height"
            yield (OK, "mounting", found) if is_right else (FAIL, "mounting", found + cure)

    def _nav2(self, prefixes: list[str], geometry: GeometrySettings, use_sim_time: bool) -> Iterator[Line]:
        def reads(topic: str, node: str) -> bool:
            return any(node in name for name in subscribers(self._node, f"{self._name}/{topic}"))

        for part in ("local_costmap", "global_costmap", "collision_monitor"):
            if all(reads(f"{prefix}obstacles", part) for prefix in prefixes):
                yield OK, part, "it reads the marks"
            else:
                is_needed = part != "collision_monitor" or geometry.escape_speed
                found = f"it does not read {self._name}/{prefixes[0]}obstacles"
                yield FAIL if is_needed else WARN, part, f"{found}; {_MERGE}"
        if not reads("speed_limit", "controller_server"):
            yield FAIL, "controller_server", f"it does not read {self._name}/speed_limit; {_MERGE}"
            return
        yield OK, "controller_server", "it reads the speed limit"
        theirs = self._parameters(f"{self._namespace}/controller_server")
        server = Section(Path("the running Nav2"), "controller_server", theirs)
        if theirs.get("use_sim_time", use_sim_time) != use_sim_time:
            yield FAIL, "clock", "use_sim_time differs between the node and Nav2; launch both with the same"
        try:
            yield from ((WARN, "controller_server", text) for text in unkept_limits(server))
            speed = top_speed(server)
        except DbnnError as error:
            yield WARN, "top speed", f"Nav2's cannot be read: {error}"
            return
        found = f"Nav2's is {speed:g} m/s, and the node's max_speed is {geometry.max_speed:g}"
        if 0 < geometry.max_speed <= speed:
            yield OK if geometry.max_speed > 0.95 * speed else WARN, "top speed", found
        else:
            cure = f"set that to {speed:g}, since Nav2 drives as fast as a limit says"
            yield FAIL, "top speed", f"{found}; {cure}"
