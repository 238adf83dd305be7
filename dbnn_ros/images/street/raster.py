"""A small z-buffered renderer of textured rectangles, which labels each pixel as it draws it.

World axes, in metres: x to the right, y up, z ahead.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

Point = tuple[float, float, float]
_NEAR = 0.4


@dataclass(frozen=True)
class Quad:
    """A texture whose top-left corner lies at ``corner``; a fourth channel cuts out its shape."""

    corner: Point
    across: Point
    down: Point
    texture: np.ndarray
    label: int

    @cached_property
    def mipmaps(self) -> list[np.ndarray]:
        levels = [self.texture]
        while min(levels[-1].shape[:2]) >= 8:
            levels.append(cv2.pyrDown(levels[-1]))
        return levels


def projection(width: int, height: int) -> np.ndarray:
    """From the world's axes to pixels, whose rows run down."""
    focal = 0.95 * width
    return np.array([[focal, 0, width / 2], [0, -focal, height / 2], [0, 0, 1]])


class Canvas:
    """What a level pinhole camera at ``eye`` sees of the quads drawn so far."""

    def __init__(self, backdrop: np.ndarray, label: int, eye: Point) -> None:
        self.rgb = backdrop.copy()
        height, width = backdrop.shape[:2]
        self.labels = np.full((height, width), label, np.uint8)
        self.depth = np.full((height, width), np.inf, np.float32)
        self._project = projection(width, height)
        self._eye = np.array(eye)

    def draw(self, quad: Quad) -> None:
        # This takes texture coordinates (s, t, 1) to depth × (column, row, 1).
        origin = np.array(quad.corner) - self._eye
        homography = self._project @ np.stack([quad.across, quad.down, origin], axis=1)
        corners = homography @ np.array([[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]])
        if corners[2].max() < _NEAR or abs(np.linalg.det(homography)) < 1e-3:
            return
        depths = np.maximum(corners[2], _NEAR)
        centre = self._project[:2, 2:]
        pixels = (corners[:2] - centre * corners[2]) / depths + centre
        limits = self.labels.shape[::-1]
        left, top = np.clip(np.floor(pixels.min(axis=1)), 0, limits).astype(int)
        right, bottom = np.clip(np.ceil(pixels.max(axis=1)) + 1, 0, limits).astype(int)
        if left >= right or top >= bottom:
            return

        columns = np.arange(left, right, dtype=np.float32)[None]
        rows = np.arange(top, bottom, dtype=np.float32)[:, None]
        inverse = np.linalg.inv(homography).astype(np.float32)
        s, t, nearness = (a * columns + b * rows + c for a, b, c in inverse)
        depth = 1 / np.maximum(nearness, 1e-6)
        s, t = s * depth, t * depth
        window = np.s_[top:bottom, left:right]
        visible = (s >= 0) & (s <= 1) & (t >= 0) & (t <= 1) & (depth < self.depth[window])
        if not visible.any():
            return

        texels_per_pixel = np.sqrt(quad.texture[..., 0].size / np.prod(np.ptp(pixels, axis=1) + 1))
        level = int(np.clip(np.log2(texels_per_pixel) + 0.3, 0, len(quad.mipmaps) - 1))
        texture = quad.mipmaps[level]
        texels = cv2.remap(
            texture,
            s.clip(0, 1) * (texture.shape[1] - 1),
            t.clip(0, 1) * (texture.shape[0] - 1),
            cv2.INTER_LINEAR,
        )
        if texture.shape[2] == 4:
            visible &= texels[..., 3] > 127
        np.copyto(self.rgb[window], texels[..., :3], where=visible[..., None])
        np.copyto(self.depth[window], depth, where=visible)
        self.labels[window][visible] = quad.label
