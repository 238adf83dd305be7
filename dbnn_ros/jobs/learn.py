"""``dbnn learn``: each source is one task, and what they teach is added up."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dbnn_ros.backends.devices import choose_device
from dbnn_ros.data.recordings.opening import open_source, split_spec
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.images.pictures import contact_sheet, encode, overlay
from dbnn_ros.images.resize import resize_labels, resize_picture
from dbnn_ros.io.information import Information
from dbnn_ros.io.self_mask import read_mounting
from dbnn_ros.io.store import Bundle
from dbnn_ros.jobs.fleet import Failure, as_finished
from dbnn_ros.jobs.runs import Run
from dbnn_ros.learning.own_ground.gather import Gatherer
from dbnn_ros.learning.own_ground.labelling import Task, label
from dbnn_ros.learning.own_ground.teach import Check, Encoder, teach
from dbnn_ros.linear_head.knowledge import Knowledge
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import Settings
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.atomic import write_atomically
from dbnn_ros.util.classes import Classes
from dbnn_ros.util.errors import SourceError
from dbnn_ros.util.threads import limit_threads

PREVIEW = "preview.png"
_MOST_LABELLED, _MOST_UNLABELLED, _LEAST_FRAMES = 200, 80, 3
_SHOWN, _PICTURE = 4, (480, 360)
_POOR = 15.0, 8.0
"""Per cent of the ground flagged, and of the rest called safe, above which a source gets a warning."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Learnt:
    """From one source. ``examples`` are a few of its pictures, each beside the same with its labels."""

    information: Information
    classes: Classes
    check: Check
    examples: list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class LearnJob:
    source: str
    options: SourceOptions
    known: Knowledge
    task: Task | None
    settings: Settings
    geometry: GeometrySettings
    use_path: bool

    @property
    def name(self) -> str:
        """The source's own file or folder."""
        path = Path(split_spec(self.source)[0]).absolute()
        return path.parent.name if path.name == "images" else path.name

    def run(self) -> Learnt:
        limit_threads(self.settings.threads)
        task = self.task and Task.of(self.task.classes, self.task.safe)  # Labels add their sets to it.
        source = open_source(self.source, replace(self.options, sets=task.sets if task else None))
        most = _MOST_LABELLED if source.grouping else _MOST_UNLABELLED
        size, mounting = self.known.bundle.manifest.input.size, read_mounting(self.settings)
        lessons = Gatherer(size, most, mounting, self.geometry, self.use_path).lessons(source)
        encoder = Encoder(self.known, choose_device(self.settings.device))
        task = label(lessons, task, encoder.tokens)
        information, check = teach(self.name, lessons, task, encoder)
        examples = []
        for lesson in lessons[:: -(-len(lessons) // _SHOWN)]:
            assert lesson.labels is not None
            rgb, labels = resize_picture(lesson.rgb, _PICTURE), resize_labels(lesson.labels, _PICTURE)
            is_one = (labels < len(task.classes))[..., None]
            examples.append((rgb, np.where(is_one, overlay(rgb, labels, task.classes), rgb)))
        return Learnt(information, task.classes, check, examples)


def learn(
    run: Run, known: Knowledge, task: Task | None, geometry: GeometrySettings, use_path: bool
) -> tuple[Bundle, list[Learnt]]:
    """The bundle appears in one step, and only if every source could be learnt."""
    run = run.settled()
    known = replace(known, bundle=run.bundle)
    jobs = [
        LearnJob(spec, run.options, known, task, run.settings, geometry, use_path) for spec in run.sources
    ]
    results = {}
    for index, result in as_finished(dict(enumerate(jobs)), run.workers, run.scheduler):
        if isinstance(result, Failure):
            raise SourceError(result.error)
        results[index] = result
    learnt = [results[index] for index in range(len(jobs))]
    if not known.colours and (count := sum(one.information.taught.frames for one in learnt)) < _LEAST_FRAMES:
        raise SourceError(
            f"{count} distinct frames are too few: it needs {_LEAST_FRAMES}, and ten are better"
        )
    for one in learnt:
        taught, check = one.information.taught, one.check
        if any(source.taught.id == taught.id for source in known.sources):
            _log.warning(f"{taught.name} has been taught already, and counts once")
        elif (check.ground_flagged or 0) > _POOR[0] or (check.rest_called_safe or 0) > _POOR[1]:
            _log.warning(
                f"one half of {taught.name} says little of the other; check its labels, or add frames"
            )
        known = known.plus([one.information], dict(zip(one.classes.names, one.classes.colours, strict=True)))
    bundle = known.write(run.out)
    write_atomically(run.out / PREVIEW, encode(_preview(bundle, learnt, run.settings), ".png"))
    return bundle, learnt


def _preview(bundle: Bundle, learnt: Sequence[Learnt], settings: Settings) -> np.ndarray:
    segmenter = Segmenter.load(bundle.path, method="dnn", backend="torch", device=settings.device)
    rows: dict[str, list[np.ndarray]] = {}
    for one in learnt[: 3 * _SHOWN]:
        taught = one.information.taught
        for rgb, given in one.examples[:: min(len(learnt), _SHOWN)]:
            segmenter.reset()
            said = overlay(rgb, segmenter.step(rgb).mask, segmenter.classes)
            rows[f"{len(rows) + 1}. {taught.name}; {taught.labels}; the model"] = [rgb, given, said]
    return contact_sheet(rows, segmenter.classes)
