"""A flat world with boxes on it, and what a perfect camera, network and depth sensor make of it."""

import numpy as np
import torch

from dbnn_ros import Prediction
from dbnn_ros.costmap.builder import CostmapBuilder
from dbnn_ros.costmap.costs import CostTable
from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.images.intrinsics import Intrinsics
from dbnn_ros.sensors.buffer import SensorBuffer
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.settings.policy import Policy
from dbnn_ros.stream.mixture import Mixture
from dbnn_ros.util.classes import CAMVID

SKY, ROAD, PAVEMENT, TREE, CAR = 0, 3, 4, 5, 8
SIZE, HEIGHT, SECOND = (320, 240), 1.4, 10**9
K = np.array([[300.0, 0, 159.5], [0, 300, 119.5], [0, 0, 1]])
FORWARD = [-0.5, 0.5, -0.5, 0.5]
"""The quaternion of a level optical frame that looks along x."""
BACKWARD = [-0.5, -0.5, 0.5, 0.5]


def intrinsics(k=K, model="plumb_bob", d=(0,) * 5, size=SIZE):
    return Intrinsics((0, 0, *size), model, np.array(d, float), k, np.eye(3), np.c_[k, np.zeros(3)])


def see(boxes=(), patches=(), slope=0.0):
    """Labels and depth. A box is (ahead, left, width, bottom, top, class), and a patch (near, far, class)."""
    columns, rows = np.meshgrid(np.arange(SIZE[0]), np.arange(SIZE[1]))
    right, down = (columns - K[0, 2]) / K[0, 0], (rows - K[1, 2]) / K[1, 1]
    depth = np.where(down + slope > 0, HEIGHT / np.maximum(down + slope, 1e-9), np.inf)
    labels = np.where(np.isfinite(depth), ROAD, SKY)
    for near, far, label in patches:
        labels[(depth > near) & (depth < far)] = label
    for ahead, left, width, bottom, top, label in boxes:
        z = HEIGHT - down * ahead
        hit = (np.abs(-right * ahead - left) < width / 2) & (z > bottom) & (z < top) & (depth > ahead)
        labels[hit], depth[hit] = label, ahead
    return labels, depth.astype(np.float32)


def sure(labels):
    """A Prediction that is certain of these labels."""
    logits = 20 * torch.nn.functional.one_hot(torch.from_numpy(labels).long(), 11).permute(2, 0, 1).float()
    size = labels.shape[::-1]
    return Prediction(Mixture.single({"logits": logits}), Policy(1, 0.5, 1, 0, (ROAD,)), size, size, 1)


def transform(messages, parent, child, place, rotation=(0, 0, 0, 1), stamp=0):
    """A TFMessage of one transform."""
    parts = {
        "translation": messages.make(
            "geometry_msgs/msg/Vector3", **dict(zip("xyz", map(float, place), strict=True))
        ),
        "rotation": messages.make(
            "geometry_msgs/msg/Quaternion", **dict(zip("xyzw", map(float, rotation), strict=True))
        ),
    }
    item = messages.make(
        "geometry_msgs/msg/TransformStamped",
        header=messages.header(stamp, parent),
        child_frame_id=child,
        transform=messages.make("geometry_msgs/msg/Transform", **parts),
    )
    return messages.make("tf2_msgs/msg/TFMessage", transforms=[item])


class Robot:
    """Frames come a tenth of a second apart, from cameras that are just where TF has them."""

    def __init__(self, cameras=1, **settings):
        self.settings, self.stamp = GeometrySettings(**{"mounting_error": 0} | settings), SECOND
        self.builder, self.around = CostmapBuilder(self.settings, cameras), SensorBuffer()
        self.around.intrinsics = intrinsics()
        for frame, rotation in (("camera", FORWARD), ("rear", BACKWARD)):
            place = (0, 0, HEIGHT - self.settings.base_height)
            self.around.add("tf_static", transform(BAG, "base_link", frame, place, rotation))

    def look(self, labels, depth=None, at=None, camera=0):
        """``at`` is the odometry: x, y and heading."""
        self.stamp += SECOND // 10
        frame = ("camera", "rear")[camera]
        if at is not None:
            turn = (0, 0, np.sin(at[2] / 2), np.cos(at[2] / 2))
            self.around.add("tf", transform(BAG, "odom", "base_link", (*at[:2], 0), turn, self.stamp))
        if depth is not None:
            self.around.add("depth", BAG.image(BAG.header(self.stamp, frame), depth, "32FC1"))
        p = labels if isinstance(labels, Prediction) else sure(labels)
        table = CostTable.of(CAMVID, (ROAD,), self.settings)
        rgb = np.zeros((*p.size[::-1], 3), np.uint8)
        return self.builder.update(camera, rgb, p, self.stamp, frame, self.around, table, self.settings)


def along(costmap, start, stop, y=0.05):
    """The costs of the cells from x = start to stop."""
    _, (left, bottom), resolution, costs, _ = costmap
    first, last = (round((x - left) / resolution) for x in (start, stop))
    return set(costs[int((y - bottom) // resolution), first:last].tolist())
