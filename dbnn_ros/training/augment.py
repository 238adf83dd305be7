"""Random crops of labelled frames, under the light, blur and noise that a vehicle meets."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from dbnn_ros.classes import VOID


def random_crop(
    rng: Generator, rgb: np.ndarray, labels: np.ndarray, side: int, focus: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """A square crop, scaled and perhaps mirrored, that holds a pixel of class ``focus``."""
    extent = np.array(labels.shape[::-1], float)
    scale = np.exp(rng.uniform(np.log(0.75), np.log(1.6)))
    span = side / scale
    slack = extent - span
    corner = rng.uniform(size=2) * slack
    if focus is not None and (places := np.argwhere(labels == focus)).size:
        wanted = places[rng.integers(len(places))][::-1] - rng.uniform(0.15, 0.85, 2) * span
        corner = np.clip(wanted, np.minimum(slack, 0), np.maximum(slack, 0))
    matrix = np.array([[scale, 0, -scale * corner[0]], [0, scale, -scale * corner[1]]])
    if rng.uniform() < 0.5:
        matrix[0] = [-scale, 0, side - 1 - matrix[0, 2]]
    size = (side, side)
    return (
        cv2.warpAffine(rgb, matrix, size, flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT),
        cv2.warpAffine(labels, matrix, size, flags=cv2.INTER_NEAREST, borderValue=(VOID,)),
    )


def degrade(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """Change exposure, contrast and colour, and sometimes add blur or sensor noise."""
    levels = (np.arange(256)[:, None] / 255) ** np.exp(rng.normal(0, 0.18))
    levels = levels * np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.035, 3))
    if rng.uniform() < 0.15:
        levels += rng.uniform(0, 0.35) * (rng.uniform(0.5, 0.9) - levels)
    rgb = cv2.LUT(rgb, (255 * levels).clip(0, 255).astype(np.uint8)[None])
    saturation = np.exp(rng.normal(0.05, 0.25)) if rng.uniform() > 0.04 else 0.0
    rgb = cv2.transform(rgb, saturation * np.eye(3) + (1 - saturation) / 3)
    if rng.uniform() < 0.15:
        rgb = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.5, 1.8))
    if rng.uniform() < 0.15:
        noise = rng.standard_normal(rgb.shape, np.float32) * float(rng.uniform(2, 14))
        rgb = (rgb + noise).clip(0, 255).astype(np.uint8)
    return rgb
