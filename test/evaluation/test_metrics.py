import json
import math

import numpy as np
import pytest

from dbnn_ros.evaluation.metrics import Scores
from dbnn_ros.evaluation.tally import Tally

NAMES = ["a", "b", "c", "d"]


def random_frame(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 4, (40, 50)).astype(np.uint8)
    odds = np.exp(2.5 * rng.standard_normal((4, 40, 50)) + 3 * (truth == np.arange(4)[:, None, None]))
    p = (odds / odds.sum(0)).astype(np.float32)
    truth[:3] = 255
    return truth, p.argmax(0).astype(np.uint8), p.max(0), p


def test_against_scikit_learn():
    sk = pytest.importorskip("sklearn.metrics")
    truth, labels, confidence, p = frame = random_frame(0)
    scores = Scores(4)
    scores.add(*frame)
    ours, scored = scores.summary(NAMES), truth != 255
    truth, labels, confidence, p = truth[scored], labels[scored], confidence[scored], p[:, scored].T
    sure = confidence >= 0.9
    assert ours["acc"] == pytest.approx(100 * sk.accuracy_score(truth, labels))
    assert ours["acc_90"] == pytest.approx(100 * sk.accuracy_score(truth[sure], labels[sure]))
    assert ours["unc_90"] == pytest.approx(100 * sk.recall_score(truth != labels, ~sure))
    assert list(ours["class_iou"].values()) == pytest.approx(
        100 * sk.jaccard_score(truth, labels, average=None)
    )
    assert ours["iou_90"] == pytest.approx(100 * sk.jaccard_score(truth[sure], labels[sure], average="macro"))
    assert ours["nll"] == pytest.approx(sk.log_loss(truth, p), rel=1e-4)
    assert ours["brier"] == pytest.approx(4 * sk.mean_squared_error(np.eye(4)[truth], p), rel=1e-5)
    assert ours["auroc"] == pytest.approx(sk.roc_auc_score(truth != labels, -confidence), abs=2e-4)


def test_a_worked_case():
    truth, labels = np.uint8([0, 0, 1, 1, 255]), np.uint8([0, 0, 0, 1, 1])
    confidence = np.float32([0.95, 0.95, 0.65, 0.65, 0.99])
    first = np.where(labels == 0, confidence, 1 - confidence)
    scores = Scores(3)
    scores.add(truth, labels, confidence, np.stack([first, 1 - first, 0 * first]))
    ours = scores.summary(NAMES[:3])
    expected = {"acc": 75, "acc_90": 100, "unc_90": 100, "cov_90": 50, "iou": 100 * (2 / 3 + 1 / 2) / 2}
    expected |= {"ece": 0.5 * 5 + 0.5 * 15, "nll": -math.log(0.95**2 * 0.35 * 0.65) / 4, "auroc": 2.5 / 3}
    assert {key: ours[key] for key in expected} == pytest.approx(expected, rel=1e-5)
    assert ours["class_iou"]["c"] is None
    assert scores.curves()["risk_coverage"] == [(0.5, 0), (1, 0.25)]


def test_unknown_labels_are_wrong_and_nothing_scored_is_none():
    scores = Scores(2)
    assert scores.summary(NAMES[:2])["acc"] is None
    scores.add(np.uint8([0, 1]), np.uint8([2, 1]), np.float32([0, 1]))
    summary = scores.summary(NAMES[:2])
    assert (summary["acc"], summary["iou"], summary["ece"], summary["nll"]) == (50, 50, 0, None)


def test_merging_stored_parts_equals_one_stream():
    whole, merged = Scores(4), Scores(4)
    for seed in range(3):
        part = Scores(4)
        for scores in (whole, part):
            scores.add(*random_frame(seed))
        merged.merge(json.loads(json.dumps(part.state())))
    assert merged.summary(NAMES) == whole.summary(NAMES)


def test_flicker_counts_changes_within_a_run():
    tally = Tally(2)
    for labels in ([0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 1], None, [1, 1, 1, 1]):
        tally.follow(labels and np.uint8(labels))
    assert tally.summary(NAMES[:2])["flicker"] == 12.5
