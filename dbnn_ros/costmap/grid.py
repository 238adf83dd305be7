"""The dense layers of the grid: each cell's cost, when it was seen, and by which camera."""

from __future__ import annotations

import numpy as np

from dbnn_ros.costmap.camera_scan import CameraScan
from dbnn_ros.costmap.costs import HIDDEN, UNSEEN
from dbnn_ros.sensors.polar_view import unit
from dbnn_ros.settings.geometry import GeometrySettings


class GroundGrid:
    """A window of cells that follows the robot. Its rows go along y, and its columns along x.

    Poses are those of the robot's ground frame in the grid's frame.
    """

    def __init__(self, settings: GeometrySettings) -> None:
        self.resolution, self.side = settings.resolution, settings.cells
        self.corner = np.full(2, -self.side // 2)
        self.cost = np.full((self.side, self.side), UNSEEN, np.uint8)
        self.age, self.camera = np.zeros(self.cost.shape, np.float32), np.zeros_like(self.cost)

    def follow(self, pose: np.ndarray) -> None:
        corner = np.rint(pose[:2, 3] / self.resolution).astype(int) - self.side // 2
        if (corner != self.corner).any():
            layers = self.cost, self.age, self.camera
            self.cost, self.age, self.camera = (
                shifted(layer, corner - self.corner, UNSEEN) for layer in layers
            )
            self.corner = corner

    def cells_of(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For places N×2 in the grid's frame: flat indices, and whether each lies in the window."""
        columns, rows = (np.floor(places / self.resolution).astype(int) - self.corner).T
        inside = (np.minimum(columns, rows) >= 0) & (np.maximum(columns, rows) < self.side)
        return (rows * self.side + columns) * inside, inside

    def grow_older(self, seconds: float, memory: float) -> None:
        self.age += seconds
        np.putmask(self.cost, self.age > memory, UNSEEN)

    def withdraw(self, camera: int) -> None:
        np.putmask(self.cost, self.camera == camera, UNSEEN)

    def add(self, camera: int, scan: CameraScan, pose: np.ndarray, lag: float) -> None:
        """``lag`` seconds have passed since this frame. Only the box round the camera's view changes."""
        reach, view = self.resolution * self.side / 2, scan.view
        outline = view.origin[:2] + reach * np.vstack([np.zeros(2), unit(view.bearings).T])
        outline = (outline @ pose[:2, :2].T + pose[:2, 3]) / self.resolution - self.corner
        low, high = (
            np.clip(end, 0, self.side).astype(int) for end in (outline.min(axis=0), outline.max(axis=0) + 1)
        )
        east, north = (
            ((np.arange(low[n], high[n]) + self.corner[n] + 0.5) * self.resolution - pose[n, 3]).astype(
                np.float32
            )
            for n in (0, 1)
        )
        x, y = (along * east + across * north[:, None] for along, across in pose[:2, :2].T.tolist())
        found, box = scan.ground_costs(x, y), np.s_[low[1] : high[1], low[0] : high[0]]
        cost, age, seen_by = self.cost[box], self.age[box], self.camera[box]
        cost[(found == HIDDEN) & (seen_by == camera)] = UNSEEN  # Something may have moved there.
        seen = (found < HIDDEN) & ((cost == UNSEEN) | (age >= lag))
        for layer, value in ((cost, found), (age, np.float32(lag)), (seen_by, np.uint8(camera))):
            np.copyto(layer, value, where=seen)


def shifted(layer: np.ndarray, by: np.ndarray, fill: int) -> np.ndarray:
    """The layer as a window that lies ``by`` (columns, rows) further on would show it."""
    result, side = np.full_like(layer, fill), len(layer)
    across, down = (min(max(step, -side), side) for step in by.tolist())
    result[max(-down, 0) : side - max(down, 0), max(-across, 0) : side - max(across, 0)] = layer[
        max(down, 0) : side - max(-down, 0), max(across, 0) : side - max(-across, 0)
    ]
    return result
