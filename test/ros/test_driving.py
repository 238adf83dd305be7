"""The outputs in metres over real DDS, with a simulated vehicle that obeys them."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("rclpy")
for package in ("tf2_msgs", "nav2_msgs", "nav_msgs", "bond"):
    pytest.importorskip(f"{package}.msg")

from bond.msg import Status as Heartbeat
from lifecycle_msgs.srv import ChangeState, GetState
from nav2_msgs.msg import SpeedLimit
from nav_msgs.msg import OccupancyGrid
from rig import rig
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_srvs.srv import Trigger
from support import SMALL, bag_messages, with_geometry, write_mcap
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import MarkerArray
from world import FORWARD, transform

from dbnn_ros.images.street.scene import Street
from dbnn_ros.ros.messages import LATCHED, ROS, qos
from dbnn_ros.sensors.ranging import read_cloud

STEP, TOP_SPEED, BRAKING, FRONT = 0.2, 4.0, 2.0, 0.5
AWAY, IN_LANE = 110, 49
"""Frames of the street's own time: the pedestrian has crossed, and stands in the lane at 20 m."""


class Vehicle:
    """It takes a frame each STEP of its own time, and follows the limit as fast as its brakes allow."""

    def __init__(self, r, street):
        self.r, self.street, self.stamp, self.place, self.speed = r, street, 10**18, 0.0, TOP_SPEED
        self.limits = r.listen("dbnn/speed_limit", SpeedLimit, 500)
        self.tracks = r.listen("dbnn/tracks", MarkerArray, 500)
        self.grids = r.listen("dbnn/costmap", OccupancyGrid, LATCHED)
        self.static = r.node.create_publisher(TFMessage, "tf_static", LATCHED)
        self.static.publish(transform(ROS, "base_link", "camera", (0, 0, street.camera_height), FORWARD))
        self.tf, self.info, self.camera = (
            r.camera("tf", TFMessage),
            r.camera("camera_info", CameraInfo),
            r.camera(),
        )
        r.repeat(
            lambda: self.step(AWAY, move=False),
            lambda: (
                self.status["state"] == "ok" and self.grids[-1:] and self.grids[-1].header.frame_id == "odom"
            ),
        )

    def step(self, moment, spoil=lambda rgb: rgb, move=True):
        self.stamp += int(STEP * 1e9)
        self.tf.publish(transform(ROS, "odom", "base_link", (self.place, 0, 0), stamp=self.stamp))
        message = self.r.frame(spoil(self.street.view((0, self.place), moment)[0]), self.stamp)
        self.info.publish(ROS.camera_info(message.header, self.street.intrinsics))
        self.r.be_discovered()  # By its answer, the node has had these two.
        self.status = self.r.send(self.camera, message)
        limit = self.r.wait(lambda: [m for m in self.limits if m.header.stamp == message.header.stamp])[0]
        assert limit.speed_limit > 0 and not limit.percentage
        if move:
            self.speed = min(
                TOP_SPEED, self.speed + STEP, max(limit.speed_limit, self.speed - BRAKING * STEP)
            )
            self.place += self.speed * STEP
        return limit.speed_limit

    def start_at(self, place):
        self.place, self.speed, self.stamp = place, TOP_SPEED, self.stamp + 60 * 10**9
        assert self.r.call(Trigger, "reset", Trigger.Request()).success  # It has been carried there.

    def brake_for(self, moment, spoil=lambda rgb: rgb):
        for _ in range(30):
            self.step(moment, spoil)
            if self.speed < 0.3:
                return self.place + FRONT
        raise AssertionError(f"still at {self.speed} m/s at {self.place} m")


def test_a_vehicle_keeps_its_speed_and_stops_short_of_trouble():
    # The limit allows for the real time that a frame takes, so a busy machine needs the range to spare.
    with rig(
        base={"device": "cpu", "half_precision": False, "samples": 8},
        stale_after=3600.0,
        max_speed=TOP_SPEED,
        mounting_error=0.0,  # The rendered camera is exactly where TF has it.
    ) as r:
        vehicle = Vehicle(r, Street())
        for _ in range(8):
            vehicle.step(AWAY)
            assert float(vehicle.status["free_distance"]) > 15
        assert vehicle.speed > 0.9 * TOP_SPEED
        assert r.wait(lambda: vehicle.tracks)[-1].markers[0].action == 3, "each message replaces the last"
        vehicle.start_at(11)
        assert 16 < vehicle.brake_for(IN_LANE) < 19.7, "the pedestrian is at 20 m"
        vehicle.start_at(26)
        assert 31 < vehicle.brake_for(AWAY) < 34.7, "the crate is at 35 m"
        vehicle.start_at(0)
        assert vehicle.brake_for(AWAY, lambda rgb: rgb * 0 + 12) < FRONT + TOP_SPEED**2 / (2 * BRAKING)
        assert vehicle.status["state"] == "covered" and 0 not in vehicle.grids[-1].data

        assert vehicle.step(AWAY) > 1 and r.set("stale_after", 0.3).successful
        r.wait_state("stale")
        r.wait(lambda: vehicle.limits[-1].speed_limit == 0.01 and 0 not in vehicle.grids[-1].data)


def test_geometry_costs_nothing_unasked_and_its_faults_leave_the_images(frames):
    with rig(camera_height=Street.camera_height) as r:
        labels, camera = r.listen("dbnn/labels"), r.camera()
        assert r.send(camera, r.frame(frames[0]))["level"] == 0
        assert not any(
            r.node.count_subscribers(f"{r.namespace}/{topic}") for topic in ("tf", "depth", "points")
        )

        clouds = r.listen("dbnn/obstacles", PointCloud2, qos("best_effort", 5))
        depth = r.camera("depth", Image)
        status = r.send(camera, r.frame(frames[1]))
        assert (status["level"], status["state"]) == (2, "no_geometry") and "CameraInfo" in status["message"]
        assert len(labels) == 2 and not clouds

        info = r.camera("camera_info", CameraInfo)

        def send(wall):
            message = r.frame(frames[2])
            info.publish(ROS.camera_info(message.header, Street(size=SMALL).intrinsics))
            depth.publish(ROS.image(message.header, wall, "16UC1"))
            r.be_discovered()
            return r.send(camera, message)["message"]

        r.wait(lambda: "it is 64x24 and the frame 128x96" in send(np.full((24, 64), 3000, np.uint16)))
        assert not clouds
        r.repeat(lambda: send(np.full((96, 128), 3000, np.uint16)), lambda: clouds)
        assert np.median(read_cloud(clouds[0], 9999)[0]) == pytest.approx(3, abs=0.1)


def test_a_manager_can_take_over_a_running_node_and_gets_a_bond():
    with rig() as r:
        beats = r.listen("bond", Heartbeat, 100)
        r.wait_state("stale")

        def request(transition):
            message = ChangeState.Request()
            message.transition.id = transition
            success = r.call(ChangeState, "change_state", message).success
            return success, r.call(GetState, "get_state", GetState.Request()).current_state.label

        first = r.wait(lambda: beats)[0]
        assert (first.id, first.active) == ("dbnn", True)
        assert [request(2), request(1), request(4)] == [
            (False, "active"),
            (True, "inactive"),
            (False, "inactive"),
        ]
        r.wait(lambda: not beats[-1].active)
        assert request(3) == (True, "active")
        r.wait(lambda: sum(beat.active and beat.instance_id != first.instance_id for beat in beats) > 2)


def test_replay_carries_calibration_tf_depth_and_two_cameras(tmp_path, drive):
    wall = [np.full((96, 128), 4.0, np.float32)] * 4
    both = [
        *with_geometry(bag_messages(drive[:4], topic="/a/image"), wall),
        *with_geometry(bag_messages(drive[4:8], topic="/b/image")),
    ]
    bag = write_mcap(tmp_path / "in.mcap", sorted(both, key=lambda entry: entry[2]))
    with rig(cameras=["left", "right"], private_tf=False) as r:
        clouds = {name: r.listen(f"dbnn/{name}/obstacles", PointCloud2) for name in ("left", "right")}
        r.wait(lambda: r.node.count_subscribers("/tf"))
        command = [sys.executable, "-m", "dbnn_ros", "play", bag, "--speed", "0", "--loop"]
        command += ["--to", f"{r.namespace}/image", "--node", f"{r.namespace}/dbnn"]
        with subprocess.Popen(
            [*command, "--camera", "left=/a/image", "--camera", "right=/b/image"]
        ) as player:
            try:
                r.wait(
                    lambda: (
                        all(clouds.values())
                        and abs(np.median(read_cloud(clouds["left"][-1], 9999)[0]) - 4) < 0.2
                    )
                )
            finally:
                player.terminate()


def test_camera_info_that_was_latched_before_the_node_came_is_received(frames):
    with rig(camera_height=Street.camera_height) as r:
        r.listen("dbnn/costmap", OccupancyGrid, LATCHED)
        camera, info = r.camera(), r.node.create_publisher(CameraInfo, "camera_info", LATCHED)
        info.publish(ROS.camera_info(r.frame(frames[0]).header, Street(size=SMALL).intrinsics))
        r.wait(
            lambda: "limited_by" in (status := r.send(camera, r.frame(frames[0]))) and status["state"] == "ok"
        )


def test_a_range_sensor_that_was_named_and_is_not_there_is_reported(frames):
    with rig("-r", "depth:=dpeth", camera_height=Street.camera_height) as r:
        r.listen("dbnn/obstacles", PointCloud2, qos("best_effort", 5))
        camera, info = r.camera(), r.camera("camera_info", CameraInfo)

        def send():
            message = r.frame(frames[0])
            info.publish(ROS.camera_info(message.header, Street(size=SMALL).intrinsics))
            r.be_discovered()
            return r.send(camera, message)["message"]

        r.wait(lambda: f"without the depth input: nothing publishes {r.namespace}/dpeth" in send())
        assert "points input" not in send()
