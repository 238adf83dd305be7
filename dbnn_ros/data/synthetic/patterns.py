"""Random fields and outlines, from which shadows, wear and objects are made. Sizes are (width, height)."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from dbnn_ros.images.resize import Size


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_noise(rng: Generator, size: Size, grain: float, flatten: float = 1.0) -> np.ndarray:
    """Noise of about unit deviation, with blobs ``grain`` pixels wide and ``flatten`` times less tall."""
    cells = [min(side, int(side / grain * by) + 2) for side, by in zip(size, (1, flatten), strict=True)]
    return cv2.resize(rng.standard_normal(cells[::-1], np.float32), size, interpolation=cv2.INTER_CUBIC)


def random_colour(rng: Generator) -> np.ndarray:
    """RGB in 0 to 255. Most things outdoors are dull, so vivid colours are the rarer kind."""
    grey = rng.uniform(10, 245)
    return (grey + rng.uniform() ** 1.5 * (rng.uniform(0, 255, 3) - grey)).astype(np.float32)


def polygon(rng: Generator, size: Size, centre: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """A uint8 mask of 0 and 1: a box, an ellipse or a ragged shape, perhaps turned."""
    kind = rng.integers(3)
    if kind == 0:
        corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) + rng.normal(0, 0.1, (4, 2))
    else:
        count = 24 if kind == 1 else int(rng.integers(3, 12))
        angles = (np.arange(count) + rng.uniform(0, 0.7, count)) * 2 * np.pi / count
        reach = 1.0 if kind == 1 else rng.uniform(0.5, 1.2, (count, 1))
        corners = np.stack([np.cos(angles), np.sin(angles)], axis=1) * reach
    turn = rng.uniform(0, np.pi) if rng.uniform() < 0.3 else 0.0
    rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    mask = np.zeros(size[::-1], np.uint8)
    cv2.fillPoly(mask, [np.int32(np.rint(centre + (corners * radii) @ rotation))], (1,))  # type: ignore[list-item]
    return mask


def to_bytes(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).astype(np.uint8)
