"""Resizing of pictures and label maps. Sizes are (width, height)."""

from __future__ import annotations

import cv2
import numpy as np

Size = tuple[int, int]


def size_of(picture: np.ndarray) -> Size:
    return picture.shape[1], picture.shape[0]


def same_shape(first: Size, second: Size) -> bool:
    """Whether two sizes have the same aspect ratio, to within 2%."""
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= 0.02


def resize_picture(picture: np.ndarray, size: Size) -> np.ndarray:
    """Without aliasing: exact halvings, which OpenCV does quickly, then one bilinear step."""
    while picture.shape[1] >= 2 * size[0] or picture.shape[0] >= 2 * size[1]:
        width, height = size_of(picture)
        half = (max(width // 2, min(width, size[0])), max(height // 2, min(height, size[1])))
        picture = cv2.resize(picture, half, interpolation=cv2.INTER_LINEAR)
    if size_of(picture) == size:
        return picture
    return cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR)


def resize_labels(labels: np.ndarray, size: Size) -> np.ndarray:
    if size_of(labels) == size:
        return labels
    return cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)


def resize_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    """A boolean map that is true wherever a pixel covers any true one."""
    if size[0] >= mask.shape[1] and size[1] >= mask.shape[0]:
        return resize_labels(np.ascontiguousarray(mask).view(np.uint8), size).view(bool)
    return cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0
