"""Novelty from ``dbnn fit`` to the outputs."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import outside_models
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score
from support import PLAIN, QUICK, SMALL, TINY, contents, read_bag, write_folder

from dbnn_ros import Segmenter, import_model
from dbnn_ros.images.codec import read_output
from dbnn_ros.images.street.scene import Street
from dbnn_ros.io.store import Bundle
from dbnn_ros.settings.specs import METHODS
from dbnn_ros.util.classes import CAMVID

BOX = np.s_[270:320, 130:190]


def with_box(rgb):
    rgb = rgb.copy()
    rgb[BOX] = (230, 120, 200)
    return rgb


@pytest.fixture(scope="module")
def boxed():
    street = Street()
    return [with_box(street.render(index)[0]) for index in range(7)]


def areas_under_roc(segmenter, drive):
    """Of novelty and of entropy, for boxes of random colours against the road."""
    rng, areas = np.random.default_rng(0), []
    for rgb, truth in ((rgb.copy(), truth.copy()) for rgb, truth in drive):
        for left in (20, 80):
            rgb[68:84, left : left + 20], truth[68:84, left : left + 20] = rng.integers(256, size=3), 255
        p, scored = segmenter.fork().step(rgb), np.isin(truth, (3, 255))
        areas.append(
            [roc_auc_score(truth[scored] == 255, signal[scored]) for signal in (p.novelty, p.entropy)]
        )
    return np.mean(areas, axis=0)


def test_fit_learns_to_rank_objects_over_the_road_with_no_labels(default, dbnn, drive, tmp_path):
    # The test bundle's features are too poor for this, so it takes the shipped network at a small size.
    bundle = Bundle.open(shutil.copytree(default.engine.bundle.path, tmp_path / "b"))
    small = replace(bundle.manifest.input, width=SMALL[0], height=SMALL[1])
    Bundle.write(bundle.path, replace(bundle.manifest, input=small, novelty=None), novelty=None)
    folder = write_folder(tmp_path / "drive", drive, labels=False)
    dbnn("fit", bundle.path, folder, "--novelty-only", "--novelty-steps", 100)
    segmenter = Segmenter.load(bundle.path, backend="torch", samples=4)
    assert areas_under_roc(segmenter, drive)[0] > 0.9


def test_novelty_finds_what_entropy_misses_in_a_network_that_never_saw_an_object(
    dbnn, drive, folder, tmp_path
):
    model = outside_models.briefly_trained(outside_models.Net(), drive, steps=150)
    bundle = import_model(model, tmp_path / "mine", classes=CAMVID.names, size=SMALL).path
    dbnn("fit", bundle, folder, "--keep-mean", "--novelty-steps", 200)
    novelty, entropy = areas_under_roc(Segmenter.load(bundle, backend="torch", samples=4), drive)
    assert novelty > max(0.85, entropy + 0.05)


@pytest.mark.parametrize("method", METHODS)
def test_a_strange_object_is_novel_and_unknown_under_every_method(default, boxed, method):
    p = default.fork(method=method).step(boxed[0])
    without = replace(p, policy=replace(p.policy, max_novelty=1.0))
    novel = p.novelty > p.policy.max_novelty
    assert (p.novelty.dtype, p.novelty.shape) == (np.float32, (360, 480))
    assert novel[BOX].mean() > 0.7 and novel.mean() < 0.1
    assert np.array_equal(p.mask, np.where(novel, 11, without.mask))
    assert np.array_equal(p.hazard, np.where(novel, 1, without.hazard))


def test_novelty_is_carried_through_skipped_frames(default, boxed):
    skipping = default.fork(pass_probability=0.01, max_skips=2)
    steps = [skipping.step(rgb) for rgb in boxed]
    assert sum(p.passes == 0 for p in steps) >= 3 and all((p.novelty[BOX] > 0.5).mean() > 0.6 for p in steps)


def test_novelty_is_steadier_than_one_samples(novel, frames):
    def flicker(segmenter):
        return np.abs(np.diff([segmenter.step(frames[0]).novelty for _ in range(9)][2:], axis=0)).mean()

    assert flicker(novel.fork()) < 0.5 * flicker(novel.fork(y_size=1))


@pytest.mark.parametrize("settings, tolerance", [({"backend": "onnx"}, 1e-4), ({"preset": "fast"}, 0.03)])
def test_every_backend_gives_the_same_novelty(novel, frames, settings, tolerance):
    pytest.importorskip("onnxruntime")
    other = Segmenter.load(novel.engine.bundle.path, samples=8, **settings)
    expected = novel.fork(y_size=other.settings.y_size).step(frames[0]).novelty
    assert np.abs(other.step(frames[0]).novelty - expected).mean() < tolerance


def test_a_fault_is_wholly_novel_and_an_old_bundle_has_no_novelty(novel, tiny, frames):
    assert (novel.fork().step(frames[0] * 0).novelty == 1).all()
    assert tiny.fork().step(frames[0]).novelty is None and tiny.fork().step(frames[0] * 0).novelty is None


def test_it_is_written_only_for_a_bundle_that_has_it(novel, dbnn, tmp_path):
    dbnn(
        "segment",
        "rendered@0:1",
        "--out",
        tmp_path / "new.mcap",
        "--bundle",
        novel.engine.bundle.path,
        *PLAIN,
    )
    dbnn("segment", "rendered@0:1", "--out", tmp_path / "old.mcap", *QUICK)
    new, old = read_bag(tmp_path / "new.mcap"), read_bag(tmp_path / "old.mcap")
    expected = 255 * novel.fork().step(Street().render(0)[0]).novelty
    np.testing.assert_allclose(read_output(new["/dbnn/novelty"][0]), expected, atol=0.51)
    assert [json.loads(bag["/dbnn/model_info"][0].data)["novelty"] for bag in (new, old)] == [True, False]
    assert "/dbnn/novelty" not in old
    said = dbnn("segment", "rendered", "--outputs", "novelty", "--out", tmp_path / "x", *QUICK, fails=True)
    assert "has no novelty; 'dbnn fit' adds it" in said


def test_a_bundle_with_novelty_has_a_version_that_the_first_release_refuses(novel):
    manifest, before = novel.engine.bundle.manifest, Bundle.open(TINY).manifest
    assert json.loads(manifest.to_json())["version"] == 2 and json.loads(before.to_json())["version"] == 1
    assert (manifest.posterior, manifest.files["posterior"]) == (before.posterior, before.files["posterior"])
    assert manifest.calibration.temperatures == before.calibration.temperatures


def test_named_layers_and_cutouts(dbnn, imported, folder, tmp_path):
    (tmp_path / "cut/deep").mkdir(parents=True)
    disc = cv2.circle(np.zeros((40, 40, 4), np.uint8), (20, 20), 15, (250, 200, 0, 255), -1)
    Image.fromarray(disc).save(tmp_path / "cut/deep/ball.PNG")
    command = ("fit", imported, folder, "--keep-mean", "--novelty-steps", 3, "--cutouts", tmp_path / "cut")
    assert "from the outputs of norm, stem" in dbnn(*command, "--novelty-layers", "stem, norm")
    assert Bundle.open(imported).manifest.provenance["novelty"] == {"steps": 3, "cutouts": 1}
    before = contents(imported)
    assert "did you mean 'stem'" in dbnn(*command, "--novelty-layers", "stern", fails=True)
    assert "cannot set 'burst'" in dbnn(*command, "--set", "burst=2", fails=True)
    Image.fromarray(disc[..., :3]).save(tmp_path / "cut/photo.jpg")
    assert "photo.jpg is no cut-out" in dbnn(*command, fails=True)
    assert contents(imported) == before
    assert "Novelty:       none" in dbnn("fit", imported, folder, "--keep-mean", "--novelty-steps", 0)
    assert not list(imported.glob("novelty-*"))


def test_a_transformer_gets_novelty_on_every_backend(dbnn, tmp_path, folder, frames):
    pytest.importorskip("onnxruntime")
    path = import_model(outside_models.Tokens(), tmp_path / "b", classes=CAMVID.names, size=SMALL).path
    dbnn("fit", path, folder, "--keep-mean", "--novelty-steps", 5)
    first, second = (
        Segmenter.load(path, samples=2, backend=b).step(frames[0]).novelty for b in ("torch", "onnx")
    )
    assert first.std() > 1e-3
    np.testing.assert_allclose(first, second, atol=2e-3)


def test_the_default_bundle_flags_the_crate_all_the_way_in(default):
    """The crate comes nearer slowly, so it never loses its history. Training never saw it."""
    street, segmenter = Street(), default.fork()
    for index in (*range(60, 64), *range(84, 88), *range(108, 112)):
        rgb, truth = street.render(index)
        p = segmenter.step(rgb, index / street.rate)
        assert (p.novelty[truth == 255] > p.policy.max_novelty).mean() > 0.5, index
        assert (p.hazard[truth == 3] > 0.5).mean() < 0.04, index
