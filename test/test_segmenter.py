import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from support import SMALL, TINY

from dbnn_ros import FrameError, Prediction, Segmenter, SettingError
from dbnn_ros.images.street.scene import Street
from dbnn_ros.settings import Settings
from dbnn_ros.settings.policy import Policy
from dbnn_ros.settings.specs import METHODS
from dbnn_ros.stream.mixture import Mixture


def run(segmenter, frames):
    return [segmenter.step(rgb, index / 15) for index, rgb in enumerate(frames)]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [SMALL, (333, 97), (50, 40)])
def test_results_are_consistent_at_any_size(tiny, frames, method, size):
    p = run(tiny.fork(method=method, search="hashed"), [cv2.resize(rgb, size) for rgb in frames[:4]])[-1]
    assert p.state == "ok"
    assert (p.labels.dtype, p.labels.shape) == (np.uint8, size[::-1])
    assert (p.probabilities.dtype, p.probabilities.shape) == (np.float32, (11, *size[::-1]))
    for values in (p.confidence, p.entropy, p.epistemic, p.support, p.hazard):
        assert (values.dtype, values.shape) == (np.float32, size[::-1])
    np.testing.assert_allclose(p.probabilities.sum(0), 1, atol=1e-5)
    assert np.array_equal(p.labels, p.probabilities.argmax(0))
    np.testing.assert_allclose(p.confidence, p.probabilities.max(0), atol=1e-6)
    np.testing.assert_allclose(p.entropy, -(p.probabilities * np.log(p.probabilities)).sum(0), atol=1e-5)
    assert (p.epistemic.max() > 0) == (method not in ("dnn", "du"))


def test_epistemic_is_the_mutual_information_of_the_samples(tiny, frames):
    backend = tiny.engine.backend
    members = torch.stack([backend.forward(backend.prepare(frames[0]), i)["logits"] for i in range(8)])
    p = members.double().softmax(1)
    information = torch.special.entr(p.mean(0)).sum(0) - torch.special.entr(p).sum(1).mean(0)
    expected = torch.nn.functional.interpolate(information[None, None], SMALL[::-1], mode="bilinear")[0, 0]
    found = tiny.fork(method="mu", temperature=1).step(frames[0]).epistemic
    assert expected.mean() > 1e-3
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_threads_0_undoes_an_earlier_limit():
    Segmenter.load(TINY, method="dnn", backend="torch")
    before = torch.get_num_threads(), cv2.getNumThreads()
    Segmenter.load(TINY, method="dnn", backend="torch", threads=7)
    assert (torch.get_num_threads(), cv2.getNumThreads()) == (7, 7)
    Segmenter.load(TINY, method="dnn", backend="torch")
    assert (torch.get_num_threads(), cv2.getNumThreads()) == before


@pytest.mark.parametrize(
    "method, passes",
    [("dbnn", [4, 1, 1]), ("ema", [4, 1, 1]), ("du", [1] * 3), ("mu", [8] * 3), ("dnn", [1] * 3)],
)
def test_passes_a_frame(tiny, frames, method, passes):
    assert [p.passes for p in run(tiny.fork(method=method), frames[:3])] == passes


@pytest.mark.parametrize("method", METHODS)
def test_results_stay_right_after_later_steps_and_repeat_after_a_reset(tiny, frames, method):
    segmenter, buffer, late = tiny.fork(method=method), frames[0].copy(), []
    for index, rgb in enumerate(frames):
        buffer[:] = rgb
        late.append(segmenter.step(buffer, index / 15))
    segmenter.reset()
    for index, (rgb, old) in enumerate(zip(frames, late, strict=True)):
        now = segmenter.step(rgb, index / 15)
        assert np.array_equal(now.probabilities, old.probabilities)
        assert np.array_equal(now.epistemic, old.epistemic)


def test_the_seed_decides_the_weight_set(tiny, frames):
    same, other = (Segmenter.load(TINY, backend="torch", device="cpu", samples=8, seed=s) for s in (0, 1))
    expected = tiny.fork().step(frames[0]).epistemic
    assert np.array_equal(same.step(frames[0]).epistemic, expected)
    assert not np.allclose(other.step(frames[0]).epistemic, expected)


@pytest.mark.parametrize("stamp, passes", [(9.0, 4), (10.6, 4), (10.0, 1), (10.5, 1), (None, 1)])
def test_jumps_in_time_reset_and_equal_stamps_do_not(tiny, frames, stamp, passes):
    segmenter = tiny.fork()
    segmenter.step(frames[0], 10.0)
    assert segmenter.step(frames[1], stamp).passes == passes


def test_mud_on_a_standing_robots_lens_outlasts_a_gap_and_a_change_of_the_stream(tiny):
    street, segmenter = Street(size=(240, 180)), tiny.fork(lens_network=False)
    clip = [street.render(3 * index)[0] for index in range(14)]
    for rgb in clip:
        rgb[100:, 60:170] = (70, 60, 50)
    assert run(segmenter, clip)[-1].hazard[130:, 90:140].min() == 1
    segmenter.configure(y_size=3)
    assert segmenter.step(clip[-1], 60.0).blind[130:, 90:140].all()
    segmenter.reset()
    assert segmenter.step(clip[-1], 61.0).blind is None


def test_skipped_frames_bridge_a_gap_and_a_new_size_resets(tiny, frames):
    segmenter = tiny.fork()
    segmenter.step(frames[0], 0.0)
    segmenter.skip(0.4)
    assert segmenter.step(frames[1], 0.8).passes == 1
    assert segmenter.step(cv2.resize(frames[1], (256, 192)), 0.9).passes == 4


def test_nothing_of_the_old_scene_survives_a_cut(tiny, frames):
    segmenter, other = tiny.fork(), Street(5, size=SMALL).render(3)[0]
    run(segmenter, frames)
    assert np.array_equal(segmenter.step(other).probabilities, tiny.fork().step(other).probabilities)


def test_bursts_are_short_while_frames_are_being_dropped(tiny, frames):
    segmenter, other = tiny.fork(), Street(5, size=SMALL).render(3)[0]
    assert [segmenter.step(rgb).passes for rgb in (frames[0], other)] == [4, 4]
    segmenter.skip(None)
    hurried = segmenter.step(frames[0])
    assert hurried.passes == 2 and hurried.support.min() == pytest.approx(2) and hurried.epistemic.any()
    assert segmenter.step(frames[1]).passes == 1
    assert segmenter.step(other, 1.0).passes == 4
    segmenter.skip(0.0)  # The clock rewinds.
    assert segmenter.step(other, 0.1).passes == 4


class Breakable:
    def __init__(self, backend):
        self.backend, self.device, self.prepare, self.fault = backend, backend.device, backend.prepare, None

    def forward(self, prepared, sample):
        if self.fault == "failed":
            raise torch.OutOfMemoryError("no room")
        maps = self.backend.forward(prepared, sample)
        if self.fault == "nan":
            maps["logits"][2, 3, 4] = math.nan
        return maps


@pytest.mark.parametrize("method", ["dbnn", "ema", "mu", "dnn"])
@pytest.mark.parametrize("state", ["covered", "saturated", "nan", "failed"])
def test_a_fault_never_looks_like_confidence_and_clears(tiny, frames, method, state):
    backend = Breakable(tiny.engine.backend)
    segmenter = Segmenter(replace(tiny.engine, backend=backend), tiny.settings.changed(method=method))
    segmenter.step(frames[0])
    backend.fault = state
    level = {"covered": 20, "saturated": 255}.get(state)
    p = segmenter.step(frames[1] if level is None else np.full_like(frames[1], level))
    assert p.state == state and p.detail
    for result in (p, p.resized((16, 12))):
        assert (result.mask == 11).all() and (result.labels == 11).all() and (result.hazard == 1).all()
        assert not result.confidence.any() and not result.support.any()
        np.testing.assert_allclose(result.epistemic, math.log(11), rtol=1e-6)
    backend.fault = None
    fresh = tiny.fork(method=method).step(frames[2])
    assert np.array_equal(segmenter.step(frames[2]).probabilities, fresh.probabilities)


@pytest.mark.parametrize(
    "frame", [None, np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8)]
)
def test_a_bad_frame_is_refused_and_the_state_is_kept(tiny, frames, frame):
    segmenter = tiny.fork()
    segmenter.step(frames[0])
    with pytest.raises(FrameError, match="uint8|empty"):
        segmenter.step(frame)
    assert segmenter.step(frames[1]).passes == 1


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (1, 700), (3000, 3)])
def test_odd_sizes_and_views_give_a_result(tiny, size):
    rgb = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)[:, ::-1, ::-1]
    assert tiny.fork().step(rgb).mask.shape == size


def test_mask_and_hazard_follow_the_thresholds(tiny, frames):
    limits = {"min_confidence": 0.6, "max_epistemic": 0.02, "min_support": 2.5}
    p = run(tiny.fork(safe_classes=["Road", "pavement"], **limits), frames)[-1]
    reasons = [p.confidence < 0.6, p.epistemic > 0.02, p.support < 2.5 - 1e-4]
    unknown = np.any(reasons, axis=0)
    assert all(reason.any() for reason in reasons) and not unknown.all()
    assert np.array_equal(p.mask, np.where(unknown, 11, p.labels))
    assert np.array_equal(p.mask_confidence, np.where(unknown, 1, p.confidence))
    np.testing.assert_allclose(p.hazard, np.where(unknown, 1, 1 - p.probabilities[3:5].sum(0)), atol=1e-6)


@pytest.mark.parametrize("safe", [(0,), ()])
def test_a_thin_pole_survives_shrinking(safe):
    logits = torch.zeros(2, 60, 80)
    logits[0], logits[1, :, 33] = 5, 10
    p = Prediction(
        Mixture.single({"logits": logits}), Policy(1, 0, 1, 0, safe), (80, 60), (80, 60), 1
    ).resized((10, 6))
    assert p.mask.tolist() == [[0, 0, 0, 0, 1, 0, 0, 0, 0, 0]] * 6
    assert (p.hazard[:, 4] > 0.99).all()


def test_configure_is_all_or_nothing_and_thresholds_keep_the_state(tiny, frames):
    segmenter = tiny.fork()
    segmenter.step(frames[0])
    for bad in ({"y_size": 0}, {"safe_classes": ["lava"]}, {"seed": 4}):
        with pytest.raises(SettingError):
            segmenter.configure(burst=2, **bad)
    segmenter.configure(min_confidence=0.9)
    assert (segmenter.step(frames[1]).passes, segmenter.policy.min_confidence) == (1, 0.9)
    segmenter.configure(burst=2)
    assert segmenter.step(frames[2]).passes == 2


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"max_gaps": 1}, "did you mean 'max_gap'"),
        ({"method": "magic"}, "one of dbnn, dbnn-paper"),
        ({"preset": "turbo"}, "fast, accurate"),
        ({"z_decay": 0}, "z_decay must be a number from"),
        ({"max_gap": math.nan}, "max_gap must be"),
        ({"samples": 2.5}, "whole number"),
        ({"samples": True}, "whole number"),
        ({"device": "gpu"}, "auto, cpu, cuda"),
        ({"device": "cuda:99"}, "CUDA devices"),
        ({"safe_classes": ["raod"]}, "did you mean 'road'"),
        ({"network_width": 64}, "both"),
    ],
)
def test_a_bad_setting_names_its_cause(settings, words):
    with pytest.raises(SettingError, match=words):
        Segmenter.load(TINY, **settings)


def test_settings_as_people_type_them():
    typed = Settings.create("FAST", max_gap=5, trust_scale="1e1", y_size=3.0, method=" MU", device="CPU")
    assert typed == Settings.create(
        "fast", max_gap=5.0, trust_scale=10.0, y_size=3, method="mu", device="cpu"
    )
    assert (typed.backend, typed.y_size) == ("onnx-int8", 3)


@pytest.mark.parametrize(
    "changes", [{"method": "du"}, {"y_size": 1}, {"burst": 1}, {"method": "ema", "ema_decay": 0}], ids=str
)
def test_no_more_support_is_asked_for_than_a_method_can_reach(tiny, frames, changes):
    for p in run(tiny.fork(**changes), frames[:3]):
        assert p.summary["unknown_share"] < 0.5 and (p.mask != p.unknown_id).mean() > 0.5


def test_a_burst_is_honoured_beyond_the_historys_size(tiny, frames):
    first, second = run(tiny.fork(burst=8), frames[:2])
    assert (first.passes, second.passes) == (8, 1)
    assert first.support.min() == pytest.approx(8) and second.support.max() <= 4.001


def test_a_named_backend_comes_before_the_presets():
    assert Segmenter.load(TINY, preset="fast", backend="auto", samples=2).settings.backend == "auto"


def test_the_status_describes_the_mask_that_is_published(tiny, frames):
    p = tiny.fork().step(frames[0])
    assert p.summary["unknown_share"] < (small := p.resized((16, 12))).summary["unknown_share"]
    assert small.summary["unknown_share"] == pytest.approx((small.mask == small.unknown_id).mean())
