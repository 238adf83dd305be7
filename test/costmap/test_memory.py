"""An obstacle goes only when its place is seen empty, and unseen ground is not free."""

from dataclasses import replace

import numpy as np
import pytest
from simulator.scene import Box, Scene
from simulator.vehicle import Vehicle
from world import HEIGHT, PAVEMENT, ROAD, SECOND, SIZE, TREE, Robot, along, see, sure, transform

from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.images.mounting import Mounting

CLEAR, STILL = see()[0], (0, 0, 0)


def parked(**options):
    """It has driven up to a low box, which now lies under the view."""
    car = Vehicle(Scene([Box(5, top=0.2, label=TREE)]), 1.4, 0, **options)
    while car.x < 3.55:
        car.look()
        car.move(0.15)
    assert car.look().limit.remembered and car.update.speed_limit < 0.3
    return car


def test_time_never_frees_it_and_the_status_says_how_to():
    car = parked(grid_memory=1)
    car.stamp += 3600 * SECOND
    update = car.look()
    assert update.speed_limit < 0.3 and update.obstacles()[0].min() == pytest.approx(1.4, abs=0.2)
    assert str(update.limit).startswith("the class 'tree' at 1.") and "remembered from the camera" in str(
        update.limit
    )
    assert "back up" in update.warnings[0]
    car.builder.reset()
    released = car.look()
    assert released.speed_limit > 5 and not released.obstacles().size


@pytest.mark.parametrize("turns", [0, 15])
def test_nav2_gets_a_ray_through_each_released_mark_even_beside_the_view(turns):
    car = parked()
    for _ in range(turns):
        car.heading += 0.1
        car.look()
    marked = car.update.obstacles()[:2]
    car.builder.reset()
    right, _, ahead = car.look().clearing()
    ends = np.stack([ahead, -right])
    assert marked.size
    for mark in marked.T:
        along = mark @ ends / (ends**2).sum(axis=0)
        assert ((along > 0) & (along < 1) & (np.hypot(*(along * ends - mark[:, None])) < 0.025)).any()


@pytest.mark.parametrize("odometry", [True, False])
def test_backing_up_releases_it_only_if_it_has_gone(odometry):
    car = parked(odometry=odometry)
    for _ in range(20):
        car.move(-0.12)
        update = car.look()
        assert update.free_distance < 5 - car.front + 0.1
    assert update.free_distance == pytest.approx(5 - car.front, abs=0.4)
    car.scene.boxes.clear()
    assert [car.look() for _ in range(4)][-1].speed_limit > 5


@pytest.mark.parametrize("error", [(50, 0, 0), (-0.8, 0, 0), (0, 1.5, 0), (0, 0, 1.0), (-3.6, 0, 0)])
@pytest.mark.parametrize("lasts", [True, False])
def test_a_jump_in_odometry_never_frees_it(error, lasts):
    car = parked()
    car.look()
    car.odometry_error += error
    assert "jumped" in car.look().warnings[0] and car.update.speed_limit < 0.3
    car.odometry_error *= lasts
    assert max(car.look().speed_limit for _ in range(5)) < 0.3


def test_nor_does_a_late_frame_a_covered_lens_or_a_clock_that_starts_again():
    car = parked()
    assert max(car.look(fault).speed_limit for fault in ("late", "", "covered", "")) < 0.3
    car.stamp -= 50 * SECOND
    updates = [car.look() for _ in range(5)]
    assert max(update.speed_limit for update in updates) < 0.3 and not any(u.problem for u in updates)


@pytest.mark.parametrize("rate", [2, 10, 30])
@pytest.mark.parametrize(
    "sensors, label", [((), TREE), (["depth"], ROAD), (["lidar"], ROAD), (["ring"], ROAD)]
)
def test_what_is_in_view_and_gone_clears_within_a_second(sensors, label, rate):
    car = Vehicle(Scene([Box(11, 8, 4, 2), Box(4, top=1.7, label=label)]), rate=rate, sensors=sensors)
    assert [car.look() for _ in range(4)][-1].free_distance == pytest.approx(3.4, abs=0.25)
    car.scene.boxes.pop()
    assert any(car.look().free_distance > 10 for _ in range(rate))


def test_one_frame_that_misses_an_obstacle_does_not_free_it():
    robot, box = Robot(), see([(6, 0, 1, 0, 1, TREE)])[0]
    assert max(robot.look(labels, at=STILL).free_distance for labels in (box, box, CLEAR, box)) < 5.6


def test_blots_at_different_places_do_not_support_each_other():
    robot = Robot()
    for ahead, left in [(4, 0), (7, 0.3), (5, -0.3), (8, 0), (4.1, 0.4), (6, -0.2)]:
        assert robot.look(see([(ahead, left, 0.14, 0, 0.14, TREE)])[0], at=STILL).free_distance > 18


def test_a_camera_does_not_erase_what_another_still_sees_or_saw_later():
    robot = Robot(cameras=2)
    robot.around.add("tf_static", transform(BAG, "base_link", "rear", (0, 0, HEIGHT), (-0.5, 0.5, -0.5, 0.5)))
    robot.look(see([(6, 0, 1, 0, 1, TREE)])[0], at=STILL)
    assert max(robot.look(CLEAR, at=STILL, camera=1).free_distance for _ in range(8)) < 5.6
    robot.stamp += 2 * SECOND
    robot.look(see([(6, 0, 1, 0, 1, TREE)])[0], at=STILL)
    robot.look(CLEAR, at=STILL)
    robot.stamp -= 2 * SECOND
    assert max(robot.look(CLEAR, camera=1).free_distance for _ in range(8)) < 5.6


@pytest.mark.parametrize("odometry", [True, False])
def test_unsafe_ground_is_remembered_too(odometry):
    robot = Robot(grid_memory=0.5)
    for x in np.r_[np.arange(0, 4.6, 0.15), [4.5] * 25]:
        update = robot.look(see(patches=[(6 - x, 6.6 - x, PAVEMENT)])[0], at=(x, 0, 0) if odometry else None)
    assert update.speed_limit < 0.3 and "'pavement'" in str(update.limit) and update.obstacles().size


def test_something_that_steps_in_under_the_view_stops_the_robot():
    robot = Robot()
    robot.look(CLEAR, at=STILL)
    update = robot.look(see([(1.5, 0, 0.5, 0, 1.7, TREE)])[0], at=STILL)
    assert update.free_distance == 0 and "foot is out of view" in str(update.limit)
    assert [robot.look(CLEAR, at=STILL) for _ in range(4)][-1].free_distance > 18


def test_only_a_short_stretch_is_assumed_and_the_status_says_when_more_is_hidden():
    high = Vehicle(Scene(), height=4.0, pitch=0, max_range=20).look()
    assert high.free_distance == 0 and "only from 7." in high.warnings[0]
    cropped = {"height": 1.4, "pitch": 0, "robot_front": 0.2}
    small, car = (Vehicle(Scene(), **cropped, robot_width=width).look() for width in (0.44, 1.8))
    assert small.free_distance == 0 and car.free_distance > 10
    assert Vehicle(Scene(), **cropped, robot_width=0.44, max_blind_distance=3).look().free_distance > 10
    mast = np.zeros(SIZE[::-1], bool)
    mast[145:, 150:170] = True
    masked = Robot().look(replace(sure(CLEAR), framing=Mounting(body=mast).framing(SIZE)))
    assert (
        masked.free_distance < 4.5
        and "self_mask" in masked.warnings[0]
        and along(masked.costmap, 5, 15) == {-1}
    )
    assert not Robot().look(CLEAR).warnings


def test_the_corridor_follows_the_turn():
    def free_after_a_bend(box, curvature):
        car = Vehicle(Scene())
        for _ in range(20):
            car.look()
            car.move(0.3, curvature)
        car.x = car.y = car.heading = 0
        car.odometry_error = (
            np.r_[np.sin(6 * curvature), 1 - np.cos(6 * curvature), 6 * curvature**2] / curvature
        )
        car.scene.boxes = [box]
        return car.look().free_distance

    ahead, in_the_bend = Box(7, label=TREE), Box(7, 2.0, label=TREE)
    assert free_after_a_bend(ahead, 1e-6) < 6.6 and free_after_a_bend(in_the_bend, 1e-6) > 11
    assert free_after_a_bend(ahead, 0.075) > 10 and free_after_a_bend(in_the_bend, 0.075) < 7


def test_an_obstacle_is_not_blamed_for_unseen_ground_well_before_it():
    robot, masked = Robot(), np.zeros(SIZE[::-1], bool)
    masked[150:175, 160:175] = True
    labels = see([(14, 0, 1, 0, 1, TREE)])[0]
    p = replace(sure(labels), framing=Mounting(body=masked).framing(SIZE))
    assert "'tree'" in str(Robot().look(labels).limit)
    assert str(robot.look(p).limit).startswith("ground that is not seen at 7.")


def test_many_small_jumps_do_not_multiply_the_obstacles():
    car = parked()
    count = car.update.obstacles().shape[1]
    for _ in range(10):
        car.odometry_error += (0.5, 0, 0)
        car.look(), car.look(), car.look()
    assert count < car.update.obstacles().shape[1] <= 11 * count
