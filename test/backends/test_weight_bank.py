"""What samples share: their backbone in time, and their centre in memory."""

import shutil
from unittest.mock import Mock

import pytest
import torch
from support import TINY, write_folder

from dbnn_ros import Segmenter, SettingError, engine
from dbnn_ros.cli import main
from dbnn_ros.io.model import load_model
from dbnn_ros.model.networks.graph import Graph
from dbnn_ros.posterior.forward import run_sample
from dbnn_ros.posterior.sources import WeightSample
from dbnn_ros.posterior.variance import VARIANCE, LastLayerVariance
from dbnn_ros.settings import Settings


@pytest.fixture(scope="module")
def whole(tmp_path_factory, drive):
    """With novelty, and a posterior on every layer."""
    place = tmp_path_factory.mktemp("whole")
    path, folder = (
        shutil.copytree(TINY, place / "bundle"),
        write_folder(place / "drive", drive[:3], labels=False),
    )
    assert main(["fit", str(path), str(folder), "--keep-mean", "--novelty-steps", "2", "--rank", "16"]) == 0
    return Segmenter.load(path, backend="torch", device="cpu", samples=8)


@pytest.mark.parametrize("backend, kind", [("torch", "TorchBackend"), ("onnx", "OnnxBackend")])
def test_a_pass_has_exactly_its_samples_weights(whole, frames, backend, kind):
    if backend == "onnx":
        pytest.importorskip("onnxruntime")
    model = load_model(whole.engine.bundle)
    samples, ours = (
        model.weight_set(5, 0),
        Segmenter.load(model.bundle.path, backend=backend, device="cpu", samples=5),
    )
    assert type(ours.engine.backend).__name__ == kind
    variance = LastLayerVariance.of(model.network, model.weight_source(), len(model.bundle.manifest.classes))
    graph = Graph(model.network, {**model.scorers, VARIANCE: variance})
    prepared = ours.engine.backend.prepare(frames[0])
    for sample in (0, 1, 4, None, 3):
        weights = WeightSample() if sample is None else samples[sample]
        expected = run_sample(graph, weights, model.to_input(frames[0]))
        for name, found in ours.engine.backend.forward(prepared, sample).items():
            torch.testing.assert_close(found, expected[name][0], atol=2e-3, rtol=1e-3)


def test_layers_that_all_samples_share_run_once_and_are_stored_once(dbnn, bundle, folder, frames):
    pytest.importorskip("onnxruntime")
    dbnn(
        "fit",
        bundle,
        folder,
        "--layers",
        "fuse*,classifier",
        "--frames",
        3,
        "--keep-mean",
        "--novelty-steps",
        0,
    )
    segmenter = Segmenter.load(bundle, method="mu", backend="onnx", samples=6)
    backend = segmenter.engine.backend
    backend._backbone, backend._head = Mock(wraps=backend._backbone), Mock(wraps=backend._head)
    assert segmenter.step(frames[0]).state == "ok"
    assert (backend._backbone.run.call_count, backend._head.run.call_count) == (1, 6)
    assert len(backend._bank._deviations) == 3


def test_a_discrete_gpus_memory_counts_but_a_jetson_goes_by_the_hosts(monkeypatch):
    properties, model = Mock(is_integrated=1), load_model(TINY)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (1e5, 1e9))
    engine._check_memory(model, Settings(), 0, torch.device("cuda"))
    properties.is_integrated = 0
    with pytest.raises(SettingError, match="free on the GPU; lower samples"):
        engine._check_memory(model, Settings(), 0, torch.device("cuda"))
    properties.is_integrated = 1
    monkeypatch.setattr(engine, "available_bytes", lambda: 1e5)
    with pytest.raises(SettingError, match="are free; lower samples"):
        engine._check_memory(model, Settings(), 0, torch.device("cuda"))


@pytest.mark.parametrize(
    "name, changes",
    [("samples", {"samples": 256}), ("network_width", {"network_width": 4096, "network_height": 4096})],
)
def test_what_cannot_fit_in_memory_is_refused_by_its_setting(monkeypatch, name, changes):
    monkeypatch.setattr(engine, "available_bytes", lambda: 5e6)
    Segmenter.load(TINY, backend="torch", device="cpu", samples=2)
    with pytest.raises(SettingError, match=f"lower {name}"):
        Segmenter.load(TINY, device="cpu", **changes)
