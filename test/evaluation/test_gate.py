"""Drivable-area masks, requirements, and two bundles side by side."""

import json

import numpy as np
import pytest
from support import QUICK, TINY, write_folder

DNN = (*QUICK, "--methods", "dnn")


def results(out):
    return json.loads((out / "metrics.json").read_text())


@pytest.mark.parametrize("white", [1, 255])
def test_false_road_counts_on_a_drivable_area_mask(tmp_path, dbnn, drive, tiny, white):
    masks = [(truth == 3) & (np.arange(128) < 64) for _, truth in drive[:3]]
    folder = write_folder(
        tmp_path / "in", [(rgb, m * np.uint8(white)) for (rgb, _), m in zip(drive, masks, strict=False)]
    )
    (tmp_path / "c.txt").write_text("off 0 0 0\nroad 255 255 255")
    given = ("evaluate", folder, *DNN, "--label-classes", tmp_path / "c.txt", "--out", tmp_path / "e")
    assert "Warning" not in dbnn(*given, "--map", "off=not:road")
    row, truth = results(tmp_path / "e")["methods"]["dnn"], np.stack(masks)
    predictions = [tiny.fork(method="dnn").step(rgb) for rgb, _ in drive[:3]]
    road, hazard = (
        np.stack([p.probabilities[3] for p in predictions]),
        np.stack([p.hazard for p in predictions]),
    )
    iou = 100 * (truth & (road > 0.5)).sum() / (truth | (road > 0.5)).sum()
    assert row["class_iou"]["road"] == pytest.approx(iou, abs=0.01) and iou < 70
    assert row["nll"] == pytest.approx(-np.log(np.where(truth, road, 1 - road)).mean(), rel=1e-3)
    assert row["missed_hazard"] == pytest.approx(100 * (hazard[~truth] < 0.5).mean())
    assert row["false_alarm"] == pytest.approx(100 * (hazard[truth] >= 0.5).mean())
    if white == 1:
        said = dbnn(*given, "--map", "off=void")
        assert "meaningless" in said and "--map 'off=not:road'" in said
        assert "only one class" in dbnn(*given, "--map", "off=void", "--require", "miou>=1", fails=True)


def test_an_obstacle_mask_scores_every_signal(tmp_path, dbnn, frames, novel):
    rgb, mask = frames[0].copy(), np.zeros((96, 128), np.uint8)
    rgb[70:90, 50:70], mask[70:90, 50:70] = (255, 0, 255), 1
    given = ("evaluate", write_folder(tmp_path / "in", [(rgb, mask)]), *DNN, "--out", tmp_path / "e")
    given += ("--bundle", novel.engine.bundle.path, "--label-classes", "obstacles")
    dbnn(*given, "--require", "ap.novelty>=1", "--require", "missed_objects.obstacle<=100")
    row = results(tmp_path / "e")["methods"]["dnn"]
    assert set(row["signals"]) == {"novelty", "hazard", "entropy", "epistemic"} and "acc" not in row
    novelty = novel.fork(method="dnn").step(rgb).novelty
    expected = pytest.importorskip("sklearn.metrics").average_precision_score(mask.ravel(), novelty.ravel())
    assert row["signals"]["novelty"]["ap"] == pytest.approx(100 * expected, abs=0.3)


def test_the_gate_has_a_line_for_each_requirement_and_its_own_status(tmp_path, dbnn, folder):
    given = ("evaluate", folder, *DNN, "--out", tmp_path / "e", "--require", "mIoU >= 5%")
    assert "PASS  mIoU >= 5%" in dbnn(*given)
    said = dbnn(*given, "--require", "false_alarm.Road<0", status=3)
    assert "PASS  mIoU" in said and "FAIL  false_alarm.Road<0" in said
    assert [verdict["met"] for verdict in results(tmp_path / "e")["requirements"]] == [True, False]
    page = (tmp_path / "e/report.html").read_text()
    assert page.index("Not passed: 1 of 2") < page.index("Worst misses") < page.index("mIoU-90")
    assert "on these frames" in dbnn(*given, "--require", "iou.bicyclist>=0", fails=True)


@pytest.mark.parametrize(
    "requirement, words",
    [
        ("mious>=70", "did you mean 'miou'"),
        ("miou", "needs the quotes"),
        ("miou>=nan", "not of the form"),
        ("missed_hazard.road<=1", "none of the unsafe classes"),
        ("ap.novelty>=50", "no novelty"),
        ("ap.entropy>=50", "--label-classes obstacles"),
    ],
)
def test_a_requirement_that_cannot_be_measured_is_refused_before_the_run(
    tmp_path, dbnn, folder, requirement, words
):
    assert words in dbnn(
        "evaluate", folder, *DNN, "--out", tmp_path / "e", "--require", requirement, fails=True
    )
    assert not (tmp_path / "e").exists()


def test_without_labels_only_figures_of_the_stream_can_be_required(tmp_path, dbnn, drive):
    given = (
        "evaluate",
        write_folder(tmp_path / "in", drive[:2], labels=False),
        *DNN,
        "--out",
        tmp_path / "e",
    )
    assert "no source has labels" in dbnn(*given, "--require", "missed_hazard<=1", fails=True)
    assert "PASS" in dbnn(*given, "--require", "refused_frames<=0")


def test_two_bundles_differ_only_on_enough_of_a_recording(tmp_path, dbnn, folder, imported):
    given = ("evaluate", folder, *DNN, "--out", tmp_path / "e", "--against")
    said = dbnn(*given, imported)
    assert "too little for an interval" in said and "better" not in said
    assert "better" in dbnn(*given, imported, "--rate", 0.5)
    metrics = results(tmp_path / "e")
    for name, figure in metrics["against"]["figures"].items():
        assert figure["ours"] == pytest.approx(metrics["methods"]["dnn"][name])
    assert len(metrics["against"]["figures"]) == 6
    assert "better" not in dbnn(*given, TINY, "--rate", 0.5)
