"""Follows clusters of one sensor's cells from reading to reading, with a constant-velocity filter.

What is seen of a thing that stands still changes as the robot moves, so a cluster's centre is no measure of
its motion. The corners of its bounding box are filtered instead. Ahead it moves as its nearest edge does, and
sideways only as far as both of its sides do.
"""

from __future__ import annotations

from itertools import count

import cv2
import numpy as np

from dbnn_ros.util.conventions import NANOSECONDS

MEMORY = 0.3
"""Seconds over which a velocity is averaged, and so by which it lags."""
_PROOF = 0.7
"""Seconds for which something of a fixed class must move before its label is disbelieved. What is seen of a
hedge often seems to move for a moment."""
_ENTERED = 0.1
"""The share of its cells. The side of a slow car is long, and little of it is new."""
_GAP, LARGEST = 0.3, 6.0
"""Metres. Cells that are nearer each other are one thing, and a larger thing is followed by the part of it
that is new."""
_LONGEST_VEHICLE = 20.0
"""Metres across the way. Along it, so long a thing is a row of parked cars."""
_NEAR = 4.0
"""Metres beyond which that gap grows with the distance, as the gaps between rays do."""
_SLOWEST, _WALKING, _FASTEST = 0.2, 1.5, 25.0
"""Metres a second. A thing that is slower than the first stands still."""
_TRACK = np.dtype(
    [
        ("id", "i8"),
        ("age", "f8"),
        ("moved", "f8"),
        ("velocity", "f8", (2, 2)),
        ("variance", "f8", (2, 2)),
        ("lasting", "f8", 2),
        ("is_part", "?"),
    ]
)
"""The velocities of both corners in the map's frame; and on the robot's axes, their innovations' variances,
and their speeds ahead over _LASTING seconds. A *part* is the new cells of a larger cluster."""
_LASTING = 1.5
_ids = count(1)


class Tracker:
    def __init__(self, resolution: float) -> None:
        self._gap = min(max(_GAP / 2, 1.5 * resolution), 1.0)
        self._stamp, self._origin = 0, np.zeros(2)
        self._tracks = np.empty(0, _TRACK)
        self._places, self._starts = np.empty((0, 2)), np.empty(0, int)

    def follow(
        self,
        cells: np.ndarray,
        places: np.ndarray,
        among: np.ndarray,
        stamp: int,
        pose: np.ndarray,
        origin: np.ndarray,
    ) -> float:
        """Fill in ``track``, ``velocity`` and ``closing``, ``among`` those cells (flags) that may move.

        Their ``places`` and the sensor's ``origin`` are in the ground frame that has this ``pose``. Returns
        the metres that the sensor has moved since its last reading.
        """
        seconds, axes = (stamp - self._stamp) / NANOSECONDS, pose[:2, :2]
        offsets, origin = places - origin[:2], axes @ origin[:2] + pose[:2, 3]
        advance = float(np.linalg.norm(origin - self._origin)) if self._stamp else 0.0
        settling = _settling(seconds)
        is_old = stamp - cells["since"] > settling * NANOSECONDS
        at, sizes = _clusters(offsets, np.flatnonzero(among), self._gap)
        least = offsets / np.where(cells["vehicle"][:, None], [1, _LONGEST_VEHICLE / LARGEST], 1)
        is_small = _are_small(least[at], sizes)
        # Someone who walks along a wall is one cluster with it, but keeps entering new cells, as a bus does.
        is_split = ~is_small | (2 * np.add.reduceat(is_old[at], np.cumsum(sizes) - sizes) >= sizes)
        parts, more = _clusters(offsets, at[np.repeat(is_split, sizes) & ~is_old[at]], self._gap)
        at, whole = at[np.repeat(is_small, sizes)], sizes[is_small]
        is_part_small = _are_small(least[parts], more)
        at, sizes = np.r_[at, parts[np.repeat(is_part_small, more)]], np.r_[whole, more[is_part_small]]
        starts = np.cumsum(sizes) - sizes
        members = np.repeat(np.arange(len(starts)), sizes)
        offsets, tracks, counts = offsets[at], np.zeros(len(starts), _TRACK), members < len(whole)
        fixed, entered = (np.add.reduceat(cells[flag][at], starts) / sizes for flag in ("fixed", "entered"))
        tracks["is_part"] = np.arange(len(starts)) >= len(whole)
        tracks["id"] = [next(_ids) for _ in starts]
        cells["closing"][at[counts]] = _WALKING * (fixed < 0.5)[members[counts]]
        if len(starts) and len(self._starts) and 0 < seconds < 1:
            own, corners = (origin - self._origin) @ axes / seconds, _corners(offsets, starts)
            before = _corners((self._places - origin) @ axes, self._starts)
            slack = 2 * np.maximum.reduceat(cells["error"][at], starts)
            self._filter(tracks, corners, before, slack, own, axes, seconds)
            velocity, error = _less_ranging_error(
                tracks["velocity"] @ axes, tracks["lasting"], corners, own, slack
            )
            # The nearest edge of something that recedes keeps entering new cells.
            has_stood = np.logical_or.reduceat(is_old[at] & (offsets[:, 0] <= corners[members, 0, 0]), starts)
            velocity[has_stood & (velocity[:, 0] > 0), 0] = 0
            velocity, error = velocity[members], (error + _noise(tracks, seconds))[members]
            # What comes nearer or crosses enters empty places. Only what recedes may have hidden them.
            has_entered = (entered > _ENTERED) | (tracks["moved"] > _PROOF)
            is_sure = (abs(velocity) > _SLOWEST + error) & (
                has_entered[members, None] | (velocity * [1, 0] > 0)
            )
            # What is seen of a hedge keeps pace with the robot for as long as the hedge lasts.
            is_sure[:, 0] &= (fixed < 0.5)[members] | (velocity[:, 0] < 0)
            closing = (error[:, 0] - velocity[:, 0]).clip(0, _WALKING) * ~is_sure[:, 0]
            tracks["moved"] = (
                tracks["moved"] + np.where(is_sure[starts].any(axis=1), seconds, -seconds)
            ).clip(0, 1)
            is_believed = ((fixed < 0.5) | (tracks["moved"] > _PROOF))[members]
            # With a true range, the best guess is the mean of both sides, of which one may jump about.
            guess = np.where(
                slack[members] > 0, velocity[:, 1], (tracks["velocity"] @ axes)[members, :, 1].mean(axis=1)
            )
            drift = guess.clip(-_WALKING, _WALKING) * (np.isfinite(error[:, 1]) & ~is_sure[:, 1])
            cells["drift"][at[counts]] = (drift * has_entered[members] * is_believed)[counts]
            velocity, closing = velocity * is_sure * is_believed[:, None], closing * is_believed
            counts |= velocity.any(axis=1)  # A part speaks for its cells only if it moves.
            cells["velocity"][at[counts]], cells["closing"][at[counts]] = velocity[counts], closing[counts]
        cells["track"][at[counts]] = tracks["id"][members[counts]]
        cells["settled"][at[counts]] = (tracks["age"] > settling)[members[counts]]
        cells["moved"][at[counts]] = tracks["moved"][members[counts]]
        self._stamp, self._origin, self._tracks = stamp, origin, tracks
        self._places, self._starts = offsets @ axes.T + origin, starts
        return advance

    def _filter(
        self,
        tracks: np.ndarray,
        now: np.ndarray,
        before: np.ndarray,
        slack: np.ndarray,
        own: np.ndarray,
        axes: np.ndarray,
        seconds: float,
    ) -> None:
        """A cluster continues the track that is nearest to it, if it is the nearest to that track too."""
        old, is_new = self._tracks, self._tracks["age"] == 0
        velocity = old["velocity"][:, 0] @ axes
        # What is new is most likely to stand, or else to keep pace with the robot.
        is_young = old["age"][:, None] <= _settling(seconds)
        guesses = np.stack([velocity, np.where(is_young, own, velocity), velocity * ~is_young]) @ [1, 1j]
        expected = (before @ [1, 1j]).T[:, None] + seconds * guesses
        found_at = (now @ [1, 1j]).T[:, None, :, None]
        # Along the line of sight, and across it. A camera tells the first only to within ``slack``.
        offsets = (found_at - expected[:, :, None]) * np.exp(-1j * np.angle(found_at))
        apart = np.hypot(offsets.real / (1 + slack[:, None]), offsets.imag).mean(axis=0).min(axis=0)
        # A whole and its new part look alike, and must not take each other's history.
        apart += _GAP * (tracks["is_part"][:, None] != old["is_part"])
        nearest = apart.argmin(axis=1)
        gate = 2 * _GAP + slack + seconds * np.where(is_new[nearest], _FASTEST, _FASTEST / 8)
        found = np.flatnonzero(
            (apart.argmin(axis=0)[nearest] == np.arange(len(now))) & (apart.min(axis=1) < gate)
        )
        old = old[nearest[found]]
        measured = (now[found] - before[nearest[found]]) / seconds
        innovation = measured - old["velocity"] @ axes
        old["lasting"] += (
            (measured[..., 0] - old["lasting"])
            * seconds
            / np.minimum(old["age"] + seconds, _LASTING)[:, None]
        )
        gain = np.minimum(seconds / np.minimum(old["age"] + seconds, MEMORY + seconds / 2), 1)[:, None, None]
        old["velocity"] += gain * innovation @ axes.T
        old["variance"] += gain * (innovation**2 * (old["age"] > 0)[:, None, None] - old["variance"])
        old["age"] += seconds
        old["is_part"] = tracks["is_part"][found]
        tracks[found] = old


def _clusters(offsets: np.ndarray, at: np.ndarray, gap: float) -> tuple[np.ndarray, np.ndarray]:
    """The indices ``at`` in the order of their clusters, and those clusters' sizes."""
    if not len(at):
        return at, at
    coarse = np.floor(_NEAR * np.arcsinh(offsets[at] / _NEAR) / [max(_GAP, gap), gap]).astype(int)
    columns, rows = (coarse - coarse.min(axis=0)).T
    image = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
    image[rows, columns] = 1
    labels = cv2.connectedComponents(image)[1][rows, columns]
    return at[labels.argsort()], np.bincount(labels)[1:]


def _are_small(places: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.asarray(np.ptp(_corners(places, np.cumsum(sizes) - sizes), axis=1).max(axis=1) < LARGEST)


def _corners(places: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Clusters × (least, greatest) × (x, y)."""
    return np.stack([np.minimum.reduceat(places, starts), np.maximum.reduceat(places, starts)], axis=1)


def _settling(seconds: float) -> float:
    """The age from which a track has a velocity: three readings, and its filter's memory."""
    return max(0.95 * MEMORY, 2.5 * seconds)


def _slopes(offsets: np.ndarray) -> np.ndarray:
    return np.asarray(offsets[..., 1] / np.maximum(offsets[..., 0], _GAP))


def _lesser(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The one that is nearer to 0, and 0 if their signs differ."""
    return np.asarray(first.clip(np.minimum(second, 0), np.maximum(second, 0)))


def _noise(tracks: np.ndarray, seconds: float) -> np.ndarray:
    """A bound on each velocity's error, on the robot's axes. A young track has none."""
    variance = np.c_[tracks["variance"][:, 0, 0], tracks["variance"][:, :, 1].min(axis=1)]
    noise = 1.5 * np.sqrt(variance) * seconds / (MEMORY + seconds / 2)
    return np.where(tracks["age"][:, None] > _settling(seconds), noise, np.inf)


def _less_ranging_error(
    velocities: np.ndarray, lasting: np.ndarray, corners: np.ndarray, own: np.ndarray, slack: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each box's velocity, less what an error of ``slack`` in range explains, and a bound on what is left.

    That error feigns a motion along the line of sight: it changes as the robot nods, and shrinks with the
    square of the range as the robot closes in. Across that line it only scales the robot's own motion. What
    truly goes ahead, it does for long, so a thing crosses no faster than it would at its ``lasting`` speed.
    """
    (ahead, aside), slopes = velocities.T, _slopes(corners).T
    ranges, closing = np.maximum(abs(corners[:, 0, 0]), _GAP), abs(ahead[0] - own[0])
    feigned = slack * (1 + 2 * closing / ranges)
    aside = _lesser(
        *_lesser(*(aside - (ahead - true).clip(-feigned, feigned) * slopes for true in (0, lasting.T)))
    )
    scaled = np.minimum(closing, abs(own[0])) * abs(slopes).min(axis=0) * slack / (ranges + slack)
    return np.c_[ahead[0], aside], np.c_[feigned, scaled]
