import json
import os

import numpy as np
import pytest
import torch
from support import TINY, contents
from torch.utils.flop_counter import FlopCounterMode

from dbnn_ros import BundleError, Segmenter
from dbnn_ros.images.street.scene import Street
from dbnn_ros.io.model import load_model
from dbnn_ros.io.store import DEFAULT_BUNDLE, Bundle
from dbnn_ros.posterior.sources import Inf


def edit(bundle, change):
    manifest = json.loads((bundle / "manifest.json").read_text())
    change(manifest)
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def test_the_version_1_bundle_opens_whole(tiny, drive):
    """The fixture is never made again: every release must read it as it is."""
    manifest = tiny.engine.bundle.manifest
    assert json.loads((TINY / "manifest.json").read_text())["version"] == 1
    assert manifest.calibration.labelled and manifest.posterior.kind == "inf"
    assert all(tiny.engine.bundle.read(role) for role in ("weights", "posterior", "ranges"))
    assert (tiny.fork().step(drive[0][0]).labels == drive[0][1]).mean() > 0.8


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda m: m.update(version=5), "format version 5"),
        (lambda m: m.pop("classes"), "'classes' is missing"),
        (lambda m: m["classes"].pop(), "of another shape"),
        (lambda m: m["input"].update(std=[0, 1, 1]), "input.std"),
        (lambda m: m["posterior"].update(tau=-1), "posterior.tau"),
        (lambda m: m["posterior"].update(n=float("nan")), "posterior.n"),
        (lambda m: m["input"].pop("mean"), "'mean' is missing"),
        (lambda m: m["calibration"].pop("max_epistemic"), "'max_epistemic' is missing"),
        (lambda m: m["posterior"].update(folds=[]), "posterior does not fit"),
        (lambda m: m.update(files=3), "got `int` - at .*files"),
        (lambda m: m.update(posterior=None), "dbnn fit"),
        (lambda m: m.update(network={"kind": "factory", "name": "nowhere:net"}), "PYTHONPATH"),
    ],
)
def test_a_wrong_manifest_names_its_cause(bundle, change, words):
    edit(bundle, change)
    with pytest.raises(BundleError, match=words):
        Segmenter.load(bundle)


@pytest.mark.parametrize("role", ["weights", "posterior"])
def test_a_damaged_or_missing_file_is_named(bundle, dbnn, role):
    file = next(bundle.glob(f"{role}-*"))
    file.write_bytes(file.read_bytes()[:-8] + bytes(range(8)))
    with pytest.raises(BundleError, match=f"{file.name} is damaged"):
        Segmenter.load(bundle)
    file.unlink()
    assert file.name in dbnn("info", bundle, fails=True)
    assert "does not exist" in dbnn("info", bundle / "nothing", fails=True)


def test_a_manifest_saved_by_another_editor_is_the_same_bundle(bundle):
    edit(bundle, lambda m: m["posterior"].update(kind="INF"))
    text = json.dumps(json.loads((bundle / "manifest.json").read_text()), indent=4)
    (bundle / "manifest.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert Bundle.open(bundle).digest == Bundle.open(TINY).digest


@pytest.mark.parametrize("failing_step", [0, 1, 2])
@pytest.mark.parametrize("error, seen", [(KeyboardInterrupt, KeyboardInterrupt), (OSError, BundleError)])
def test_a_failed_write_leaves_the_bundle_as_it_was(bundle, monkeypatch, failing_step, error, seen):
    before, opened, steps = contents(bundle), Bundle.open(bundle), iter(range(9))

    def fsync(_):
        if next(steps) == failing_step:
            raise error

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(seen):
        Bundle.write(bundle, opened.manifest, weights=opened.read("weights"), posterior={"x": torch.ones(1)})
    assert contents(bundle) == before


def test_a_stored_weight_set_is_the_drawn_one_and_is_not_drawn_again(bundle, dbnn, tiny, frames, monkeypatch):
    assert "8 samples stored" in dbnn("sample", bundle, "--samples", 8)
    options = {"backend": "torch", "device": "cpu", "samples": 8}
    expected = tiny.fork().step(frames[0]).probabilities
    assert not np.array_equal(
        Segmenter.load(bundle, seed=1, **options).step(frames[0]).probabilities, expected
    )
    with monkeypatch.context() as patch:
        patch.setattr(Inf, "draw", None)
        assert np.array_equal(Segmenter.load(bundle, **options).step(frames[0]).probabilities, expected)
    dbnn("sample", bundle, "--remove")
    assert contents(bundle) == contents(TINY)


@pytest.mark.parametrize("backend", ["torch", "onnx"])
def test_overwriting_a_bundle_does_not_reach_a_running_segmenter(bundle, dbnn, frames, backend):
    if backend == "onnx":
        pytest.importorskip("onnxruntime")
    dbnn("sample", bundle, "--samples", 4)
    running = Segmenter.load(bundle, backend=backend, device="cpu", samples=4)
    expected = running.fork().step(frames[0]).probabilities
    for file in bundle.glob("*.safetensors"):
        with file.open("r+b") as stream:
            stream.write(bytes(file.stat().st_size))
    assert np.array_equal(running.step(frames[0]).probabilities, expected)


def test_the_default_bundle_keeps_to_its_budget():
    assert sum(map(len, contents(DEFAULT_BUNDLE).values())) <= 30e6
    graph = load_model().graph
    with FlopCounterMode(display=False) as counter:
        graph(torch.zeros(1, 3, 360, 480))
    assert 1e9 < counter.get_total_flops() / 2 <= 6.4e9


def test_the_default_bundle_sees_the_pedestrian(default):
    street, segmenter = Street(), default.fork()
    rgb, truth = street.render(50)
    p = segmenter.step(rgb)
    assert (p.labels[truth == 3] == 3).mean() > 0.95
    assert (p.labels[truth == 9] == 9).mean() > 0.7
