"""``dbnn evaluate`` over all its sources: the checks before, the run, and the files after."""

from __future__ import annotations

import base64
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

from dbnn_ros.data.recordings.frames import Selection
from dbnn_ros.data.recordings.label_map import Grouping
from dbnn_ros.data.recordings.opening import open_source, split_spec
from dbnn_ros.evaluation.evidence import gaps
from dbnn_ros.evaluation.records import Metrics, Moment
from dbnn_ros.evaluation.report import render_report
from dbnn_ros.evaluation.requirements import Requirement, no_worse, one_sided
from dbnn_ros.evaluation.results import compare, merge
from dbnn_ros.images.pictures import contact_sheet, encode, overlay
from dbnn_ros.images.resize import resize_picture, size_of
from dbnn_ros.io.store import Bundle
from dbnn_ros.jobs.jobs import EvaluateJob
from dbnn_ros.jobs.runs import STORE, Failures, Run
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings.specs import METHODS
from dbnn_ros.util.atomic import write_atomically
from dbnn_ros.util.errors import DbnnError, SourceError

METRICS, REPORT = "metrics.json", "report.html"

_log = logging.getLogger(__name__)


def evaluate_all(
    run: Run,
    methods: Sequence[str] | None,
    requirements: Sequence[Requirement],
    other: Bundle | None,
    geometry: dict[str, Any],
    must_be_no_worse: bool,
) -> tuple[Metrics | None, Failures]:
    """Write the report and the metrics, unless every source failed. ``other`` is a bundle to compare with."""
    _check_places(run)
    judged = bool(requirements or other)
    methods = tuple(methods or _usual_methods([run.bundle, other or run.bundle], only_first=judged))
    jobs = [EvaluateJob(s, run.options, run.bundle, run.settings, methods, geometry) for s in run.sources]
    rivals = [_rival(job, other) for job in jobs] if other else []
    if judged:
        _check_measurable(run, jobs, rivals, requirements)

    done, failed = run.execute(jobs, run.out / STORE)
    if not done:
        return None, failed
    against = None
    if other:
        wanted = [job for job in rivals if job.source in done]
        theirs, also_failed = replace(run, overwrite=False).execute(wanted, run.out / STORE)
        failed |= also_failed
        against = compare([done[s] for s in theirs], list(theirs.values()), other, methods[0])
        _picture_both(against["worse"], run, other)

    metrics = merge(list(done.values()), failed, run.bundle, run.settings, methods)
    verdicts = [requirement.judge(metrics) for requirement in requirements]
    if against and must_be_no_worse:
        verdicts.append(no_worse(against))
    else:
        metrics["warnings"] += one_sided(requirements)
    if verdicts:
        verdicts += [gap for part in done.values() for gap in gaps(part, requirements, methods[0])]
    metrics["against"], metrics["requirements"] = against, verdicts

    run.out.mkdir(parents=True, exist_ok=True)
    write_atomically(run.out / REPORT, render_report(metrics).encode(errors="replace"))
    worse = against["worse"] if against else []
    stops = metrics["driving"]["stops"] if metrics["driving"] else []
    for moment in chain(metrics["moments"], *metrics["worst"].values(), worse, stops):
        moment.pop("picture", None)
    write_atomically(run.out / METRICS, json.dumps(metrics, indent=1).encode())
    return metrics, failed


def _picture_both(moments: Sequence[Moment], run: Run, other: Bundle) -> None:
    """Each frame beside what one pass of either bundle makes of it."""
    settings = asdict(run.settings.changed(method="dnn", backend="torch", learn_online=False))
    segmenters = [Segmenter.load(bundle.path, **settings) for bundle in (other, run.bundle) if moments]
    for moment in moments:
        source = open_source(moment["source"], replace(run.options, classes=None))
        frame = next(iter(replace(source, selection=Selection.parse(str(moment["frame"])))))
        rgb = frame.rgb()
        small = resize_picture(rgb, (480, max(480 * len(rgb) // rgb.shape[1], 1)))
        said = [
            overlay(small, s.fork().step(rgb).resized(size_of(small)).mask, s.classes) for s in segmenters
        ]
        sheet = contact_sheet(
            {"the camera; the old bundle; this one": [small, *said]}, segmenters[-1].classes
        )
        moment["name"], moment["picture"] = frame.name, base64.b64encode(encode(sheet, ".jpg")).decode()


def _check_places(run: Run) -> None:
    out = run.out
    if run.options.labels and len({split_spec(spec)[0] for spec in run.sources}) > 1:
        raise DbnnError("--labels goes with one folder; give each source images/ and labels/ folders instead")
    if out.is_file():
        raise DbnnError(f"--out must be a folder, and {out} is a file")
    foreign = not (out / STORE).is_dir() and any((out / name).exists() for name in (METRICS, REPORT))
    if foreign and not run.overwrite:
        raise DbnnError(
            f"{out} holds a report that is not from dbnn evaluate; pass --overwrite to replace it"
        )


def _usual_methods(bundles: Sequence[Bundle], only_first: bool) -> list[str]:
    unfitted = [bundle.path for bundle in bundles if not bundle.manifest.posterior]
    if unfitted:
        _log.warning(f"{unfitted[0]} has no posterior yet, so only du and dnn can run; 'dbnn fit' adds it")
    methods = [name for name, spec in METHODS.items() if not (unfitted and spec.bayesian)]
    return methods[:1] if only_first else methods


def _rival(job: EvaluateJob, other: Bundle) -> EvaluateJob:
    """The same frames for another bundle. Labels that were in the first one's ids stay in them."""
    other.manifest.policy(job.settings)  # Refuses a safe class that it lacks.
    ours, theirs = job.bundle.manifest.classes, other.manifest.classes
    options = replace(job.options, classes=theirs, own_scheme=None if theirs == ours else ours)
    return replace(job, options=options, bundle=other, methods=job.methods[:1])


def _labels_of(jobs: Sequence[EvaluateJob]) -> list[Grouping]:
    """A source that cannot be opened is left for the run to report, unless no other has labels."""
    found: list[Grouping] = []
    problem = None
    for job in jobs:
        try:
            found += filter(None, [job.grouping()])
        except SourceError as error:
            problem = problem or error
    if problem and not found:
        raise problem
    return found


def _check_measurable(
    run: Run, jobs: Sequence[EvaluateJob], rivals: Sequence[EvaluateJob], requirements: Sequence[Requirement]
) -> None:
    manifest, labels = run.bundle.manifest, _labels_of(jobs)
    for requirement in requirements:
        requirement.check(manifest.classes, manifest.policy(run.settings).safe, manifest.scorers, labels)
    if rivals and not ((labels and _labels_of(rivals)) or any(job.is_bag for job in jobs)):
        raise DbnnError(
            "--against needs labels or a bag, and no source has any; see --labels and --label-topic"
        )
