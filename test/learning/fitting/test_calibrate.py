import json

import pytest
import torch
from support import PLAIN

from dbnn_ros.backends.torch_backend import TorchBackend
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.fitting.calibrate import Sample, fit_temperature
from dbnn_ros.settings.policy import Calibration


def test_the_temperature_of_known_logits_is_recovered():
    logits = 2 * torch.randn(20000, 5)
    truth = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_temperature(1.7 * logits, truth)[0] == pytest.approx(1.7, rel=0.04)


def test_calibration_lowers_nll_and_sets_thresholds(tmp_path, dbnn, imported, folder):
    dbnn("fit", imported, folder, "--novelty-steps", 0)
    options = ("--backend", "torch", "--set", "samples=4", "--set", "unknown_rule=pixels")
    assert "temperature dbnn" in dbnn("calibrate", imported, folder, "--unknown-share", 0.1, *options)
    dbnn("evaluate", folder, "--bundle", imported, "--out", tmp_path / "e", *options)
    methods = json.loads((tmp_path / "e/metrics.json").read_text())["methods"]
    assert all(row["nll"] < row["raw"]["nll"] for row in methods.values())
    assert 8 < methods["dbnn"]["unknown"] < 25


@pytest.mark.parametrize("level, threshold, warns", [(0.2, 0.5, False), (0.7, 0.7, False), (0.99, 0.9, True)])
def test_a_recording_raises_max_novelty_but_never_turns_it_off(caplog, level, threshold, warns):
    sample = Sample([torch.randn(9, 3)], [torch.zeros(9)], [torch.full((9,), level)], scenes=[0.01])
    assert sample.levels(Calibration(), "dbnn", 0.02).max_novelty == threshold
    assert ("clearly novel" in caplog.text) == warns
    assert sample.levels(Calibration(), "dbnn", 0.02, least_novelty=0.1).max_novelty == min(level, 0.9)


def test_a_min_safety_that_is_set_is_stored_and_outlasts_the_next_calibration(dbnn, bundle, folder):
    for options in (["--set", "min_safety=0.7"], []):
        dbnn("calibrate", bundle, f"{folder}@0:3", "--keep-scale", *PLAIN, *options)
        assert Bundle.open(bundle).manifest.calibration.min_safety == 0.7


def test_six_methods_prepare_each_frame_once_and_calibrate_as_they_do_alone(
    dbnn, bundle, folder, monkeypatch
):
    def temperatures(*methods):
        dbnn("calibrate", bundle, folder, "--keep-scale", "--device", "cpu", *PLAIN, *methods)
        return Bundle.open(bundle).manifest.calibration.temperatures

    alone, seen, prepare = temperatures("--methods", "du")["du"], [], TorchBackend.prepare
    monkeypatch.setattr(TorchBackend, "prepare", lambda self, rgb: seen.append(rgb) or prepare(self, rgb))
    assert temperatures()["du"] == alone
    assert 12 <= len(seen) < 24
