import json

import pytest
import torch
from support import write_folder

from dbnn_ros.fitting.calibrate import fit_temperature


def test_the_temperature_of_known_logits_is_recovered():
    logits = 2 * torch.randn(20000, 5)
    truth = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_temperature(1.7 * logits, truth)[0] == pytest.approx(1.7, rel=0.04)


def test_calibration_lowers_nll_and_sets_thresholds(tmp_path, dbnn, imported, folder, drive):
    dbnn("fit", imported, folder)
    unlabelled = write_folder(tmp_path / "plain", drive, labels=False)
    assert "needs labelled frames" in dbnn("calibrate", imported, unlabelled, fails=True)
    options = ("--backend", "torch", "--set", "samples=4")
    assert "temperature dbnn" in dbnn("calibrate", imported, folder, "--unknown-share", 0.1, *options)
    dbnn("evaluate", folder, "--bundle", imported, "--out", tmp_path / "e", *options)
    methods = json.loads((tmp_path / "e/metrics.json").read_text())["methods"]
    assert all(row["nll"] < row["raw"]["nll"] for row in methods.values())
    assert 8 < methods["dbnn"]["unknown"] < 25
