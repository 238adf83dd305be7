"""Times the whole pipeline on the rendered street, from a frame to Nav2's messages."""

from __future__ import annotations

import time

import numpy as np

from dbnn_ros.bench.benchmark import WARM_UP, there_and_back
from dbnn_ros.costmap.builder import CostmapBuilder
from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.images.street.scene import Street
from dbnn_ros.outputs.registry import metrics
from dbnn_ros.pipeline import CameraFrame, Pipeline
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.sensors.buffer import SensorBuffer
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.conventions import NANOSECONDS

COLUMNS = {"step_ms": ("Step ms", 1), "geometry_ms": ("Geometry ms", 1), "share": ("Over the step, %", 0)}
SIZE = 640, 480


def bench_geometry(segmenter: Segmenter, count: int) -> dict[str, dict[str, float]]:
    """With odometry, and the default grid. The step includes the maps that the geometry reads."""
    street, rows = Street(size=SIZE), {}
    settings = GeometrySettings(camera_height=street.camera_height, robot_width=1.8)
    order = there_and_back(WARM_UP + count, Street.frames)
    for name in ("camera", "camera and depth"):
        pipeline, sensors = Pipeline(segmenter.fork(), CostmapBuilder(settings), settings), SensorBuffer()
        sensors.intrinsics, times = street.intrinsics, []
        for step, index in enumerate(order):
            (right, ahead), stamp = street.position(index), (15 + step) * NANOSECONDS // 15
            (rgb, _, depth), header = street.view((right, ahead), index), BAG.header(stamp, "camera")
            sensors.transforms.add("odom", "base_link", np.array([ahead, -right, 0, 0, 0, 0, 1]), stamp)
            if "depth" in name:
                sensors.add("depth", BAG.image(header, (1000 * depth.clip(0, 60)).astype(np.uint16), "16UC1"))
            start = time.perf_counter()
            p = pipeline.segmenter.step(rgb)
            _ = p.mask, p.hazard, p.confidence
            stepped = time.perf_counter()
            update = pipeline.locate(CameraFrame(rgb, stamp, "camera", sensors), p).costmap
            assert update is not None and not update.problem
            for output in ("costmap", "obstacles", "clearing", "speed_limit"):
                metrics()[output].build(BAG, header, update)
            times.append((stepped - start, time.perf_counter() - stepped))
        step_ms, geometry_ms = (1000 * np.mean(times[WARM_UP:], axis=0)).tolist()
        rows[name] = {"step_ms": step_ms, "geometry_ms": geometry_ms, "share": 100 * geometry_ms / step_ms}
    return rows
