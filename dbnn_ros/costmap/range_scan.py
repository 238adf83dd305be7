"""What one depth image or cloud shows: the ground, what stands on it, where it drops, and what is empty.

Along each bearing of the range image, the readings are in order of elevation, which on the ground is the
order of range. Two physical bounds then tell ground from the rest:

- Ground rises by at most ``max_slope``. A reading is *raised* if it lies more than a step above the cone
  that this allows from any reading before it (Manduchi et al., Autonomous Robots 18, 2005).
- Ground hides none of itself unless it drops. An *edge* is where the next ray ends more than a step lower
  than ground of that slope could be at the place where the ray passes the last reading's level.

A step is ``obstacle_height``, or the sensor's noise at that range if that is more.
"""

from __future__ import annotations

import numpy as np

from dbnn_ros.costmap import occupancy
from dbnn_ros.costmap.ground import Ground, MeasuredGround
from dbnn_ros.sensors.buffer import Readings
from dbnn_ros.sensors.range_image import BIN, RangeImage, tolerance
from dbnn_ros.settings.geometry import GeometrySettings

EMPTY, SILENT, BLOCKED, NO_RAYS = range(4)
"""The rays through a place all end beyond it; meet nothing at all; end there or before; or do not exist."""

_NOISE = 0.01
"""Metres of error in a reading's height, for each metre of range."""
_STRAY = 0.4
"""The log-odds of a detection that may be dust or a wild pixel, and so needs three readings."""
_LEAST_HOLE = 0.3
"""Metres across. A smaller one is taken for a reflection."""


class RangeScan:
    """``points`` (3×N, in the ground frame) are the readings that it uses, and the flags pick among them.

    ``level`` ones lie surely on the ground, ``raised`` and ``sunken`` ones surely off it, and ``uneven`` ones
    perhaps. A planar lidar sees no ground, so all of its readings are raised. ``looks_upright`` flags the
    readings that the camera takes for something that stands.
    """

    def __init__(
        self, readings: Readings, looks_upright: np.ndarray | None, settings: GeometrySettings
    ) -> None:
        self.readings, self._settings = readings, settings
        self._image = image = RangeImage(readings.points, readings.origin)
        self.sensor, self.origin = occupancy.SENSORS.index(readings.role), image.origin
        self.points, self.returned = (
            readings.points.take(image.chosen, axis=1),
            readings.returned[image.chosen],
        )
        self._step = np.maximum(np.float32(settings.obstacle_height), _NOISE * image.ranges)
        self.ground, self._edges = Ground(), occupancy.NO_CELLS
        self._heights = self._bottoms = self.points[2]
        self.raised = self.uneven = self._is_rooted = self.returned
        self.sunken = self.level = np.zeros_like(self.returned)
        if not readings.planar:
            cone, sure = self.points[2] - np.float32(settings.max_slope) * image.ranges, self._are_real()
            upright = np.zeros_like(sure) if looks_upright is None else looks_upright[image.chosen]
            fallen = self._find_drops(sure, cone - image.least_before(cone, sure) > self._step)
            self._find_raised(sure, cone - image.least_before(cone, sure & ~self.sunken), upright, fallen)

    def _passing(self, heights: np.ndarray | float, at: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The ranges at which these readings' rays come down to those heights."""
        above = self.origin[2]
        return np.asarray(
            self._image.ranges[at] * (above - heights) / np.maximum(above - self.points[2, at], 1e-3)
        )

    def _are_real(self) -> np.ndarray:
        """A stray has no neighbour. A reflection seems to pass through the floor, which higher rays find.

        Where lower rays have found floor too, it may have gone through a hole, unless that would be a small
        one. Where they have not, it has bounced off the robot's own body.
        """
        image, z = self._image, self.points[2]
        is_floor = abs(z) < self._step + self._settings.max_slope / 5 * image.ranges
        hole_ends = np.maximum(self._passing(0), image.ranges / 2) + _LEAST_HOLE
        hole_ends[image.farthest_before(is_floor) < 1e-3] = np.inf
        under_floor = image.nearest_after(is_floor) < np.minimum(
            hole_ends, image.ranges - tolerance(image.ranges)
        )
        return np.asarray(image.borne_out(np.ones(len(z), bool)) & ~(under_floor & (z < -self._step)))

    def _find_drops(self, sure: np.ndarray, is_high: np.ndarray) -> np.ndarray:
        """Returns the reading after each edge. Before a bearing's first comes the ground under the robot."""
        image, z, slope = self._image, self.points[2], self._settings.max_slope
        range_before, z_before = image.before(image.ranges), image.before(z)
        passes = self._passing(z_before)
        fall = z_before - z - self._step - slope * abs(passes - range_before)
        drops = sure & (fall > 0) & (z_before < self.origin[2]) & ~image.before(is_high | ~sure)
        # Down a ramp, the ground goes on falling as it did over the last few readings.
        at = np.flatnonzero(drops & ~image.first)
        back = np.maximum(at - 5, np.searchsorted(image.columns, image.columns[at]))
        descent = (z[back] - z_before[at]) / np.maximum(range_before[at] - image.ranges[back], 1e-3)
        drops[at] = fall[at] > descent.clip(0, slope) * (image.ranges - range_before)[at]
        self.sunken = z < -image.least_before(-z_before, drops, 1e3) - self._step

        at = np.flatnonzero(drops & ~image.before(self.sunken))
        ranges, columns, origin = (
            np.where(image.first, passes, range_before)[at],
            image.columns[at],
            self.origin[:2, None],
        )
        half = np.maximum(_LEAST_HOLE / 2 / (BIN * ranges + 1e-6), 3)
        beside = np.searchsorted(columns, columns + half, "right") - np.searchsorted(columns, columns - half)
        self._edges = occupancy.detections(
            origin + (self.points[:2, at] - origin) * ranges / np.maximum(image.ranges[at], 1e-3),
            cause=occupancy.DROP,
            log_odds=np.where(beside >= half, occupancy.OCCUPIED, _STRAY),
            top=z_before[at],
            flat=True,
        )
        return at

    def _find_raised(
        self, sure: np.ndarray, excess: np.ndarray, looks_upright: np.ndarray, fallen: np.ndarray
    ) -> None:
        """``excess`` is each reading's height over the cone."""
        image, z, step = self._image, self.points[2], self._step
        rise, run = z - image.before(z), abs(image.ranges - image.before(image.ranges))
        # Readings that lie over one another are one face, and none of it is ground if its top is not.
        faces = np.cumsum(~(image.over_the_last & (rise > BIN / 2 * image.ranges)))
        is_high = np.bincount(faces, excess > step)[faces] > 0
        self.uneven = is_high | self.sunken | (excess > step / 3)
        on_ground = sure & self.returned & ~self.uneven
        self.level = on_ground & (3 * abs(rise) < step + self._settings.max_slope * run)
        # Between two sparse rays, a whole car fits under the cone. So what looks upright is ground only if
        # readings lead up to it with no jump. The rest is held against the ground round it, like edges' tops.
        jumps = looks_upright & (abs(rise) > step) & ~image.first
        looks_upright &= image.first | (image.farthest_before(jumps) > 0)
        self.ground = MeasuredGround(self.points.compress(on_ground & ~looks_upright, axis=1), self.origin)
        is_high |= looks_upright & sure
        is_high[fallen[~image.first[fallen]] - 1] = True
        self._heights = np.zeros_like(z)
        self._heights[is_high] = z[is_high] - self.ground.height_at(*self.points[:2, is_high])
        self.raised = self.returned & (self._heights > step)
        self.uneven, self.level = self.uneven | self.raised, self.level & ~self.raised
        self._edges = self._edges.compress(~image.before(self.raised)[fallen])
        # It may be an overhang only if a lower ray has passed beneath it.
        stands = image.farthest_before(~self.sunken) < image.ranges + 2 * tolerance(image.ranges)
        self._bottoms = (
            self._heights[np.maximum.accumulate(np.arange(len(z)) * ~image.over_the_last)] * ~stands
        )
        self._is_rooted = stands & (image.farthest_before(~self.uneven) > 0)

    def detections(self, pose: np.ndarray) -> np.ndarray:
        """The cells that are raised, lie at an edge, or are too near to measure, in the ground frame."""
        settings, ranges = self._settings, self._image.ranges
        at = np.flatnonzero(
            self.raised & (ranges < 1.5 * settings.max_range) & (self._heights < settings.robot_height)
        )
        cells = occupancy.keys(self.points[:2, at].T, settings.resolution, pose)
        order = np.lexsort((abs(self.points[1, at]), cells))
        at, starts = at[order], np.flatnonzero(np.diff(cells[order], prepend=-1))

        def most(values: np.ndarray) -> np.ndarray:
            return np.maximum.reduceat(values[at], starts) if len(at) else values[:0]

        # A speck in the air may be an insect, or a reflection of the robot that moves along with it. Drops of
        # fog in the same cell do not make it larger.
        borne = self._image.borne_out(self.raised)
        rays = np.add.reduceat(borne[at], starts, dtype=int) if len(at) else starts
        span = most(np.where(borne, self._heights, -np.inf)) + most(np.where(borne, -self._heights, -np.inf))
        is_large = np.maximum(np.sqrt(rays) * BIN * ranges[at[starts]], span) > settings.speck_size
        is_sure = (rays > 0) & (most(self._is_rooted) | is_large)
        raised = occupancy.detections(
            self.points[:2, at[starts]],
            cause=occupancy.RAISED,
            log_odds=np.where(is_sure, occupancy.OCCUPIED, _STRAY),
            bottom=-most(-self._bottoms),
            top=most(self._heights),
        )
        near = self.readings.too_near
        too_near = occupancy.detections(
            near[:2], cause=occupancy.TOO_NEAR, log_odds=1, bottom=near[2], top=near[2]
        )
        others = (
            c[occupancy.one_for_each_cell(c, pose, settings.resolution)] for c in (too_near, self._edges)
        )
        found = occupancy.joined(raised, *others)
        found["sensor"], found["ground"] = self.sensor, self.ground.height_at(*found["place"].T)
        return found

    def _ground_under(self, cells: np.ndarray, ranges: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The height of each cell's ground. ``slopes`` are those of the lowest rays.

        The top of a step passes for ground once its face is under the view. So the ground may have risen only
        where the lowest ray comes down well before the cell.
        """
        before, now = np.maximum(cells["ground"], 0), self.ground.height_at(*cells["place"].T)
        return np.where(self.origin[2] + 0.8 * ranges * slopes < before, now, np.minimum(now, before))

    def is_sinking(self, cells: np.ndarray, metres: float) -> np.ndarray:
        """Whether each cell would be under the lowest ray, were it so many metres nearer."""
        ranges, columns, _ = self._image.directions(cells["place"][:, 0], cells["place"][:, 1], 0.0)
        slopes = self._image.lowest_slopes[columns]
        top = self._ground_under(cells, ranges, slopes) + cells["top"]
        return np.asarray((top < self.origin[2] + (ranges - metres) * slopes) & (not self.readings.planar))

    def look_at(self, cells: np.ndarray, advance: float = 0.0) -> np.ndarray:
        """What the rays through the upper half of each cell's span say: EMPTY, SILENT, BLOCKED or NO_RAYS.

        An edge is empty once the ground is measured to go on behind it. The robot has come ``advance`` metres
        since the last reading.
        """
        (x, y), top, image = cells["place"].T, cells["top"], self._image
        low = np.maximum(cells["bottom"], np.minimum(top, self.origin[2]) / 2)
        ranges, columns, _ = image.directions(x, y, 0.0)
        slopes = image.lowest_slopes[columns]
        ground = self._ground_under(cells, ranges, slopes)
        first, last = image.rows_of(ranges, ground + [low, top])
        # A ray that passes low over a place meets the ground soon after it.
        nearest, has_rays = image.nearest_in(columns, first - (low > 3 * BIN * ranges), last + 1)
        passes = nearest > ranges + np.minimum(tolerance(ranges), low * ranges / (2 * self.origin[2]))
        passes &= (ground + top >= self.origin[2] + ranges * slopes) | self.readings.planar
        found = np.where(
            np.isinf(nearest), np.where(has_rays, SILENT, NO_RAYS), np.where(passes, EMPTY, BLOCKED)
        )
        if (is_edge := cells["cause"] == occupancy.DROP).any():
            goes_on = self._goes_on(columns[is_edge], ranges[is_edge], top[is_edge], advance)
            found[is_edge] = np.where(goes_on, EMPTY, BLOCKED)
        return found

    def may_have_been_empty(self, cells: np.ndarray) -> np.ndarray:
        """Whether each cell was in view, with no reading at it or before it."""
        in_view = self._image.has_bearings(cells["place"]) | self.readings.planar
        return np.asarray(in_view & (self.look_at(cells) != BLOCKED))

    def sees_through(self, contacts: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Whether what a camera shows cannot be at these places (…×N×2), where it would look the same."""
        cells = occupancy.joined(*[contacts] * len(places))
        nearer = np.hypot(*places.reshape(-1, 2).T) / np.hypot(*cells["place"].T)
        cells["place"], cells["top"] = places.reshape(-1, 2), cells["top"] * nearer
        return np.asarray(self.look_at(cells) == EMPTY).reshape(places.shape[:-1])

    def _goes_on(
        self, columns: np.ndarray, ranges: np.ndarray, heights: np.ndarray, advance: float
    ) -> np.ndarray:
        """Whether the first ray that ends behind each edge finds ground.

        A sparse sensor cannot tell a ramp's crest from a drop until its lowest ray sweeps over the place.
        That ray has none before it, so it is held against the edge's own height.
        """
        at = self._image.first_beyond(columns, ranges)
        gap, fall = abs(self._passing(heights, at) - ranges), heights - self.points[2, at]
        follows = (gap < 1.5 * advance + 0.03) & (fall < self._step[at] + self._settings.max_slope * gap)
        is_ground = (self._image.columns[at] == columns) & (self.returned & ~(self.raised | self.sunken))[at]
        return np.asarray(is_ground & (follows | ~self._image.first[at]))
