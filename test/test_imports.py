"""Imports run one way, and the core knows neither ROS, files nor terminals."""

import ast
import re

import pytest
from support import ROOT

PACKAGE = ROOT / "dbnn_ros"
CORE = """util settings images model posterior backends health stream prediction sensors costmap""".split()  # noqa: SIM905
ABOVE = """io importers linear_head engine segmenter pipeline outputs data nav2
evaluation learning jobs ros bench cli __main__ __init__""".split()  # noqa: SIM905
ORDER = CORE + ABOVE
"""The package's top level. Each entry imports only those before it."""
ROS = re.compile(r"rclpy|launch|launch_ros|rcl_interfaces|\w+_(msgs|srvs)")
FILES_AND_TERMINALS = {"pathlib", "shutil", "tempfile", "safetensors", "argparse", "tqdm", "open", "print"}


READ_THE_SYSTEM = ("util/", "backends/onnx_layout.py")
"""ONNX Runtime gives the latter its graph only as a file."""


def part_of(module):
    part = module.partition(".")[0]
    return part if part in ORDER else "__init__"


def used(source, package):
    """Every module that the source names, anywhere and in any way, and the functions that it calls."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*start, node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            yield node.func.id
        elif isinstance(node, ast.Constant) and re.fullmatch(r"dbnn_ros(\.\w+)+", str(node.value)):
            yield node.value  # For import_module.


def offences(path, source):
    own, package = part_of(path.removesuffix(".py").replace("/", ".")), ["dbnn_ros", *path.split("/")[:-1]]
    for name in used(source, package):
        top, _, rest = name.partition(".")
        upward = top == "dbnn_ros" and ORDER.index(part_of(rest)) > ORDER.index(own)
        impure = own in CORE and not path.startswith(READ_THE_SYSTEM) and top in FILES_AND_TERMINALS
        if upward or impure or (ROS.fullmatch(top) and own != "ros"):
            yield name


def test_the_package_keeps_to_the_order():
    files = {file.relative_to(PACKAGE).as_posix(): file.read_text() for file in PACKAGE.rglob("*.py")}
    assert {path.split("/")[0].removesuffix(".py") for path in files} == set(ORDER)
    assert [(path, name) for path, source in files.items() for name in offences(path, source)] == []


@pytest.mark.parametrize(
    "source",
    [
        "from dbnn_ros.io.store import Bundle",
        "from dbnn_ros import Segmenter",
        "from dbnn_ros import segmenter",
        "import dbnn_ros",
        "from ..io import store",
        "from .. import cli",
        "if TYPE_CHECKING:\n    from dbnn_ros.prediction import Prediction",
        "def late():\n    import dbnn_ros.cli",
        "import_module('dbnn_ros.cli')",
        "from sensor_msgs.msg import Image",
        "from pathlib import Path",
        "print(1)",
    ],
)
def test_the_check_sees_every_form_of_import(source):
    assert list(offences("stream/new.py", source))
