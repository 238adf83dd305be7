"""Every weight source on CamVid test against indoor.mp4.

The Gaussian sources share one N/tau, and each is scaled to the same divergence from the trained
network, with no labels. Scores are at temperature 1.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from common import COLUMNS, Results, load_clip, parser, score

from dbnn_ros import Segmenter
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.io.model import load_model
from dbnn_ros.learning.fitting.fit import FitOptions, fit_curvature
from dbnn_ros.learning.fitting.frames import spread_frames
from dbnn_ros.posterior.scale import evidence_tau, match_divergence
from dbnn_ros.posterior.sources import Diagonal, Efb, Ensemble, Inf, Kfac, McDropout, WeightSource
from dbnn_ros.posterior.sparse import sparsify

SAMPLES = 6


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "--ensemble", type=Path, nargs="*", default=[], help="bundles of the same architecture"
    )
    arguments = options.parse_args()
    model, results = load_model(arguments.bundle), Results(arguments.out)
    frames = spread_frames(model, [open_source(str(arguments.data / "camvid/train"))], 32).every
    held_out, fitted = (
        [model.to_input(frame) for frame in frames[::8]],
        [f for i, f in enumerate(frames) if i % 8],
    )
    layers, curvatures, _ = fit_curvature(model, fitted, FitOptions())
    n, tau = len(fitted), evidence_tau(layers, curvatures, len(fitted))
    forms = {name: sparsify(curvature) for name, curvature in curvatures.items()}

    sources: dict[str, WeightSource | None] = {"None (dnn)": None, "MC dropout": McDropout()}
    gaussians = [
        Diagonal(n, tau, curvatures),
        Kfac(n, tau, curvatures),
        Efb(n, tau, curvatures),
        Inf(n, tau, forms),
    ]
    for gaussian in gaussians:
        sources[type(gaussian).__name__] = match_divergence(gaussian, model.network, held_out, 0.015)[0]
    if arguments.ensemble:
        sources["Ensemble"] = Ensemble(
            [model.network, *(load_model(path).network for path in arguments.ensemble)]
        )

    test = load_clip(arguments.data / "camvid/test")[::6]
    indoor = load_clip(arguments.data / "clips/indoor.mp4@0,30,60,90,120,150")
    rows = {}
    for name, source in sources.items():
        segmenter = Segmenter.load(
            arguments.bundle,
            method="mu" if source else "dnn",
            weight_source=source,
            samples=SAMPLES,
            temperature=1,
        )
        strange = [segmenter.step(rgb) for rgb, _ in indoor]
        rows[name] = score(segmenter, test, 0) | {
            "indoor_entropy": float(np.mean([p.entropy for p in strange])),
            "indoor_epistemic": float(np.mean([p.epistemic for p in strange])),
        }
    more = {
        "entropy": ("Entropy", 3),
        "indoor_entropy": ("Indoor entropy", 3),
        "indoor_epistemic": ("Indoor epistemic", 3),
    }
    results.add("Weight source", rows, COLUMNS | more)


if __name__ == "__main__":
    main()
