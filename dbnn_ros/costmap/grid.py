"""A square of cells around the robot, which gathers every camera's scans and lets them age."""

from __future__ import annotations

import cv2
import numpy as np

from dbnn_ros.costmap.costs import HIDDEN, LETHAL, SUSPECT, UNSEEN, UPRIGHT
from dbnn_ros.costmap.scan import Scan
from dbnn_ros.costmap.settings import GeometrySettings

_MOST_EVIDENCE = 3
"""Frames that must see free ground where an obstacle long stood, before it goes."""
_REACH = 2.0
"""Metres that a foot may lie from the last frame's and be the same: it moves, and its range is noisy."""
_FREE_MEMORY = 0.2


def flat_pose(pose: np.ndarray | None) -> tuple[float, float, float]:
    """x, y and heading."""
    return (
        (0.0, 0.0, 0.0)
        if pose is None
        else (pose[0, 3], pose[1, 3], float(np.arctan2(pose[1, 0], pose[0, 0])))
    )


class Grid:
    """Rows run along y and columns along x, as in an OccupancyGrid. Its corner stays on whole cells."""

    def __init__(self, settings: GeometrySettings) -> None:
        self.resolution, self._side = settings.resolution, settings.cells
        self._centres = (np.arange(self._side, dtype=np.float32) + 0.5) * np.float32(self.resolution)
        self.clear()

    def clear(self) -> None:
        shape = (self._side, self._side)
        self._corner = np.full(2, -self._side // 2)
        self._pose = flat_pose(None)
        self.costs = np.full(shape, UNSEEN, np.uint8)
        self._evidence = np.zeros(shape, np.uint8)
        self._age = np.zeros(shape, np.float32)
        self._seen_by = np.zeros(shape, np.uint8)
        self._last_marks: dict[int, np.ndarray] = {}

    @property
    def origin(self) -> tuple[float, float]:
        return float(self._corner[0] * self.resolution), float(self._corner[1] * self.resolution)

    def follow(self, odometry: np.ndarray | None) -> None:
        """Keep the robot in the middle. What leaves at the edge is forgotten."""
        self._pose = flat_pose(odometry)
        corner = np.rint(np.array(self._pose[:2]) / self.resolution).astype(int) - self._side // 2
        shift, self._corner = corner - self._corner, corner
        if shift.any():
            self.costs = _shifted(self.costs, shift, UNSEEN)
            self._evidence, self._age, self._seen_by = (
                _shifted(cells, shift, 0) for cells in (self._evidence, self._age, self._seen_by)
            )
            self._last_marks = {key: _shifted(marks, shift, 0) for key, marks in self._last_marks.items()}

    def grow_older(self, seconds: float, memory: float) -> None:
        self._age += seconds
        self._forget((self._age > memory) | ((self._age > _FREE_MEMORY * memory) & (self.costs != LETHAL)))

    def withdraw(self, camera: int, obstacles_too: bool) -> None:
        """Take back the free ground that a camera vouched for."""
        theirs = self._seen_by == camera
        self._forget(theirs if obstacles_too else theirs & (self.costs != LETHAL))

    def _forget(self, cells: np.ndarray) -> None:
        self.costs[cells], self._evidence[cells] = UNSEEN, 0

    def add(self, camera: int, scan: Scan, remember: bool) -> np.ndarray:
        """Returns which cells the scan saw. Without ``remember``, it replaces that camera's last one."""
        seen = scan.fan.at(scan.costs, *self._in_base(self._centres[None], self._centres[:, None]))
        # A speck or a thin pole may lie between the cells' centres.
        specks = self._index(scan.fan.places[:2, scan.costs == SUSPECT])
        seen[specks] = np.maximum(seen[specks], SUSPECT)
        edges = self._index(scan.edges)
        seen[edges] = np.where(seen[edges] == LETHAL, LETHAL, UPRIGHT)
        lethal, passable = (seen == LETHAL) | (seen == UPRIGHT), seen < LETHAL
        others = self._seen_by != camera
        if not remember:
            self.withdraw(camera, obstacles_too=True)
        # Something may have moved in behind a foot, or behind a cover.
        self._forget((seen >= HIDDEN) & (seen != UNSEEN) & (self.costs != LETHAL) & ~others)

        confirmed = lethal
        if remember:
            confirmed = lethal & ((self.costs >= SUSPECT) | self._seen_before(camera, seen))
        self._last_marks[camera] = seen
        self._evidence += confirmed & (self._evidence < _MOST_EVIDENCE)
        if remember:
            self._evidence -= passable & (self._evidence > 0)
        fresh = lethal | (passable & (self._evidence == 0))
        np.copyto(self.costs, np.minimum(seen, SUSPECT, where=lethal, out=seen.copy()), where=fresh)
        self.costs[confirmed] = LETHAL
        self._age[fresh], self._seen_by[fresh] = 0, camera
        return lethal | passable

    def _seen_before(self, camera: int, seen: np.ndarray) -> np.ndarray:
        """The feet that the camera's last scan had a foot near."""
        last = self._last_marks.get(camera)
        if last is None:
            return np.zeros(seen.shape, bool)
        side = 2 * round(_REACH / self.resolution) + 1
        return (seen == UPRIGHT) & cv2.dilate(
            (last == UPRIGHT).view(np.uint8), np.ones((side, side), np.uint8)
        ).view(bool)

    def _in_base(self, along_x: np.ndarray, along_y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Places measured from the grid's corner, in the robot's frame."""
        (x, y, heading), (left, bottom) = self._pose, self.origin
        dx, dy = along_x + np.float32(left - x), along_y + np.float32(bottom - y)
        cos, sin = np.float32(np.cos(heading)), np.float32(np.sin(heading))
        return cos * dx + sin * dy, cos * dy - sin * dx

    def _cells(self, ahead: np.ndarray, left: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The column and row of places in the robot's frame, and whether the grid has them."""
        x, y, heading = self._pose
        places = (
            x + ahead * np.cos(heading) - left * np.sin(heading),
            y + ahead * np.sin(heading) + left * np.cos(heading),
        )
        columns, rows = (
            np.floor(p / self.resolution).astype(np.intp) - c
            for p, c in zip(places, self._corner, strict=True)
        )
        return columns, rows, (np.minimum(columns, rows) >= 0) & (np.maximum(columns, rows) < self._side)

    def _index(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of those places, 2×N, that the grid has."""
        columns, rows, inside = self._cells(*places)
        return rows[inside], columns[inside]

    def at(self, ahead: np.ndarray, left: np.ndarray) -> np.ndarray:
        """The costs at places in the robot's frame."""
        columns, rows, inside = self._cells(ahead, left)
        return np.where(inside, self.costs[rows * inside, columns * inside], UNSEEN)

    def lethal_places(self, among: np.ndarray) -> np.ndarray:
        """2×N, in the robot's frame."""
        rows, columns = np.nonzero((self.costs == LETHAL) & among)
        return np.stack(self._in_base(self._centres[columns], self._centres[rows]))


def _shifted(cells: np.ndarray, shift: np.ndarray, fill: int) -> np.ndarray:
    result, (x, y), side = np.full_like(cells, fill), shift.clip(-len(cells), len(cells)), len(cells)
    result[max(-y, 0) : side - max(y, 0), max(-x, 0) : side - max(x, 0)] = cells[
        max(y, 0) : side + min(y, 0), max(x, 0) : side + min(x, 0)
    ]
    return result
