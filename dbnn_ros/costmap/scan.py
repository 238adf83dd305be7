"""What one frame shows of the ground, and the clouds that follow from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from dbnn_ros.costmap.costs import HIDDEN, LETHAL, UNSEEN, UPRIGHT, CostTable
from dbnn_ros.costmap.fan import Fan, fan_for, first_true, stand_up
from dbnn_ros.costmap.relief import Readings, with_relief
from dbnn_ros.costmap.settings import GeometrySettings
from dbnn_ros.costmap.specks import spare_specks
from dbnn_ros.costmap.surroundings import Observation
from dbnn_ros.prediction import Prediction

POINT = np.dtype(
    {
        "names": ["x", "y", "z", "label", "confidence", "hazard", "novelty"],
        "formats": ["f4", "f4", "f4", "u1", "f4", "f4", "f4"],
    },
    align=True,
)


@dataclass(frozen=True, eq=False)
class Scan:
    """``costs`` lies over the ``fan``, in the values of ``costs.py``. Points are in the ground frame."""

    fan: Fan
    costs: np.ndarray
    prediction: Prediction
    readings: Readings | None = None

    @classmethod
    def of(
        cls, prediction: Prediction, sighting: Observation, table: CostTable, settings: GeometrySettings
    ) -> Scan:
        p = prediction.at_full_detail()
        fan = fan_for(sighting.model.at(p.size), sighting.camera, settings.max_range, settings.resolution)
        picture = table.picture(p)
        spare_specks(picture, cv2.LUT(p.labels, table.by_class), fan, settings.speck_size)
        flat = fan.sample(picture)
        if sighting.points is None:
            feet = first_true(flat == UPRIGHT)
            clear = _before_overhang(fan, feet, table.on_wheels, p.labels, settings.ground_clearance)
            return cls(fan, stand_up(flat, clear, feet), p)
        readings = Readings.in_view(fan, sighting.points, picture)
        return cls(fan, with_relief(fan, flat, readings, picture, settings), p, readings)

    @cached_property
    def edges(self) -> np.ndarray:
        """The near edge of everything lethal, 2×N. They are dense enough for a thin pole to have several."""
        lethal = (self.costs == LETHAL) | (self.costs == UPRIGHT)
        lethal[1:] &= ~lethal[:-1]
        return self.fan.places[:2, lethal]

    @cached_property
    def clear_ends(self) -> np.ndarray:
        """For each bearing, the end of the first stretch that is seen to hold nothing lethal, 3×N.

        It stops a cell short, so that tracing a ray to it does not erase the mark behind.
        """
        begun = np.logical_or.accumulate(self.costs != UNSEEN, axis=0)
        ends = first_true(begun & (self.costs >= LETHAL)) - 3
        bearings = np.flatnonzero(ends >= first_true(begun))
        return self.fan.places[:, ends[bearings], bearings]

    def labelled_points(self) -> np.ndarray:
        """Of the type POINT: the readings, or with none, the ground that is seen and the feet on it."""
        if self.readings:
            points, columns, rows = self.readings
        else:
            pixels = self.fan.pixels[::2, ::2]
            seen = (self.costs[::2, ::2] < HIDDEN) & (pixels[..., 0] >= 0)
            points, (columns, rows) = self.fan.places[:, ::2, ::2][:, seen], pixels[seen].T
        p, cloud = self.prediction, np.zeros(len(rows), POINT)
        cloud["x"], cloud["y"], cloud["z"] = points
        for name, values in (
            ("label", p.labels),
            ("confidence", p.confidence),
            ("hazard", p.hazard),
            ("novelty", p.novelty),
        ):
            cloud[name] = np.nan if values is None else values[rows, columns]
        return cloud


def _before_overhang(
    fan: Fan, feet: np.ndarray, on_wheels: np.ndarray, labels: np.ndarray, clearance: float
) -> np.ndarray:
    """Where each bearing's free ground ends. A ray that passes under a bumper meets the ground behind it."""
    columns, rows = fan.pixels[np.minimum(feet, len(fan.ranges) - 1), np.arange(len(feet))].T
    raised = on_wheels[labels[rows, columns]] & (feet < len(fan.ranges))
    return np.where(raised, feet * max(1 - clearance / fan.camera[2, 3], 0.5), feet).astype(np.int16)
