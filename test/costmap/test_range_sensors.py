"""Depth and lidar: steps, drops, overhangs, strays, and sensors that say nothing or the wrong thing."""

from dataclasses import replace

import numpy as np
import pytest
from simulator.scene import Box, Scene, stepped
from simulator.vehicle import Vehicle
from world import CAR, HEIGHT, ROAD, SECOND, SIZE, TREE, K, Robot, intrinsics, see, transform

from dbnn_ros.data.recordings.bag_writer import BAG

(CLEAR, FLOOR), STILL = see(), (0, 0, 0)
BOX = see([(6.0, 0, 1, 0, 0.6, ROAD)])[1]


def with_cloud(robot, points, frame="base_link", at=STILL):
    robot.around.add(
        "points", BAG.cloud(BAG.header(robot.stamp + SECOND // 10, frame), np.array(points, "f4"))
    )
    return robot.look(CLEAR, at=at)


def optical_cloud(depth):
    rows, columns = np.nonzero(depth < 30)
    return (np.linalg.inv(K) @ np.stack([columns, rows, np.ones_like(rows)]) * depth[rows, columns])[:, ::3]


@pytest.mark.parametrize("sensor", ["depth", "lidar"])
@pytest.mark.parametrize("edge, drop", [(3, 0.3), (5, 0.5), (7, 1.2), (5, 15)])
def test_a_drop_is_lethal_at_its_edge(sensor, edge, drop):
    car = Vehicle(Scene(ground=stepped(edge, drop)), 1.4, 15, sensors=[sensor])
    car.scene.boxes = [Box(25, 0, 200, 0, -20, label=ROAD)]  # The far side, for rays that reach no bottom.
    update = car.look()
    assert edge - 1.6 < update.free_distance <= edge - 0.5 and "a drop" in str(update.limit)
    car.scene = Scene()
    assert [car.look() for _ in range(5)][-1].free_distance > 10


@pytest.mark.parametrize("sensor", ["depth", "lidar"])
@pytest.mark.parametrize("slope", [0.1, -0.08])
def test_a_ramp_is_no_obstacle(sensor, slope):
    update = Vehicle(Scene(ground=stepped(4, slope=slope)), 1.4, 15, sensors=[sensor]).look()
    assert update.free_distance > 8 and not update.obstacles().size


def test_the_ground_under_a_bar_does_not_erase_it():
    car = Vehicle(Scene([Box(6, 0, 6, 1.6, 1.4, label=TREE)]), 0.5, 0, sensors=["depth"])
    for _ in range(32):
        car.move(0.15)
        update = car.look()
    assert update.free_distance <= 1 and "remembered from depth" in str(update.limit)


def test_both_sensors_count_when_there_are_both():
    ring = [np.full(50, 4.0), np.linspace(-0.3, 0.3, 50), np.full(50, 0.12)]
    robot = Robot()
    robot.around.add("points", BAG.cloud(BAG.header(robot.stamp, "base_link"), np.array(ring, "f4")))
    update = robot.look(CLEAR, see([(6.0, 2, 1, 0, 0.6, ROAD)])[1], STILL)
    assert "point cloud" in str(update.limit) and {*update.obstacles()[0].round()} == {4, 6}


def test_minus_infinity_is_an_obstacle_and_plus_infinity_or_the_largest_float_is_none():
    for value, stops in ((-np.inf, True), (np.inf, False), (np.finfo("f4").max, False), (np.nan, False)):
        depth = np.where(FLOOR < 8, FLOOR, np.inf).astype("f4")
        depth[60:130, 80:240] = value
        update = Robot().look(CLEAR, depth)
        assert (update.free_distance == 0) if stops else (update.free_distance > 18)


def test_strays_and_the_robots_own_body_are_no_obstacles():
    robot, random = Robot(robot_front=1.0), np.random.default_rng(0)
    ground = np.vstack([np.mgrid[2:15:0.1, -3:3:0.1].reshape(2, -1), np.zeros(7800)])
    for x in np.arange(0, 3, 0.3):
        strays = random.uniform((2, -3, -1), (15, 3, 2), (40, 3)).T
        body, aerial = (
            random.uniform((0.6, -0.4, 0.3), (0.95, 0.4, 1), (50, 3)).T,
            random.normal((1.6, 0, 0.8), 0.01, (6, 3)).T,
        )
        assert with_cloud(robot, np.hstack([ground, strays, body, aerial]), at=(x, 0, 0)).free_distance > 18


@pytest.mark.parametrize("nothing", [0, np.nan])
def test_a_dead_sensor_is_reported_and_is_as_safe_as_none(nothing):
    labels = see([(6.0, 0, 1, 0, 0.6, TREE)])[0]
    update, alone = Robot().look(labels, np.full_like(FLOOR, nothing)), Robot().look(labels)
    assert "no usable readings" in update.warnings[0] and np.array_equal(
        update.costmap.costs, alone.costmap.costs
    )
    assert "no usable readings" in with_cloud(Robot(), np.empty((3, 0))).warnings[0]
    robot = Robot()
    robot.look(CLEAR, BOX, STILL)
    assert max(robot.look(CLEAR, np.full_like(FLOOR, nothing), STILL).free_distance for _ in range(9)) < 5.6


def test_depth_that_stops_is_noticed_even_with_no_stamps():
    robot = Robot()
    robot.around.add("depth", BAG.image(BAG.header(0, "camera"), FLOOR, "32FC1"))
    problems = []
    for _ in range(7):
        robot.stamp = -SECOND // 10
        problems.append(robot.look(CLEAR).problem)
    assert not problems[0] and "has stopped" in problems[-1]


def test_a_cloud_with_the_wrong_axes_is_named():
    right, down, ahead = optical_cloud(BOX)
    assert with_cloud(Robot(), [right, down, ahead], "camera").free_distance == pytest.approx(5.4, abs=0.2)
    assert "axes" in with_cloud(Robot(), [ahead, -right, -down], "camera").warnings[0]


@pytest.mark.parametrize("unit", [0.001, 0.25, 10])
def test_depth_in_another_unit_is_named_and_a_setting_mends_it(unit):
    assert "depth_scale" in Robot().look(CLEAR, BOX / unit).problem
    assert Robot(depth_scale=unit).look(CLEAR, BOX / unit).free_distance == pytest.approx(5.4, abs=0.2)


def test_registered_depth_may_be_smaller_and_in_a_twin_frame():
    robot = Robot()
    robot.around.add("tf_static", transform(BAG, "camera", "twin", STILL))
    robot.around.add("depth", BAG.image(BAG.header(robot.stamp, "twin"), BOX[::2, ::2].copy(), "32FC1"))
    assert robot.look(CLEAR).free_distance == pytest.approx(5.4, abs=0.2)


def foot(robot):
    x, y, _ = robot.look(see([(10.0, 0, 1, 0, 1, TREE)])[0]).obstacles()
    return x.min(), (y.min() + y.max()) / 2


def test_a_raw_picture_is_turned_by_r_and_only_ros_names_mean_rectified():
    cos, sin = np.cos(np.radians(1)), np.sin(np.radians(1))
    for topic, ahead in [("/image_rect_color", 10), ("/color_corrected", 8.9), ("/unrectified", 8.9)]:
        robot = Robot()
        robot.around.topic = topic
        robot.around.intrinsics = replace(
            intrinsics(), r=np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]])
        )
        assert foot(robot)[0] == pytest.approx(ahead, abs=0.25)


def test_a_right_cameras_baseline_counts_once_in_either_frame():
    shared, own = Robot(), Robot()
    own.around.add("tf_static", transform(BAG, "base_link", "left", (0, 0, HEIGHT), (-0.5, 0.5, -0.5, 0.5)))
    own.around.add("tf_static", transform(BAG, "left", "camera", (0.5, 0, 0)))
    for robot in (shared, own):
        robot.around.intrinsics = replace(intrinsics(), p=np.c_[K, [-0.5 * K[0, 0], 0, 0]])
        assert foot(robot)[1] == pytest.approx(-0.5, abs=0.12)


def test_a_calibration_for_another_size_is_named_and_binning_is_legal():
    robot = Robot()
    robot.around.intrinsics = intrinsics(np.diag([0.5, 0.5, 1]) @ K)
    assert "principal point" in robot.look(CLEAR).problem
    robot.around.intrinsics = intrinsics(np.diag([2, 2, 1]) @ K, size=(640, 480))
    assert "cropped" in robot.look(CLEAR).warnings[0]
    robot.around.intrinsics = replace(intrinsics(np.diag([2, 1, 1]) @ K, size=(640, SIZE[1])), binning=(2, 1))
    assert not robot.look(CLEAR).warnings and foot(robot) == pytest.approx((10, 0), abs=0.2)


def test_depth_that_changes_its_unit_after_the_floor_was_found_is_named():
    robot, (labels, depth) = Robot(), see()
    depth = np.where(depth < 60, depth, 0)
    assert not robot.look(labels, depth).problem
    assert "depth_scale" in robot.look(labels, 1000 * depth).problem


def test_depth_that_is_too_near_everywhere_stops_the_robot():
    assert Robot().look(CLEAR, np.full_like(FLOOR, -np.inf)).free_distance == 0


def test_drops_of_fog_in_one_cell_do_not_add_up_to_an_obstacle():
    ground = np.vstack([np.mgrid[2:15:0.1, -3:3:0.1].reshape(2, -1), np.zeros(7800)])
    drops = np.array([(4.03, 0.02, 0.81), (4.03, 0.06, 0.82), (4.06, 0.04, 1.6)]).T
    post = np.array([(4.03, y, z) for y in (0.02, 0.06) for z in np.arange(0.8, 1.0, 0.03)]).T
    assert with_cloud(Robot(), np.hstack([ground, drops])).free_distance > 18
    assert with_cloud(Robot(), np.hstack([ground, post])).free_distance < 4


def test_neither_fog_nor_the_roof_of_a_car_is_taken_for_a_hill():
    bearings = np.radians(np.arange(-25, 25, 0.4))

    def ring(distance, z, among=slice(None)):
        return np.stack([distance * np.cos(bearings), distance * np.sin(bearings), 0 * bearings + z])[
            :, among
        ]

    # A wet road returns nothing from afar, so both lie under max_slope.
    points = np.hstack([ring(3.6, 0), ring(4.2, 0), ring(7, 0.4, np.s_[10:12]), ring(12, 1, np.s_[55:70])])
    robot = Robot()
    robot.around.add(
        "points", BAG.cloud(BAG.header(robot.stamp + SECOND // 10, "base_link"), points.astype("f4"))
    )
    update = robot.look(see([(12, 0, 2, 0, 1.5, CAR)])[0], at=STILL)
    assert abs(update.frame.scan.ground.height_at(*ring(12, 0)[:2])).max() < 0.05
    assert update.free_distance == pytest.approx(11.4, abs=0.5)


def test_depth_finds_a_ramp_that_the_model_takes_for_something_upright():
    labels, depth = see(slope=0.1)
    (scan,) = Robot().look(np.where(labels == ROAD, TREE, labels), depth).frame.ranging
    assert not scan.raised[np.hypot(*scan.points[:2]) < 10].any()
    assert scan.ground.height_at(np.array([8.0]), np.array([0.0])) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("floor_begins, is_drop", [(4.2, False), (2.0, True)])
def test_rays_that_bounce_off_the_bonnet_are_no_drop_but_those_through_a_hatch_are(floor_begins, is_drop):
    x, y = np.mgrid[floor_begins:15:0.05, -3:3:0.02].reshape(2, -1)
    floor = np.stack([x, y, 0 * x])[:, (x < 3.2) | (x > 4.1)]
    x, y = np.mgrid[3.3:3.5:0.05, -0.4:0.4:0.02].reshape(2, -1)
    beneath = np.stack([2 * x, 2 * y, 0 * x - HEIGHT])
    assert ("a drop" in str(with_cloud(Robot(), np.hstack([floor, beneath])).limit)) == is_drop
