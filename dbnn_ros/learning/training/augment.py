"""Random crops of labelled frames, under the light, blur and noise that a vehicle meets."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from dbnn_ros.util.classes import VOID


def random_view(
    rng: Generator, labels: np.ndarray, side: int, focus: int | None, wide: bool, far: bool = False
) -> np.ndarray:
    """The 2×3 matrix of a square crop, scaled and perhaps mirrored, that holds a pixel of class ``focus``.

    A ``wide`` range of views also stretches and rolls the picture, as other lenses and mountings do.
    With ``far`` it shrinks it further, which shows things as they look from a distance, and sharp.
    """
    extent = np.array(labels.shape[::-1], float)
    scale = np.full(2, np.exp(rng.uniform(np.log(0.75), np.log(1.6))))
    if wide:
        scale = np.full(2, np.exp(rng.uniform(-0.35 if far else -0.2, 0.4)))
        if rng.uniform() < 0.5:  # A wide camera's picture is squeezed into the network's input.
            scale[0] *= np.exp(rng.uniform(-0.65, 0.35))
    span = side / scale
    slack = extent - span
    corner = rng.uniform(size=2) * slack
    if focus is not None and (places := np.argwhere(labels == focus)).size:
        wanted = places[rng.integers(len(places))][::-1] - rng.uniform(0.15, 0.85, 2) * span
        corner = np.clip(wanted, np.minimum(slack, 0), np.maximum(slack, 0))
    matrix = np.c_[np.diag(scale), -scale * corner]
    if rng.uniform() < 0.5:
        matrix[0] = [-scale[0], 0, side - 1 - matrix[0, 2]]
    if wide:
        roll = cv2.getRotationMatrix2D((side / 2, side / 2), rng.normal(0, 2), 1)
        matrix = roll @ np.r_[matrix, [[0, 0, 1]]]
    return matrix


def cropped(
    rgb: np.ndarray, labels: np.ndarray, view: np.ndarray, side: int, mirror_labels: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Past its edge the picture is mirrored, and its labels are void unless they are mirrored too."""
    size, border = (side, side), cv2.BORDER_REFLECT if mirror_labels else cv2.BORDER_CONSTANT
    return (
        cv2.warpAffine(rgb, view, size, flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT),
        cv2.warpAffine(labels, view, size, flags=cv2.INTER_NEAREST, borderMode=border, borderValue=(VOID,)),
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
