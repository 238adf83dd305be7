"""How one frame and its range readings change the occupied cells. All of it happens in the ground frame."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dbnn_ros.costmap import blind_zone, occupancy
from dbnn_ros.costmap.camera_scan import JITTER, CameraScan
from dbnn_ros.costmap.costs import HIDDEN
from dbnn_ros.costmap.occupancy import CAMERA, CUT_OFF, OCCUPIED, SUNK, WHOLE, are_moving, joined, transformed
from dbnn_ros.costmap.range_scan import EMPTY, SILENT, RangeScan
from dbnn_ros.costmap.tracks import LARGEST, MEMORY, Tracker
from dbnn_ros.sensors.buffer import within_body
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.conventions import NANOSECONDS

_BRIEFLY = NANOSECONDS
"""How long a cell is kept unseen if it is not occupied, or is too poorly placed to be of use later."""
_JITTERS = 2 * JITTER, JITTER
"""How far apart, up and across the view, two frames' contact points of one thing may be."""
_A_MOMENT = NANOSECONDS // 2
"""Someone who walks slowly has moved by more than a sensor's noise in this time."""
_BRISK = 1.0
"""Metres a second. A vehicle that only seems to cross more slowly is left to a range sensor that finds it."""
_REGAINED, _COASTING = 1.5 * MEMORY * NANOSECONDS, 3 * NANOSECONDS
"""How long a lost track is predicted: in view, and at all."""


@dataclass(frozen=True)
class FrameScans:
    """One frame of one camera. ``pose`` is that of the robot's ground frame in the map's frame, made level.

    ``seconds`` have passed since that camera's last frame.
    """

    camera: int
    stamp: int
    seconds: float
    pose: np.ndarray
    scan: CameraScan
    ranging: Sequence[RangeScan]


class Evidence:
    """``cells`` lie in the map's frame. So do the ``coasting`` ones, which stand for lost tracks."""

    def __init__(self, resolution: float) -> None:
        self.cells = self.coasting = occupancy.NO_CELLS
        self._trackers: dict[tuple[int, int], Tracker] = defaultdict(partial(Tracker, resolution))
        self._scans: dict[tuple[int, int], deque[tuple[RangeScan, np.ndarray]]] = defaultdict(
            partial(deque, maxlen=30)
        )

    def jump(self, change: np.ndarray, may_be_real: bool) -> None:
        """What was near the robot stays near it. If it may really have moved, both places are kept."""
        copies = self.cells.compress(may_be_real & ~self.cells["is_copy"])
        copies["is_copy"] = True  # Or each jump would double them.
        self.cells = joined(transformed(self.cells, change), copies)
        self.forget_tracks()

    def rename(self, ids: Sequence[int]) -> None:
        """Give each class its new id."""
        table = np.r_[ids, np.full(256 - len(ids), 255)]
        for cells in (self.cells, self.coasting):
            cells["label"] = table[cells["label"]]
            cells["cause"] = np.where(cells["cause"] < 0, cells["cause"], table[cells["cause"]])

    def forget_tracks(self) -> None:
        self._trackers.clear()
        self._scans.clear()
        self.coasting = occupancy.NO_CELLS

    def add(self, frame: FrameScans, settings: GeometrySettings) -> None:
        old = transformed(self.cells, np.linalg.inv(frame.pose))
        layers = [old.compress(old["sensor"] == sensor) for sensor in range(len(occupancy.SENSORS))]
        for scan in frame.ranging:
            if scan.readings.fresh:
                layers[scan.sensor] = self._add_readings(layers[scan.sensor], scan, frame, settings)
        measured = joined(*layers[1:])
        _look_with_others(measured, frame)
        cells = joined(self._add_contacts(layers[CAMERA], measured, frame, settings), measured)
        self._coast(old.compress(are_moving(old) & old["occupied"] & (old["moved"] > MEMORY)), cells, frame)
        cells["occupied"] &= cells["log_odds"] >= occupancy.FREED
        lasts = (cells["occupied"] & cells["placed"]) | (frame.stamp - cells["stamp"] < _BRIEFLY)
        # Nothing stands where the robot does. A cell is allowed for, since the robot may be touching a thing.
        ends = (cells["place"].T + [[side * settings.resolution], [0]] for side in (-1, 1))
        lasts &= cells["flat"] | ~np.logical_and(*(within_body(end, settings) for end in ends))
        is_near = abs(cells["near"]).max(axis=1, initial=0) < 1.5 * settings.max_range
        self.cells = transformed(cells.compress(lasts & is_near & (cells["log_odds"] > 0)), frame.pose)

    def _coast(self, moved: np.ndarray, cells: np.ndarray, frame: FrameScans) -> None:
        """Predict the cells of tracks that have lost their velocity, as they do on going out of sight.

        They must have ``moved`` for a while, since clutter often seems to for a moment. A prediction lasts as
        long as a track takes to be regained, counting from ``since``. A walker's time out of sight is added.
        """
        lost = joined(transformed(self.coasting, np.linalg.inv(frame.pose)), moved)
        if not len(lost):
            return
        lost["place"] += lost["velocity"] * frame.seconds * (lost["camera"] == frame.camera)[:, None]
        # Its error lay along a line of sight that no longer holds.
        lost["near"], lost["error"], lost["placed"] = lost["place"], 0, True
        walked = np.hypot(*lost["velocity"].T) < blind_zone.RUNNING
        is_hidden = walked & (frame.scan.ground_costs(*lost["place"].T) >= HIDDEN)
        is_regained = np.isin(lost["track"], cells["track"][are_moving(cells)]) & ~is_hidden
        is_hidden &= ~np.isin(lost["track"], cells["track"][cells["live"]])
        lost["since"][is_hidden] += round(frame.seconds * NANOSECONDS)
        lost["since"][lost["live"]], lost["live"] = frame.stamp, False
        lasts = (frame.stamp - lost["since"] < _REGAINED) & (frame.stamp - lost["stamp"] < _COASTING)
        lasts &= (lost["sensor"] != CAMERA) | (
            frame.scan.shows_ground(lost, lost["place"], lost["top"] / 2) == 0
        )
        self.coasting = transformed(lost.compress(lasts & ~is_regained), frame.pose)

    def _add_readings(
        self, old: np.ndarray, scan: RangeScan, frame: FrameScans, settings: GeometrySettings
    ) -> np.ndarray:
        """A detection takes the place of the one before it in its cell."""
        new = scan.detections(frame.pose)
        keys = [occupancy.keys(cells["place"], settings.resolution, frame.pose) for cells in (old, new)]
        before = occupancy.matches(*keys)
        again, new["since"] = np.flatnonzero(before >= 0), frame.stamp
        earlier, old = old.take(before[again]), old.compress(occupancy.matches(*keys[::-1]) < 0)
        new["since"][again] = earlier["since"]
        new["log_odds"][again] = occupancy.after_hit(earlier["log_odds"], new["log_odds"][again])
        new["bottom"][again] = np.minimum(new["bottom"][again], earlier["bottom"])
        new["occupied"], new["label"] = new["log_odds"] >= OCCUPIED, frame.scan.label_near(new)
        new["fixed"], tracker = frame.scan.are_fixed(new), self._trackers[frame.camera, scan.sensor]
        new["entered"] = self._have_entered(new, scan, frame)
        advance = tracker.follow(
            new, new["place"], new["occupied"] & ~new["flat"], scan.readings.stamp, frame.pose, scan.origin
        )
        blind_zone.flag_readings(new, joined(old, earlier), scan, frame.scan.view, frame.seconds, settings)

        seen = scan.look_at(old, advance)
        empty, silent = seen == EMPTY, seen == SILENT
        # A cloud leaves out the rays that hit nothing, and also those that failed, so the camera must agree.
        if scan.readings.role != "depth":
            empty[silent] = frame.scan.sees_past(old[silent]) > 0
        if (sunk := old["in_view"] == SUNK).any():
            empty[sunk] = frame.scan.shows_ground(old[sunk], old["near"][sunk]) > 0
        # A ray counts as two frames of labels. The one that frees an edge may be the last to pass it.
        return _merged(old, empty * (2 + old["flat"]), new, frame)

    def _have_entered(self, cells: np.ndarray, scan: RangeScan, frame: FrameScans) -> np.ndarray:
        """Whether each cell's place may have been empty a moment ago.

        Only that tells what moves from what comes into view (Schmid et al., Dynablox, arXiv:2304.10049).
        """
        past = self._scans[frame.camera, scan.sensor]
        past.append((scan, frame.pose))
        while len(past) > 2 and scan.readings.stamp - past[1][0].readings.stamp > _A_MOMENT:
            past.popleft()
        earlier, pose = past[0]
        return earlier.may_have_been_empty(transformed(cells, np.linalg.solve(pose, frame.pose)))

    def _add_contacts(
        self, old: np.ndarray, measured: np.ndarray, frame: FrameScans, settings: GeometrySettings
    ) -> np.ndarray:
        """A contact point takes the place of those before it that lie near it in the view."""
        scan, view, new = frame.scan, frame.scan.view, joined(frame.scan.contacts)
        rows, columns, _ = scan.locate(old["place"])
        rows = np.where(old["in_view"] == WHOLE, rows, scan.lowest.take(columns, mode="clip"))
        stands = (old["in_view"] == WHOLE) & ~are_moving(old)

        def earlier(values: np.ndarray) -> np.ndarray:
            """For each contact, the most of these values of the old cells near it."""
            return np.asarray(view.spread(rows, columns, values, _JITTERS)[scan.rows, scan.columns])

        def now(values: np.ndarray) -> np.ndarray:
            return view.at(view.spread(scan.rows, scan.columns, values, _JITTERS), rows, columns, 0)

        before = earlier(100 * old["log_odds"]) / 100
        new["log_odds"] = occupancy.after_hit(before, new["log_odds"], frame.seconds)
        new["occupied"], new["since"] = new["log_odds"] >= OCCUPIED, frame.stamp
        # One that is cut off says less of where a thing stands than one from before.
        is_replaced = now(1 + new["occupied"]) > old["occupied"]
        is_replaced &= ~(stands & (now(new["in_view"]) > 0)) & ((old["in_view"] != SUNK) | old["live"])
        is_replaced &= old["stamp"] <= frame.stamp

        standing = measured.compress(measured["live"] & measured["occupied"] & ~measured["flat"])

        def unmeasured(places: np.ndarray) -> np.ndarray:
            nearest = scan.nearest_by_bearing(places, 2 * settings.resolution, scan.slack)
            return np.asarray(nearest[scan.columns] >= scan.far + settings.resolution)

        is_news = new["flat"] | unmeasured(standing["place"])
        new["occupied"][~is_news], new["log_odds"][~is_news] = True, OCCUPIED
        # A vehicle that drives ahead vouches for the ground that it hides, as far as the limit needs it.
        hides = standing["velocity"][:, 0] <= blind_zone.RUNNING
        counts = scan.hide(new["occupied"] & is_news, standing["place"], hides, settings.resolution)
        if new["in_view"].any():
            had_none = earlier(old["live"] & (old["in_view"] == CUT_OFF)) > 0
            counts &= ~blind_zone.have_a_place(scan, joined(old, measured), had_none, settings)
            blind_zone.flag_contacts(new, scan, earlier(~stands) > 0, frame.seconds, settings)
        at = np.flatnonzero(counts)
        at = at[occupancy.one_for_each_cell(new[at], frame.pose, settings.resolution)]
        new, (places, is_small) = new.take(at), scan.for_tracking(LARGEST)
        may_move = is_small[at] & new["occupied"] & ~new["flat"] & (new["in_view"] == WHOLE)
        self._trackers[frame.camera, CAMERA].follow(
            new, places[at], may_move, frame.stamp, frame.pose, view.origin
        )
        # The camera goes on following what crosses, until the range sensor's own track can tell its motion.
        crosses = (new["velocity"][:, 1] != 0) | (abs(new["drift"]) > _BRISK * new["vehicle"])
        told = standing["settled"] | (standing["velocity"][:, 1] != 0)
        new = new.compress(is_news[at] | (crosses & unmeasured(standing["place"][told])[at]))
        for ranging in frame.ranging:
            _push_back(new, ranging)

        sureness = scan.sees_past(old)
        if (sunk := old["in_view"] == SUNK).any():
            sureness[sunk] = scan.shows_ground(old[sunk], old["near"][sunk])
        sureness[old["in_view"] == CUT_OFF] = 2  # It was too tall to get under the view, so it has left.
        # Novelty on ground that is measured to be flat was never an obstacle.
        sureness[(old["cause"] == occupancy.NOVEL) & view.at(scan.flat, rows, columns, False)] = 10
        return _merged(old.compress(~is_replaced), sureness[~is_replaced], new, frame)


def _push_back(contacts: np.ndarray, scan: RangeScan) -> None:
    """Move the near ends of those that are not well placed back, for as far as rays pass through the way."""
    if len(at := np.flatnonzero(~contacts["placed"] & ~contacts["flat"] & (contacts["in_view"] == WHOLE))):
        near, place = contacts["near"][at], contacts["place"][at]
        way = near + np.linspace(0, 1, 6)[:, None, None] * (place - near)
        empty = np.logical_and.accumulate(scan.sees_through(contacts[at], way[:-1])).sum(axis=0)
        steps = np.where(empty == len(way) - 1, empty, (empty - 1).clip(0))
        contacts["near"][at] = way[steps, np.arange(len(at))]


def _look_with_others(measured: np.ndarray, frame: FrameScans) -> None:
    """What the camera saw too, it can see to be gone, though no ray passes the place. And depth can tell that
    what a sparse lidar took for an edge is the crest of a ramp."""
    for scan in frame.ranging:
        at = np.flatnonzero(~measured["live"] & (measured["cause"] == occupancy.DROP))
        if (
            scan.readings.role == "depth"
            and scan.readings.fresh
            and len(at := at[measured["sensor"][at] != scan.sensor])
        ):
            goes_on = scan.look_at(measured[at]) == EMPTY
            measured["log_odds"][at] = occupancy.after_miss(measured["log_odds"][at], goes_on, frame.seconds)
    at = np.flatnonzero(~measured["live"] & (measured["label"] < 255) & (measured["in_view"] == WHOLE))
    if len(cells := measured[at]):
        sureness = frame.scan.sees_past(cells) * (frame.scan.label_near(cells) != cells["label"])
        measured["log_odds"][at] = occupancy.after_miss(cells["log_odds"], sureness, frame.seconds)


def _merged(old: np.ndarray, sureness: np.ndarray, new: np.ndarray, frame: FrameScans) -> np.ndarray:
    """One sensor's cells after its reading. ``sureness`` is how surely each old one was seen empty."""
    new["stamp"], new["camera"] = frame.stamp, frame.camera
    own = old["camera"] == frame.camera
    # A frame cannot deny what another camera still sees, nor what was seen after it was taken.
    sureness = sureness * ((own | ~old["live"]) & (old["stamp"] <= frame.stamp))
    old["log_odds"] = occupancy.after_miss(old["log_odds"], sureness, frame.seconds)
    # What moves leaves no trail: it is where it was last seen. That holds under the view too.
    has_moved_on = are_moving(old) | (old["live"] & (old["in_view"] == SUNK))
    has_moved_on &= np.isin(old["track"], new["track"][new["track"] > 0])
    has_moved_on |= own & (old["in_view"] == SUNK) & ((new["in_view"] == SUNK) & new["occupied"]).any()
    old["live"] &= ~own
    old["velocity"][own] = old["closing"][own] = old["drift"][own] = 0
    return joined(new, old.compress(~has_moved_on))
