"""A buffer of TF's transforms that needs no ROS, so that the node and bags share it.

A pose is a 4×4 matrix. That of frame A in frame B takes points from A to B.
"""

from __future__ import annotations

import threading
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import cv2
import numpy as np

from dbnn_ros.util.conventions import NANOSECONDS, stamp_ns
from dbnn_ros.util.errors import GeometryError

_KEPT = 10 * NANOSECONDS
"""How much of a moving frame's past is kept, as in tf2."""
_JUMP = 0.3
"""Metres by which a step may differ from the one before it, and still be motion."""
_REWOUND = NANOSECONDS
_REWOUND_COUNT = 3
"""So many transforms in a row, that much older than the newest, mean that the clock went back."""


@dataclass
class _Link:
    """Each of ``values`` is x, y, z and a quaternion's x, y, z, w. A static link has one, and no stamps."""

    parent: str
    stamps: list[int] = field(default_factory=list)
    values: list[np.ndarray] = field(default_factory=list)
    rewound: _Link | None = None
    """The latest transforms, for as long as it is not known whether they are late or the clock is."""
    from_topic: bool = False
    """Whether it stands in for a transform that TF lacks."""

    def insert(self, stamp: int, values: np.ndarray) -> None:
        place = bisect_left(self.stamps, stamp)
        same = slice(place, place + (self.stamps[place : place + 1] == [stamp]))
        self.stamps[same], self.values[same] = [stamp], [values]
        old = bisect_left(self.stamps, self.stamps[-1] - _KEPT)
        del self.stamps[:old], self.values[:old]


def pose_of(values: np.ndarray) -> np.ndarray:
    x, y, z, w = values[3:].tolist()
    s = 2 / (x * x + y * y + z * z + w * w)
    return np.array(
        [
            [1 - s * (y * y + z * z), s * (x * y - z * w), s * (x * z + y * w), values[0]],
            [s * (x * y + z * w), 1 - s * (x * x + z * z), s * (y * z - x * w), values[1]],
            [s * (x * z - y * w), s * (y * z + x * w), 1 - s * (x * x + y * y), values[2]],
            [0, 0, 0, 1],
        ]
    )


def values_of(pose: np.ndarray) -> np.ndarray:
    turn = cv2.Rodrigues(pose[:3, :3])[0].ravel()
    half = np.linalg.norm(turn) / 2
    return np.concatenate([pose[:3, 3], turn * np.sinc(half / np.pi) / 2, [np.cos(half)]])


def _values(t: Any, q: Any) -> np.ndarray:
    return np.array([t.x, t.y, t.z, q.x, q.y, q.z, q.w], float)


def _is_pose(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all() and abs(np.linalg.norm(values[3:]) - 1) <= 0.1)


def moved(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points 3×N under a pose, as float32."""
    matrix = pose[:3].astype(np.float32)
    return matrix[:, :3] @ points + matrix[:, 3:]


class Transforms:
    """One thread may add while another looks up. ``why_empty`` explains having no transforms at all."""

    def __init__(self, why_empty: str = "nothing has come on /tf or /tf_static") -> None:
        self._why_empty = why_empty
        self._links: dict[str, _Link] = {}
        self._lock = threading.Lock()

    def add_message(self, message: Any, static: bool) -> None:
        """All of a ``tf2_msgs/TFMessage``."""
        for item in message.transforms:
            values = _values(item.transform.translation, item.transform.rotation)
            self.add(item.header.frame_id, item.child_frame_id, values, None if static else stamp_ns(item))

    def add_odometry(self, message: Any) -> None:
        """A ``nav_msgs/Odometry`` places the root of the robot's tree, for as long as nothing in TF does."""
        parent, child = message.header.frame_id.lstrip("/"), message.child_frame_id.lstrip("/") or "base_link"
        values = _values(message.pose.pose.position, message.pose.pose.orientation)
        with self._lock:
            chain = self._ancestry(child)
            root = next((n for n in chain if n not in self._links or self._links[n].stamps), chain[-1])
            is_placed = parent in chain[: chain.index(root) + 1] or (
                root in self._links and not self._links[root].from_topic
            )
        if parent and _is_pose(values) and not is_placed:
            pose = pose_of(values) @ self.pose(root, child, 0, 0)
            self.add(parent, root, values_of(pose), stamp_ns(message), from_topic=True)

    def add(
        self, parent: str, child: str, values: np.ndarray, stamp: int | None = None, from_topic: bool = False
    ) -> None:
        """With no ``stamp``, it holds for ever. What is no pose is left out, and so goes missing."""
        parent, child = parent.lstrip("/"), child.lstrip("/")
        if parent == child or not _is_pose(values):
            return
        with self._lock:
            link = self._links.get(child)
            if stamp is None:
                self._links[child] = _Link(parent, [], [values])
            elif not link or (link.parent, link.from_topic) != (parent, from_topic) or not link.stamps:
                self._links[child] = _Link(parent, [stamp], [values], from_topic=from_topic)
            elif stamp >= link.stamps[-1] - _REWOUND:
                link.rewound = None
                link.insert(stamp, values)
            else:
                link.rewound = link.rewound or _Link(parent, from_topic=from_topic)
                link.rewound.insert(stamp, values)
                if len(link.rewound.stamps) >= _REWOUND_COUNT:
                    self._links[child] = link.rewound

    def clear(self) -> None:
        with self._lock:
            self._links.clear()

    def has_frame_at(self, frame: str, place: np.ndarray) -> bool:
        """Whether another frame is fixed at this place in ``frame``, with the same axes."""
        with self._lock:
            fixed = [child for child, link in self._links.items() if not link.stamps]
        for other in fixed:
            with suppress(GeometryError):
                pose = self.pose(other, frame, 0, 0)
                if abs(pose[:3, 3] - place).max() < 0.15 * abs(place).max() and pose.trace() > 3.99:
                    return True
        return False

    def moves_in(self, base: str, frame: str) -> bool:
        """Whether ``frame`` stays behind when ``base`` drives off, as that of a map or of odometry does."""
        with self._lock:
            others = self._ancestry(frame.lstrip("/"))
            own = takewhile(lambda name: name not in others, self._ancestry(base.lstrip("/")))
            return any(self._links[name].stamps for name in own if name in self._links)

    def stand_in_frame(self) -> str:
        """The frame of the odometry that a topic gives in place of TF, if one does."""
        with self._lock:
            return next((link.parent for link in self._links.values() if link.from_topic), "")

    def knows(self, frame: str) -> bool:
        frame = frame.lstrip("/")
        with self._lock:
            return frame in self._links or any(link.parent == frame for link in self._links.values())

    def pose(self, frame: str, within: str, stamp: int, max_skew: float) -> np.ndarray:
        """Of ``frame`` in ``within``. Raises GeometryError if a link is missing or out of date."""
        with self._lock:
            up, down = self._ancestry(frame.lstrip("/")), self._ancestry(within.lstrip("/"))
            if up[-1] != down[-1]:
                known = sorted({name for child, link in self._links.items() for name in (child, link.parent)})
                has = f"it has {', '.join(known[:8])}" if known else self._why_empty
                raise GeometryError(f"TF has no way from '{within}' to '{frame}'; {has}")
            shared = next(name for name in up if name in down)
            poses = [np.eye(4), np.eye(4)]
            for index, chain in enumerate((up, down)):
                for child in chain[: chain.index(shared)]:
                    poses[index] = pose_of(self._at(child, stamp, max_skew)) @ poses[index]
            return np.linalg.solve(poses[1], poses[0])

    def _ancestry(self, frame: str) -> list[str]:
        chain = [frame]
        while (link := self._links.get(chain[-1])) and link.parent not in chain:
            chain.append(link.parent)
        return chain

    def _at(self, child: str, stamp: int, max_skew: float) -> np.ndarray:
        """It interpolates between transforms, and just past the last it carries on as they did."""
        link = self._links[child]
        if not link.stamps or not stamp:  # To TF, the time 0 means the latest.
            return link.values[-1]
        if link.rewound and abs(stamp - link.rewound.stamps[-1]) <= max_skew * NANOSECONDS:
            link = link.rewound
        late = max(stamp - link.stamps[-1], link.stamps[0] - stamp) / NANOSECONDS
        if late > max_skew:
            when = "older" if stamp > link.stamps[-1] else "newer"
            raise GeometryError(f"TF from '{link.parent}' to '{child}' is {late:.2f} s {when} than the frame")
        if len(link.stamps) == 1:
            return link.values[0]
        after = min(max(bisect_left(link.stamps, stamp), 1), len(link.stamps) - 1)
        # Two transforms a moment apart say little about speed, so a longer reach takes an earlier one.
        before = min(after - 1, max(bisect_left(link.stamps, 2 * link.stamps[-1] - stamp) - 1, 0))
        first, second = link.values[before], link.values[after].copy()
        if first[3:] @ second[3:] < 0:  # q and -q are one rotation.
            second[3:] *= -1
        share = (stamp - link.stamps[before]) / (link.stamps[after] - link.stamps[before])
        if share > 1 and before:  # To carry a jump on would double it.
            seconds = np.diff([link.stamps[index] for index in (before - 1, before, after)])
            usual = (first - link.values[before - 1])[:3] * seconds[1] / seconds[0]
            if np.linalg.norm((second - first)[:3] - usual) > _JUMP:
                return np.r_[second[:3] + min(share - 1, 1) * usual, second[3:]]
        return first + min(max(share, -1), 2) * (second - first)
