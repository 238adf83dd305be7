"""``segment`` and ``evaluate``: recordings, one or a fleet's, with no ROS."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from dbnn_ros.cli import common
from dbnn_ros.cli.common import Arguments, Parser
from dbnn_ros.outputs.registry import OUTPUTS
from dbnn_ros.settings.specs import METHODS
from dbnn_ros.util.errors import DbnnError

if TYPE_CHECKING:
    from dbnn_ros.evaluation.records import Metrics
    from dbnn_ros.jobs.runs import Run


def _run(arguments: Arguments, labelled: bool) -> Run:
    from dbnn_ros.io.store import Bundle
    from dbnn_ros.jobs.runs import Run

    a, bundle = arguments, Bundle.open(common.bundle(arguments))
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
    common.add_fleet(parser)


def segment(arguments: Arguments) -> None:
    """Segment every frame, to a ROS 2 bag, a video or a folder."""
    from dbnn_ros.jobs.runs import segment_all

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
        help=f"by default {','.join(METHODS)}, or only dbnn with --require or --against; mu costs 30 passes "
        "a frame, and the first is the one that is judged",
    )
    parser.add_argument(
        "--export",
        type=common.number(int, 0),
        default=0,
        metavar="N",
        help="save the N most uncertain frames in DIR/to_label; ten frames apart, and 100 a source at most",
    )
    parser.add_argument(
        "--export-by",
        type=str.lower,
        choices=("uncertainty", "braking"),
        help="choose those frames by uncertainty or by needless braking, and add draft masks to correct",
    )
    parser.add_argument(
        "--require",
        action="append",
        default=[],
        metavar="'miou>=70'",
        help="exit with status 3 unless the first method meets this; may repeat. Names include miou, nll, "
        "ece, missed_hazard, false_alarm, and by class, missed_hazard.CLASS; for a bag with TF, "
        "needless_braking and missed_obstacles",
    )
    parser.add_argument(
        "--against", type=Path, metavar="BUNDLE", help="compare with this one, on the same frames"
    )
    parser.add_argument("--overwrite", action="store_true", help="evaluate finished sources again")
    common.add_source_options(parser, labels=True)
    common.add_ranging_option(parser)
    common.add_settings(parser, method=False)
    common.add_fleet(parser)


def evaluate(arguments: Arguments) -> int:
    """Score a bundle, and say whether it meets your requirements."""
    from dbnn_ros.evaluation.export import DRAFTS, export_moments
    from dbnn_ros.evaluation.requirements import Requirement
    from dbnn_ros.io.store import Bundle
    from dbnn_ros.jobs.evaluate import METRICS, REPORT, evaluate_all
    from dbnn_ros.segmenter import Segmenter

    requirements = [Requirement.parse(text) for text in arguments.require]
    run = _run(arguments, labelled=True)
    other = Bundle.open(arguments.against.absolute()) if arguments.against else None
    metrics, failed = evaluate_all(run, arguments.methods, requirements, other, common.geometry(arguments))
    if metrics:
        _print_results(metrics)
        if arguments.export:
            stops = metrics["driving"]["stops"] if metrics["driving"] else []
            moments = stops if arguments.export_by == "braking" else metrics["moments"]
            chosen, folder, drafter = moments[: arguments.export], run.out / "to_label", None
            if arguments.export_by:
                drafter = Segmenter.load(run.bundle.path, **asdict(run.settings.changed(method="dnn")))
            export_moments(chosen, run.options, folder, drafter)
            print(f"\nSaved {len(chosen)} of the {arguments.export} frames asked for in {folder}")
            if drafter:
                print(f"Correct the model-labelled masks in {folder / DRAFTS}, then rename that to labels")
        print(f"\nWrote {run.out / REPORT} and {run.out / METRICS}")
    run.raise_for(failed)
    assert metrics is not None
    for verdict in metrics["requirements"]:
        if verdict["value"] is None and "why" not in verdict:
            raise DbnnError(f"--require '{verdict['requirement']}' cannot be measured on these frames")
    return 0 if all(verdict["met"] for verdict in metrics["requirements"]) else common.NOT_MET


def _print_results(metrics: Metrics) -> None:
    from dbnn_ros.evaluation.requirements import verdict_line
    from dbnn_ros.evaluation.tables import comparison_note, comparison_table, tables
    from dbnn_ros.util.table import as_text

    for title, table in tables(metrics).items():
        print(f"\n{title}\n{as_text(table)}")
    if comparison := metrics["against"]:
        print(f"\nAgainst {comparison['bundle']['path']}\n{as_text(comparison_table(comparison))}")
        print(comparison_note(comparison))
    for warning in metrics["warnings"]:
        print(f"\nWarning: {warning}")
    if metrics["requirements"]:
        print("\nRequirements", *map(verdict_line, metrics["requirements"]), sep="\n")
