"""From a user's checkpoint to a bundle."""

import json
from dataclasses import replace

import outside_models
import pytest
import torch
from outside_models import briefly_trained
from safetensors.torch import save_file

from dbnn_ros import BundleError, Segmenter, import_model
from dbnn_ros.bundle.model import load_model
from dbnn_ros.bundle.store import Bundle
from dbnn_ros.classes import CAMVID

X = torch.randn(1, 3, 96, 128, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "factory, save",
    [
        ("Net", save_file),
        ("as_tuple", torch.save),
        ("as_dict", lambda s, f: torch.save({"epoch": 3, "state_dict": {f"module.{k}": s[k] for k in s}}, f)),
        ("widest", lambda s, f: torch.save({"model": {f"model._orig_mod.{k}": s[k] for k in s}}, f)),
    ],
)
def test_an_imported_model_gives_the_originals_logits(tmp_path, dbnn, frames, factory, save):
    model = getattr(outside_models, factory)()
    model(3 * X)
    save(model.state_dict(), tmp_path / "w")
    out = dbnn("import", f"outside_models:{factory}", "--weights", tmp_path / "w", "--out", tmp_path / "b")
    assert "uncalibrated" in out
    model.wrap = lambda logits: logits
    torch.testing.assert_close(load_model(tmp_path / "b").network(X), model.eval()(X), atol=1e-4, rtol=1e-4)
    assert Segmenter.load(tmp_path / "b", method="du").step(frames[0]).state == "ok"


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
    dbnn("fit", tmp_path / "b", folder, "--frames", 4, "--rank", 16, "--novelty-steps", 2)
    p = Segmenter.load(tmp_path / "b", samples=4).step(drive[0][0])
    assert p.state == "ok" and p.epistemic.mean() > 1e-4 and p.novelty.std() > 0
