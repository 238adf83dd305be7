"""A folder of objects cut out of photographs, for pasting into frames."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from dbnn_ros.data.recordings.folders import list_images
from dbnn_ros.util.errors import SourceError

MAX_CUTOUTS = 5000
_SIDE = 256
"""Pixels. Nothing is pasted larger, so more would only take memory."""


def read_cutouts(folder: Path) -> list[np.ndarray]:
    """Every picture in the folder and below it, as RGBA, trimmed to the part that is not transparent."""
    if not folder.is_dir():
        raise SourceError(f"the folder of cut-outs {folder} does not exist")
    files = list_images(folder, "**/*")
    if not 0 < len(files) <= MAX_CUTOUTS:
        raise SourceError(f"{folder} holds {len(files)} pictures; give 1 to {MAX_CUTOUTS} cut-outs")
    return [_read(file) for file in files]


def _read(file: Path) -> np.ndarray:
    try:
        with Image.open(file) as stored:
            image = stored.convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SourceError(f"cannot read the cut-out {file}: {error}") from error
    alpha = np.asarray(image.getchannel("A"))
    if alpha.min() > 127 or alpha.max() <= 127:
        raise SourceError(f"{file} is no cut-out: it needs an opaque object on a transparent background")
    image = image.crop(image.getchannel("A").getbbox())
    image.thumbnail((_SIDE, _SIDE))
    return np.array(image)
