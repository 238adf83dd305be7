"""The DBNN paper's sweeps over K, lambda, sigma(phi) and MU's passes, and its speed ratios.

Scores are on CamVid val frames 30-49 at temperature 1. No default was chosen from them.
"""

from __future__ import annotations

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import Clip, Results, load_clip, parser, remembering, score

from dbnn_ros import Segmenter
from dbnn_ros.io.manifest import Manifest, PosteriorSpec
from dbnn_ros.io.model import load_model
from dbnn_ros.io.store import Bundle
from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.model.networks.unet import BayesianUNet
from dbnn_ros.posterior.weight_index import WeightIndex
from dbnn_ros.util.classes import CAMVID


def unet_speed(clip: Clip) -> dict[str, dict[str, float]]:
    """The paper's network under MC dropout. It is untrained, which changes nothing about its time."""
    with tempfile.TemporaryDirectory() as folder:
        manifest = Manifest({"kind": "builtin", "name": "unet", "options": {}}, InputSpec(), CAMVID)
        bundle = Bundle.write(Path(folder), manifest, weights=BayesianUNet(len(CAMVID)).state_dict())
        dropout = PosteriorSpec("dropout", folds=load_model(bundle).folds)
        Bundle.write(bundle.path, replace(bundle.manifest, posterior=dropout))
        base = Segmenter.load(folder, backend="torch", burst=1)
    segmenters = {method: base.fork(method=method) for method in ("dnn", "dbnn-paper", "dbnn", "mu")}
    times: dict[str, list[float]] = {method: [] for method in segmenters}
    for index, (rgb, _) in enumerate(clip[:6]):
        for method, segmenter in segmenters.items():
            if method != "mu" or index == 5:
                start = time.perf_counter()
                p = segmenter.step(rgb)
                _ = p.labels, p.confidence
                if index > 0 and p.passes > 0:
                    times[method].append(time.perf_counter() - start)
    medians = {method: float(np.median(values)) for method, values in times.items()}
    return {method: {"seconds": value, "speed": medians["dnn"] / value} for method, value in medians.items()}


def main() -> None:
    arguments = parser(__doc__).parse_args()
    results, clip = Results(arguments.out), load_clip(arguments.data / "camvid/val@20:50")
    base = remembering(Segmenter.load(arguments.bundle, temperature=1))
    sweeps: dict[str, tuple[float, ...]] = {
        "paper_size": (2, 5, 10, 20),
        "paper_decay": (0.1, 0.3, 0.7, 1.3, 3),
        "pass_probability": (0.25, 0.5, 0.75, 1.0),
    }
    rows = {
        f"{name} = {value}": score(base.fork(method="dbnn-paper", **{name: value}), clip, 10)
        for name, values in sweeps.items()
        for value in values
    }
    results.add("dbnn-paper", rows)
    chances = (0.25, 0.5, 0.75, 1.0)
    results.add(
        "dbnn", {f"pass_probability = {p}": score(base.fork(pass_probability=p), clip, 10) for p in chances}
    )
    rows = {"dnn": score(base.fork(method="dnn"), clip, 10)}
    for passes in (1, 2, 5, 10, 30):
        fewer = Segmenter(
            replace(base.engine, weight_index=WeightIndex(passes)), base.settings.changed(method="mu")
        )
        rows[f"{passes} passes"] = score(fewer, clip, 10)
    results.add("mu", rows)
    results.add(
        "Bayesian U-Net", unet_speed(clip), {"seconds": ("Seconds", 2), "speed": ("Speed against dnn", 3)}
    )


if __name__ == "__main__":
    main()
