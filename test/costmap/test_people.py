"""Things that move: tracks, predictions, leaders, and whoever is under the view."""

import numpy as np
import pytest
from simulator.scene import CAR, PERSON, WALL, Box, Scene
from simulator.sensors import UNNAMED
from simulator.vehicle import Vehicle

from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.data.recordings.bags import typestore
from dbnn_ros.outputs.registry import OUTPUTS
from dbnn_ros.outputs.top_down import top_down

RANGED = pytest.mark.parametrize("sensors", [["depth"], ["lidar"]])
ANY = pytest.mark.parametrize("sensors", [[], ["depth"], ["lidar"]])


def person(x, y=0.0, top=1.7):
    return Box(x, y, 0.5, top, label=PERSON)


def walk(car, box, velocity, frames, speed=0.0):
    """Each frame's update, while the box and the car move."""
    updates = []
    for _ in range(frames):
        box.x, box.y = box.x + velocity[0] * car.period, box.y + velocity[1] * car.period
        car.move(speed * car.period)
        updates.append(car.look())
    return updates


@ANY
def test_someone_about_to_cross_is_tracked_and_already_limits(sensors):
    car = Vehicle(Scene([walker := person(5, 2.8)]), sensors=sensors)
    update = walk(car, walker, (0, -1.2), 10, speed=1)[-1]
    (track,) = update.tracks()
    assert track.velocity == pytest.approx((0, -1.2), abs=0.3) and track.centre == pytest.approx(
        (4.1, 1.6), abs=0.3
    )
    assert update.free_distance < 3.6 and "moving at" in str(update.limit)
    assert walk(car, walker, (0, 0), 15)[-1].free_distance > 10, "someone who stands beside the way is passed"


@ANY
def test_someone_who_has_crossed_leaves_no_trail(sensors):
    car = Vehicle(Scene([walker := person(4, 2), Box(11, 0, 30, 4, label=WALL)]), sensors=sensors)
    update = walk(car, walker, (0, -1.3), 30)[-1]
    x, y, _ = update.obstacles()
    assert update.free_distance > 9 and not ((x < 9) & (abs(y) < 1)).any()


@RANGED
def test_a_leader_is_followed_more_closely_than_a_parked_car_is_neared(sensors):
    def free(speed):
        ahead = Box(14 if speed else 24, 0, 1.8, 1.5, 0.2, 4, CAR)
        car = Vehicle(Scene([ahead]), 1.6, sensors=sensors, max_range=40, robot_width=1.8)
        update = walk(car, ahead, (speed, 0), 10, speed=10)[-1]
        under = (np.array([ahead.x + 1, 0]) - update.costmap.origin) / update.costmap.resolution
        assert update.costmap.costs[int(under[1]), int(under[0])] != 0, "the road beneath it is not free"
        return update.free_distance

    assert free(0) == pytest.approx(13.4, abs=0.3)
    assert 16 < free(10) < 13.5 + 10**2 / (2 * 8), "no further than where it could stop"


@RANGED
def test_the_robot_stands_before_someone_who_approaches_arrives(sensors):
    def free(velocity):
        car = Vehicle(Scene([walker := person(8 - velocity)]), sensors=sensors)
        return walk(car, walker, (velocity, 0), 10, speed=2)[-1].free_distance

    assert free(-1.5) < free(0) - 1.5 * (0.3 + 2 / 2)


@ANY
def test_what_stands_beside_the_way_does_not_slow_a_robot_that_weaves(sensors):
    boxes = [
        Box(x, y, 0.8, 1.2, length=length) for x, y, length in ((5, 2, 3), (7, -1.8, 0.4), (10, 2.2, 0.5))
    ]
    car = Vehicle(Scene(boxes), sensors=sensors, mounting_error=2)
    for frame in range(30):
        car.move(0.15, 0.1 * np.cos(frame / 3))
        assert car.look().speed_limit > 1.5


@ANY
def test_a_child_who_walks_under_the_view_holds_the_robot_until_seen_to_leave(sensors):
    car = Vehicle(Scene([child := person(4, top=0.9)]), 1.5, 0, sensors=sensors, robot_front=0.3)
    walk(car, child, (-1.2, 0), 29)
    assert max(update.speed_limit for update in walk(car, child, (0, 0), 40)) == 0.01
    assert "foot is out of view" in str(car.update.limit) and car.update.limit.remembered
    walk(car, child, (1.2, 0), 35)
    assert walk(car, child, (0, 1.2), 25)[-1].free_distance > 10


def test_someone_whose_feet_are_under_the_view_may_be_at_the_bumper():
    update = Vehicle(Scene([person(1.0, 0.58)]), 1.4, 0).look()
    assert update.free_distance == 0 and "foot is out of view" in str(update.limit)


@pytest.mark.parametrize("odometry", [True, False])
def test_walls_whose_feet_are_under_the_view_do_not_hold_the_robot(odometry):
    walls = [Box(-2, side, 0.2, 2.5, length=40, label=WALL) for side in (-1.2, 1.2)]
    car = Vehicle(Scene(walls), 1.4, 0, odometry=odometry)
    for _ in range(10):
        assert car.look().free_distance > 10
        car.move(0.2)
    walls.append(person(car.x + 1.0, 0.62))
    assert car.look().free_distance == 0


def test_tracks_are_published_and_drawn():
    car = Vehicle(Scene([walker := person(5, 2.8)]), sensors=["depth"])
    still, moving = car.look(), walk(car, walker, (0, -1.2), 8)[-1]
    message = OUTPUTS["tracks"].build(BAG, BAG.header(0, "camera"), moving)
    data = typestore().serialize_cdr(message, message.__msgtype__)
    clear, box, arrow = typestore().deserialize_cdr(data, message.__msgtype__).markers
    assert clear.action == 3 and box.id == arrow.id and box.header.frame_id == "base_link"
    assert (box.pose.position.x, arrow.points[1].y) == pytest.approx((5.1, -1.2), abs=0.3)
    assert [(top_down(update) == (255, 255, 0)).all(axis=2).any() for update in (still, moving)] == [
        False,
        True,
    ]


def test_someone_who_stood_beside_the_way_excuses_nobody_who_steps_into_it():
    car = Vehicle(Scene([person(5, 1.1)]), 1.4, 0)
    while car.x < 3:
        car.move(0.1)
        assert car.look().free_distance > 10
    car.scene.boxes.append(person(car.x + 1.0, 0.5))
    assert car.look().free_distance == 0


def test_a_robot_that_has_stopped_in_a_bend_may_set_off_straight():
    car = Vehicle(Scene(), sensors=["depth"])
    for _ in range(30):
        car.move(0.1, 0.3)
        car.look()
    x, y = car.x + 2.5 * np.cos(car.heading), car.y + 2.5 * np.sin(car.heading)
    car.scene.boxes.append(Box(x, y, 0.1, 1.7, label=PERSON, yaw=car.heading))
    assert [car.look() for _ in range(40)][-1].free_distance < 2


@RANGED
def test_someone_who_walks_along_a_wall_is_tracked(sensors):
    walls = [Box(-2, side, 0.2, 2.5, length=40, label=WALL) for side in (-0.85, 0.85)]
    car = Vehicle(
        Scene([walker := person(6, 0.4), *walls]),
        0.6,
        sensors=sensors,
        robot_width=0.5,
        max_range=20,
        resolution=0.1,
    )
    tracks = walk(car, walker, (-1.2, 0), 20, speed=0.5)[-1].tracks()
    assert [track.velocity[0] for track in tracks if abs(track.centre[1] - 0.4) < 0.25] == [
        pytest.approx(-1.2, abs=0.3)
    ]


@RANGED
def test_someone_who_crosses_behind_a_screen_is_predicted(sensors):
    car = Vehicle(Scene([walker := person(6, 4.25), Box(4, 1.4, 0.8, 2.5, length=0.1)]), sensors=sensors)
    update = walk(car, walker, (0, -1.5), 17)[-1]
    assert not update.tracks() and update.limit.speed == pytest.approx(1.5, abs=0.4)
    assert update.limit.remembered and update.free_distance < 6
    assert walk(car, walker, (0, 0), 35)[-1].free_distance > 10, "the prediction ends"


def test_a_robot_does_not_brake_for_someone_who_will_cross_behind_it():
    def limit(ahead):
        car = Vehicle(Scene([walker := person(8 + ahead, 5.2)]), sensors=["lidar"], max_range=40)
        return walk(car, walker, (0, -1.5), 8, speed=10)[-1].speed_limit

    assert limit(3) > 10 > limit(25)


def test_someone_whose_place_is_known_excuses_nobody_who_steps_before_them():
    car = Vehicle(Scene([person(4)]), 1.5, 0, mounting_error=2)
    assert walk(car, car.scene.boxes[0], (0, 0), 28, speed=0.5)[-1].free_distance > 1
    car.scene.boxes.append(child := person(car.x + 1.2, 1.5, top=1.1))
    walk(car, child, (0, -1), 15)
    assert walk(car, child, (0, 0), 20)[-1].free_distance == 0


@pytest.mark.parametrize("start", [5, 5.06, 6])
def test_an_adult_who_walks_past_does_not_seem_to_sink(start):
    car = Vehicle(Scene([walker := person(start, 1.1)]), sensors=["depth"], mounting_error=2)
    assert walk(car, walker, (-1.2, 0), 90)[-1].free_distance > 10


def test_what_seemed_to_move_for_a_moment_is_not_predicted_for_long():
    car = Vehicle(Scene([walker := person(6, 3.7), Box(4, 1.4, 0.8, 2.5, length=0.1)]), sensors=["lidar"])
    assert walk(car, walker, (0, -1.5), 4)[-1].tracks()
    car.scene.boxes.remove(walker)
    assert not any(update.limit.speed for update in walk(car, walker, (0, 0), 30))


@pytest.mark.parametrize("sensors", [["depth"], ["lidar"]])
def test_walls_that_sweep_through_the_view_in_a_turn_do_not_come_at_the_robot(sensors):
    walls = [Box(1.7, 2.5, 3.0, 2.5, length=3, label=WALL), Box(-2, -1.5, 0.1, 2.5, length=9, label=WALL)]
    car = Vehicle(Scene(walls), 0.3, rate=5, sensors=sensors, resolution=0.05, max_range=8, robot_width=0.44)
    car.node.pipeline.segmenter.classes = UNNAMED
    for _ in range(14):
        car.move(0.08, 1.3)
        limit = car.look().limit
        assert not limit.speed and "out of view" not in str(limit)


@pytest.mark.parametrize(("label", "frames"), [(PERSON, range(3, 7)), (WALL, range(9, 14))])
def test_a_class_that_does_not_move_is_believed_to_later_but_not_never(label, frames):
    car = Vehicle(Scene([walker := Box(5, 2.5, 0.5, 1.7, label=label)]), sensors=["depth"])
    updates = walk(car, walker, (0, -1.2), 15)
    assert next(frame for frame, update in enumerate(updates) if update.tracks()) in frames


def test_a_person_gets_a_wider_berth_than_a_post_and_only_at_speed():
    def free(label, speed):
        car = Vehicle(Scene([thing := Box(9, 1.1, 0.5, 1.7, label=label)]), sensors=["depth"])
        return walk(car, thing, (0, 0), 8, speed)[-1].free_distance

    assert free(PERSON, 4) < 5.5 and free(WALL, 4) > 9 and free(PERSON, 0.5) > 9


def test_ground_above_the_horizon_brings_what_stands_on_it_nearer():
    ramp = ((-99, 0), (4, 0), (30, 3.9), (999, 3.9))
    car = Vehicle(Scene([Box(10, 0, 0.6, 2.7, label=PERSON)], ramp), max_range=30, mounting_error=2)
    assert [car.look() for _ in range(3)][-1].free_distance < 9.5


def test_the_camera_tracks_a_bus_that_crosses():
    bus = Box(20, 6, 9, 3, 0.2, 2.5, CAR)
    car = Vehicle(Scene([bus]), 1.6, max_range=40, robot_width=1.8)
    update = walk(car, bus, (0, -2), 10, speed=3)[-1]
    assert min(track.velocity[1] for track in update.tracks()) < -1
