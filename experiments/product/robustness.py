"""The stream under corruption and at half rate, across cuts, and with objects that appear."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from common import Clip, load_clip, remembering, score

from dbnn_ros import Segmenter
from product.run import Run

METHODS = ("dbnn", "du", "dnn")
ROAD, CAR = 3, 8
WATCHED = 4
"""Frames for which a pasted object is followed."""


def corrupted(base: Segmenter, clip: Clip) -> dict[str, dict[str, Any]]:
    """Frames 30-69 are scored, after ten that warm the state."""
    rng = np.random.default_rng(0)
    changes: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "noise": lambda rgb: rgb + rng.normal(0, 15, rgb.shape),
        "fog": lambda rgb: 0.4 * rgb + 0.6 * 200,
        "blur": lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 2),
    }
    cases = {
        name: ([(change(rgb).clip(0, 255).astype(np.uint8), truth) for rgb, truth in clip[20:]], 10)
        for name, change in changes.items()
    }
    cases["half rate"] = (clip[10::2], 10)
    return {f"{name} {m}": score(base.fork(method=m), *case) for name, case in cases.items() for m in METHODS}


def cuts(base: Segmenter, clip: Clip, stills: Clip) -> dict[str, float]:
    """A cut leaves nothing if the next result is exactly that of a new Segmenter."""
    segmenter, clean = base.fork(), 0
    for rgb, _ in stills:
        segmenter.reset()
        for before, _ in clip[30:33]:
            segmenter.step(before)
        clean += np.array_equal(segmenter.step(rgb).probabilities, base.fork().step(rgb).probabilities)
    return {"cuts": len(stills), "clean": clean}


def random_texture(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Plain, striped, chequered or mottled, in two random colours; a quarter are grey."""
    colours = rng.integers(0, 256, (2, 1 if rng.uniform() < 0.25 else 3)) * np.ones(3)
    rows, columns = np.mgrid[:height, :width] // rng.integers(4, 12)
    mottle = cv2.resize(rng.uniform(size=(6, 6)), (width, height))
    blend = [0 * rows, columns % 2, (rows + columns) % 2, mottle][rng.integers(4)][..., None]
    return ((1 - blend) * colours[0] + blend * colours[1]).astype(np.uint8)


def cut_out_car(rng: np.random.Generator, stills: Clip) -> tuple[np.ndarray, np.ndarray]:
    """A real car of a familiar kind, 70 pixels wide, and its outline."""
    while True:
        rgb, truth = stills[rng.integers(len(stills))]
        _, parts, stats, _ = cv2.connectedComponentsWithStats(np.uint8(truth == CAR))  # type: ignore[call-overload]
        for part, (x, y, width, height, _) in enumerate(stats):
            if part and 50 < width < 2 * height < 2 * width:
                box, size = np.s_[y : y + height, x : x + width], (70, 70 * height // width)
                return cv2.resize(rgb[box], size), cv2.resize((parts[box] == part).astype(np.uint8), size) > 0


def follow(
    base: Segmenter, clip: Clip, rng: np.random.Generator, patch: np.ndarray, outline: np.ndarray
) -> dict[str, list[tuple[np.ndarray, np.ndarray]]]:
    """Paste a patch on clear road. For each method and frame: the mask inside it, with and without it."""
    start, (height, width) = int(rng.integers(36, len(clip) - WATCHED)), outline.shape
    while True:
        top, left = int(rng.integers(230, 356 - height)), int(rng.integers(60, 420 - width))
        box = np.s_[top : top + height, left : left + width]
        if all((truth[box] == ROAD).all() for _, truth in clip[start : start + WATCHED]):
            break
    found: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
    for method in METHODS:
        pasted, untouched = base.fork(method=method), base.fork(method=method)
        found[method] = []
        for index in range(start - 5 * (method != "dnn"), start + WATCHED):
            rgb = clip[index][0].copy()
            without = untouched.step(rgb)
            if index >= start:
                rgb[box][outline] = patch[outline]
            p = pasted.step(rgb)
            if index >= start:
                found[method].append(
                    (np.stack([p.labels, p.mask])[:, box[0], box[1]][:, outline], without.mask[box][outline])
                )
    return found


def first(flags: list[bool]) -> int | None:
    return flags.index(True) if any(flags) else None


def strange_objects(base: Segmenter, clip: Clip, count: int) -> dict[str, dict[str, float]]:
    """An object is flagged once a quarter of it is not road in the mask: unknown, or another class."""
    rng = np.random.default_rng(1)
    sizes = rng.integers(24, 64, (count, 2))
    trials = [follow(base, clip, rng, random_texture(rng, *size), np.ones(size, bool)) for size in sizes]
    rows = {}
    for method in METHODS:
        runs = [trial[method] for trial in trials]
        delays = [first([(seen[1] != ROAD).mean() >= 0.25 for seen, _ in run]) for run in runs]
        rows[method] = {
            "flagged": 100 * np.mean([delay is not None for delay in delays]),
            "at once": 100 * np.mean([delay == 0 for delay in delays]),
            "still at frame 4": 100 * np.mean([(run[-1][0][1] != ROAD).mean() >= 0.25 for run in runs]),
            "as unknown then": 100
            * np.mean([(run[-1][0][1] == len(base.classes)).mean() >= 0.25 for run in runs]),
            "false alarms": 100
            * np.mean([any((bare != ROAD).mean() >= 0.25 for _, bare in run) for run in runs]),
        }
    return rows


def sudden_cars(base: Segmenter, clip: Clip, stills: Clip, count: int) -> dict[str, dict[str, float]]:
    """Frames by which a method follows dnn in labelling half of a pasted car as car."""
    rng = np.random.default_rng(2)
    lags: dict[str, list[int]] = {"dbnn": [], "du": []}
    for _ in range(count):
        trial = follow(base, clip, rng, *cut_out_car(rng, stills))
        when = {m: first([(seen[0] == CAR).mean() >= 0.5 for seen, _ in run]) for m, run in trial.items()}
        if (plain := when["dnn"]) is not None and plain < WATCHED - 1:
            for method, found in lags.items():
                ours = when[method]
                found.append((WATCHED if ours is None else ours) - plain)
    return {
        method: {"cars": len(found), "no later": sum(lag <= 0 for lag in found), "one later": found.count(1)}
        for method, found in lags.items()
    }


def robustness(run: Run) -> None:
    """The stream under corruption, across cuts, and with objects that appear."""
    base, results = remembering(run.segmenter), run.results
    clip, stills = load_clip(run.data / "camvid/val"), load_clip(run.data / "camvid/test")
    results.add("Condition", corrupted(base, clip))
    for title, rows in {
        "Cuts": {"dbnn": cuts(base, clip, stills[::9])},
        "Strange objects, %": strange_objects(base, clip, 40),
        "Sudden cars": sudden_cars(base, clip, stills, 20),
    }.items():
        results.add(title, rows, {key: (key, 0) for key in rows["dbnn"]})
