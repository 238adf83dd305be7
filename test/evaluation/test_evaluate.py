import json
import re

import numpy as np
import pytest
from support import QUICK, bag_messages, read_bag, write_folder, write_mcap

from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.settings.specs import METHODS


def evaluate(dbnn, out, *arguments):
    dbnn("evaluate", *arguments, "--out", out, *QUICK)
    return json.loads((out / "metrics.json").read_text())


def test_all_six_methods_score_as_they_do_by_hand(tmp_path, dbnn, drive, tiny):
    metrics = evaluate(dbnn, tmp_path / "e", f"{write_folder(tmp_path / 'in', drive)}@8:")
    assert tuple(metrics["methods"]) == tuple(METHODS)
    assert metrics["settings"]["samples"] == 8 and "torch" in metrics["versions"]
    for method, row in metrics["methods"].items():
        segmenter = tiny.fork(method=method)
        labels = np.stack([segmenter.step(rgb).labels for rgb, _ in drive])[8:]
        truth = np.stack([truth for _, truth in drive])[8:]
        assert row["frames"] == 4
        assert row["acc"] == pytest.approx(100 * (labels == truth)[truth != 255].mean())
        assert row["flicker"] == pytest.approx(100 * (labels[1:] != labels[:-1]).mean())


def test_sparse_labels_in_a_bag_and_a_recording_of_the_results_agree(tmp_path, dbnn, drive):
    messages = list(bag_messages(drive, labelled=(4, 9)))
    source = write_mcap(tmp_path / "in.mcap", messages)
    offline = evaluate(dbnn, tmp_path / "a", source, "--label-topic", "/truth", "--methods", "dbnn")[
        "methods"
    ]["dbnn"]
    assert (offline["frames"], offline["labelled_frames"]) == (12, 2)

    dbnn("segment", source, "--topic", "/camera", "--out", tmp_path / "out.mcap", *QUICK)
    recorded = [item for item in messages if item[0] == "/truth"]
    for name in ("labels", "confidence"):
        for m in read_bag(tmp_path / "out.mcap")[f"/dbnn/{name}"]:
            header = BAG.header(m.header.stamp.sec * 10**9 + m.header.stamp.nanosec, "front")
            recorded.append((f"/dbnn/{name}", BAG.image(header, m.data.reshape(96, 128), "mono8"), 1))
    live = evaluate(
        dbnn, tmp_path / "b", write_mcap(tmp_path / "live.mcap", recorded), "--label-topic", "/truth"
    )
    row = live["methods"]["recorded /dbnn"]
    assert (row["acc"], row["iou"], row["nll"]) == (offline["acc"], offline["iou"], None)
    assert row["ece"] == pytest.approx(offline["ece"], abs=0.2)


def test_without_labels_the_report_is_self_contained_and_names_stay_text(tmp_path, dbnn, drive):
    folder = write_folder(tmp_path / '<script>x&"y', drive, labels=False)
    row = evaluate(dbnn, tmp_path / "e", folder, "--methods", "dbnn,dnn")["methods"]["dbnn"]
    assert "acc" not in row and row["mean_epistemic"] > 0 and row["throughput"] > 0
    page = (tmp_path / "e/report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;x&amp;&#34;y" in page
    assert set(re.findall(r'(?:src|href)="(.{10})', page)) == {"data:image"}


def test_labels_of_another_size_are_an_error(tmp_path, dbnn, drive):
    folder = write_folder(tmp_path / "in", [(drive[0][0], drive[0][1][:48])])
    assert "labels are 128x48" in dbnn("evaluate", folder, "--out", tmp_path / "e", *QUICK, fails=True)
