"""From a frame's Prediction to all that is published about it. The node and the offline commands share it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dbnn_ros.costmap.costs import CostTable
from dbnn_ros.costmap.sensors import SensorBuffer
from dbnn_ros.costmap.settings import GeometrySettings
from dbnn_ros.costmap.update import CostmapUpdate
from dbnn_ros.data.images.resize import size_of
from dbnn_ros.prediction import Prediction
from dbnn_ros.ros.outputs.registry import View
from dbnn_ros.segmenter import Segmenter


class Mapper(Protocol):
    """``CostmapBuilder.update``, or in the node a function that locks and publishes around it."""

    def __call__(
        self,
        camera: int,
        prediction: Prediction,
        stamp: int,
        frame_id: str,
        sensors: SensorBuffer,
        table: CostTable,
        settings: GeometrySettings,
        /,
    ) -> CostmapUpdate: ...


@dataclass(frozen=True)
class Pipeline:
    """One camera's. ``number`` tells it from the others that feed the same costmap."""

    segmenter: Segmenter
    sensors: SensorBuffer
    number: int = 0

    def view(
        self,
        rgb: np.ndarray,
        prediction: Prediction,
        stamp: int,
        frame_id: str,
        geometry: GeometrySettings,
        mapper: Mapper | None,
        warnings: Sequence[str] = (),
    ) -> View:
        """With no ``mapper``, nothing is computed in metres."""
        segmenter, costmap = self.segmenter, None
        camera, mismatch = self.sensors.calibration(size_of(rgb), frame_id)
        if mapper:
            table = CostTable.of(segmenter.classes, segmenter.policy.safe, geometry)
            costmap = mapper(self.number, prediction, stamp, frame_id, self.sensors, table, geometry)
        return View(rgb, segmenter.classes, camera, costmap, (mismatch, *warnings))
