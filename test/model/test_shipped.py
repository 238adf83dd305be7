"""The shipped models by name, and copies of them."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from dbnn_ros import BundleError, Segmenter
from dbnn_ros.cli import main
from dbnn_ros.images.street.scene import Street
from dbnn_ros.io.store import DEFAULT_BUNDLE, Bundle


def test_a_name_is_the_shipped_model_unless_a_folder_has_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert Bundle.open("default").path == Bundle.open("Default").path == DEFAULT_BUNDLE
    assert main(["sample", "default"]) == 1 and "dbnn copy default" in capsys.readouterr().err
    assert main(["copy", "default", "--out", "default"]) == 0
    assert Bundle.open("default").path == Path("default")
    assert Bundle.open("default").digest == Bundle.open().digest
    with pytest.raises(BundleError, match="the shipped ones are default, large, indoor"):
        Bundle.open("indoors")


def test_a_change_through_a_relative_path_keeps_the_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = Bundle.write(
        Path("mine"),
        replace(Bundle.open().manifest, files={}),
        weights={"w": torch.ones(1)},
        ranges={"r": torch.ones(2)},
    )
    second = Bundle.write(Path("mine"), first.manifest, ranges={"r": torch.ones(3)})
    assert second.read("weights")["w"] == 1 and len(list(Path("mine").iterdir())) == 3


@pytest.mark.parametrize("name, safe", [("large", "road"), ("indoor", "floor")])
def test_a_copy_carries_its_backbone_and_without_one_the_error_says_what_to_do(
    name, safe, backbone, dbnn, tmp_path, monkeypatch, frames
):
    shipped = Bundle.open(name)
    assert sum(file.stat().st_size for file in shipped.path.iterdir()) < 6e6
    dbnn("copy", name, "--out", tmp_path / "mine")
    monkeypatch.setenv("DBNN_BACKBONE", str(tmp_path))
    assert "DBNN_BACKBONE must name a folder" in dbnn("fetch", name, fails=True)
    segmenter = Segmenter.load(
        tmp_path / "mine", backend="torch", samples=2, burst=2, network_width=168, network_height=112
    )
    p = segmenter.step(frames[0])
    assert [segmenter.classes.names[index] for index in p.policy.safe] == [safe]
    assert (
        p.state == "ok"
        and p.epistemic.max() > 0
        and p.novelty is not None
        and shipped.manifest.calibration.labelled
    )


def test_indoor_flags_a_cable_and_mud_at_once_but_not_a_joint(backbone):
    segmenter, floor = (
        Segmenter.load("indoor", method="dnn", backend="torch"),
        Street(crate=False).render(0)[0],
    )
    across = np.arange(120, 360)
    cable, joint, mud = (np.zeros(floor.shape[:2], np.uint8) for _ in range(3))
    cv2.polylines(cable, [np.c_[across, 290 + 12 * np.sin(across / 25)].astype(np.int32)], False, 1, 3)
    joint[290], mud[210:] = 1, 1

    def flagged(where, colour, blur):
        alpha = cv2.GaussianBlur(where.astype(np.float32), (0, 0), blur)[..., None]
        segmenter.reset()
        hazard = segmenter.step((floor + alpha * (colour - floor.astype(float))).astype(np.uint8)).hazard
        return (hazard[:, 150:330][where[:, 150:330] > 0] >= 0.5).mean()

    assert flagged(cable, 15, 0.5) > 0.8 and flagged(mud, np.array([105, 95, 80]), 5) > 0.95
    assert flagged(joint, 50, 0.5) < 0.05
