"""Choosing the frames to label."""

import csv

import numpy as np
import pytest
from support import QUICK, write_folder

from dbnn_ros.data.class_list import read_classes
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.images.street.scene import Street
from dbnn_ros.io.store import Bundle
from dbnn_ros.util.classes import CAMVID


def picked(out):
    return [int(row["frame"]) for row in csv.DictReader((out / "frames.csv").open())]


def test_each_new_place_gets_one_pick_before_any_gets_two(tmp_path, dbnn, backbone):
    street, random = Street(size=(160, 120)), np.random.default_rng(0)
    familiar = [street.render(index) for index in range(30, 60, 5)]
    (tmp_path / "c.txt").write_text("\n".join(CAMVID.names))
    labelled = write_folder(tmp_path / "street", familiar)
    dbnn(
        "learn", labelled, "--classes", tmp_path / "c.txt", "--safe-classes", "road", "--out", tmp_path / "b"
    )
    rows, columns = np.indices((120, 200))
    places = [
        np.kron(random.integers(0, 255, (12, 20, 3)), np.ones((10, 10, 1))),
        128 + np.sin(np.hypot(rows - 60, columns - 90) / 3)[..., None] * [100, 20, -90],
    ]
    views = [(np.uint8(place[:, shift : shift + 160]), None) for place in places for shift in (0, 35)]
    pool = write_folder(tmp_path / "pool", familiar + views, labels=False)
    dbnn(
        "pick", pool, "--bundle", tmp_path / "b", "--backend", "torch", "--count", 2, "--out", tmp_path / "p"
    )
    assert sorted(frame // 2 for frame in picked(tmp_path / "p")) == [3, 4]
    dbnn("learn", tmp_path / "p", "--add-to", tmp_path / "b", "--out", tmp_path / "more")
    assert sorted(source.frames for source in Bundle.open(tmp_path / "more").manifest.taught)[:2] == [2, 6]


@pytest.mark.parametrize("count", [2, 5, 9])
def test_it_gives_the_number_asked_for_with_duplicates_last(tmp_path, dbnn, drive, count):
    rgb = drive[0][0]
    pool = write_folder(
        tmp_path / "pool", [(rgb, None)] * 4 + [(rgb[::-1].copy(), None), (0 * rgb, None)], labels=False
    )
    said = dbnn("pick", pool, *QUICK, "--count", count, "--out", tmp_path / "p")
    frames = picked(tmp_path / "p")
    assert len(frames) == min(count, 5) and 4 in frames[:2] and ("all that there are" in said) == (count > 5)
    assert read_classes(tmp_path / "p/classes.txt").names == CAMVID.names
    drafts = list(open_source(str(tmp_path / "p"), SourceOptions(classes=CAMVID)))
    assert max((frame.labels() == drive[0][1]).mean() for frame in drafts) > 0.7
    assert "may hold labels that were corrected" in dbnn(
        "pick", pool, *QUICK, "--out", tmp_path / "p", fails=True
    )
