"""What must still hold after frames have been lost, and after a long wait."""

import numpy as np
import pytest
from simulator.scene import FAR, PERSON, ROAD, Box, Scene
from simulator.vehicle import Vehicle


def look(car, frames, fault=""):
    return [car.look(fault) for _ in range(frames)][-1]


def test_a_child_who_steps_in_during_a_gap_may_be_at_the_bumper():
    car = Vehicle(Scene(), 1.5, 0)
    look(car, 3), look(car, 5, "covered")
    car.scene.boxes.append(Box(1.9, 0, 0.5, 1.1, label=PERSON))
    assert look(car, 5).free_distance == 0


def test_one_wrong_frame_after_a_gap_frees_nobody():
    car = Vehicle(Scene([someone := Box(2.5, 0, 0.5, 1.7, label=PERSON)]))
    look(car, 5), look(car, 3, "covered")
    someone.label = ROAD
    assert car.look().free_distance < 2


@pytest.mark.parametrize("jump", [(-2.6, 0, 0), (0, 2, 0)])
def test_a_jump_of_odometry_during_a_gap_loses_no_obstacle(jump):
    car = Vehicle(Scene([Box(4, 0, 0.4, 0.2)]), 1.4, 0, sensors=["depth"])
    while car.x < 2.6:
        car.move(0.1), car.look()
    look(car, 5), look(car, 10, "covered")
    car.odometry_error = np.array(jump)
    assert look(car, 3).free_distance < 1


@pytest.mark.parametrize("sensor", ["depth", "lidar"])
def test_the_marks_do_not_grow_while_the_robot_waits_at_a_stair(sensor):
    car = Vehicle(Scene(ground=((-FAR, 0), (4, 0), (4.001, -1), (FAR, -1))), sensors=[sensor])
    first = look(car, 3).marked.size
    assert 0 < look(car, 20).marked.size <= 1.2 * first


def test_a_reset_does_not_lift_the_limit_of_a_robot_that_is_braking():
    car = Vehicle(Scene([Box(5, 0, 0.5, 1.7, label=PERSON)]))
    for _ in range(5):
        car.move(0.3), car.look()
    car.builder.reset()
    assert 0 < car.look().nav2_limit < 3
