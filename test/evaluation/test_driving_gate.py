"""Driving judged from a bag with no labels, and a gate that passes only on evidence."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import QUICK, SMALL, TINY, bag_messages, contents, with_geometry, write_folder, write_mcap
from world import transform

from dbnn_ros.data.class_list import read_classes
from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.images.street.scene import Street
from dbnn_ros.jobs import jobs, sinks
from dbnn_ros.util.classes import CAMVID

DNN = (*QUICK, "--method", "dnn")
BRAKES = ("--set", "deceleration=20", "--set", "stop_margin=0", "--set", "reaction_time=0")
TRUSTING = ("--set", f"safe_classes={','.join(CAMVID.names)}")
FEARFUL = ("--set", "safe_classes=sky")


@pytest.fixture
def bag(tmp_path, drive):
    """Four metres a second, with true depth."""
    street = Street(size=SMALL)
    depths = [street.view(street.position(index), index)[2] for index in range(40, 52)]
    return write_mcap(tmp_path / "in.mcap", with_geometry(bag_messages(drive), depths))


def test_needless_braking_and_missed_obstacles_pull_against_each_other(dbnn, bag, tmp_path):
    gate = ("--require", "needless_braking<=5%", "--require", "missed_obstacles<=50", *DNN, *BRAKES)
    figures = []
    for name, attitude in (("trusting", TRUSTING), ("fearful", FEARFUL)):
        said = dbnn(
            "evaluate",
            bag,
            "--out",
            tmp_path / name,
            *gate,
            *attitude,
            "--export",
            2,
            "--export-by",
            "braking",
            status=3,
        )
        assert said.count("PASS") == said.count("FAIL") == 1
        figures.append(json.loads((tmp_path / name / "metrics.json").read_text())["driving"])
    trusting, fearful = figures
    assert (trusting["needless_braking"], fearful["needless_braking"], fearful["missed_obstacles"]) == (
        0,
        100,
        0,
    )
    assert trusting["missed_obstacles"] > 50 and fearful["stops"][0]["speed"] == pytest.approx(4, abs=0.01)
    report = (tmp_path / "fearful/report.html").read_text()
    assert "speed driven" in report and "the class &#39;road&#39;" in report
    assert "pink dots" in (tmp_path / "trusting/report.html").read_text() and not fearful["misses"]
    assert trusting["misses"][0]["pixels"] > 0
    drafts = [Image.open(file) for file in (tmp_path / "fearful/to_label/labels").iterdir()]
    assert [draft.mode for draft in drafts] == ["P", "P"]
    assert "sensor-labelled" in (tmp_path / "fearful/to_label/frames.csv").read_text()


def test_braking_for_what_depth_sees_on_the_way_is_not_needless(dbnn, drive, tmp_path):
    wall = [np.full(SMALL[::-1], 0.9, np.float32)] * 12
    bag = write_mcap(tmp_path / "in.mcap", with_geometry(bag_messages(drive), wall))
    said = dbnn(
        "evaluate",
        bag,
        "--out",
        tmp_path / "o",
        "--require",
        "needless_braking<=100",
        *DNN,
        *BRAKES,
        status=3,
    )
    assert "never drives on through a clear" in said


def test_a_source_that_cannot_give_a_figure_fails_and_says_what_it_lacks(dbnn, drive, tmp_path):
    plain = write_mcap(tmp_path / "plain.mcap", bag_messages(drive[:3]))
    placed = write_mcap(tmp_path / "placed.mcap", with_geometry(bag_messages(drive[:3])))
    for bag, lack in ((plain, "no TF"), (placed, "no depth image and no point cloud")):
        assert lack in dbnn(
            "evaluate", bag, "--out", tmp_path / "o", "--require", "missed_obstacles<=100", *DNN, status=3
        )


def test_the_costmap_can_be_a_video_or_a_folder_under_the_nodes_parameters(dbnn, bag, tmp_path):
    (tmp_path / "p.yaml").write_text(
        "/robot/dbnn:\n  ros__parameters:\n    max_speed: 0.3\n    safe_classes: [sky]\n    max_age: 1.0\n"
    )
    for out in ("o.mp4", "o"):
        dbnn(
            "segment",
            f"{bag}@0:3",
            "--outputs",
            "costmap",
            "--out",
            tmp_path / out,
            "--params",
            tmp_path / "p.yaml",
            *DNN,
        )
    rows = list(csv.DictReader((tmp_path / "o/frames.csv").open()))
    assert open_source(str(tmp_path / "o.mp4")).count == len(list((tmp_path / "o/costmap").iterdir())) == 3
    assert float(rows[0]["speed_limit"]) <= 0.3 and "seen by the camera" in rows[0]["limited_by"]
    (tmp_path / "p.yaml").write_text("/**:\n  ros__parameters:\n    max_sped: 0.3\n    method: dnn\n")
    assert "max_speed" in dbnn(
        "segment", bag, "--out", tmp_path / "x", "--params", tmp_path / "p.yaml", fails=True
    )


def test_another_robots_tf_in_the_bag_is_left_out(dbnn, drive, tmp_path):
    messages = []
    for topic, message, when in with_geometry(bag_messages(drive[:2], topic="/cam/image")):
        messages.append((f"/one{topic}", message, when))
        if topic == "/tf_static":
            messages.append(("/two/tf_static", transform(BAG, "mast", "front", (0, 0, 0)), when + 1))
    said = dbnn(
        "segment",
        write_mcap(tmp_path / "in.mcap", messages),
        "--outputs",
        "costmap",
        "--out",
        tmp_path / "o.mcap",
        *DNN,
    )
    assert "0 untrusted" in said


def test_the_order_of_sources_never_changes_a_verdict(dbnn, folder, tmp_path):
    dbnn("segment", folder, "--out", results := tmp_path / "old.mcap", *DNN)
    for sources in ((results, folder), (folder, results)):
        said = dbnn("evaluate", *sources, "--out", tmp_path / "o", "--require", "frames>=1", *DNN, status=3)
        assert "frames>=1: dnn has 12" in said and "this bundle was not run on it" in said


@pytest.mark.parametrize(
    "spoil, words",
    [("black", "5 are covered"), ("unreadable", "5 cannot be read"), ("names", "5 of 6 labels")],
)
def test_a_gate_fails_when_much_went_unscored(dbnn, drive, tmp_path, spoil, words):
    folder = write_folder(
        tmp_path / "d", [(rgb * (spoil != "black" or n == 0), ids) for n, (rgb, ids) in enumerate(drive[:6])]
    )
    for number in range(1, 6):
        if spoil == "unreadable":
            (folder / f"images/frame{number}.png").write_bytes(b"none")
        elif spoil == "names":
            (folder / f"labels/frame{number}.png").rename(folder / f"labels/other{number}.png")
    assert words in dbnn(
        "evaluate", folder, "--out", tmp_path / "o", "--require", "missed_hazard<=100", *DNN, status=3
    )


def test_labels_are_matched_where_that_is_plain(dbnn, folder, tmp_path):
    (folder / "labels/frame1.png").rename(folder / "labels/FRAME1.png")
    (folder / "labels/frame2.png").rename(folder / "labels/frame2 (1).png")
    (folder / "labels").rename(folder / "Labels")
    assert "PASS" in dbnn(
        "evaluate", folder, "--out", tmp_path / "o", "--require", "labelled_frames>=12", *DNN
    )
    assert "no percentage" in dbnn(
        "evaluate", folder, "--out", tmp_path / "o", "--require", "brier<=1%", fails=True
    )


def test_what_lies_behind_a_link_a_mask_or_another_version_is_scored_afresh(
    dbnn, folder, tmp_path, monkeypatch
):
    (linked := tmp_path / "linked").mkdir()
    (linked / "images").symlink_to(folder / "images")
    Image.fromarray(np.tri(96, 128, -80, "u1") * 255).save(mask := tmp_path / "mask.png")
    runs, evaluate = [], jobs.evaluate_source
    monkeypatch.setattr(jobs, "evaluate_source", lambda *given: runs.append(1) or evaluate(*given))
    changes = (
        lambda: None,
        lambda: shutil.copy(folder / "images/frame9.png", folder / "images/frame0.png"),
        lambda: Image.fromarray(np.tri(96, 128, -70, "u1") * 255).save(mask),
        lambda: monkeypatch.setattr(jobs, "__version__", "99"),
    )
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            dbnn("evaluate", f"{linked}@0:2", "--out", tmp_path / "o", "--set", f"self_mask={mask}", *DNN)
        assert len(runs) == count


def test_masks_of_0_and_255_mean_the_same_in_a_bag_as_in_a_folder(dbnn, drive, tmp_path):
    masks = [(rgb, np.uint8(255) * (ids == 3)) for rgb, ids in drive[:3]]
    (tmp_path / "c.txt").write_text("other,0,0,0,255\nroad,255,255,255,255\n")
    assert read_classes(tmp_path / "c.txt").colours[1] == (255, 255, 255)
    bag, scores = write_mcap(tmp_path / "in.mcap", bag_messages(masks, range(3))), []
    for source in ((write_folder(tmp_path / "d", masks),), (bag, "--label-topic", "/truth")):
        dbnn(
            "evaluate",
            *source,
            "--out",
            tmp_path / "o",
            "--label-classes",
            tmp_path / "c.txt",
            "--map",
            "other=*",
            *DNN,
        )
        scores.append(
            json.loads((tmp_path / "o/metrics.json").read_text())["methods"]["dnn"]["class_iou"]["road"]
        )
    assert scores[0] == scores[1] > 0


@pytest.mark.parametrize("name", ["o.mcap", "o.mp4", "o"])
def test_an_earlier_result_stays_whole_until_the_new_one_is(dbnn, folder, tmp_path, monkeypatch, name):
    (place := tmp_path / "results").mkdir()
    dbnn("segment", f"{folder}@0:2", "--out", place / name, *DNN)
    before = contents(place)

    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        for sink in (sinks.BagSink, sinks.VideoSink, sinks.FolderSink):
            patch.setattr(sink, "add", full)
        assert "No space" in dbnn("segment", folder, "--out", place / name, "--overwrite", *DNN, fails=True)
    assert contents(place).items() >= before.items()
    dbnn("segment", f"{folder}@0:3", "--out", place / name, "--overwrite", *DNN)
    assert [entry.name for entry in place.iterdir()] == [name] and contents(place) != before


def test_no_worse_fails_a_blind_model_on_a_bag_with_no_labels_and_shows_where(
    dbnn, drive, bundle, tmp_path, monkeypatch
):
    monkeypatch.setattr("dbnn_ros.evaluation.results.SECONDS", 0.06)
    street, manifest = Street(size=SMALL), json.loads((bundle / "manifest.json").read_text())
    depths = [street.view(street.position(index), index)[2] for index in range(40, 52)]
    bag = write_mcap(tmp_path / "in.mcap", with_geometry(bag_messages(drive), depths))
    (bundle / "manifest.json").write_text(json.dumps(manifest | {"version": 3, "safe_classes": CAMVID.names}))
    gate = ("evaluate", bag, *DNN, *BRAKES, "--out", tmp_path / "o", "--no-worse", "--against")
    said = dbnn(*gate, TINY, "--bundle", bundle, status=3)
    assert "missed_cells got worse" in said and "more missed cells" in said
    assert "Frames that got worse" in (tmp_path / "o/report.html").read_text()
    assert "no figure is surely worse" in dbnn(*gate, TINY)
    assert "Against" in dbnn(*gate[:-2], "--against", "default")
