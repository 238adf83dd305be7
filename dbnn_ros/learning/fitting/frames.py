"""Chooses the frames that a fit learns from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dbnn_ros.data.recordings.feed import spread_over
from dbnn_ros.data.recordings.frames import Source
from dbnn_ros.health.lens import lens_fault
from dbnn_ros.images.mounting import Mounting
from dbnn_ros.images.resize import resize_mask, resize_picture, size_of
from dbnn_ros.io.model import Model
from dbnn_ros.settings import Settings
from dbnn_ros.util.errors import SourceError

_MOST_HELD_OUT = 16


@dataclass(frozen=True)
class FitFrames:
    """Pictures at the network's size. ``body`` is true where they show the robot itself.

    A tenth is held out of the fit, to set scales and levels on frames that it has not seen.
    """

    every: list[np.ndarray]
    fitted: list[np.ndarray]
    held_out: list[np.ndarray]
    body: np.ndarray | None


def spread_frames(
    model: Model, sources: Sequence[Source], count: int, mounting: Mounting | None = None
) -> FitFrames:
    """The network's view of up to ``count`` frames, evenly spaced over the sources.

    Bad, covered and saturated frames are left out: the posterior must not learn them as familiar.
    """
    size = model.bundle.manifest.input.size
    frames, body = [], None
    for rgb in spread_over(sources, count):
        framing = (mounting or Mounting()).framing(size_of(rgb))
        frame, body = resize_picture(framing.view(rgb), size), framing.body
        if not lens_fault(frame, Settings().min_contrast, body):
            frames.append(frame)
    if len(frames) < 2:
        raise SourceError(
            f"fitting needs at least 2 frames that are not covered or saturated; found {len(frames)}"
        )
    held = range(min(5, len(frames) - 1), len(frames), 10)
    fitted = [frame for index, frame in enumerate(frames) if index not in held]
    held_out = [frames[index] for index in held[:_MOST_HELD_OUT]]
    return FitFrames(frames, fitted, held_out, None if body is None else resize_mask(body, size))
