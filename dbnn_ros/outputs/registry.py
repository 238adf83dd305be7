"""Every output of a frame. The node, ``dbnn segment``, its options and the docs all read this table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dbnn_ros.images.pictures import overlay
from dbnn_ros.outputs.messages import Messages
from dbnn_ros.outputs.top_down import top_down

if TYPE_CHECKING:  # It would load torch, which asking for help must not.
    from dbnn_ros.costmap.update import CostmapUpdate
    from dbnn_ros.pipeline import Result


class Output(ABC):
    """``kind`` is the message's type. An output exists only where a pass gives the map that it ``needs``."""

    kind: str
    meaning: str
    needs: str | None = None
    shared = latched = False

    @abstractmethod
    def message(self, messages: Messages, header: Any, result: Result) -> Any:
        """None if this frame has no such output."""


@dataclass(frozen=True)
class Picture(Output):
    kind = "sensor_msgs/msg/Image"

    encoding: str
    meaning: str
    pixels: Callable[[Result], np.ndarray]
    needs: str | None = None

    def message(self, messages: Messages, header: Any, result: Result) -> Any:
        return messages.image(header, self.pixels(result), self.encoding)


class ScaledCameraInfo(Output):
    kind = "sensor_msgs/msg/CameraInfo"
    meaning = "the camera's calibration, scaled to the outputs' size"

    def message(self, messages: Messages, header: Any, result: Result) -> Any:
        return result.camera and messages.camera_info(header, result.camera.at(result.prediction.size))


@dataclass(frozen=True)
class GeometryOutput(Output):
    """An output in metres. All of a node's cameras feed one that is ``shared``."""

    kind: str
    meaning: str
    build: Callable[[Messages, Any, CostmapUpdate], Any]
    shared: bool = False
    latched: bool = False

    def message(self, messages: Messages, header: Any, result: Result) -> Any:
        return result.costmap and self.build(messages, header, result.costmap)


def _cloud(
    meaning: str, points: Callable[[CostmapUpdate], np.ndarray | None], from_camera: bool = False
) -> GeometryOutput:
    def build(messages: Messages, header: Any, update: CostmapUpdate) -> Any:
        if not from_camera or update.settings.camera_height:
            header = messages.in_frame(header, update.settings.base_frame)
        found = points(update)
        return None if found is None else messages.cloud(header, found)

    return GeometryOutput("sensor_msgs/msg/PointCloud2", meaning, build)


def _map(name: str, encoding: str, meaning: str, needs: str | None = None) -> dict[str, Output]:
    return {name: Picture(encoding, meaning, lambda result: result.prediction.image(name), needs)}


OUTPUTS: dict[str, Output] = {
    **_map("labels", "mono8", "class id"),
    **_map("confidence", "mono8", "probability of that class x 255"),
    **_map("entropy", "32FC1", "total uncertainty in nats"),
    **_map("epistemic", "32FC1", "model uncertainty in nats"),
    **_map("mask", "mono8", "class id, or the unknown id"),
    **_map("mask_confidence", "mono8", "confidence, but 255 on unknown"),
    **_map("hazard", "mono8", "probability of no safe class x 255; 255 on unknown"),
    "overlay": Picture(
        "rgb8", "the mask over the frame", lambda r: overlay(r.rgb, r.prediction.mask, r.classes)
    ),
    **_map("novelty", "mono8", "how surely the pixel belongs to no class x 255", needs="novelty"),
    "camera_info": ScaledCameraInfo(),
    "costmap": GeometryOutput(
        "nav_msgs/msg/OccupancyGrid",
        "the ground from above: 0 is free, 100 lethal and -1 not seen",
        lambda m, header, s: m.grid(m.in_frame(header, s.costmap.frame), *s.costmap[1:4]),
        shared=True,
        latched=True,
    ),
    "obstacles": _cloud("points that mark what is lethal", lambda s: s.obstacles()),
    "clearing": _cloud("points up to which the ground is clear", lambda s: s.clearing(), from_camera=True),
    "points": _cloud("x, y, z, label, confidence, hazard and novelty", lambda s: s.points()),
    "speed_limit": GeometryOutput(
        "nav2_msgs/msg/SpeedLimit",
        "the speed in m/s from which the robot can stop on ground that is seen to be free",
        lambda m, header, s: m.speed_limit(m.in_frame(header, s.settings.base_frame), s.nav2_limit),
        shared=True,
    ),
    "tracks": GeometryOutput(
        "visualization_msgs/msg/MarkerArray",
        "what moves: a box round each thing, and an arrow to where it will be in a second",
        lambda m, header, s: m.tracks(m.in_frame(header, s.settings.base_frame), s.tracks()),
        shared=True,
    ),
    "costmap_image": GeometryOutput(
        "sensor_msgs/msg/Image",
        "the costmap for people: turned to the robot's heading, with the corridor, the tracks and the limit",
        lambda m, header, s: m.image(m.in_frame(header, s.settings.base_frame), top_down(s), "rgb8"),
        shared=True,
    ),
}


def offered(maps: Collection[str]) -> dict[str, Output]:
    """The outputs of a model whose passes give these maps."""
    return {name: output for name, output in OUTPUTS.items() if output.needs in (None, *maps)}


def pictures(outputs: dict[str, Output] = OUTPUTS) -> dict[str, Picture]:
    return {name: output for name, output in outputs.items() if isinstance(output, Picture)}


def metrics(outputs: dict[str, Output] = OUTPUTS) -> dict[str, GeometryOutput]:
    return {name: output for name, output in outputs.items() if isinstance(output, GeometryOutput)}
