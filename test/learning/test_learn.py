"""``dbnn learn``, on the real backbone."""

import numpy as np
import pytest
import torch
from support import SMALL, bag_messages, with_geometry, write_folder, write_mcap

from dbnn_ros import Segmenter
from dbnn_ros.costmap.costs import CostTable
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.images.mounting import Mounting
from dbnn_ros.images.street.scene import Street
from dbnn_ros.io.store import Bundle
from dbnn_ros.jobs import learn
from dbnn_ros.learning.own_ground.gather import Gatherer, Lesson
from dbnn_ros.learning.own_ground.labelling import label
from dbnn_ros.linear_head.hints import DRIVEN, LEVEL, OFF_GROUND, OVERHEAD
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.classes import CAMVID

ROAD, PAVEMENT = 3, 4


pytestmark = pytest.mark.usefixtures("backbone")


@pytest.fixture(scope="module")
def views():
    street = Street(size=SMALL, crate=False)
    return [street.view((0, index * 4 / 15), 110) for index in range(40)]


@pytest.fixture
def bag(views, tmp_path):
    return write_mcap(
        tmp_path / "in.mcap", with_geometry(bag_messages([v[:2] for v in views]), [v[2] for v in views])
    )


def test_depth_and_the_path_mark_the_right_pixels(bag, views):
    source = open_source(str(bag), SourceOptions(geometry=True))
    lesson = Gatherer(SMALL, 10, Mounting(), GeometrySettings(), True).lessons(source)[0]
    truth = views[int(lesson.name)][1]
    for hints, classes, inside in (
        ((DRIVEN,), (ROAD,), 1),
        ((LEVEL,), (ROAD, PAVEMENT), 1),
        ((OFF_GROUND, OVERHEAD), (ROAD, PAVEMENT), 0),
    ):
        where = np.isin(lesson.hints, hints)
        assert where.mean() > 0.01 and np.isin(truth[where], classes).mean() == pytest.approx(
            inside, abs=0.05
        )


def test_a_bag_with_no_labels_gives_a_finished_bundle_that_can_teach_a_small_one(dbnn, bag, views, tmp_path):
    said = dbnn("learn", f"{bag}@0:10", "--out", out := tmp_path / "mine", "--no-path")
    manifest = Bundle.open(out).manifest
    assert manifest.posterior.kind == "inf" and manifest.novelty and manifest.calibration.labelled
    assert manifest.safe_classes == ("ground",) and "held out" in said and (out / "preview.png").is_file()
    assert not any("backbone" in name for name in Bundle.open(out).read("posterior"))
    rgb, truth, _ = Street(3, size=SMALL, crate=False).view((0, 2), 110)
    p = Segmenter.load(out, backend="torch", samples=4).step(rgb)
    assert (p.labels[truth == ROAD] == 1).mean() > 0.85 and (p.hazard[truth < ROAD] > 0.5).mean() > 0.9
    small = ("--architecture", "unet", "--width", 4, "--size", "64x48", "--steps", 2, "--crop", 32)
    dbnn("train", f"{bag}@0:4", "--start-from", out, "--out", tmp_path / "small", *small)
    assert Bundle.open(tmp_path / "small").manifest.safe_classes == ("ground",)


def test_level_ground_unlike_the_path_is_a_verge_that_costs_but_is_not_lethal():
    hints, rgb = np.full((40, 60), LEVEL, np.uint8), np.zeros((40, 60, 3), np.uint8)
    hints[:, :20], hints[:10], rgb[:, 40:] = DRIVEN, OVERHEAD, 255
    lessons = [Lesson(str(number), rgb, None, hints) for number in range(3)]
    task = label(
        lessons, None, lambda rgb: torch.tensor(np.stack([rgb[..., 0] > 0, rgb[..., 0] == 0])).float()
    )
    assert task.classes.names == ("other", "ground", "verge") and task.safe == (1, 2)
    assert lessons[0].labels[[5, 30, 30, 30], [10, 10, 30, 50]].tolist() == [0, 1, 1, 2]
    assert CostTable.of(task.classes, task.safe, GeometrySettings()).by_class[1:3].tolist() == [0, 50]


def test_labels_need_their_classes_and_an_interrupted_run_leaves_nothing(dbnn, folder, tmp_path, monkeypatch):
    (place := tmp_path / "models").mkdir()
    assert "--classes" in dbnn("learn", folder, "--out", place / "mine", fails=True)
    (tmp_path / "c.txt").write_text("\n".join(CAMVID.names))

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(learn, "teach", interrupt)
    labels = ("--classes", tmp_path / "c.txt", "--safe-classes", "road")
    dbnn("learn", folder, "--out", place / "mine", *labels, status=130)
    assert not list(place.iterdir())


def test_a_source_that_teaches_nothing_is_refused_with_the_cause(dbnn, drive, tmp_path):
    pictures = write_folder(tmp_path / "d", drive, labels=False)
    assert "no labels, and no CameraInfo" in dbnn("learn", pictures, "--out", tmp_path / "o", fails=True)
    unplaced = [entry for entry in with_geometry(bag_messages(drive)) if entry[0] != "/tf_static"]
    assert "TF has no way" in dbnn(
        "learn", write_mcap(tmp_path / "a.mcap", unplaced), "--out", tmp_path / "o", fails=True
    )
    standing = [entry for entry in with_geometry(bag_messages(drive)) if entry[0] != "/tf"]
    assert "neither depth" in dbnn(
        "learn", write_mcap(tmp_path / "b.mcap", standing), "--out", tmp_path / "o", fails=True
    )
