"""From a user's checkpoint to a bundle."""

import shutil
import sys
from dataclasses import replace

import cv2
import numpy as np
import outside_models
import pytest
import torch
from safetensors.torch import save_file
from support import SMALL, write_folder

from dbnn_ros import BundleError, Segmenter, import_model
from dbnn_ros.io.model import load_model
from dbnn_ros.io.store import Bundle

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
        ("test/outside_models:Net", "w.pt", "package.module:factory"),
        ("gone.py:Net", "w.pt", "does not exist"),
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


def test_a_python_file_takes_arguments_and_is_not_needed_afterwards(tmp_path, dbnn):
    code = shutil.copy(outside_models.__file__, tmp_path / "my_net.py")
    model = outside_models.Net(3).eval()
    torch.save(model.state_dict(), tmp_path / "w.pt")
    given = ("--weights", tmp_path / "w.pt", "--arg", "classes=3", "--size", "128x96")
    dbnn("import", f"{code}:Net", *given, "--out", tmp_path / "b")
    code.unlink()
    del sys.modules["my_net"]
    torch.testing.assert_close(load_model(tmp_path / "b").network(X), model(X), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("as_graph", [False, True])
def test_a_closing_softmax_is_undone(tmp_path, as_graph):
    model = outside_models.softmaxed().eval()
    bundle = import_model(
        model, tmp_path / "b", factory="outside_models:softmaxed", size=SMALL, as_graph=as_graph
    )
    torch.testing.assert_close(load_model(bundle).network(X).softmax(1), model(X))


def test_a_choice_among_outputs_is_never_silent(tmp_path, caplog):
    model, given = outside_models.aux_first().eval(), {"factory": "outside_models:aux_first"}
    import_model(model, tmp_path / "first", **given)
    assert "several outputs" in caplog.text
    bundle = import_model(model, tmp_path / "second", output="1", **given)
    torch.testing.assert_close(load_model(bundle).network(X), model(X)[1], atol=1e-4, rtol=1e-4)
    with pytest.raises(BundleError, match="no output 'main'; it has 0"):
        import_model(model, tmp_path / "third", output="main", **given)


@pytest.mark.parametrize("channels, warns", [("rgb", False), ("bgr", True)])
def test_the_preview_warns_of_an_input_that_looks_far_more_right(
    tmp_path, dbnn, folder, caplog, channels, warns
):
    torch.save(outside_models.colour_coded().state_dict(), tmp_path / "w.pt")
    given = ("--weights", tmp_path / "w.pt", "--size", "128x96", "--channels", channels)
    red = np.zeros((96, 128, 3), np.uint8)
    red[:48, :, 0] = 255
    source = write_folder(tmp_path / "red", [(red, None)], labels=False)
    dbnn("import", "outside_models:colour_coded", *given, "--frames", source, "--out", tmp_path / "b")
    assert ("--channels rgb" in caplog.text) == warns
    assert cv2.imread(str(tmp_path / "b/preview.png")).std() > 10


def test_the_output_that_import_says_it_takes_is_the_one_stored(tmp_path, caplog):
    model = outside_models.as_named_tuple().eval()
    bundle = import_model(model, tmp_path / "b", factory="outside_models:as_named_tuple")
    assert "Taking out" in caplog.text
    torch.testing.assert_close(load_model(bundle).network(X), model(X).out, atol=1e-4, rtol=1e-4)
