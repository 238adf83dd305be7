"""Specks of doubt on the ground, such as the end of a lane mark, which are too small to stop for."""

from __future__ import annotations

import cv2
import numpy as np

from dbnn_ros.costmap.costs import FREE, SUSPECT, UPRIGHT
from dbnn_ros.costmap.fan import Fan


def spare_specks(picture: np.ndarray, by_label: np.ndarray, fan: Fan, size: float) -> None:
    """Lower specks from UPRIGHT to SUSPECT in the cost ``picture``. ``by_label`` is its cost with no doubt.

    A speck is a patch that is labelled safe throughout, and under ``size`` metres both wide and high if it
    stands on the ground. A pixel covers more the further off it is, so distant patches are never specks.
    """
    upright = picture == UPRIGHT
    doubted = upright & (by_label == FREE)
    if not size or not doubted.any():
        return
    count, parts = cv2.connectedComponents(upright.view(np.uint8))
    pure = np.bincount(parts[doubted], minlength=count) == np.bincount(parts[upright], minlength=count)
    rows, columns = np.nonzero(doubted)
    keep = pure[parts[rows, columns]]
    if not keep.any():
        return
    rows, columns = rows[keep], columns[keep]
    part, rays = parts[rows, columns], fan.model.rays(columns, rows)
    # A patch stands where its steepest ray meets the ground. One above the horizon is infinitely far.
    drop, low, high = np.full(count, 1e-9), np.full((count, 2), np.inf), np.full((count, 2), -np.inf)
    np.fmax.at(drop, part, -(fan.camera[2, :3] @ rays))
    np.minimum.at(low, part, rays[:2].T)
    np.maximum.at(high, part, rays[:2].T)
    sides = (high - low)[part] + 1 / np.array(fan.model.k[:2])
    small = sides.max(axis=1) * fan.camera[2, 3] / drop[part] < size
    picture[rows[small], columns[small]] = SUSPECT
