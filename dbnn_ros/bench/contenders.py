"""Times the contenders side by side, from a uint8 frame to arrays of the frame's size."""

from __future__ import annotations

import logging
import os
import random
import resource
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dbnn_ros.backends.base import Backend
from dbnn_ros.backends.choose import choose_device, is_installed
from dbnn_ros.bench.baselines import PlainOnnx, PlainTorch
from dbnn_ros.bundle.model import Model
from dbnn_ros.engine import Engine
from dbnn_ros.images.resize import Size, resize_picture
from dbnn_ros.memory import resident_mb
from dbnn_ros.networks.graph import Maps
from dbnn_ros.processor import processor_name
from dbnn_ros.progress import progress
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import PRESETS, Settings
from dbnn_ros.version import versions

WARM_UP = 6
_SLOW_EVERY = 12
"""``mu`` takes as long as all the others together, so it runs on fewer frames."""

Run = Callable[[np.ndarray], dict[str, float]]
"""Does one frame, and returns its passes and the milliseconds of its stages."""

_log = logging.getLogger(__name__)


class _Timed:
    """A backend that adds up the time spent in it."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.name, self.device = backend, backend.name, backend.device
        self.seconds = 0.0

    def _time(self, work: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = work(*arguments)
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.seconds += time.perf_counter() - start
        return result

    def prepare(self, rgb: np.ndarray) -> Any:
        return self._time(self._backend.prepare, rgb)

    def forward(self, prepared: Any, sample: int | None) -> Maps:
        return self._time(self._backend.forward, prepared, sample)


def _ours(engine: Engine, settings: Settings) -> Run:
    timed = _Timed(engine.backend)
    segmenter = Segmenter(replace(engine, backend=timed), settings)

    def run(rgb: np.ndarray) -> dict[str, float]:
        timed.seconds, start = 0.0, time.perf_counter()
        p = segmenter.step(rgb)
        stepped = time.perf_counter()
        _ = p.labels, p.confidence, (p.epistemic if settings.traits.has_spread else None)
        stages = {"network": timed.seconds, "stream": stepped - start - timed.seconds}
        stages["outputs"] = time.perf_counter() - stepped
        return {"passes": p.passes} | {f"{name}_ms": 1000 * seconds for name, seconds in stages.items()}

    return run


def _plain(baseline: PlainTorch) -> Run:
    def run(rgb: np.ndarray) -> dict[str, float]:
        baseline(rgb)
        return {"passes": 1}

    return run


def _contenders(model: Model, settings: Settings) -> Iterator[tuple[str, Run]]:
    spec = model.bundle.manifest.input
    size = (settings.network_width or spec.width, settings.network_height or spec.height)
    yield "plain PyTorch", _plain(PlainTorch(model.bundle, size, choose_device(settings.device)))
    has_onnx = is_installed("onnx")
    if has_onnx:
        yield "plain ONNX Runtime", _plain(PlainOnnx(model.bundle, size))
    else:
        _log.warning("ONNX Runtime is not installed, so its contenders are left out")
    done = set()
    for backend in dict.fromkeys(("torch", settings.backend)):
        engine = Engine.start(model, settings.changed(backend=backend, method="dbnn"))
        if engine.backend.name not in done:
            done.add(engine.backend.name)
            for method in ("dbnn", "dnn", "mu"):
                yield (f"{method} ({engine.backend.name})", _ours(engine, settings.changed(method=method)))
    yield "accurate", _ours(engine, settings.changed(method="dbnn", **PRESETS["accurate"]))
    if has_onnx and "ranges" in model.bundle.manifest.files and not settings.device.startswith("cuda"):
        fast = settings.changed(method="dbnn", **PRESETS["fast"])
        yield "fast", _ours(Engine.start(model, fast), fast)


def there_and_back(count: int, length: int) -> list[int]:
    """``count`` frame numbers that turn round at the ends, since starting again would be a cut."""
    period = max(2 * length - 2, 1)
    return [min(step % period, period - step % period) for step in range(count)]


def bench(
    model: Model, settings: Settings, frames: Sequence[np.ndarray], sizes: Sequence[Size], count: int
) -> dict[str, Any]:
    """Contenders take each frame in a shuffled order, so that drift in the machine hits all alike."""
    runs, memory = {}, {}
    before = resident_mb()
    for name, run in _contenders(model, settings):
        run(frames[0])
        runs[name], memory[name], before = run, resident_mb() - before, resident_mb()
    results = {}
    rng = random.Random(settings.seed)
    for size in sizes:
        records: dict[str, list[dict[str, float]]] = defaultdict(list)
        order = there_and_back(WARM_UP + count, len(frames))
        for step, index in enumerate(progress(order, "{}x{}".format(*size), len(order)), -WARM_UP):
            rgb = resize_picture(frames[index], size)
            for name in rng.sample(list(runs), len(runs)):
                if name.startswith("mu") and (step < 0 or step % _SLOW_EVERY):
                    continue
                start = time.perf_counter()
                record = runs[name](rgb) | {"mean_ms": 1000 * (time.perf_counter() - start)}
                if step >= 0:
                    records[name].append(record)
        results["{}x{}".format(*size)] = {
            name: _summary(records[name]) | {"added_mb": memory[name]} for name in runs
        }
    return {"sizes": results, "machine": _machine(settings), "versions": versions()}


def _summary(records: list[dict[str, float]]) -> dict[str, float]:
    times = [record["mean_ms"] for record in records]
    means = {key: float(np.mean([record[key] for record in records])) for key in records[0]}
    return means | {
        "median_ms": float(np.median(times)),
        "p99_ms": float(np.quantile(times, 0.99)),
        "frames": len(times),
    }


def _machine(settings: Settings) -> dict[str, Any]:
    machine = {
        "cpu": processor_name(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "peak_resident_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    }
    if settings.device != "cpu" and torch.cuda.is_available():
        machine |= {
            "gpu": torch.cuda.get_device_name(),
            "peak_gpu_mb": torch.cuda.max_memory_allocated() / 1e6,
        }
    return machine
