"""``fetch`` and ``copy``: getting a shipped model ready for a robot."""

from __future__ import annotations

from pathlib import Path

from dbnn_ros.cli import common
from dbnn_ros.cli.common import Arguments, Parser


def add_fetch(parser: Parser) -> None:
    parser.add_argument(
        "bundle", type=Path, nargs="?", default="indoor", metavar="BUNDLE", help=common.BUNDLE_HELP
    )


def fetch(arguments: Arguments) -> None:
    """Download the backbone of the large, indoor and learnt models ahead of its first use."""
    from dbnn_ros.io.backbone import BACKBONE, fetch_backbone
    from dbnn_ros.io.store import Bundle

    manifest = Bundle.open(arguments.bundle).manifest
    if not manifest.has_dinov2 or BACKBONE in manifest.files:
        print(f"{arguments.bundle} needs no download")
    else:
        print(f"The backbone is at {fetch_backbone()}")


def add_copy(parser: Parser) -> None:
    parser.add_argument("bundle", type=Path, metavar="BUNDLE", help=common.BUNDLE_HELP)
    common.add_new_bundle(parser, metavar="DIR")


def copy(arguments: Arguments) -> None:
    """Copy a bundle with its backbone, to calibrate it or to carry it to a robot with no network."""
    from dbnn_ros.cli.describe import describe
    from dbnn_ros.io.backbone import standalone_copy
    from dbnn_ros.io.store import Bundle

    print(describe(standalone_copy(Bundle.open(arguments.bundle), arguments.out)))
