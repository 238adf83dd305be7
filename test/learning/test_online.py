"""Learning from a range sensor while driving."""

import numpy as np
import pytest
from support import SMALL, bag_messages, contents, with_geometry, write_mcap

from dbnn_ros import BundleError, Segmenter
from dbnn_ros.costmap.builder import CostmapBuilder
from dbnn_ros.costmap.range_scan import RangeScan
from dbnn_ros.data.recordings.feed import Feed
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.images.street.scene import Street
from dbnn_ros.io.store import Bundle
from dbnn_ros.linear_head.hints import LEVEL, OFF_GROUND
from dbnn_ros.pipeline import Pipeline
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.errors import DbnnError

QUICK = {"method": "dnn", "backend": "torch", "device": "cpu", "network_width": 224, "network_height": 168}
ROAD, PAVEMENT = 3, 4


@pytest.fixture(scope="module")
def learner(backbone):
    return Segmenter.load("indoor", learn_online=True, **QUICK)


@pytest.fixture
def bag(tmp_path, drive):
    street = Street(size=SMALL)
    depths = [street.view(street.position(index), index)[2] for index in range(40, 52)]
    return write_mcap(tmp_path / "in.mcap", with_geometry(bag_messages(drive), depths))


def driven(segmenter, bag):
    geometry = GeometrySettings(obstacle_height=0.2)
    feed = Feed(open_source(str(bag), SourceOptions(geometry=True)), "drive")
    pipeline = Pipeline(segmenter, CostmapBuilder(geometry), geometry)
    return [feed.step(pipeline, decoded) for decoded in feed]


def test_it_learns_once_a_second_and_what_it_saves_is_what_it_ran(learner, bag, drive, tmp_path, dbnn):
    own, (rgb, truth) = learner.fork(), drive[-1]
    with pytest.raises(DbnnError, match="nothing has been learnt"):
        own.online.save(tmp_path / "a")
    for _ in range(4):
        driven(own, bag)
    before, after = (s.step(rgb).probabilities[1] for s in (learner.fork(), own))
    is_level = np.isin(truth, (ROAD, PAVEMENT))
    assert abs(after - is_level).mean() < 0.9 * abs(before - is_level).mean()
    assert own.online.save(tmp_path / "a").manifest.taught[-1].frames == 4, "the bag lasts 0.8 s"
    assert abs(Segmenter.load(tmp_path / "a", **QUICK).step(rgb).probabilities[1] - after).mean() < 0.002
    other = learner.fork()
    driven(other, f"{bag}@5:")
    other.step(rgb[:, ::-1].copy())
    other.online.learn(np.where(is_level[:, ::-1], LEVEL, OFF_GROUND).astype("u1"))
    other.online.save(tmp_path / "b")
    dbnn("merge", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "fleet")
    assert len(Bundle.open(tmp_path / "fleet").manifest.taught) == 3


def test_a_replay_learns_the_same(learner, bag, tmp_path, dbnn):
    settings = [
        word
        for item in (QUICK | {"obstacle_height": 0.2}).items()
        for word in ("--set", "{}={}".format(*item))
    ]
    for name, learns in (("fixed", False), ("learnt", True)):
        dbnn(
            "segment",
            bag,
            "--bundle",
            "indoor",
            *settings,
            "--set",
            f"learn_online={learns}",
            "--outputs",
            "entropy",
            "--out",
            tmp_path / name,
        )
    assert contents(tmp_path / "fixed/entropy") != contents(tmp_path / "learnt/entropy")
    live = driven(learner.fork(), bag)[-1].prediction.entropy
    assert np.array_equal(np.load(tmp_path / "learnt/entropy/000011.npy"), live)


def test_what_is_measured_stays_though_the_camera_has_learnt_to_call_it_ground(learner, bag, drive):
    fooled, (rgb, _) = learner.fork(), drive[0]
    for _ in range(25):
        fooled.step(rgb)
        fooled.online.learn(np.full(SMALL[::-1], LEVEL, np.uint8))
    blind, sound = (driven(segmenter, bag)[0] for segmenter in (fooled, learner.fork()))
    assert (blind.prediction.labels == 1).mean() > 0.9
    frame = sound.costmap.frame
    cells = RangeScan(frame.ranging[0].readings, None, sound.costmap.settings).detections(frame.pose)
    measured = cells["place"][cells["log_odds"] >= 1]
    assert len(measured) > 50
    apart = np.linalg.norm(measured[:, None] - blind.costmap.marked.T, axis=2).min(axis=1)
    assert apart.max() < 1e-3


def test_a_class_that_labels_made_unsafe_is_not_overridden(backbone, drive):
    segmenter, (rgb, _) = Segmenter.load("large", learn_online=True, **QUICK), drive[0]
    before = segmenter.step(rgb).labels
    for _ in range(5):
        segmenter.online.learn(np.full(SMALL[::-1], LEVEL, np.uint8))
    assert (before == PAVEMENT).sum() > 100
    assert (segmenter.step(rgb).labels[before == PAVEMENT] == PAVEMENT).mean() > 0.95


def test_a_bundle_with_no_information_says_why_it_cannot():
    with pytest.raises(BundleError, match="keeps no record"):
        Segmenter.load(learn_online=True, **QUICK)
