"""The tutorial and the loop, run as their pages print them, on rendered drives with depth."""

import json
import re
import shlex

import numpy as np
from support import ROOT, bag_messages, with_geometry, write_mcap

from dbnn_ros.images.street.scene import Street

ROAD, SIZE = 3, (320, 240)
NAV2 = """\
controller_server:
  ros__parameters:
    controller_plugins: [FollowPath]
    FollowPath: {plugin: "nav2_mppi_controller::MPPIController", vx_max: 5.0, ax_min: -6.0}
local_costmap:
  local_costmap:
    ros__parameters: {resolution: 0.1, robot_radius: 0.8, plugins: []}
global_costmap:
  global_costmap:
    ros__parameters: {plugins: []}
"""


def commands(page):
    text = (ROOT / f"docs/{page}.md").read_text().replace("\\\n", " ")
    return [shlex.split(line) for line in re.findall(r"^dbnn (.*)$", text, re.MULTILINE)]


def record(name, seed, frames, paint=False):
    """With ``paint``, the road shows a picture of the houses."""
    street, drive, depths = Street(seed, crate=not paint, size=SIZE), [], []
    for index in range(frames):
        rgb, truth, depth = street.view((0, 25 + index * 4 / 15), index)
        if paint:
            rgb[truth == ROAD] = np.roll(rgb, 110, axis=0)[truth == ROAD]
        drive.append((rgb, truth))
        depths.append(depth)
    write_mcap(name, with_geometry(bag_messages(drive), depths, SIZE))


def driving(folder):
    return json.loads((folder / "metrics.json").read_text())["driving"]


def test_the_tutorial_and_then_the_loop(tmp_path, monkeypatch, dbnn, backbone):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ROS_DISTRO", raising=False)
    (tmp_path / "my_nav2.yaml").write_text(NAV2)
    record(tmp_path / "teach.mcap", 1, 24)
    record(tmp_path / "test.mcap", 2, 24)
    record(tmp_path / "stop.mcap", 3, 30, paint=True)

    steps = [words for words in commands("tutorial") if words[0] != "check"]
    for words in steps:
        dbnn(*words)
    assert driving(tmp_path / "report")["obstacles_near_path"] > 0
    blind = ("--set", "safe_classes=ground,other", "--set", "max_novelty=1")
    for useless, figure in (
        (blind, "missed_obstacles"),
        (("--set", "safe_classes=other"), "needless_braking"),
    ):
        assert f"FAIL  {figure}" in dbnn(*steps[-1], *useless, "--out", figure, status=3)

    said = "".join(dbnn(*words) for words in commands("loop"))
    assert driving(tmp_path / "why")["needless_braking"] > 50 and "PASS  no worse" in said
    assert len(list(tmp_path.glob("picked/images/*"))) == 5
