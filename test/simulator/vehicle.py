"""A vehicle that a test drives by hand, on level wheels and with exact mountings."""

import numpy as np

from dbnn_ros import Prediction
from dbnn_ros.settings.geometry import GeometrySettings
from simulator.scene import pose
from simulator.sensors import SIZE, Node, Rig, predicted

SECOND = 10**9


class Vehicle:
    """``sensors`` holds any of depth, lidar and ring. ``odometry_error`` moves the origin of odometry."""

    def __init__(self, scene, height=1.0, pitch=10.0, rate=10.0, sensors=(), odometry=True, **settings):
        self.scene, self.odometry, self.period = scene, odometry, 1 / rate
        self.settings = GeometrySettings(
            **{"max_range": 12.0, "mounting_error": 0, "reaction_time": 0.2 + 1 / rate} | settings
        )
        rings = 32 if "lidar" in sensors else int("ring" in sensors)
        lidar = pose(z=0.15 if rings == 1 else height)
        self.rig = Rig(pose(z=height, pitch=np.radians(pitch)), lidar, 30 * ("depth" in sensors), rings)
        self.node = Node(self.rig, self.settings)
        self.builder = self.node.pipeline.costmap
        self.x = self.y = self.heading = 0.0
        self.stamp, self.odometry_error, self.random = 100 * SECOND, np.zeros(3), np.random.default_rng(0)

    def look(self, fault="", probability=None):
        """One frame. A ``fault`` is covered, late or dead."""
        self.stamp += round(self.period * SECOND)
        robot, (x, y, yaw) = pose(self.x, self.y, yaw=self.heading), self.odometry_error
        if self.odometry:
            self.node.hear_odometry(self.stamp, pose(x, y, yaw=yaw) @ robot)
        depth, labels, _ = self.rig.look(self.scene, robot)
        if self.rig.depth:
            self.node.hear_depth(self.stamp, np.where((depth < self.rig.depth) & (fault != "dead"), depth, 0))
        if self.rig.rings:
            self.node.hear_cloud(
                self.stamp,
                self.rig.scan(self.scene, robot, self.random)[0][:, : 0 if fault == "dead" else None],
            )
        p = (
            Prediction.fault("covered", "dark", 11, SIZE, 0)
            if fault == "covered"
            else predicted(labels, probability)
        )
        self.update = self.node.step(self.stamp - round(1.5 * SECOND) * (fault == "late"), p)
        return self.update

    def move(self, metres, curvature=0.0):
        self.x += metres * np.cos(self.heading + curvature * metres / 2)
        self.y += metres * np.sin(self.heading + curvature * metres / 2)
        self.heading += curvature * metres

    @property
    def front(self):
        return self.x + self.settings.robot_front
