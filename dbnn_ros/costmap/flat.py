"""Lets ground that a range sensor measures to be flat outweigh what the camera only suspects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from dbnn_ros.costmap.costs import LETHAL, SURE, SUSPECT, UPRIGHT, CostTable, PixelEvidence
from dbnn_ros.costmap.fan import Fan
from dbnn_ros.costmap.range_scan import RangeScan

_WIDEST_GAP = 0.25
"""Metres. However sparse the sensor, a wider gap between its readings is not measured."""


def measured_flat(ranging: Sequence[RangeScan], fan: Fan, obstacle_height: float) -> np.ndarray:
    """The pixels that lie among level readings, away from other readings and from holes.

    A hole is a gap that is wide for this sensor. Something dark or shiny may stand in it and return nothing.
    """
    level, uneven, flat = np.zeros((3, *fan.model.size[::-1]), np.uint8)
    for scan in ranging:
        if scan.ground:
            level.ravel()[scan.pixels[(scan.pixels >= 0) & scan.ground.level]] = 1
            uneven.ravel()[scan.pixels[(scan.pixels >= 0) & ~scan.ground.level]] = 1
    left, top, width, height = cv2.boundingRect(level)
    if width:
        box = np.s_[top : top + height, left : left + width]
        nearest, scale = _distance_to(level[box]), fan.ground_scale[box]
        widest, some = _WIDEST_GAP / 2 * scale, np.s_[::7, ::11]
        usual = nearest[some][nearest[some] <= widest[some]]
        reach = np.minimum(widest, 2 * float(np.quantile(usual, 0.9)) + 1 if usual.size else 0)
        # The lowest part of an object passes for level ground, so the margin covers that too.
        flat[box] = _distance_to(uneven[box] | (nearest > reach)) > reach + obstacle_height / 3 * scale
    return flat.view(bool)


def excused(pixels: PixelEvidence, flat: np.ndarray, table: CostTable) -> PixelEvidence:
    """Where it is ``flat``, only a sure label stands upright, and what is passable is surely so."""
    costs, upright = pixels.costs.copy(), pixels.costs == UPRIGHT
    if len(at := np.flatnonzero(flat & upright)):
        # A pixel that is only novel is probably passable, whichever single class is the likeliest.
        by_label = cv2.LUT(pixels.labels, table.by_class) * (pixels.novel == 0)
        # Inside a patch that is mostly novel, a spot with some upright label is no surer than the rest.
        votes, side = 2 * (upright & (by_label == UPRIGHT)).astype(np.int16) - upright, len(costs) // 15 + 1
        outvoted = cv2.boxFilter(votes, cv2.CV_32F, (side, side), normalize=False).ravel()[at] < 0
        left = by_label.ravel()[at]
        left[(left == UPRIGHT) & (outvoted | (pixels.sureness.ravel()[at] < SURE))] = 0
        costs.ravel()[at] = np.maximum(left, min(table.doubt, SUSPECT))
    return replace(pixels, costs=costs, sureness=pixels.sureness | (flat & (costs < LETHAL)) * np.uint8(255))


def _distance_to(flags: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform(1 - flags, cv2.DIST_C, 3)
