"""The step that a GPU records, on a simulated device."""

import numpy as np
import pytest
import torch
from simulated_device import simulated_device
from support import SMALL
from torch._subclasses.fake_tensor import FakeTensorMode

from dbnn_ros import Segmenter
from dbnn_ros.images.pictures import encode
from dbnn_ros.images.street.scene import Street
from dbnn_ros.outputs.status import Status
from dbnn_ros.settings import Settings
from dbnn_ros.stream import device_step
from dbnn_ros.stream.fusion import History, fuse
from dbnn_ros.stream.kernels import compiled
from dbnn_ros.stream.lucas_kanade import lucas_kanade
from dbnn_ros.stream.pixel_maps import IMAGES


def on_device(novel, **settings):
    return Segmenter.load(novel.engine.bundle.path, samples=8, **settings)


def test_an_ordinary_frame_is_one_upload_one_download_and_one_wait(novel, gpu, frames, monkeypatch):
    with simulated_device() as log:
        monkeypatch.setattr(device_step, "wait_for", lambda device: log.append("wait"))
        segmenter = on_device(novel)
        for index, rgb in enumerate(frames[:4]):
            log.clear()
            p = segmenter.step(rgb)
            assert Status.of(p).state == "ok" and all(p.image(name).shape == SMALL[::-1] for name in IMAGES)
            assert index == 0 or log == ["upload", "download", "wait"]
        assert segmenter.execution == "torch, eager", "only CUDA can record"


def test_bursts_cuts_gaps_and_skips_are_those_of_the_host(novel, gpu, frames):
    other = Street(5, size=SMALL).render(3)[0]
    clip = [*zip(frames[:4], [0, 0.1, 0.2, 5], strict=True), (other, 5.1), (0 * other, 5.2), (other, 5.3)]
    for changes in ({}, {"pass_probability": 0.02, "max_skips": 1}, {"method": "du"}, {"y_size": 2}):
        host = novel.fork(**changes)
        expected = [host.step(*frame) for frame in clip]
        with simulated_device():
            segmenter = on_device(novel, **changes)
            found = [segmenter.step(*frame) for frame in clip]
        assert [(p.state, p.passes) for p in found] == [(p.state, p.passes) for p in expected]
        for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            gap = np.abs(ours.probabilities - theirs.probabilities).sum(axis=0).mean() / 2
            assert gap < (0.03 if index in (1, 2) else 1e-4), "the flows differ, and nothing else"


@pytest.mark.parametrize(
    "mounting", [{}, {"rotation": 90, "crop_left": 21, "crop_bottom": 9, "self_mask": 1}]
)
def test_the_images_from_the_device_are_those_that_the_host_would_make(
    novel, gpu, frames, tmp_path, mounting
):
    if mounting:
        (tmp_path / "m.png").write_bytes(
            encode(np.pad(np.full((20, 128), 255, np.uint8), ((76, 0), (0, 0))), ".png")
        )
        mounting = mounting | {"self_mask": str(tmp_path / "m.png")}
    with simulated_device():
        segmenter = on_device(novel, **mounting)
        segmenter.step(frames[0].repeat(2, 0).repeat(2, 1))
        segmenter.configure(min_confidence=0.9)
        p = segmenter.step(frames[1].repeat(2, 0).repeat(2, 1))
    assert p.passes == 1 and p._rendered and 0.05 < p.summary["unknown_share"] < 0.95
    host = type(p)(
        type(p.mixture)(*list(vars(p.mixture).values())[:4]),
        p.policy,
        p.size,
        p.working_size,
        1,
        framing=p.framing,
    )
    assert p.summary == pytest.approx(host.summary, abs=1e-3)
    for name in IMAGES:
        ours, theirs = p.image(name), host.image(name)
        assert ours.dtype == theirs.dtype and np.isclose(ours, theirs, atol=1e-3).mean() > 0.995, name


@pytest.mark.parametrize("passes", [0, 1, 4])
def test_fusion_keeps_its_shapes_and_reads_no_value(passes, monkeypatch):
    monkeypatch.setattr(compiled, "library", lambda: None)
    with FakeTensorMode():  # Its tensors have no values.
        member, settings = torch.empty(5, 9, 12), Settings(y_size=3)
        before = History.empty(member, settings)
        after, planes = fuse(before, [member] * passes, torch.empty(3, 9, 12), 4, settings)
    assert [t.shape for t in after.tensors()] == [t.shape for t in before.tensors()] and len(planes) == 7


def test_lucas_kanade_finds_a_shift():
    scene = torch.nn.functional.interpolate(255 * torch.rand(1, 3, 14, 20), (90, 140), mode="bicubic")
    flow = lucas_kanade(scene[..., 3:123], scene[..., :120], torch.zeros(1, 2, 90, 120))
    assert (flow[0, :, 10:-10, 10:-10].mean(dim=(1, 2)) * 60).tolist() == pytest.approx([3, 0], abs=0.1)
