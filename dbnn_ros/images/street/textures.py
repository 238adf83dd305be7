"""Procedural textures for the rendered street. Each is uint8 RGB, or RGBA where it is cut out."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

_WALLS = [(150, 92, 72), (196, 180, 150), (214, 210, 200), (128, 112, 100), (176, 140, 104)]
_PAINTS = [(150, 28, 32), (34, 52, 110), (190, 194, 200), (38, 40, 44), (46, 84, 66)]
_CLOTHES = [(34, 38, 58), (120, 36, 40), (44, 46, 46), (70, 84, 110), (104, 92, 70)]
_GLASS = (40, 48, 58)


def _pick(rng: Generator, colours: Sequence[tuple[int, int, int]]) -> tuple[int, ...]:
    base = np.array(colours[int(rng.integers(len(colours)))])
    return tuple(int(value) for value in np.clip(base + rng.normal(0, 6, 3), 0, 255))


def _noise(rng: Generator, height: int, width: int, cells: Sequence[int]) -> np.ndarray:
    """Smooth noise of about unit deviation, with detail at each cell size."""
    layers = [
        cv2.resize(
            rng.standard_normal((height // cell + 2, width // cell + 2), np.float32),
            (width, height),
            interpolation=cv2.INTER_CUBIC,
        )
        for cell in cells
    ]
    return np.sum(layers, axis=0) / len(cells) ** 0.5


def _weathered(rng: Generator, image: np.ndarray, amount: float) -> np.ndarray:
    shade = 1 + amount * _noise(rng, image.shape[0], image.shape[1], (1, 4, 40))
    image[..., :3] = np.clip(image[..., :3] * shade[..., None], 0, 255)
    return image


def _filled(height: int, width: int, colour: Sequence[int]) -> np.ndarray:
    return np.full((height, width, len(colour)), colour, np.uint8)


def plain(rng: Generator, colour: Sequence[int]) -> np.ndarray:
    return _weathered(rng, _filled(32, 32, colour), 0.04)


def sky(rng: Generator, height: int, width: int) -> np.ndarray:
    ramp = np.linspace(0, 2, height).clip(0, 1)[:, None, None]
    clear = (1 - ramp) * np.array([172, 204, 242]) + ramp * np.array([240, 244, 250])
    clouds = (0.3 + 0.35 * _noise(rng, height, width, (30, 90))).clip(0, 1)[..., None]
    return (clear + clouds * (252 - clear)).astype(np.uint8)


def asphalt(rng: Generator) -> np.ndarray:
    image = _filled(256, 384, (104, 104, 110))
    image[30:140, 189:195] = (222, 222, 218)
    image[:, 10:14] = image[:, -14:-10] = (196, 180, 110)
    return _weathered(rng, image, 0.035)


def paving(rng: Generator) -> np.ndarray:
    image = _filled(256, 160, (156, 148, 142))
    image[::20] = image[:, ::26] = (122, 116, 112)
    return _weathered(rng, image, 0.05)


def facade(rng: Generator, metres_wide: float, metres_high: float) -> np.ndarray:
    height, width = int(32 * metres_high), int(32 * metres_wide)
    image = _filled(height, width, _pick(rng, _WALLS))
    image[::5] = image[::5] * 0.9
    image[:10] = image[:, :3] = (78, 72, 70)
    pitch = int(rng.integers(56, 76))
    for left in range(16, width - 44, pitch):
        for top in range(height - 190, 16, -92):
            image[top - 4 : top + 56, left - 4 : left + 36] = (226, 224, 216)
            image[top : top + 50, left : left + 32] = _pick(rng, [_GLASS, (84, 98, 116)])
            image[top + 24 : top + 27, left : left + 32] = (226, 224, 216)
        image[-84 : -int(rng.choice([2, 20])), left - 6 : left + pitch - 14] = _pick(rng, [_GLASS])
    image[-110:-92, 8:-8] = _pick(rng, _PAINTS)
    return _weathered(rng, image, 0.06)


def tree(rng: Generator) -> np.ndarray:
    image = _filled(224, 160, (62, 80, 44, 0))
    cv2.line(image, (80, 224), (80, 100), (66, 54, 44, 255), 8)
    for _ in range(900):
        angle, reach = rng.uniform(0, 2 * np.pi), rng.uniform() ** 0.5
        x, y = int(80 + 72 * reach * np.cos(angle)), int(78 + 72 * reach * np.sin(angle))
        light = rng.uniform(0.5, 1.5) * (1.25 - y / 300)
        cv2.circle(image, (x, y), int(rng.integers(2, 6)), (70 * light, 92 * light, 48 * light, 255), -1)
    return _weathered(rng, image, 0.14)


def road_sign(rng: Generator) -> np.ndarray:
    rim, face = [((196, 36, 40), (236, 236, 232)), ((230, 230, 230), (30, 76, 170))][rng.integers(2)]
    image = _filled(48, 48, (*rim, 0))
    cv2.circle(image, (24, 24), 23, (*rim, 255), -1)
    cv2.circle(image, (24, 24), 17, (*face, 255), -1)
    cv2.arrowedLine(image, (24, 35), (24, 13), (*rim, 255), 3, tipLength=0.4)
    return image


def car(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """The back and the side of one car."""
    paint, glass, black = (*_pick(rng, _PAINTS), 255), (*_GLASS, 255), (18, 18, 20, 255)
    back, side = _filled(96, 112, (*paint[:3], 0)), _filled(96, 256, (*paint[:3], 0))
    back[76:, 4:24] = back[76:, 88:108] = back[76:90, 10:102] = black
    cv2.fillPoly(back, [np.array([(0, 80), (0, 38), (14, 0), (97, 0), (111, 38), (111, 80)])], paint)
    cv2.fillPoly(back, [np.array([(10, 34), (19, 7), (92, 7), (101, 34)])], glass)
    back[42:53, 2:20] = back[42:53, 92:110] = (190, 30, 28, 255)
    back[52:60, 40:72] = (226, 200, 70, 255)
    back[66:72] = (44, 44, 48, 255)
    outline = [(0, 82), (0, 38), (14, 0), (150, 0), (192, 36), (250, 46), (255, 82)]
    cv2.fillPoly(side, [np.array(outline)], paint)
    cv2.fillPoly(side, [np.array([(16, 34), (26, 7), (146, 7), (176, 34)])], glass)
    side[4:38, 84:90] = paint
    side[82:92, 20:236] = black
    for x in (48, 206):
        cv2.circle(side, (x, 75), 21, black, -1)
        cv2.circle(side, (x, 75), 11, (160, 162, 168, 255), -1)
    return _weathered(rng, back, 0.08), _weathered(rng, side, 0.08)


def pedestrian(rng: Generator, stride: float) -> np.ndarray:
    """A person seen from the side; ``stride`` in [-1, 1] swings the limbs."""
    coat, trousers = (*_pick(rng, _CLOTHES), 255), (*_pick(rng, [(36, 40, 54), (52, 50, 48)]), 255)
    image = _filled(176, 80, (*coat[:3], 0))
    for swing in (stride, -stride):
        leg = np.array([(40, 92), (int(38 + 12 * swing), 130), (int(42 + 24 * swing), 170)])
        cv2.polylines(image, [leg], False, trousers, 15)
    cv2.ellipse(image, (40, 62), (19, 38), 0, 0, 360, coat, -1)
    sleeve = (0.75 * coat[0], 0.75 * coat[1], 0.75 * coat[2], 255)
    for swing in (stride, -stride):
        cv2.line(image, (40, 38), (int(40 + 24 * swing), 90), sleeve, 9)
        cv2.circle(image, (int(40 + 25 * swing), 95), 4, (196, 150, 126, 255), -1)
    cv2.ellipse(image, (39, 15), (10, 13), 0, 0, 360, (196, 150, 126, 255), -1)
    cv2.ellipse(image, (41, 11), (11, 11), 20, 170, 400, (52, 38, 30, 255), -1)
    return _weathered(rng, image, 0.1)


def striped_crate(rng: Generator) -> np.ndarray:
    rows, columns = np.mgrid[:64, :96]
    stripes = ((rows + columns) // 14 % 2 == 0)[..., None]
    return _weathered(rng, np.where(stripes, (255, 120, 10), (60, 220, 90)).astype(np.uint8), 0.06)
