"""Checks the GPU path and times it: python -m dbnn_ros.bench.gpu

The status is 1 if anything falls back to a slower path, gives a wrong result, or leaks memory. It runs from
a checkout, and needs no ROS.
"""

from __future__ import annotations

import argparse
import logging
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dbnn_ros.backends.choose import is_installed
from dbnn_ros.backends.devices import choose_device
from dbnn_ros.bench.benchmark import WARM_UP, as_tables, benchmark, rendered_drive, there_and_back
from dbnn_ros.images.resize import resize_picture
from dbnn_ros.io.backbone import fetch_backbone
from dbnn_ros.io.model import load_model, trained_network
from dbnn_ros.pipeline import CameraFrame, Pipeline
from dbnn_ros.prediction import Prediction
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import Settings
from dbnn_ros.settings.specs import BACKENDS, METHODS, Fusion
from dbnn_ros.stream.pixel_maps import IMAGES
from dbnn_ros.util.classes import CAMVID
from dbnn_ros.util.errors import DbnnError
from dbnn_ros.util.memory import resident_mb

_CHECKED_FRAMES, _CHECKED_SAMPLES = 5, 6
_SAME = 1e-3
"""The most total variation between two runs of the same frames on the same device."""
_TARGET_MS, _TIMED_SIZE = 2.5, (960, 720)
"""For the default model on a data-centre GPU. A slower GPU misses it, so that is reported and no failure."""
_RESETS, _HOST_SLACK_MB = 100, 20

Clip = Sequence[np.ndarray]


def _load(bundle: str, device: str, **settings: Any) -> Segmenter:
    """With the backend that a user gets on a GPU. Only the device cpu may run on the CPU."""
    backend = "torch" if device == "cpu" else "auto"
    segmenter = Segmenter.load(bundle, device=device, backend=backend, **settings)
    if segmenter.engine.backend.device.type == "cpu" and device != "cpu":
        raise DbnnError("there is no GPU that torch can use")
    return segmenter


def _step(pipeline: Pipeline, rgb: np.ndarray) -> Prediction:
    """Raises DbnnError unless the frame is served, and by the fastest path that the device has."""
    p, segmenter = pipeline.step(CameraFrame(rgb)).prediction, pipeline.segmenter
    if p.state != "ok":
        raise DbnnError(f"a frame's state is {p.state}: {p.detail}")
    device = segmenter.engine.backend.device.type
    expected = "torch-fp16" if device == "cuda" else "torch"
    if device != "cpu":
        is_aligned = segmenter.settings.method_spec.fusion is Fusion.ALIGNED
        expected += ", step graph" if is_aligned else ", pass graph"
    if segmenter.execution != expected:
        raise DbnnError(f"{segmenter.settings.method} fell back from '{expected}' to '{segmenter.execution}'")
    return p


def _run(pipeline: Pipeline, clip: Clip) -> list[Prediction]:
    return [_step(pipeline, rgb) for rgb in clip]


def _compare(what: str, found: Sequence[Prediction], expected: Sequence[Prediction], limit: float) -> None:
    gap = max(
        np.abs(ours.probabilities - theirs.probabilities).sum(axis=0).mean() / 2
        for ours, theirs in zip(found, expected, strict=True)
    )
    if not gap <= limit:
        raise DbnnError(f"{what} is wrong: the total variation is {gap:.2g}, and may be {limit:g}")
    print(f"{what:20} agrees: total variation {gap:.2g}")


def check_methods(bundle: str, device: str, clip: Clip) -> None:
    """Holds each method to float32 on the CPU."""
    ours, plain = (_load(bundle, name, samples=_CHECKED_SAMPLES) for name in (device, "cpu"))
    backend = ours.engine.backend
    print(f"{bundle}: {backend.name} on {backend.device}")
    for method in METHODS:
        found, expected = (_run(Pipeline(each.fork(method=method)), clip) for each in (ours, plain))
        _compare(method, found, expected, BACKENDS[backend.name].tolerance)


def check_changes(segmenter: Segmenter, clip: Clip) -> None:
    """After a reset, a new size or a new setting, and beside another camera, results are a new pipeline's."""
    pipeline, large = Pipeline(segmenter.fork()), [resize_picture(rgb, _TIMED_SIZE) for rgb in clip]

    def afresh(frames: Clip) -> list[Prediction]:
        return _run(Pipeline(pipeline.segmenter.fork()), frames)

    first = _run(pipeline, clip)
    pipeline.segmenter.reset()
    _compare("a reset", _run(pipeline, clip), first, _SAME)
    _compare("a new size", _run(pipeline, large), afresh(large), _SAME)
    for name, value in {"temperature": 2.0, "pass_probability": 0.02, "y_size": 2, "rotation": 180}.items():
        pipeline.segmenter.configure(**{name: value})
        pipeline.segmenter.reset()
        _compare(f"a new {name}", _run(pipeline, large), afresh(large), _SAME)
    other = Pipeline(segmenter.fork())
    pipeline.segmenter.reset()
    turns = [(_step(other, one), _step(pipeline, two)) for one, two in zip(clip, large[::-1], strict=True)]
    found = [p for camera in zip(*turns, strict=True) for p in camera]
    _compare("two cameras", found, first + afresh(large[::-1]), _SAME)


def check_memory(segmenter: Segmenter, clip: Clip) -> None:
    pipeline, device, used = Pipeline(segmenter.fork()), segmenter.engine.backend.device, []
    for _ in range(WARM_UP + _RESETS):
        pipeline.segmenter.reset()
        _run(pipeline, clip[:2])
        used.append((torch.cuda.memory_reserved(device) / 1e6 if device.type == "cuda" else 0, resident_mb()))
    on_gpu, on_host = np.subtract(used[-1], used[WARM_UP - 1])
    growth = f"{_RESETS} resets added {on_gpu:.1f} MB on the GPU and {on_host:.1f} MB on the host"
    if on_gpu > 0 or on_host > _HOST_SLACK_MB:
        raise DbnnError(growth)
    print(growth)


def report_speed(segmenter: Segmenter, frames: Clip, count: int) -> None:
    every = [name for name in IMAGES if name != "novelty" or name in segmenter.engine.maps]
    for names in (["labels", "confidence", "epistemic"], every):
        pipeline, seconds = Pipeline(segmenter.fork()), []
        for index in there_and_back(WARM_UP + count, len(frames)):
            rgb, start = resize_picture(frames[index], _TIMED_SIZE), time.perf_counter()
            p = _step(pipeline, rgb)
            for name in names:
                p.image(name)
            seconds.append(time.perf_counter() - start)
        median, tail = 1000 * np.quantile(seconds[WARM_UP:], [0.5, 0.99])
        verdict = "within" if median <= _TARGET_MS else "OVER"
        print(
            f"{median:.2f} ms a frame (99%: {tail:.2f}) at {_TIMED_SIZE[0]}x{_TIMED_SIZE[1]} with "
            f"{len(names)} images, which is {verdict} the target of {_TARGET_MS} ms"
        )


def trained_and_imported(device: str, folder: Path) -> list[Path]:
    """Bundles from a short training and fit on the device, as PyTorch's own network and as a graph."""
    from dbnn_ros.data.recordings.frames import Source
    from dbnn_ros.importers.wrap import import_model
    from dbnn_ros.learning.fitting.fit import FitOptions, fit_inf
    from dbnn_ros.learning.fitting.novelty import NoveltyOptions
    from dbnn_ros.learning.training.recipe import Recipe
    from dbnn_ros.learning.training.split import rendered_frames
    from dbnn_ros.learning.training.trainer import Material, train

    size = 160, 120
    recipe = Recipe("unet", 16, False, size, steps=20, crop=96, check_every=20)
    frames = rendered_frames(6, CAMVID)
    source, where = Source("rendered", lambda _: iter(frames), len(frames), 0.1), choose_device(device)
    start = time.perf_counter()
    bundles = [train(CAMVID, recipe, Material(frames[1:], frames[:1]), folder / "trained", where)]
    if is_installed("onnx"):
        network = trained_network(bundles[0]).model
        bundles.append(import_model(network, folder / "graph", classes=CAMVID, size=size, as_graph=True))
    else:
        print("onnx is not installed, so no imported graph is checked")
    options = FitOptions(6, rank=64, keep_mean=True, novelty=NoveltyOptions(10))
    for bundle in bundles:
        fit_inf(load_model(bundle).on(where), [source], options)
    print(f"a short training and {len(bundles)} fits took {time.perf_counter() - start:.1f} s")
    return [bundle.path for bundle in bundles]


def _with_backbone() -> list[str]:
    try:
        fetch_backbone()
    except DbnnError as error:
        print(f"large and indoor are not checked: {error}")
        return []
    return ["large", "indoor"]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--bundle", help="check only this one; by default the shipped ones, a trained and an imported one"
    )
    parser.add_argument(
        "--device", default="cuda", help="cuda or cuda:N; cpu only rehearses the checks (cuda)"
    )
    parser.add_argument(
        "--frames", type=int, default=100, help="timed frames at 480x360 and at 960x720 (100)"
    )
    arguments = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    count = max(arguments.frames, 1)
    try:
        settings = Settings(device=arguments.device)
        device = choose_device(settings.device)
        frames = rendered_drive(WARM_UP + count)
        clip = frames[:_CHECKED_FRAMES]
        named = [arguments.bundle] if arguments.bundle else ["default", *_with_backbone()]
        with tempfile.TemporaryDirectory() as folder:
            made = [] if arguments.bundle else trained_and_imported(settings.device, Path(folder))
            for bundle in (*named, *made):
                check_methods(str(bundle), settings.device, clip)
        for bundle in named:
            segmenter = _load(bundle, settings.device)
            print(f"{bundle}: changes, memory and speed")
            check_changes(segmenter, clip)
            check_memory(segmenter, clip)
            report_speed(segmenter, frames, count)
        clips = frames, rendered_drive(len(frames), 4)
        results = benchmark(load_model(arguments.bundle), settings, *clips, [(480, 360), _TIMED_SIZE], count)
        print(as_tables(results))
    except DbnnError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print("no GPU was checked, since the device is cpu" if device.type == "cpu" else f"{device} passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
