"""The six methods and both presets on CamVid val frames 30-69, and the novelty of other scenes."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from common import COLUMNS, Clip, Results, load_clip, mean_of, parser, remembering, score

from dbnn_ros import Segmenter
from dbnn_ros.settings import PRESETS
from dbnn_ros.settings.specs import METHODS

SCORED_FROM = 30
NOVELTY = {key: (key, 3) for key in ("val", "highway", "indoor")}
NOVELTY |= {key: (key, 2) for key in ("indoor/val", "indoor first/val", "indoor least/val", "val first/val")}


def novelty(segmenter: Segmenter, clips: dict[str, Clip]) -> dict[str, float]:
    """Mean epistemic uncertainty of each clip, and ratios to val's scored frames."""
    levels = {}
    for name, clip in clips.items():
        segmenter.reset()
        levels[name] = np.array([segmenter.step(rgb).epistemic.mean() for rgb, _ in clip], float)
    val, indoor = levels["val"][SCORED_FROM:].mean(), levels["indoor"]
    ratios = {"indoor": indoor.mean(), "indoor first": indoor[0], "indoor least": indoor.min()}
    ratios["val first"] = levels["val"][0]
    means = {"val": val, "highway": levels["highway"].mean(), "indoor": indoor.mean()}
    return means | {f"{name}/val": value / val for name, value in ratios.items()}


def other_scenes(data: Path, indoor_frames: int = 60) -> dict[str, Clip]:
    return {
        "highway": load_clip(data / "clips/highway.mp4@0:20"),
        "indoor": load_clip(data / f"clips/indoor.mp4@0:{indoor_frames}"),
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--indoor-frames", type=int, default=60)
    options.add_argument("--only", nargs="+", help="some of the methods and presets")
    arguments = options.parse_args()
    clips = {"val": load_clip(arguments.data / "camvid/val")} | other_scenes(
        arguments.data, arguments.indoor_frames
    )
    scores: dict[str, list[dict[str, float]]] = {}
    levels: dict[str, list[dict[str, float]]] = {}
    for seed in range(arguments.seeds):
        base = remembering(Segmenter.load(arguments.bundle, seed=seed))
        segmenters = {method: base.fork(method=method) for method in METHODS}
        segmenters["accurate"] = base.fork(**PRESETS["accurate"])
        segmenters["fast"] = remembering(Segmenter.load(arguments.bundle, preset="fast", seed=seed))
        for name, segmenter in segmenters.items():
            repeated = seed and name in ("dnn", "du")  # Nothing in them is random.
            if repeated or name not in (arguments.only or segmenters):
                continue
            scores.setdefault(name, []).append(score(segmenter, clips["val"], SCORED_FROM, raw=True))
            if name in ("dbnn", "du", "fast"):
                levels.setdefault(name, []).append(novelty(segmenter, clips))
    results = Results(arguments.out)
    columns = COLUMNS | {"raw_nll": ("Raw NLL", 4), "raw_ece": ("Raw ECE", 2), "auroc": ("AUROC", 3)}
    results.add("Method", {name: mean_of(rows) for name, rows in scores.items()}, columns)
    results.add(
        "By seed", {f"{m} {seed}": row for m in ("dbnn", "mu") for seed, row in enumerate(scores.get(m, []))}
    )
    results.add("Novelty", {name: mean_of(rows) for name, rows in levels.items()}, NOVELTY)


if __name__ == "__main__":
    main()
