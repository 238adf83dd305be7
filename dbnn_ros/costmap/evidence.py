"""Everything that is known of the robot's surroundings, and how one frame changes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dbnn_ros.costmap import marks
from dbnn_ros.costmap.camera_scan import CameraScan
from dbnn_ros.costmap.grid import GroundGrid
from dbnn_ros.costmap.range_scan import RangeScan
from dbnn_ros.sensors.odometry import Jump
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.conventions import NANOSECONDS

_FAINT = 0.05
_MEASURED = 2
"""A ray through a place counts as much as this many frames of labels."""
_REFUTED = 12
"""Novelty on ground that is measured to be flat was never an obstacle, so its mark goes at once."""
_NO_MARKS = np.empty(0, marks.MARK)


@dataclass(frozen=True)
class FrameScans:
    """One frame of one camera. ``pose`` is that of the robot's ground frame in the map's frame.

    ``seconds`` have passed since that camera's last frame, and ``lag`` between this and the newest of any.
    """

    camera: int
    stamp: int
    seconds: float
    lag: float
    pose: np.ndarray
    scan: CameraScan
    ranging: Sequence[RangeScan]

    @cached_property
    def detections(self) -> list[np.ndarray]:
        """Each range sensor's marks, in the ground frame."""
        return [scan.detections() for scan in self.ranging]

    @property
    def measured(self) -> np.ndarray:
        """Those of them that need no second scan, in the map's frame."""
        found = np.concatenate([_NO_MARKS, *self.detections])
        found["place"] = found["place"] @ self.pose[:3, :3].T + self.pose[:3, 3]
        return np.asarray(found[found["evidence"] >= marks.CONFIRMED])


def on_ground(places: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Places N×3 in the map's frame, as 3×N in the ground frame that has this pose."""
    return np.asarray(((places - pose[:3, 3]) @ pose[:3, :3]).T, np.float32)


class EvidenceMap:
    """``ground`` is dense and ``obstacles`` (marks) sparse. Both lie in the odometry's frame."""

    def __init__(self, settings: GeometrySettings) -> None:
        self.ground, self.obstacles = GroundGrid(settings), _NO_MARKS
        self._receding: dict[int, float] = {}

    def jump(self, jump: Jump, pose: np.ndarray) -> None:
        """What was near the robot stays near it. If it may really have moved, both places are kept."""
        carried = self.obstacles.copy()
        change = pose @ np.linalg.inv(jump.expected)
        carried["place"] = carried["place"] @ change[:3, :3].T + change[:3, 3]
        if jump.may_be_real:
            self.obstacles = np.concatenate([self.obstacles, carried])
        else:
            self.obstacles = carried
            self.ground.carry(jump.expected, pose)

    def add(self, frame: FrameScans, settings: GeometrySettings, travel: float | None = None) -> None:
        """``travel`` is given when there is no odometry: the most metres that the robot can have driven."""
        old, scan, resolution = self.obstacles.copy(), frame.scan, self.ground.resolution
        places = on_ground(old["place"], frame.pose)
        feet, seen = scan.feet.copy(), old["sensor"] == marks.CAMERA
        earlier = marks.evidence_near(
            places[:, seen],
            old["evidence"][seen],
            feet["place"].T,
            scan.fan.origin,
            1 if travel is None else 6,
        )
        feet["evidence"] = marks.supported(earlier, feet["evidence"], frame.seconds) * (feet["evidence"] > 0)
        found, standing = [], [np.empty((0, 3))]
        for ranging, detections in zip(frame.ranging, frame.detections, strict=True):
            measured = detections.copy()
            sure = (measured["evidence"] >= marks.CONFIRMED) & (measured["layer"] == 0)
            standing.append(measured["place"][sure])
            measured["place"] = measured["place"] @ frame.pose[:3, :3].T + frame.pose[:3, 3]
            if ranging.readings.fresh:
                earlier = marks.evidence_at(old, measured, resolution)
                measured["evidence"] = marks.supported(earlier, measured["evidence"], marks.FRAME)
            found.append(measured)
        emptiness = self._emptiness(old, places, frame)  # Before anything is hidden, and so cannot be judged.
        visible = scan.hide(feet["evidence"] >= marks.CONFIRMED, np.concatenate(standing).T)
        feet = feet[visible & (feet["evidence"] > _FAINT)]
        if travel is None:
            old = self._after_looking(old, emptiness, frame, settings)
        else:
            old = self._after_blind_travel(old, feet, frame, travel, settings)
        feet["place"] = feet["place"] @ frame.pose[:3, :3].T + frame.pose[:3, 3]
        new = np.concatenate([feet, *found])
        new["stamp"], new["camera"] = frame.stamp, frame.camera
        new["confirmed"] = new["evidence"] >= marks.CONFIRMED
        both = marks.merged(old, new, resolution)
        self.obstacles = both[self.ground.cells_of(both["place"])[1]]
        self.ground.add(frame.camera, scan, frame.pose, frame.seconds, frame.lag)

    @staticmethod
    def _emptiness(old: np.ndarray, places: np.ndarray, frame: FrameScans) -> np.ndarray:
        """How surely each mark's place is seen empty, by a sensor that would have seen what stood there."""
        if not len(old):
            return np.zeros(0, np.float32)
        bare, measured = frame.scan.emptiness(places), old["sensor"] != marks.CAMERA
        emptiness = bare * ~measured
        novel = np.flatnonzero(old["cause"] == marks.NOVEL)
        emptiness[novel[frame.scan.is_flat_at(places[:, novel])]] = _REFUTED
        if measured.any():
            old, places, bare_ground = old[measured], places[:, measured], bare[measured] > 0.5
            empty = old["labelled"] & bare_ground & frame.scan.shows_ground_at(places)
            for ranging in frame.ranging:
                if ranging.usable:
                    empty |= ranging.sees_empty(old, places, bare_ground)
            emptiness[measured] = _MEASURED * empty
        return np.asarray(emptiness)

    @staticmethod
    def _after_looking(
        old: np.ndarray, emptiness: np.ndarray, frame: FrameScans, settings: GeometrySettings
    ) -> np.ndarray:
        old["live"] &= old["camera"] != frame.camera
        # A frame cannot deny what another camera still sees, nor what was seen after it was taken.
        emptiness = emptiness * (~old["live"] & (old["stamp"] <= frame.stamp))
        old["evidence"] = marks.weakened(old["evidence"], emptiness, frame.seconds)
        old["confirmed"] &= old["evidence"] >= marks.CLEARED
        recent = frame.stamp - old["stamp"] < min(settings.grid_memory / 5, 2) * NANOSECONDS
        return old[old["confirmed"] | (recent & (old["evidence"] > _FAINT))]

    def _after_blind_travel(
        self, old: np.ndarray, feet: np.ndarray, frame: FrameScans, travel: float, settings: GeometrySettings
    ) -> np.ndarray:
        """With no odometry a frame replaces its camera's last. What may have slipped out of view straight
        ahead is kept, and brought as much nearer as the robot can have come.
        """
        ground, half = self.ground, settings.robot_width / 2
        cells = np.flatnonzero(ground["lethal"] & (ground["camera"] == frame.camera))
        flat = np.c_[ground.centres(cells), np.zeros(len(cells))].T
        unsafe = marks.detections(
            flat,
            evidence=marks.MOST,
            confirmed=True,
            cause=ground["label"].ravel()[cells],
            camera=frame.camera,
        )
        ground.withdraw(frame.camera, lethal_too=True)
        others = old["camera"] != frame.camera
        own = np.concatenate([old[~others], unsafe])
        x, y, _ = own["place"].T
        own = own[own["confirmed"] & (abs(y) < half) & (x > settings.robot_front)]
        own["place"][:, 0] = np.maximum(
            own["place"][:, 0] - travel, settings.robot_front + ground.resolution / 2
        )
        own["live"] = False
        places = own["place"].T.astype(np.float32)
        gone = frame.scan.fan.has_in_view(places, frame.scan.pixels.costs) | (
            self._emptiness(own, places, frame) > 0
        )
        if self._backs_away(
            feet[(abs(feet["place"][:, 1]) < half) & (feet["evidence"] >= marks.CONFIRMED)], frame
        ):
            gone |= own["sensor"] == marks.CAMERA
        return np.concatenate([old[others], own[~gone]])

    def _backs_away(self, ahead: np.ndarray, frame: FrameScans) -> bool:
        """Whether a foot that was cut off by the picture's edge has come into view, and keeps receding."""
        last = self._receding.pop(frame.camera, None)
        if not len(ahead):
            return False
        nearest = float(ahead["place"][:, 0].min())
        if ahead["cut_off"].any():
            self._receding[frame.camera] = nearest - self.ground.resolution
            return False
        if last is None or not last <= nearest < 1.2 * last + 2 * self.ground.resolution:
            return False
        self._receding[frame.camera] = nearest
        return True
