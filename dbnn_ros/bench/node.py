"""Times the real node, from outside: start-up, camera to subscriber, and its own cost."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dbnn_ros.bench.benchmark import WARM_UP, quantiles, there_and_back
from dbnn_ros.data.recordings.frames import Frame
from dbnn_ros.images.resize import Size, resize_picture
from dbnn_ros.ros.client.process import go_private, running_node
from dbnn_ros.ros.client.stand_in import open_stand_in
from dbnn_ros.util.conventions import NANOSECONDS
from dbnn_ros.util.memory import resident_mb
from dbnn_ros.util.progress import progress


def bench_node(
    parameters: Mapping[str, Any], frames: Sequence[np.ndarray], sizes: Sequence[Size], count: int
) -> dict[str, Any]:
    """One rgb8 frame at a time, with subscribers on labels, confidence and epistemic."""
    go_private()
    started, first_result = time.perf_counter(), None
    results = {}
    with (
        running_node(parameters) as node,
        open_stand_in(outputs=("labels", "confidence", "epistemic"), check=node.check) as stand_in,
    ):
        stand_in.wait_for_node()
        for size in sizes:
            answers = []
            order = there_and_back(WARM_UP + count, len(frames))
            for step, index in enumerate(progress(order, "node at {}x{}".format(*size), len(order))):
                rgb = resize_picture(frames[index], size)
                frame = Frame(step, "", step * NANOSECONDS // 15, "camera", rgb.copy)
                _, status, seconds = stand_in.exchange(frame, rgb)
                first_result = first_result or time.perf_counter() - started
                answers.append((1000 * seconds, float(status["processing_ms"]), float(status["messages_ms"])))
            latency, processing, own = np.array(answers[WARM_UP:]).T
            results["{}x{}".format(*size)] = quantiles(latency) | {
                "step_ms": float(np.mean(processing - own)),
                "messages_ms": float(np.mean(own)),
                "resident_mb": resident_mb(node.process.pid),
            }
    return {"first_result_s": first_result, "sizes": results}
