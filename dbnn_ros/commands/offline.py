"""``segment`` and ``evaluate``: recordings, one or a fleet's, with no ROS."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from dbnn_ros.commands import common
from dbnn_ros.commands.common import Arguments, Parser
from dbnn_ros.outputs.registry import OUTPUTS
from dbnn_ros.table import as_text
from dbnn_ros.traits import METHODS

if TYPE_CHECKING:
    from dbnn_ros.batch.runs import Run


def _add_fleet(parser: Parser) -> None:
    group = parser.add_argument_group("many sources (each is one task; a rerun keeps what is finished)")
    group.add_argument("--workers", type=common.number(int, 1), default=1, help="local processes")
    group.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers see the same paths"
    )


def _run(arguments: Arguments, labelled: bool) -> Run:
    from dbnn_ros.batch.runs import Run
    from dbnn_ros.bundle.store import Bundle

    a, bundle = arguments, Bundle.open(arguments.bundle)
    options = common.source_options(a, bundle.manifest.classes if labelled else None)
    return Run(
        a.sources, options, bundle, common.settings(a), a.out, a.overwrite, a.workers, a.scheduler
    ).settled()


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
        type=common.names(OUTPUTS),
        metavar="A,B",
        help=f"of {', '.join(OUTPUTS)}; by default, the pictures that the bundle has",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results")
    common.add_source_options(parser)
    common.add_ranging_option(parser)
    common.add_settings(parser)
    _add_fleet(parser)


def segment(arguments: Arguments) -> None:
    """Segment every frame, to a ROS 2 bag, a video or a folder."""
    from dbnn_ros.batch.runs import segment_all

    run = _run(arguments, labelled=False)
    done, failed = segment_all(run, arguments.outputs, arguments.format, common.geometry(arguments))
    for place, counts in done.items():
        print("{}: {frames} frames, {untrusted} untrusted, {refused} refused".format(place, **counts))
    run.raise_for(failed)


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
        help=f"by default {','.join(METHODS)}; mu costs 30 passes a frame, and the first ranks the frames",
    )
    parser.add_argument(
        "--export",
        type=common.number(int, 0),
        default=0,
        metavar="N",
        help="save the N most uncertain frames in DIR/to_label; ten frames apart, and 100 a source at most",
    )
    parser.add_argument("--overwrite", action="store_true", help="evaluate finished sources again")
    common.add_source_options(parser, labels=True)
    common.add_settings(parser, method=False)
    _add_fleet(parser)


def evaluate(arguments: Arguments) -> None:
    """Compare methods: a table, metrics.json and report.html."""
    from dbnn_ros.batch.runs import METRICS, REPORT, evaluate_all
    from dbnn_ros.evaluation.results import export_moments
    from dbnn_ros.evaluation.tables import tables

    run = _run(arguments, labelled=True)
    metrics, failed = evaluate_all(run, arguments.methods)
    if metrics:
        for title, table in tables(metrics).items():
            print(f"\n{title}\n{as_text(table)}")
        if arguments.export:
            chosen, folder = metrics["moments"][: arguments.export], run.out / "to_label"
            export_moments(chosen, run.options, folder)
            print(f"\nSaved {len(chosen)} of the {arguments.export} frames asked for in {folder}")
        print(f"\nWrote {run.out / REPORT} and {run.out / METRICS}")
    run.raise_for(failed)
