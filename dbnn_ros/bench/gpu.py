"""Checks the GPU path against the CPU, and times it: python -m dbnn_ros.bench.gpu

It needs only torch, NumPy, OpenCV and safetensors, and runs from a checkout with nothing installed.
"""

from __future__ import annotations

import argparse
import logging
import sys
from collections.abc import Sequence

import numpy as np

from dbnn_ros.bench.benchmark import WARM_UP, as_tables, benchmark, rendered_drive
from dbnn_ros.model.bundle.model import load_model
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import Settings
from dbnn_ros.util.errors import DbnnError
from dbnn_ros.util.specs import BACKENDS, METHODS

_CHECKED_FRAMES, _CHECKED_SAMPLES = 5, 6


def agrees(bundle: str | None, device: str, frames: Sequence[np.ndarray]) -> bool:
    """Prints how far each method's probabilities are from those of float32 on the CPU."""
    ours, plain = (
        Segmenter.load(bundle, device=name, backend="torch", samples=_CHECKED_SAMPLES)
        for name in (device, "cpu")
    )
    backend, good = ours.engine.backend, True
    print(f"{backend.name} on {backend.device}, by {type(backend).__name__}")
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


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", help="by default, the one in the package")
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--frames", type=int, default=100, help="timed frames at 480x360 and at 960x720 (100)"
    )
    arguments = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    count = max(arguments.frames, 1)
    try:
        settings, frames = Settings(device=arguments.device), rendered_drive(WARM_UP + count)
        if not agrees(arguments.bundle, settings.device, frames):
            return 1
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
