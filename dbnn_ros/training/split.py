"""Chooses the frames that training learns from and those that it is checked on."""

from __future__ import annotations

from collections.abc import Sequence

from dbnn_ros.classes import CAMVID, Classes
from dbnn_ros.errors import SourceError
from dbnn_ros.recordings.frames import Frame, Selection, Source
from dbnn_ros.street.scene import Street


def labelled_frames(source: Source) -> list[Frame]:
    frames = [frame for frame in source if frame.labels]
    if not frames:
        raise SourceError(f"{source.name} has no labels; name them with --labels or --label-topic")
    if source.grouping and source.grouping.vague:
        label = source.grouping.vague[0]
        raise SourceError(
            f"training needs one class for the label '{label}'; pass --map '{label}=CLASS' or =void"
        )
    return frames


def split(
    sources: Sequence[Source], validation: Sequence[Source], holdout: Selection | None
) -> tuple[list[Frame], list[Frame]]:
    """With neither ``validation`` nor ``holdout``, the last tenth of each source is held out."""
    learn: list[Frame] = []
    check = [frame for source in validation for frame in labelled_frames(source)]
    for source in sources:
        frames = labelled_frames(source)
        last_tenth = frames[-max(1, len(frames) // 10)].index
        for frame in frames:
            held = frame.index in holdout if holdout else not validation and frame.index >= last_tenth
            (check if held else learn).append(frame)
    if not learn or not check:
        raise SourceError(f"{len(learn)} frames to learn from and {len(check)} held out: need both")
    return learn, check


def rendered_frames(count: int, classes: Classes) -> list[Frame]:
    """One frame from each of ``count`` streets; none is the demo's, and none has its crate."""
    if count and classes.names != CAMVID.names:
        raise SourceError("rendered frames have the CamVid classes, which this model does not use")
    frames = []
    for seed in range(1, count + 1):
        rgb, labels = Street(seed, crate=False).render(20 + 13 * seed % 44)
        frames.append(Frame(seed, f"rendered-{seed}", 0, "rendered", rgb.copy, labels.copy))
    return frames
