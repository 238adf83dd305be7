"""A robot's camera, depth and lidar, with the labels that a model would give, behind a real Pipeline."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np
import torch

from dbnn_ros import Prediction
from dbnn_ros.costmap.builder import CostmapBuilder
from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.images.intrinsics import Intrinsics
from dbnn_ros.pipeline import CameraFrame, Pipeline
from dbnn_ros.sensors.buffer import SensorBuffer
from dbnn_ros.sensors.transforms import values_of as link
from dbnn_ros.settings.policy import Policy
from dbnn_ros.stream.mixture import Mixture
from dbnn_ros.util.classes import CAMVID
from simulator.scene import ROAD, pose

SIZE, FOCAL = (160, 120), 115.0
"""70° by 55°. One of these pixels is three of the default network's."""
K = np.array([[FOCAL, 0, 79.5], [0, FOCAL, 59.5], [0, 0, 1]])
OPTICAL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
_COLUMNS, _ROWS = np.meshgrid(*map(np.arange, SIZE))
_RAYS = np.float32(np.linalg.inv(K) @ np.stack([_COLUMNS.ravel(), _ROWS.ravel(), np.ones(_ROWS.size)]))
RINGS = {1: (0, 0), 16: (-15, 15), 32: (-25, 15), 64: (-25, 2)}
"""The lowest and highest ring of each kind of lidar, in degrees."""


UNNAMED = replace(CAMVID, names=tuple(n if n == "road" else f"class{i}" for i, n in enumerate(CAMVID.names)))
"""The classes of a model that cannot say what moves, as a floor model cannot."""


class GivenLabels:
    """Stands where the Segmenter would, so that only the geometry is on trial. Set ``prediction`` first."""

    classes, policy = CAMVID, Policy(1, 0.0, 1, 0, (ROAD,))
    prediction = online = None

    def step(self, rgb, stamp):
        return self.prediction

    def distrust(self, state, detail, size):
        return Prediction.fault(state, detail, len(CAMVID), size, 0)

    def reset(self):
        pass


def predicted(labels, probability=None):
    """A Prediction of these labels. Each class but the road has its ``probability``, and the road the
    rest."""
    odds = np.full(len(CAMVID), 20, np.float32)
    for label, value in (probability or {}).items():
        odds[label] = np.log(value / (1 - value))
    logits = np.full((len(CAMVID), *labels.shape), -20, np.float32)
    logits[ROAD] = 0
    np.put_along_axis(logits, labels[None].astype(int), odds[labels][None], 0)
    size = labels.shape[::-1]
    return Prediction(Mixture.single({"logits": torch.from_numpy(logits)}), GivenLabels.policy, size, size, 1)


@dataclass
class Rig:
    """The mountings are as TF has them, and each ``error`` is how the sensor is really turned from that.

    ``depth`` is the depth camera's range and ``rings`` the lidar's count; 0 is no such sensor. ``noise`` is a
    range's relative error, and ``holes`` the share of readings that are missing.
    """

    camera: np.ndarray
    lidar: np.ndarray = field(default_factory=pose)
    depth: float = 0.0
    rings: int = 0
    camera_error: np.ndarray = field(default_factory=pose)
    lidar_error: np.ndarray = field(default_factory=pose)
    noise: float = 0.0
    holes: float = 0.0

    def look(self, scene, robot):
        """Pictures of the depth, the labels and the boxes' indices."""
        camera = robot @ self.camera @ self.camera_error @ OPTICAL
        found = scene.cast(camera[:3, 3], np.float32(camera[:3, :3]) @ _RAYS)
        return [values.reshape(SIZE[::-1]) for values in found]

    def noisy(self, reach, random):
        """Missing readings are 0, and a few are wild."""
        chance = random.random(reach.shape, np.float32)
        factor = 1 + self.noise * random.standard_normal(reach.shape, np.float32)
        factor[chance < self.noise / 5] *= random.uniform(0.5, 1.5, np.count_nonzero(chance < self.noise / 5))
        return np.where(chance > 1 - self.holes, 0, reach * factor).astype(np.float32)

    def scan(self, scene, robot, random):
        """The lidar's points in its own frame, and the index of the box that each ray struck."""
        half = 180 if self.rings == 1 else 60
        grid = np.meshgrid(np.arange(-half, half, 0.4), np.linspace(*RINGS[self.rings], self.rings))
        around, up = np.float32(np.radians(grid)).reshape(2, -1)
        rays = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
        lidar = robot @ self.lidar @ self.lidar_error
        reach, _, struck = scene.cast(lidar[:3, 3], np.float32(lidar[:3, :3]) @ rays)
        reach = self.noisy(np.where(reach < 80, reach, 0), random)
        return (rays * reach)[:, reach > 0], struck


class Node:
    """What the real node does round a Pipeline, without ROS."""

    def __init__(self, rig, settings, cameras=1):
        self.pipeline = Pipeline(GivenLabels(), CostmapBuilder(settings, cameras), settings)
        self.sensors = SensorBuffer()
        self.sensors.intrinsics = Intrinsics(
            (0, 0, *SIZE), "plumb_bob", np.zeros(5), K, np.eye(3), np.c_[K, [0] * 3]
        )
        self.sensors.transforms.add("base_link", "camera", link(rig.camera @ OPTICAL))
        self.sensors.transforms.add("base_link", "lidar", link(rig.lidar))

    def hear_odometry(self, stamp, matrix):
        self.sensors.transforms.add("odom", "base_link", link(matrix), stamp)

    def hear_depth(self, stamp, metres):
        self.sensors.add("depth", BAG.image(BAG.header(stamp, "camera"), metres, "32FC1"))

    def hear_cloud(self, stamp, points):
        self.sensors.add("points", BAG.cloud(BAG.header(stamp, "lidar"), points))

    def step(self, stamp, prediction, age=0.0):
        self.pipeline.segmenter.prediction = prediction
        frame = CameraFrame(np.zeros((*SIZE[::-1], 3), np.uint8), stamp, "camera", self.sensors)
        update = self.pipeline.step(frame).costmap
        return replace(update, age=update.age + age)


def with_edge_errors(labels, pixels, random):
    """Edges wander by up to ``pixels``, smoothly over the picture and anew in each frame."""
    shift = cv2.resize(np.float32(random.uniform(-pixels, pixels, (4, 5, 2))), SIZE)
    places = shift + np.float32(np.dstack([_COLUMNS, _ROWS]))
    return cv2.remap(labels, places, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
