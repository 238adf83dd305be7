"""Learning while driving, on a bag with depth or lidar. Each frame is scored before it can be learnt from.

The truth is what the range sensor says of the frame.
"""

from __future__ import annotations

import time
from pathlib import Path

import cv2
import numpy as np

from dbnn_ros import Segmenter
from dbnn_ros.costmap.builder import CostmapBuilder
from dbnn_ros.data.recordings.feed import Feed
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.linear_head.hints import LEVEL, OFF_GROUND, hints_of
from dbnn_ros.pipeline import Pipeline
from dbnn_ros.settings.geometry import GeometrySettings
from product.run import Run

TOKENS = 24, 18
"""The picture is also scored in so many cells, of which those count that show one kind only."""


DRIVES = {
    "kitti_cyclist": GeometrySettings(
        robot_width=1.8, robot_front=2.5, robot_rear=1.5, deceleration=6, max_range=40, obstacle_height=0.2
    ),
    "cmu_lab": GeometrySettings(robot_width=0.5, robot_front=0.25, robot_rear=0.25, max_range=4),
}


def online(run: Run) -> None:
    """Learning while driving, on the bags in DATA/sequences."""
    for name, geometry in DRIVES.items():
        rows = with_and_without(run.bundle, run.data / "sequences" / name, geometry)
        run.results.add(name, rows, places={})


def with_and_without(
    bundle: Path | None, bag: Path, geometry: GeometrySettings
) -> dict[str, dict[str, float]]:
    source = open_source(str(bag), SourceOptions(geometry=True))
    pipelines = {
        name: Pipeline(
            Segmenter.load(bundle or "indoor", learn_online=learns),
            CostmapBuilder(geometry),
            geometry,
        )
        for name, learns in (("fixed", False), ("learning", True))
    }
    sums = {name: np.zeros(10) for name in pipelines}
    feeds = [Feed(source, name) for name in pipelines]
    for frames in zip(*feeds, strict=True):
        for (name, pipeline), feed, decoded in zip(pipelines.items(), feeds, frames, strict=True):
            start = time.perf_counter()
            result = feed.step(pipeline, decoded)
            sums[name][8:] += time.perf_counter() - start, 1
            if result.costmap and (scans := result.costmap.frame) and result.costmap.prediction:
                hints, flagged = (
                    hints_of(scans.ranging, scans.scan.view, geometry),
                    result.costmap.prediction.hazard >= 0.5,
                )
                maps = [hints == OFF_GROUND, hints == LEVEL, flagged]
                off, level, most = (
                    cv2.resize(m.astype(np.float32), TOKENS, interpolation=cv2.INTER_AREA) for m in maps
                )
                tokens = [(off > 0.3) & (level == 0), (level > 0.3) & (off == 0), most > 0.5]
                sums[name][:8] += [
                    count
                    for off, level, flagged in (maps, tokens)
                    for count in ((off & ~flagged).sum(), off.sum(), (level & flagged).sum(), level.sum())
                ]
    columns = (
        "standing called ground, pixels",
        "flat flagged",
        "standing, tokens",
        "flat, tokens",
        "ms a step",
    )
    return {
        name: dict(zip(columns, s[::2] / s[1::2] * [*[100] * 4, 1000], strict=True))
        for name, s in sums.items()
    }
