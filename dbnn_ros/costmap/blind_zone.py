"""What is under the view. No sensor sees the ground just before the bumper, though it may see a head there.

A thing whose foot is cut off by the view's lower edge may be anywhere on its bearing, so its near end is at
the robot's outline. One that moves out under that edge has *sunk*, and stays until it is seen to come out.
"""

from __future__ import annotations

import cv2
import numpy as np

from dbnn_ros.costmap.camera_scan import JITTER, CameraScan
from dbnn_ros.costmap.costs import UNSEEN
from dbnn_ros.costmap.occupancy import CAMERA, CUT_OFF, FRAME, SUNK, WHOLE, are_moving
from dbnn_ros.costmap.range_scan import RangeScan
from dbnn_ros.sensors.buffer import leaving_the_body
from dbnn_ros.sensors.polar_view import PolarView
from dbnn_ros.settings.geometry import GeometrySettings

RUNNING = 2.5
"""Metres a second at which someone may move between two frames."""


def flag_readings(
    cells: np.ndarray,
    before: np.ndarray,
    scan: RangeScan,
    view: PolarView,
    seconds: float,
    settings: GeometrySettings,
) -> None:
    """A track that approaches has sunk if all of it could be under the lowest ray two frames later.

    What little shows of it then seems to stand, so cells near those that had sunk ``before`` count too.
    """
    apart = cells["place"][:, None] - before["place"][(before["in_view"] == SUNK) & before["live"]]
    follows = (abs(apart).max(axis=2) < 2 * RUNNING * seconds).any(axis=1)
    at = np.flatnonzero(follows | ((cells["velocity"] * (cells["place"] - scan.origin[:2])).sum(axis=1) < 0))
    if len(at):
        is_high = ~scan.is_sinking(cells, 2 * RUNNING * seconds)
        at = at[~is_high[at] & ~np.isin(cells["track"][at], cells["track"][is_high])]
    if len(at) and scan.readings.role == "depth":  # At the picture's side, a foot may be all that shows.
        above_and_outside = np.c_[cells["place"][at] * [1, 1.1], cells["top"][at] + 0.2]
        at = at[view.pixel_indices(above_and_outside.T) >= 0]
    cells["in_view"][at], cells["near"][at] = (
        SUNK,
        leaving_the_body(scan.origin, cells["place"][at], settings),
    )


def flag_contacts(
    cells: np.ndarray, scan: CameraScan, has_moved: np.ndarray, seconds: float, settings: GeometrySettings
) -> None:
    """A contact that is cut off is low if all of its patch could be under the view by the next frame.

    If it has also moved, it has sunk. If not, it is a small thing at the view's edge.
    """
    view, at = scan.view, np.flatnonzero(cells["in_view"] == CUT_OFF)
    tops = np.zeros((1, len(view.bearings)), np.float32)
    tops[0, scan.columns[at]] = scan.tops[at]
    beside = np.ones((1, round(10 * JITTER / view.turn) | 1), np.uint8)
    tops = np.asarray(cv2.dilate(tops, beside))
    edge, top = np.tan(view.elevations[[scan.rows[at], tops[0, scan.columns[at]].astype(int)]])
    # Its range is not known, so it is taken to be half that of the view's edge.
    ranges = np.linalg.norm(cells["place"][at] - view.origin[:2], axis=1) / 2
    # A gap between frames gives someone more time to sink, but makes nothing smaller.
    seconds_left = np.where(has_moved[at], seconds, min(seconds, FRAME))
    is_low = top < edge * (1 - np.minimum(RUNNING * seconds_left / ranges, 0.9))
    cells["in_view"][at] = np.where(is_low, np.where(has_moved[at], SUNK, WHOLE), CUT_OFF)
    at = np.flatnonzero(cells["in_view"] != WHOLE)
    cells["near"][at] = leaving_the_body(view.origin, cells["place"][at], settings)


def have_a_place(
    scan: CameraScan, remembered: np.ndarray, had_none: np.ndarray, settings: GeometrySettings
) -> np.ndarray:
    """Which contacts are cut off, but belong to something of their class whose place is known.

    That is so on the bearing of a cell that stands under the view's edge, unless the contact ``had_none`` in
    the last frame, as when someone steps before that thing. It is also so for a wall beside the way, whose
    foot runs out of the view without a break.
    """
    new, view = scan.contacts, scan.view
    known = remembered.compress(
        remembered["occupied"] & (remembered["in_view"] == WHOLE) & ~are_moving(remembered)
    )
    rows, columns, _ = scan.locate(known["place"])
    edge = scan.lowest + 2 * JITTER / view.rise
    known = known.compress((rows <= edge.take(columns, mode="clip")) & ~known["flat"])
    found = np.isfinite(scan.nearest_by_bearing(known["place"], 2 * settings.resolution, scan.slack))
    found = found[scan.columns] & np.isin(new["label"], known["label"])
    found &= ~had_none | (abs(new["place"][:, 1]) > settings.robot_width)

    at_the_edge, labels = (scan.rows <= edge[scan.columns]) & ~new["flat"], np.full(len(edge), -1)
    labels[scan.columns[at_the_edge]] = new["label"][at_the_edge]
    runs, aside = np.cumsum(np.diff(labels, prepend=-1) != 0)[scan.columns], abs(view.bearings[scan.columns])
    has_foot = at_the_edge & (new["in_view"] == WHOLE) & (abs(new["place"][:, 1]) > settings.robot_width / 2)
    innermost = np.full(len(edge) + 1, np.inf)
    np.minimum.at(innermost, runs[has_foot], aside[has_foot])
    return np.asarray((found | (aside >= innermost[runs])) & (new["in_view"] == CUT_OFF))


class DeadReckoning:
    """With no odometry, a frame replaces its camera's last. What may have slipped under the view straight
    ahead is kept, as much nearer as the robot can have come, until a foot is seen to come out there.
    """

    def __init__(self) -> None:
        self._was_cut_off: dict[int, bool] = {}

    def advance(
        self, cells: np.ndarray, camera: int, metres: float, scan: CameraScan, settings: GeometrySettings
    ) -> np.ndarray:
        half, lost = settings.robot_width / 2, (cells["camera"] == camera) & ~cells["live"]
        kept = (cells["place"][:, 0] > settings.robot_front) & (abs(cells["place"][:, 1]) < half)
        for end in (cells["place"], cells["near"]):
            end[lost, 0] = np.maximum(end[lost, 0] - metres, settings.robot_front + settings.resolution / 2)
        rows, columns, _ = scan.locate(cells["place"])
        kept &= scan.view.at(scan.costs, rows - round(JITTER / scan.view.rise), columns, UNSEEN) == UNSEEN
        above_the_edge = (scan.rows - scan.lowest[scan.columns])[abs(scan.contacts["place"][:, 1]) < half]
        lowest = above_the_edge.min(initial=len(scan.costs)) * scan.view.rise
        if self._was_cut_off.get(camera) and 0 < lowest < 4 * JITTER:
            kept &= cells["sensor"] != CAMERA
        self._was_cut_off[camera] = lowest == 0
        return cells.compress(kept | ~lost)
