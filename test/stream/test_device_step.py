"""The step that a GPU records, on a simulated device."""

import gc
import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from simulated_device import DEVICE, Graph, simulated_device
from support import SMALL
from torch._subclasses.fake_tensor import FakeTensorMode

from dbnn_ros import Segmenter
from dbnn_ros.backends.cuda_graph import record
from dbnn_ros.images.pictures import encode
from dbnn_ros.images.street.scene import Street
from dbnn_ros.outputs.status import Status
from dbnn_ros.settings import Settings
from dbnn_ros.stream.flow import ALIEN, LOST, PATCH, Motion, MotionEstimator
from dbnn_ros.stream.fusion import History, fuse
from dbnn_ros.stream.kernels import compiled
from dbnn_ros.stream.lucas_kanade import lucas_kanade, trust_in
from dbnn_ros.stream.pixel_maps import IMAGES


def on_device(novel, **settings):
    return Segmenter.load(novel.engine.bundle.path, samples=8, **settings)


def test_an_ordinary_frame_is_one_upload_one_download_and_one_wait(novel, gpu, frames):
    with simulated_device() as log:
        segmenter = on_device(novel)
        for index, rgb in enumerate(frames[:4]):
            log.clear()
            p = segmenter.step(rgb)
            assert Status.of(p).state == "ok" and all(p.image(name).shape == SMALL[::-1] for name in IMAGES)
            assert index < 2 or log == ["upload", "download", "wait"]
        assert segmenter.execution == "torch, step graph"


def test_only_what_was_read_from_the_last_frame_comes_down_and_at_the_working_size(novel, gpu, frames):
    large = [cv2.resize(rgb, (640, 480)) for rgb in frames]
    with simulated_device():
        segmenter, sizes, names = on_device(novel), [], []
        for rgb, read in zip(large, [["mask", "entropy"], ["hazard"], [], []], strict=False):
            p = segmenter.step(rgb)
            assert all(p.image(name).shape == (480, 640) for name in read)
            sizes.append(p.mixture.logits.untyped_storage().nbytes())
            names.append(set(p.mixture.rendered.images))
    assert names == [set(), {"mask", "entropy"}, {"hazard"}, set()]
    assert [(size - sizes[0]) / np.prod(SMALL) for size in sizes] == [0, 1 + 4, 1, 0]


def test_a_reset_keeps_the_graphs_and_gives_what_a_new_segmenter_gives(novel, gpu, frames):
    with simulated_device():
        segmenter = on_device(novel)
        first, made = [segmenter.step(rgb).probabilities for rgb in frames[:3]], Graph.made
        for _ in range(2):
            segmenter.reset()
            np.testing.assert_array_equal([segmenter.step(rgb).probabilities for rgb in frames[:3]], first)
    assert Graph.made == made


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("changes", [{"y_size": 2}, {"min_confidence": 0.9}, {"rotation": 180}, {}], ids=str)
def test_old_graphs_are_freed_without_the_garbage_collector(novel, gpu, frames, no_collector, changes):
    """With no change of a setting, the camera's size changes."""
    with simulated_device():
        segmenter = on_device(novel)
        shared = set(map(id, Graph.alive))
        kept = [segmenter.step(rgb) for rgb in frames[:2]]
        old = [weakref.ref(graph) for graph in Graph.alive if id(graph) not in shared]
        segmenter.configure(**changes)
        kept.append(segmenter.step(frames[2] if changes else frames[2].repeat(2, 0)))
        assert [graph() for graph in old] == [None, None] and all(p.state == "ok" for p in kept)
        del segmenter
        assert not Graph.alive


def test_the_garbage_collector_is_off_during_a_capture_and_on_after_a_failed_one(caplog):
    collects = []

    def function():
        collects.append(gc.isenabled())
        return float(torch.ones(1, device=DEVICE))

    with simulated_device():
        assert record(function, DEVICE) is None
    assert collects == [True, True, False] and gc.isenabled() and "not permitted" in caplog.text


@pytest.mark.parametrize("method", ["dbnn", "dnn"])
def test_a_failed_capture_falls_back_and_leaves_its_pool_to_torch(novel, gpu, frames, monkeypatch, method):
    """Torch releases the pool when it destroys the graph, and a second release aborts the process."""
    released = []
    monkeypatch.setattr(torch._C, "_cuda_releasePool", lambda *pool: released.append(pool), raising=False)

    def refuse(*_, **__):
        raise RuntimeError("out of memory")

    with simulated_device():
        expected = list(map(on_device(novel, method=method).step, frames[:3]))
        torch.cuda.graph = refuse
        segmenter = on_device(novel, method=method)
        for rgb, theirs in zip(frames, expected, strict=False):
            np.testing.assert_array_equal(segmenter.step(rgb).probabilities, theirs.probabilities)
    assert segmenter.execution == "torch, eager" and not released


class WithTheDevicesFlow(MotionEstimator):
    """``test_device_flow.py`` holds the two flows together. With this one, nothing else may differ."""

    def update(self, small, body=None):
        now = torch.from_numpy(small)[None].permute(0, 3, 1, 2).float()
        last, self._last = self._last, now
        if last is None:
            return None
        guess = torch.zeros_like(now[:, :2]) if self._last_flow is None else self._last_flow
        flow = lucas_kanade(now, last, guess)
        trust, inside = (values[0, 0].numpy() for values in trust_in(flow, now, last, self._settings))
        self._last_flow = flow if trust.mean() > 0.5 else None
        self._found = flow[0].permute(1, 2, 0).contiguous().numpy(), trust
        patches = np.lib.stride_tricks.sliding_window_view((trust < ALIEN) & inside, (PATCH, PATCH))
        return Motion((trust < LOST).mean(), patches.all(axis=(2, 3)).any())

    def flow_like(self, maps):
        planes = super().flow_like(maps)
        planes[2] = torch.nn.functional.adaptive_avg_pool2d(
            torch.tensor(self._found[1])[None], maps.shape[1:]
        )
        return planes


def test_bursts_cuts_gaps_and_skips_are_those_of_the_host(novel, gpu, frames, monkeypatch):
    monkeypatch.setattr("dbnn_ros.stream.aligned.MotionEstimator", WithTheDevicesFlow)
    other = Street(5, size=SMALL).render(3)[0]
    clip = [*zip(frames[:4], [0, 0.1, 0.2, 5], strict=True), (other, 5.1), (0 * other, 5.2), (other, 5.3)]
    for changes in ({}, {"pass_probability": 0.02, "max_skips": 1}, {"method": "du"}, {"y_size": 2}):
        host = novel.fork(**changes)
        expected = [host.step(*frame) for frame in clip]
        with simulated_device():
            segmenter = on_device(novel, **changes)
            found = [segmenter.step(*frame) for frame in clip]
        assert [(p.state, p.passes) for p in found] == [(p.state, p.passes) for p in expected]
        for ours, theirs in zip(found, expected, strict=True):
            gap = np.abs(ours.probabilities - theirs.probabilities).sum(axis=0).mean() / 2
            assert gap < 1e-4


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
        first = segmenter.step(frames[0].repeat(2, 0).repeat(2, 1))
        assert all(first.image(name).shape == (192, 256) for name in IMAGES)
        segmenter.configure(min_confidence=0.9)
        p = segmenter.step(frames[1].repeat(2, 0).repeat(2, 1))
    assert (
        p.passes == 1 and set(p._rendered.images) == set(IMAGES) and 0.05 < p.summary["unknown_share"] < 0.95
    )
    host = replace(p, mixture=replace(p.mixture, rendered=None))
    assert p.summary == pytest.approx(host.summary, abs=1e-3)
    for name in IMAGES:
        ours, theirs = p.image(name), host.image(name)
        assert ours.dtype == theirs.dtype and np.isclose(ours, theirs, atol=1e-3).mean() > 0.995, name
    muddy = np.arange(12).reshape(3, 4) == 5
    for ours, theirs in [
        (replace(p, obstructed=muddy), replace(host, obstructed=muddy)),
        *((p.resized(size), host.resized(size)) for size in [(512, 384), (32, 24)]),
    ]:
        assert ours.summary == pytest.approx(theirs.summary, abs=1e-3)
        for name in IMAGES:
            assert np.isclose(ours.image(name), theirs.image(name), atol=1e-3).mean() > 0.995, name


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
