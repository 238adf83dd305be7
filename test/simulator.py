"""A vehicle among solid boxes, with a ray-cast camera, depth and lidar, that drives by the speed limit."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation
from world import CAR, ROAD, SECOND, SKY, TREE, intrinsics, sure

from dbnn_ros import Prediction
from dbnn_ros.costmap.builder import CostmapBuilder
from dbnn_ros.costmap.costs import CostTable
from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.sensors.buffer import SensorBuffer
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.classes import CAMVID

SIZE = (160, 120)
OPTICAL = Rotation.from_quat([-0.5, 0.5, -0.5, 0.5])


@dataclass
class Box:
    """Its near face is at ``x``."""

    x: float
    y: float = 0.0
    width: float = 0.6
    top: float = 0.5
    bottom: float = 0.0
    length: float = 0.3
    label: int = TREE


@dataclass
class Scene:
    """Beyond ``edge`` the ground lies ``drop`` lower, and climbs by ``slope``."""

    boxes: list = field(default_factory=list)
    edge: float = np.inf
    drop: float = 0.0
    slope: float = 0.0

    def cast(self, origin, rays):
        """For rays 3×N: the multiple of each at which it hits, and the label there."""
        with np.errstate(divide="ignore", invalid="ignore"):
            reach = np.where(rays[2] < 0, -origin[2] / rays[2], np.inf)
            if self.edge < np.inf:
                above = origin[2] + self.drop - self.slope * (origin[0] - self.edge)
                further = above / (self.slope * rays[0] - rays[2])
                past = (rays[0] > 0) & (origin[0] + reach * rays[0] > self.edge)
                reach = np.where(past, np.where(further > 0, further, np.inf), reach)
            labels = np.where(np.isfinite(reach), ROAD, SKY)
            for box in self.boxes:
                low = np.array([box.x, box.y - box.width / 2, box.bottom])
                high = np.array([box.x + box.length, box.y + box.width / 2, box.top])
                ends = np.sort([(corner - origin)[:, None] / rays for corner in (low, high)], axis=0)
                enter, leave = ends[0].max(axis=0), ends[1].min(axis=0)
                hit = (enter > 0) & (enter < leave) & (enter < reach)
                reach, labels = np.where(hit, enter, reach), np.where(hit, box.label, labels)
        return reach, labels


class Vehicle:
    """``sensors`` holds any of depth, lidar and ring. ``odometry_error`` moves the origin of odometry."""

    def __init__(
        self, scene, height=1.0, pitch=10.0, rate=10.0, sensors=(), odometry=True, seed=0, **settings
    ):
        self.scene, self.sensors, self.odometry, self.period = scene, sensors, odometry, 1 / rate
        self.settings = GeometrySettings(**{"max_range": 12.0, "reaction_time": 0.2 + 1 / rate} | settings)
        self.builder, self.buffer = CostmapBuilder(self.settings), SensorBuffer()
        self.table = CostTable.of(CAMVID, (ROAD,), self.settings)
        k = np.array([[130.0, 0, 79.5], [0, 130, 59.5], [0, 0, 1]])
        self.buffer.intrinsics = intrinsics(k, size=SIZE)
        self.mount, self.height = Rotation.from_euler("y", pitch, degrees=True) * OPTICAL, height
        self.buffer.transforms.add("base_link", "camera", np.r_[0, 0, height, self.mount.as_quat()])
        self.buffer.transforms.add("base_link", "lidar", np.r_[0, 0, height, 0, 0, 0, 1])
        self.buffer.transforms.add("base_link", "ring", np.r_[0, 0, 0.15, 0, 0, 0, 1])
        columns, rows = np.meshgrid(*map(np.arange, SIZE))
        self.rays = np.linalg.inv(k) @ np.stack([columns.ravel(), rows.ravel(), np.ones(rows.size)])
        self.x = self.y = self.heading = self.speed = self.noise = 0.0
        self.stamp, self.odometry_error, self.random = 100 * SECOND, np.zeros(3), np.random.default_rng(seed)

    def _noisy(self, reach):
        wild = np.where(
            self.random.random(reach.shape) < self.noise / 5, self.random.uniform(0.5, 1.5, reach.shape), 1
        )
        return (reach * wild * self.random.normal(1, self.noise, reach.shape)).astype(np.float32)

    def _scan(self, frame, height, elevations, turn):
        around, up = np.radians(np.meshgrid(np.arange(-60, 60, 0.4), elevations)).reshape(2, -1)
        rays = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
        reach = self._noisy(self.scene.cast(np.array([self.x, self.y, height]), turn @ rays)[0])
        self.buffer.add(
            "points", BAG.cloud(BAG.header(self.stamp, frame), rays[:, reach < 60] * reach[reach < 60])
        )

    def look(self, fault=""):
        """One frame. A ``fault`` is covered, late, blot or dead."""
        self.stamp += round(self.period * SECOND)
        turn = Rotation.from_euler("z", self.heading).as_matrix()
        if self.odometry:
            x, y, error = self.odometry_error
            place = Rotation.from_euler("z", error).apply([self.x, self.y, 0]) + (x, y, 0)
            pose = np.r_[place, Rotation.from_euler("z", self.heading + error).as_quat()]
            self.buffer.transforms.add("odom", "base_link", pose, self.stamp)
        rays = turn @ self.mount.as_matrix() @ self.rays
        reach, labels = (
            a.reshape(SIZE[::-1]) for a in self.scene.cast(np.array([self.x, self.y, self.height]), rays)
        )
        if "depth" in self.sensors:
            depth = self._noisy(np.where((reach < 30) & (fault != "dead"), reach, 0))
            self.buffer.add("depth", BAG.image(BAG.header(self.stamp, "camera"), depth, "32FC1"))
        if "lidar" in self.sensors:
            self._scan("lidar", self.height, np.arange(-25, 15, 1.25), turn)
        if "ring" in self.sensors:
            self._scan("ring", 0.15, [0], turn)
        if fault == "blot":
            row, column = self.random.integers(90, 115), self.random.integers(60, 100)
            side = int(min(0.09 * 130 / reach[row, column], 5))
            labels[row - side : row, column : column + side] = CAR
        p = Prediction.fault("covered", "dark", 11, SIZE, 0) if fault == "covered" else sure(labels)
        stamp = self.stamp - round(1.5 * SECOND) * (fault == "late")
        self.update = self.builder.update(0, p, stamp, "camera", self.buffer, self.table, self.settings)
        return self.update

    def move(self, metres, curvature=0.0):
        self.x += metres * np.cos(self.heading + curvature * metres / 2)
        self.y += metres * np.sin(self.heading + curvature * metres / 2)
        self.heading += curvature * metres

    def obey(self, fault="", curvature=0.0):
        """Look, and drive for one period as near to the limit as the brakes and the motor allow."""
        limit, most = self.look(fault).speed_limit, self.settings.deceleration * self.period
        before = self.speed
        self.speed = np.clip(limit * (limit > self.settings.crawl_speed), before - most, before + most)
        self.move((before + self.speed) / 2 * self.period, curvature)
        return self.update

    @property
    def front(self):
        return self.x + self.settings.robot_front
