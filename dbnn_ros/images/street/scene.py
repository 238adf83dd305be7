"""A rendered drive down a street, with exact labels in the CamVid classes.

It lets the demo and the tests run with no footage. Nothing about accuracy follows from it.
"""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.random import Generator

from dbnn_ros.images.intrinsics import Intrinsics
from dbnn_ros.images.resize import size_of
from dbnn_ros.images.street import RENDERED_CAMERA_HEIGHT, textures
from dbnn_ros.images.street.raster import Canvas, Quad, projection
from dbnn_ros.util.classes import CAMVID, VOID

_ID = {name: index for index, name in enumerate(CAMVID.names)}
_KERB, _WALL, _LENGTH = 4.5, 7.5, 150


class Street:
    """One seeded street. The camera drives at 4 m/s and a pedestrian steps out from the right.

    Seed 0 is the demo's. With ``crate``, an object of no known class lies on the road
    further on, labelled void; training never sees it.
    """

    rate = 15.0
    frames = 120
    camera_height = RENDERED_CAMERA_HEIGHT

    def __init__(self, seed: int = 0, crate: bool = True, size: tuple[int, int] = (480, 360)) -> None:
        rng = np.random.default_rng(seed)
        self._seed = seed
        self._sky = textures.sky(rng, size[1], size[0])
        self._quads = [*_ground(rng), *_buildings(rng), *_furniture(rng), *_parked_cars(rng)]
        if crate:
            self._quads += _box(-0.2, 35.0, 1.1, 0.7, textures.striped_crate(rng))

    @property
    def intrinsics(self) -> Intrinsics:
        k = np.abs(projection(*size_of(self._sky)))
        return Intrinsics(
            (0, 0, *size_of(self._sky)), "plumb_bob", np.zeros(5), k, np.eye(3), np.c_[k, np.zeros(3)]
        )

    def position(self, frame: int) -> tuple[float, float]:
        """Metres to the right of the middle of the road, and along it."""
        seconds = frame / self.rate
        return 0.15 * np.sin(0.7 * seconds), 4.0 * seconds

    def render(self, frame: int) -> tuple[np.ndarray, np.ndarray]:
        """The RGB picture and the labels of one frame."""
        return self.view(self.position(frame), frame)[:2]

    def view(self, position: tuple[float, float], frame: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The picture, labels and depth from any place, with the pedestrian where that frame has them."""
        seconds = frame / self.rate
        canvas = Canvas(self._sky, _ID["sky"], (position[0], self.camera_height, position[1]))
        person = textures.pedestrian(np.random.default_rng(self._seed), np.sin(7 * seconds))
        x = max(5.2 - 1.6 * seconds, -6.0)
        for quad in [*self._quads, _upright(x, 20.0, 0.85, 1.8, person, "pedestrian")]:
            canvas.draw(quad)
        grain = np.random.default_rng([self._seed, frame]).standard_normal(canvas.labels.shape)
        picture = cv2.GaussianBlur(canvas.rgb, (3, 3), 0.6) + 1.5 * grain[..., None]
        return picture.clip(0, 255).astype(np.uint8), canvas.labels, canvas.depth


def _upright(
    x: float, z: float, width: float, top: float, texture: np.ndarray, name: str, bottom: float = 0
) -> Quad:
    """A quad that faces the camera, centred on ``x``."""
    return Quad((x - width / 2, top, z), (width, 0, 0), (0, bottom - top, 0), texture, _ID[name])


def _ground(rng: Generator) -> Iterator[Quad]:
    kerb = textures.plain(rng, (128, 126, 124))
    for z in range(6, _LENGTH + 6, 6):
        yield Quad((-_KERB, 0, z), (2 * _KERB, 0, 0), (0, 0, -6), textures.asphalt(rng), _ID["road"])
        for side in (-1, 1):
            edge = (side * _KERB, 0.12, z)
            yield Quad(edge, (side * 4, 0, 0), (0, 0, -6), textures.paving(rng), _ID["pavement"])
            yield Quad(edge, (0, 0, -6), (0, -0.12, 0), kerb, _ID["pavement"])


def _buildings(rng: Generator) -> Iterator[Quad]:
    yield _upright(0, _LENGTH, 30, 12, textures.facade(rng, 30, 12), "building")
    for side in (-1, 1):
        z = 0.0
        while z < _LENGTH:
            length, height = rng.uniform(7, 13), rng.uniform(6.5, 12)
            front = textures.facade(rng, length, height)
            yield Quad((side * _WALL, height, z), (0, 0, length), (0, -height, 0), front, _ID["building"])
            yield _upright(side * (_WALL + length / 2), z, length, height, front, "building")
            z += length


def _furniture(rng: Generator) -> Iterator[Quad]:
    steel = textures.plain(rng, (70, 72, 76))
    for side in (-1, 1):
        for start in range(10, 110, 22):
            z = start + rng.uniform(0, 8)
            yield _upright(side * 4.9, z, 0.13, rng.uniform(3.2, 6), steel, "pole")
            if rng.uniform() < 0.6:
                yield _upright(side * 4.9, z - 0.1, 0.75, 3.2, textures.road_sign(rng), "sign", 2.45)
            if rng.uniform() < 0.7:
                yield _upright(side * 5.8, z + rng.uniform(6, 12), 4.4, 6.8, textures.tree(rng), "tree")
            if rng.uniform() < 0.5:
                walker = textures.pedestrian(rng, rng.uniform(-1, 1))
                yield _upright(side * rng.uniform(5.6, 6.8), z + 3, 0.85, 1.85, walker, "pedestrian")


def _parked_cars(rng: Generator) -> Iterator[Quad]:
    for side, start in [(-1, 10), (-1, 26), (1, 27), (1, 41), (-1, 47), (1, 58), (-1, 70)]:
        z = start + rng.uniform(0, 3)
        back, flank = textures.car(rng)
        yield _upright(side * 3.5, z, 1.75, 1.45, back, "car")
        yield Quad((side * 2.8, 1.45, z), (0, 0, 4), (0, -1.45, 0), flank, _ID["car"])


def _box(x: float, z: float, width: float, height: float, texture: np.ndarray) -> list[Quad]:
    corner = (x, height, z)
    return [
        Quad(corner, (width, 0, 0), (0, -height, 0), texture, VOID),
        Quad(corner, (width, 0, 0), (0, 0, 0.7), (texture * 0.85).astype(np.uint8), VOID),
    ]
