"""A camera alone drives up to something novel. A stain must not stop it, and whatever stands up must."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from simulator.scene import ROAD, SKY, Box, Scene, pose
from simulator.sensors import OPTICAL, Node, Rig, predicted
from world import SIZE, K, intrinsics

from dbnn_ros.pipeline import CameraFrame
from dbnn_ros.settings.geometry import GeometrySettings

RAYS = np.linalg.solve(K, np.stack([*np.meshgrid(*map(np.arange, SIZE)), np.ones(SIZE[::-1])]).reshape(3, -1))


def is_held(seed, steps, grain=None, is_pit=False):
    """Whether a random robot is stopped by a novel box that is so many times ``obstacle_height`` high."""
    random = np.random.default_rng(seed)
    height = 0.3 * 5.5 ** random.random()
    step, speed = height * random.uniform(0.1, 0.17), height * random.uniform(1, 4)
    settings = GeometrySettings(
        robot_width=1.2 * height,
        robot_front=0,
        obstacle_height=step,
        resolution=height / 8,
        max_range=14 * height,
    )
    rig = Rig(pose(z=height, pitch=np.radians(random.uniform(0, 12))))
    error = pose(0, 0, 0, *np.radians(random.uniform(-1.2, 1.2, 3)))
    width, length = height * random.uniform(0.2, 0.6, 2) * (1 + 2 * is_pit)
    scene = Scene([Box(9 * height, height * random.uniform(-0.3, 0.3), width, steps * step, 0, length, ROAD)])
    texture = cv2.GaussianBlur(random.standard_normal((256, 256), np.float32), (0, 0), 2) * 7
    grains = random.uniform(4, 15) if grain is None else grain, random.uniform(0, 15) * random.integers(2)
    contrast = random.choice([-1, 1]) * random.uniform(10, 70)
    node = Node(rig, settings)
    node.sensors.intrinsics = intrinsics()
    for index, x in enumerate(np.arange(0, 8 * height, speed / 10)):
        stamp, camera = (
            10**11 + index * 10**8,
            pose(x, pitch=random.normal(0, 0.002)) @ rig.camera @ error @ OPTICAL,
        )
        reach, labels, struck = scene.cast(camera[:3, 3], camera[:3, :3] @ RAYS)
        ahead, left, up = (camera[:3, 3:] + camera[:3, :3] @ RAYS * reach.clip(0, 99)).reshape(3, *SIZE[::-1])
        labels, is_box = labels.reshape(up.shape), struck.reshape(up.shape) == 0
        places = np.float32(np.dstack([ahead + up, left]) * 40 / height % 255)
        grey = 120 + cv2.remap(texture, places, None, cv2.INTER_LINEAR) * np.where(is_box, *grains[::-1])
        grey = cv2.GaussianBlur(
            np.where(is_box & is_pit, 10, grey + contrast * is_box), (0, 0), 0.7
        ) + random.normal(0, 1, up.shape)
        p = predicted(np.where(labels == SKY, SKY, ROAD))
        novelty = torch.from_numpy(np.where(is_box, 9, -9).astype("f4"))
        p = replace(
            p,
            mixture=replace(p.mixture, scores={"novelty": novelty}),
            policy=replace(p.policy, max_novelty=0.5),
        )
        node.hear_odometry(stamp, pose(x))
        frame = CameraFrame(np.uint8(np.dstack([grey.clip(0, 255)] * 3)), stamp, "camera", node.sensors)
        update = node.pipeline.locate(frame, p).costmap
    return update.free_distance < 9.6 * height - x + length


def test_most_stains_are_driven_over():
    assert sum(is_held(seed, 0.01) for seed in range(10)) <= 3


@pytest.mark.parametrize("steps", [1, 2, 6])
def test_what_is_as_high_as_obstacle_height_stays_an_obstacle(steps):
    assert all(is_held(seed, steps) for seed in range(6))


def test_ground_with_no_texture_measures_nothing():
    assert all(is_held(seed, 0.01, grain=0) for seed in range(3))


def test_a_dark_pit_whose_rim_is_level_stays_an_obstacle():
    assert all(is_held(seed, 0.01, is_pit=True) for seed in range(4))
