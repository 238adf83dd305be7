"""The GPU path on a simulated device: where tensors are, and how often a frame waits for them."""

import logging
import subprocess
import sys

import numpy as np
import pytest
import torch
from simulated_device import DEVICE, simulated_device
from support import TINY

from dbnn_ros import Segmenter
from dbnn_ros.backends import choose, devices
from dbnn_ros.io.model import load_model
from dbnn_ros.outputs.status import Status
from dbnn_ros.settings import PRESETS, Settings
from dbnn_ros.settings.specs import METHODS

MAPS = ("labels", "confidence", "entropy", "epistemic", "mask", "hazard", "novelty")


def test_the_simulation_catches_what_cuda_would():
    with simulated_device() as waits:
        there = torch.ones(3).to(DEVICE, non_blocking=True) * 2
        assert waits == ["upload"] and float(there.sum()) == 6 and len(waits) == 2
        with pytest.raises(AssertionError, match="mixes devices"):
            there + torch.ones(3)


@pytest.mark.parametrize("changes", [{"method": m} for m in ("dbnn-paper", "ema", "mu", "dnn")], ids=str)
def test_the_methods_with_no_flow_agree_with_the_cpu_and_wait_once_a_frame(novel, gpu, frames, changes):
    expected = list(map(novel.fork(**changes).step, frames[:5]))
    with simulated_device() as waits:
        segmenter = Segmenter.load(novel.engine.bundle.path, samples=8, **changes)
        assert segmenter.engine.backend.device == DEVICE
        for rgb, theirs in zip(frames, expected, strict=False):
            waits.clear()
            ours = segmenter.step(rgb)
            assert Status.of(ours).state == "ok", ours.detail
            for name in MAPS:
                assert np.isclose(getattr(ours, name), getattr(theirs, name), atol=1e-3).mean() > 0.99, name
            assert ours.resized((32, 24)).hazard.shape == (24, 32)
            assert len(waits) - waits.count("upload") == 1 or changes == {"method": "dbnn-paper"}, waits
        assert segmenter.execution == "torch, pass graph"


def test_fast_stays_on_a_gpu_unless_its_backend_is_named(gpu):
    assert choose.resolve(Settings.create("fast")) == ("auto", DEVICE)
    pytest.importorskip("onnxruntime")
    for named in ({"backend": PRESETS["fast"]["backend"]}, {"device": "cpu"}):
        assert choose.resolve(Settings.create("fast", **named)) == ("onnx-int8", torch.device("cpu"))


def test_auto_leaves_a_gpu_that_torch_has_no_kernels_for(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "fault_of", lambda device: "no kernel image is available")
    with caplog.at_level(logging.WARNING):
        assert devices._best_device.__wrapped__() == torch.device("cpu")
    assert "no kernel image" in caplog.text


def test_fit_runs_on_the_device_and_gives_the_cpus_posterior(gpu, dbnn, imported, folder):
    fit = ("fit", imported, folder, "--frames", 3, "--novelty-steps", 2, "--rank", 8)
    dbnn(*fit, "--device", "cpu")
    expected = load_model(imported).weight_source()
    with simulated_device() as waits:
        dbnn(*fit)
    found = load_model(imported)
    assert waits and found.scorers
    assert (found.weight_source().n, found.weight_source().tau) == pytest.approx(
        (expected.n, expected.tau), rel=0.02
    )


def test_the_gpu_command_needs_no_ros_and_no_readers_of_recordings():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(sys.argv[2:])); from dbnn_ros.bench.gpu import main;"
        "sys.exit(main(['--bundle', sys.argv[1], '--device', 'cpu', '--frames', '1']))"
    )
    absent = [
        "PIL",
        "yaml",
        "tqdm",
        "mcap",
        "rosbags",
        "zstandard",
        "onnx",
        "onnxruntime",
        "simplejpeg",
        "rclpy",
    ]
    done = subprocess.run([sys.executable, "-c", code, TINY, *absent], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("agrees") == len(METHODS) + 7 and "no GPU was checked" in done.stdout
