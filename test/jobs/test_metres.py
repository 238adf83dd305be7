"""dbnn segment's outputs in metres, and the YAML for Nav2."""

import numpy as np
import yaml
from support import QUICK, TINY, bag_messages, read_bag, with_geometry, write_mcap

from dbnn_ros.data.recordings.storage import McapStorage
from dbnn_ros.sensors.ranging import read_cloud

OUTPUTS = ("--outputs", "costmap,obstacles,clearing,points,speed_limit")


def test_a_bag_gives_metres_from_one_pass(tmp_path, dbnn, drive, monkeypatch):
    wall = [np.full((96, 128), 4.0, np.float32)] * 6
    bag = write_mcap(tmp_path / "in.mcap", with_geometry(bag_messages(drive[:6]), wall))
    whole, scan = [], McapStorage._scan
    monkeypatch.setattr(McapStorage, "_scan", lambda *given: (yield from scan(*given)) or whole.append(1))
    monkeypatch.setattr("dbnn_ros.data.recordings.bag_source._RATE_FRAMES", 3)
    dbnn(
        "segment",
        bag,
        *OUTPUTS,
        "--set",
        "max_range=10",
        "--set",
        "max_speed=9",
        "--out",
        tmp_path / "o.mcap",
        *QUICK,
    )
    topics = read_bag(tmp_path / "o.mcap")
    assert whole == [1] and all(len(topics[f"/dbnn/{name}"]) == 6 for name in OUTPUTS[1].split(","))
    grid, cloud = topics["/dbnn/costmap"][0], topics["/dbnn/obstacles"][0]
    assert (grid.header.frame_id, grid.info.width, grid.data.max()) == ("odom", 100, 100)
    assert cloud.header.frame_id == "base_link" and abs(np.median(read_cloud(cloud, 9999)[0]) - 4) < 0.15
    assert 0 < topics["/dbnn/speed_limit"][0].speed_limit < 2.7
    assert [f.name for f in topics["/dbnn/points"][0].fields] == [
        "x",
        "y",
        "z",
        "label",
        "confidence",
        "hazard",
        "novelty",
    ]

    dbnn(
        "segment",
        bag,
        *OUTPUTS,
        "--ranging-topic",
        "none",
        "--set",
        "max_speed=9",
        "--out",
        tmp_path / "c.mcap",
        *QUICK,
    )
    assert read_bag(tmp_path / "c.mcap")["/dbnn/speed_limit"][0].speed_limit > 2.7


def test_what_cannot_give_metres_says_why(tmp_path, dbnn, drive):
    bag = write_mcap(tmp_path / "in.mcap", bag_messages(drive[:2]))
    assert "no CameraInfo" in dbnn("segment", bag, *OUTPUTS, "--out", tmp_path / "o.mcap", *QUICK, fails=True)
    topics = read_bag(tmp_path / "o.mcap")
    assert topics["/dbnn/status"][0].status[0].level == 2 and topics["/dbnn/costmap"][0].data.max() == -1
    assert ".mcap bag" in dbnn("segment", bag, *OUTPUTS, "--out", tmp_path / "f", *QUICK, fails=True)
    assert "did you mean 'max_range'" in dbnn(
        "segment", bag, "--set", "max_rang=1", "--out", tmp_path / "f", fails=True
    )


def test_the_yaml_sets_the_defaults_that_would_lose_marks(dbnn):
    config = yaml.safe_load(
        dbnn("info", TINY, "--stock-nav2", "--set", "max_range=8", "--set", "base_height=0.5")
    )
    costmap = config["local_costmap"]["local_costmap"]["ros__parameters"]
    layer = costmap["dbnn_obstacles"]
    marks, clears = (layer[name] for name in layer["observation_sources"].split())
    assert (marks["marking"], marks["clearing"], clears["marking"], clears["clearing"]) == (
        True,
        False,
        False,
        True,
    )
    assert min(marks["obstacle_max_range"], clears["raytrace_max_range"]) >= 8
    assert all(
        s["min_obstacle_height"] < -0.25 and s["max_obstacle_height"] > 0.25 for s in (layer, marks, clears)
    )
    assert "track_unknown_space" not in costmap, "it would make Spin and BackUp collide with unseen ground"
    monitor = config["collision_monitor"]["ros__parameters"]["dbnn"]
    assert monitor["min_height"] < -0.25 < monitor["max_height"]
    other = yaml.safe_load(dbnn("info", TINY, "--nav2"))["semantic_segmentation_layer"]["camera"]
    assert other["doubt"]["dominant_priority"] and other["doubt"]["max_cost"] < other["hazard"]["max_cost"]
