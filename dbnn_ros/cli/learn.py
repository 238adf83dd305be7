"""``learn``: a robot's own ground, from its bag or a few labelled frames."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from dbnn_ros.cli import common
from dbnn_ros.cli.common import Arguments, Parser
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.errors import SettingError
from dbnn_ros.util.threads import limit_threads


def add_learn(parser: Parser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="labelled frames, or a bag with TF and depth, lidar or odometry",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="BUNDLE")
    parser.add_argument("--classes", type=Path, metavar="FILE", help=f"with labels: {common.CLASSES_HELP}")
    parser.add_argument(
        "--safe-classes",
        type=common.comma_separated,
        default=(),
        metavar="A,B",
        help="with labels: those to drive on",
    )
    parser.add_argument(
        "--no-path", action="store_true", help="ignore where the robot drove, so all level ground is safe"
    )
    parser.add_argument(
        "--steps", type=common.number(int, 1, 20_000), help="of training; by default 300 to 800"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an existing bundle")
    common.add_source_options(parser, labels=True)
    common.add_ranging_option(parser)
    common.add_device(parser)
    common.add_params(parser)
    common.add_set(parser, "the camera's mounting or the robot's geometry, such as robot_width; may repeat")
    parser.set_defaults(preset=None)


def learn(arguments: Arguments) -> None:
    """Learn a finished model of your own ground, in minutes."""
    from dbnn_ros.backends.devices import choose_device
    from dbnn_ros.data.class_list import read_classes
    from dbnn_ros.data.recordings.folders import has_label_folder
    from dbnn_ros.data.recordings.label_map import LabelSets
    from dbnn_ros.data.recordings.opening import open_source
    from dbnn_ros.io.self_mask import read_mounting
    from dbnn_ros.io.store import check_new_bundle
    from dbnn_ros.learning.own_ground.gather import Gatherer
    from dbnn_ros.learning.own_ground.labelling import Task
    from dbnn_ros.learning.own_ground.learn import MOST_FRAMES, PREVIEW, RECIPE
    from dbnn_ros.learning.own_ground.learn import learn as run

    a, task = arguments, None
    check_new_bundle(a.out, a.overwrite)
    settings, geometry = common.settings(a), GeometrySettings(**common.geometry(a))
    limit_threads(settings.threads)
    labelled = a.labels or a.label_topic or a.safe_classes or any(map(has_label_folder, a.sources))
    if (labelled or a.classes) and not (a.classes and a.safe_classes):
        raise SettingError("labels need both --classes FILE, with one name a line, and --safe-classes A,B")
    if a.classes:
        classes = read_classes(a.classes)
        task = Task(
            classes, tuple(sorted(classes.ids(a.safe_classes, "--safe-classes"))), LabelSets(len(classes))
        )
        if len(set(task.safe)) == len(classes):
            raise SettingError("--safe-classes names every class, so there is nothing to tell apart")
    options = replace(
        common.source_options(a, task.classes if task else None),
        geometry=True,
        sets=task.sets if task else None,
    )
    sources = [open_source(spec, options) for spec in a.sources]
    gatherer = Gatherer(
        RECIPE.size, MOST_FRAMES // len(sources) + 1, read_mounting(settings), geometry, not a.no_path
    )
    result = run(sources, task, gatherer, a.out, choose_device(settings.device), a.steps)
    flagged, missed = (
        "not measured" if share is None else f"{share:.1f}%"
        for share in (result.ground_flagged, result.rest_called_safe)
    )
    names, safe = result.bundle.manifest.classes.names, result.bundle.manifest.safe_classes
    print(f"Wrote {a.out}. Its classes are {', '.join(names)}, and it drives on {', '.join(safe)}.")
    print(
        f"Learnt from {result.frames} frames. On the {result.held_out} that were held out, which "
        "also calibrated it:"
    )
    print(f"  safe ground flagged   {flagged}\n  the rest called safe  {missed}\nLook at {a.out / PREVIEW}")
