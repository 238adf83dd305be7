import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import TINY

from dbnn_ros import BundleError, Segmenter, SettingError
from dbnn_ros.backends import choose
from dbnn_ros.backends.base import Workload
from dbnn_ros.backends.reference import Reference
from dbnn_ros.backends.torch_backend import TorchBackend
from dbnn_ros.engine import Engine
from dbnn_ros.io.model import load_model, trained_network
from dbnn_ros.model.networks.adapter import Logits, Wiring
from dbnn_ros.settings import Settings
from dbnn_ros.settings.specs import BACKENDS

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def variation(first, second):
    return float(np.abs(np.asarray(first) - np.asarray(second)).sum(0).mean() / 2)


def test_dnn_is_the_network_as_it_was_trained(tiny, frames):
    model = load_model(TINY)
    logits = trained_network(model.bundle)(model.to_input(frames[0]))
    expected = torch.nn.functional.interpolate(logits, frames[0].shape[:2], mode="bilinear")[0].softmax(0)
    assert variation(tiny.fork(method="dnn", temperature=1).step(frames[0]).probabilities, expected) < 1e-5


@pytest.mark.parametrize(
    "settings, name, tolerance",
    [
        ({"backend": "onnx"}, "onnx", 1e-4),
        ({"backend": "auto", "device": "cpu"}, "onnx", 1e-4),
        ({"backend": "torch-bf16"}, "torch-bf16", 0.02),
        ({"backend": "onnx-int8"}, "onnx-int8", 0.03),
        # A GPU has a flow of its own, which alone moves the result by more than this, so mu is compared.
        pytest.param(
            {"device": "cuda", "half_precision": False, "method": "mu"}, "torch", 2e-3, marks=needs_cuda
        ),
        pytest.param({"device": "cuda"}, "torch-fp16", 0.01, marks=needs_cuda),
    ],
)
def test_each_backend_runs_the_same_samples_as_the_plain_one(tiny, frames, settings, name, tolerance):
    if name.startswith("onnx"):
        pytest.importorskip("onnxruntime")
    fast, plain = (
        Segmenter.load(TINY, samples=8, **settings),
        tiny.fork(method=settings.get("method", "dbnn")),
    )
    assert fast.engine.backend.name == name
    for rgb in frames[:6]:
        ours, theirs = fast.step(rgb), plain.step(rgb)
        assert ours.state == "ok"
        assert variation(ours.probabilities, theirs.probabilities) < tolerance
        assert ours.epistemic.mean() == pytest.approx(theirs.epistemic.mean(), rel=10 * tolerance)
        assert (ours.resized((32, 24)).mask == theirs.resized((32, 24)).mask).mean() > 0.85


def test_half_precision_and_channels_last_on_a_cpu(frames):
    model = load_model(TINY)
    work, cpu = (
        Workload(model.graph, model.bundle.manifest.input, model.weight_set(2, 0)),
        torch.device("cpu"),
    )
    half, plain = TorchBackend("torch-fp16", work, cpu), TorchBackend("torch", work, cpu, tuned=False)
    first, second, expected = (
        b.forward(b.prepare(frames[0]), i)["logits"].softmax(0) for b, i in ((half, 0), (half, 1), (plain, 1))
    )
    assert variation(second, expected) < 0.005 < variation(first, expected)


class Shifty(torch.nn.Module):
    """Exports as something other than what it computes."""

    def forward(self, logits):
        return logits.roll(1, 1) if torch.onnx.is_in_onnx_export() else logits


def test_a_fast_path_that_disagrees_falls_back_or_is_refused(caplog):
    pytest.importorskip("onnxruntime")
    model = load_model(TINY)
    model = replace(model, network=Logits(torch.nn.Sequential(model.network, Shifty())).eval())
    with caplog.at_level(logging.WARNING):
        assert Engine.start(model, Settings(method="dnn", device="cpu")).backend.name == "torch"
    assert "ONNX Runtime does not work for this model" in caplog.text
    with pytest.raises(SettingError, match="differ from plain PyTorch"):
        Engine.start(model, Settings(method="dnn", backend="onnx"))


class Unexportable(torch.nn.Module):
    def forward(self, logits):
        return logits.mT.mT


def test_a_model_that_does_not_export_falls_back_with_one_line(caplog, capfd):
    pytest.importorskip("onnxruntime")
    model = load_model(TINY)
    model = replace(model, network=Logits(torch.nn.Sequential(model.network, Unexportable())).eval())
    with caplog.at_level(logging.WARNING):
        assert Engine.start(model, Settings(method="dnn", device="cpu")).backend.name == "torch"
    assert ["aten::mT" in message for message in caplog.messages] == [True]
    assert capfd.readouterr().out == ""


def test_a_model_that_cannot_run_does_not_start():
    model = replace(load_model(TINY), network=Logits(torch.nn.Linear(3, 3)))
    with pytest.raises(BundleError, match="cannot run at 128x96"):
        Engine.start(model, Settings(method="dnn"))


def test_torch_alone_is_enough(monkeypatch):
    monkeypatch.setattr(choose, "find_spec", lambda name: None)
    assert Segmenter.load(TINY, samples=2, device="cpu").engine.backend.name == "torch"
    with pytest.raises(SettingError, match="pip install onnxruntime"):
        Segmenter.load(TINY, samples=2, preset="fast", device="cpu")


@pytest.mark.parametrize(
    "spoil", [lambda x: x.flip(1), lambda x: x.mean(dim=(1, 2), keepdim=True).expand_as(x)]
)
def test_the_int8_bound_fails_an_output_that_is_upside_down_or_constant(spoil):
    model, cpu = load_model(), torch.device("cpu")
    work = Workload(model.graph, model.bundle.manifest.input.at((160, 120)))
    backend, reference = TorchBackend("torch", work, cpu), Reference(work, cpu)
    reference.check(backend, BACKENDS["onnx-int8"].tolerance)
    whole = backend.forward
    backend.forward = lambda *given: {"logits": spoil(whole(*given)["logits"])}
    with pytest.raises(ArithmeticError):
        reference.check(backend, BACKENDS["onnx-int8"].tolerance)


def test_a_closing_softmax_in_half_precision_gives_finite_logits():
    scores = torch.tensor([0.0, 40.0]).view(1, 2, 1, 1).softmax(dim=1).half()
    assert Wiring(undo="softmax").run(lambda _: scores, torch.zeros(1, 3, 1, 1)).isfinite().all()
