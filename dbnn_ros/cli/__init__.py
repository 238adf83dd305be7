"""The ``dbnn`` command."""

from __future__ import annotations

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence

from dbnn_ros.cli import bundles, importing, learn, live, nav2, offline, shipped
from dbnn_ros.cli.common import Arguments, Parser
from dbnn_ros.io.lock import changing
from dbnn_ros.util.errors import BundleError, DbnnError
from dbnn_ros.util.memory import keep_freed_memory
from dbnn_ros.util.threads import shorten_spinning
from dbnn_ros.util.version import __version__

_COMMANDS: dict[str, tuple[Callable[[Parser], None], Callable[[Arguments], int | None]]] = {
    "demo": (live.add_demo, live.demo),
    "segment": (offline.add_segment, offline.segment),
    "evaluate": (offline.add_evaluate, offline.evaluate),
    "nav2": (nav2.add_nav2, nav2.nav2),
    "check": (nav2.add_check, nav2.check),
    "pick": (offline.add_pick, offline.pick),
    "learn": (learn.add_learn, learn.learn),
    "merge": (learn.add_merge, learn.merge),
    "import": (importing.add_import, importing.import_),
    "train": (bundles.add_train, bundles.train),
    "fit": (bundles.add_fit, bundles.fit),
    "calibrate": (bundles.add_calibrate, bundles.calibrate),
    "sample": (bundles.add_sample, bundles.sample),
    "copy": (shipped.add_copy, shipped.copy),
    "fetch": (shipped.add_fetch, shipped.fetch),
    "info": (bundles.add_info, bundles.info),
    "play": (live.add_play, live.play),
    "bench": (live.add_bench, live.bench),
}
_CHANGES = dict.fromkeys(("import", "train", "learn", "merge", "copy"), "out")
_CHANGES |= dict.fromkeys(("fit", "calibrate", "sample"), "bundle")
"""For each command that writes a bundle, the argument that names it."""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dbnn", description="Segment camera streams, and know how far to trust each pixel."
    )
    parser.add_argument("--version", action="version", version=f"dbnn_ros {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (add_options, run) in _COMMANDS.items():
        command = commands.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
        command.set_defaults(run=run, changes=_CHANGES.get(name))
        add_options(command)
    return parser


def _run(arguments: Arguments) -> int | None:
    """A command that writes a bundle has it to itself, and is refused at once if it may not write there."""
    if not arguments.changes:
        return arguments.run(arguments)
    from dbnn_ros.io.store import check_new_bundle, is_shipped_name

    path = getattr(arguments, arguments.changes)
    with changing(path):
        if arguments.changes == "out":
            check_new_bundle(path, arguments.overwrite)
        elif is_shipped_name(path):
            raise BundleError(
                f"'{path}' is part of the package; change a copy: dbnn copy {path} --out my_model"
            )
        return arguments.run(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    log, handler = logging.getLogger("dbnn_ros"), logging.StreamHandler()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be text in any encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    keep_freed_memory()
    shorten_spinning()
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # Or FFmpeg adds its own account of a bad file.
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # SIGTERM unwinds like Ctrl-C, so that outputs are closed and children stopped.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _run(arguments) or 0
    except (DbnnError, OSError) as error:
        print(f"dbnn: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("dbnn: interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
        log.removeHandler(handler)
