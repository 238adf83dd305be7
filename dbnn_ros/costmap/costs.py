"""What each pixel would cost to drive over."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from dbnn_ros.costmap.settings import GeometrySettings
from dbnn_ros.prediction import Prediction
from dbnn_ros.util.classes import Classes
from dbnn_ros.util.errors import SettingError, did_you_mean

FREE, LETHAL = 0, 100
"""Costs between these are those of ``class_costs``. LETHAL lies flat, so the ground behind it is seen."""
SUSPECT = 90
"""A speck of doubt, or ground that was seen free and that one frame alone now calls lethal."""
UPRIGHT = 101
"""Lethal, and hides what is behind it."""
HIDDEN, COVERED, UNSEEN = 253, 254, 255
"""Behind something upright; behind something on the lens; outside the picture or behind the robot's body."""

_USUALLY_FLAT = ("pavement", "sidewalk", "terrain", "grass")
_ON_WHEELS = ("car", "truck", "bus", "van", "trailer", "vehicle")


@dataclass(frozen=True)
class CostTable:
    """``by_class`` has the cost of each of 256 ids, and ``on_wheels`` is true for those of vehicles."""

    by_class: np.ndarray
    on_wheels: np.ndarray

    @classmethod
    def of(cls, classes: Classes, safe: tuple[int, ...], settings: GeometrySettings) -> CostTable:
        def find(name: str, setting: str) -> int:
            if (index := classes.find(name.strip())) is None:
                hint = did_you_mean(name, classes.names) or f"; it has {', '.join(classes.names)}"
                raise SettingError(f"{setting}: the model has no class '{name.strip()}'{hint}")
            return index

        costs = np.full(256, UPRIGHT, np.uint8)
        flat = settings.flat_classes or [name for name in _USUALLY_FLAT if classes.find(name) is not None]
        costs[[find(name, "flat_classes") for name in classes.join_split(flat)]] = LETHAL
        costs[list(safe)] = FREE
        for entry in settings.class_costs:
            name, _, cost = entry.rpartition("=")
            costs[find(name, "class_costs")] = int(cost)
        on_wheels = np.zeros(256, bool)
        on_wheels[[index for name in _ON_WHEELS if (index := classes.find(name)) is not None]] = True
        return cls(costs, on_wheels)

    def picture(self, p: Prediction) -> np.ndarray:
        """Doubt never lowers a cost: the unknown may be an object, and a cheap label must be likely."""
        costs = cv2.LUT(p.mask, self.by_class)
        unsure = np.where(costs == FREE, p.hazard > 0.5, (costs < LETHAL) & (p.confidence < 0.5))
        costs[unsure] = LETHAL
        if p.blind is not None:
            costs[p.blind] = COVERED
        if p.outside is not None:
            costs[p.outside] = UNSEEN
        return costs
