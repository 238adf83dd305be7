"""A model that the package has never met, made Bayesian with no labels.

A MobileNetV2-DeepLab of ``transformers`` is trained briefly on CamVid, standing in for a team's own
model. It then goes through ``dbnn import`` and ``dbnn fit``, and is not calibrated.
"""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import torch
from common import Clip, Results, load_clip, parser, score
from stream_quality import NOVELTY, SCORED_FROM, novelty, other_scenes
from transformers import MobileNetV2Config, MobileNetV2ForSemanticSegmentation

from dbnn_ros import Segmenter
from dbnn_ros.cli import main as dbnn
from dbnn_ros.io.classes import CAMVID
from dbnn_ros.io.resize import resize_labels, resize_picture
from dbnn_ros.workflows.augment import degrade, random_crop
from dbnn_ros.workflows.train import segmentation_loss

SIZE = (320, 240)


def train(clip: Clip, steps: int, folder: Path) -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    names = dict(enumerate(CAMVID.names))
    config = MobileNetV2Config(id2label=names, depth_multiplier=0.35, output_stride=16, tf_padding=False)
    model = MobileNetV2ForSemanticSegmentation(config).to(memory_format=torch.channels_last).train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.05
    small = [(resize_picture(rgb, SIZE), resize_labels(truth, SIZE)) for rgb, truth in clip]
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, steps, pct_start=0.1)
    for _ in range(steps):
        crops = [
            random_crop(rng, *small[int(index)], 208, None) for index in rng.integers(len(small), size=6)
        ]
        images = torch.from_numpy(np.stack([degrade(rng, rgb) for rgb, _ in crops])).permute(0, 3, 1, 2)
        labels = torch.from_numpy(np.stack([truth for _, truth in crops])).long()
        optimiser.zero_grad()
        segmentation_loss(model(images / 127.5 - 1).logits, labels).backward()
        optimiser.step()
        schedule.step()
    model.to(memory_format=torch.contiguous_format).save_pretrained(folder)
    processing = {
        "size": {"width": SIZE[0], "height": SIZE[1]},
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(processing))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("work", type=Path, help="a folder for the model and its bundle")
    options.add_argument("--steps", type=int, default=2400)
    arguments = options.parse_args()
    trained, bundle, frames = (
        arguments.work / "model",
        arguments.work / "bundle",
        arguments.data / "camvid/train",
    )
    if not trained.exists():
        train(load_clip(frames), arguments.steps, trained)
    if dbnn(["import", str(trained), "--out", str(bundle), "--overwrite"]) or dbnn(
        ["fit", str(bundle), str(frames)]
    ):
        raise SystemExit(1)
    base, results = Segmenter.load(bundle), Results(arguments.out)
    clips = {"val": load_clip(arguments.data / "camvid/val")} | other_scenes(arguments.data)
    results.add(
        "Method", {m: score(base.fork(method=m), clips["val"], SCORED_FROM) for m in ("dbnn", "du", "dnn")}
    )
    results.add("Novelty", {m: novelty(base.fork(method=m), clips) for m in ("dbnn", "du")}, NOVELTY)


if __name__ == "__main__":
    main()
