"""Saves frames that are worth labelling."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from dbnn_ros.data.recordings.frames import Selection
from dbnn_ros.data.recordings.opening import open_source, split_spec
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.evaluation.records import Moment
from dbnn_ros.images.pictures import encode
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.util.atomic import write_atomically
from dbnn_ros.util.classes import VOID

DRAFTS = "drafts"
"""Not ``labels``, so that nothing trains on a model's own guesses until someone has corrected them."""


def export_moments(
    moments: Sequence[Moment], options: SourceOptions, folder: Path, segmenter: Segmenter | None = None
) -> None:
    """The original frames, named by rank, source and frame. A ``segmenter`` adds model-labelled drafts."""
    (folder / DRAFTS if segmenter else folder).mkdir(parents=True, exist_ok=True)
    for spec in {moment["source"] for moment in moments}:
        ranks = {moment["frame"]: rank for rank, moment in enumerate(moments, 1) if moment["source"] == spec}
        selection = Selection(tuple(range(index, index + 1) for index in ranks))
        stem = Path(split_spec(spec)[0]).stem
        for frame in replace(open_source(spec, options), selection=selection):
            name, rgb = f"{ranks[frame.index]:03d}_{stem}_{frame.name}.png", frame.rgb()
            write_atomically(folder / name, encode(rgb, ".png"))
            if segmenter and not (folder / DRAFTS / name).exists():  # It may have been corrected since.
                write_atomically(folder / DRAFTS / name, _draft(segmenter, rgb))


def _draft(segmenter: Segmenter, rgb: np.ndarray) -> bytes:
    """A PNG whose palette indices are class ids, and void where the model is uncertain."""
    segmenter.reset()
    p = segmenter.step(rgb)
    picture = Image.fromarray(np.where(p.mask == p.unknown_id, np.uint8(VOID), p.mask))
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(segmenter.classes)] = segmenter.classes.colours
    picture.putpalette(palette.tobytes())
    picture.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
