"""What samples share: their trunk in time, and their centre in memory."""

import shutil

import pytest
import torch
import torch.nn.functional as F
from support import TINY, write_folder

from dbnn_ros import Segmenter, SettingError, engine
from dbnn_ros.cli import main
from dbnn_ros.model.backends import choose
from dbnn_ros.model.backends.torch_backend import _max_pool
from dbnn_ros.model.bundle.model import load_model
from dbnn_ros.posterior.forward import run_sample
from dbnn_ros.posterior.sources import WeightSample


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
def test_a_pass_has_exactly_its_samples_weights_on_its_trunks(whole, frames, backend, kind):
    if backend == "onnx":
        pytest.importorskip("onnxruntime")
    model = load_model(whole.engine.bundle)
    samples, ours = (
        model.weight_set(5, 0),
        Segmenter.load(model.bundle.path, backend=backend, device="cpu", samples=5),
    )
    late = model.profile().late({name.rpartition(".")[0] for name in samples[0].tensors})
    assert (
        type(ours.engine.backend).__name__ == kind
        and "model.classifier" in late
        and "model.encoder.conv1" not in late
    )
    prepared = ours.engine.backend.prepare(frames[0])
    for sample, trunk in [(0, 0), (1, 1), (2, 0), (3, 1), (4, 4), (None, None), (1, 0)]:
        pick = {} if sample is None else samples[0].tensors
        mixed = {
            key: samples[sample if key.rpartition(".")[0] in late else trunk].tensors[key] for key in pick
        }
        expected = run_sample(model.graph, WeightSample(mixed), model.to_input(frames[0]))
        for name, found in ours.engine.backend.forward(prepared, sample, trunk).items():
            torch.testing.assert_close(found, expected[name][0], atol=2e-3, rtol=1e-3)


def calls_of(segmenter, layer, rgb):
    calls = []
    with segmenter.engine.backend._graph.get_submodule(layer).register_forward_hook(
        lambda *_: calls.append(1)
    ):
        passes = segmenter.step(rgb).passes
    return len(calls), passes


def test_a_burst_runs_two_trunks(whole, frames):
    assert calls_of(whole.fork(), "model.encoder.layer1.0.conv1", frames[0]) == (2, 4)
    assert calls_of(whole.fork(burst=8), "model.encoder.layer1.0.conv1", frames[0]) == (2, 8)
    assert calls_of(whole.fork(), "model.classifier", frames[0]) == (4, 4)


def test_layers_that_all_samples_share_run_once_and_are_stored_once(dbnn, bundle, folder, frames):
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
    segmenter = Segmenter.load(bundle, method="mu", backend="torch", device="cpu", samples=6)
    assert calls_of(segmenter, "model.encoder.layer1.0.conv1", frames[0]) == (1, 6)
    shared, late = segmenter.engine.backend._banks
    assert not len(shared.live) and len({id(deviation) for deviation, _ in late._terms}) == 3


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (9, 8)])
def test_our_pooling_is_torchs(shape):
    x = torch.randn(1, 3, *shape)
    assert torch.equal(_max_pool(x), F.max_pool2d(x, 3, 2, 1))


@pytest.mark.parametrize(
    "wins, half, chosen", [(True, True, True), (False, True, False), (True, False, False)]
)
def test_auto_takes_bfloat16_only_where_it_wins_and_is_allowed(monkeypatch, wins, half, chosen):
    for name, value in {
        "has_bfloat16": lambda: True,
        "_SMALL": 0,
        "_CLEARLY_FASTER": 1e9 if wins else 0,
    }.items():
        monkeypatch.setattr(choose, name, value)
    segmenter = Segmenter.load(TINY, device="cpu", samples=2, half_precision=half)
    assert (segmenter.engine.backend.name == "torch-bf16") == chosen


@pytest.mark.parametrize(
    "name, changes",
    [("samples", {"samples": 256}), ("network_width", {"network_width": 4096, "network_height": 4096})],
)
def test_what_cannot_fit_in_memory_is_refused_by_its_setting(monkeypatch, name, changes):
    monkeypatch.setattr(engine, "available_bytes", lambda: 5e6)
    Segmenter.load(TINY, backend="torch", device="cpu", samples=2)
    with pytest.raises(SettingError, match=f"lower {name}"):
        Segmenter.load(TINY, device="cpu", **changes)
