import cv2
import numpy as np
import pytest

from dbnn_ros.health.lens import lens_fault


@pytest.mark.parametrize("level, noise", [(0, 0), (8, 3), (25, 12), (128, 0), (128, 5)])
def test_a_covered_lens_is_found_under_noise_and_shading(level, noise):
    shading = np.linspace(0.7, 1.3, 480)[None, :, None]
    frame = level * shading + np.random.default_rng(0).normal(0, noise, (360, 480, 1)) * np.ones(3)
    assert lens_fault(frame.clip(0, 255).astype(np.uint8), 1.5) == "covered"


def test_a_burnt_in_clock_and_black_bars_do_not_hide_a_cover(frames):
    grey, scene = np.full((360, 480, 3), 90, np.uint8), cv2.resize(frames[0], (480, 360))
    assert (
        lens_fault(cv2.putText(grey.copy(), "2026-01-01 12:00", (8, 24), 0, 0.6, (255,) * 3), 1.5)
        == "covered"
    )
    for picture in (grey, scene):
        picture[:45] = picture[-45:] = 0
    assert (lens_fault(grey, 1.5), lens_fault(scene, 1.5)) == ("covered", None)
    scene[:, :430] = 0
    assert lens_fault(scene, 1.5) == "covered"


def test_dusk_and_fog_are_no_faults_but_dazzle_is(frames):
    frame = cv2.resize(frames[0], (480, 360))
    assert lens_fault((frame * 0.1).astype(np.uint8), 1.5) is None
    assert lens_fault((frame * 0.12 + 180).astype(np.uint8), 1.5) is None
    assert lens_fault((frame * 8.0).clip(0, 255).astype(np.uint8), 1.5) == "saturated"
    assert lens_fault(frame * 0, 0) is None


def test_one_lit_row_of_a_tiny_frame_is_a_covered_lens():
    frame = np.zeros((32, 32, 3), np.uint8)
    frame[8] = 200
    assert lens_fault(frame, 1.5) == "covered"


@pytest.mark.parametrize("grain, channels", [(1, 3), (1, 1), (2, 3), (3, 1)])
def test_pure_noise_is_a_fault_but_a_noisy_scene_is_not(frames, grain, channels):
    noise = np.random.default_rng(0).uniform(0, 255, (360 // grain, 480 // grain, channels)) * np.ones(3)
    noise = cv2.resize(noise, (480, 360), interpolation=cv2.INTER_NEAREST)
    assert lens_fault(noise.astype(np.uint8), 1.5) == "noise"
    assert lens_fault(np.uint8(0.7 * cv2.resize(frames[0], (480, 360)) + 0.3 * noise), 1.5) is None


def test_the_robots_body_is_no_detail_behind_a_cover(frames):
    frame, body = cv2.resize(frames[0], (480, 360)), np.zeros((90, 120), bool)
    frame[180:], body[:45] = 70, True
    assert (lens_fault(frame, 1.5), lens_fault(frame, 1.5, body)) == (None, "covered")
