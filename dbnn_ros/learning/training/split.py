"""Chooses the frames that training learns from and those that it is checked on."""

from __future__ import annotations

from dbnn_ros.data.recordings.frames import Frame, Selection, Source
from dbnn_ros.images.street.scene import Street
from dbnn_ros.util.classes import CAMVID, Classes
from dbnn_ros.util.errors import SourceError


def labelled_frames(source: Source) -> list[Frame]:
    frames = [frame for frame in source if frame.labels]
    if not frames:
        raise SourceError(f"{source.name} has no labels; name them with --labels or --label-topic")
    return frames


def split(source: Source, holdout: Selection | None, validated: bool) -> tuple[list[Frame], list[Frame]]:
    """Frames to learn from, and held-out ones: ``holdout``, else the last tenth unless ``validated``."""
    frames = labelled_frames(source)
    if holdout is None:
        kept = len(frames) if validated else len(frames) - max(1, len(frames) // 10)
        return frames[:kept], frames[kept:]
    return [f for f in frames if f.index not in holdout], [f for f in frames if f.index in holdout]


def rendered_frames(count: int, classes: Classes) -> list[Frame]:
    """One frame from each of ``count`` streets; none is the demo's, and none has its crate."""
    if count and classes.names != CAMVID.names:
        raise SourceError("rendered frames have the CamVid classes, which this model does not use")
    frames = []
    for seed in range(1, count + 1):
        rgb, labels = Street(seed, crate=False).render(20 + 13 * seed % 44)
        frames.append(Frame(seed, f"rendered-{seed}", 0, "rendered", rgb.copy, labels.copy))
    return frames
