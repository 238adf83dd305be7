"""What one camera frame shows of the ground: its cost, and where things touch it.

Projecting every hazardous pixel onto the ground would smear an upright object far behind itself. So each
bearing is followed upwards, and only a *contact point* is projected: where passable ground ends.

From a height h, an error of ε in a ray's elevation moves a contact point at the range r by about r²ε/h. Each
therefore has a near end, which the speed limit uses, and an error, which tells when a planner may trust it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import cv2
import numpy as np

from dbnn_ros.costmap import occupancy
from dbnn_ros.costmap.costs import HIDDEN, LETHAL, SUSPECT, UNSEEN, UPRIGHT, CostTable, PixelEvidence
from dbnn_ros.costmap.flat import excused, measured_flat, too_thin
from dbnn_ros.costmap.ground import Ground
from dbnn_ros.costmap.range_scan import RangeScan
from dbnn_ros.sensors.polar_view import PolarView, unit
from dbnn_ros.settings.geometry import GeometrySettings

_LARGE = 0.25
"""Metres a side. A sure obstacle of this size needs no second frame."""
_LEAST_SURE = 0.2
"""A pixel that is only just past a threshold counts with this sureness, so that any probability adds up."""
_SPECK = 0.06
"""The log-odds of a novel patch under ``speck_size``, which thus needs about two seconds."""
JITTER = np.radians(1.0)
"""How far a contact point of something that stands still moves in the view between frames, at most."""


class CameraScan:
    """``costs``, ``sureness`` and ``labels`` lie over the ``view``. ``slack`` bounds a ray's error, in
    radians.

    ``contacts`` are cells in the ground frame, at ``rows`` and ``columns``. What stands there ends at the
    rows ``tops``, and ``far`` has their far ends' ranges.
    """

    def __init__(
        self,
        pixels: PixelEvidence,
        view: PolarView,
        ranging: Sequence[RangeScan],
        parallax: Callable[[np.ndarray, np.ndarray], np.ndarray],
        slack: float,
        table: CostTable,
        settings: GeometrySettings,
    ) -> None:
        self.view, self.pixels, self.slack, self._table = view, pixels, slack, table
        self.ground = next((scan.ground for scan in reversed(ranging) if not scan.readings.planar), Ground())
        self.costs, self.sureness = view.sample(pixels.costs, UNSEEN), view.sample(pixels.sureness, 0)
        self.labels, novel = view.sample(pixels.labels, 255), view.sample(pixels.novel, 0)
        # Where one class gives way to another, no class is probable. That fringe belongs to the upright
        # thing.
        beside = cv2.dilate((self.costs == UPRIGHT).view(np.uint8), self._window(JITTER / 2)) > 0
        by_label = cv2.LUT(self.labels, table.by_class)
        self.costs[beside & (self.costs == LETHAL) & (by_label < LETHAL)] = SUSPECT
        self.flat, upright = measured_flat(ranging, view, settings.obstacle_height), self.costs == UPRIGHT
        if not self.flat.any():
            is_unsafe = upright | (self.costs == LETHAL)
            self.flat = parallax(self.costs, is_unsafe & ((novel > 0) | (by_label < LETHAL)))
        if (self.flat & upright).any():
            self.flat &= ~too_thin(upright, view)
        if self.flat.any():
            excused(self.costs, self.sureness, by_label, novel, self.flat, table.doubt)
        self.lowest = (self.costs != UNSEEN).argmax(axis=0)
        """For each bearing, the first row in view."""
        self.shadow = np.full(len(view.bearings), np.inf, np.float32)
        """For each bearing, the range from which something hides the ground."""
        self._unsafe, self._suspect = self.shadow.copy(), self.shadow.copy()
        self._find_contacts(table, settings)

    def _window(self, radians: float) -> np.ndarray:
        return np.ones([2 * round(radians / step) + 1 for step in (self.view.rise, self.view.turn)], np.uint8)

    def _find_contacts(self, table: CostTable, settings: GeometrySettings) -> None:
        view, costs = self.view, self.costs
        kinds = costs * (costs >= LETHAL)
        begins = (kinds == LETHAL) | (kinds == UPRIGHT)
        begins[1:] &= (kinds[:-1] != kinds[1:]) & (kinds[:-1] != UPRIGHT)
        rows, columns = np.divmod(np.flatnonzero(begins), costs.shape[1])
        # Ground that is seen above the horizon rises, so what stands on it is nearer than it seems. What
        # no error explains is a hill, and one that curves up evenly ends twice as steep as it looks, up to
        # max_slope.
        first_unsafe = view.elevations[((kinds > 0) & (kinds < UNSEEN)).argmax(axis=0)]
        seen = max(self.slack, float(np.quantile(first_unsafe, 0.9)))
        rise = max(seen, min(2 * seen - self.slack, float(np.arctan(settings.max_slope))))
        elevations = (
            view.elevations[rows] - view.rise / 2 + np.array([[-rise], [0], [self.slack]], np.float32)
        )
        ends = self.ground.intersect(view.origin, view.bearings[columns], elevations)
        # A sensor may take a thing for rising ground, and a reflection for falling ground.
        level = Ground().intersect(view.origin, columns, elevations)
        ends[0], ends[2] = np.minimum(ends[0], level[0]), np.maximum(ends[2], level[2])
        within = ends[0] < settings.max_range
        self.rows, self.columns = rows, columns = rows[within], columns[within]
        near, ranges, self.far = np.minimum(ends[:, within], 3 * settings.max_range)
        labels, flat = self.labels[rows, columns], costs[rows, columns] == LETHAL
        stops = np.diff((costs == UPRIGHT).view(np.int8), axis=0, append=np.int8(0)).T < 0
        last = np.append(np.flatnonzero(stops), 0)
        self.tops = last[np.searchsorted(last[:-1], columns * len(costs) + rows)] % len(costs)
        # On a bearing that the picture's side cuts, the view begins far off, and nothing is under it.
        edges = np.sin(view.elevations[self.lowest]) * (costs != UNSEEN).any(axis=0)
        cut_off = (rows <= self.lowest[columns]) & ~flat & (edges[columns] < 0.6 * edges.min())
        errors = (np.minimum(self.far, 2 * ranges) - near) / 4
        # No contact is placed better than at the view's edge, and what passes under it must be remembered.
        enough = max(
            settings.resolution,
            settings.robot_width / 2,
            self.slack * view.origin[2] / max(edges.min() ** 2, 0.01),
        )
        # A ray that passes under a bumper meets the ground behind it.
        self._overhang = 1 - min(settings.ground_clearance / view.origin[2], 0.5) * (
            table.overhangs[labels] & ~cut_off
        )
        self._ranges, directions = ranges, unit(view.bearings[columns])
        is_novel = ~flat & (table.by_class[labels] != UPRIGHT)
        # A mark at the view's edge cannot be seen to be gone, so there even a person needs all the evidence.
        urgency = np.where(cut_off, 1, table.urgency[labels])
        # What is most like ground is no person or vehicle, if the model can tell those.
        is_like_ground = (table.by_class < LETHAL) & ~table.may_be_person
        self.contacts = occupancy.detections(
            view.origin[:2, None] + ranges * directions,
            near=(view.origin[:2, None] + near * self._overhang * directions).T,
            error=errors,
            placed=errors <= enough,
            log_odds=np.minimum(self._log_odds(is_novel, settings.speck_size) * urgency, 1.3),
            cause=np.where(is_novel, occupancy.NOVEL, labels.astype(np.int16)),
            top=np.clip(view.origin[2] + ranges * np.tan(view.elevations[self.tops]), 0, 2) * ~flat,
            label=labels,
            fixed=table.is_fixed[labels] | is_like_ground[labels],
            vehicle=table.overhangs[labels],
            flat=flat,
            in_view=cut_off * occupancy.CUT_OFF,
        )

    def _log_odds(self, is_novel: np.ndarray, speck_size: float) -> np.ndarray:
        """A matched filter: the root of the area times the sureness squared, over a contact's patch."""
        unsafe = (self.costs == LETHAL) | (self.costs == UPRIGHT)
        count, patches = cv2.connectedComponents(unsafe.view(np.uint8))
        own, members = patches[self.rows, self.columns], patches[unsafe]
        distances = np.hypot(self._ranges, self.view.origin[2])
        sample_areas = self.view.rise * distances * self.view.turn * np.maximum(self._ranges, 0.01)
        weights = np.maximum(self.sureness[unsafe] / 255, _LEAST_SURE) ** 2
        weighted, area = (np.bincount(members, each, count)[own] * sample_areas for each in (weights, None))
        return np.where(is_novel & (area < speck_size**2), _SPECK, np.sqrt(weighted) / _LARGE)

    def locate(self, places: np.ndarray, heights: np.ndarray | float = 0.0) -> tuple[np.ndarray, ...]:
        """As ``PolarView.locate``, for places N×2 at these heights above the ground."""
        x, y = places.T
        return self.view.locate(x, y, self.ground.height_at(x, y) + heights)

    def label_near(self, cells: np.ndarray) -> np.ndarray:
        """The class of what is unsafe within ``slack`` of each measured cell in the view, or else 255.

        Of several, one that may move comes first.
        """
        rows, columns, _ = self.locate(cells["place"], _middle(cells))
        return self.view.at(self._unsafe_labels, rows, columns, 255)

    def are_fixed(self, cells: np.ndarray) -> np.ndarray:
        return np.asarray(self._table.is_fixed[cells["label"]])

    @cached_property
    def _unsafe_labels(self) -> np.ndarray:
        found = np.full_like(self.labels, 255)
        is_unsafe = (self.costs == LETHAL) | (self.costs == UPRIGHT)
        is_fixed = cv2.LUT(self.labels, self._table.is_fixed.view(np.uint8)).view(bool)
        for among in (is_unsafe & is_fixed, (self.costs == UPRIGHT) & ~is_fixed):
            beside = cv2.erode(np.where(among, self.labels, np.uint8(255)), self._window(self.slack))
            found = np.where(among, self.labels, np.where(beside < 255, beside, found))
        return found

    def shows_ground(
        self, cells: np.ndarray, places: np.ndarray, heights: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """How surely, from 0 to 1, each cell's pixel shows ground on which the cell cannot be.

        At the view's lower edge it never does, since the thing may just have passed under it.
        """
        view, (rows, columns, _) = self.view, self.locate(places, heights)
        costs = view.at(self.costs, rows, columns, UNSEEN)
        is_ground = (costs < LETHAL) | ((costs == LETHAL) & ~cells["flat"])
        is_ground &= view.at(self.costs, rows - round(JITTER / view.rise), columns, UNSEEN) < HIDDEN
        return is_ground * np.maximum(view.at(self.sureness, rows, columns, 0) / 255, 2 * _LEAST_SURE)

    def sees_past(self, cells: np.ndarray) -> np.ndarray:
        """The same at the cell's foot or a little higher, since the foot may be under the view."""
        heights = _middle(cells) * [[0], [0.5], [1]]
        return np.asarray(self.shows_ground(cells, cells["place"], heights).max(axis=0))

    def for_tracking(self, largest: float) -> tuple[np.ndarray, np.ndarray]:
        """Each contact's place without its jitter, and whether its thing is at most ``largest`` metres long.

        A thing is a line of contacts of one class in the view. Far off, the foot of a hedge falls into pieces
        on the ground, which seem to move as the robot does, and so does that of a car, which must stay whole.
        """
        view = self.view
        lines = view.spread(self.rows, self.columns, np.ones(len(self.rows)), (JITTER / 4, JITTER / 4))
        lines = cv2.connectedComponents(lines)[1][self.rows, self.columns] * 256 + self.contacts["label"]
        _, lines, sizes = np.unique(lines, return_inverse=True, return_counts=True)
        dips, nearest = view.origin[2] / self._ranges, np.full(len(sizes), np.inf)
        steady = view.origin[2] / (
            dips - (dips - (np.bincount(lines, dips) / sizes)[lines]).clip(-JITTER, JITTER)
        )
        np.minimum.at(nearest, lines, steady)
        beyond = np.bincount(lines, steady > nearest[lines] + largest) / sizes
        is_short = 3 * beyond < nearest / (nearest + largest)  # That share of an endless wall lies beyond.
        return view.origin[:2] + (steady * unit(view.bearings[self.columns])).T, is_short[lines]

    def hide(self, contacts: np.ndarray, measured: np.ndarray, hides: np.ndarray, width: float) -> np.ndarray:
        """Cast shadows from the ``contacts`` (flags) and from ``measured`` places (N×2) that are ``width``
        wide. Behind one that ``hides`` (flags) nothing, the ground is only suspect.

        Returns which of all the contacts are not themselves in one.
        """
        upright = contacts & ~self.contacts["flat"]
        np.minimum.at(self.shadow, self.columns[upright], self._ranges[upright])
        visible = self._ranges <= self.shadow[self.columns]
        np.minimum.at(self.shadow, self.columns[upright], (self._ranges * self._overhang)[upright])
        np.minimum.at(
            self._suspect,
            self.columns[upright],
            (self._ranges * self._overhang - self.contacts["error"])[upright],
        )
        rim = contacts & self.contacts["flat"]
        np.minimum.at(self._unsafe, self.columns[rim], self._ranges[rim])
        self.shadow = np.minimum(self.shadow, self.nearest_by_bearing(measured[hides], width))
        if not hides.all():
            self._suspect = np.minimum(self._suspect, self.nearest_by_bearing(measured[~hides], width))
        return np.asarray(visible)

    def nearest_by_bearing(self, places: np.ndarray, width: float, slack: float = 0.0) -> np.ndarray:
        """For each bearing, the least range of the places (N×2) that cover it, give or take ``slack``."""
        view, count = self.view, len(self.view.bearings)
        _, columns, ranges = view.locate(places[:, 0], places[:, 1], 0.0)
        columns = np.where(
            columns > (count + 2 * np.pi / view.turn) / 2, columns - round(2 * np.pi / view.turn), columns
        )
        halves = np.rint((np.arctan2(width / 2, ranges) + slack) / view.turn).astype(int)
        starts, stops = (columns - halves).clip(0, count), (columns + halves + 1).clip(0, count)
        lengths, nearest = stops - starts, np.full(count, np.inf, np.float32)
        covered = np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)
        np.minimum.at(nearest, covered, np.repeat(ranges, lengths))
        return nearest

    def ground_costs(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The cost of the ground at these places.

        It is suspect within a contact point's error, and where it looks unsafe until its rim is occupied.
        """
        rows, columns, ranges = self.view.locate(x, y, self.ground.height_at(x, y))
        costs = self.view.at(self.costs, rows, columns, UNSEEN)
        costs[
            (costs == UPRIGHT) | ((costs == LETHAL) & (ranges < self._unsafe.take(columns, mode="clip")))
        ] = SUSPECT
        costs[(costs < SUSPECT) & (ranges >= self._suspect.take(columns, mode="clip"))] = SUSPECT
        costs[(costs != UNSEEN) & (ranges >= self.shadow.take(columns, mode="clip"))] = HIDDEN
        return costs


def _middle(cells: np.ndarray) -> np.ndarray:
    return np.asarray((cells["bottom"] + cells["top"]) / 2 * ~cells["flat"])
