"""Who takes part in the benchmark. Each goes from a uint8 frame to arrays of the frame's size."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dbnn_ros.backends.base import Backend
from dbnn_ros.backends.choose import is_installed, resolve
from dbnn_ros.bench.baselines import EagerNode, TunedNode
from dbnn_ros.engine import Engine
from dbnn_ros.io.model import Model
from dbnn_ros.model.networks.graph import Maps
from dbnn_ros.pipeline import CameraFrame, Pipeline
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import PRESETS, Settings
from dbnn_ros.settings.specs import BACKENDS

YARDSTICK = "bare ONNX Runtime pass"
ON_THE_DRIVE = ", on the drive"

Run = Callable[[np.ndarray], dict[str, float]]
"""Does one frame, and returns its passes and the milliseconds of its stages."""


class _Timed:
    """A CPU backend that adds up the time spent in it."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.name, self.device = backend, backend.name, backend.device
        self.seconds = 0.0

    def _time(self, work: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = work(*arguments)
        self.seconds += time.perf_counter() - start
        return result

    def prepare(self, rgb: np.ndarray) -> Any:
        return self._time(self._backend.prepare, rgb)

    def forward(self, prepared: Any, sample: int | None) -> Maps:
        return self._time(self._backend.forward, prepared, sample)


def _ours(engine: Engine, settings: Settings) -> Run:
    timed = _Timed(engine.backend)
    on_cpu = engine.backend.device.type == "cpu"
    pipeline = Pipeline(Segmenter(replace(engine, backend=timed) if on_cpu else engine, settings))

    def run(rgb: np.ndarray) -> dict[str, float]:
        timed.seconds, start = 0.0, time.perf_counter()
        p = pipeline.step(CameraFrame(rgb)).prediction
        stepped = time.perf_counter()
        for name in ("labels", "confidence", "epistemic")[: 2 + settings.method_spec.has_spread]:
            p.image(name)
        stages = {"network": timed.seconds, "stream": stepped - start - timed.seconds}
        stages["outputs"] = time.perf_counter() - stepped
        return {"passes": p.passes} | {f"{name}_ms": 1000 * seconds for name, seconds in stages.items()}

    return run


def _plain(baseline: Callable[[np.ndarray], object]) -> Run:
    def run(rgb: np.ndarray) -> dict[str, float]:
        baseline(rgb)
        return {"passes": 1}

    return run


def _has_int8(model: Model) -> bool:
    return "ranges" in model.bundle.manifest.files or model.bundle.manifest.has_dinov2


def _baselines(model: Model, settings: Settings, device: torch.device) -> Iterator[tuple[str, Run]]:
    spec = model.bundle.manifest.input
    size = (settings.network_width or spec.width, settings.network_height or spec.height)
    yield "plain PyTorch", _plain(EagerNode(model.bundle, size, device))
    for name, kind in BACKENDS.items():
        can_run = device.type in kind.devices and is_installed(name)
        if not can_run or (kind.precision == "int8" and not _has_int8(model)):
            continue
        backend = name if kind.selectable else "torch"
        chosen = settings.changed(method="dnn", backend=backend, half_precision=not kind.selectable)
        engine = Engine.start(replace(model, scorers={}), chosen)
        node = TunedNode(engine)
        yield "plain ONNX Runtime" if name == "onnx" else f"plain ({engine.backend.name})", _plain(node)
        if name == "onnx":
            yield YARDSTICK, _plain(node.bare_pass)


def contenders(model: Model, settings: Settings) -> Iterator[tuple[str, Run]]:
    device, settings = resolve(settings)[1], settings.changed(method="dbnn")
    yield from _baselines(model, settings, device)
    has_onnx = is_installed("onnx") and device.type == "cpu"
    engines: dict[str, Engine] = {}
    for backend in (settings.backend, "onnx" if has_onnx else "torch", "torch"):
        engine = engines.get(backend) or Engine.start(model, settings.changed(backend=backend))
        if engine.backend.name not in engines:
            engines[engine.backend.name] = engine
            for method in ("dbnn", "dnn", "mu"):
                yield f"{method} ({engine.backend.name})", _ours(engine, settings.changed(method=method))
    name, chosen = next(iter(engines.items()))
    yield f"dbnn ({name}){ON_THE_DRIVE}", _ours(chosen, settings)
    yield "accurate", _ours(chosen, settings.changed(**PRESETS["accurate"]))
    if device.type != "cpu" or (has_onnx and _has_int8(model)):
        fast = settings.changed(**PRESETS["fast"])
        yield "fast", _ours(Engine.start(model, fast), fast)
