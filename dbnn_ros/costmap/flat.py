"""Lets ground that is measured to be flat outweigh what the camera only suspects."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from dbnn_ros.costmap.costs import LETHAL, SURE, SUSPECT, UPRIGHT
from dbnn_ros.costmap.range_scan import RangeScan
from dbnn_ros.sensors.polar_view import PolarView

_WIDEST_GAP = 0.25
"""Metres. However sparse the sensor, a wider gap between its rays is not measured."""
_THIN = 0.05
"""Metres. What would be lower than this if it stood upright is lost in any sensor's noise."""


def measured_flat(ranging: Sequence[RangeScan], view: PolarView, obstacle_height: float) -> np.ndarray:
    """The samples of the view that lie among level readings, away from other readings and from holes.

    A hole is a gap that is wide for this sensor. Something dark or shiny may stand in it and return nothing.
    """
    level, uneven, flat = np.zeros((3, *view.pixels.shape), np.uint8)
    for scan in ranging:
        rows, columns, _ = view.locate(*scan.points)
        inside, at = view.contains(rows, columns), rows * level.shape[1] + columns
        level.ravel()[at[inside & scan.level]] = 1
        uneven.ravel()[at[inside & scan.uneven]] = 1
    left, top, width, height = cv2.boundingRect(level)
    if width:
        box = np.s_[top : top + height, left : left + width]
        samples_a_metre = _samples_a_metre(view)[box[0]]
        nearest, widest = _distance_to(level[box]), _WIDEST_GAP / 2 * samples_a_metre
        usual = nearest[::3, ::11][nearest[::3, ::11] <= widest[::3]]
        reach = np.minimum(widest, 2 * float(np.sort(usual)[9 * len(usual) // 10]) + 1 if usual.size else 0)
        # The lowest part of an object passes for level ground, so the margin covers that too.
        margin = reach + obstacle_height / 3 * samples_a_metre
        flat[box] = _distance_to(uneven[box] | (nearest > reach)) > margin
    return flat.view(bool)


def too_thin(upright: np.ndarray, view: PolarView) -> np.ndarray:
    """What looks upright but is as thin as a cable, which nothing can measure."""
    half = _THIN / 2 * _samples_a_metre(view)
    return np.asarray(upright & (_distance_to(_distance_to(~upright) > half) > 2 * half))


def _samples_a_metre(view: PolarView) -> np.ndarray:
    return np.asarray(np.maximum(-np.sin(view.elevations[:, None]), 0.01) / (view.origin[2] * view.rise))


def excused(
    costs: np.ndarray,
    sureness: np.ndarray,
    by_label: np.ndarray,
    novel: np.ndarray,
    flat: np.ndarray,
    doubt: int,
) -> None:
    """In place. Where it is ``flat``, only a sure label stands upright, and what is passable is surely so."""
    upright = costs == UPRIGHT
    if len(at := np.flatnonzero(flat & upright)):
        # A pixel that is only novel is probably passable, whichever single class is the likeliest.
        named = by_label * (novel == 0)
        # Inside a patch that is mostly novel, a spot with some upright label is no surer than the rest.
        votes, side = 2 * (upright & (named == UPRIGHT)).astype(np.int16) - upright, len(costs) // 15 + 1
        outvoted = cv2.boxFilter(votes, cv2.CV_32F, (side, side), normalize=False).ravel()[at] < 0
        left = named.ravel()[at]
        left[(left == UPRIGHT) & (outvoted | (sureness.ravel()[at] < SURE))] = 0
        costs.ravel()[at] = np.maximum(left, min(doubt, SUSPECT))
    # Passable ground is the likeliest class there, and what stands is no rival.
    costs[flat & (costs == LETHAL) & (by_label < LETHAL)] = min(doubt, SUSPECT)
    sureness[flat & (costs < LETHAL)] = 255


def _distance_to(flags: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((flags == 0).view(np.uint8), cv2.DIST_C, 3)
