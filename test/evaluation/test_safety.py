import json
from types import SimpleNamespace

import numpy as np
import pytest

from dbnn_ros.data.recordings.label_map import Grouping
from dbnn_ros.evaluation.bootstrap import differences, essentials
from dbnn_ros.evaluation.metrics import Scores
from dbnn_ros.evaluation.safety import Safety
from dbnn_ros.evaluation.stretches import Stretches
from dbnn_ros.evaluation.truth import Truth

NAMES = ["road", "car", "sky", "obstacle"]


def truth_of(ids):
    return Truth(np.uint8(ids), 3, Grouping.plain(4), (0,))


def random_frame(seed):
    rng = np.random.default_rng(seed)
    ids = rng.choice([0, 1, 2, 3, 255], (60, 80))
    logits = 3 * rng.standard_normal(ids.shape) + 2 * (ids > 0) + 4 * (ids == 3)
    return truth_of(ids), (1 / (1 + np.exp(-logits))).astype(np.float32)


def test_stored_parts_against_scikit_learn():
    sk = pytest.importorskip("sklearn.metrics")
    frames, merged = [random_frame(seed) for seed in range(3)], Safety(3)
    for truth, hazard in frames:
        part = Safety(3)
        part.add(truth, hazard)
        part.rank(truth, {"hazard": hazard})
        merged.merge(json.loads(json.dumps(part.state())))
    ours = merged.summary(NAMES)
    ids, hazard = np.stack([truth.ids for truth, _ in frames]), np.stack([h for _, h in frames])
    ids, hazard = ids[ids != 255], hazard[ids != 255]
    for threshold, alarms, missed in [
        (0.5, ours["false_alarm"], ours["missed_hazard"]),
        ours["hazard_curve"][9],
    ]:
        rates = 100 * sk.confusion_matrix(ids > 0, hazard >= threshold, normalize="true")
        assert (alarms, missed) == pytest.approx((rates[0, 1], rates[1, 0]))
    recall = sk.recall_score(ids == 1, hazard >= 0.5)
    assert ours["class_safety"]["car"]["missed_hazard"] == pytest.approx(100 - 100 * recall)
    signal, (false, true, _) = (
        ours["signals"]["hazard"],
        sk.roc_curve(ids == 3, hazard, drop_intermediate=False),
    )
    assert signal["ap"] == pytest.approx(100 * sk.average_precision_score(ids == 3, hazard), abs=0.1)
    assert signal["fpr95"] == pytest.approx(100 * false[np.argmax(true >= 0.95)], abs=0.2)


def test_objects_are_counted_one_by_one():
    ids, hazard = np.zeros((30, 60)), np.zeros((30, 60), np.float32)
    ids[:10, :10] = ids[:10, 20:30] = ids[20:25, :5] = 1  # The third car is too small to count.
    ids[:10, 30:40] = 3
    hazard[:3, :10] = hazard[:2, 20:40] = 0.5
    safety = Safety(3)
    assert safety.add(truth_of(ids), hazard) == (325 - 70, 0)
    found = safety.summary(NAMES)["class_safety"]
    assert [(found[name]["objects"], found[name]["missed_objects"]) for name in ("car", "obstacle")] == [
        (2, 50),
        (1, 100),
    ]


def test_stretches_follow_time_and_stay_few():
    stretches = Stretches(most=8)
    for index in range(10_000):
        stretches.add(SimpleNamespace(frame_id="a", stamp=index / 10), np.ones(1))
        if index == 59:
            assert np.ravel(stretches.sums).tolist() == [20, 20, 20]
    assert np.ravel(stretches.sums).tolist() == [1280] * 7 + [1040]


def missing(shares):
    """Rows of sums in which these shares of 1000 unsafe pixels are missed."""
    rows = np.tile(essentials(Scores(2), Safety(2)), (len(shares), 1))
    rows[:, 0], rows[:, 1] = 1000 * shares, 1000
    return rows


def test_intervals_seldom_see_a_difference_in_correlated_noise_and_see_a_real_one():
    rng, seen = np.random.default_rng(0), {0: 0, 0.03: 0}
    for _ in range(60):
        noise = np.convolve(rng.standard_normal(42), [0.01] * 3, "valid")
        for shift in seen:
            low, high = differences(missing(0.2 + shift + noise), missing(np.full(40, 0.2)))["missed_hazard"][
                "interval"
            ]
            seen[shift] += not low <= 0 <= high
    assert seen[0] <= 9 and seen[0.03] >= 57
    assert (
        differences(missing(np.full(2, 0.9)), missing(np.full(2, 0.1)))["missed_hazard"]["interval"] is None
    )
