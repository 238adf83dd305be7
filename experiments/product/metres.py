"""Ranges and free space against exact depth, KITTI's 3-D boxes and road masks."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from common import read
from scipy.spatial.transform import Rotation

from dbnn_ros import Prediction, Segmenter
from dbnn_ros.costmap.builder import CostmapBuilder
from dbnn_ros.costmap.costs import HIDDEN, SUSPECT
from dbnn_ros.costmap.update import Costmap, CostmapUpdate
from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.images.intrinsics import Intrinsics
from dbnn_ros.images.pictures import encode, overlay
from dbnn_ros.images.resize import Size, resize_picture, size_of
from dbnn_ros.images.street.scene import Street
from dbnn_ros.outputs.top_down import top_down
from dbnn_ros.pipeline import CameraFrame, Pipeline
from dbnn_ros.sensors.buffer import SensorBuffer
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.stream.mixture import Mixture
from dbnn_ros.util.classes import CAMVID, VOID
from dbnn_ros.util.conventions import NANOSECONDS
from product.run import Run

LEVEL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 1.65], [0, 0, 0, 1]])
"""KITTI's camera in a base frame on the ground below it, at its nominal height."""
Row = dict[str, float]


class Rig:
    """A camera with TF, driven by hand."""

    def __init__(
        self, segmenter: Segmenter, k: np.ndarray, size: Size, camera: np.ndarray, **settings: Any
    ) -> None:
        self.settings, self.around = GeometrySettings(**settings), SensorBuffer()
        self.pipeline = Pipeline(segmenter, CostmapBuilder(self.settings), self.settings)
        self.around.intrinsics = Intrinsics(
            (0, 0, *size), "plumb_bob", np.zeros(5), k, np.eye(3), np.c_[k, np.zeros(3)]
        )
        self.place("base_link", "camera", camera)

    def place(self, parent: str, child: str, pose: np.ndarray, stamp: int | None = None) -> None:
        self.around.transforms.add(
            parent, child, np.r_[pose[:3, 3], Rotation.from_matrix(pose[:3, :3]).as_quat()], stamp
        )

    def update(self, p: Prediction, stamp: int = NANOSECONDS) -> CostmapUpdate:
        frame = CameraFrame(np.zeros((*p.size[::-1], 3), np.uint8), stamp, "camera", self.around)
        update = self.pipeline.locate(frame, p).costmap
        assert update is not None
        if update.problem:
            raise RuntimeError(update.problem)
        return update


def cells(costmap: Costmap, base: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Every cell's centre in the robot's frame. ``base`` is the robot's pose in the grid's frame."""
    x, y = np.meshgrid(
        *(start + costmap.resolution * (np.arange(len(costmap.costs)) + 0.5) for start in costmap.origin)
    )
    if base is None:
        return x, y
    heading, dx, dy = np.arctan2(base[1, 0], base[0, 0]), x - base[0, 3], y - base[1, 3]
    return np.cos(heading) * dx + np.sin(heading) * dy, np.cos(heading) * dy - np.sin(heading) * dx


def street_rig(segmenter: Segmenter, street: Street, size: Size = (480, 360), **settings: Any) -> Rig:
    camera = LEVEL.copy()
    camera[2, 3] = street.camera_height
    return Rig(segmenter, street.intrinsics.k, size, camera, **settings)


def rendered(segmenter: Segmenter) -> dict[str, Row]:
    """The range to the crate and to the standing pedestrian, from 4 to 10 m, against exact depth."""
    street, errors = Street(), defaultdict(list)
    for place, moment, kind in ((35.0, 110, VOID), (20.0, 49, 9)):
        segmenter.reset()
        for distance in np.arange(10, 3.8, -0.27):
            rgb, labels, depth = street.view((0, place - distance), moment)
            in_lane = np.abs(np.arange(480) - 240) * distance / street.intrinsics.k[0, 0] < 1
            true_range = depth[(labels == kind) & in_lane].min()
            p = segmenter.step(rgb)
            logits = 20 * torch.eye(11)[torch.from_numpy(np.where(labels == VOID, 8, labels)).long()].permute(
                2, 0, 1
            )
            exact = Prediction(
                Mixture.single({"logits": logits}),
                replace(p.policy, min_support=0, patches=False),
                p.size,
                p.size,
                1,
            )
            for name, result in (("exact labels", exact), ("the network", p), ("the network and depth", p)):
                rig = street_rig(segmenter, street, mounting_error=0)
                if "depth" in name:
                    rig.around.add("depth", BAG.image(BAG.header(NANOSECONDS, "camera"), depth, "32FC1"))
                x, y, _ = np.asarray(rig.update(result).obstacles())
                errors[name].append(abs(x[np.abs(y) < 1].min(initial=99) - true_range))
    return {
        name: {
            "views": len(e),
            "median, m": np.median(e),
            "worst, m": max(e),
            "within a cell, %": 100 * np.mean(np.array(e) <= 0.2),
        }
        for name, e in errors.items()
    }


def cars(folder: Path, frame: int) -> Iterator[tuple[np.ndarray, bool]]:
    """Each car's footprint as four corners in the base frame, and whether it is wholly in view."""
    for line in (folder / "boxes_label_02.txt").read_text().splitlines():
        number, _, kind, truncated, occluded, *rest = line.split()
        if int(number) == frame and kind in ("Car", "Van"):
            width, length, right, _, ahead, turn = map(float, rest[6:])
            along, across = np.array([[-np.sin(turn), -np.cos(turn)], [np.cos(turn), -np.sin(turn)]])
            corners = [
                a * length / 2 * along + b * width / 2 * across
                for a, b in ((1, 1), (1, -1), (-1, -1), (-1, 1))
            ]
            yield (
                np.array(corners) + (ahead, -right - 0.06),
                truncated == occluded == "0",
            )  # Camera 2 is 6 cm left.


def range_error(update: CostmapUpdate, corners: np.ndarray) -> tuple[float, float] | None:
    """The true range to a car's nearest corner, and the error of the nearest mark among its bearings."""
    assert update.frame is not None
    true_range, bearings = np.hypot(*corners.T).min(), np.arctan2(corners[:, 1], corners[:, 0])
    if not 6 <= true_range <= 20:
        return None
    margin = 0.1 * np.ptp(bearings)
    x, y = update.marked
    within = (np.arctan2(y, x) > bearings.min() + margin) & (np.arctan2(y, x) < bearings.max() - margin)
    hidden = np.isin(update.frame.scan.ground_costs(1.05 * x, 1.05 * y), (HIDDEN, SUSPECT))
    feet = np.hypot(x, y)[within & hidden]
    return true_range, abs(feet.min(initial=2 * true_range) - true_range)


def drive(segmenter: Segmenter, folder: Path, scored: range, pictures: Path) -> dict[str, Row]:
    """The lane is 2 m wide. Lidar is on every third frame, and is scored on those."""
    calibration = json.loads((folder / "derived_calib.json").read_text())
    poses = np.loadtxt(folder / "poses_cam2_enu.txt").reshape(-1, 3, 4)
    rigs = {
        name: Rig(
            segmenter,
            np.array(calibration["K"]),
            (1242, 375),
            LEVEL,
            max_range=25,
            robot_width=1.8,
            mounting_error=0,
        )
        for name in ("camera", "camera and odometry", "lidar and odometry")
    }
    found: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in rigs}
    segmenter.reset()
    for frame in range(max(scored.start - 9, 0), scored.stop):
        rgb, stamp = read(folder / f"image_02/{frame:06d}.jpg"), (10 + frame) * NANOSECONDS // 10
        p, base = segmenter.step(rgb, frame / 10), np.r_[poses[frame], [[0, 0, 0, 1]]] @ np.linalg.inv(LEVEL)
        views = []
        for name, rig in rigs.items():
            if "odometry" in name:
                rig.place("odom", "base_link", base, stamp)
            if "lidar" in name and frame % 3 == 0:
                rig.place("camera", "lidar", np.array(calibration["T_cam2_from_velo"]))
                points = np.load(folder / f"velodyne/{frame:06d}.npy")[:, :3].T.astype(np.float32)
                rig.around.add("points", BAG.cloud(BAG.header(stamp, "lidar"), points))
            update = rig.update(p, stamp)
            views.append(top_down(update))
            if frame in scored and ("lidar" not in name or frame % 3 == 0):
                _score_frame(
                    found[name], update, base if "odometry" in name else None, list(cars(folder, frame))
                )
        if frame in scored and frame % 15 == 0:
            above = np.vstack([resize_picture(overlay(rgb, p.mask, CAMVID), (1440, 435)), np.hstack(views)])
            (pictures / f"kitti_{frame}.png").write_bytes(encode(above, ".png"))
    return {
        name: {
            key: float((np.median if "range" in key else np.mean)(values)) for key, values in lists.items()
        }
        | {"cars": len(lists["range, m"])}
        for name, lists in found.items()
    }


def _score_frame(
    found: dict[str, list[float]],
    update: CostmapUpdate,
    base: np.ndarray | None,
    boxes: list[tuple[np.ndarray, bool]],
) -> None:
    (x, y), costs = cells(update.costmap, base), update.costmap.costs
    lane = costs[(x > 7) & (x < 12) & (np.abs(y) < 1)]
    found["lane free, %"].append(100 * np.mean(lane == 0))
    found["frames lethal in lane, %"].append(100 * (lane == 100).any())
    found["limit, m/s"].append(update.speed_limit)
    for corners, whole in boxes:
        sides = [
            (b[0] - a[0]) * (y - a[1]) - (b[1] - a[1]) * (x - a[0])
            for a, b in zip(corners, np.roll(corners, -1, 0), strict=True)
        ]
        found["under cars free, %"] += (100 * (costs[np.abs(np.sign(sides).sum(axis=0)) == 4] == 0)).tolist()
        if whole and (error := range_error(update, corners)):
            found["range, %"].append(100 * error[1] / error[0])
            found["range, m"].append(error[1])


def road(segmenter: Segmenter, folder: Path) -> Row:
    """From above, 6 to 30 m ahead and 10 m to each side, on each frame's own ground plane."""
    hits = free = true = 0
    for path in sorted((folder / "image_2").iterdir()):
        lines = (
            line.split(":") for line in (folder / f"calib/{path.stem}.txt").read_text().splitlines() if line
        )
        matrices = {name: np.array(values.split(), float).reshape(3, -1) for name, values in lines}
        k, to_road, rectify = matrices["P2"][:, :3], np.eye(4), np.eye(4)
        to_road[:3], rectify[:3, :3] = matrices["Tr_cam_to_road"], matrices["R0_rect"]
        rectify[:3, 3] = np.linalg.solve(k, matrices["P2"][:, 3])
        camera = np.c_[LEVEL[:, :3], [0, 0, 0, 1]] @ to_road @ np.linalg.inv(rectify)
        rgb, mask = read(path), read(next((folder / "road").glob(f"{path.stem.replace('_', '*')}.png")))
        segmenter.reset()
        costmap = Rig(segmenter, k, size_of(rgb), camera, max_range=32).update(segmenter.step(rgb)).costmap
        x, y = cells(costmap)
        pixels = k @ (np.linalg.inv(camera) @ np.stack([x, y, 0 * x, 1 + 0 * x]).reshape(4, -1))[:3]
        places = (pixels[:2] / np.maximum(pixels[2], 1e-6)).reshape(2, *x.shape).astype(np.float32)
        truth = cv2.remap(mask, places[0], places[1], cv2.INTER_NEAREST, borderValue=(VOID,))
        area = (x > 6) & (x < 30) & (np.abs(y) < 10) & (truth != VOID)
        ours, theirs = costmap.costs[area] == 0, truth[area] == 1
        hits, free, true = hits + (ours & theirs).sum(), free + ours.sum(), true + theirs.sum()
    return {"precision": hits / free, "recall": hits / true}


def metres(run: Run) -> None:
    """Ranges and free space, on the rendered street and on KITTI."""
    segmenter, results, kitti = run.segmenter, run.results, run.data / "kitti"
    results.add("Rendered street", rendered(segmenter), places={"views": 0, "median, m": 2, "worst, m": 2})
    rows = drive(segmenter, kitti / "drive", range(3, 30) if run.tune else range(30, 100), run.folder)
    results.add("KITTI drive", rows, places={"range, m": 2, "cars": 0})
    if not run.tune:
        row = road(segmenter, kitti / "road")
        results.add("KITTI road", {"camera": row}, places=dict.fromkeys(row, 3))
