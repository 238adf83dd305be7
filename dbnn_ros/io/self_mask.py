"""Reads the picture in which a user has painted the robot's own body."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from dbnn_ros.images.mounting import Mounting
from dbnn_ros.settings import Settings
from dbnn_ros.util.errors import SettingError

_MOST_IN_BETWEEN = 0.1
"""The share of pixels that may be neither background nor paint, as on soft edges. A photograph has more."""


def read_mounting(settings: Settings) -> Mounting:
    crop = (settings.crop_left, settings.crop_top, settings.crop_right, settings.crop_bottom)
    body = read_self_mask(Path(settings.self_mask).expanduser()) if settings.self_mask else None
    return Mounting(crop, settings.rotation // 90, body)


def read_self_mask(path: Path) -> np.ndarray:
    """True on the body: what is painted on a transparent background, or else what is not black."""
    from PIL import Image, ImageOps  # A Segmenter with no mask does without Pillow.

    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored) or stored
            if image.mode.startswith(("I", "F")):
                paint = np.asarray(image)
            else:
                rgba = np.asarray(image.convert("RGBA"))
                paint = rgba[..., 3] if rgba[..., 3].min() < 128 else rgba[..., :3].max(axis=2)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SettingError(f"self_mask: cannot read the picture {path}: {error}") from error
    share = paint / max(float(paint.max()), 1e-9)
    body = share > 0.5
    if body.all() or not body.any() or np.mean(np.abs(share - 0.5) < 0.4) > _MOST_IN_BETWEEN:
        raise SettingError(f"self_mask: {path} must show the robot's body in white, and all else in black")
    return body
