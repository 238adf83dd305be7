"""``nav2`` and ``check``: connecting the node to a robot."""

from __future__ import annotations

import logging
import re
from pathlib import Path

from dbnn_ros.cli import common
from dbnn_ros.cli.common import Arguments, Parser
from dbnn_ros.nav2.robot import DISTRIBUTIONS
from dbnn_ros.ros.availability import require_ros
from dbnn_ros.settings import NodeSettings, Settings
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.atomic import write_atomically
from dbnn_ros.util.errors import DbnnError, SettingError, did_you_mean

_log = logging.getLogger(__name__)


def add_nav2(parser: Parser) -> None:
    parser.add_argument("parameters", type=Path, metavar="PARAMS.yaml", help="the robot's Nav2 parameters")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="for nav2_params.yaml and dbnn.yaml"
    )
    parser.add_argument(
        "--node", metavar="NAME", help="the node's full name; by default dbnn, beside Nav2's nodes"
    )
    parser.add_argument("--namespace", default="", help="that which Nav2's launch file puts the robot in")
    parser.add_argument(
        "--distro",
        type=str.lower,
        choices=DISTRIBUTIONS,
        help="the robot's ROS 2; by default, ROS_DISTRO and the file's own signs decide",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files that differ")
    common.add_set(parser, "a setting of the node, such as bundle=indoor or obstacle_height=0.05; may repeat")


def nav2(arguments: Arguments) -> None:
    """Merge the node into a robot's Nav2 parameters, and write the node's matching ones."""
    from dbnn_ros.io.store import is_shipped_name
    from dbnn_ros.nav2.merge import merge

    a, rules = arguments, NodeSettings.rules() | Settings.rules() | GeometrySettings.rules()
    for name in dict(a.set).keys() - rules.keys():
        raise SettingError(f"there is no setting '{name}'{did_you_mean(name, rules)}")
    if a.node and not re.fullmatch(r"(/[A-Za-z_]\w*)+", a.node):
        raise SettingError(f"--node must be a full ROS name, such as /robot1/dbnn, not '{a.node}'")
    if not re.fullmatch(r"(/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*)?/?", a.namespace):
        raise SettingError(f"--namespace must be a ROS name, such as robot1, not '{a.namespace}'")
    given = {name: rules[name].check(name, value) for name, value in a.set}
    if given.get("bundle") and not is_shipped_name(bundle := Path(given["bundle"]).expanduser()):
        given["bundle"] = str(bundle.absolute())  # The node will start in another folder.
    merged = merge(a.parameters, given, a.node, a.namespace, a.distro)
    files = {a.out / "nav2_params.yaml": merged.nav2.encode(), a.out / "dbnn.yaml": merged.dbnn.encode()}
    for path, content in files.items():
        if path.exists() and path.samefile(a.parameters):
            raise DbnnError(f"writing {path} would replace your own file; choose another --out")
        if path.exists() and not a.overwrite and path.read_bytes() != content:
            raise DbnnError(f"{path} exists and differs; pass --overwrite to replace it")
    a.out.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        write_atomically(path, content)
    print(*merged.changes, f"Wrote {' and '.join(map(str, files))}", sep="\n")
    for warning in merged.warnings:
        _log.warning(f"Warning: {warning}")


def add_check(parser: Parser) -> None:
    parser.add_argument("--node", default="/dbnn", help="the node's full name (/dbnn)")
    parser.add_argument("--no-nav2", action="store_true", help="the robot has no Nav2")
    parser.add_argument(
        "--timeout",
        type=common.number(float, 0.1),
        default=20.0,
        help="seconds to wait for all to be well (20)",
    )


def check(arguments: Arguments) -> int:
    """Say whether a running node, its sensors and Nav2 are connected rightly."""
    require_ros()
    from dbnn_ros.ros.client.check import FAIL, check_system

    lines = check_system("/" + arguments.node.strip("/"), not arguments.no_nav2, arguments.timeout)
    print(*(f"{verdict:4}  {part}: {text}" for verdict, part, text in lines), sep="\n")
    return common.NOT_MET * any(verdict == FAIL for verdict, _, _ in lines)
