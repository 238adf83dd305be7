"""Sensors as real robots have them: scans, fixed frames, odometry topics, raised bases and separate depth."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from simulator.scene import ROAD, Box, Scene, pose
from simulator.sensors import OPTICAL, SIZE, K, link, predicted
from simulator.vehicle import SECOND, Vehicle

from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.sensors.floor import fit_floor, height_and_pitch
from dbnn_ros.sensors.transforms import Transforms, moved

NOW = 100 * SECOND


@pytest.fixture
def car():
    """Four metres before a box that the model takes for road, so that only a range sensor can find it."""
    return Vehicle(Scene([Box(4, 0, 1, 0.8, label=ROAD)]))


def look(car):
    return car.node.step(NOW, predicted(car.rig.look(car.scene, pose())[1]))


def odometry(parent, child, x, stamp=NOW):
    place = SimpleNamespace(
        position=SimpleNamespace(x=x, y=0, z=0), orientation=SimpleNamespace(x=0, y=0, z=0, w=1)
    )
    return SimpleNamespace(
        header=BAG.header(stamp, parent), child_frame_id=child, pose=SimpleNamespace(pose=place)
    )


@pytest.mark.parametrize("nothing", [np.inf, np.nan, 0.0, 30.0])
@pytest.mark.parametrize("roll", [0, np.pi], ids=["upright", "upside down"])
def test_a_laser_scan_finds_the_box_however_it_says_nothing(car, nothing, roll):
    car.scene.boxes[0].y, mount = 0.6, pose(z=0.03 + 0.2 * bool(roll), roll=roll)
    angles = np.radians(np.arange(-180, 180, 0.5))
    reach = car.scene.cast(mount[:3, 3], mount[:3, :3] @ [np.cos(angles), np.sin(angles), 0 * angles])[0]
    car.node.sensors.transforms.add("base_link", "laser", link(mount))
    limits = {"angle_min": angles[0], "angle_increment": np.radians(0.5), "range_min": 0.1, "range_max": 30.0}
    car.node.sensors.add(
        "scan",
        SimpleNamespace(
            header=BAG.header(NOW, "laser"), ranges=np.where(reach < 30, reach, nothing), **limits
        ),
    )
    update = look(car)
    assert update.free_distance == pytest.approx(3.4, abs=0.15) and "left, seen by the laser scan" in str(
        update.limit
    )


def test_a_scan_of_an_open_field_is_no_fault(car):
    limits = {"angle_min": 0, "angle_increment": 0.01, "range_min": 0.1, "range_max": 30.0}
    car.node.sensors.add(
        "scan", SimpleNamespace(header=BAG.header(NOW, "lidar"), ranges=[np.inf] * 9, **limits)
    )
    update = look(car)
    assert not update.problem and not update.warnings


@pytest.mark.parametrize("frame", ["odom", "map"])
def test_a_cloud_in_a_fixed_frame_is_seen_from_the_robot(car, frame):
    robot, rig = pose(40, -7, yaw=1), replace(car.rig, rings=64)
    car.node.hear_odometry(NOW, robot)
    car.node.sensors.transforms.add("map", "odom", link(pose(z=2)), NOW)
    points = moved(
        pose(z=2 * (frame == "map")) @ robot @ rig.lidar, rig.scan(car.scene, pose(), car.random)[0]
    )
    car.node.sensors.add("points", BAG.cloud(BAG.header(NOW, frame), points))
    assert look(car).free_distance == pytest.approx(3.4, abs=0.15)


def test_an_odometry_topic_stands_in_for_tf_until_tf_has_it():
    tf = Transforms()
    tf.add("base_footprint", "base_link", link(pose(0.1, z=0.2)))
    tf.add_odometry(odometry("odom", "base_link", 3))
    assert tf.pose("base_footprint", "odom", NOW, 0)[:3, 3] == pytest.approx((2.9, 0, -0.2))
    tf.add("odom", "base_footprint", link(pose(7)), NOW)
    tf.add_odometry(odometry("odom", "base_link", 3))
    assert tf.pose("base_footprint", "odom", NOW, 0)[0, 3] == 7 and not tf.stand_in_frame()


def test_odometry_in_another_frame_is_not_left_out_without_a_word(car):
    car.node.sensors.add("odom", odometry("wheels", "base_link", 0))
    assert "'wheels'; set odom_frame" in look(car).warnings[0]


@pytest.mark.parametrize("has_footprint", [True, False])
def test_a_base_above_the_ground_gives_no_false_drop(car, has_footprint):
    tf = car.node.sensors.transforms
    tf.add("base_link", "camera", link(pose(z=-0.28) @ car.rig.camera @ OPTICAL))
    if has_footprint:
        tf.add("base_link", "base_footprint", link(pose(z=-0.28)))
    car.node.hear_depth(NOW, car.rig.look(car.scene, pose())[0])
    update = look(car)
    if has_footprint:
        assert update.free_distance == pytest.approx(3.4, abs=0.15)
        assert update.obstacles()[2].mean() == pytest.approx(0.25 - 0.28, abs=0.01)
    else:
        assert "the floor 1 m below" in update.problem and "base_height" in update.problem


def test_depth_with_a_frame_and_a_lens_of_its_own_is_used(car):
    sensors, own = car.node.sensors, replace(car.rig, camera=pose(0.3, 0.1, 0.7, pitch=0.3))
    sensors.transforms.add("base_link", "depth", link(own.camera @ OPTICAL))
    metres = own.look(car.scene, pose())[0][20:, 40:]
    sensors.add("depth", BAG.image(BAG.header(NOW, "depth"), metres, "32FC1"))
    assert "no CameraInfo of its own" in look(car).problem
    k = K - [[0, 0, 40], [0, 0, 20], [0, 0, 0]]
    lens = replace(sensors.intrinsics, window=(0, 0, SIZE[0] - 40, SIZE[1] - 20), k=k, p=np.c_[k, [0] * 3])
    sensors.add("depth_info", BAG.camera_info(BAG.header(NOW, "depth"), lens))
    sensors.add("depth", BAG.image(BAG.header(NOW, "depth"), metres, "32FC1"))
    assert look(car).free_distance == pytest.approx(3.4, abs=0.15)


def test_the_floor_gives_the_cameras_true_height_and_pitch(car):
    true, stated = pose(z=1.1, pitch=np.radians(14)), car.rig.camera @ OPTICAL
    depth = replace(car.rig, camera=true).look(car.scene, pose())[0].ravel()
    rays = np.linalg.inv(K) @ np.r_[np.indices(SIZE[::-1])[::-1].reshape(2, -1), [np.ones(len(depth))]]
    points = moved(stated, rays[:, depth < 9] * depth[depth < 9])
    assert height_and_pitch(stated, fit_floor(points)) == pytest.approx((1.1, 14), abs=0.02)
    assert fit_floor(np.random.default_rng(0).normal(size=(3, 500))) is None
