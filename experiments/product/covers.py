"""What the camera cannot see: covers on the lens of a moving camera, and scenes that must raise no warning.

A cover is scored on its first and its tenth frame. It flickers by 3%, and carries sensor noise.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from common import load_clip

from product.run import Run

Cover = Callable[[np.random.Generator, np.ndarray], np.ndarray]
"""Takes a frame, and gives float RGB of its size."""


def plain(colour: tuple[int, int, int], mottle: float) -> Cover:
    def surface(_: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
        pattern = np.random.default_rng(0).normal(0, mottle, (12, 16))
        return (
            np.array(colour) + cv2.resize(pattern, rgb.shape[1::-1], interpolation=cv2.INTER_CUBIC)[..., None]
        )

    return surface


def outlines(height: int, width: int) -> dict[str, np.ndarray]:
    y, x = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    return {
        "lower half": y > 0.5 + 0.04 * np.sin(14 * x),
        "left half": x < 0.5,
        "blob": ((x - 0.55) / 0.22) ** 2 + ((y - 0.75) / 0.2) ** 2 < 1,
        "finger": (np.abs(x - 0.3 - 0.3 * (1 - y)) < 0.11) & (y > 0.35),
        "bonnet": y > 0.8 + 0.4 * (x - 0.5) ** 2,
        "all": y >= 0,
    }


COVERS: dict[str, tuple[str, Cover]] = {
    "grey mud": ("lower half", plain((105, 100, 95), 8)),
    "dark cover": ("lower half", plain((22, 22, 24), 1)),
    "flat grey half": ("left half", plain((110, 110, 110), 0)),
    "brown blob": ("blob", plain((96, 70, 45), 6)),
    "finger": ("finger", plain((170, 110, 95), 4)),
    "white bonnet": ("bonnet", plain((225, 225, 228), 3)),
    "noise": ("all", lambda rng, rgb: rng.uniform(0, 255, rgb.shape)),
    "noise below": ("lower half", lambda rng, rgb: rng.uniform(0, 255, rgb.shape)),
}


def covered(frames: list[np.ndarray], name: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each frame under the cover, and where over half of the scene is hidden."""
    rng, (outline, surface) = np.random.default_rng(0), COVERS[name]
    height, width = frames[0].shape[:2]
    alpha = cv2.GaussianBlur(outlines(height, width)[outline].astype(np.float32), (0, 0), height / 90)[
        ..., None
    ]
    for rgb in frames:
        cover = surface(rng, rgb) * rng.normal(1, 0.03) + rng.normal(0, 2, rgb.shape)
        yield (rgb + alpha * (cover - rgb)).clip(0, 255).astype(np.uint8), alpha[..., 0] > 0.5


def frames_of(spec: Path) -> list[np.ndarray]:
    return [rgb for rgb, _ in load_clip(spec)]


def clear_scenes(data: Path, tune: bool) -> Iterator[tuple[str, list[np.ndarray]]]:
    street = frames_of(data / ("camvid/val@0:30" if tune else "camvid/val@30:70"))
    rng = np.random.default_rng(0)
    yield "CamVid", street
    yield (
        "CamVid at dusk",
        [(rgb * 0.2 + rng.normal(0, 1.5, rgb.shape)).clip(0, 255).astype(np.uint8) for rgb in street],
    )
    yield "CamVid in fog", [(rgb * 0.3 + 140).astype(np.uint8) for rgb in street]
    yield (
        "standing",
        [(street[0] + rng.normal(0, 2, rgb.shape)).clip(0, 255).astype(np.uint8) for rgb in street],
    )
    yield "KITTI", frames_of(data / ("kitti/drive/image_02@0:30" if tune else "kitti/drive/image_02@30:100"))
    yield "KITTI, stopping traffic", frames_of(data / "kitti/traffic/image_02")
    if not tune:
        yield "highway", frames_of(data / "clips/highway.mp4@0:60")


def covers(run: Run) -> None:
    """Covers on the lens, and clear scenes that must raise no warning."""
    results, segmenter = run.results, run.segmenter
    span = "@10:20" if run.tune else "@40:50"
    for title, place in (("CamVid", "camvid/val"), ("KITTI", "kitti/drive/image_02")):
        frames, rows = frames_of(run.data / f"{place}{span}"), {}
        for name in COVERS:
            segmenter.reset()
            steps = [(segmenter.step(rgb), hidden) for rgb, hidden in covered(frames, name)]
            safe = [100 * float((p.hazard[hidden] <= 0.5).mean()) for p, hidden in (steps[0], steps[-1])]
            last = steps[-1][0]
            rows[name] = {"safe, first": safe[0], "safe, tenth": safe[1]}
            rows[name]["status"] = 100 * (last.summary["hidden_share"] if last.state == "ok" else 1)
        results.add(f"{title}, % of the hidden area; % of the view in the status", rows, places={})
    rows = {}
    for name, frames in clear_scenes(run.data, run.tune):
        segmenter.reset()
        faults = [p.state != "ok" or p.obstructed is not None for p in map(segmenter.step, frames)]
        rows[name] = {"frames": len(faults), "with a fault": sum(faults)}
    results.add("Clear lens", rows, places={"frames": 0, "with a fault": 0})
