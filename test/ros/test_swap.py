"""Changing a running node's bundle, and saving what it has learnt."""

import shutil

import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("nav_msgs.msg")

from nav_msgs.msg import OccupancyGrid
from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.parameter import Parameter
from rig import rig
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_srvs.srv import Trigger
from support import SMALL, TINY

from dbnn_ros.images.street.scene import Street
from dbnn_ros.io.store import Bundle
from dbnn_ros.ros.messages import LATCHED, ROS

STREET = Street(size=SMALL)


def sender(r, with_depth=False):
    camera, info = r.camera(), r.camera("camera_info", CameraInfo)
    depth = r.camera("depth", Image) if with_depth else None

    def send():
        rgb, _, metres = STREET.view((0, 28), 110)
        message = r.frame(rgb)
        info.publish(ROS.camera_info(message.header, STREET.intrinsics))
        if depth:
            depth.publish(ROS.image(message.header, np.float32(metres), "32FC1"))
        r.be_discovered()
        return r.send(camera, message)

    return send


def test_a_bundle_is_swapped_between_two_frames_and_a_broken_one_leaves_the_old(tmp_path):
    broken = shutil.copytree(TINY, tmp_path / "broken")
    next(broken.glob("weights-*")).write_bytes(b"cut off")
    with rig(camera_height=Street.camera_height, method="du", stale_after=3600.0) as r:
        grids = r.listen("dbnn/costmap", OccupancyGrid, LATCHED)
        r.listen("dbnn/obstacles", PointCloud2)
        send = sender(r, with_depth=True)
        r.wait(lambda: send()["state"] == "ok" and grids and 100 in grids[-1].data)
        assert "does not exist" in r.set("bundle", "/nowhere").reason
        assert r.set("bundle", str(broken)).successful
        r.wait(lambda: "the old one runs on" in send()["message"])
        now = r.call(GetParameters, "get_parameters", GetParameters.Request(names=["bundle"])).values[0]
        assert now.string_value == r.model_info()["bundle"] == str(TINY)

        def send_and_check():
            assert send()["state"] == "ok"

        seen = len(grids)
        for bundle in (shutil.copytree(TINY, tmp_path / "other"), TINY):
            assert r.set("bundle", str(bundle)).successful
            r.repeat(send_and_check, lambda bundle=bundle: r.model_info()["bundle"] == str(bundle))
            status = send()
            assert status["state"] == "ok" and "runs on" not in status["message"] and status["dropped"] == "0"
        assert all(100 in grid.data for grid in grids[seen:] if 0 in grid.data)
        assert "learn_online is off" in r.call(Trigger, "save", Trigger.Request()).message


def test_a_bundle_is_not_swapped_if_the_change_that_names_it_is_refused(tmp_path):
    refused, taken = (str(shutil.copytree(TINY, tmp_path / name)) for name in ("refused", "taken"))
    with rig(method="du") as r:
        r.model_info()
        both = [Parameter("bundle", value=refused), Parameter("self_mask", value="/no/mask.png")]
        request = SetParametersAtomically.Request(parameters=[each.to_parameter_msg() for each in both])
        result = r.call(SetParametersAtomically, "set_parameters_atomically", request).result
        assert not result.successful and "/no/mask.png" in result.reason
        assert r.set("bundle", taken).successful
        r.wait(lambda: r.model_info()["bundle"] == taken)
        assert refused not in r.process.log


def test_what_was_learnt_is_saved_as_a_bundle(tmp_path, backbone):
    small = {"bundle": "indoor", "network_width": 224, "network_height": 168, "samples": 2}
    with rig(**small, learn_online=True, camera_height=Street.camera_height, save_folder=str(tmp_path)) as r:
        assert not r.call(Trigger, "save", Trigger.Request()).success and not any(tmp_path.iterdir())
        send = sender(r, with_depth=True)
        answer = r.repeat(
            send, lambda: (found := r.call(Trigger, "save", Trigger.Request())).success and found
        )
        assert [source.labels for source in Bundle.open(answer.message).manifest.taught] == [
            "shipped",
            "sensor-labelled",
        ]
