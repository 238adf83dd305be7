"""The GPU's flow against the CPU's, and against the true flow of a robot that turns on the spot."""

import cv2
import numpy as np
import pytest
import torch
from simulated_device import simulated_device
from support import TINY

from dbnn_ros import Segmenter
from dbnn_ros.images.street.scene import Street
from dbnn_ros.settings import Settings
from dbnn_ros.stream.flow import MotionEstimator, working_picture
from dbnn_ros.stream.lucas_kanade import lucas_kanade

WIDTH, HEIGHT, FOCAL = 480, 360, 343
"""A field of view of 70 degrees, in which the sides move half as fast again as the middle."""
TURNS = {
    "from a standing start": [0, 0] + [0.1] * 6 + [0, 0],
    "to the left": [0] + [-0.1] * 6,
    "speeding up and turning back": [0, 0.025, 0.05, 0.075, 0.1, 0.05, 0, -0.05, -0.1],
}
"""How far the middle of the picture moves in each frame, as a share of the width."""
each_turn = pytest.mark.parametrize("turn", TURNS.values(), ids=TURNS)


@pytest.fixture(scope="module")
def panorama():
    return np.hstack([Street(seed).render(40)[0] for seed in (0, 1, 2)])


def turning(panorama, turn):
    x, y = np.meshgrid(np.arange(WIDTH) - WIDTH / 2 + 0.5, np.arange(HEIGHT) - HEIGHT / 2 + 0.5)
    columns, rows = FOCAL * np.arctan2(x, FOCAL) + 720, y * FOCAL / np.hypot(x, FOCAL) + HEIGHT / 2
    return [
        cv2.remap(panorama, np.float32(columns + WIDTH * pan), np.float32(rows), cv2.INTER_LINEAR)
        for pan in np.cumsum(turn)
    ]


def true_flow(pan):
    """In pixels of the working picture, 2×90×120."""
    x, y = np.meshgrid(np.arange(120) - 59.5, np.arange(90) - 44.5)
    focal = FOCAL / 4
    before = focal * np.tan(np.arctan2(x, focal) + pan * WIDTH / FOCAL)
    return np.stack([before - x, y * np.hypot(before, focal) / np.hypot(x, focal) - y])


def planes(small):
    return torch.from_numpy(small)[None].permute(0, 3, 1, 2).float()


def mean_errors(clip, turn):
    """The end-point error of each frame's flow in working pixels, on the device and on the host."""
    host, flow, pixels = MotionEstimator(Settings()), torch.zeros(1, 2, 90, 120), np.array([[[60]], [[45]]])
    host.update(clip[0])
    errors = []
    for last, now, pan in zip(clip, clip[1:], turn[1:], strict=False):
        host.update(now)
        flow, truth = lucas_kanade(planes(now), planes(last), flow), true_flow(pan)
        seen = np.abs(truth[0] + np.arange(120) - 59.5) < 60
        both = flow[0], host.flow_like(flow[0])[:2]
        errors.append([np.hypot(*(found.numpy() * pixels - truth))[seen].mean() for found in both])
    return np.array(errors).T


@each_turn
def test_the_flow_of_a_turn_is_as_near_the_truth_as_the_hosts(panorama, turn):
    """The picture moves by 12 working pixels or more."""
    ours, theirs = mean_errors([working_picture(rgb) for rgb in turning(panorama, turn)], turn)
    assert ours.max() < 0.5 and ours.mean() < theirs.mean() + 0.05


@each_turn
def test_a_turn_keeps_its_history_as_on_the_host(tiny, gpu, panorama, turn):
    clip = turning(panorama, turn)
    expected = list(map(tiny.fork().step, clip))
    with simulated_device():
        found = list(map(Segmenter.load(TINY, samples=8).step, clip))
    assert [p.passes for p in found] == [p.passes for p in expected] == [4] + [1] * (len(turn) - 1)
    gaps = []
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.support.mean() == pytest.approx(theirs.support.mean(), rel=0.05)
        assert (ours.labels == theirs.labels).mean() > 0.99
        gaps.append(np.abs(ours.probabilities - theirs.probabilities).sum(axis=0).mean() / 2)
    assert np.mean(gaps) < 0.008


@pytest.mark.parametrize("side", [4, 12, 1000])
def test_a_standing_robots_flow_is_as_still_as_the_hosts_on_tiles_and_on_a_plain_floor(side):
    x, y = np.meshgrid(np.arange(120) // side, np.arange(90) // side)
    noise = np.random.default_rng(0).normal(0, 1.5, (12, 90, 120, 3))
    ours, theirs = mean_errors(np.uint8(100 + 60 * ((x + y) % 2)[..., None] + noise), [0] * 12)
    assert ours.mean() < theirs.mean() + 0.05
