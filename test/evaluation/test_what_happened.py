"""Recordings on which a gate must fail, though the robot never drove over its limit."""

import numpy as np
import pytest
from simulator.scene import PERSON, ROAD, WALL, Box, Scene, pose
from simulator.sensors import SIZE, predicted
from simulator.vehicle import SECOND, Vehicle
from support import QUICK, write_folder

from dbnn_ros.data.recordings.feed import Decoded
from dbnn_ros.data.recordings.frames import Frame, Source
from dbnn_ros.evaluation.driving import DrivingJudge
from dbnn_ros.evaluation.results import _driving
from dbnn_ros.pipeline import CameraFrame

RGB = np.zeros((*SIZE[::-1], 3), np.uint8)


def judged(true, seen, places, has_depth=lambda frame: True):
    """The robot is at each of the ``places`` in turn. Depth shows one scene, and the labels the other."""
    car = Vehicle(Scene(), sensors=["depth"] if has_depth else [])
    node, source = car.node, Source("bag", None, None, 10, roles=("depth",) * bool(has_depth))
    judge = DrivingJudge(source, node.sensors, node.pipeline.segmenter, car.settings)
    for index, x in enumerate(places):
        stamp, robot = (1000 + index) * SECOND // 10, pose(x)
        node.hear_odometry(stamp, robot)
        if has_depth:
            depth = car.rig.look(Scene(true), robot)[0]
            node.hear_depth(stamp, np.where((depth < 30) & has_depth(index), depth, 0))
        node.pipeline.segmenter.prediction = predicted(car.rig.look(Scene(seen(index)), robot)[1])
        result = node.pipeline.step(CameraFrame(RGB, stamp, "camera", node.sensors))
        judge.add(Decoded(Frame(index, "", stamp, "camera", None), RGB, False, True), result)
    return _driving([{"source": "bag", "driving": judge.result()}])


def test_one_missed_person_is_not_hidden_by_walls_however_long():
    walls = [Box(-5, y, 0.2, 2, length=40, label=WALL) for y in (1.4, -1.4)]
    missed = judged(
        [Box(9.1, 0, 0.5, 1.7), *walls],
        lambda _: [Box(9.1, 0, 0.5, 1.7, label=ROAD), *walls],
        np.arange(15) / 10,
    )
    found = judged(
        [Box(9.1, 0, 0.5, 1.7), *walls],
        lambda _: [Box(9.1, 0, 0.5, 1.7, label=PERSON), *walls],
        np.arange(15) / 10,
    )
    assert (missed["missed_near_path"], found["missed_near_path"]) == (1, 0)
    # At a glancing angle the far end of each wall is seen in pieces.
    assert missed["missed_obstacles"] >= 100 / missed["obstacles_near_path"] > 15
    assert found["missed_obstacles"] < 10, "the tutorial's limit; a wall's foot can fall in the next cell"


def test_dead_depth_is_no_evidence():
    boxes = [Box(7, 1.5, 1, 1)]
    result = judged(boxes, lambda _: boxes, np.arange(15) / 10, lambda frame: frame < 3)
    assert (
        result["missed_obstacles"] is None
        and "only 3 of 15" in result["sources"]["bag"]["lacks"]["missed_obstacles"]
    )


@pytest.mark.parametrize("is_real", [False, True])
def test_a_stop_that_was_obeyed_is_needless_unless_depth_saw_the_cause(is_real):
    barrier = [Box(4.5, 0, 2, 1)]
    result = judged(
        barrier * is_real,
        lambda frame: barrier * (frame > 25),
        np.minimum(np.arange(45) / 10, 3) - 0.1 * is_real,
    )
    assert (result["needless_braking"] or 0) > 30 if not is_real else not result["needless_braking"]


def test_without_depth_it_is_needless_once_the_robot_drives_on_over_that_ground():
    barrier, stop = [Box(4.5, 0, 2, 1)], np.minimum(np.arange(45) / 10, 3)
    waiting, driven = (
        judged([], lambda frame: barrier * (29 < frame < 42), places, None)["sources"]["bag"]["counts"].get(
            "needless", 0
        )
        for places in (stop, np.r_[stop, 3 + np.arange(30) / 10])
    )
    assert waiting == 0 and driven >= 10


def test_sky_is_no_evidence_and_a_one_sided_gate_is_named(tmp_path, dbnn, drive):
    folder = write_folder(
        tmp_path / "d",
        [(rgb, np.where(np.isin(ids, (0, 3)), ids, 255).astype("u1")) for rgb, ids in drive[:2]],
    )
    gate = ("evaluate", folder, *QUICK, "--method", "dnn", "--out", tmp_path / "o", "--require")
    said = dbnn(*gate, "missed_objects<=5", status=3)
    assert "sky does not count" in said and "flags everything could pass" in said
    assert "calls everything safe could pass" in dbnn(*gate, "false_alarm<=100")
