"""Writes Λ of a shipped model's training frames into its folder, which lets ``dbnn learn`` add to it."""

from __future__ import annotations

import numpy as np
import safetensors.torch
import torch
from common import parser, read

from dbnn_ros.data.synthetic.augmentation import StrongAugmentation
from dbnn_ros.images.resize import resize_labels, resize_picture
from dbnn_ros.io.information import triangle_of
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.own_ground.teach import Encoder
from dbnn_ros.linear_head.knowledge import FRAMES_WORTH, SHIPPED_INFORMATION, Knowledge

SETS = {
    "indoor": {"floors/corridors": 120},
    "large": {f"streets/{name}": 16 for name in ("cityscapes", "idd", "bdd", "rtk", "stanford")},
}


def main() -> None:
    """Three frames in four get training's changes of light and its pasted objects."""
    arguments = parser(__doc__).parse_args()
    bundle, random = Bundle.open(arguments.bundle), np.random.default_rng(0)
    manifest, frames = bundle.manifest, []
    for folder, count in SETS[bundle.path.name].items():
        files = sorted((arguments.data / folder / "images").iterdir())
        for file in (files[number * len(files) // count] for number in range(count)):
            labels = read(file.parents[1] / "labels" / f"{file.stem}.png")
            frames.append(
                (resize_picture(read(file), manifest.input.size), resize_labels(labels, manifest.input.size))
            )
    ground = manifest.classes.ids(manifest.safe_classes, "safe_classes")[0]
    augment = StrongAugmentation(ground, lambda r: frames[r.integers(len(frames))], with_objects=0.8)
    encoder, total = Encoder(Knowledge(bundle, (), {}), torch.device("cpu")), torch.zeros(())
    for number, (rgb, labels) in enumerate(frames):
        features = encoder.features(augment(random, rgb.copy(), labels.copy()) if number % 4 else rgb)
        total = total + features.information(features.fine[-1], features.fine[:0])[0]
    tensors = {
        "triangle": triangle_of(total * FRAMES_WORTH / len(frames)),
        "frames": torch.tensor(len(frames)),
    }
    safetensors.torch.save_file(tensors, bundle.path / SHIPPED_INFORMATION)


if __name__ == "__main__":
    main()
