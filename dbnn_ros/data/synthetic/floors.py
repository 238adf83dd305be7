"""What lies on indoor floors, drawn in perspective: other finishes, rugs and sunlight, which are harmless,
and walls, cables, legs, solids and pits, which are not. A solid or a pit often has the floor's own
finish, so that only its shape and shading show it.

Lengths are in camera heights. The axes are x across, y down and z along, so the floor lies at y = 1.
"""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from dbnn_ros.data.synthetic.patterns import log_uniform, random_colour, smooth_noise, to_bytes
from dbnn_ros.util.classes import ANOMALY, VOID

_SIDE = 256
_BLURS = 0.3, 1.2, 3.5, 10.0
"""A finish is kept at these blurs, and a pixel takes the one that suits its footprint."""
_LEAST_CONTRAST = 22.0
"""Grey levels, for something thin."""


def _generated_finish(rng: Generator) -> np.ndarray:
    """Float RGB that repeats: carpet, lino, tiles or planks, with their joints."""
    is_wood = rng.uniform() < 0.35
    colour = rng.uniform(60, 210) * np.exp(rng.uniform(0.1, 0.5) * np.array([0.4, -0.4, -1.2]))
    colour = colour if is_wood else (random_colour(rng) + rng.uniform(50, 220)) / 2
    gain = np.ones((_SIDE, _SIDE), np.float32)
    strongest = log_uniform(rng, 0.02, 0.16)
    for grain in (1.5, 5, 20, 70):
        stretch = rng.uniform(3, 12) if is_wood else 1
        strength = log_uniform(rng, 0.005, strongest)
        gain *= 1 + strength * smooth_noise(rng, gain.shape, grain * stretch, stretch)
    if rng.uniform() < 0.55:
        across = 2 ** rng.integers(1, 3)
        along = across * (2 ** rng.integers(1, 4) if is_wood else 1)
        y, x = np.indices(gain.shape)
        row = y * along // _SIDE
        x = (x + is_wood * rng.integers(_SIDE, size=along)[row]) % _SIDE
        gain *= np.exp(rng.normal(0, log_uniform(rng, 0.01, 0.2), (along, across)))[row, x * across // _SIDE]
        joints = np.minimum(x % (_SIDE // across), y % (_SIDE // along)) < rng.integers(1, 3)
        gain[joints] *= np.exp(rng.normal(-0.35, 0.35))
    if rng.uniform() < 0.5:  # Knots and stains.
        darkness = rng.uniform(-0.2, 0.5)
        gain *= 1 - darkness * (smooth_noise(rng, gain.shape, rng.uniform(6, 20)) - 1.8).clip(0, 1)
    finish = (cv2.GaussianBlur(gain, (0, 0), log_uniform(rng, 0.2, 2))[..., None] * colour).astype(np.float32)
    return _mirrored(finish[: _SIDE // 2, : _SIDE // 2]) if rng.uniform() < 0.3 else finish


def _mirrored(patch: np.ndarray) -> np.ndarray:
    return cv2.copyMakeBorder(patch, 0, len(patch), 0, len(patch), cv2.BORDER_REFLECT)


def _own_finish(rgb: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """The largest square of the floor, mirrored so that it repeats."""
    room = cv2.distanceTransform(np.pad(ground, 1).view(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    _, half, _, centre = cv2.minMaxLoc(room)
    patch = cv2.resize(cv2.getRectSubPix(rgb, (int(2 * half),) * 2, centre), (_SIDE // 2,) * 2)
    return _mirrored(patch.astype(np.float32))


class _Room:
    """A camera that might have taken the picture, and the picture as it is drawn on."""

    def __init__(self, rng: Generator, rgb: np.ndarray, labels: np.ndarray, ground: np.ndarray) -> None:
        self.rng, self.rgb, self.labels, self.ground = rng, rgb.astype(np.float32), labels, ground
        height, width = ground.shape
        self._focal, turn = rng.uniform(0.7, 1.3) * width, rng.normal(0, rng.choice([0.1, 1]))
        horizon = ground.any(axis=1).argmax() - log_uniform(rng, 0.02, 0.25) * height
        self._centre = np.array([width / 2, horizon])
        self._turn = cv2.Rodrigues(np.array([0, turn, 0.0]))[0]
        pixels = (np.indices((width, height)).T - self._centre + 1e-3) / self._focal
        self._rays = (np.dstack([pixels, np.ones(ground.shape)]) @ self._turn).astype(np.float32)
        self._to_floor = 1 / self._rays[..., 1].clip(1e-3)
        self._texels = _SIDE / log_uniform(rng, 0.8, 5)

    def _place(self) -> np.ndarray:
        """Far rows are drawn more often, since a robot must see things in time."""
        rows = np.flatnonzero(self.ground.any(axis=1))
        row = rows[int(len(rows) * self.rng.uniform() ** 1.6)]
        column = self.rng.choice(np.flatnonzero(self.ground[row]))
        return self._rays[row, column] * self._to_floor[row, column]

    def _surface(self, finish: np.ndarray, distance: np.ndarray, normal: np.ndarray | int) -> np.ndarray:
        """The finish on surfaces at that distance along each ray, which face along the axis ``normal``."""
        x, y, z = np.moveaxis(self._rays * (self._texels * distance[..., None]), 2, 0)
        u, v = np.where(normal == 0, z, x) % _SIDE, np.where(normal == 1, z, y) % _SIDE
        slant = np.where(normal == 1, distance.clip(1) ** 0.6, 1)
        level = np.digitize(self._texels * distance * slant / self._focal, (2, 5, 14))[..., None]
        blurred = (cv2.GaussianBlur(finish, (0, 0), blur) for blur in _BLURS)
        mapped = [cv2.remap(texture, u, v, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP) for texture in blurred]
        return np.choose(level, mapped)

    def _blend(self, alpha: np.ndarray, colour: np.ndarray) -> None:
        alpha = cv2.GaussianBlur(alpha.astype(np.float32), (0, 0), 0.6)
        self.rgb += alpha[..., None] * (colour - self.rgb)

    def _claim(self, region: np.ndarray) -> None:
        self.labels[region], self.ground = ANOMALY, self.ground & ~region

    def _rectangle(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        points = (self._rays * self._to_floor[..., None])[..., ::2]
        return ((points > low[::2]) & (points < high[::2])).all(axis=2) & self.ground

    def _extent(self, least: float, most: float) -> tuple[np.ndarray, np.ndarray]:
        """Two corners of a rectangle on the floor, which reaches away from the camera."""
        low = self._place()
        size = np.array([log_uniform(self.rng, least, most) for _ in range(3)]) * (1, 0, 1)
        low = low - size * (self.rng.uniform(), 0, 0)
        return low, low + size

    def refinish(self, finish: np.ndarray) -> None:
        """Some of the old floor's light and reflections stay."""
        grey, blur = self.rgb.mean(axis=2) * self.ground, log_uniform(self.rng, 2, 12)
        light, share = (
            cv2.GaussianBlur(m, (0, 0), blur) + 1e-3 for m in (grey, self.ground.astype(np.float32))
        )
        light = (light / share / (grey[self.ground].mean() + 1)) ** self.rng.uniform()
        self._blend(self.ground, self._surface(finish, self._to_floor, 1) * light[..., None])

    def rug(self) -> None:
        finish = _generated_finish(self.rng)
        self._blend(self._rectangle(*self._extent(1, 7)), self._surface(finish, self._to_floor, 1))

    def light(self) -> None:
        """A patch of sun, or of shade."""
        colour = np.array([255, 245, 215]) * (self.rng.uniform() < 0.6)
        self._blend(self._rectangle(*self._extent(0.7, 5)) * self.rng.uniform(0.15, 0.55), colour)

    def widen(self) -> None:
        """Lay the floor of a long, empty corridor over whatever stood there."""
        x, z = self.rng.uniform(2, 8, 2) * (-1, 1), log_uniform(self.rng, 10, 40)
        floor, self.ground = self.labels[self.ground][0], self.ground | (self._rays[..., 1] > 0)
        corridor = self._rectangle(np.array([x[0], 0, -z]), np.array([x[1], 0, z]))
        self.ground = (self.labels == floor) | corridor
        self.labels[self.ground] = floor

    def doorway(self) -> None:
        """A wall across the room, perhaps with a skirting board. The floor goes on through a gap in it."""
        rng, (x, _, z), skins = self.rng, self._place(), [_generated_finish(self.rng)]
        z, others = max(z, rng.uniform(3, 8)), self.labels[~self.ground & (self.labels < ANOMALY)]
        skins += [np.full_like(skins[0], rng.uniform(40, 300))] * (rng.uniform() < 0.6)
        for skin, rise in zip(skins, (12, rng.uniform(0.1, 0.35)), strict=False):
            for edges in ((-50, x - 1.4), (x + 1.4, 50)):
                self._box(skin, np.array([edges[0], 0, z]), np.array([edges[1], 0, z + 0.3]), rise, 0, 1)
        if len(others):  # A wall is nothing novel.
            self.labels[self.labels == ANOMALY] = np.bincount(others).argmax()

    def solid(self, finish: np.ndarray, sides: tuple[float, float], rise: float) -> None:
        self._box(finish, *self._extent(*sides), rise, 14 if sides[1] > 1 else _LEAST_CONTRAST, 0.3)

    def _box(
        self, finish: np.ndarray, low: np.ndarray, high: np.ndarray, rise: float, faintest: float, most: float
    ) -> None:
        """With a negative ``rise`` it is a pit, whose inner faces are seen. It is left out if its upright
        faces differ by less than ``faintest`` from what they hide, or fill over ``most`` of the picture.
        """
        low[1], high[1] = sorted((1, 1 - rise))
        ends = np.sort(np.stack([low, high])[:, None, None] / self._rays, axis=0)
        enters, leaves = ends[0].max(axis=2), ends[1].min(axis=2)
        if rise > 0:
            seen, distance, normal = (enters > 0.3) & (enters < leaves), enters, ends[0].argmax(axis=2)
        else:
            seen, distance, normal = self._rectangle(low, high), leaves, ends[1].argmin(axis=2)
        distance = distance.clip(0, 1e3).astype(np.float32)
        shades = self.rng.uniform((0.5, 0.9, 0.5), (0.9, 1.15, 0.85))[normal]
        shades /= 1 + self.rng.uniform(0, 0.5) * (distance * self._rays[..., 1] - 1).clip(0)
        colour = self._surface(finish, distance, normal) * shades[..., None]
        contrast, upright = np.abs(colour - self.rgb).mean(axis=2), seen & (normal != 1)
        if 0 < upright.mean() < most and contrast[upright].mean() > faintest:
            self._blend(seen, colour)
            self._claim(seen)
            like_the_floor = seen & ~upright & (contrast < _LEAST_CONTRAST)
            self.labels[like_the_floor] = VOID

    def cable(self) -> None:
        """It winds, which a joint does not, and smoothly, which a crack does not."""
        rng, start = self.rng, self._place()
        heading = rng.normal(0, 0.9) + log_uniform(rng, 0.25, 1.3) * smooth_noise(rng, (80, 1), 10)[0]
        directions = np.stack([np.cos(heading), 0 * heading, np.sin(heading)], axis=1)
        path = (directions * log_uniform(rng, 0.03, 0.12)).cumsum(axis=0)
        path = (start + path - path[40]) @ self._turn.T
        widths = log_uniform(rng, 0.01, 0.06) * self._focal / path[:, 2].clip(0.3)
        points = (2 * (path[:, :2] / path[:, 2:].clip(0.3) * self._focal + self._centre)).astype(int).tolist()
        canvas = np.zeros(2 * np.array(self.ground.shape), np.uint8)
        for a, b, width in zip(points, points[1:], widths, strict=False):
            if width > 1.2:
                cv2.line(canvas, a, b, (255,), round(2 * width) - 1)
        alpha = cv2.resize(canvas, self.ground.shape[::-1], interpolation=cv2.INTER_AREA) / 255 * self.ground
        colour = random_colour(rng) * (rng.uniform(0.03, 0.2) if rng.uniform() < 0.5 else 1)
        if alpha.any() and np.abs(colour - self.rgb[alpha > 0]).mean() > 1.5 * _LEAST_CONTRAST:
            self._blend(np.roll(alpha, 2, axis=0) * rng.uniform(0, 0.5), np.zeros(3))
            shading = 1 + rng.uniform(0, 0.4) * (alpha - np.roll(alpha, 2, axis=0) - 0.5)
            self._blend(alpha, colour * shading[..., None])
            # The logits are a quarter of the picture's size, so a narrower label could never win.
            self._claim(cv2.dilate((alpha > 0.3).view(np.uint8), np.ones((4, 4), np.uint8)) > 0)


def furnish(rng: Generator, rgb: np.ndarray, labels: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Returns the picture, and labels what is not harmless ANOMALY. ``ground`` is a boolean mask."""
    if ground.mean() < 0.03:
        return rgb
    room, finish = _Room(rng, rgb, labels, ground), _own_finish(rgb, ground)
    if rng.uniform() < 0.75:
        if rng.uniform() < 0.35:
            room.widen()
        finish = _generated_finish(rng) if rng.uniform() < 0.75 else finish
        room.refinish(finish)

    def skin() -> np.ndarray:
        return finish if rng.uniform() < 0.65 else _generated_finish(rng)

    for share, draw in (
        (0.18, room.rug),
        (0.2, room.light),
        (0.3, room.doorway),
        (0.2, lambda: room.solid(skin(), (1.2, 8), -log_uniform(rng, 0.5, 8))),
        (0.35, room.cable),
        (0.1, room.cable),
        (0.25, lambda: room.solid(skin(), (0.4, 3), log_uniform(rng, 0.2, 0.9))),
        (0.15, lambda: room.solid(_generated_finish(rng), (0.6, 4), log_uniform(rng, 0.3, 2.5))),
        *[(0.12, lambda: room.solid(_generated_finish(rng), (0.04, 0.16), rng.uniform(0.7, 3)))] * 3,
    ):
        if rng.uniform() < share and room.ground.any():
            draw()
    return to_bytes(room.rgb)
