"""``segment``, ``evaluate`` and ``pick``: recordings, one or a fleet's, with no ROS."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dbnn_ros.cli import common
from dbnn_ros.cli.common import Arguments, Parser
from dbnn_ros.outputs.registry import OUTPUTS
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.settings.specs import METHODS
from dbnn_ros.util.errors import DbnnError

if TYPE_CHECKING:
    from dbnn_ros.evaluation.records import Metrics
    from dbnn_ros.jobs.runs import Run

_MOST_PICKED = 200
"""As many as ``dbnn learn`` takes of one source."""


def _run(arguments: Arguments, labelled: bool) -> Run:
    from dbnn_ros.io.store import Bundle
    from dbnn_ros.jobs.runs import Run

    a, bundle = arguments, Bundle.open(common.bundle(arguments))
    options = common.source_options(a, bundle.manifest.classes if labelled else None)
    run = Run(a.sources, options, bundle, common.settings(a), a.out, a.overwrite, a.workers, a.scheduler)
    return run.settled()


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
        type=common.number(int, 0, _MOST_PICKED),
        default=0,
        metavar="N",
        help="save N frames with drafts in DIR/to_label, as 'dbnn pick' does",
    )
    parser.add_argument(
        "--export-by",
        type=str.lower,
        choices=("uncertainty", "braking"),
        help="choose those frames by uncertainty, which is the default, or by needless braking",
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
    parser.add_argument(
        "--no-worse",
        action="store_true",
        help="exit with status 3 if a figure is surely worse than that one's",
    )
    parser.add_argument("--overwrite", action="store_true", help="evaluate finished sources again")
    common.add_source_options(parser, labels=True)
    common.add_ranging_option(parser)
    common.add_settings(parser, method=False)
    common.add_fleet(parser)


def evaluate(arguments: Arguments) -> int:
    """Score a bundle, and say whether it meets your requirements."""
    from dbnn_ros.evaluation.requirements import Requirement
    from dbnn_ros.io.store import Bundle
    from dbnn_ros.jobs.drafts import check_folder
    from dbnn_ros.jobs.evaluate import METRICS, REPORT, evaluate_all

    a, requirements = arguments, [Requirement.parse(text) for text in arguments.require]
    if a.no_worse and not a.against:
        raise DbnnError("--no-worse needs the old bundle, as --against")
    run, other = _run(a, labelled=True), a.against and Bundle.open(Bundle.open(a.against).path.absolute())
    if a.export:
        check_folder(run.out / "to_label")
    metrics, failed = evaluate_all(run, a.methods, requirements, other, common.geometry(a), a.no_worse)
    if metrics:
        _print_results(metrics)
        if a.export:
            specs = [source["source"] for source in metrics["sources"] if source["timeline"]]
            stops = _needless_frames(metrics, specs, a.export) if a.export_by == "braking" else None
            _export(a, specs, a.export, run.out / "to_label", stops)
        print(f"\nWrote {run.out / REPORT} and {run.out / METRICS}")
    run.raise_for(failed)
    assert metrics is not None
    for verdict in metrics["requirements"]:
        if verdict["value"] is None and "why" not in verdict:
            raise DbnnError(f"--require '{verdict['requirement']}' cannot be measured on these frames")
    return 0 if all(verdict["met"] for verdict in metrics["requirements"]) else common.NOT_MET


def _needless_frames(metrics: Metrics, specs: list[str], count: int) -> list[tuple[int, int]]:
    """The worst frame of each needless stop, and then others, evenly spread."""
    driving = metrics["driving"]
    worst = [(specs.index(stop["source"]), stop["frame"]) for stop in driving["stops"]] if driving else []
    others = [
        (specs.index(source), int(frame))
        for source, result in (driving["sources"].items() if driving else ())
        for frame, _, needless, *_ in result["verdicts"]
        if needless
    ]
    others = [place for place in others if place not in worst]
    return (worst + others[:: max(len(others) // max(count - len(worst), 1), 1)])[:count]


def add_pick(parser: Parser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=common.SOURCE_HELP)
    parser.add_argument(
        "--count", type=common.number(int, 1, _MOST_PICKED), default=10, help="of frames (10)"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="a new folder, for images/ and labels/"
    )
    common.add_source_options(parser)
    common.add_ranging_option(parser)
    common.add_settings(parser, method=False)


def pick(arguments: Arguments) -> None:
    """Choose the frames that would teach a bundle most, and draft their labels."""
    from dbnn_ros.jobs.drafts import check_folder

    check_folder(arguments.out)
    _export(arguments, list(dict.fromkeys(arguments.sources)), arguments.count, arguments.out)


def _export(
    a: Arguments, specs: list[str], count: int, out: Path, chosen: list[tuple[int, int]] | None = None
) -> None:
    from dbnn_ros.data.recordings.opening import open_source
    from dbnn_ros.io.store import Bundle
    from dbnn_ros.jobs.drafts import write_drafts
    from dbnn_ros.learning.own_ground.pick import pick as choose
    from dbnn_ros.segmenter import Segmenter

    bundle = Bundle.open(common.bundle(a))
    method = "dbnn" if bundle.manifest.posterior else "dnn"
    settings = common.settings(a).changed(method=method, learn_online=False)
    segmenter = Segmenter.load(bundle.path, **asdict(settings))
    sources = [open_source(spec, replace(common.source_options(a), geometry=True)) for spec in specs]
    chosen = choose(sources, segmenter, count) if chosen is None else chosen
    checked = write_drafts(sources, chosen, segmenter, GeometrySettings(**common.geometry(a)), out)
    print(f"Saved {len(chosen)} frames in {out}" + ", which is all that there are" * (len(chosen) < count))
    if checked:
        print(f"Range sensors labelled {checked} of them, so those are ready for 'dbnn learn --add-to'")
    if checked < len(chosen):
        print(f"Correct the model-labelled drafts in {out / 'labels'} before 'dbnn learn --add-to'")


def _print_results(metrics: Metrics) -> None:
    from dbnn_ros.evaluation.requirements import verdict_line
    from dbnn_ros.evaluation.tables import comparison_note, comparison_table, tables
    from dbnn_ros.util.table import as_text

    for title, table in tables(metrics).items():
        print(f"\n{title}\n{as_text(table)}")
    if comparison := metrics["against"]:
        print(f"\nAgainst {comparison['bundle']['path']}\n{as_text(comparison_table(comparison))}")
        print(comparison_note(comparison))
        for moment in comparison["worse"]:
            print("Worse: {source}, frame {frame}: {cause}".format(**moment))
    for warning in metrics["warnings"]:
        print(f"\nWarning: {warning}")
    if metrics["requirements"]:
        print("\nRequirements", *map(verdict_line, metrics["requirements"]), sep="\n")
