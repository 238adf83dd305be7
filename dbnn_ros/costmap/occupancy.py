"""The occupied cells: a sparse layer of the grid, with one record for each cell and sensor.

Every sensor changes it in the same way. A detection adds to a cell's log-odds. A cell that the sensor sees
through loses some. Nothing else frees a cell that is well placed, and time least of all.
"""

from __future__ import annotations

from typing import Any

import numpy as np

SENSORS = ("camera", "depth", "points", "scan")
CAMERA = 0
NOVEL, RAISED, DROP, TOO_NEAR = -1, -2, -3, -4
"""Causes of a cell other than a class's id."""
OCCUPIED, FREED, MOST = 1.0, 0.5, 2.0
"""Log-odds, in units of one sure detection. A cell is occupied from the first until it falls under the
second. The third bounds the time that freeing it takes."""
FRAME = 0.1
"""Seconds. Frames that are closer together than this repeat each other's errors, and count for less."""
WHOLE, CUT_OFF, SUNK = range(3)
"""A thing's foot is in view; or under it; or the thing has moved under the view, and may be there still."""

CELL = np.dtype(
    [
        ("place", "f8", 2),  # The best estimate of a point on the thing.
        ("near", "f8", 2),  # The nearest to the sensor that this point may be.
        ("velocity", "f8", 2),  # Of its track, if that surely moves.
        ("stamp", "i8"),  # Of the last frame that detected it.
        ("since", "i8"),  # Of the first.
        ("track", "i8"),
        ("log_odds", "f4"),
        ("closing", "f4"),  # How fast it may be coming nearer, for all that its track can tell.
        ("drift", "f4"),  # How fast it seems to move to the robot's left, where that is not sure.
        ("moved", "f4"),  # The seconds in which its track has lately surely moved, less those in which not.
        ("error", "f4"),  # One standard deviation of the place, in metres.
        ("bottom", "f4"),  # The span of heights above the ground that is occupied.
        ("top", "f4"),
        ("ground", "f4"),  # The height of that ground above the robot's, when it was detected.
        ("cause", "i2"),
        ("label", "u1"),  # The class that the camera showed there, or 255 for passable ground.
        ("sensor", "u1"),
        ("camera", "u1"),
        ("in_view", "u1"),
        ("occupied", "?"),
        ("placed", "?"),  # Its error is small enough for a planner, which would else find open routes closed.
        ("live", "?"),  # Its sensor's last reading detected it.
        ("settled", "?"),  # Its track is old enough to tell whether it crosses.
        ("is_copy", "?"),  # It is where a cell may have stayed when odometry jumped.
        ("entered", "?"),  # Its place may have been empty a moment ago. A camera cannot deny that.
        ("fixed", "?"),  # Its class does not move.
        ("vehicle", "?"),  # It is a contact point of one of the overhanging classes.
        ("flat", "?"),  # It is the rim of unsafe ground, and hides nothing.
    ],
    align=True,
)
NO_CELLS = np.empty(0, CELL)


def detections(places: np.ndarray, **fields: Any) -> np.ndarray:
    """Cells at the places (2×N)."""
    cells = np.zeros(places.shape[1], CELL)
    cells["place"] = cells["near"] = places.T
    cells["live"], cells["placed"], cells["entered"], cells["label"] = True, True, True, 255
    for name, values in fields.items():
        cells[name] = values
    return cells


def joined(*parts: np.ndarray) -> np.ndarray:
    """As ``np.concatenate``, which takes records apart field by field."""
    return np.concatenate([part.view(np.uint8) for part in (NO_CELLS, *parts)]).view(CELL)


def transformed(cells: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """A copy under a level pose."""
    cells, turn = joined(cells), pose[:2, :2].T
    for name in ("place", "near"):
        cells[name] = cells[name] @ turn + pose[:2, 3]
    cells["velocity"] = cells["velocity"] @ turn
    return cells


def after_hit(earlier: np.ndarray, found: np.ndarray, seconds: float = FRAME) -> np.ndarray:
    return np.asarray(np.minimum(np.maximum(earlier + found * min(seconds / FRAME, 1), found), MOST))


def after_miss(log_odds: np.ndarray, sureness: np.ndarray, seconds: float) -> np.ndarray:
    """One frame of labels never frees a cell of the most log-odds, however long the gap before it."""
    frames = sureness * min(seconds / FRAME, 2)
    return np.asarray(log_odds * 0.75**frames - 0.2 * frames)


def keys(places: np.ndarray, resolution: float, pose: np.ndarray | None = None) -> np.ndarray:
    """One for each cell, from places N×2 in the frame of that pose. They repeat only far beyond any grid."""
    places = places if pose is None else places @ pose[:2, :2].T + pose[:2, 3]
    column, row = np.floor(places / resolution).astype(np.int64).T & 0xFFFFF
    return np.asarray(column << 20 | row)


def matches(known: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """For each of the ``asked`` keys, its index among the ``known``, or -1."""
    if not len(known):
        return np.full(asked.shape, -1)
    order = known.argsort()
    at = order[np.minimum(np.searchsorted(known[order], asked), len(known) - 1)]
    return np.where(known[at] == asked, at, -1)


def one_for_each_cell(cells: np.ndarray, pose: np.ndarray, resolution: float) -> np.ndarray:
    """Indices of records in the ground frame: each cell's surest, or else its nearest to the robot's line."""
    order = np.lexsort((abs(cells["place"][:, 1]), -np.minimum(cells["log_odds"], OCCUPIED)))
    return order[np.unique(keys(cells["place"], resolution, pose)[order], return_index=True)[1]]


def are_moving(cells: np.ndarray) -> np.ndarray:
    return np.asarray(cells["velocity"].any(axis=1))
