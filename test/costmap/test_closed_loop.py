"""Over random mountings, obstacles, noise and faults, a vehicle that obeys the limit is safe and gets on."""

import os

import numpy as np
import pytest
from simulator import Box, Scene, Vehicle
from world import ROAD

SEEDS = range(int(os.environ.get("DBNN_TEST_SEEDS", "14")))
KINDS = ("box", "low box", "pole", "unlabelled", "overhang", "drop", "ring")


def vehicle(random, scene, sensors, **options):
    height = random.uniform(0.4, 1.8)
    result = Vehicle(
        scene,
        height,
        pitch=random.uniform(0, 14) + 4 * height,
        rate=random.choice([5, 10, 20]),
        sensors=sensors,
        seed=random.integers(1000),
        max_speed=random.uniform(1.5, 5),
        resolution=random.choice([0.1, 0.2]),
        deceleration=random.uniform(2, 4),
        **options,
    )
    result.noise = random.uniform(0, 0.01)
    return result


def any_fault(random, car):
    """About one a second."""
    if random.random() > car.period:
        return ""
    fault = random.choice(["covered", "late", "blot", "dead", "jump"])
    if fault == "jump":
        car.odometry_error += random.choice([-1, 1], 3) * random.uniform((1, 1, 0), (50, 50, 3))
    return fault


@pytest.mark.parametrize("seed", SEEDS)
def test_it_never_touches_what_a_sensor_saw(seed):
    random, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    x, y, ranging = random.uniform(6, 9), random.uniform(-0.4, 0.4), [random.choice(["depth", "lidar"])]
    scene, sensors = {
        "box": (
            Scene([Box(x, y, random.uniform(0.3, 2), random.uniform(0.3, 2))]),
            random.choice(["", *ranging]),
        ),
        "low box": (
            Scene([Box(x, y, random.uniform(0.15, 0.4), random.uniform(0.12, 0.2))]),
            random.choice(["", *ranging]),
        ),
        "pole": (Scene([Box(x, y, 0.06, 2, length=0.06)]), []),
        "unlabelled": (Scene([Box(x, y, top=random.uniform(0.35, 1), label=ROAD)]), ranging),
        "overhang": (Scene([Box(x, 0, 6, (z := random.uniform(0.8, 1.6)) + 0.2, z, 0.2)]), ranging),
        "drop": (Scene(edge=x, drop=random.uniform(0.4, 2)), ranging),
        "ring": (Scene([Box(x, y, top=0.3, label=ROAD), Box(20, 0, 40, 3)]), ["ring"]),
    }[kind]
    car = vehicle(random, scene, sensors, odometry=kind != "box" or random.random() < 0.5, grid_memory=1)
    stood = 0.0
    while stood < 1.5 and car.stamp < 130e9:
        car.obey(any_fault(random, car))
        stood = stood + car.period if car.speed < 0.05 else 0
        assert car.front < x - 0.3, f"{kind}: {car.update.limit}"
    assert stood >= 1.5 and car.front > x - (2.2 if car.odometry and kind != "drop" else 4.5), (
        car.update.limit
    )


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_it_reaches_the_end_of_a_clear_road_at_speed(seed):
    random = np.random.default_rng(seed)
    walls = [Box(-5, side * random.uniform(1.3, 3), 0.4, 1.5, length=80) for side in (-1, 1)]
    sensors = [[], ["depth"], ["lidar"], ["depth", "lidar"], ["ring"]][seed % 5]
    car = vehicle(random, Scene(walls), sensors, odometry=random.random() < 0.8)
    while car.x < 10:
        update = car.obey(
            random.choice(["", "blot", "dead"], p=[1 - car.period, car.period / 2, car.period / 2])
        )
        assert update.speed_limit == car.settings.max_speed, update.limit
