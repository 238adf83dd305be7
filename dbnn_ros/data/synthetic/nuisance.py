"""What changes a picture without putting anything in the way: worn ground, shadows, another camera.

A network that has seen one street takes all of these for objects. The numbers here are the ranges of
random draws, set by eye so that the results span the cameras and roads that a vehicle may meet.
"""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from dbnn_ros.data.synthetic.patterns import log_uniform, polygon, smooth_noise, to_bytes
from dbnn_ros.images.resize import size_of
from dbnn_ros.util.classes import VOID


def ground_class(label_maps: list[np.ndarray], classes: int = VOID) -> int:
    """The class that the robot moves on: the most common one in the bottom quarter of the frames."""
    counts = sum(np.bincount(labels[-len(labels) // 4 :].ravel(), minlength=256) for labels in label_maps)
    return int(np.argmax(np.asarray(counts)[:classes]))


def expose(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """Move the brightness part of the way to a mid grey, as a camera's auto-exposure would."""
    brightness = min(max(float(rgb[::4, ::4].mean()) / 255, 0.02), 0.9)
    gamma = (np.log(rng.uniform(0.3, 0.5)) / np.log(brightness)) ** rng.uniform(0.3, 1)
    return cv2.LUT(rgb, to_bytes(255 * (np.arange(256) / 255) ** gamma))


def recolour(rng: Generator, rgb: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Give the boolean ``region`` another tint and saturation: bare trees turn green, and bricks pale."""
    saturation, tint = np.exp(rng.normal(0.2, 0.4)), np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.09, 3))
    mixing = tint[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3)
    return cv2.copyTo(cv2.transform(rgb, mixing), region.view(np.uint8), rgb.copy())


def weather_ground(rng: Generator, rgb: np.ndarray, ground: np.ndarray, spill: bool = False) -> np.ndarray:
    """Give the pixels in the boolean mask ``ground`` another surface: tone, grain, repairs and paint.

    With ``spill``, all but the paint also covers what lies beside the ground. Otherwise the edge of the new
    surface shows where a road ends, which a real pavement of the same asphalt does not.
    """
    if not ground.any():
        return rgb
    size = size_of(rgb)
    gain = np.full(ground.shape, np.exp(rng.normal(0.1, 0.3)), np.float32)
    for grain, strongest in ((1.0, 0.16), (2.5, 0.13), (9.0, 0.1), (40.0, 0.16)):
        if rng.uniform() < 0.6:
            gain *= 1 + rng.uniform(0, strongest) * smooth_noise(rng, size, grain, rng.uniform(1, 3))
    places = np.argwhere(ground)[:, ::-1]
    for _ in range(rng.poisson(1.2)):  # Repairs, stains and drain covers lie flat, so they look wide.
        radii = log_uniform(rng, 8, 90) * np.array([1, rng.uniform(0.1, 0.35)])
        gain[polygon(rng, size, rng.choice(places), radii) > 0] *= np.exp(rng.normal(-0.05, 0.22))
    for _ in range(rng.poisson(1.5)):  # Cracks and tar seams.
        steps = rng.normal(rng.normal(0, 6, 2), (5, 2), (rng.integers(4, 25), 2))
        path = np.int32(rng.choice(places) + steps.cumsum(axis=0))
        cv2.polylines(gain, [path], False, (rng.uniform(0.35, 0.9),), int(rng.integers(1, 3)))  # type: ignore[list-item]
    if rng.uniform() < 0.25:  # Grit and leaves.
        specks = smooth_noise(rng, size, rng.uniform(1.5, 4), 1.5) > rng.uniform(1.5, 2.6)
        gain[specks] *= np.exp(rng.normal(0.1, 0.5))
    warmth = rng.normal(0.02, 0.06) * np.array([1, 0.2, -1]) + rng.normal(0, 0.015, 3)
    surface = rgb * gain[..., None] * np.exp(warmth).astype(np.float32)
    beside = rgb.copy()
    if spill:
        fade = ((np.arange(size[1]) - places[0, 1]) / 30 + 1).clip(0, 1)[:, None, None]
        beside = to_bytes(rgb + fade * (surface - rgb))
    if rng.uniform() < 0.3:
        _paint_lines(rng, surface, rng.choice(places))
    for _ in range(rng.poisson(0.6)):
        _paint_dashes(rng, surface, int(places[0, 1]))
    return cv2.copyTo(to_bytes(surface), ground.view(np.uint8), beside)


def paint_lanes(rng: Generator, rgb: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Draw a lane's dashes on the pixels in the boolean mask ``ground``."""
    painted = rgb.copy()
    _paint_dashes(rng, painted, int(ground.any(axis=1).argmax()))
    return cv2.copyTo(painted, ground.view(np.uint8), rgb.copy())


def _paint_colour(rng: Generator) -> np.ndarray:
    return rng.uniform(170, 255) * np.array([1, 1, 1] if rng.uniform() < 0.7 else [1, 0.82, 0.3])


def _paint_dashes(rng: Generator, surface: np.ndarray, far_end: int) -> None:
    """A lane's dashes in perspective. The picture's edge cuts the nearest to a stub, which looks like a box.

    Distances are multiples of that of the bottom row, and ``far_end`` is the ground's top row.
    """
    width, height = size_of(surface)
    horizon = np.array([rng.normal(0.5, 0.1) * width, far_end - 0.03 * height])
    near = np.array([rng.uniform(0.1, 0.9) * width, height]) - horizon
    half = np.array([rng.uniform(0.03, 0.09) * near[1], 0])
    length, colour = rng.uniform(0.3, 1.0), _paint_colour(rng)
    for end in 1 + log_uniform(rng, 0.01, 0.6) + length * rng.uniform(2, 3.5) * np.arange(4):
        start = max(end - length, 0.9)
        corners = [(near - half) / start, (near + half) / start, (near + half) / end, (near - half) / end]
        cv2.fillPoly(surface, [(horizon + corners).astype(np.int32)], colour.tolist())


def _paint_lines(rng: Generator, surface: np.ndarray, start: np.ndarray) -> None:
    colour = _paint_colour(rng)
    along, across = rng.normal(0, (70, 35)), rng.normal(0, (25, 8))
    for index in range(rng.integers(1, 5)):
        first = start + index * across
        corners = np.int32([first, first + along, first + along + 0.3 * across, first + 0.45 * across])  # type: ignore[arg-type]
        cv2.fillPoly(surface, [corners], colour.tolist())  # type: ignore[list-item]


def cast_shadows(rng: Generator, rgb: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Sunlight with the shade of buildings or of foliage. Shade is lit by the sky, so it is bluer."""
    size = size_of(rgb)
    if rng.uniform() < 0.55:
        flatten = rng.uniform(2, 7)
        leaves = smooth_noise(rng, size, rng.uniform(50, 160), flatten)
        leaves += rng.uniform(0.2, 0.9) * smooth_noise(rng, size, rng.uniform(6, 24), flatten)
        shade = (leaves > rng.uniform(-0.6, 1)).astype(np.float32)
    else:
        shade = np.zeros(size[::-1], np.float32)
        for _ in range(rng.integers(1, 4)):
            radii = log_uniform(rng, 40, 260) * np.array([1, log_uniform(rng, 0.03, 0.6)])
            shade[polygon(rng, size, rng.uniform((0, 0.3), 1) * size, radii) > 0] = 1
    cv2.GaussianBlur(shade, (0, 0), log_uniform(rng, 0.5, 3), shade)
    # Shade lies on the ground and on what stands there, and fades out above the ground's far end.
    far_end = int(ground.any(axis=1).argmax()) if ground.any() else size[1]
    shade *= ((np.arange(size[1], dtype=np.float32) - far_end) / rng.uniform(10, 90) + 1).clip(0, 1)[:, None]
    lit = rng.uniform(1, 1.45)
    dark = lit * rng.uniform(0.22, 0.65) * np.exp(rng.uniform(0, 0.2) * np.array([-1, -0.1, 1]))
    return to_bytes(rgb * (np.float32(lit) + shade[..., None] * (dark - lit).astype(np.float32)))


def other_camera(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """Another tone curve, white balance, saturation, sharpness, noise and compression."""
    levels = (np.arange(256)[:, None] / 255) ** np.exp(rng.normal(-0.05, 0.25))
    levels = levels * np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.05, 3))
    levels = 0.4 + (levels - 0.4) * np.exp(rng.normal(-0.03, 0.17))
    if rng.uniform() < 0.12:  # Haze.
        levels += rng.uniform(0, 0.55) * (rng.uniform(0.4, 0.9) - levels)
    rgb = cv2.LUT(rgb, to_bytes(255 * levels)[None])
    saturation = np.exp(rng.normal(0.2, 0.4)) if rng.uniform() > 0.04 else 0.0
    crosstalk = rng.normal(0, 0.08, (3, 3))
    crosstalk -= crosstalk.mean(axis=1, keepdims=True)  # Grey stays grey.
    rgb = cv2.transform(rgb, saturation * (np.eye(3) + crosstalk) + (1 - saturation) / 3)
    optics = rng.uniform()
    if optics < 0.2:
        rgb = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.4, 1.6))
    elif optics < 0.6:
        amount = rng.uniform(0.3, 1.8)
        rgb = cv2.addWeighted(rgb, 1 + amount, cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.6, 2)), -amount, 0)
    if rng.uniform() < 0.2:
        noise = rng.standard_normal((*rgb.shape[:2], rng.choice([1, 3])), np.float32)
        rgb = to_bytes(rgb + noise * log_uniform(rng, 2, 14))
    if rng.uniform() < 0.2:
        packed = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 90))])[1]
        rgb = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR))
    return rgb
