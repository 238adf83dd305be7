"""Pastes objects of no known class into frames: generated ones, and cut-outs where there are some."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from dbnn_ros.data.synthetic.patterns import log_uniform, polygon, random_colour, smooth_noise, to_bytes
from dbnn_ros.images.resize import Size, resize_picture, size_of
from dbnn_ros.util.classes import ANOMALY, VOID

_SIDES = (6, 190)
"""Pixels across: from a brick far off to a tractor close by."""
_DISTANT_SIDES = (4, 18)
_DEBRIS_SIDES = (5, 36)
_ON_GROUND = 0.75
"""The share of objects that stand on the ground. The rest go anywhere, so that place gives nothing away."""
_LEAST_CONTRAST = 9.0
"""Grey levels. An object that differs less from what it covers cannot be seen, and would teach only noise."""


def _surface(rng: Generator, size: Size, donor: np.ndarray) -> np.ndarray:
    """Float RGB: a recoloured piece of the frame ``donor``, or a plain, mottled or banded material."""
    if rng.uniform() < 0.4:
        span = np.minimum(np.array(size) * log_uniform(rng, 0.5, 3) + 2, size_of(donor)).astype(int)
        left, top = rng.integers(np.array(size_of(donor)) - span + 1)
        piece = np.rot90(donor[top : top + span[1], left : left + span[0]], int(rng.integers(4)))
        piece = cv2.resize(np.ascontiguousarray(piece), size).astype(np.float32)
        return (piece - piece.mean(axis=(0, 1))) * rng.uniform(0.6, 2) + random_colour(rng)
    blend = smooth_noise(rng, size, log_uniform(rng, 2, 40), log_uniform(rng, 0.1, 10))
    blend = (0.5 + blend * log_uniform(rng, 0.05, 4)).clip(0, 1)[..., None]
    first = random_colour(rng)
    second = random_colour(rng) if rng.uniform() < 0.4 else first * rng.uniform(0.5, 1)
    return first * blend + second * (1 - blend)


def generated_object(rng: Generator, side: float, donor: np.ndarray) -> np.ndarray:
    """RGBA: a few overlapping parts, each with its own light, and often its own material."""
    aspect = np.exp(rng.normal(0, 0.3))
    size = (max(3, round(side * aspect)), max(3, round(side / aspect)))
    rgba = np.zeros((*size[::-1], 4), np.float32)
    material = _surface(rng, size, donor)
    for part in range(rng.integers(1, 6)):
        if rng.uniform() < 0.35:
            material = _surface(rng, size, donor)
        centre = rng.uniform(0.2, 0.8, 2) if part else np.array([0.5, 0.55])
        radii = rng.uniform(0.05, 0.4, 2) if part else rng.uniform(0.3, 0.5, 2)
        inside = polygon(rng, size, centre * size, radii * size) > 0
        light = np.exp(rng.normal(0, 0.2) + rng.uniform(0, 0.25) * smooth_noise(rng, size, side / 2))
        rgba[inside] = np.dstack([material * light[..., None], np.full(inside.shape, 255)])[inside]
    return to_bytes(rgba)


def _varied(rng: Generator, cutout: np.ndarray, side: float) -> np.ndarray:
    """The cut-out mirrored, turned, stretched and recoloured, so that a few hundred stand for many."""
    if rng.uniform() < 0.25:
        cutout = np.rot90(cutout, int(rng.integers(1, 4)))
    cutout = np.ascontiguousarray(cutout[:, :: rng.choice([1, -1])])
    scales = side / max(size_of(cutout)) * np.exp(rng.normal(0, 0.15, 2))
    width, height = (max(3, round(length)) for length in scales * size_of(cutout))
    rgba = resize_picture(cutout, (width, height)).astype(np.float32)
    colours = rgba[..., rng.permutation(3) if rng.uniform() < 0.25 else [0, 1, 2]]
    grey = colours.mean(axis=2, keepdims=True)
    rgba[..., :3] = (grey + (colours - grey) * rng.uniform(0.3, 1.2)) * np.exp(rng.normal(-0.15, 0.3))
    return to_bytes(rgba)


def _paste(
    rng: Generator, rgb: np.ndarray, labels: np.ndarray, rgba: np.ndarray, corner: np.ndarray, label: int
) -> None:
    """Blend an object in, in place, with its top left at ``corner`` and perhaps a shadow beneath it."""
    margin = 3 + len(rgba) // 8
    rgba = cv2.copyMakeBorder(rgba, margin, margin, margin, margin, cv2.BORDER_CONSTANT)
    corner = corner.astype(int) - margin
    (left, top), (right, bottom) = np.maximum(corner, 0), np.minimum(corner + size_of(rgba), size_of(rgb))
    if right <= left or bottom <= top:
        return
    rgba = rgba[top - corner[1] : bottom - corner[1], left - corner[0] : right - corner[0]]
    window = np.s_[top:bottom, left:right]
    behind, solid = rgb[window].astype(np.float32), rgba[..., 3] > 127
    if not solid.any() or np.abs(rgba[solid, :3] - behind[solid]).mean() < _LEAST_CONTRAST:
        return
    softness = rng.uniform(0.3, 0.9)
    alpha = cv2.GaussianBlur(solid.astype(np.float32), (0, 0), softness)
    # Colour is blurred with its alpha, or the black outside the object would draw a rim around it.
    colour = cv2.GaussianBlur(rgba[..., :3] * solid[..., None].astype(np.float32), (0, 0), softness)
    if rng.uniform() < 0.5:
        shadow = np.roll(alpha, (rng.integers(1, margin), rng.integers(1 - margin, margin)), axis=(0, 1))
        shadow[: len(shadow) // 2] = 0
        behind *= 1 - rng.uniform(0.2, 0.7) * cv2.GaussianBlur(shadow, (0, 0), margin / 4)[..., None]
    rgb[window] = to_bytes(colour + behind * (1 - alpha[..., None]))
    labels[window][solid] = label


def _stand(
    rng: Generator, rgb: np.ndarray, labels: np.ndarray, rgba: np.ndarray, contact: np.ndarray
) -> None:
    """Paste an anomaly so that it stands on the pixel ``contact``."""
    _paste(rng, rgb, labels, rgba, contact - np.array(size_of(rgba)) * (0.5, 0.9), ANOMALY)


def _light(rgb: np.ndarray) -> float:
    """An object is as dark as the dusk around it."""
    return min(float(rgb[::4, ::4].mean()) / 90, 1.0)


def _object(
    rng: Generator, side: float, rgb: np.ndarray, cutouts: Sequence[np.ndarray], light: float
) -> np.ndarray:
    if cutouts and rng.uniform() < 0.65:
        rgba = _varied(rng, cutouts[int(rng.integers(len(cutouts)))], side)
    else:
        rgba = generated_object(rng, side, rgb)
    rgba[..., :3] = rgba[..., :3] * light
    return rgba


def paste_anomalies(
    rng: Generator,
    rgb: np.ndarray,
    labels: np.ndarray,
    ground: int,
    cutouts: Sequence[np.ndarray],
    count: int,
) -> None:
    """Add ``count`` objects in place, and label them ANOMALY. ``ground`` is the class that most stand on."""
    floor = np.argwhere(labels[::2, ::2] == ground)[:, ::-1] * 2
    light = _light(rgb)
    for _ in range(count):
        rgba = _object(rng, min(log_uniform(rng, *_SIDES), 0.7 * min(size_of(rgb))), rgb, cutouts, light)
        contact = rng.uniform((0, 0.3), 1) * size_of(rgb)
        if len(floor) and rng.uniform() < _ON_GROUND:
            # Rows are drawn evenly, or the wide near ground would get them all and the far ground none.
            row = rng.choice(np.unique(floor[:, 1]))
            contact = rng.choice(floor[floor[:, 1] == row])
        _stand(rng, rgb, labels, rgba, contact)


def paste_distant(
    rng: Generator, rgb: np.ndarray, labels: np.ndarray, ground: int, cutouts: Sequence[np.ndarray]
) -> None:
    """Add up to three objects of a few pixels on the far ground, where a vehicle must first see them."""
    floor = np.argwhere(labels == ground)[:, ::-1]
    rows = np.unique(floor[:, 1])
    for _ in range(rng.integers(4) if len(rows) else 0):
        rgba = _object(rng, log_uniform(rng, *_DISTANT_SIDES), rgb, cutouts, _light(rgb))
        if rng.uniform() < 0.3:  # A plank or a pallet.
            rgba = resize_picture(rgba, (round(rgba.shape[1] * rng.uniform(1.5, 3)), max(3, len(rgba) // 2)))
        row = rows[int(len(rows) * 0.6 * rng.uniform() ** 1.5)]
        contact = rng.choice(floor[floor[:, 1] == row])
        _stand(rng, rgb, labels, rgba, contact)


def paste_debris(
    rng: Generator, rgb: np.ndarray, labels: np.ndarray, ground: int, cutouts: Sequence[np.ndarray]
) -> None:
    """Add up to five small objects. Half have the ground's own colour, and only their shading shows them."""
    floor = np.argwhere(labels == ground)[:, ::-1]
    rows = np.unique(floor[:, 1])
    for _ in range(rng.integers(1, 6) if len(rows) else 0):
        contact = rng.choice(floor[floor[:, 1] == rng.choice(rows)])
        rgba = _object(rng, log_uniform(rng, *_DEBRIS_SIDES), rgb, cutouts, _light(rgb))
        if rng.uniform() < 0.5:
            grey = rgba[..., :3].mean(axis=2, keepdims=True) + 20
            from_above = np.linspace(rng.uniform(1, 1.5), rng.uniform(0.35, 0.9), len(rgba))[:, None, None]
            tint = np.exp(rng.normal(0, 0.3) + rng.normal(0.03, 0.08) * np.array([1, 0.2, -1]))
            colour = rgb[contact[1], contact[0]] * tint
            rgba[..., :3] = to_bytes(colour * from_above * np.sqrt(grey / grey.mean()))
        _stand(rng, rgb, labels, rgba, contact)


def cover_lens(rng: Generator, rgb: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Mud, tape or a finger, which is far out of focus. Labels what it hides ANOMALY."""
    size, grain = size_of(rgb), log_uniform(rng, 25, 120)
    outline = smooth_noise(rng, size, grain) * rng.uniform(0, 0.2)
    place, radii = rng.uniform((0, 0.4), (1, 1.3)), [log_uniform(rng, 0.15, 1.5), log_uniform(rng, 0.15, 0.8)]
    outline += np.linalg.norm((np.indices(size).T / size - place) / radii, axis=2)
    alpha = cv2.GaussianBlur((outline < 1).astype(np.float32), (0, 0), log_uniform(rng, 2.5, 14))[..., None]
    colour = random_colour(rng) * rng.uniform(0.2, 1.1)
    surface = colour + log_uniform(rng, 1, 14) * smooth_noise(rng, size, grain)[..., None]
    hidden = alpha[..., 0] > 0.5
    if not hidden.any() or np.abs(surface - rgb)[hidden].mean() < 2 * _LEAST_CONTRAST:
        return rgb
    labels[hidden] = ANOMALY
    return to_bytes(rgb + alpha * (surface + rng.normal(0, rng.uniform(0, 3), rgb.shape) - rgb))


def paste_familiar(
    rng: Generator, rgb: np.ndarray, labels: np.ndarray, donor_rgb: np.ndarray, donor_labels: np.ndarray
) -> None:
    """Copy a whole region of a known class from another frame, so that a seam is no sign of an anomaly."""
    present = np.flatnonzero(np.bincount(donor_labels[::4, ::4].ravel(), minlength=256)[:ANOMALY])
    for label in rng.permutation(present)[:4]:
        _, parts, boxes, _ = cv2.connectedComponentsWithStats((donor_labels == label).view(np.uint8))
        compact = [
            (part, box)
            for part, box in enumerate(boxes.tolist())
            if part and min(box[2:4]) >= 8 and max(box[2:4]) < 0.6 * len(donor_labels)
        ]
        if compact:
            part, (left, top, width, height, _) = compact[rng.integers(len(compact))]
            window = np.s_[top : top + height, left : left + width]
            rgba = np.dstack([donor_rgb[window], np.uint8(255) * (parts[window] == part)])
            corner = np.array([rng.uniform(0, rgb.shape[1]) - width / 2, top / len(donor_rgb) * len(rgb)])
            void = labels == VOID
            _paste(rng, rgb, labels, rgba, corner, int(label))
            labels[void] = VOID
            return
