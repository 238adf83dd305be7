"""Which pixels are unknown, and when a scene is unfamiliar."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import PLAIN, write_folder

from dbnn_ros import Prediction, Segmenter
from dbnn_ros.outputs.model_info import model_info
from dbnn_ros.outputs.status import OK, WARN, Status
from dbnn_ros.settings.policy import Policy
from dbnn_ros.stream.mixture import Mixture
from dbnn_ros.stream.unknown import scene_uncertainty

PATCH, EDGE, SPECK = np.s_[20:30, 20:30], np.s_[:, 60:62], np.s_[70:72, 10:12]


def unknown(place, patches, road=0.97, epistemic=0.0, support=4.0):
    """Where a sure road at 120×90 is unknown, when ``place`` has these values."""
    p, spread, samples = torch.full((90, 120), 0.97), torch.zeros(90, 120), torch.full((90, 120), 4.0)
    p[place], spread[place], samples[place] = road, epistemic, support
    mixture = Mixture(torch.stack([p, 0.6 * (1 - p), 0.4 * (1 - p)]).log(), spread, samples)
    result = Prediction(mixture, Policy(1, 0.5, 0.1, 1.2, (0,), patches=patches), (120, 90), (120, 90), 1)
    assert result.summary["unknown_share"] == pytest.approx((result.mask == 3).mean())
    return result.mask == 3


@pytest.mark.parametrize(
    "doubt", [{"road": 0.4}, {"road": 0.7, "epistemic": 0.2}, {"road": 0.7, "support": 1.0}]
)
def test_a_doubtful_patch_is_unknown_and_an_edge_or_a_speck_is_not(doubt):
    found = unknown(PATCH, True, **doubt)
    assert found[PATCH].all() and found.sum() == 100
    for place in (EDGE, SPECK):
        assert unknown(place, False, **doubt)[place].all() and not unknown(place, True, **doubt).any()


def test_spread_between_confident_answers_is_no_reason_to_stop():
    assert unknown(PATCH, False, epistemic=0.14).any() and not unknown(PATCH, True, epistemic=0.14).any()


def test_sure_ground_whose_flow_failed_is_no_reason_to_stop():
    assert unknown(PATCH, False, support=1.0).any() and not unknown(PATCH, True, support=1.0).any()


def test_one_pass_is_enough_to_say_that_something_is_in_the_way():
    assert not unknown(PATCH, True, road=1e-3, support=1.0).any()


def test_what_no_pass_has_seen_is_unknown_however_thin():
    assert unknown(EDGE, True, support=0.2)[EDGE].all()


@pytest.mark.parametrize(
    "name, tight, loose",
    [("min_confidence", 0.97, 0.01), ("max_epistemic", 1e-3, 5), ("min_support", 3.5, 0)],
)
def test_a_limit_moves_the_mask_its_own_way_and_leaves_the_others_alone(novel, frames, name, tight, loose):
    def last(**limit):
        segmenter = novel.fork(**limit)
        return [segmenter.step(rgb) for rgb in frames[:4]][-1]

    less, usual, more = (last(**limit) for limit in ({name: loose}, {}, {name: tight}))
    less_marked, marked, more_marked = (p.mask == p.unknown_id for p in (less, usual, more))
    assert (less_marked <= marked).all() and (marked <= more_marked).all() and (marked < more_marked).any()
    assert (less.policy.by_pixel, usual.policy.by_pixel, more.policy.by_pixel) == ((), (), (name,))


def test_scene_doubt_counts_broad_spread_and_not_edges():
    edges, broad = torch.zeros(90, 120), torch.full((90, 120), 0.1)
    edges[:, ::5] = 0.5
    assert (scene_uncertainty(edges), scene_uncertainty(broad)) == (0, pytest.approx(0.1))


def test_a_view_that_is_largely_novel_warns_though_the_samples_agree(novel, frames):
    p = replace(novel.fork().step(frames[0]), unfamiliarity=1.0)

    def status(rows):
        novelty = torch.full_like(p.mixture.epistemic, -9)
        novelty[: round(rows * len(novelty))] = 9
        return Status.of(replace(p, mixture=replace(p.mixture, scores={"novelty": novelty})))

    assert status(0.1).level == 0 and "unfamiliar: 50%" in status(0.5).detail
    assert "teaching it a few frames" in Status.of(replace(p, unfamiliarity=6.0)).detail


def test_an_unfamiliar_scene_warns_until_an_unlabelled_recording_makes_it_familiar(
    novel_bundle, dbnn, drive, tmp_path
):
    strange = [(rgb * np.uint8([0, 1, 0]), truth) for rgb, truth in drive[:5]]  # Green light.

    def status(clip):
        segmenter = Segmenter.load(novel_bundle, backend="torch", device="cpu", samples=8)
        return Status.of([segmenter.step(rgb) for rgb, _ in clip][-1]), json.loads(model_info(segmenter))

    (home, _), (abroad, before) = status(drive), status(strange)
    assert home.level == OK and home.values["unfamiliarity"] == pytest.approx(1, abs=0.5)
    assert abroad.level == WARN and "unfamiliar" in abroad.message and abroad.values["unfamiliarity"] > 3
    said = dbnn("calibrate", novel_bundle, write_folder(tmp_path / "d", strange, labels=False), *PLAIN)
    now, after = status(strange)
    assert now.level == OK and now.values["unknown_share"] < abroad.values["unknown_share"]
    assert now.values["unfamiliarity"] == pytest.approx(1, abs=0.5)
    assert f"scene doubt of {after['thresholds']['familiar']} nats" in said
    assert after["thresholds"]["temperature"] == before["thresholds"]["temperature"]
