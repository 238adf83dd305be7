"""What ends the free corridor, and where."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dbnn_ros.costmap import marks
from dbnn_ros.costmap.costs import LETHAL, UNSEEN, CostTable
from dbnn_ros.costmap.evidence import EvidenceMap
from dbnn_ros.settings.geometry import GeometrySettings

_CAUSES = {
    marks.NOVEL: "an unknown object (max_novelty)",
    marks.RAISED: "something over obstacle_height",
    marks.DROP: "a drop",
    marks.TOO_NEAR: "something too near to measure",
}
_SENSORS = ("the camera", "depth", "the point cloud")


@dataclass(frozen=True)
class Limit:
    """``distance`` is the free one from the bumper. ``place`` is x and y in ``base_frame``.

    It is ``marked`` if an obstacle point lies where the free distance ends, so that Nav2 can stop for it too.
    """

    distance: float
    cause: str
    place: tuple[float, float] | None = None
    sensor: str = ""
    remembered: bool = False
    marked: bool = False

    def __str__(self) -> str:
        if self.place is None:
            return self.cause
        x, y = self.place
        where = f"{self.cause} at {x:.1f} m ahead and {abs(y):.1f} m {'left' if y >= 0 else 'right'}"
        if not self.sensor:
            return where
        return f"{where}, {'remembered from' if self.remembered else 'seen by'} {self.sensor}"


def find_limit(
    evidence: EvidenceMap,
    costs: np.ndarray,
    corridor: np.ndarray,
    pose: np.ndarray,
    assumed: float,
    table: CostTable,
    settings: GeometrySettings,
) -> Limit:
    """The first ground that is lethal, or unseen and further than the ``assumed`` metres from the bumper."""
    grid, step = evidence.ground, settings.resolution / 2
    cells, inside = grid.cells_of(corridor.reshape(2, -1).T @ pose[:2, :2].T + pose[:2, 3])
    ahead = np.where(inside, costs.ravel()[cells], UNSEEN).reshape(corridor.shape[1:])
    lethal = ahead == LETHAL
    blocked = lethal | ((ahead == UNSEEN) & (step * np.arange(len(ahead)) >= assumed)[:, None])
    if not blocked.any():
        return Limit(step * (len(ahead) - 1), "max_range")
    row = int(blocked.any(axis=1).argmax())
    distance = step * max(row - 1, 0)

    def middle(flags: np.ndarray) -> int:
        columns = np.flatnonzero(flags)
        return int(columns[abs(columns - corridor.shape[-1] / 2).argmin()])

    x, y = corridor[:, row, middle(blocked[row])].tolist()
    far = np.hypot(x, y) > 0.9 * settings.max_range
    unseen = Limit(distance, "max_range") if far else Limit(distance, "ground that is not seen", (x, y))
    # Unseen ground just before an obstacle is its doing, as is the longer stretch under a car's bumper.
    near = lethal[row : row + 3 + row + round(abs(settings.robot_front) / step)].any(axis=1)
    last = row + int(near.argmax())
    if not near.any() or not (ahead[row + 1 : last + 1] >= LETHAL).any(axis=1).all():
        return unseen
    column, marked = middle(lethal[last]), step * last - distance < 3 * settings.resolution
    cell, obstacles = cells.reshape(ahead.shape)[last, column], evidence.obstacles
    here = obstacles[obstacles["confirmed"] & (grid.cells_of(obstacles["place"])[0] == cell)]
    vehicle = table.overhangs[here["cause"][here["cause"] >= 0]].any()
    cut_off = len(here) and here["cut_off"].all() and distance < assumed + settings.resolution
    if not (marked or vehicle or cut_off):
        return unseen
    x, y = corridor[:, last, column].tolist()
    if not len(here):
        stale = not grid["seen"].ravel()[cell] or grid["age"].ravel()[cell] > 0.5
        return Limit(
            distance,
            _named(int(grid["label"].ravel()[cell]), table),
            (x, y),
            _SENSORS[0],
            bool(stale),
            marked,
        )
    mark = here[np.lexsort((here["sensor"], here["live"]))[-1]]
    cause = _CAUSES.get(int(mark["cause"])) or _named(int(mark["cause"]), table)
    if cut_off:
        distance, cause, marked = 0.0, f"{cause}, whose foot is out of view,", False
    return Limit(distance, cause, (x, y), _SENSORS[mark["sensor"]], not mark["live"], marked)


def _named(label: int, table: CostTable) -> str:
    if label >= len(table.names):
        return "unsafe ground"
    name = f"the class '{table.names[label]}'"
    return name if table.by_class[label] >= LETHAL else f"too low a probability of {name}"
