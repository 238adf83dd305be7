"""dbnn segment and dbnn evaluate."""

import json
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image
from rosbags.highlevel import AnyReader
from support import QUICK, bag_messages, contents, write_folder, write_mcap

from dbnn_ros.io import bag_writer
from dbnn_ros.io.outputs import OUTPUTS
from dbnn_ros.io.sources import open_source
from dbnn_ros.settings import METHODS


def read_bag(path):
    """With another library than the one that wrote it, by the definitions in the file."""
    topics = {}
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            topics.setdefault(connection.topic, []).append(reader.deserialize(data, connection.msgtype))
    return topics


def evaluate(dbnn, out, *arguments):
    dbnn("evaluate", *arguments, "--out", out, *QUICK)
    return json.loads((out / "metrics.json").read_text())


def test_bag_to_bag_has_the_nodes_topics_and_repeats_exactly(tmp_path, dbnn, drive, tiny):
    messages = list(bag_messages(drive))
    messages[3][1].step = 7
    messages[6][1].data = messages[6][1].data * 0
    source = write_mcap(tmp_path / "in.mcap", messages)
    for name in ("a.mcap", "b.mcap"):
        assert "11 frames, 1 untrusted, 1 refused" in dbnn(
            "segment", source, "--out", tmp_path / name, *QUICK
        )
    assert (tmp_path / "a.mcap").read_bytes() == (tmp_path / "b.mcap").read_bytes()

    topics = read_bag(tmp_path / "a.mcap")
    assert set(topics) == {f"/dbnn/{name}" for name in (*OUTPUTS, "status", "label_info", "model_info")}
    assert topics["/dbnn/label_info"][0].class_map[-1].class_name == "unknown"
    segmenter = tiny.fork()
    for (_, sent, _), got in zip(messages[:3] + messages[4:], topics["/dbnn/epistemic"], strict=True):
        assert (got.header.stamp.nanosec, got.header.frame_id) == (sent.header.stamp.nanosec, "front")
        expected = segmenter.step(sent.data.reshape(96, 128, 3)).epistemic
        assert np.array_equal(got.data.view(np.float32).reshape(96, 128), expected)
    covered = [set(topics[f"/dbnn/{name}"][5].data) for name in ("mask", "hazard", "confidence")]
    assert covered == [{11}, {255}, {0}]
    assert topics["/dbnn/status"][5].status[0].level == 2


def test_to_a_video_and_a_folder_and_never_over_anything_unasked(tmp_path, dbnn, drive, tiny):
    folder = write_folder(tmp_path / "in", drive)
    for out in (tmp_path / "v.mp4", tmp_path / "f"):
        dbnn("segment", folder, "--out", out, *QUICK)
        before = contents(tmp_path)
        assert "--overwrite" in dbnn("segment", folder, "--out", out, *QUICK, fails=True)
        dbnn("segment", tmp_path / "missing", "--out", out, "--overwrite", *QUICK, fails=True)
        assert contents(tmp_path) == before
        dbnn("segment", f"{folder}@0:3", "--out", out, "--overwrite", *QUICK)
    assert (
        len(list(open_source(str(tmp_path / "v.mp4")))) == len(list((tmp_path / "f/hazard").iterdir())) == 3
    )
    assert np.array_equal(Image.open(tmp_path / "f/mask/frame0.png"), tiny.fork().step(drive[0][0]).mask)
    assert "damage the source" in dbnn("segment", folder, "--out", folder, "--overwrite", fails=True)
    assert "other than results" in dbnn("segment", "rendered", "--out", folder, "--overwrite", fails=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_a_whole_bag(tmp_path, drive, number):
    source, out = write_mcap(tmp_path / "in.mcap", bag_messages(drive * 100)), tmp_path / "out.mcap"
    command = [sys.executable, "-m", "dbnn_ros", "segment", source, "--out", out, *QUICK]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (out.exists() and out.stat().st_size > 100_000):
            time.sleep(0.02)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    topics = read_bag(out)
    assert 0 < len(topics["/dbnn/labels"]) == len(topics["/dbnn/status"]) < 1200


def test_all_six_methods_score_as_they_do_by_hand(tmp_path, dbnn, drive, tiny):
    metrics = evaluate(dbnn, tmp_path / "e", f"{write_folder(tmp_path / 'in', drive)}@8:")
    assert tuple(metrics["methods"]) == METHODS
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
            header = bag_writer.header(m.header.stamp.sec * 10**9 + m.header.stamp.nanosec, "front")
            recorded.append((f"/dbnn/{name}", bag_writer.image(header, m.data.reshape(96, 128), "mono8"), 1))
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
    assert "<script" not in page and "&lt;script&gt;x&amp;&quot;y" in page
    assert set(re.findall(r'(?:src|href)="(.{10})', page)) == {"data:image"}


def test_labels_of_another_size_are_an_error(tmp_path, dbnn, drive):
    folder = write_folder(tmp_path / "in", [(drive[0][0], drive[0][1][:48])])
    assert "labels are 128x48" in dbnn("evaluate", folder, "--out", tmp_path / "e", *QUICK, fails=True)


def test_bench_reports_every_contender_and_stage(tmp_path, dbnn):
    options = ("--only", "contenders", "--frames", 2, "--sizes", "160x120", "--out", tmp_path / "b.json")
    dbnn("bench", *options, *QUICK)
    rows = json.loads((tmp_path / "b.json").read_text())["sizes"]["160x120"]
    passes = {"plain PyTorch": 1, "dbnn (torch)": 1, "dnn (torch)": 1, "mu (torch)": 8, "accurate": 4}
    assert {name: rows[name]["passes"] for name in passes} == passes
    ours = rows["dbnn (torch)"]
    assert 0 < ours["network_ms"] + ours["stream_ms"] + ours["outputs_ms"] <= ours["mean_ms"]
