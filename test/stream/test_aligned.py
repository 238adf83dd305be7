import math

import cv2
import numpy as np
import pytest
import torch

from dbnn_ros.posterior.weight_index import WeightIndex
from dbnn_ros.settings import Settings
from dbnn_ros.stream.aligned import AlignedDbnn
from dbnn_ros.stream.context import FrameContext
from dbnn_ros.stream.mixture import Passes


def texture(seed, width=400):
    noise = np.random.default_rng(seed).integers(0, 256, (18, width // 10, 3), np.uint8)
    return cv2.resize(noise, (width, 180), interpolation=cv2.INTER_CUBIC)


class Stream:
    """Aligned DBNN over a 'network' that labels each pixel by its strongest colour."""

    def __init__(self, **settings):
        self.dbnn, self.passes = AlignedDbnn(WeightIndex(8), Settings(y_size=6, **settings)), []

    def step(self, rgb):
        self.truth = (
            torch.from_numpy(cv2.resize(rgb, (60, 45), interpolation=cv2.INTER_AREA)).permute(2, 0, 1) / 20
        )
        self.passes.append(0)
        return self.dbnn.step(FrameContext(np.ascontiguousarray(rgb), self))

    device = torch.device("cpu")

    def prepare(self, rgb):
        return rgb

    def forward(self, prepared, sample):
        self.passes[-1] += 1
        return {"logits": self.truth, "red": self.truth[:1]}

    def agreement(self, mixture):
        return float((mixture.logits.argmax(0) == self.truth.argmax(0)).float().mean())


def test_mixture_matches_the_definitions():
    generator = torch.Generator().manual_seed(0)
    logits, weights = 3 * torch.randn(5, 4, 6, generator=generator), torch.rand(5, 6, generator=generator)
    mixer, members = Passes(), [{"logits": member, "score": member[:1]} for member in logits]
    mixer.add(members[:2], 2 * weights[:2])
    mixer.fade(0.5)
    mixer.add(members[2:], weights[2:])
    result, p, share = mixer.result(), logits.softmax(1), weights / weights.sum(0)
    mean = (p * share[:, None]).sum(0)
    information = torch.special.entr(mean).sum(0) - (torch.special.entr(p).sum(1) * share).sum(0)
    torch.testing.assert_close(result.logits.exp(), mean)
    torch.testing.assert_close(result.scores["score"], (logits[:, 0] * share).sum(0))
    torch.testing.assert_close(result.epistemic, information)
    torch.testing.assert_close(result.support, 1 / share.square().sum(0))


def test_two_sure_members_that_disagree_have_one_bit():
    mixer = Passes()
    mixer.add([{"logits": member} for member in 200 * torch.eye(2)])
    assert float(mixer.result().epistemic) == pytest.approx(math.log(2))


def test_history_follows_a_panning_camera_without_smear():
    scene, stream = texture(0), Stream()
    for shift in range(0, 48, 4):
        mixture = stream.step(scene[:, shift : shift + 240])
    assert stream.passes == [4] + [1] * 11
    assert stream.agreement(mixture) > 0.97
    assert mixture.support[:, :40].mean() > 3.5
    assert mixture.support[:, -1].mean() < 2, "what just came into view has no history"


def test_flow_carries_skipped_frames_and_skips_are_bounded():
    scene, stream = texture(1), Stream(pass_probability=0.01, max_skips=2)
    for shift in range(0, 52, 4):
        mixture = stream.step(scene[:, shift : shift + 240])
        assert stream.agreement(mixture) > 0.9
        assert (mixture.scores["red"] - stream.truth[0]).abs().median() < 0.15 * stream.truth.std()
    assert stream.passes == [4] + [0, 0, 1] * 4


def test_something_new_forces_a_pass_and_shows_at_once_with_little_support():
    scene, stream = texture(2, 240) // 4 + np.uint8([0, 120, 0]), Stream(pass_probability=0.01, max_skips=30)
    for _ in range(3):
        stream.step(scene)
    scene[80:112, 80:112] = (255, 40, 40)
    mixture = stream.step(scene)
    assert stream.passes == [4, 0, 0, 1]
    assert (mixture.logits.argmax(0)[21:27, 21:27] == 0).all()
    assert mixture.support[21:27, 21:27].max() < 1.1


def test_a_large_loss_of_history_runs_a_burst():
    scene, stream = texture(3, 240) // 2, Stream(burst_share=0.1, cut_share=0.9)
    stream.step(scene)
    scene[40:140, 60:160] = 255
    assert stream.step(scene).support[12:33, 17:38].min() > 3.9
    assert stream.passes == [4, 4]


def test_a_step_in_exposure_keeps_the_history():
    scene, stream = texture(4, 240) // 2 + 60, Stream()
    stream.step(scene)
    assert stream.step((scene * 1.2).astype(np.uint8)).support.mean() > 4


def foliage(zoom):
    """Fine, hard texture, which the camera drives into."""
    leaves = np.random.default_rng(5).integers(0, 2, (90, 120, 1), np.uint8) * np.uint8([90, 200, 60]) + 20
    matrix = cv2.getRotationMatrix2D((240, 180), 0, zoom)
    return cv2.warpAffine(cv2.resize(leaves, (480, 360), interpolation=cv2.INTER_CUBIC), matrix, (480, 360))


def test_foliage_at_speed_keeps_its_history_and_takes_one_pass():
    streams = Stream(), Stream(trust_contrast=0)
    for index in range(8):
        streams[1].dbnn._step._estimator.forget_flow()
        ours, fixed_scale = (stream.step(foliage(1.06**index)).support.mean() for stream in streams)
    assert streams[0].passes[2:] == [1] * 6
    assert ours > fixed_scale + 0.5


def test_a_steady_loss_of_history_stops_calling_for_bursts_but_a_larger_one_does():
    scene, stream = texture(6, 240) // 2, Stream(burst_share=0.1, cut_share=0.9)
    for index in range(10):
        scene[:, :28] = 255 * (index % 2)
        stream.step(scene)
    scene[:, :28], scene[:, 28:120] = 0, 255
    stream.step(scene)
    assert stream.passes[1] == 4 and stream.passes[6:] == [1, 1, 1, 1, 4]
