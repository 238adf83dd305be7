"""``dbnn check``, and what the node takes from the robot round it, over real DDS."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("rclpy")
for package in ("tf2_msgs", "nav2_msgs", "nav_msgs"):
    pytest.importorskip(f"{package}.msg")

import rclpy
from nav2_msgs.msg import SpeedLimit
from nav_msgs.msg import OccupancyGrid, Odometry
from rig import rig
from sensor_msgs.msg import CameraInfo, Image, LaserScan, PointCloud2
from support import SMALL

from dbnn_ros.images.street.scene import Street
from dbnn_ros.ros.messages import LATCHED, ROS
from dbnn_ros.util.classes import CAMVID

STREET = Street(size=SMALL)
ROBOT = {"camera_height": Street.camera_height, "max_speed": 0.5, "stale_after": 3600.0, "max_age": 0.0}
TRUSTING = ROBOT | {
    "safe_classes": list(CAMVID.names),
    "min_confidence": 0.0,
    "max_epistemic": 9.0,
    "min_support": 0.0,
}


class Robot:
    def __init__(self, r):
        self.r, self.camera, self.info, self.others = r, r.camera(), r.camera("camera_info", CameraInfo), []

    def send(self):
        rgb, _, depth = STREET.view((0, 0), 110)
        message = self.r.frame(rgb)
        self.info.publish(ROS.camera_info(message.header, STREET.intrinsics))
        for other in self.others:
            other(message.header, depth)
        self.r.be_discovered()
        return self.r.send(self.camera, message)

    def check(self, *options):
        command = [sys.executable, "-m", "dbnn_ros", "check", "--node", f"{self.r.namespace}/dbnn", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            self.r.repeat(self.send, lambda: process.poll() is not None)
            return process.returncode, process.stdout.read()

    def check_until(self, words, *options):
        """On a busy machine, a short look may end before discovery does."""
        for seconds in ("5", "20", "60"):
            status, said = self.check("--timeout", seconds, *options)
            if words in said:
                return status, said
        raise AssertionError(said)


def test_check_passes_only_once_nav2_reads_the_node_at_its_own_top_speed():
    with rig(**ROBOT) as r:
        robot = Robot(r)
        status, said = robot.check_until("ok    calibration")
        assert status == 3 and "FAIL  local_costmap" in said and "FAIL  controller_server" in said
        names = ("local_costmap", "global_costmap", "collision_monitor", "controller_server")
        *readers, server = (rclpy.create_node(name, namespace=r.namespace) for name in names)
        for reader in readers:
            reader.create_subscription(PointCloud2, "dbnn/obstacles", lambda _: None, 1)
        server.create_subscription(SpeedLimit, "dbnn/speed_limit", lambda _: None, 1)
        server.declare_parameters(
            "FollowPath", [("plugin", "nav2_mppi_controller::MPPIController"), ("vx_max", 0.3)]
        )
        r.executor.add_node(server)
        assert robot.check_until("FAIL  top speed: Nav2's is 0.3")[0] == 3
        assert r.set("max_speed", 0.3).successful
        assert robot.check("--timeout", "100")[0] == 0


def test_check_finds_a_wrong_pitch_from_the_floor_and_names_an_unused_sensor():
    with rig(**ROBOT, camera_pitch=4.0) as r:
        r.listen("dbnn/obstacles", PointCloud2)
        robot, depth = Robot(r), r.camera("depth", Image)
        r.node.create_publisher(LaserScan, "front_laser", 1)
        robot.others.append(
            lambda header, metres: depth.publish(ROS.image(header, np.float32(metres), "32FC1"))
        )
        status, said = robot.check_until("FAIL  mounting", "--no-nav2")
        assert (
            status == 3 and f"the camera {Street.camera_height:.2f} m high" in said and "0.0° down" in said
        ), said
        assert f"{r.namespace}/front_laser is not used" in said
        r.repeat(robot.send, lambda: "front_laser is not used" in r.process.log)


def test_a_scan_an_odometry_topic_and_another_nodes_limit_are_taken():
    with rig(**TRUSTING, speed_limit_input="zones") as r:
        grids, limits = (
            r.listen("dbnn/costmap", OccupancyGrid, LATCHED),
            r.listen("dbnn/speed_limit", SpeedLimit),
        )
        beats, robot = r.listen("dbnn/heartbeat", PointCloud2), Robot(r)
        scan, odometry, zones = (
            r.camera("scan", LaserScan),
            r.camera("odom", Odometry),
            r.camera("zones", SpeedLimit),
        )
        wall = {"angle_min": -0.3, "angle_increment": 0.01, "range_max": 30.0, "ranges": [6.0] * 60}

        def publish(header, _):
            scan.publish(LaserScan(header=ROS.in_frame(header, "base_link"), **wall))
            odometry.publish(Odometry(header=ROS.in_frame(header, "odom"), child_frame_id="base_link"))

        robot.others.append(publish)
        r.wait(
            lambda: (
                "laser scan" in robot.send().get("limited_by", "")
                and grids[-1:]
                and grids[-1].header.frame_id == "odom"
            )
        )
        r.repeat(robot.send, lambda: limits[-1].speed_limit == 0.5)
        for other, expected in (
            (SpeedLimit(percentage=True, speed_limit=40.0), 0.2),
            (SpeedLimit(speed_limit=9.0), 0.5),
        ):
            zones.publish(other)
            r.repeat(robot.send, lambda expected=expected: limits[-1].speed_limit == pytest.approx(expected))
        r.wait(
            lambda: limits[-1].speed_limit == 0.01
        )  # No stale_after keeps a robot moving on a dead camera.
        assert r.wait(lambda: beats)[0].width == 0
