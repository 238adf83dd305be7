"""The node as its own process, over real DDS."""

import signal
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

pytest.importorskip("rclpy")

import outside_models
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import DescribeParameters
from rig import QUICK, pixels, rig, values
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_srvs.srv import Trigger
from support import ROOT, SMALL

from dbnn_ros import import_model
from dbnn_ros.images.pictures import encode
from dbnn_ros.outputs.registry import offered, pictures
from dbnn_ros.pipeline import Result
from dbnn_ros.ros import messages
from dbnn_ros.ros.client.process import running_node
from dbnn_ros.ros.messages import ROS
from dbnn_ros.ros.parameters import RULES
from dbnn_ros.ros.subscriber import Subscriber
from dbnn_ros.util.memory import resident_mb


def test_every_output_equals_the_offline_one_and_keeps_the_header(frames, tiny):
    with rig() as r:
        images = pictures(offered(tiny.engine.maps))
        outputs = {name: r.listen(f"dbnn/{name}") for name in images}
        diagnostics = r.listen("diagnostics", DiagnosticArray)
        camera, segmenter = r.camera(), tiny.fork()
        for rgb in frames[:5]:
            message = r.frame(rgb, frame_id="front_optical")
            status, expected = r.send(camera, message), segmenter.step(rgb)
            assert (status["state"], status["passes"]) == ("ok", str(expected.passes))
            for name, output in images.items():
                got = outputs[name][-1]
                assert (got.header, got.encoding) == (message.header, output.encoding)
                assert len(got.data) == got.height * got.step == pixels(got).nbytes
                assert np.array_equal(pixels(got), output.pixels(Result(rgb, tiny.classes, expected)))
        assert {"effective_samples", "latency_ms", "dropped", "unknown_share"} <= set(status)
        assert r.model_info()["novelty"] is False and not r.node.count_publishers(
            f"{r.namespace}/dbnn/novelty"
        )
        assert r.model_info()["bundle_hash"] == tiny.engine.bundle.digest
        r.wait(lambda: diagnostics and values(diagnostics[-1]).get("published") == "5")

        bridge = pytest.importorskip("cv_bridge").CvBridge()
        assert np.array_equal(bridge.imgmsg_to_cv2(outputs["labels"][-1]), expected.labels)
        assert np.array_equal(bridge.imgmsg_to_cv2(outputs["epistemic"][-1]), expected.epistemic)


def test_the_contract_of_nav2s_layer(frames, dbnn):
    label_info = pytest.importorskip("vision_msgs.msg").LabelInfo
    layer = yaml.safe_load(dbnn("info", QUICK["bundle"], "--nav2"))["semantic_segmentation_layer"]["camera"]
    with rig(output_width=32, output_height=24) as r:
        r.model_info()
        latched = r.listen(layer["labels_topic"][1:], label_info, messages.LATCHED)
        info = r.wait(lambda: latched)[0]
        named = [name for group in layer["class_types"] for name in layer[group]["classes"]]
        assert sorted(named) == sorted(entry.class_name for entry in info.class_map)
        assert (info.class_map[-1].class_id, info.class_map[-1].class_name) == (11, "unknown")

        sensor_data = messages.qos("best_effort", 50)
        masks, confidences = (
            r.listen(layer[key][1:], qos=sensor_data) for key in ("segmentation_topic", "confidence_topic")
        )
        infos = r.listen("dbnn/camera_info", CameraInfo)
        calibration, camera = r.camera("camera_info", CameraInfo), r.camera()
        k = [100.0, 0.0, 63.5, 0.0, 100.0, 47.5, 0.0, 0.0, 1.0]
        p = np.c_[np.reshape(k, (3, 3)), [-8, 0, 0]].ravel().tolist()
        message = r.frame(frames[0])

        def send_both():
            calibration.publish(CameraInfo(width=128, height=96, k=k, p=p))
            r.send(camera, message)

        r.repeat(send_both, lambda: infos)
        for image in (masks[0], confidences[0]):
            assert (image.header, image.encoding, image.step, len(image.data)) == (
                message.header,
                "mono8",
                32,
                32 * 24,
            )
        unknown = pixels(masks[0]) == 11
        assert unknown.any() and (pixels(confidences[0])[unknown] == 255).all()
        scaled = r.wait(lambda: infos)[0]
        assert (scaled.header, scaled.width, scaled.height) == (message.header, 32, 24)
        assert list(scaled.k) == [25, 0, 15.5, 0, 25, 11.5, 0, 0, 1] and scaled.p[3] == -2


def test_bad_frames_and_jumps_in_time(frames):
    with rig() as r:
        r.listen("dbnn/labels")
        camera = r.camera()
        r.send(camera, r.frame(frames[0]))
        for count in range(1, 31):
            bad = r.frame(frames[1], stamp=0)
            bad.step, bad.encoding = (999, "rgb8") if count % 2 else (bad.step, "32FC1")
            assert r.send(camera, bad)["refused"] == str(count)
        assert r.process.log.count("refused") <= 2, "a flood of bad frames must not flood the log"
        assert r.send(camera, r.frame(frames[1]))["passes"] == "1"

        def passes(**fields):
            return int(r.send(camera, r.frame(**{"rgb": frames[2], "stamp": 0} | fields))["passes"])

        assert [passes(), passes(), passes(stamp=10**10), passes(stamp=10**10)] == [4, 1, 4, 1]
        assert [passes(), passes(frame_id="other"), passes(frame_id="other")] == [4, 4, 1]
        assert [passes(rgb=cv2.resize(frames[2], (301, 77))), passes(), passes()] == [4, 4, 1]
        assert r.call(Trigger, "reset", Trigger.Request()).success
        assert [passes() for _ in range(6)] == [4, 1, 1, 1, 1, 1]
        frozen = r.send(camera, r.frame(frames[2], 0))
        assert (frozen["level"], frozen["state"]) == (1, "ok") and "identical" in frozen["message"]


def test_every_fault_gives_cautious_outputs_and_clears(tmp_path, frames, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "test"), prepend=":")
    bundle = import_model(outside_models.Moody(), tmp_path / "b", classes=["road", "b", "c"], size=SMALL)
    tinted = [frames[0] // 4 + np.uint8(190 * np.eye(3)[channel]) for channel in range(3)]
    faults = [(frames[0] * 0 + 9, "covered", "lens"), (frames[0] * 0 + 255, "saturated", "white")]
    faults += [
        (tinted[0], "failed", "a layer broke"),
        (tinted[1], "failed", "out of memory"),
        (tinted[2], "nan", "NaN"),
    ]
    with rig(bundle=str(bundle.path), method="du") as r:
        outputs = [r.listen(f"dbnn/{name}") for name in ("mask", "hazard", "confidence")]
        diagnostics, camera = r.listen("diagnostics", DiagnosticArray), r.camera()
        for rgb, state, words in faults:
            diagnostics.clear()
            status = r.send(camera, r.frame(rgb))
            assert (status["level"], status["state"]) == (2, state) and words in status["message"]
            assert [set(got[-1].data) for got in outputs] == [{3}, {255}, {0}]
            r.wait(lambda state=state: state in [values(entry)["state"] for entry in diagnostics])
            assert r.send(camera, r.frame(frames[0]))["level"] == 0
            assert min(outputs[2][-1].data) > 0
        r.send(camera, r.frame(tinted[0]))
        r.tracebacks = 2  # One for each place that raised, however often.


def test_it_follows_any_camera_and_names_the_cause_of_silence(frames):
    with rig(stale_after=0.5) as r:
        labels = r.listen("dbnn/labels")
        assert "nothing publishes" in r.wait_state("stale")["message"]
        camera = r.camera(reliability="best_effort")
        r.wait(lambda: "FASTDDS_DEFAULT_PROFILES_FILE" in r.status()["message"])
        assert r.send(camera, r.frame(frames[0]))["level"] == 0
        assert r.set("input_reliability", "reliable").successful
        r.wait(lambda: "set input_reliability to auto" in r.status()["message"])
        assert r.status()["level"] == 2 and len(labels) == 1

        r.node.destroy_publisher(camera)
        assert r.set("input_reliability", "AUTO").successful
        camera = r.camera(kind=CompressedImage)
        assert r.send(camera, CompressedImage(format="png", data=encode(frames[0], ".png")))["state"] == "ok"
        assert labels[1].data == labels[0].data


def test_cameras_have_separate_state_and_outlive_each_other(frames, tiny):
    with rig(cameras=["front", "rear"], stale_after=0.5, output_depth=50) as r:
        outputs = {name: r.listen(f"dbnn/{name}/epistemic", qos=500) for name in ("front", "rear")}
        cameras = {name: r.camera(f"{name}/image") for name in outputs}
        clips = {"front": frames, "rear": [rgb[:, ::-1] for rgb in frames]}
        for index in range(3):
            for name, camera in cameras.items():
                r.send(camera, r.frame(clips[name][index]), f"{name}/")
        r.wait(lambda: len(outputs["rear"]) == 3)
        for name, clip in clips.items():
            segmenter = tiny.fork()
            assert np.array_equal(
                pixels(outputs[name][2]), [segmenter.step(rgb) for rgb in clip[:3]][2].epistemic
            )

        assert r.set("samples_per_frame", 5).successful
        for index in range(400):
            cameras["front"].publish(newest := r.frame(frames[index % 2]))
            cameras["rear"].publish(last := r.frame(frames[index % 2]))
            time.sleep(0.003)
        r.wait(lambda: outputs["rear"][-1].header == last.header)
        r.wait(lambda: outputs["front"][-1].header == newest.header)
        for name in cameras:
            r.wait(lambda name=name: r.status(f"{name}/")["published"] == str(len(outputs[name])))
            counts = r.wait_state("stale", f"{name}/")
            assert int(counts["received"]) == int(counts["published"]) + int(counts["dropped"])
            assert int(counts["dropped"]) > 0 and int(counts["published"]) > 3
        assert r.send(cameras["front"], r.frame(frames[0]), "front/")["state"] == "ok"
        assert r.status("rear/")["state"] == "stale"


def test_parameters_are_described_checked_and_live(tmp_path, frames):
    lines = ["max_gap: 5", "trust_scale: 1e1", "method: DBNN", "max_epistemik: 0.1"]
    text = "\n    ".join(["/**:\n  ros__parameters:", *lines])
    (tmp_path / "p.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    with rig(
        "--params-file",
        ROOT / "config/dbnn.yaml",
        "--params-file",
        tmp_path / "p.yaml",
        "-p",
        "samples:=8",
        "-p",
        f"bundle:={QUICK['bundle']}",
        base={},
    ) as r:
        assert r.model_info()["settings"]["max_gap"] == 5
        assert r.process.log.count("is unknown") == 1 and "did you mean 'max_epistemic'" in r.process.log
        described = r.call(
            DescribeParameters, "describe_parameters", DescribeParameters.Request(names=list(RULES))
        )
        for descriptor, rule in zip(described.descriptors, RULES.values(), strict=True):
            assert descriptor.description == rule.meaning
            assert bool(descriptor.integer_range or descriptor.floating_point_range) == bool(rule.limits)

        masks, camera = r.listen("dbnn/mask"), r.camera()
        for name, value in [
            ("burst", 0),
            ("burst", "many"),
            ("max_gap", -1),
            ("safe_classes", ["lava"]),
            ("seed", 3),
        ]:
            result = r.set(name, value)
            assert not result.successful and name in result.reason
        assert r.send(camera, r.frame(frames[0]))["passes"] == "4"
        assert all(
            r.set(*change).successful for change in [("burst", 2), ("min_support", 60), ("output_width", 50)]
        )
        assert r.send(camera, r.frame(frames[1]))["passes"] == "2"
        assert (masks[-1].width, set(masks[-1].data)) == (50, {11})
        r.wait(lambda: r.model_info()["thresholds"]["min_support"] == 60)


def test_the_whole_lifecycle_repeatedly_without_leaks(frames):
    with rig(autostart=False, bundle="/no/such/bundle") as r:
        assert not r.transition("configure") and "/no/such/bundle does not exist" in r.process.log
        assert r.set("bundle", QUICK["bundle"]).successful
        labels, camera, levels = r.listen("dbnn/labels"), None, []
        for cycle in range(6):
            assert r.transition("configure") and r.transition("activate")
            camera = camera or r.camera()
            r.wait(lambda: r.status()["published"] == "0" and camera.get_subscription_count())  # noqa: B023
            r.be_discovered()
            assert r.send(camera, r.frame(frames[0]))["passes"] == "4"
            assert r.transition("deactivate") and r.wait_state("inactive")["level"] == 2
            camera.publish(r.frame(frames[1]))
            assert r.transition("cleanup")
            r.wait(lambda: not r.node.count_publishers(f"{r.namespace}/dbnn/labels"))
            assert len(labels) == cycle + 1
            pid = r.process.process.pid
            levels.append((resident_mb(pid), len(list(ROOT.joinpath(f"/proc/{pid}/task").iterdir()))))
        assert levels[-1][0] < 1.03 * levels[1][0] and levels[-1][1] <= levels[1][1]
        assert r.transition("shutdown")


def test_time_that_stands_still_is_stale_unless_it_is_the_cameras_own(frames):
    with rig("-r", "/clock:=clock", use_sim_time=True, stale_after=0.9) as r:
        camera, clock = r.camera(), r.camera("clock", Clock)
        assert r.status() and r.got["dbnn/status"][-1].header.stamp.sec == 0
        assert "waiting: no frame yet" in r.process.log
        assert "nothing has come on /clock" in r.send(camera, r.frame(frames[0]))["message"]
        r.wait_state("stale")
        statuses, now = r.got["dbnn/status"], [10**12]

        def tell_time(step=0):
            now[0] += step
            clock.publish(Clock(clock=ROS.header(now[0], "").stamp))

        r.repeat(tell_time, lambda: statuses[-1].header.stamp.sec == 1000)
        r.send(camera, r.frame(frames[0]))  # Its stamp is not this clock's, so the clock is not believed.
        r.wait_state("stale")
        assert r.send(camera, r.frame(frames[0], now[0]))["age_ms"] == "0"
        seen = len(statuses)
        r.wait(lambda: len(statuses) >= seen + 8)  # That takes 1.4 s on the wall, or longer.
        assert r.status()["state"] == "ok"
        r.repeat(lambda: tell_time(10**8), lambda: r.status()["state"] == "stale")


def test_without_vision_msgs_it_runs_and_says_what_is_off(tmp_path, monkeypatch, frames):
    (tmp_path / "vision_msgs.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with rig() as r:
        assert r.send(r.camera(), r.frame(frames[0]))["state"] == "ok"
        assert "~/label_info is off" in r.process.log


@pytest.mark.parametrize(
    "parameters, words",
    [
        ({"bundle": "/nowhere"}, "/nowhere does not exist"),
        ({"y_size": 0}, "y_size must be"),
        ({"device": "cuda:9"}, "CUDA"),
    ],
)
def test_a_bad_start_gives_one_message_and_fails(parameters, words):
    with running_node(QUICK | parameters) as node:
        assert node.process.wait(60) == 1
        assert words in node.log and len(node.log.splitlines()) == 1


@pytest.mark.parametrize(
    "number, marker",
    [
        (signal.SIGINT, None),
        (signal.SIGTERM, "on the CPU"),
        (signal.SIGINT, "is ready"),
        (signal.SIGTERM, "stale"),
    ],
)
def test_signals_exit_cleanly_also_during_start_up(number, marker, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with running_node(QUICK | {"device": "auto", "samples": 64}) as node:
        deadline = time.monotonic() + 120
        # With no marker, the signal comes during the imports, once torch's library is mapped.
        while not (
            marker in node.log if marker else "libtorch" in Path(f"/proc/{node.process.pid}/maps").read_text()
        ):
            assert time.monotonic() < deadline and node.process.poll() is None, node.log
            time.sleep(0.01)
        node.process.send_signal(number)
        assert node.process.wait(30) == 0, node.log
        assert "Traceback" not in node.log


def test_novelty_and_each_cameras_own_mounting(novel, frames):
    parameters = {"bundle": str(novel.engine.bundle.path), "cameras": ["front", "rear"], "rear.rotation": 180}
    with rig(crop_top=8, **parameters) as r:
        outputs = {name: r.listen(f"dbnn/{name}/novelty") for name in ("front", "rear")}
        cameras = {name: r.camera(f"{name}/image") for name in outputs}

        def check(name, **mounting):
            seen = len(outputs[name])
            assert "unfamiliarity" in r.send(cameras[name], r.frame(frames[0]), f"{name}/")
            r.wait(lambda: len(outputs[name]) > seen)
            expected = 255 * novel.fork(crop_top=8, **mounting).step(frames[0]).novelty
            np.testing.assert_allclose(pixels(outputs[name][-1]), expected, atol=0.51)

        check("front")
        check("rear", rotation=180)
        assert r.model_info()["novelty"] is True and "is unknown" not in r.process.log
        assert "/no/mask.png" in r.set("rear.self_mask", "/no/mask.png").reason
        assert not r.set("rear.rotation", 45).successful and r.set("rear.rotation", 90).successful
        check("rear", rotation=90)
        assert r.set("front.crop_bottom", 90).successful
        refused = r.send(cameras["front"], r.frame(frames[0]), "front/")
        assert refused["state"] == "refused" and "leaves nothing" in refused["message"]


def test_late_frames_are_an_error_unless_they_are_a_replay(frames):
    with rig(max_age=60) as r:
        hazard, camera = r.listen("dbnn/hazard"), r.camera()

        def send(seconds_old):
            return r.send(camera, r.frame(frames[0], time.time_ns() - seconds_old * 10**9))

        fresh = send(1)
        assert fresh["level"] == 0 and 1000 < float(fresh["age_ms"]) < 60_000 and min(hazard[-1].data) < 128
        late = send(3600)
        assert (late["level"], late["state"], set(hazard[-1].data)) == (2, "late", {255})
        assert "in the future" in send(-3600)["message"]
        assert "age_ms" not in r.send(camera, r.frame(frames[1])), "this stamp is decades old"
        r.node.destroy_publisher(camera)
        player = rclpy.create_node("rosbag2_player", namespace=r.namespace)
        camera = player.create_publisher(Image, "image", 10)
        r.wait(camera.get_subscription_count)
        r.be_discovered()
        r.repeat(lambda: send(3600), lambda: r.status()["state"] == "ok")
        player.destroy_node()


def test_a_mixed_or_miscalibrated_camera_is_named_under_the_nodes_own_name(frames):
    with rig() as r:
        diagnostics, infos = (
            r.listen("diagnostics", DiagnosticArray),
            r.listen("dbnn/camera_info", CameraInfo),
        )
        calibration, camera = r.camera("camera_info", CameraInfo), r.camera()

        def until(words, info):
            r.repeat(
                lambda: calibration.publish(info),
                lambda: words in r.send(camera, r.frame(frames[0]))["message"],
            )

        until("CameraInfo is for a 640x360", CameraInfo(width=640, height=360))
        until("CameraInfo is for 'rear'", CameraInfo(header=ROS.header(0, "rear"), width=128, height=96))
        assert not infos
        r.camera()
        until("has 2 publishers", CameraInfo())
        assert r.transition("deactivate") and r.transition("cleanup")
        r.wait(lambda: diagnostics and diagnostics[-1].status[0].hardware_id == "")
        assert values(diagnostics[-1])["level"] == 2
        assert {entry.status[0].name for entry in diagnostics} == {f"{r.namespace[1:]}/dbnn"}


def test_frames_that_dds_loses_are_counted_from_their_numbers():
    rclpy.init(args=[])
    try:
        node = rclpy.create_node("lossy")
        intake, _ = (
            Subscriber(node, "lossy/image", lambda _: None),
            node.create_publisher(Image, "lossy/image", 1),
        )
        while not intake.has_publisher:
            intake.follow("auto")
        for numbers, expected in ((range(1, 31), []), (range(33, 123, 3), ["DDS loses 67%"])):
            for number in numbers:
                intake._receive(None, {"publication_sequence_number": number})
            assert [warning[:13] for warning in intake.warnings()] == expected
    finally:
        rclpy.try_shutdown()


def test_a_rate_limit_drops_frames_in_place_of_working_on_them(frames):
    with rig(max_rate=0.5, stale_after=600) as r:
        camera, start = r.camera(), time.monotonic()
        r.repeat(lambda: camera.publish(r.frame(frames[0])), lambda: int(r.status()["published"]) >= 2)
        assert time.monotonic() - start >= 2 and int(r.status()["dropped"]) > 0


def test_a_log_folder_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path / "file/log"))
    with running_node(QUICK) as node:
        assert node.process.wait(120) == 1 and "set ROS_LOG_DIR" in node.log
