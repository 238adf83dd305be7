"""Times the contenders side by side."""

from __future__ import annotations

import os
import random
import resource
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from dbnn_ros.bench.contenders import ON_THE_DRIVE, YARDSTICK, contenders
from dbnn_ros.images.resize import Size, resize_picture
from dbnn_ros.images.street.scene import Street
from dbnn_ros.io.model import Model
from dbnn_ros.settings import Settings
from dbnn_ros.stream.kernels.compiled import library
from dbnn_ros.util.memory import resident_mb
from dbnn_ros.util.processor import processor_name
from dbnn_ros.util.table import as_text, tabulate
from dbnn_ros.util.version import versions

WARM_UP = 6
TIMES = {"median_ms": ("Median ms", 1), "p99_ms": ("99% ms", 1)}
_COLUMNS = {
    "mean_ms": ("Mean ms", 1),
    "bare_passes": ("Over bare", 2),
    **TIMES,
    "passes": ("Passes", 2),
    "network_ms": ("Network", 1),
    "stream_ms": ("Stream", 1),
    "outputs_ms": ("Outputs", 1),
    "added_mb": ("Added MB", 0),
}
_SLOW_EVERY = 12
"""``mu`` takes as long as all the others together, so it runs on fewer frames."""


def there_and_back(count: int, length: int) -> list[int]:
    """``count`` frame numbers that turn round at the ends, since starting again would be a cut."""
    period = max(2 * length - 2, 1)
    return [min(step % period, period - step % period) for step in range(count)]


def rendered_drive(count: int, stride: int = 1) -> list[np.ndarray]:
    """The built-in street. A stride of 4 is a car's 1.1 m a frame."""
    street = Street(crate=False)
    return [street.render(stride * index)[0] for index in range(min(count, Street.frames))]


def benchmark(
    model: Model,
    settings: Settings,
    frames: Sequence[np.ndarray],
    drive: Sequence[np.ndarray],
    sizes: Sequence[Size],
    count: int,
    track: Callable[[range, str], Iterable[int]] = lambda steps, _: steps,
) -> dict[str, Any]:
    """Contenders take each frame in a shuffled order, so that drift in the machine hits all alike.

    One of them gets ``drive``, which should move at road speed, in place of ``frames``.
    """
    runs, memory = {}, {}
    before = resident_mb()
    for name, run in contenders(model, settings):
        run(frames[0])
        runs[name], memory[name], before = run, resident_mb() - before, resident_mb()
    results, rng = {}, random.Random(settings.seed)
    orders = [there_and_back(WARM_UP + count, len(clip)) for clip in (frames, drive)]
    for size in sizes:
        records: dict[str, list[dict[str, float]]] = defaultdict(list)
        title = "{}x{}".format(*size)
        for step in track(range(-WARM_UP, count), title):
            pictures = [
                resize_picture(clip[order[step + WARM_UP]], size)
                for clip, order in zip((frames, drive), orders, strict=True)
            ]
            for name in rng.sample(list(runs), len(runs)):
                if name.startswith("mu") and (step < 0 or step % _SLOW_EVERY):
                    continue
                start = time.perf_counter()
                record = runs[name](pictures[name.endswith(ON_THE_DRIVE)])
                if step >= 0:
                    records[name].append(record | {"mean_ms": 1000 * (time.perf_counter() - start)})
        rows = results[title] = {name: _summary(records[name]) | {"added_mb": memory[name]} for name in runs}
        for row in rows.values() if YARDSTICK in rows else ():
            row["bare_passes"] = row["mean_ms"] / rows[YARDSTICK]["mean_ms"]
    return {"sizes": results, "machine": _machine(settings), "versions": versions()}


def as_tables(results: dict[str, Any]) -> str:
    return "\n\n".join(as_text(tabulate(size, rows, _COLUMNS)) for size, rows in results["sizes"].items())


def quantiles(milliseconds: Sequence[float] | np.ndarray) -> dict[str, float]:
    """The columns of ``TIMES``."""
    return {"median_ms": float(np.median(milliseconds)), "p99_ms": float(np.quantile(milliseconds, 0.99))}


def _summary(records: list[dict[str, float]]) -> dict[str, float]:
    times = [record["mean_ms"] for record in records]
    means = {key: float(np.mean([record[key] for record in records])) for key in records[0]}
    return means | quantiles(times) | {"frames": len(times)}


def _machine(settings: Settings) -> dict[str, Any]:
    machine = {
        "cpu": processor_name(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "compiled_kernels": library() is not None,
        "peak_resident_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    }
    if settings.device != "cpu" and torch.cuda.is_available():
        machine["gpu"] = torch.cuda.get_device_name()
        machine["peak_gpu_mb"] = torch.cuda.max_memory_allocated() / 1e6
    return machine
