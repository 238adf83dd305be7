import numpy as np
import pytest

from dbnn_ros.outputs.status import Status


def noisy(pictures, deviation=3):
    rng = np.random.default_rng(0)
    return [(rgb + rng.normal(0, deviation, rgb.shape)).clip(0, 255).astype(np.uint8) for rgb in pictures]


@pytest.mark.parametrize("buffers, deviation", [(1, 0), (1, 4), (2, 0), (3, 2)])
def test_a_frozen_picture_warns_or_is_an_error_until_it_moves(tiny, frames, buffers, deviation):
    for choice, level in (("warn", 1), ("error", 2), ("ignore", 0)):
        segmenter = tiny.fork(method="dnn", frozen_picture=choice)
        *_, last = map(segmenter.step, noisy((frames[:buffers] * 12)[:12], deviation))
        assert Status.of(last).level == level and (last.hazard.min() == 1) == (choice == "error")
        assert Status.of(segmenter.step(frames[6])).level == 0


def test_a_small_thing_that_moves_shows_that_the_camera_lives(tiny, frames):
    pictures, segmenter = noisy([frames[0]] * 20), tiny.fork(method="dnn")
    for index, rgb in enumerate(pictures):
        rgb[70:76, 20 + index : 24 + index] = 255
    assert not any(segmenter.step(rgb).frozen for rgb in pictures)
