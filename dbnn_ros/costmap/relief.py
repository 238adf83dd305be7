"""What depth or lidar adds to the fan: where things really stand, whatever they are labelled."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from dbnn_ros.costmap.costs import HIDDEN, LETHAL, UPRIGHT
from dbnn_ros.costmap.fan import Fan, first_true, stand_up
from dbnn_ros.costmap.settings import GeometrySettings

_SLOPE = 0.08
"""The most that ground is taken to rise or fall, away from the robot's own plane."""
_SECTOR, _RING = 8, 4
"""Bearings and ranges that are taken together to find the ground: enough for a sparse lidar to hit."""
_PLANE_ERROR = 1.35
"""A foot that only the camera placed is the same thing as one measured up to this many times as far."""
_GAP = np.ones((1, 5), np.uint8)
"""Bearings that a reading speaks for, since readings are sparser than the fan."""


class Readings(NamedTuple):
    """The points (3×N, in the ground frame) that the camera sees too, with their columns and rows."""

    points: np.ndarray
    columns: np.ndarray
    rows: np.ndarray

    @classmethod
    def in_view(cls, fan: Fan, points: np.ndarray, costs: np.ndarray) -> Readings:
        columns, rows, valid = fan.project(points)
        kept = np.flatnonzero(valid)
        columns, rows = columns[kept].astype(np.intp), rows[kept].astype(np.intp)
        seen = costs[rows, columns] < HIDDEN
        return cls(points.take(kept[seen], axis=1), columns[seen], rows[seen])


def with_relief(
    fan: Fan, flat: np.ndarray, readings: Readings, costs: np.ndarray, settings: GeometrySettings
) -> np.ndarray:
    """``flat`` is the cost picture ``costs`` sampled on the level plane. Returns the fan's final costs."""
    (x, y, z), cost = readings.points, costs[readings.rows, readings.columns]
    ranges, bearings = fan.locate(x, y)
    # A reading far under the ground is a hole or a stair, whose edge is where its ray crosses the plane.
    hole = z < -(_SLOPE * fan.step * ranges + settings.obstacle_height)
    height = np.float32(fan.camera[2, 3])
    ranges[hole] *= height / (height - z[hole])
    ranges, bearings = np.rint(ranges).astype(np.intp), np.rint(bearings).astype(np.intp)
    inside = (ranges < flat.shape[0]) & (bearings >= 0) & (bearings < flat.shape[1])
    ranges, bearings, z, cost, hole = (values[inside] for values in (ranges, bearings, z, cost, hole))

    above = (
        z
        - _ground(fan, flat.shape, ranges[~hole], bearings[~hole], z[~hole])[
            ranges // _RING, bearings // _SECTOR
        ]
    )
    in_the_way = (above < settings.robot_height) & (
        (above > settings.obstacle_height) | (cost == UPRIGHT) | hole
    )
    marks, lying = np.zeros(flat.shape, np.uint8), np.zeros(flat.shape, np.uint8)
    marks[ranges[in_the_way], bearings[in_the_way]] = 1
    marks = cv2.morphologyEx(marks, cv2.MORPH_CLOSE, _GAP).view(bool)
    costly = (above <= settings.obstacle_height) & (cost > 0) & (cost <= LETHAL)
    lying[ranges[costly], bearings[costly]] = cost[costly]

    # What the camera sees and nothing measured, such as glass or a thing between rings, keeps its foot.
    seen, measured = first_true(flat == UPRIGHT), first_true(marks)
    nearby = cv2.erode(measured[None], _GAP)[0]
    feet = np.where((nearby < len(flat)) & (nearby < _PLANE_ERROR * seen), measured, seen)
    result = np.maximum(stand_up(flat, np.minimum(seen, measured), feet), lying)
    result[marks] = UPRIGHT
    return result


def _ground(
    fan: Fan, shape: tuple[int, ...], ranges: np.ndarray, bearings: np.ndarray, z: np.ndarray
) -> np.ndarray:
    """The ground's height in rings × sectors: the lowest reading, but rising no faster than _SLOPE."""
    lowest = np.full((shape[0] // _RING + 1, shape[1] // _SECTOR + 1), np.inf, np.float32)
    np.minimum.at(lowest.ravel(), ranges // _RING * lowest.shape[1] + bearings // _SECTOR, z)
    climb = _SLOPE * _RING * fan.step * np.arange(len(lowest), dtype=np.float32)[:, None]
    # Until the first reading, the ground is the robot's own plane, give or take half the slope.
    lowest = np.where(np.logical_or.accumulate(np.isfinite(lowest[1:]), axis=0), lowest[1:], climb[1:] / 2)
    lowest = np.vstack([np.zeros_like(lowest[:1]), lowest])
    return np.minimum.accumulate(lowest - climb, axis=0) + climb
