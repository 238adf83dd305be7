"""A model that the package has never met, made Bayesian with no labels.

It goes through ``dbnn import`` and ``dbnn fit`` with their defaults, and is not calibrated.
"""

from __future__ import annotations

from pathlib import Path

import stand_ins
import torch
from common import Results, load_clip, parser, score
from stream_quality import NOVELTY, SCORED_FROM, novelty, other_scenes

from dbnn_ros import Segmenter
from dbnn_ros.cli import main as dbnn


def main() -> None:
    options = parser(__doc__)
    options.add_argument("model", choices=("mobilenet", "transformer"))
    options.add_argument("work", type=Path, help="a folder for the model and its bundle")
    arguments = options.parse_args()
    trained, bundle = arguments.work / arguments.model, arguments.work / f"{arguments.model}_bundle"
    frames = arguments.data / "camvid/train"
    if not trained.exists():
        torch.manual_seed(0)
        getattr(stand_ins, arguments.model)(load_clip(frames), trained)
    model = [str(trained)]
    if arguments.model == "transformer":
        model = ["stand_ins:Transformer", "--weights", str(trained / "weights.safetensors")]
        model += ["--classes", str(trained / "classes.txt"), "--size", "336x252"]
        model += ["--mean", *["0.5"] * 3, "--std", *["0.5"] * 3]
    for command in (
        ["import", *model, "--out", str(bundle), "--overwrite"],
        ["fit", str(bundle), str(frames)],
    ):
        if dbnn(command):
            raise SystemExit(1)
    base, results = Segmenter.load(bundle), Results(arguments.out)
    clips = {"val": load_clip(arguments.data / "camvid/val")} | other_scenes(arguments.data)
    results.add(
        "Method", {m: score(base.fork(method=m), clips["val"], SCORED_FROM) for m in ("dbnn", "du", "dnn")}
    )
    results.add("Novelty", {m: novelty(base.fork(method=m), clips) for m in ("dbnn", "du")}, NOVELTY)


if __name__ == "__main__":
    main()
