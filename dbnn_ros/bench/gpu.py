"""Checks the GPU path against the CPU, and times it: python -m dbnn_ros.bench.gpu

It runs from a checkout, and needs no ROS. With --bundle, it needs only torch, NumPy, OpenCV and safetensors.
"""

from __future__ import annotations

import argparse
import logging
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dbnn_ros.backends.choose import is_installed
from dbnn_ros.backends.devices import choose_device
from dbnn_ros.bench.benchmark import WARM_UP, as_tables, benchmark, rendered_drive
from dbnn_ros.images.resize import resize_picture
from dbnn_ros.io.backbone import fetch_backbone
from dbnn_ros.io.model import load_model, trained_network
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import Settings
from dbnn_ros.settings.specs import BACKENDS, METHODS
from dbnn_ros.stream.pixel_maps import IMAGES
from dbnn_ros.util.classes import CAMVID
from dbnn_ros.util.errors import DbnnError

_CHECKED_FRAMES, _CHECKED_SAMPLES = 5, 6


def agrees(bundle: str | None, device: str, frames: Sequence[np.ndarray]) -> bool:
    """Prints how far each method's probabilities are from those of float32 on the CPU."""
    ours, plain = (
        Segmenter.load(bundle, device=name, backend="torch", samples=_CHECKED_SAMPLES)
        for name in (device, "cpu")
    )
    backend, good = ours.engine.backend, True
    print(f"{bundle}: {backend.name} on {backend.device}")
    for method in METHODS:
        pair, gaps = [segmenter.fork(method=method) for segmenter in (ours, plain)], []
        for rgb in frames[:_CHECKED_FRAMES]:
            first, second = (segmenter.step(rgb) for segmenter in pair)
            gaps.append(np.abs(first.probabilities - second.probabilities).sum(axis=0).mean() / 2)
        passed = first.state == "ok" and max(gaps) <= BACKENDS[backend.name].tolerance
        print(
            f"{method:11} {'agrees' if passed else 'FAILS'}: total variation {max(gaps):.2g} {first.detail}"
        )
        good &= passed
    return good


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
    for bundle in bundles:
        fit_inf(
            load_model(bundle).on(where),
            [source],
            FitOptions(6, rank=64, keep_mean=True, novelty=NoveltyOptions(10)),
        )
    print(f"a short training and {len(bundles)} fits took {time.perf_counter() - start:.1f} s")
    return [bundle.path for bundle in bundles]


def time_with_images(bundle: str, device: str, frames: Sequence[np.ndarray]) -> None:
    """The aim on a data-centre GPU is under 2.5 ms for the default model."""
    segmenter, seconds = Segmenter.load(bundle, device=device), []
    for rgb in (resize_picture(frame, (960, 720)) for frame in frames):
        start = time.perf_counter()
        p = segmenter.step(rgb)
        _ = [p.image(name) for name in IMAGES if name != "novelty" or p.mixture.scores]
        seconds.append(time.perf_counter() - start)
    print(
        f"{bundle}: {1000 * np.median(seconds[WARM_UP:]):.2f} ms a frame at 960x720 with every image, "
        f"by {segmenter.execution}"
    )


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
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--frames", type=int, default=100, help="timed frames at 480x360 and at 960x720 (100)"
    )
    arguments = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    count = max(arguments.frames, 1)
    try:
        settings, frames = Settings(device=arguments.device), rendered_drive(WARM_UP + count)
        named = [arguments.bundle] if arguments.bundle else ["default", *_with_backbone()]
        with tempfile.TemporaryDirectory() as folder:
            made = [] if arguments.bundle else trained_and_imported(settings.device, Path(folder))
            if not all([agrees(str(bundle), settings.device, frames) for bundle in (*named, *made)]):  # noqa: C419
                return 1
        for bundle in named:
            time_with_images(bundle, settings.device, frames)
        clips = frames, rendered_drive(len(frames), 4)
        print(
            as_tables(
                benchmark(load_model(arguments.bundle), settings, *clips, [(480, 360), (960, 720)], count)
            )
        )
    except DbnnError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
