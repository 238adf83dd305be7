"""What ``dbnn segment`` and ``dbnn evaluate`` share, and the first of them over all its sources."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dbnn_ros.data.recordings.opening import split_spec
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.io.store import Bundle
from dbnn_ros.jobs.fleet import Failure, run_jobs
from dbnn_ros.jobs.jobs import Job, R, SegmentJob
from dbnn_ros.jobs.segment import Counts, check_apart
from dbnn_ros.jobs.sinks import DRAWN, check_destination
from dbnn_ros.outputs.registry import metrics, offered, pictures
from dbnn_ros.settings import Settings
from dbnn_ros.util.errors import DbnnError, SourceError

STORE = ".finished"
Failures = dict[str, str]
"""The error of each source that failed."""


@dataclass(frozen=True)
class Run:
    """What both commands are given. ``scheduler`` is the address of a Dask cluster."""

    sources: Sequence[str]
    options: SourceOptions
    bundle: Bundle
    settings: Settings
    out: Path
    overwrite: bool = False
    workers: int = 1
    scheduler: str | None = None

    def settled(self) -> Run:
        """With each source once, a share of the cores for each worker, and whole paths for a cluster,
        whose workers have another working folder.
        """
        run = self
        if self.workers > 1 and not self.settings.threads:
            share = max(1, (os.cpu_count() or 1) // run.workers)
            run = replace(run, settings=run.settings.changed(threads=share))
        if self.scheduler:
            labels, listed = (
                path.absolute() if path and path.exists() else path
                for path in (run.options.labels, run.options.label_classes)
            )
            run = replace(
                run,
                sources=[os.path.abspath(s) if Path(split_spec(s)[0]).exists() else s for s in run.sources],
                options=replace(run.options, labels=labels, label_classes=listed),
                bundle=replace(run.bundle, path=run.bundle.path.absolute()),
                out=run.out.absolute(),
            )
        return replace(run, sources=list(dict.fromkeys(run.sources)))

    def execute(self, jobs: Sequence[Job[R]], store: Path | None) -> tuple[dict[str, R], Failures]:
        """The results by source, and the sources that failed."""
        if store and self.overwrite:
            shutil.rmtree(store, ignore_errors=True)
        done, failed = {}, {}
        for job, result in zip(jobs, run_jobs(jobs, store, self.workers, self.scheduler), strict=True):
            if isinstance(result, Failure):
                failed[job.source] = result.error
            else:
                done[job.source] = result
        return done, failed

    def raise_for(self, failed: Failures) -> None:
        if failed and len(self.sources) == 1:
            raise SourceError(failed[self.sources[0]])
        if failed:
            listed = "".join(f"\n  {source}: {error}" for source, error in failed.items())
            raise SourceError(f"{len(failed)} of {len(self.sources)} sources failed:{listed}")


def segment_all(
    run: Run, outputs: Sequence[str] | None, form: str, geometry: dict[str, Any]
) -> tuple[dict[Path, Counts], Failures]:
    """The counts by destination. ``form`` is mcap, mp4 or folder, and is for several sources only."""
    many = len(run.sources) > 1
    if many and run.out.suffix.lower() in (".mcap", ".mp4"):
        raise DbnnError("several sources need a folder as --out; choose the kind of result with --format")
    available = offered(run.bundle.manifest.scorers)
    names = tuple(outputs or pictures(available))
    if missing := [name for name in names if name not in available]:
        raise DbnnError(
            f"{run.bundle.path} has no {missing[0]}; 'dbnn fit' adds it, or leave it out of --outputs"
        )
    places = [run.out / name for name in _result_names(run.sources, form)] if many else [run.out]
    messages = [name for name in names if name not in pictures()]
    undrawn = [name for name in messages if name not in DRAWN]
    if undrawn and places[0].suffix.lower() != ".mcap":
        raise DbnnError(
            f"{undrawn[0]} is a ROS message and no picture, so it can only be written to a .mcap bag"
        )
    options = replace(run.options, geometry=run.settings.learn_online or bool(metrics().keys() & messages))
    jobs = [
        SegmentJob(spec, options, run.bundle, run.settings, place, names, many, geometry)
        for spec, place in zip(run.sources, places, strict=True)
    ]
    store = run.out / STORE if many else None
    for job in jobs:
        for spec in run.sources:
            check_apart(spec, job.out)
        finished = store is not None and (store / f"{job.key()}.json").exists()
        check_destination(job.out, run.overwrite or finished)
    done, failed = run.execute(jobs, store)
    return {job.out: done[job.source] for job in jobs if job.source in done}, failed


def _result_names(sources: Sequence[str], form: str) -> Iterator[str]:
    """After each source; a second of the same name gets ``~2``."""
    uses: Counter[str] = Counter()
    for spec in sources:
        stem = Path(split_spec(spec)[0]).absolute().stem
        uses[stem] += 1
        name = stem if uses[stem] == 1 else f"{stem}~{uses[stem]}"
        yield name if form == "folder" else f"{name}.{form}"
