"""``dbnn learn --add-to`` and ``dbnn merge``: information adds, counts once, and can be taken out."""

import json

import numpy as np
import pytest
import torch
from support import SMALL, TINY, write_folder

from dbnn_ros import Segmenter
from dbnn_ros.cli import main
from dbnn_ros.images.street.scene import Street
from dbnn_ros.io.information import read_information
from dbnn_ros.io.model import load_model
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.own_ground import teach
from dbnn_ros.learning.training.teacher import Teacher

ROAD = 3


def street(seed, invert=False):
    """Three frames, in which 1 is the road. Inverted colours make another place."""
    views = [Street(seed, size=SMALL, crate=False).view((0, 3 * index), 110) for index in range(3)]
    return [(255 - rgb if invert else rgb, (labels == ROAD).astype(np.uint8)) for rgb, labels, _ in views]


@pytest.fixture(scope="module")
def place(tmp_path_factory, backbone):
    """The sources day and night, and a bundle of each, day.b and night.b."""
    place = tmp_path_factory.mktemp("adding")
    (place / "floors.txt").write_text("other\nfloor\n")
    for name, frames in (("day", street(0)), ("night", street(1, invert=True))):
        words = ["learn", write_folder(place / name, frames), *labels(place), "--out", place / f"{name}.b"]
        assert main(list(map(str, words))) == 0
    return place


def labels(place):
    return "--classes", place / "floors.txt", "--safe-classes", "floor"


def same(first, second):
    first, second = (Bundle.open(path) for path in (first, second))
    for role in ("weights", "novelty"):
        torch.testing.assert_close(first.read(role), second.read(role), atol=1e-4, rtol=0)
    return first.manifest.taught == second.manifest.taught


def test_merging_adding_and_teaching_together_agree_and_a_source_can_be_taken_out(dbnn, place, tmp_path):
    dbnn(
        "learn",
        place / "day",
        place / "night",
        *labels(place),
        "--out",
        tmp_path / "together",
        "--workers",
        2,
    )
    dbnn("learn", place / "day", "--add-to", place / "night.b", "--out", tmp_path / "added")
    said = dbnn("merge", place / "night.b", tmp_path / "added", place / "day.b", "--out", tmp_path / "merged")
    assert same(tmp_path / "together", tmp_path / "added") and same(
        tmp_path / "together", tmp_path / "merged"
    )
    assert said.count("day: 3 frames, given labels") == said.count("night: 3 frames") == 1
    dbnn("merge", tmp_path / "merged", "--without", "night", "--out", tmp_path / "merged", "--overwrite")
    assert same(tmp_path / "merged", place / "day.b")
    assert "0 sources are called 'dusk'" in dbnn(
        "merge", place / "day.b", "--without", "dusk", "--out", tmp_path / "o", fails=True
    )


def test_teaching_a_place_lowers_its_uncertainty_and_keeps_the_first(dbnn, place, tmp_path):
    dbnn("merge", place / "day.b", place / "night.b", "--out", tmp_path / "both")

    def scores(bundle):
        segmenter, found = Segmenter.load(bundle, backend="torch", samples=4), []
        for rgb, truth in (street(0)[1], street(1, invert=True)[1]):
            segmenter.reset()
            p = segmenter.step(rgb)
            found.append(((p.labels == truth).mean(), p.epistemic.mean()))
        return found

    (day, night), (day_after, night_after) = scores(place / "day.b"), scores(tmp_path / "both")
    assert night[1] > 3 * day[1] and night[1] > 3 * night_after[1]
    assert min(day[0], day_after[0], night_after[0]) > 0.97


@pytest.mark.parametrize("name", ["indoor", "large"])
def test_a_shipped_model_with_nothing_added_is_itself(dbnn, name, backbone, tmp_path):
    dbnn("merge", name, name, "--out", tmp_path / "same")
    image = Bundle.open(name).manifest.input.at((224, 168)).tensor(street(0)[0][0])
    before, after = (load_model(bundle).graph(image) for bundle in (name, tmp_path / "same"))
    torch.testing.assert_close(*(m["logits"].softmax(dim=1) for m in (before, after)), atol=0.01, rtol=0)
    torch.testing.assert_close(before["novelty"], after["novelty"], atol=0.05, rtol=0)
    versions = [
        json.loads((Bundle.open(b).path / "manifest.json").read_text())["version"]
        for b in (name, tmp_path / "same")
    ]
    assert versions == [3, 4]


def test_a_new_class_comes_after_the_bundles_own(dbnn, place, tmp_path):
    (tmp_path / "c.txt").write_text("Other\nmat\n")
    words = (
        "learn",
        place / "night",
        "--add-to",
        "indoor",
        "--classes",
        tmp_path / "c.txt",
        "--out",
        tmp_path / "o",
    )
    assert "--safe-classes" in dbnn(*words, fails=True)
    assert "other, floor, mat, and it drives on floor, mat" in dbnn(*words, "--safe-classes", "mat")
    rgb, truth = street(1, invert=True)[1]
    p = Segmenter.load(tmp_path / "o", method="dnn", backend="torch").step(rgb)
    assert (p.labels == 2 * truth).mean() > 0.95
    dbnn("merge", place / "day.b", tmp_path / "o", "--out", tmp_path / "m")
    assert Bundle.open(tmp_path / "m").manifest.classes.names == ("other", "floor", "mat")


def test_a_long_source_counts_for_no_more_than_a_short_one(dbnn, place, tmp_path, monkeypatch):
    monkeypatch.setattr(teach, "FRAMES_WORTH", 1)
    dbnn("learn", place / "day", *labels(place), "--out", tmp_path / "o")
    capped, whole = (read_information(Bundle.open(path))[1] for path in (tmp_path / "o", place / "day.b"))
    torch.testing.assert_close(3 * capped.triangle, whole.triangle)


def test_what_cannot_be_added_says_why(dbnn, place, tmp_path):
    out = "--out", tmp_path / "o"
    assert "keeps no record" in dbnn("learn", place / "day", "--add-to", TINY, *out, fails=True)
    assert "features of different models, large" in dbnn("merge", place / "day.b", "large", *out, fails=True)
    swapped = *labels(place)[:3], "other"
    dbnn("learn", place / "night", *swapped, "--out", tmp_path / "swapped")
    assert "is safe in" in dbnn("merge", place / "day.b", tmp_path / "swapped", *out, fails=True)
    assert "teach nothing" in dbnn("merge", place / "day.b", "--without", "day", *out, fails=True)
    assert not (tmp_path / "o").exists()


def test_a_learnt_bundle_teaches_with_both_of_its_heads(place):
    model = load_model(place / "day.b")
    image = model.to_input(street(0)[0][0])
    answers = Teacher(model.bundle, model.bundle.manifest.classes, torch.device("cpu"))(image)["answers"]
    torch.testing.assert_close(
        answers, torch.cat(list(model.graph(image).values()), dim=1), atol=1e-3, rtol=0
    )
