"""The short way through training, fitting and calibration."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from dbnn_ros.data.recordings.frames import Frame, Source
from dbnn_ros.data.recordings.label_map import Grouping
from dbnn_ros.images.pictures import contact_sheet, encode, overlay
from dbnn_ros.images.resize import resize_labels, resize_picture
from dbnn_ros.io.model import load_model
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.fitting.calibrate import calibrate
from dbnn_ros.learning.fitting.fit import FitOptions, fit_inf
from dbnn_ros.learning.own_ground.gather import Gatherer, Lesson
from dbnn_ros.learning.own_ground.labelling import Task, label
from dbnn_ros.learning.training.recipe import Recipe
from dbnn_ros.learning.training.trainer import Material, train
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import Settings
from dbnn_ros.util.atomic import write_atomically
from dbnn_ros.util.classes import VOID
from dbnn_ros.util.conventions import NANOSECONDS
from dbnn_ros.util.errors import SourceError

PREVIEW = "preview.png"
RECIPE = Recipe.of("dinov2", patch=28, crop=336, batch=6, check_every=100)
MOST_FRAMES = 200

_HELD_OUT, _MOST_HELD_OUT, _LEAST_FRAMES = 0.15, 16, 3
_MIN_SAFETY = 0.6
"""A missed obstacle costs more than a false alarm. A higher level flags much of a varied trail."""
_MAX_NOVELTY = 0.15
"""The anomaly head stays far under this on the ground that it learnt from. Calibration may raise it."""
_POOR = 15.0, 8.0
"""Per cent of the ground flagged, and of the rest called safe, above which the result gets a warning."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Learnt:
    """The scores are in per cent, by the whole node's hazard on the held-out frames, against their labels."""

    bundle: Bundle
    frames: int
    held_out: int
    ground_flagged: float | None
    rest_called_safe: float | None


def learn(
    sources: Sequence[Source],
    task: Task | None,
    gatherer: Gatherer,
    out: Path,
    device: torch.device,
    steps: int | None = None,
) -> Learnt:
    """The bundle appears at ``out`` in one step, when it is finished."""
    groups = [gatherer.lessons(source) for source in sources]
    every = [lesson for group in groups for lesson in group]
    if len(every) < _LEAST_FRAMES:
        raise SourceError(
            f"{len(every)} distinct frames are too few: it needs {_LEAST_FRAMES}, and ten are better"
        )
    task = label(every, task, device)
    counts = [min(round(_HELD_OUT * len(group)), _MOST_HELD_OUT // len(groups) + 1) for group in groups]
    held = [
        lesson for group, count in zip(groups, counts, strict=True) for lesson in group[len(group) - count :]
    ]
    held = held or every[-1:]
    taught = [lesson for lesson in every if not any(lesson is other for other in held)]
    _check_both_sides(taught, task)
    steps = steps or min(300 + 5 * len(taught), 800)
    recipe = replace(RECIPE, steps=steps, views=max(steps, 8))
    frames, checks = _as_source(taught, None), _as_source(held, len(task.classes))
    material = Material(list(frames), list(checks), sets=task.sets.members, safe=task.safe)
    settings = Settings(backend="torch", device=str(device), threads=torch.get_num_threads())
    settings = settings.changed(min_safety=_MIN_SAFETY, max_novelty=_MAX_NOVELTY)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as folder:
        bundle = train(task.classes, recipe, material, Path(folder) / "bundle", device)
        bundle = fit_inf(load_model(bundle).on(device), [frames], FitOptions(frames=40, rank=256))
        bundle = calibrate(
            load_model(bundle), [checks], settings, ("dbnn", "du", "dnn"), 0.01, refine_scale=False
        )
        flagged, missed, preview = _score(
            Segmenter.load(bundle.path, backend="torch", device=str(device)), held, task
        )
        origins = sorted({"given" if lesson.hints is None else "sensor-labelled" for lesson in every})
        record = {"labels": origins, "ground_flagged": flagged, "rest_called_safe": missed}
        manifest = replace(bundle.manifest, provenance=bundle.manifest.provenance | {"learn": record})
        bundle = Bundle.write(out, manifest, **{role: bundle.read(role) for role in manifest.files})
    write_atomically(out / PREVIEW, encode(preview, ".png"))
    if flagged is None or missed is None:
        _log.warning(
            "the held-out frames do not show both safe and unsafe pixels, so the result is not checked"
        )
    elif flagged > _POOR[0] or missed > _POOR[1]:
        _log.warning(
            f"the held-out result is poor; look at {out / PREVIEW}, and check the labels or add "
            "frames like those"
        )
    return Learnt(bundle, len(taught), len(held), flagged, missed)


def _sides(lesson: Lesson, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """Where the labels are surely safe, and surely unsafe."""
    assert lesson.labels is not None
    members, safe = list(enumerate(task.sets.members)), set(task.safe)
    return (
        np.isin(lesson.labels, [index for index, group in members if set(group) <= safe]),
        np.isin(lesson.labels, [index for index, group in members if not set(group) & safe]),
    )


def _check_both_sides(lessons: Sequence[Lesson], task: Task) -> None:
    shares = np.mean([[side.mean() for side in _sides(lesson, task)] for lesson in lessons], axis=0)
    for share, kind in zip(shares, ("safe ground", "anything but safe ground"), strict=True):
        if share < 0.001:
            raise SourceError(f"the sources teach nothing: next to no pixel is known to show {kind}")


def _as_source(lessons: Sequence[Lesson], classes: int | None) -> Source:
    """Stills. With ``classes``, a label that stands for several of them is void."""
    frames = []
    for index, lesson in enumerate(lessons):
        assert lesson.labels is not None
        ids = (
            lesson.labels
            if classes is None
            else np.where(lesson.labels < classes, lesson.labels, np.uint8(VOID))
        )
        frames.append(
            Frame(index, lesson.name, 10 * index * NANOSECONDS, "camera", lesson.rgb.copy, ids.copy)
        )
    grouping = Grouping.plain(classes) if classes else None
    return Source("the chosen frames", lambda _: iter(frames), len(frames), 0.1, grouping=grouping)


def _score(
    segmenter: Segmenter, held: Sequence[Lesson], task: Task
) -> tuple[float | None, float | None, np.ndarray]:
    counts, rows = np.zeros((2, 2)), {}
    for number, lesson in enumerate(held):
        segmenter.reset()
        p = segmenter.step(lesson.rgb)
        flagged, (safe, unsafe) = p.hazard >= 0.5, _sides(lesson, task)
        counts += [[(safe & flagged).sum(), safe.sum()], [(unsafe & ~flagged).sum(), unsafe.sum()]]
        if number % (len(held) // 5 + 1) == 0:
            assert lesson.labels is not None
            camera = resize_picture(lesson.rgb, (480, 360))
            labels, mask = (resize_labels(ids, (480, 360)) for ids in (lesson.labels, p.mask))
            given = np.where(
                (labels < len(task.classes))[..., None], overlay(camera, labels, task.classes), camera
            )
            origin = "given labels" if lesson.hints is None else "sensor-labelled"
            rows[f"{number + 1}. camera; {origin}; the model"] = [
                camera,
                given,
                overlay(camera, mask, task.classes),
            ]
    flagged_share, missed_share = (
        round(100 * wrong / total, 2) if total else None for wrong, total in counts.tolist()
    )
    return flagged_share, missed_share, contact_sheet(rows, task.classes)
