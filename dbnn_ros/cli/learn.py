"""``learn`` and ``merge``: a robot's own ground, from its bag or a few labelled frames."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dbnn_ros.cli import common
from dbnn_ros.cli.common import Arguments, Parser
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.classes import Classes
from dbnn_ros.util.errors import SettingError

if TYPE_CHECKING:
    from dbnn_ros.learning.own_ground.labelling import Task
    from dbnn_ros.linear_head.knowledge import Knowledge


def add_learn(parser: Parser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="labelled frames, or a bag with TF and depth, lidar or odometry",
    )
    common.add_new_bundle(parser)
    parser.add_argument(
        "--add-to",
        type=Path,
        metavar="BUNDLE",
        help="indoor, large or a learnt bundle, whose knowledge is kept",
    )
    parser.add_argument("--classes", type=Path, metavar="FILE", help=f"with labels: {common.CLASSES_HELP}")
    parser.add_argument(
        "--safe-classes",
        type=common.comma_separated,
        default=(),
        metavar="A,B",
        help="with labels: those to drive on",
    )
    parser.add_argument(
        "--no-path",
        action="store_true",
        help="ignore where the robot drove, so all level ground costs nothing",
    )
    common.add_source_options(parser, labels=True)
    common.add_ranging_option(parser)
    common.add_device(parser)
    common.add_params(parser)
    common.add_set(parser, "the camera's mounting or the robot's geometry, such as robot_width; may repeat")
    common.add_fleet(parser, "many sources (each is one task)")


def _task(a: Arguments, known: Knowledge) -> tuple[Task | None, Classes | None]:
    """The known classes and then the new ones; and what the labels' ids mean, if ``--classes`` says."""
    from dbnn_ros.data.class_list import read_classes
    from dbnn_ros.data.recordings.folders import has_label_folder
    from dbnn_ros.learning.own_ground.labelling import Task

    labelled = a.labels or a.label_topic or a.safe_classes or any(map(has_label_folder, a.sources))
    if not a.add_to and (labelled or a.classes) and not (a.classes and a.safe_classes):
        raise SettingError("labels need both --classes FILE, with one name a line, and --safe-classes A,B")
    if not (a.add_to or a.classes):
        return None, None
    given = read_classes(a.classes) if a.classes else None
    colours, lower = dict(known.colours), {name.lower() for name in known.colours}
    if given:
        colours |= {n: c for n, c in zip(given.names, given.colours, strict=True) if n.lower() not in lower}
    classes = Classes.named(list(colours), list(colours.values()))
    safe = sorted(set(classes.ids([*known.safe, *a.safe_classes], "--safe-classes")))
    if len(safe) == len(classes):
        raise SettingError("--safe-classes names every class, so there is nothing to tell apart")
    if given and not set(safe) & set(classes.ids(given.names, "--classes")):
        raise SettingError(f"no class in {a.classes} is safe; name those to drive on in --safe-classes")
    return Task.of(classes, safe), given


def learn(arguments: Arguments) -> None:
    """Learn a finished model of your own ground, or add to one, in seconds."""
    from dbnn_ros.io.store import Bundle
    from dbnn_ros.jobs import learn as job
    from dbnn_ros.jobs.runs import Run
    from dbnn_ros.linear_head.knowledge import Knowledge

    a = arguments
    settings, geometry = common.settings(a), GeometrySettings(**common.geometry(a))
    known = Knowledge.of(Bundle.open(a.add_to)) if a.add_to else Knowledge.of_objects()
    task, given = _task(a, known)
    options = common.source_options(a, task.classes if task else None)
    options = replace(options, geometry=True, own_scheme=given)
    run = Run(a.sources, options, known.bundle, settings, a.out, a.overwrite, a.workers, a.scheduler)
    bundle, learnt = job.learn(run, known, task, geometry, not a.no_path)
    names, safe = bundle.manifest.classes.names, bundle.manifest.safe_classes
    print(f"Wrote {a.out}. Its classes are {', '.join(names)}, and it drives on {', '.join(safe)}.")
    for one in learnt:
        taught = one.information.taught
        flagged, missed = (
            "not measured" if share is None else f"{share:.1f}%"
            for share in (one.check.ground_flagged, one.check.rest_called_safe)
        )
        print(f"Learnt from {taught.frames} frames of {taught.name}. With each half held out from the other:")
        print(f"  safe ground flagged   {flagged}\n  the rest called safe  {missed}")
    print(f"Look at {a.out / job.PREVIEW}")


def add_merge(parser: Parser) -> None:
    parser.add_argument(
        "bundles", nargs="+", type=Path, metavar="BUNDLE", help="learnt bundles, indoor or large"
    )
    common.add_new_bundle(parser)
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="SOURCE",
        help="leave out a source, by the name or id that 'dbnn info' lists; may repeat",
    )


def merge(arguments: Arguments) -> None:
    """Write a bundle that knows all that these do, or take a source out of one."""
    from dbnn_ros.cli.describe import describe
    from dbnn_ros.io.store import Bundle
    from dbnn_ros.linear_head.knowledge import merged

    known = merged([Bundle.open(path) for path in arguments.bundles])
    for name in arguments.without:
        known = known.without(name)
    print(describe(known.write(arguments.out)))
