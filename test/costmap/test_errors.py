"""Sensors that are turned from their TF, ground that tilts, and defaults that must be safe."""

from dataclasses import replace

import numpy as np
import pytest
from simulator.scene import FAR, ROAD, WALL, Box, Scene, pose, stepped
from simulator.sensors import Node, predicted
from simulator.vehicle import SECOND, Vehicle

from dbnn_ros.outputs.status import ERROR, OK, Status
from dbnn_ros.pipeline import CameraFrame
from dbnn_ros.settings.geometry import GeometrySettings

DEFAULT = {"mounting_error": GeometrySettings.mounting_error}
SMALL = DEFAULT | {
    "robot_front": 0.22,
    "robot_rear": 0.22,
    "robot_width": 0.44,
    "resolution": 0.05,
    "max_range": 8,
}


@pytest.mark.parametrize("degrees", [-2, 0, 2])
@pytest.mark.parametrize("ahead", [4, 8, 14])
def test_the_free_distance_is_never_too_long_for_a_camera_that_is_off_its_tf(degrees, ahead):
    car = Vehicle(Scene([Box(ahead, width=2, top=1.5)]), **DEFAULT, max_range=20)
    car.rig.camera_error = pose(pitch=np.radians(degrees))
    assert 0.3 * ahead < car.look().free_distance < ahead - 0.5


def test_a_contact_point_is_a_graded_cost_until_it_is_well_placed():
    car = Vehicle(Scene([Box(4, width=1, top=1)]), 0.3, **SMALL)
    far = car.look()
    assert not far.obstacles().size and far.costmap.costs.max() == 90 and far.free_distance < 3.8
    while car.x < 2.5:
        car.move(0.1)
        near = car.look()
    assert near.obstacles()[0] == pytest.approx(4 - car.x, abs=0.15) and near.costmap.costs.max() == 100


@pytest.mark.parametrize("sensor", ["depth", "lidar"])
@pytest.mark.parametrize("slope", [0.2, 0.08, -0.08, -0.2])
def test_a_ramp_is_ground_and_a_box_on_it_is_not(sensor, slope):
    ground = (-FAR, 0), (2.5, 0), (6.5, 4 * slope), (FAR, 4 * slope)
    car = Vehicle(Scene([], ground), 1.4, 15, sensors=[sensor], **DEFAULT)
    update = car.look()
    assert update.free_distance > 5 and not update.obstacles().size
    car.scene.boxes.append(Box(4, top=1.5 * slope + 0.4, bottom=-2, label=ROAD))
    assert car.look().free_distance == pytest.approx(3.4, abs=0.2)


@pytest.mark.parametrize("scene", [Scene(ground=stepped(1.2, 0.15)), Scene([Box(1.2, top=0.08, label=ROAD)])])
def test_a_small_robot_needs_no_option_for_a_stair_or_a_low_box(scene):
    assert 0.8 < Vehicle(scene, 0.3, sensors=["depth"], **SMALL).look().free_distance < 1


def test_the_floor_beyond_a_stairwell_is_no_obstacle():
    ground = (-FAR, 0), (1, 0), (1.001, -1), (2.5, -1), (2.501, 0), (FAR, 0)
    x = Vehicle(Scene(ground=ground), 0.3, sensors=["depth"], **SMALL).look().obstacles()[0]
    assert x.min() == pytest.approx(1, abs=0.1) and x.max() < 2.7


@pytest.mark.parametrize("sensor", ["depth", "lidar"])
def test_a_useless_range_sensor_slows_the_robot_to_what_the_camera_can_vouch_for(sensor):
    car = Vehicle(Scene(), sensors=[sensor], **DEFAULT)
    assert car.look().free_distance > 10
    dead = car.look("dead")
    assert 3 < dead.free_distance < 5 and "camera alone" in str(dead.limit) and dead.warnings
    assert car.look().free_distance > 10


def test_with_no_top_speed_no_limit_is_published_that_could_raise_nav2s():
    car = Vehicle(Scene([Box(6, top=1)]))
    assert car.look().speed_limit > 3 and car.update.nav2_limit == 0
    published = []
    while car.x < 4.6:
        car.move(0.1)
        published.append(car.look().nav2_limit)
    assert 0.5 < max(published) <= 1.001 and published[-1] == 0.01 == car.look("covered").nav2_limit
    assert Vehicle(Scene(), max_speed=0.4).look().nav2_limit == 0.4


@pytest.mark.parametrize("speed, level", [(0, OK), (1, ERROR)])
def test_a_frozen_picture_is_an_error_if_the_robot_moves_and_nothing_if_it_stands(speed, level):
    car = Vehicle(Scene([Box(6, top=1)]))
    fresh, pipeline = car.look(), car.node.pipeline
    prediction, results = predicted(car.rig.look(car.scene, pose())[1]), []
    for frame in range(1, 13):
        stamp = car.stamp + frame * SECOND // 10
        car.node.hear_odometry(stamp, pose(speed * min(frame, 8) / 10))
        pipeline.segmenter.prediction = replace(prediction, repeats=frame, frozen=frame >= 5)
        results.append(
            pipeline.step(CameraFrame(np.zeros((120, 160, 3), np.uint8), stamp, "camera", car.node.sensors))
        )
    assert results[2].costmap.free_distance <= fresh.free_distance - 0.29 * speed
    assert Status.of_result(results[-1]).level == level, "also once the error has stopped the robot"


def test_a_reversing_robot_is_also_limited_by_what_is_behind_it():
    car = Vehicle(Scene([Box(-3.1, 0, 4, 2, length=0.1, label=WALL)]), sensors=["ring"])
    assert car.look().free_distance > 10
    car.move(-0.1)
    assert car.look().free_distance == pytest.approx(2.4, abs=0.1) and "behind" in str(car.update.limit)


@pytest.mark.parametrize("roll, pitch", [(6, 0), (-3, 10), (0, -8)])
def test_the_sides_of_a_picture_that_is_rolled_or_raised_cut_off_no_feet(roll, pitch):
    car = Vehicle(Scene([Box(x, y, 1, 2) for x, y in ((6, 4.4), (5, -3.8))]), 0.8, **DEFAULT)
    car.rig.camera = pose(z=0.8, roll=np.radians(roll), pitch=np.radians(pitch))
    car.node = Node(car.rig, car.settings)
    for _ in range(20):
        assert car.look().free_distance > 8
        car.move(0.05)


def test_a_box_is_remembered_under_a_high_camera_however_narrow_the_robot():
    car = Vehicle(Scene([Box(6, top=0.3)]), 2.5, 0, **SMALL, max_blind_distance=6)
    while car.x < 5:
        car.look()
        car.move(0.1)
    assert car.update.free_distance < 1 and car.update.obstacles().size


def test_a_wall_just_behind_the_robot_is_not_taken_for_its_own_body():
    x, _ = Vehicle(Scene([Box(-0.7, 0, 0.8, 1, length=0.1)]), sensors=["ring"]).look().marked
    assert x.size and x.max() == pytest.approx(-0.6, abs=0.02)
