"""From a user's checkpoint to a Bayesian Segmenter."""

import json
from dataclasses import replace

import numpy as np
import outside_models
import pytest
import torch
from safetensors.torch import save_file
from support import SMALL, contents, write_folder

from dbnn_ros import BundleError, Segmenter, import_model
from dbnn_ros.io.bundle import Bundle
from dbnn_ros.io.classes import CAMVID
from dbnn_ros.io.model import load_model
from dbnn_ros.io.sources import open_source
from dbnn_ros.posterior.recentre import shared_divergence
from dbnn_ros.posterior.scale import widened
from dbnn_ros.status import model_info
from dbnn_ros.workflows.calibrate import fit_temperature
from dbnn_ros.workflows.fit import spread_frames
from dbnn_ros.workflows.train import Trainer, segmentation_loss

X = torch.randn(1, 3, 96, 128, generator=torch.Generator().manual_seed(0))


def briefly_trained(model, drive, steps=8):
    images = torch.from_numpy(np.stack([rgb for rgb, _ in drive[:4]])).permute(0, 3, 1, 2) / 64 - 2
    labels = torch.from_numpy(np.stack([truth for _, truth in drive[:4]])).long()
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        output = model.train()(images)
        optimiser.zero_grad()
        segmentation_loss(getattr(output, "logits", output), labels).backward()
        optimiser.step()
    return model.eval()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def folder(tmp_path, drive):
    return write_folder(tmp_path / "drive", drive)


@pytest.fixture
def imported(tmp_path, drive):
    model = briefly_trained(outside_models.Net(), drive)
    return import_model(model, tmp_path / "mine", classes=CAMVID.names, size=SMALL).path


@pytest.mark.parametrize(
    "factory, save",
    [
        ("Net", save_file),
        ("as_tuple", torch.save),
        ("as_dict", lambda s, f: torch.save({"epoch": 3, "state_dict": {f"module.{k}": s[k] for k in s}}, f)),
        ("widest", lambda s, f: torch.save({"model": {f"model._orig_mod.{k}": s[k] for k in s}}, f)),
    ],
)
def test_an_imported_model_gives_the_originals_logits(tmp_path, dbnn, factory, save):
    model = getattr(outside_models, factory)()
    model(3 * X)
    save(model.state_dict(), tmp_path / "w")
    out = dbnn("import", f"outside_models:{factory}", "--weights", tmp_path / "w", "--out", tmp_path / "b")
    assert "uncalibrated" in out
    model.wrap = lambda logits: logits
    torch.testing.assert_close(load_model(tmp_path / "b").network(X), model.eval()(X), atol=1e-4, rtol=1e-4)
    assert (
        Segmenter.load(tmp_path / "b", method="du").step(np.uint8(X[0].permute(1, 2, 0) * 20)).state == "ok"
    )


def test_a_binary_model_has_two_classes(tmp_path):
    model = outside_models.binary().eval()
    bundle = import_model(model, tmp_path / "b", factory="outside_models:binary", classes=["road"])
    assert bundle.manifest.classes.names == ("background", "road")
    torch.testing.assert_close(load_model(bundle).network(X).softmax(1)[:, 1:], model(X).sigmoid())


@pytest.mark.parametrize(
    "factory, weights_of, extra, words",
    [
        ("Net", "binary", {}, r"head.weight is \(1, 12\), not \(11, 12\)"),
        ("Net", "Moody", {}, "missing.*unexpected"),
        ("Net", "Net", {"classes": ["a", "b"]}, "gives 11 classes, but 2 are named"),
        ("too_wide", "too_wide", {}, "at most 254"),
        ("classifier", "Net", {}, r"shape \(1, 11\)"),
        ("softmaxed", "Net", {}, "must return logits"),
        ("absent", "Net", {}, "cannot import"),
        ("Net", "Net", {"mean": (123.7, 116.3, 103.5)}, "divide .* by 255"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_and_leaves_nothing(tmp_path, factory, weights_of, extra, words):
    torch.save(getattr(outside_models, weights_of)().state_dict(), tmp_path / "w.pt")
    with pytest.raises(BundleError, match=words):
        import_model(f"outside_models:{factory}", tmp_path / "b", weights=tmp_path / "w.pt", **extra)
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    "model, weights, words",
    [
        ("outside_models.Net", "w.pt", "module:factory"),
        ("test/outside_models.py:Net", "w.pt", "package.module:factory"),
        ("no/such/folder", None, "does not exist"),
        (torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1)), None, "factory="),
    ],
)
def test_a_model_named_wrongly_gets_the_right_form(tmp_path, model, weights, words):
    with pytest.raises(BundleError, match=words):
        import_model(model, tmp_path / "b", weights=weights)


def test_info_says_when_the_factory_is_out_of_reach(dbnn, imported):
    assert "Problem" not in dbnn("info", imported)
    manifest = Bundle.open(imported).manifest
    Bundle.write(imported, replace(manifest, network={"kind": "factory", "name": "gone.models:Net"}))
    assert "'gone' cannot be imported" in dbnn("info", imported)


def test_truncated_or_pickled_weights_and_an_existing_bundle_are_refused(tmp_path, dbnn, imported):
    command = ("import", "outside_models:Net", "--weights", tmp_path / "w", "--out")
    for save in (torch.save, save_file):
        save(outside_models.Net().state_dict(), tmp_path / "w")
        assert "--overwrite" in dbnn(*command, imported, fails=True)
        (tmp_path / "w").write_bytes((tmp_path / "w").read_bytes()[:2000])
        assert "truncated" in dbnn(*command, tmp_path / "b", fails=True)
    torch.save(outside_models.Moody(), tmp_path / "w")
    assert "state_dict()" in dbnn(*command, tmp_path / "b", fails=True)


@pytest.mark.parametrize("family", ["Segformer", "MobileNetV2"])
def test_hugging_face_models(tmp_path, dbnn, drive, folder, family):
    transformers = pytest.importorskip("transformers")
    if not transformers.is_torch_available():
        pytest.skip("this transformers needs a newer torch")
    small = {"depth_multiplier": 0.25, "output_stride": 16, "finegrained_output": False}
    if family == "Segformer":
        small = {"hidden_sizes": [8, 16, 20, 32], "depths": [1] * 4, "decoder_hidden_size": 16}
    config = getattr(transformers, f"{family}Config")(id2label=dict(enumerate(CAMVID.names)), **small)
    model = briefly_trained(getattr(transformers, f"{family}ForSemanticSegmentation")(config), drive, 4)
    model.save_pretrained(tmp_path / "hf")
    processing = {"size": {"height": 96, "width": 128}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (tmp_path / "hf/preprocessor_config.json").write_text(json.dumps(processing))

    assert "128x96 RGB, mean 0.5 0.5 0.5, std 0.25" in dbnn(
        "import", tmp_path / "hf", "--out", tmp_path / "b"
    )
    loaded = load_model(tmp_path / "b")
    assert loaded.bundle.manifest.classes == CAMVID
    torch.testing.assert_close(loaded.network(X), model(X).logits, atol=1e-3, rtol=1e-3)
    dbnn("fit", tmp_path / "b", folder, "--frames", 4, "--rank", 16)
    p = Segmenter.load(tmp_path / "b", samples=4).step(drive[0][0])
    assert p.state == "ok" and p.epistemic.mean() > 1e-4


def test_fit_reaches_its_divergence_and_lists_what_stays_deterministic(dbnn, imported, folder, frames):
    assert "a LayerNorm: norm" in dbnn("fit", imported, folder, "--divergence", 0.02)
    manifest = Bundle.open(imported).manifest
    assert manifest.posterior.folds == (("model.stem.0", "model.stem.1"),)
    assert manifest.provenance["fit"]["layers"] == 4
    segmenter = Segmenter.load(imported, method="mu")
    assert 0.008 < segmenter.step(frames[5]).epistemic.mean() < 0.05
    assert json.loads(model_info(segmenter))["calibrated"] is False
    assert "not chosen: stem.0, mix.0" in dbnn("fit", imported, folder, "--layers", "head,mix.1")
    before = contents(imported)
    assert "stem, mix, norm, head" in dbnn("fit", imported, folder, "--layers", "tail", fails=True)
    assert contents(imported) == before


def test_recentring_takes_out_the_shift_that_samples_share_at_any_width(dbnn, imported, folder, frames):
    shifts = []
    for options in (["--keep-mean"], []):
        dbnn("fit", imported, folder, "--divergence", 0.05, *options)
        model = load_model(imported)
        samples, x = model.weight_set(40, seed=5), model.to_input(frames[5])
        shifts.append(float(shared_divergence(model.network, samples, x, {})))
    assert shifts[1] < 0.75 * shifts[0]
    wider = widened(model.weight_source(), 2)
    spec = replace(model.bundle.manifest.posterior, n=wider.n, tau=wider.tau)
    rescaled = Bundle.write(imported, replace(model.bundle.manifest, posterior=spec))
    torch.testing.assert_close(load_model(rescaled).weight_source().offsets, wider.offsets)


def test_each_layer_keeps_its_own_prior_unless_one_is_shared(dbnn, imported, folder):
    dbnn("fit", imported, folder, "--keep-mean")
    model = load_model(imported)
    posterior = model.weight_source()
    assert set(posterior.priors) == set(posterior.forms) and len(set(posterior.priors.values())) > 1
    tight = replace(posterior, priors={**posterior.priors, "model.head": 1e12})
    loose, held = (source.draw(model.network, 1, 0)[0].tensors for source in (posterior, tight))
    moved = {name for name in loose if not torch.equal(loose[name], held[name])}
    assert moved == {"model.head.weight", "model.head.bias"}
    dbnn("fit", imported, folder, "--keep-mean", "--shared-prior")
    assert not load_model(imported).weight_source().priors


def test_fit_spreads_over_the_recording_and_leaves_out_covered_frames(tmp_path, drive, frames, imported):
    folder = write_folder(tmp_path / "d", [*drive[:3], (frames[0] * 0, None), *drive[4:10]], labels=False)
    assert np.array_equal(
        spread_frames(load_model(imported), [open_source(str(folder))], 4), [frames[i] for i in (0, 6, 9)]
    )


def test_mc_dropout_is_a_setting_of_the_bundle(dbnn, imported, folder, frames):
    assert "MC dropout" in dbnn("fit", imported, folder, "--posterior", "dropout")
    for method in ("dbnn", "mu"):
        first, second = (Segmenter.load(imported, method=method).step(frames[0]).epistemic for _ in range(2))
        assert first.mean() > 1e-3 and np.array_equal(first, second)


def test_the_temperature_of_known_logits_is_recovered():
    logits = 2 * torch.randn(20000, 5)
    truth = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_temperature(1.7 * logits, truth)[0] == pytest.approx(1.7, rel=0.04)


def test_calibration_lowers_nll_and_sets_thresholds(tmp_path, dbnn, imported, folder, drive):
    dbnn("fit", imported, folder)
    unlabelled = write_folder(tmp_path / "plain", drive, labels=False)
    assert "needs labelled frames" in dbnn("calibrate", imported, unlabelled, fails=True)
    options = ("--backend", "torch", "--set", "samples=4")
    assert "temperature dbnn" in dbnn("calibrate", imported, folder, "--unknown-share", 0.1, *options)
    dbnn("evaluate", folder, "--bundle", imported, "--out", tmp_path / "e", *options)
    methods = json.loads((tmp_path / "e/metrics.json").read_text())["methods"]
    assert all(row["nll"] < row["raw"]["nll"] for row in methods.values())
    assert 8 < methods["dbnn"]["unknown"] < 25


@pytest.mark.parametrize("architecture", ["resnet18", "unet"])
def test_training_on_your_own_classes_resumes_exactly(
    tmp_path, dbnn, drive, monkeypatch, capsys, architecture
):
    folder = write_folder(tmp_path / "d", [(rgb, np.uint8(truth == 3)) for rgb, truth in drive])
    (tmp_path / "classes.txt").write_text("rest\nfloor\n")
    command = ["train", folder, "--classes", tmp_path / "classes.txt", "--architecture", architecture]
    command += ["--from-scratch", "--width", 4, "--size", "128x96", "--crop", 64, "--device", "cpu"]
    command += ["--steps", 6, "--check-every", 2, "--out"]
    assert "0 rest, 1 floor" in dbnn(*command, tmp_path / "whole")

    learn, steps = Trainer._learn, []

    def interrupted(self, examples):
        steps.append(1)
        if len(steps) == 4:
            raise OSError("the power went")
        return learn(self, examples)

    monkeypatch.setattr(Trainer, "_learn", interrupted)
    dbnn(*command, tmp_path / "resumed", fails=True)
    assert "other settings" in dbnn(*command, tmp_path / "resumed", "--seed", 1, fails=True)
    dbnn(*command, tmp_path / "resumed")
    assert len(steps) == 4 + 4
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")
