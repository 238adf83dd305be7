"""The ground around the robot, cell by cell: when it was seen, what it costs, and whether it is unsafe."""

from __future__ import annotations

import cv2
import numpy as np

from dbnn_ros.costmap import marks
from dbnn_ros.costmap.camera_scan import CameraScan
from dbnn_ros.costmap.costs import HIDDEN, LETHAL, SUSPECT, UNSEEN
from dbnn_ros.settings.geometry import GeometrySettings

_CELL = np.dtype(
    [
        ("age", "f4"),  # Seconds since it was seen.
        ("evidence", "f4"),  # That it is flat but unsafe, as a pavement is.
        ("seen", "?"),
        ("camera", "u1"),
        ("cost", "u1"),
        ("lethal", "?"),
        ("label", "u1"),
    ]
)
_PATCH = 0.6
"""Metres. Unsafe ground that fills a square of this side needs no second frame."""


class GroundGrid:
    """A window of cells that follows the robot. Its rows go along y, and its columns along x.

    Poses are those of the robot's ground frame in the grid's frame.
    """

    def __init__(self, settings: GeometrySettings) -> None:
        self.resolution, self.side = settings.resolution, settings.cells
        self.corner = np.full(2, -self.side // 2)
        self._layers = {name: np.zeros((self.side, self.side), _CELL[name]) for name in _CELL.names or ()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._layers[name]

    def follow(self, pose: np.ndarray) -> None:
        corner = np.rint(pose[:2, 3] / self.resolution).astype(int) - self.side // 2
        if (corner != self.corner).any():
            self._layers = {
                name: shifted(layer, corner - self.corner, 0) for name, layer in self._layers.items()
            }
            self.corner = corner

    def carry(self, before: np.ndarray, after: np.ndarray) -> None:
        """The robot's pose has changed though it has not moved, so unsafe ground goes along with it."""
        old = self._to_cells(before)
        self.corner = np.rint(after[:2, 3] / self.resolution).astype(int) - self.side // 2
        matrix = (self._to_cells(after) @ np.linalg.inv(old))[:2]
        for name in ("evidence", "lethal", "label"):
            layer = self[name].view(np.uint8) if name == "lethal" else self[name]
            layer[:] = cv2.warpAffine(layer, matrix, layer.shape, flags=cv2.INTER_NEAREST)
        self["seen"][:] = False

    def _to_cells(self, pose: np.ndarray) -> np.ndarray:
        """From places on the robot's ground to fractional columns and rows, as a 3×3 matrix."""
        matrix = np.eye(3)
        matrix[:2, :2] = pose[:2, :2] / self.resolution
        matrix[:2, 2] = pose[:2, 3] / self.resolution - self.corner - 0.5
        return matrix

    def cells_of(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For places N×2 or N×3 in the grid's frame: flat indices, and whether each lies in the window."""
        columns, rows = (
            np.floor(places[:, n] / self.resolution).astype(int) - self.corner[n] for n in (0, 1)
        )
        inside = (np.minimum(columns, rows) >= 0) & (np.maximum(columns, rows) < self.side)
        return (rows * self.side + columns) * inside, inside

    def centres(self, cells: np.ndarray) -> np.ndarray:
        """N×2, for flat indices."""
        return np.asarray(
            (np.stack([cells % self.side, cells // self.side], axis=1) + self.corner + 0.5) * self.resolution
        )

    def grow_older(self, seconds: float, memory: float) -> None:
        """Time takes back what was seen, and never what is lethal."""
        self["age"][:] += seconds
        self["seen"][:] &= self["age"] <= memory

    def withdraw(self, camera: int, lethal_too: bool = False) -> None:
        others = self["camera"] != camera
        self["seen"][:] &= others
        if lethal_too:
            self["lethal"][:] &= others

    def add(self, camera: int, scan: CameraScan, pose: np.ndarray, seconds: float, lag: float) -> None:
        """``seconds`` have passed since this camera's last frame, and ``lag`` since this one."""
        to_ground = np.linalg.pinv(self._to_cells(pose)).astype(np.float32)
        index = np.arange(self.side, dtype=np.float32)
        x, y = (row[0] * index + (row[1] * index + row[2])[:, None] for row in to_ground[:2])
        rows, columns = scan.fan.locate(x, y)

        def sampled(values: np.ndarray, outside: int) -> np.ndarray:
            return cv2.remap(values, columns, rows, cv2.INTER_NEAREST, borderValue=(outside,))

        costs = sampled(scan.costs, UNSEEN)
        self["seen"][:] &= (costs != HIDDEN) | (self["camera"] != camera)  # Something may have moved there.
        seen = costs < HIDDEN
        if lag:
            seen &= ~(self["seen"] & (self["age"] < lag))
        # Only the cells in view change, and they are a small part of the window.
        at = np.flatnonzero(seen)
        cost, sure = costs.ravel()[at], sampled(scan.sureness, 0).ravel()[at] / np.float32(255)
        unsafe = cost == LETHAL
        share = np.zeros(costs.shape, np.float32)
        share.ravel()[at] = sure * unsafe
        side = max(round(_PATCH / self.resolution) | 1, 3)
        found = 1.3 * np.sqrt(sure * np.maximum(cv2.blur(share, (side, side)).ravel()[at], 0))
        before = self["evidence"].ravel()[at]
        evidence = np.where(
            unsafe,
            np.maximum(marks.supported(before, found, seconds), before),
            marks.weakened(before, sure, seconds),
        )
        lethal = (evidence >= marks.CONFIRMED) | (self["lethal"].ravel()[at] & (evidence >= marks.CLEARED))
        values = {"age": lag, "evidence": evidence, "seen": True, "camera": camera, "lethal": lethal}
        for name, value in (values | {"cost": np.where(unsafe, SUSPECT, cost)}).items():
            self[name].ravel()[at] = value
        if unsafe.any():
            at = at[unsafe]
            pixels = scan.fan.pixels[
                tuple(np.rint(index.ravel()[at]).astype(int) for index in (rows, columns))
            ]
            self["label"].ravel()[at] = scan.pixels.labels.ravel()[pixels]

    def costs(self, obstacles: np.ndarray) -> np.ndarray:
        """The cost of each cell, with the ``obstacles`` (marks) on it."""
        costs = np.where(self["seen"], self["cost"], np.uint8(UNSEEN))
        cells, inside = self.cells_of(obstacles["place"])
        suspect = cells[inside & obstacles["live"] & (obstacles["sensor"] == marks.CAMERA)]
        costs.ravel()[suspect] = np.maximum(costs.ravel()[suspect], SUSPECT)
        costs[self["lethal"]] = LETHAL
        costs.ravel()[cells[inside & obstacles["confirmed"]]] = LETHAL
        return costs


def shifted(layer: np.ndarray, by: np.ndarray, fill: int) -> np.ndarray:
    """The layer as a window that lies ``by`` (columns, rows) further on would show it."""
    result, side = np.full_like(layer, fill), len(layer)
    across, down = (min(max(step, -side), side) for step in by.tolist())
    result[max(-down, 0) : side - max(down, 0), max(-across, 0) : side - max(across, 0)] = layer[
        max(down, 0) : side - max(-down, 0), max(across, 0) : side - max(-across, 0)
    ]
    return result
