"""dbnn segment."""

import json
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
from PIL import Image
from support import QUICK, bag_messages, contents, read_bag, write_folder, write_mcap

from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.images.codec import read_output
from dbnn_ros.images.intrinsics import Intrinsics
from dbnn_ros.outputs.registry import OUTPUTS, Picture, offered, pictures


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
    assert set(topics) == {
        f"/dbnn/{name}"
        for name in (*pictures(offered(tiny.engine.maps)), "status", "label_info", "model_info")
    }
    assert topics["/dbnn/label_info"][0].class_map[-1].class_name == "unknown"
    segmenter = tiny.fork()
    for (_, sent, _), got in zip(messages[:3] + messages[4:], topics["/dbnn/epistemic"], strict=True):
        assert (got.header.stamp.nanosec, got.header.frame_id) == (sent.header.stamp.nanosec, "front")
        expected = segmenter.step(sent.data.reshape(96, 128, 3)).epistemic
        assert np.array_equal(got.data.view(np.float32).reshape(96, 128), expected)
    covered = [set(topics[f"/dbnn/{name}"][5].data) for name in ("mask", "hazard", "confidence")]
    assert covered == [{11}, {255}, {0}]
    assert topics["/dbnn/status"][5].status[0].level == 2


def test_a_bags_camera_info_comes_along_and_follows_a_change(tmp_path, dbnn, drive):
    def calibration(focal):
        k = np.array([[focal, 0, 127.5], [0, focal, 95.5], [0, 0, 1]])
        return Intrinsics((0, 0, 256, 192), "plumb_bob", np.zeros(5), k, np.eye(3), np.c_[k, np.zeros(3)])

    messages = list(bag_messages(drive[:4], topic="/cam/image"))
    for index, focal in ((0, 200.0), (2, 400.0)):
        _, image, when = messages[index]
        messages.append(("/cam/camera_info", BAG.camera_info(image.header, calibration(focal)), when + 1))
    dbnn("segment", write_mcap(tmp_path / "in.mcap", messages), "--out", tmp_path / "o.mcap", *QUICK)
    infos = read_bag(tmp_path / "o.mcap")["/dbnn/camera_info"]
    assert [(info.width, info.k[0], info.k[2]) for info in infos] == [
        (128, f, 63.5) for f in (100, 100, 200, 200)
    ]


def test_a_new_image_output_needs_one_registry_entry(tmp_path, dbnn, drive, tiny, monkeypatch):
    monkeypatch.setitem(
        OUTPUTS, "support", Picture("32FC1", "effective samples", lambda r: r.prediction.support)
    )
    expected = tiny.fork().step(drive[0][0]).support
    folder = write_folder(tmp_path / "in", drive[:1])
    dbnn("segment", folder, "--outputs", "support", "--out", tmp_path / "f", *QUICK)
    dbnn("segment", folder, "--out", tmp_path / "o.mcap", *QUICK)
    topics = read_bag(tmp_path / "o.mcap")
    assert np.array_equal(np.load(tmp_path / "f/support/frame0.npy"), expected)
    assert np.array_equal(read_output(topics["/dbnn/support"][0]), expected)
    assert json.loads(topics["/dbnn/model_info"][0].data)["units"]["support"] == "effective samples"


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
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore it.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while process.poll() is None and not (out.exists() and out.stat().st_size > 100_000):
            time.sleep(0.02)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    topics = read_bag(out)
    assert 0 < len(topics["/dbnn/labels"]) == len(topics["/dbnn/status"]) < 1200
