"""Builds every message once, for the node and for bags alike.

Every field is cast, because rclpy serialises NumPy scalars as garbage. One that is left out is zero.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dbnn_ros.images.intrinsics import Intrinsics
from dbnn_ros.outputs.status import Status
from dbnn_ros.util.conventions import NANOSECONDS

if TYPE_CHECKING:
    from dbnn_ros.costmap.update import Track

_MARKER, _ARROW, _CUBE, _DELETE_ALL = "visualization_msgs/msg/Marker", 0, 1, 3
_POINT_FIELDS = {"B": 2, "f": 7}
"""PointField's numbers for uint8 and float32."""


class Messages(ABC):
    """rclpy and the bag writer each subclass this with their own message classes and containers."""

    @abstractmethod
    def make(self, kind: str, **fields: Any) -> Any:
        """A message of a type such as ``std_msgs/msg/String``."""

    @abstractmethod
    def sequence(self, values: np.ndarray) -> Any:
        """A flat uint8, int8 or float64 array as the value of an array field."""

    @abstractmethod
    def byte(self, value: int) -> Any:
        """A number as the value of a field of the type ``byte``."""

    def header(self, stamp_ns: int, frame_id: str) -> Any:
        sec, nanosec = divmod(int(stamp_ns), NANOSECONDS)
        stamp = self.make("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)
        return self.make("std_msgs/msg/Header", stamp=stamp, frame_id=frame_id)

    def text(self, data: str) -> Any:
        return self.make("std_msgs/msg/String", data=data)

    def image(self, header: Any, pixels: np.ndarray, encoding: str) -> Any:
        data = np.ascontiguousarray(pixels).reshape(-1).view(np.uint8)
        height, width = pixels.shape[:2]
        layout = {"height": height, "width": width, "step": len(data) // height, "encoding": encoding}
        return self.make("sensor_msgs/msg/Image", header=header, data=self.sequence(data), **layout)

    def camera_info(self, header: Any, camera: Intrinsics) -> Any:
        """Of a whole picture, as ``Intrinsics.at`` gives it."""
        return self.make(
            "sensor_msgs/msg/CameraInfo",
            header=header,
            width=int(camera.window[2]),
            height=int(camera.window[3]),
            distortion_model=camera.distortion_model,
            **{name: self.sequence(getattr(camera, name).ravel()) for name in "dkrp"},
        )

    def cloud(self, header: Any, points: np.ndarray) -> Any:
        """From a structured array, or from 3×N coordinates. An empty one still has its fields."""
        if not points.dtype.names:
            points = np.ascontiguousarray(points.T, np.float32).view([(name, "f4") for name in "xyz"])[:, 0]
        fields = [
            self.make(
                "sensor_msgs/msg/PointField",
                name=name,
                offset=offset,
                datatype=_POINT_FIELDS[kind.char],
                count=1,
            )
            for name, (kind, offset, *_) in (points.dtype.fields or {}).items()
        ]
        return self.make(
            "sensor_msgs/msg/PointCloud2",
            header=header,
            height=1,
            width=len(points),
            fields=fields,
            point_step=points.itemsize,
            row_step=points.nbytes,
            data=self.sequence(points.view(np.uint8)),
            is_dense=True,
        )

    def _xyz(self, kind: str, x: float, y: float, z: float = 0.0) -> Any:
        return self.make(f"geometry_msgs/msg/{kind}", x=float(x), y=float(y), z=float(z))

    def _level_pose(self, *place: float) -> Any:
        level = self.make("geometry_msgs/msg/Quaternion", w=1.0)
        return self.make("geometry_msgs/msg/Pose", position=self._xyz("Point", *place), orientation=level)

    def grid(self, header: Any, origin: tuple[float, float], resolution: float, costs: np.ndarray) -> Any:
        pose, data = self._level_pose(*origin), self.sequence(costs.ravel())
        layout = {"resolution": float(resolution), "width": costs.shape[1], "height": costs.shape[0]}
        info = self.make("nav_msgs/msg/MapMetaData", map_load_time=header.stamp, origin=pose, **layout)
        return self.make("nav_msgs/msg/OccupancyGrid", header=header, info=info, data=data)

    def speed_limit(self, header: Any, speed: float) -> Any:
        return self.make("nav2_msgs/msg/SpeedLimit", header=header, speed_limit=float(speed))

    def tracks(self, header: Any, tracks: Sequence[Track]) -> Any:
        """Each message replaces the last. A track's box and its arrow have its id, in two namespaces."""
        markers = [self.make(_MARKER, header=header, action=_DELETE_ALL)]
        for track in tracks:
            shared = {
                "header": header,
                "id": track.id % 2**31,
                "pose": self._level_pose(*track.centre, 0.25),
                "color": self.make("std_msgs/msg/ColorRGBA", r=1.0, g=1.0, a=0.7),
                "lifetime": self.make("builtin_interfaces/msg/Duration", sec=1),
            }
            length, width = track.size
            ends = [self._xyz("Point", 0, 0), self._xyz("Point", *track.velocity)]
            box, shaft = self._xyz("Vector3", length, width, 0.5), self._xyz("Vector3", 0.05, 0.12)
            markers.append(self.make(_MARKER, ns="outline", type=_CUBE, scale=box, **shared))
            markers.append(self.make(_MARKER, ns="velocity", type=_ARROW, scale=shaft, points=ends, **shared))
        return self.make("visualization_msgs/msg/MarkerArray", markers=markers)

    def in_frame(self, header: Any, frame_id: str) -> Any:
        return self.make("std_msgs/msg/Header", stamp=header.stamp, frame_id=frame_id)

    def label_info(self, header: Any, names: Sequence[str], threshold: float) -> Any:
        classes = [
            self.make("vision_msgs/msg/VisionClass", class_id=index, class_name=name)
            for index, name in enumerate(names)
        ]
        return self.make(
            "vision_msgs/msg/LabelInfo", header=header, class_map=classes, threshold=float(threshold)
        )

    def diagnostic(self, name: str, hardware_id: str, status: Status) -> Any:
        pairs = status.pairs().items()
        return self.make(
            "diagnostic_msgs/msg/DiagnosticStatus",
            level=self.byte(status.level),
            name=name,
            message=status.message,
            hardware_id=hardware_id,
            values=[self.make("diagnostic_msgs/msg/KeyValue", key=key, value=value) for key, value in pairs],
        )

    def diagnostics(self, header: Any, entries: Sequence[Any]) -> Any:
        return self.make("diagnostic_msgs/msg/DiagnosticArray", header=header, status=list(entries))

    def status(self, header: Any, name: str, status: Status) -> Any:
        return self.diagnostics(header, [self.diagnostic(name, header.frame_id, status)])
