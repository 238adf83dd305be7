"""The KITTI drive and the RGB-D frames as ROS bags, with TF and calibration and no labels."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from common import read
from scipy.spatial.transform import Rotation

from dbnn_ros.data.recordings.bag_writer import BAG, BagWriter
from dbnn_ros.images.intrinsics import Intrinsics
from dbnn_ros.images.resize import size_of
from dbnn_ros.util.conventions import NANOSECONDS

CAR = {"robot_width": 1.8, "robot_front": 2.5, "deceleration": 6.0, "max_range": 40.0}
_IMU_HEIGHT = 0.93


def _link(stamp: int, parent: str, child: str, pose: np.ndarray) -> Any:
    def part(kind: str, values: np.ndarray) -> Any:
        return BAG.make(f"geometry_msgs/msg/{kind}", **dict(zip("xyzw", values.tolist(), strict=False)))

    transform = BAG.make(
        "geometry_msgs/msg/Transform",
        translation=part("Vector3", pose[:3, 3]),
        rotation=part("Quaternion", Rotation.from_matrix(pose[:3, :3]).as_quat()),
    )
    item = BAG.make(
        "geometry_msgs/msg/TransformStamped",
        header=BAG.header(stamp, parent),
        child_frame_id=child,
        transform=transform,
    )
    return BAG.make("tf2_msgs/msg/TFMessage", transforms=[item])


def _write_frame(bag: BagWriter, stamp: int, rgb: np.ndarray, k: np.ndarray) -> None:
    header = BAG.header(stamp, "camera")
    camera = Intrinsics((0, 0, *size_of(rgb)), "plumb_bob", np.zeros(5), k, np.eye(3), np.c_[k, np.zeros(3)])
    bag.write("/camera/camera_info", BAG.camera_info(header, camera), stamp)
    bag.write("/camera/image_rect", BAG.image(header, rgb, "rgb8"), stamp)


def write_kitti(folder: Path, path: Path, laps: int = 1) -> Path:
    """Each lap is the same ten seconds again."""
    rig, bag = json.loads((folder / "derived_calib.json").read_text()), BagWriter(path)
    lidar = np.linalg.inv(rig["T_velo_from_imu"])
    lidar[2, 3] += _IMU_HEIGHT
    for name, pose in (("lidar", lidar), ("camera", lidar @ np.linalg.inv(rig["T_cam2_from_velo"]))):
        bag.write("/tf_static", _link(NANOSECONDS, "base_link", name, pose), NANOSECONDS)
    poses = np.loadtxt(folder / "poses_imu_enu.txt").reshape(-1, 3, 4)
    for count, (number, pose) in enumerate(laps * list(enumerate(poses))):
        stamp = NANOSECONDS + count * NANOSECONDS // 10
        bag.write("/tf", _link(stamp, "odom", "base_link", pose), stamp)
        if (scan := folder / f"velodyne/{number:06d}.npy").exists():
            bag.write("/points", BAG.cloud(BAG.header(stamp, "lidar"), np.load(scan)[:, :3].T), stamp)
        _write_frame(bag, stamp, read(folder / f"image_02/{number:06d}.jpg"), np.array(rig["K"]))
    bag.close()
    return path


def rgbd_frames(folder: Path) -> list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Each frame's picture, depth, camera pose and pixel heights, in a world whose floor is at z = 0."""
    up = -np.loadtxt(folder / "gravity-direction.txt")
    world, k = np.eye(4), np.loadtxt(folder / "camera-intrinsics.txt")
    world[:3, :3] = Rotation.align_vectors([[0, 0, 1]], [up])[0].as_matrix()
    rays = np.linalg.inv(k) @ np.vstack([np.mgrid[:480, :640][::-1].reshape(2, -1), np.ones(480 * 640)])
    files = zip(sorted((folder / "color").iterdir()), sorted((folder / "depth").iterdir()), strict=True)
    frames = []
    for (colour, depth), row in zip(files, np.loadtxt(folder / "poses.txt"), strict=True):
        pose, stored = world @ np.r_[row[1:].reshape(3, 4), [[0, 0, 0, 1]]], read(depth)
        metres = np.where((stored > 0) & (stored < 65535), stored / 1000, np.nan)
        frames.append(
            (read(colour), stored, pose, (pose[2, :3] @ rays).reshape(480, 640) * metres + pose[2, 3])
        )
    floor = np.nanquantile(frames[0][3], 0.05)
    for _, _, pose, heights in frames:
        pose[2, 3] -= floor
        heights -= floor
    return frames


def write_rgbd(folder: Path, path: Path) -> Path:
    """The camera is handheld, so base_link is the point of the floor beneath it."""
    bag, k = BagWriter(path), np.loadtxt(folder / "camera-intrinsics.txt")
    for number, (rgb, depth, pose, _) in enumerate(rgbd_frames(folder)):
        stamp, base = NANOSECONDS + number * NANOSECONDS // 30, np.eye(4)
        base[:3, :3], base[:2, 3] = (
            Rotation.from_euler("z", np.arctan2(pose[1, 2], pose[0, 2])).as_matrix(),
            pose[:2, 3],
        )
        bag.write("/tf", _link(stamp, "odom", "base_link", base), stamp)
        bag.write("/tf", _link(stamp, "base_link", "camera", np.linalg.solve(base, pose)), stamp)
        bag.write("/camera/depth", BAG.image(BAG.header(stamp, "camera"), depth, "16UC1"), stamp)
        _write_frame(bag, stamp, rgb, k)
    bag.close()
    return path
