"""``segment`` and ``evaluate``: recordings, one or a fleet's, with no ROS."""

from __future__ import annotations

import json
import logging
import os
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from dbnn_ros.commands import common
from dbnn_ros.commands.common import Arguments, Parser
from dbnn_ros.errors import DbnnError, SourceError
from dbnn_ros.settings import BAYESIAN_METHODS, METHODS, Settings

_OUTPUTS = ("labels", "confidence", "entropy", "epistemic", "mask", "mask_confidence", "hazard", "overlay")
_STORE = ".finished"

_log = logging.getLogger(__name__)


def _add_fleet(parser: Parser) -> None:
    group = parser.add_argument_group("many sources (each is one task; a rerun keeps what is finished)")
    group.add_argument("--workers", type=common.number(int, 1), default=1, help="local processes")
    group.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers see the same paths"
    )


def _task_settings(arguments: Arguments) -> Settings:
    settings = common.settings(arguments)
    if arguments.workers > 1 and not settings.threads:
        return settings.changed(threads=max(1, (os.cpu_count() or 1) // arguments.workers))
    return settings


def _sources(arguments: Arguments) -> list[str]:
    """Each once. A cluster's workers have another working folder, so they get whole paths."""
    from dbnn_ros.io.sources import split_spec

    if arguments.scheduler:
        for name in ("labels", "label_classes", "bundle", "out"):
            if getattr(arguments, name, None):
                setattr(arguments, name, getattr(arguments, name).absolute())
    whole = [
        os.path.abspath(spec) if arguments.scheduler and Path(split_spec(spec)[0]).exists() else spec
        for spec in arguments.sources
    ]
    return list(dict.fromkeys(whole))


def _raise_failures(sources: list[str], results: list[dict[str, Any]]) -> None:
    failed = [
        (source, result["error"])
        for source, result in zip(sources, results, strict=True)
        if "error" in result
    ]
    if len(sources) == 1 and failed:
        raise SourceError(failed[0][1])
    if failed:
        listed = "".join(f"\n  {source}: {error}" for source, error in failed)
        raise SourceError(f"{len(failed)} of {len(sources)} sources failed:{listed}")


def add_segment(parser: Parser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=common.SOURCE_HELP)
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="PATH",
        help="a .mcap bag, a .mp4 video or a folder; for several sources, a folder with one result each",
    )
    parser.add_argument(
        "--format", type=str.lower, choices=("mcap", "mp4", "folder"), default="mcap", help="of those results"
    )
    parser.add_argument(
        "--outputs",
        type=common.names(_OUTPUTS),
        default=_OUTPUTS,
        metavar="A,B",
        help=f"of {', '.join(_OUTPUTS)}",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results")
    common.add_source_options(parser)
    common.add_settings(parser)
    _add_fleet(parser)


def segment(arguments: Arguments) -> None:
    """Segment every frame, to a ROS 2 bag, a video or a folder."""
    from dbnn_ros.io.bundle import Bundle
    from dbnn_ros.io.sources import split_spec
    from dbnn_ros.workflows.fleet import run_jobs
    from dbnn_ros.workflows.jobs import SegmentJob
    from dbnn_ros.workflows.segment import check_apart
    from dbnn_ros.workflows.sinks import check_destination

    sources, out = _sources(arguments), arguments.out
    shared = (common.source_options(arguments), Bundle.open(arguments.bundle), _task_settings(arguments))
    many = len(sources) > 1
    if many and out.suffix.lower() in (".mcap", ".mp4"):
        raise DbnnError("several sources need a folder as --out; choose the kind of result with --format")
    uses: Counter[str] = Counter()
    jobs = []
    for spec in sources:
        stem = Path(split_spec(spec)[0]).absolute().stem
        uses[stem] += 1
        name = (
            stem
            + f"~{uses[stem]}" * (uses[stem] > 1)
            + f".{arguments.format}" * (arguments.format != "folder")
        )
        jobs.append(SegmentJob(spec, *shared, out / name if many else out, arguments.outputs, whole=many))
    store = out / _STORE if many else None
    for job in jobs:
        for spec in sources:
            check_apart(spec, job.out)
        finished = store is not None and (store / f"{job.key()}.json").exists()
        check_destination(job.out, arguments.overwrite or finished)
    if store and arguments.overwrite:
        shutil.rmtree(store, ignore_errors=True)
    results = run_jobs(jobs, store, arguments.workers, arguments.scheduler)
    for job, result in zip(jobs, results, strict=True):
        if "error" not in result:
            print("{}: {frames} frames, {untrusted} untrusted, {refused} refused".format(job.out, **result))
    _raise_failures(sources, results)


def add_evaluate(parser: Parser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=common.SOURCE_HELP)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="for metrics.json and report.html"
    )
    parser.add_argument(
        "--methods",
        "--method",
        type=common.names(METHODS),
        metavar="A,B",
        help=f"by default {','.join(METHODS)}; mu costs 30 passes a frame, and the first ranks novelty",
    )
    parser.add_argument(
        "--export",
        type=common.number(int, 0),
        default=0,
        metavar="N",
        help="save the N most novel frames in DIR/to_label; ten frames apart, and 100 a source at most",
    )
    parser.add_argument("--overwrite", action="store_true", help="evaluate finished sources again")
    common.add_source_options(parser, labels=True)
    common.add_settings(parser, method=False)
    _add_fleet(parser)


def evaluate(arguments: Arguments) -> None:
    """Compare methods: a table, metrics.json and report.html."""
    from dbnn_ros.io.atomic import write_atomically
    from dbnn_ros.io.bundle import Bundle
    from dbnn_ros.workflows.fleet import run_jobs
    from dbnn_ros.workflows.jobs import EvaluateJob
    from dbnn_ros.workflows.report import render_report
    from dbnn_ros.workflows.results import export_moments, merge
    from dbnn_ros.workflows.tables import as_text, tables

    sources, out = _sources(arguments), arguments.out
    bundle, settings = Bundle.open(arguments.bundle), _task_settings(arguments)
    options = common.source_options(arguments, bundle.manifest.classes)
    if arguments.labels and len({spec.rpartition("@")[0] or spec for spec in sources}) > 1:
        raise DbnnError("--labels goes with one folder; give each source images/ and labels/ folders instead")
    if out.is_file():
        raise DbnnError(f"--out must be a folder, and {out} is a file")
    foreign = not (out / _STORE).is_dir() and any(
        (out / name).exists() for name in ("metrics.json", "report.html")
    )
    if foreign and not arguments.overwrite:
        raise DbnnError(
            f"{out} holds a report that is not from dbnn evaluate; pass --overwrite to replace it"
        )
    methods = arguments.methods or METHODS
    if not arguments.methods and not bundle.manifest.posterior:
        _log.warning("the bundle has no posterior yet, so only du and dnn run; 'dbnn fit' adds the others")
        methods = tuple(method for method in METHODS if method not in BAYESIAN_METHODS)
    if arguments.overwrite:
        shutil.rmtree(out / _STORE, ignore_errors=True)

    jobs = [EvaluateJob(spec, options, bundle, settings, methods) for spec in sources]
    results = run_jobs(jobs, out / _STORE, arguments.workers, arguments.scheduler)
    if any("error" not in result for result in results):
        metrics = merge(jobs, results)
        write_atomically(out / "report.html", render_report(metrics).encode())
        for moment in metrics["moments"]:
            moment.pop("picture", None)
        write_atomically(out / "metrics.json", json.dumps(metrics, indent=1).encode())
        for title, table in tables(metrics).items():
            print(f"\n{title}\n{as_text(table)}")
        if arguments.export:
            chosen = metrics["moments"][: arguments.export]
            export_moments(chosen, options, out / "to_label")
            print(f"\nSaved {len(chosen)} of the {arguments.export} frames asked for in {out / 'to_label'}")
        print(f"\nWrote {out / 'report.html'} and {out / 'metrics.json'}")
    _raise_failures(sources, results)
